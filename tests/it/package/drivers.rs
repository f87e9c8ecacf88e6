//! Every power driver, and so every program that the daemon starts, under the real unit.

use super::controller::Controller;
use crate::{
    harness::{
        Bmc, Libvirt, REGION_IP, SUBNET, Site, assert_contains, mac,
        stand_in::{StandIn, ok},
    },
    power::{done, ipmi_simulator, node, proxmox},
};
use rackd_protocol::api::Power;
use serde_json::json;
use std::{fs, sync::Mutex};

/// What the rack needs for `ipmi` and `libvirt`.
pub const PACKAGES: &str = "ipmitool,libvirt-clients";

/// The VM is its own hypervisor host: its libvirt socket leads to the tests' libvirtd.
/// The key is set up as docs/how-to/power.md says.
const HYPERVISOR: &str = "\
    systemd-run --socket-property=ListenStream=/run/libvirt/libvirt-sock \
        /usr/lib/systemd/systemd-socket-proxyd 198.19.0.9:16509
    sudo -u rackd ssh-keygen -q -t ed25519 -N '' -f /var/lib/rackd/.ssh/id_ed25519
    cat /var/lib/rackd/.ssh/id_ed25519.pub >>/home/debian/.ssh/authorized_keys
    sudo -u rackd ssh -o StrictHostKeyChecking=accept-new debian@127.0.0.1 true";

pub fn assert_each_switches_power(site: &Site, rack: &Controller) {
    let peers = &site.region.host;
    let bmc = Bmc::alone(site);
    let ipmi = ipmi_simulator(site, peers);
    let libvirt = Libvirt::start(site);
    let theirs = site.write("theirs.xml", include_str!("../../data/libvirt-domain.xml"));
    libvirt.virsh(&format!("define {theirs}"));
    rack.ok(HYPERVISOR);
    let (pve, cluster) = proxmox::cluster_on(site, peers, &format!("{REGION_IP}:0"));
    let config = [("name".to_owned(), "proxmox".to_owned())].into();
    cluster.lock().unwrap().vms.insert(100, (config, false));
    let power = Mutex::new(json!("off"));
    let hook = StandIn::on(peers, &format!("{REGION_IP}:0"), move |asked| {
        let (action, mut power) = (&asked.json()["action"], power.lock().unwrap());
        if action != "status" {
            *power = action.clone();
        }
        ok(json!({ "power": *power }))
    });

    let login = "user = 'admin', password = { secret = 'bmc' }";
    let (token, name) = ("token = { secret = 'pve' }", "name = 'theirs'");
    let drivers = [
        ("redfish", "redfish", "https://198.19.0.8", login),
        ("ipmi", "ipmi", &REGION_IP.to_string(), login),
        ("proxmox", "proxmox", &pve.url, token),
        ("webhook", "webhook", &hook.url, token),
        ("local", "libvirt", "qemu:///system", name),
        ("tcp", "libvirt", "qemu+tcp://198.19.0.9/system", name),
        ("ssh", "libvirt", "qemu+ssh://debian@127.0.0.1/system", name),
    ];
    for (name, driver, address, rest) in drivers {
        let keys = format!("driver = '{driver}', address = '{address}', {rest}");
        site.write("power.toml", format!("{SUBNET}{}", node(name, 0x50, &keys)));
        site.ctl().ok("apply power.toml --prune --yes");
        assert_eq!(done(site, &format!("power on {name}")), (Power::On, true));
        assert_eq!(done(site, &format!("power off {name}")), (Power::Off, true));
    }
    assert_eq!(bmc.machine().changes, ["On Hdd", "Off"]);
    let changes = fs::read_to_string(ipmi.join("changes")).unwrap();
    assert_eq!(changes, "power 1\npower 0\n");

    let host = Libvirt::HOST.replace("tcp://198.19.0.9", "ssh://debian@127.0.0.1");
    let vm = "[node.vm]\nvm = { host = 'kvm0', cpus = 1, memory = '128MiB' }";
    site.write(
        "power.toml",
        format!("{SUBNET}{host}{vm}\nmac = '{}'", mac(0x51)),
    );
    site.ctl().ok("apply power.toml --prune --yes");
    assert_eq!(done(site, "compose vm"), (Power::Off, true));
    assert_contains(&libvirt.virsh("dumpxml vm"), &mac(0x51).to_string());
    assert_eq!(done(site, "decompose vm"), (Power::Off, true));
    site.ctl().ok("apply site.toml --prune --yes");
}
