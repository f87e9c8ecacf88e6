//! A network namespace that stands in for one machine.

use super::{
    Process, Sandbox, output, process::Identity, record::Entry, sandbox::NAMESPACES, tool,
};
use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use parking_lot::Mutex;
use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    thread,
};

#[derive(Clone, Debug)]
pub struct Host {
    pub(super) sandbox: Sandbox,
    namespace: String,
}

impl Host {
    pub(super) fn existing(sandbox: Sandbox, namespace: String) -> Self {
        Self { sandbox, namespace }
    }

    pub(super) fn prepare(sandbox: Sandbox, namespace: String) -> Result<Self> {
        let host = Self::existing(sandbox, namespace);
        host.ip("link set lo up")?;
        // A namespace copies these from the real host, and a lab must be the same everywhere.
        for key in ["ip_forward", "conf/all/rp_filter", "conf/default/rp_filter"] {
            host.sysctl(&format!("net/ipv4/{key}"), "0")?;
        }
        Ok(host)
    }

    /// The name that `ip netns exec` takes.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// A command that runs inside, with its own view of `/sys` and its own mounts.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new(tool("ip")?);
        command.args(["netns", "exec", &self.namespace]);
        command.arg(tool(program)?);
        // A proxy is out of reach from here.
        for name in ["http_proxy", "https_proxy", "all_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        Ok(command)
    }

    /// Runs a program that must succeed, and returns its standard output.
    pub fn run(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Result<String> {
        output(self.command(program)?.args(arguments))
    }

    /// Runs `ip` with these words, as in `address add 198.18.0.1/24 dev eth0`.
    pub fn ip(&self, words: &str) -> Result<String> {
        let mut command = Command::new(tool("ip")?);
        command.args(["-netns", &self.namespace]);
        output(command.args(words.split_whitespace()))
    }

    /// Sets a key under `/proc/sys`, such as `net/ipv4/ip_forward`.
    pub fn sysctl(&self, key: &str, value: &str) -> Result<()> {
        self.enter(|| fs::write(Path::new("/proc/sys").join(key), value))?
            .with_context(|| format!("cannot set {key} in {}", self.namespace))
    }

    /// Makes it a router between all its interfaces.
    pub fn forward(&self) -> Result<()> {
        self.sysctl("net/ipv4/ip_forward", "1")
    }

    /// Starts a [`Self::command`] in the background, with its output appended to
    /// the log called `name`. Ctrl-C at the terminal does not reach it.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        let log = Sandbox::log_path(self.sandbox.dir(), name);
        let file = File::options().create(true).append(true).open(&log)?;
        command.stdin(Stdio::null()).process_group(0);
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("cannot start {name}"))?;
        let name = name.to_owned();
        if let Some(identity) = Identity::of(child.id().cast_signed()) {
            let name = name.clone();
            self.sandbox
                .record
                .add(&Entry::Process { name, identity })?;
        }
        let child = Mutex::new(child);
        Ok(Process { name, child, log })
    }

    /// Runs `work` on a thread inside. A socket opened there stays inside,
    /// whichever thread uses it afterwards.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        let inside = || {
            let namespace = File::open(Path::new(NAMESPACES).join(&self.namespace))?;
            setns(namespace, CloneFlags::CLONE_NEWNET)?;
            anyhow::Ok(work())
        };
        thread::scope(|scope| scope.spawn(inside).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .with_context(|| format!("cannot enter {}", self.namespace))
    }
}
