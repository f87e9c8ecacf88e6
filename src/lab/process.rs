//! Programs that run in the background, and how to know them again later.

use super::wait_for;
use anyhow::{Context, Result, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, ExitStatus},
    time::Duration,
};

/// Far longer than any program takes to end, even on a crowded machine.
pub(crate) const EXIT_LIMIT: Duration = Duration::from_secs(60);
/// Enough of a log to hold a program's last complaint.
const COMPLAINT_LINES: usize = 15;

/// A process id alone may have passed to another process; these three together cannot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pid: i32,
    /// In clock ticks since the host booted.
    started: u64,
    boot: String,
}

impl Identity {
    /// `None` once the process has ended, whether or not its parent has noticed.
    pub(crate) fn of(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The program's name comes before the state, and may hold anything.
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        Some(Self {
            pid,
            started: fields.nth(18)?.parse().ok()?,
            boot: boot.trim().to_owned(),
        })
    }

    pub(crate) fn is_running(&self) -> bool {
        Self::of(self.pid).as_ref() == Some(self)
    }

    pub(crate) fn kill(&self) {
        if self.is_running() {
            // It fails only if the process has just ended by itself.
            let _ = kill(Pid::from_raw(self.pid), Signal::SIGKILL);
        }
    }
}

/// A program started by [`super::Host::spawn`]. Dropping this leaves it running
/// until its sandbox is removed.
#[derive(Debug)]
pub struct Process {
    pub(super) name: String,
    pub(super) child: Mutex<Child>,
    pub(super) log: PathBuf,
}

impl Process {
    fn with_child<T>(&self, work: impl FnOnce(&mut Child) -> T) -> T {
        work(&mut self.child.lock())
    }

    pub fn pid(&self) -> u32 {
        self.with_child(|child| child.id())
    }

    /// All that it has printed, after what earlier programs of its name did.
    pub fn log(&self) -> String {
        tail(&self.log, usize::MAX)
    }

    /// `None` while it runs.
    pub fn status(&self) -> Result<Option<ExitStatus>> {
        Ok(self.with_child(Child::try_wait)?)
    }

    /// Fails, with the end of its log, if it has ended.
    pub fn check(&self) -> Result<()> {
        if let Some(status) = self.status()? {
            let log = tail(&self.log, COMPLAINT_LINES);
            bail!("{} ended with {status}:\n{log}", self.name);
        }
        Ok(())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.with_child(|child| {
            // Until a child is waited for, its id cannot pass to another process.
            if child.try_wait()?.is_none() {
                kill(Pid::from_raw(child.id().cast_signed()), signal)
                    .with_context(|| format!("cannot signal {}", self.name))?;
            }
            Ok(())
        })
    }

    /// Sends a signal, and waits for the end.
    pub fn end(&self, signal: Signal) -> Result<ExitStatus> {
        self.signal(signal)?;
        let what = format!("{} to end after {signal}", self.name);
        wait_for(&what, EXIT_LIMIT, || self.status())
    }
}

/// The last lines of a log or a console, without a terminal's control codes.
pub fn tail(path: &Path, lines: usize) -> String {
    let bytes = fs::read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let text = console::strip_ansi_codes(&text).replace(|c: char| c.is_control() && c != '\n', "");
    let all: Vec<&str> = text.lines().filter(|l| !l.trim().is_empty()).collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    #[test]
    fn a_process_that_only_shares_the_id_is_spared() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let real = Identity::of(child.id().cast_signed()).unwrap();
        let (mut earlier, mut other_boot) = (real.clone(), real.clone());
        earlier.started -= 1;
        other_boot.boot.push('0');
        earlier.kill();
        other_boot.kill();
        kill(Pid::from_raw(real.pid), Signal::SIGTERM).unwrap();
        let signal = std::os::unix::process::ExitStatusExt::signal(&child.wait().unwrap());
        assert_eq!(signal, Some(Signal::SIGTERM as i32));
        assert!(!real.is_running());
    }
}
