//! A real libvirtd beside the switches, with folders of its own.

use super::{Outcome, Site, wait_until};
use rackd_lab::{Host, tool};
use std::path::PathBuf;

pub const URI: &str = "qemu+tcp://198.19.0.9/system";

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
        let host = site.downlink.wires().clone();
        host.ip("address add 198.19.0.9/24 dev br-admin").unwrap();
        let script = site.write(
            "libvirt/start",
            include_str!("../../../scripts/lab/libvirtd"),
        );
        let folder = site.scratch.dir().join("libvirt");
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
        let pool = libvirt.pool.display();
        libvirt.virsh(&format!("pool-create-as default dir --target {pool}"));
        // The first call probes every emulator, which takes long.
        libvirt.virsh("capabilities");
        libvirt
    }

    fn run(&self, line: &str) -> Outcome {
        let mut command = self.host.command("virsh").unwrap();
        command.env("LC_ALL", "C").args(["-q", "-c", URI]);
        Outcome::of(command.args(line.split(' ')))
    }

    /// It must succeed. Returns what it printed.
    #[track_caller]
    pub fn virsh(&self, line: &str) -> String {
        self.run(line).expect(0).stdout.trim().to_owned()
    }
}
