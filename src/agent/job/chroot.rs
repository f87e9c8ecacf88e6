//! Runs programs with another root: tools from the enlist image, or a disk image's own.

use super::mount::{self, detach, mount};
use anyhow::{Context, Result, bail};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use rackd_disk::Meter;
use rackd_model::printable;
use std::{
    ffi::CString,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

/// How soon a program is seen to have ended, or is ended for a job that was stopped.
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// Of a failed program's last words. The rack keeps 600 characters of a cause.
const COMPLAINT_BYTES: u64 = 360;
const ENVIRONMENT: [(&str, &str); 5] = [
    ("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"),
    ("LC_ALL", "C"),
    ("HOME", "/root"),
    ("DM_DISABLE_UDEV", "1"),
    ("MDADM_NO_UDEV", "1"),
];

/// A file system, mounted with all that is mounted inside it until this is dropped.
pub(super) struct Chroot<'a> {
    pub path: PathBuf,
    pub meter: &'a Meter,
}

impl<'a> Chroot<'a> {
    pub(super) fn new(
        source: &Path,
        kind: &str,
        flags: libc::c_ulong,
        options: &str,
        meter: &'a Meter,
    ) -> Result<Self> {
        let path = tempfile::tempdir()?.keep();
        let root = Self { path, meter };
        root.mount(source, "/", kind, flags, options)?;
        Ok(root)
    }

    /// Mounts a squashfs with the machine's `/dev`, where only this thread and its children see it.
    pub(super) fn of_tools(squashfs: &[u8], meter: &'a Meter) -> Result<Self> {
        let mut file = tempfile::tempfile()?;
        file.write_all(squashfs)?;
        mount::isolate()?;
        let (node, _attached) = mount::attach(&file, 512)?;
        let tools = Self::new(&node, "squashfs", libc::MS_RDONLY, "", meter);
        let tools = tools.context("cannot mount the tools")?;
        tools.furnish(0)?;
        tools.bind("/dev", "/dev")?;
        Ok(tools)
    }

    pub(super) fn inside(&self, point: &str) -> PathBuf {
        self.path.join(point.trim_start_matches('/'))
    }

    pub(super) fn mount(
        &self,
        source: &Path,
        point: &str,
        kind: &str,
        flags: libc::c_ulong,
        options: &str,
    ) -> Result<()> {
        let mounted = mount(
            source,
            &self.inside(point),
            kind,
            flags | libc::MS_NOATIME,
            options,
        );
        mounted.with_context(|| format!("cannot mount {} on {point}", source.display()))
    }

    pub(super) fn bind(&self, source: impl AsRef<Path>, point: &str) -> Result<()> {
        self.mount(source.as_ref(), point, "", libc::MS_BIND, "")
    }

    /// Gives it the kernel's file systems, and scratch space in memory. It has no `/dev` yet.
    pub(super) fn furnish(&self, flags: libc::c_ulong) -> Result<()> {
        for (point, kind, options) in [
            ("/proc", "proc", ""),
            ("/sys", "sysfs", ""),
            ("/run", "tmpfs", "mode=755"),
            ("/tmp", "tmpfs", ""),
        ] {
            self.mount(Path::new(kind), point, kind, flags, options)?;
        }
        Ok(fs::create_dir(self.inside("/run/lock"))?)
    }

    pub(super) fn command(&self, words: &[&str]) -> Result<Command> {
        let (mut command, root) = (
            Command::new(words[0]),
            CString::new(self.path.as_os_str().as_bytes())?,
        );
        command
            .args(&words[1..])
            .env_clear()
            .envs(ENVIRONMENT)
            .process_group(0);
        // SAFETY: both calls are safe between fork and exec, and their strings outlive them.
        let enter =
            move || match unsafe { libc::chroot(root.as_ptr()) | libc::chdir(c"/".as_ptr()) } {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            };
        // SAFETY: the closure allocates nothing and takes no lock.
        unsafe { command.pre_exec(enter) };
        Ok(command)
    }

    pub(super) fn run(&self, words: &[&str], input: &str) -> Result<String> {
        let ran = finish(self.command(words)?, input, self.meter);
        ran.with_context(|| format!("{} failed", words[0]))
    }
}

/// Runs it to its end, unless the job is stopped first, and gives what it printed.
pub(super) fn finish(mut command: Command, input: &str, meter: &Meter) -> Result<String> {
    meter.check()?;
    let (mut stdin, mut stdout, mut stderr) = (
        tempfile::tempfile()?,
        tempfile::tempfile()?,
        tempfile::tempfile()?,
    );
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    command
        .stdin(stdin)
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?);
    let mut child = command.spawn()?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if meter.check().is_err() {
            killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL).ok();
            child.wait()?;
            meter.check()?;
        }
        std::thread::sleep(LOOK_EVERY);
    };
    if !status.success() {
        match last_words(&mut stderr)?.as_str() {
            "" => bail!("it ended with {status}"),
            words => bail!("{words}"),
        }
    }
    stdout.rewind()?;
    Ok(io::read_to_string(stdout)?)
}

fn last_words(file: &mut File) -> io::Result<String> {
    let start = file.stream_position()?.saturating_sub(COMPLAINT_BYTES);
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    file.read_to_end(&mut bytes)?;
    Ok(printable(&String::from_utf8_lossy(&bytes), usize::MAX))
}

impl Drop for Chroot<'_> {
    fn drop(&mut self) {
        detach(&self.path)
            .and_then(|()| fs::remove_dir(&self.path))
            .ok();
    }
}
