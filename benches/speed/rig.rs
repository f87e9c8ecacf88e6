//! Where servers are measured: the rack's namespace, joined by one veth pair to
//! a namespace that stands for a relay and every machine behind it.
//!
//! ```text
//! region ── transit ── rack or peer ───── load: relay at 198.19.0.2, and
//!                        198.19.0.1       machines from 198.19.1.0 up
//! ```
//!
//! A bridge would spend the server's core on switching, and a machine for each
//! entry of the neighbour table would overflow it.

use crate::{
    cores::{self, Core},
    harness::{ADMIN_IP, Site, images},
    load::dhcp::{Pace, Relay},
};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use rackd_lab::Host;
use rackd_model::{Arch, BootPath, Image, Payload};
use std::{
    fs::{self, Permissions},
    net::Ipv4Addr,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

pub const RELAY_IP: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 2);
pub const CIDR: &str = "198.19.0.0/16";
pub const POOL: [Ipv4Addr; 2] = [
    Ipv4Addr::new(198, 19, 1, 0),
    Ipv4Addr::new(198, 19, 255, 254),
];

pub struct Rig {
    pub site: Site,
    pub load: Host,
}

/// A file that rackd and its peers serve at one path, from one copy in memory.
pub struct Served {
    pub path: String,
    pub content: Vec<u8>,
}

impl Rig {
    /// A rack that serves the subnet and fake boot images, with its region on
    /// the caller's core.
    pub fn new() -> Self {
        let site = Site::split_stopped();
        let folder = site.scratch.dir();
        assert!(
            statfs(folder).unwrap().filesystem_type() != TMPFS_MAGIC,
            "{} is in memory: set RACKD_SCRATCH to a folder on a disk",
            folder.display()
        );
        let (rack, load) = (&site.rack.host, site.scratch.host("load").unwrap());
        let ip = |host: &Host, words: String| drop(host.ip(&words).unwrap());
        ip(rack, "link delete admin".into());
        let far_end = format!("peer name eth0 netns {}", load.namespace());
        ip(rack, format!("link add admin up type veth {far_end}"));
        ip(&load, "link set eth0 up".into());
        ip(rack, format!("address add {ADMIN_IP}/16 dev admin"));
        ip(&load, format!("address add {RELAY_IP}/24 dev eth0"));
        for bit in 0..8 {
            let machines = format!("198.19.{}.0/{}", 1 << bit, 24 - bit);
            ip(rack, format!("route add {machines} via {RELAY_IP}"));
            ip(&load, format!("route add local {machines} dev lo"));
        }
        site.region.start().unwrap();
        site.invite(rackd_lab::RACK).unwrap();
        let rig = Self { site, load };
        rig.resume();
        images::add_fakes(&rig.site);
        rig.apply("");
        rig
    }

    /// Applies a site file of the subnet and these further tables.
    pub fn apply(&self, tables: &str) {
        let [first, last] = POOL;
        self.site.apply(&format!(
            "[subnet.admin]\nrack = 'dc0'\ncidr = '{CIDR}'\n\
             pool = '{first}-{last}'\ndhcp = 'serve'\n{tables}"
        ));
    }

    /// Starts the rack on the servers' core, unless it is running, and returns its pid.
    pub fn resume(&self) -> u32 {
        let rack = &self.site.rack;
        if rack.pid().is_none() {
            cores::on(Core::Server, || rack.start().unwrap());
            rack.wait_until_linked().unwrap();
            rack.wait_until_serving().unwrap();
        }
        rack.pid().unwrap()
    }

    /// Kills the rack, if it is running, which frees its ports for a peer.
    pub fn halt(&self) {
        if self.site.rack.pid().is_some() {
            self.site.rack.kill().unwrap();
        }
    }

    pub fn lease_file(&self) -> PathBuf {
        self.site.rack.state_dir().join("rack/leases.db")
    }

    /// Kills the rack, and ends its leases. A rack that lost the file would wait for them.
    pub fn forget_leases(&self) {
        self.halt();
        let file = rusqlite::Connection::open(self.lease_file()).unwrap();
        file.execute_batch("DELETE FROM lease; VACUUM").unwrap();
    }

    /// Slows what the rack or its peer sends to the load.
    pub fn limit_to(&self, rate: &str) {
        let words = format!("qdisc replace dev admin root tbf rate {rate} burst 1mb latency 20ms");
        let words = Vec::from_iter(words.split(' '));
        self.site.rack.host.run("tc", &words).unwrap();
    }

    /// Runs `work` in the load's namespace.
    pub fn drive<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.load.enter(work).unwrap()
    }

    /// Leases addresses, so that the rack keeps a timeline for what each one
    /// fetches. A program that chooses no address uses the first.
    pub fn machines(&self, count: u32) -> Vec<Ipv4Addr> {
        self.resume();
        let mut relay = self.drive(Relay::open);
        relay.lease(0..count, Pace::Flat);
        let addresses = relay.addresses();
        assert_eq!(addresses.len(), count as usize);
        let route = format!("route replace {ADMIN_IP} dev eth0 src {}", addresses[0]);
        self.load.ip(&route).unwrap();
        addresses
    }

    /// The folder that the peers serve.
    pub fn root(&self) -> PathBuf {
        self.site.scratch.dir().join("root")
    }

    /// Adds an image whose kernel is `length` random bytes.
    pub fn publish(&self, length: usize) -> Served {
        self.resume();
        let name = format!("bytes-{length}");
        let content = images::noise(&name, length);
        let kernel = images::upload(&self.site, &content);
        let image = Image {
            payload: Payload::Kernel {
                kernel,
                initrds: Vec::new(),
            },
            ..images::fake_system(&self.site, &name, Arch::Amd64)
        };
        images::put(&self.site, &image);
        self.site.rack.wait_until_serving().unwrap();

        let (sha256, part) = (kernel.sha256, "kernel".parse().unwrap());
        let path = BootPath::Public { sha256, part }.to_string();
        let blobs = self.site.rack.state_dir().join("rack/blobs");
        let link = self.root().join(&path);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        fs::hard_link(blobs.join(sha256.to_string()), &link).unwrap();
        // dnsmasq serves nothing else as root.
        fs::set_permissions(link, Permissions::from_mode(0o644)).unwrap();
        Served { path, content }
    }
}

/// The bytes that have crossed an interface, both ways.
pub fn bytes_on(host: &Host, interface: &str) -> f64 {
    let links = host.ip(&format!("-json -statistics link show {interface}"));
    let links: serde_json::Value = serde_json::from_str(&links.unwrap()).unwrap();
    let bytes = |way| links[0]["stats64"][way]["bytes"].as_f64().unwrap();
    bytes("rx") + bytes("tx")
}
