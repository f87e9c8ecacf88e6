//! One `rackd`, with its own folder, configuration file, socket and log.

use super::{Ctl, Host, Process, Programs, Sandbox, Signal, tail, wait_for};
use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, MutexGuard};
use rackd_protocol::api::{Link, RackStatus, Status};
use serde::Serialize;
use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    time::Duration,
};

/// Starting takes a moment, and a rack may first wait out its pause between calls.
const START_LIMIT: Duration = Duration::from_secs(90);

/// The `[rack]` table of `rackd.toml`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RackRole {
    pub name: String,
    pub admin: Vec<String>,
    pub http_port: Option<u16>,
    pub files: Option<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub regions: Vec<String>,
    pub join_token_file: Option<PathBuf>,
    pub image_rate: Option<String>,
}

/// The `[region]` table of `rackd.toml`.
#[derive(Clone, Debug, Serialize)]
pub struct RegionRole {
    pub listen: SocketAddr,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Roles {
    pub rack: Option<RackRole>,
    pub region: Option<RegionRole>,
}

#[derive(Debug)]
pub struct Daemon {
    pub host: Host,
    pub ctl: Ctl,
    name: String,
    dir: PathBuf,
    program: PathBuf,
    process: Mutex<Option<Process>>,
}

impl Daemon {
    /// Makes the folder called `name` in the host's sandbox. Nothing starts yet.
    pub fn new(name: &str, host: &Host, programs: &Programs, roles: &Roles) -> Result<Self> {
        let sandbox = host.sandbox.dir();
        let dir = sandbox.join(name);
        fs::create_dir_all(&dir)?;
        let daemon = Self {
            host: host.clone(),
            ctl: Ctl {
                program: programs.rackctl.clone(),
                socket: Self::socket_path(sandbox, name),
            },
            name: name.to_owned(),
            dir,
            program: programs.rackd.clone(),
            process: Mutex::default(),
        };
        daemon.configure(roles)?;
        Ok(daemon)
    }

    pub fn socket_path(sandbox: &Path, name: &str) -> PathBuf {
        sandbox.join(name).join("rackd.sock")
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir.join("rackd.toml")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir.join("state")
    }

    /// Writes the configuration file, for the next start.
    pub fn configure(&self, roles: &Roles) -> Result<()> {
        #[derive(Serialize)]
        struct File<'a> {
            state_dir: PathBuf,
            socket: &'a Path,
            #[serde(flatten)]
            roles: &'a Roles,
        }
        let text = toml::to_string(&File {
            state_dir: self.state_dir(),
            socket: &self.ctl.socket,
            roles,
        })?;
        Ok(fs::write(self.config_path(), text)?)
    }

    /// Starts it, and waits until it answers on its socket.
    pub fn start(&self) -> Result<()> {
        self.start_with(&mut self.host.command(&self.program)?)
    }

    /// The same with a [`Host::command`] that ends in the daemon's path.
    pub fn start_with(&self, command: &mut Command) -> Result<()> {
        self.spawn(command)?;
        wait_for(&format!("{} to answer", self.name), START_LIMIT, || {
            self.check()?;
            Ok(self.status().ok().map(drop))
        })
    }

    /// The same, with no waiting.
    pub fn spawn(&self, command: &mut Command) -> Result<()> {
        ensure!(self.pid().is_none(), "{} is running already", self.name);
        command.arg("--config").arg(self.config_path());
        *self.process() = Some(self.host.spawn(&self.name, command)?);
        Ok(())
    }

    /// Sends SIGTERM, and fails unless it exits with 0.
    pub fn stop(&self) -> Result<()> {
        let status = self.end(Signal::SIGTERM)?;
        ensure!(status.success(), "{} ended with {status}", self.name);
        Ok(())
    }

    /// `kill -9`.
    pub fn kill(&self) -> Result<()> {
        self.end(Signal::SIGKILL).map(drop)
    }

    pub fn restart(&self) -> Result<()> {
        self.stop()?;
        self.start()
    }

    fn end(&self, signal: Signal) -> Result<ExitStatus> {
        self.check()?;
        let process = self.process().take();
        let process = process.with_context(|| format!("{} is not running", self.name))?;
        process.end(signal)
    }

    /// `None` unless it was started and has not been stopped.
    pub fn pid(&self) -> Option<u32> {
        self.process().as_ref().map(Process::pid)
    }

    /// Fails, with the end of its log, if it has ended by itself.
    pub fn check(&self) -> Result<()> {
        self.process().as_ref().map_or(Ok(()), Process::check)
    }

    /// All that it has logged, in every run.
    pub fn log(&self) -> String {
        let path = Sandbox::log_path(self.host.sandbox.dir(), &self.name);
        tail(&path, usize::MAX)
    }

    pub fn status(&self) -> Result<Status> {
        self.ctl.json(&["status"])
    }

    /// Waits until its rack's status meets a condition.
    pub fn wait_for_rack(&self, what: &str, holds: impl Fn(&RackStatus) -> bool) -> Result<()> {
        let mut last = None;
        let waited = wait_for(what, START_LIMIT, || {
            self.check()?;
            last = self.status()?.rack;
            Ok(last.as_ref().is_some_and(&holds).then_some(()))
        });
        waited.with_context(|| format!("the status of {} is {last:?}", self.name))
    }

    pub fn wait_until_linked(&self) -> Result<()> {
        self.wait_for_rack("the link to come up", |rack| rack.link == Link::Up)
    }

    /// Waits until it has an admin interface, serves on each, and holds its files.
    /// On a slow link those may take any time, as long as they keep coming.
    pub fn wait_until_serving(&self) -> Result<()> {
        loop {
            let transfer = || anyhow::Ok(self.status()?.rack.map(|rack| rack.transfer));
            let before = transfer()?;
            let waited = self.wait_for_rack("the rack to serve", |rack| {
                !rack.interfaces.is_empty()
                    && rack.interfaces.iter().all(|interface| interface.serving)
                    && rack.transfer.files == 0
            });
            if waited.is_ok() || transfer().ok().is_none_or(|now| now == before) {
                return waited;
            }
        }
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock()
    }
}
