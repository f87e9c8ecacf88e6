//! Runs `rackctl`. A command is one string, split at spaces.

use rackd_lab::Ctl;
use serde::de::DeserializeOwned;
use std::{
    io::{Seek, Write},
    path::PathBuf,
    process::Command,
};

pub struct Rackctl {
    pub ctl: Ctl,
    /// Where it runs, so that the files of `Site::write` need no path.
    pub dir: PathBuf,
}

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("{error} in {self:#?}"),
        }
    }

    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        let Self { stdout, stderr, .. } = &self;
        assert_eq!(self.code, code, "the exit status of:\n{stdout}{stderr}");
        self
    }
}

impl Rackctl {
    /// For arguments with spaces, or a command that runs in the background.
    pub fn command(&self, line: &str) -> Command {
        let words: Vec<&str> = line.split_whitespace().collect();
        let mut command = self.ctl.command(&words);
        command.current_dir(&self.dir);
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    pub fn with_input(&self, line: &str, input: &str) -> Outcome {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_bytes()).unwrap();
        file.rewind().unwrap();
        Outcome::of(self.command(line).stdin(file))
    }

    /// It must exit with 0. Returns its standard output.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).expect(0).stdout
    }

    /// It must exit with 1. Returns all that it printed.
    #[track_caller]
    pub fn fails(&self, line: &str) -> String {
        let outcome = self.run(line).expect(1);
        outcome.stdout + &outcome.stderr
    }

    /// Adds `--json`; it must exit with 0.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self, line: &str) -> T {
        self.run(&format!("{line} --json")).expect(0).json()
    }
}
