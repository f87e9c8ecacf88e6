//! A real libvirtd beside the switches, with folders of its own.

use super::{Outcome, Scratch, Site, wait_until};
use rackd_lab::{Host, Signal, Switch, tool};
use std::path::PathBuf;

pub const URI: &str = "qemu+tcp://198.19.0.9/system";

/// Of one `virsh` command, on a crowded machine.
const LIMIT_SECONDS: &str = "120";
/// The exit status of `timeout`.
const TIMED_OUT: i32 = 124;
const PROBE_TRIES: u8 = 3;

pub struct Libvirt {
    host: Host,
    /// The folder of its pool `default`.
    pub pool: PathBuf,
}

impl Libvirt {
    /// Its table, for a site file that has [`super::SUBNET`].
    pub const HOST: &str = r#"
[host.kvm0]
driver = "libvirt"
rack = "dc0"
address = "qemu+tcp://198.19.0.9/system"
networks = { admin = "br-admin" }
"#;

    pub fn start(site: &Site) -> Self {
        Self::start_on(&site.scratch, &site.admin)
    }

    /// It listens at [`URI`] on that network.
    pub fn start_on(scratch: &Scratch, network: &Switch) -> Self {
        let (host, bridge) = network.bridge();
        host.ip(&format!("address add 198.19.0.9/24 dev {bridge}"))
            .unwrap();
        let started =
            (0..PROBE_TRIES).find_map(|number| Self::try_start(scratch, host.clone(), number));
        started.expect("libvirtd never finished probing the emulators")
    }

    fn try_start(scratch: &Scratch, host: Host, number: u8) -> Option<Self> {
        let script = scratch.write(
            &format!("libvirt{number}/start"),
            include_str!("../../../scripts/lab/libvirtd"),
        );
        let folder = scratch.dir().join(format!("libvirt{number}"));
        let mut command = host.command("sh").unwrap();
        command
            .arg(script)
            .arg(&folder)
            .arg(tool("libvirtd").unwrap());
        let process = host.spawn("libvirtd", &mut command).unwrap();
        let libvirt = Self {
            host,
            pool: folder.join("pool"),
        };
        wait_until("libvirtd to answer", || {
            process.check().unwrap();
            libvirt.run("uri").code == 0
        });
        // The first call probes every emulator, which takes long. A probe that hangs holds
        // up every later call too, so the next try has a new daemon.
        let probed = libvirt.run("capabilities");
        if probed.code == TIMED_OUT {
            process.end(Signal::SIGKILL).unwrap();
            return None;
        }
        probed.expect(0);
        let pool = libvirt.pool.display();
        libvirt.virsh(&format!("pool-create-as default dir --target {pool}"));
        Some(libvirt)
    }

    fn run(&self, line: &str) -> Outcome {
        let mut command = self.host.command("timeout").unwrap();
        command.arg(LIMIT_SECONDS).arg(tool("virsh").unwrap());
        command.env("LC_ALL", "C").args(["-q", "-c", URI]);
        Outcome::of(command.args(line.split(' ')))
    }

    /// It must succeed. Returns what it printed.
    #[track_caller]
    pub fn virsh(&self, line: &str) -> String {
        self.run(line).expect(0).stdout.trim().to_owned()
    }
}
