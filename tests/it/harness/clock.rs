//! A wall clock of one daemon's own, through libfaketime. The machine's is never set.

use super::Site;
use rackd_lab::Daemon;
use std::{fs, path::PathBuf};

pub const DAY: i64 = 86_400;

pub struct Clock<'a> {
    site: &'a Site,
    daemon: &'a Daemon,
    file: PathBuf,
}

impl<'a> Clock<'a> {
    /// It shows the true time until it is [set](Self::set).
    pub fn of(site: &'a Site, daemon: &'a Daemon) -> Self {
        let file = daemon.config_path().with_file_name("faketime");
        let clock = Self { site, daemon, file };
        clock.set(0);
        clock
    }

    /// Steps it to this many seconds ahead of the true time.
    pub fn set(&self, lead: i64) {
        let next = self.file.with_extension("next");
        fs::write(&next, format!("{lead:+}\n")).unwrap();
        fs::rename(next, &self.file).unwrap();
    }

    /// Starts the daemon on this clock.
    pub fn start(&self) {
        let arch = std::env::consts::ARCH;
        let library = format!("/usr/lib/{arch}-linux-gnu/faketime/libfaketimeMT.so.1");
        assert!(
            fs::exists(&library).unwrap(),
            "{library} is missing: install the package libfaketime"
        );
        let mut command = self.daemon.host.command("env").unwrap();
        command.arg(format!("LD_PRELOAD={library}"));
        command.arg(format!("FAKETIME_TIMESTAMP_FILE={}", self.file.display()));
        command.args(["FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"]);
        command.arg("NO_FAKE_STAT=1").arg(&self.site.programs.rackd);
        self.daemon.start_with(&mut command).unwrap();
    }

    pub fn restart(&self) {
        self.daemon.stop().unwrap();
        self.start();
    }
}
