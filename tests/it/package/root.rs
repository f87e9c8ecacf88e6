//! A Debian to install into: the root of `debian-live`, in a test's own folder.

use crate::harness::{Outcome, Scratch, images};
use rackd_lab::{Host, output};
use rackd_recipes::Recipe;
use std::{fs, path::PathBuf, process::Command};

/// The mounts end with the command, which has a namespace of its own for them.
const ENTER: &str = r#"mount -t proc proc "$0/proc" && mount -t sysfs sysfs "$0/sys" &&
    mount --bind /dev "$0/dev" &&
    exec chroot "$0" env -i PATH=/usr/sbin:/usr/bin HOME=/root sh -ec "$1""#;

pub struct Root {
    pub host: Host,
    dir: PathBuf,
}

impl Root {
    pub fn new(scratch: &Scratch) -> Self {
        let initrds = images::build(Recipe::DebianLive).initrds;
        let cpio = initrds.iter().find(|path| path.ends_with("root.cpio"));
        let mut unpack = Command::new("sh");
        unpack.args(["-c", include_str!("root.sh"), "root.sh"]);
        output(unpack.arg(cpio.unwrap()).current_dir(scratch.dir())).unwrap();
        Self {
            host: scratch.host("debian").unwrap(),
            dir: scratch.dir().join("root"),
        }
    }

    /// `inside` has no leading slash.
    pub fn path(&self, inside: &str) -> PathBuf {
        self.dir.join(inside)
    }

    pub fn command(&self, script: &str) -> Command {
        let mut command = self.host.command("sh").unwrap();
        command.args(["-c", ENTER]).arg(&self.dir).arg(script);
        command
    }

    pub fn run(&self, script: &str) -> Outcome {
        Outcome::of(&mut self.command(script))
    }

    /// It must exit with 0. Returns its standard output.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        self.run(script).expect(0).stdout
    }

    /// What `systemctl` was told since the last call.
    pub fn orders(&self) -> Vec<String> {
        let path = self.path("tmp/orders");
        let text = fs::read_to_string(&path).unwrap_or_default();
        fs::write(path, "").unwrap();
        text.lines().map(str::to_owned).collect()
    }
}
