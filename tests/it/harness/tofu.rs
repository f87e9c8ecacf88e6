//! The real OpenTofu, with the provider that was built beside this program.

use super::{Outcome, Site, programs};
use rackd_lab::Host;
use serde_json::Value;
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

const REQUIRED: &str = r#"terraform {
  required_providers {
    rackd = { source = "rackd/rackd" }
  }
}
"#;

pub struct Tofu {
    host: Host,
    socket: PathBuf,
    pub dir: PathBuf,
}

impl Tofu {
    /// In a folder `name` of the site's, on the region's socket.
    pub fn new(site: &Site, name: &str) -> Self {
        let tofu = Self::at(
            &site.region.host,
            &site.region.ctl.socket,
            site.scratch.dir().join(name),
        );
        tofu.write("required.tf", REQUIRED);
        tofu
    }

    pub fn at(host: &Host, socket: &Path, dir: PathBuf) -> Self {
        fs::create_dir_all(&dir).unwrap();
        let (host, socket) = (host.clone(), socket.to_owned());
        let (tofu, built) = (
            Self { host, socket, dir },
            programs().rackd.with_file_name(""),
        );
        let overrides = format!("dev_overrides {{ \"rackd/rackd\" = {built:?} }}");
        tofu.write(
            "tofurc",
            &format!("provider_installation {{\n{overrides}\n}}\n"),
        );
        tofu
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.dir.join(name), text).unwrap();
    }

    pub fn command(&self, line: &str) -> Command {
        let own = std::env::current_exe().unwrap();
        let program = own.ancestors().nth(3).unwrap().join("opentofu/bin/tofu");
        assert!(
            program.exists(),
            "scripts/test installs the conda-forge package opentofu"
        );
        let mut command = self.host.command(program).unwrap();
        for name in ["RACKCTL_URL", "RACKCTL_TOKEN", "RACKCTL_CA"] {
            command.env_remove(name);
        }
        command
            .current_dir(&self.dir)
            .args(line.split_whitespace())
            .env("RACKCTL_SOCKET", &self.socket)
            .env("TF_CLI_CONFIG_FILE", self.dir.join("tofurc"))
            .env("TF_CLI_ARGS", "-no-color")
            .env("TF_INPUT", "0");
        command
    }

    /// All that it printed, with single spaces, since it wraps and aligns its lines.
    #[track_caller]
    pub fn exits(&self, code: i32, line: &str) -> String {
        Self::said(Outcome::of(&mut self.command(line)).expect(code))
    }

    pub fn said(outcome: Outcome) -> String {
        Vec::from_iter((outcome.stdout + &outcome.stderr).split_whitespace()).join(" ")
    }

    #[track_caller]
    pub fn apply(&self) -> String {
        self.exits(0, "apply -auto-approve")
    }

    #[track_caller]
    pub fn assert_plans_nothing(&self) {
        self.exits(0, "plan -detailed-exitcode");
    }

    /// The plan, which must have changes.
    #[track_caller]
    pub fn changes(&self) -> String {
        self.exits(2, "plan -detailed-exitcode")
    }

    pub fn state(&self) -> String {
        fs::read_to_string(self.dir.join("terraform.tfstate")).unwrap_or_default()
    }

    #[track_caller]
    pub fn output(&self, name: &str) -> Value {
        serde_json::from_str::<Value>(&self.state()).unwrap()["outputs"][name]["value"].take()
    }
}
