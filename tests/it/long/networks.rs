//! Relays, VLANs, and machines with many NICs.

use super::{Screen, TINY, add_tiny, deploy};
use crate::harness::{
    Client, Firmware, Machine, SUBNET, Site, assert_contains, images, mac, programs, source_tree,
};
use rackd_lab::{Nic, output};
use rackd_model::{Arch, State};
use rackd_protocol::api::NodeView;
use rackd_recipes::Recipe;
use std::process::Command;

#[test]
fn behind_a_relay_a_node_with_six_nics_enlists_from_its_fourth() {
    let site = Site::single();
    let far = site.routed_network();
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    let behind = SUBNET.replace("admin", "far").replace("19.0.", "19.1.");
    let node = format!("[node.n1]\nmac = '{}'", mac(1));
    site.apply(&format!("{SUBNET}{behind}gateway = '198.19.1.1'\n{node}"));
    let nic = |number| Nic {
        mac: mac(number),
        switch: far.clone(),
    };
    let machine = Machine {
        nics: (1..=6).map(nic).collect(),
        boot_nic: 3,
        ..site.machine(Firmware::Uefi, mac(1))
    };
    let screen = Screen::start(&site, machine);
    screen.shows("rack-agent: ");
    let node = site.wait_for_boot("n1", State::Ready);
    screen.shows("rackctl node deploy n1");
    assert_eq!(node.macs, [1, 4, 2, 3, 5, 6].map(mac));
    assert_eq!(site.ctl().json::<Vec<NodeView>>("node list").len(), 1);
    let [lease] = &site.leases()[..] else {
        panic!("{:?}", site.leases())
    };
    assert_eq!(lease.mac, mac(4).to_string());
    assert!(lease.ip.to_string().starts_with("198.19.1."));
}

/// `tests/guests/rack.init` has the guest's side of this network.
#[test]
fn a_rack_serves_a_trunk_and_one_of_its_vlans() {
    let site = Site::single();
    let [trunk, access] = ["trunk", "access"].map(|name| site.scratch.switch(name).unwrap());
    site.write("guest/join-token", site.ctl().ok("enlist rack dc1"));
    let config = format!(
        "state_dir = '/state/rackd'
        socket = '/state/rackd.sock'
        [rack]
        name = 'dc1'
        admin = ['{}', 'eth1.7']
        regions = ['https://198.18.0.1:7443']
        join_token_file = '/join-token'",
        mac(101)
    );
    site.write("guest/rackd.toml", config);
    let folder = site.scratch.dir().join("guest");
    let mut build = Command::new(source_tree().join("tests/guests/rack.sh"));
    output(build.arg(programs().rackd).arg(&folder)).unwrap();

    images::add_real(&site, &[Recipe::Loaders]);
    add_tiny(&site, Arch::Amd64);
    let subnets = [6, 7, 8].map(|vlan| {
        let subnet = SUBNET.replace("admin", &format!("vlan{vlan}"));
        let subnet = subnet.replace("19.0.", &format!("19.{vlan}."));
        subnet.replace("dc0", "dc1")
    });
    let node = format!("[node.n1]\nmac = '{}'\nip = '198.19.7.11'", mac(1));
    site.apply(&format!("{}{TINY}{node}", subnets.concat()));

    let mut guest = site.machine(Firmware::Bios, mac(100));
    let switches = [&site.transit, &trunk, &trunk, &access].map(Clone::clone);
    let nics = (100..).map(mac).zip(switches);
    guest.nics = nics.map(|(mac, switch)| Nic { mac, switch }).collect();
    for (flag, file) in [("-kernel", "kernel"), ("-initrd", "initrd")] {
        let path = folder.join(file).display().to_string();
        guest.extra.extend([flag.to_owned(), path]);
    }
    let append = ["-append", "console=ttyS0 quiet"];
    guest.extra.extend(append.map(String::from));
    let rack = Screen::start(&site, guest);
    rack.shows("serving DHCP, TFTP and HTTP on eth1.7 at");
    rack.shows("serving DHCP, TFTP and HTTP on eth1 at");

    let untagged = Client::new(&site.scratch, &trunk, mac(2)).lease();
    assert_eq!(untagged.yiaddr.octets()[..3], [198, 19, 6]);
    deploy(&site, "n1", "tiny");
    let node = Screen::start(&site, Machine::new("n1", Firmware::Bios, &access, mac(1)));
    node.shows("rackd: n1 on rack dc1: booting the profile tiny");
    node.runs_tiny();
    assert_contains(&node.vm.console(), "http://198.19.7.1/");
    site.wait_for_state("n1", State::Deployed);
    // It has the trunk's MAC, an address and a subnet, but `admin` does not name it.
    assert!(!rack.vm.console().contains("on eth1.8"));
}
