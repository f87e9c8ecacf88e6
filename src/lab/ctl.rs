//! Runs `rackctl` against one daemon, as an operator's script would.

use super::output;
use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use std::{
    path::{Path, PathBuf},
    process::Command,
};

/// This project's binaries.
#[derive(Clone, Debug)]
pub struct Programs {
    pub rackd: PathBuf,
    pub rackctl: PathBuf,
    pub agent: PathBuf,
}

impl Programs {
    pub fn in_folder(folder: &Path) -> Self {
        Self {
            rackd: folder.join("rackd"),
            rackctl: folder.join("rackctl"),
            agent: folder.join("rack-agent"),
        }
    }

    /// This program as `rackctl`, and the two that must lie beside it.
    pub fn beside_this_one() -> Result<Self> {
        let rackctl = std::env::current_exe().context("cannot tell where this program lies")?;
        let beside = Self::in_folder(rackctl.parent().unwrap_or(&rackctl));
        for program in [&beside.rackd, &beside.agent] {
            ensure!(
                program.is_file(),
                "{} is missing: keep rackd, rackctl and rack-agent in one folder",
                program.display()
            );
        }
        Ok(Self { rackctl, ..beside })
    }
}

#[derive(Clone, Debug)]
pub struct Ctl {
    pub program: PathBuf,
    pub socket: PathBuf,
}

impl Ctl {
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        // The caller's own settings may point at a real site.
        for name in ["RACKCTL_URL", "RACKCTL_TOKEN", "RACKCTL_CA"] {
            command.env_remove(name);
        }
        command.env("RACKCTL_SOCKET", &self.socket).args(arguments);
        command
    }

    /// Runs a command that must succeed, and returns its standard output.
    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        output(&mut self.command(arguments))
    }

    pub fn json<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T> {
        let text = output(self.command(arguments).arg("--json"))?;
        serde_json::from_str(&text)
            .with_context(|| format!("`rackctl {}` printed {text}", arguments.join(" ")))
    }
}
