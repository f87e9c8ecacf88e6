//! Machines that rackd itself powers on.

use crate::harness::{Libvirt, SUBNET, Site, images};
use rackd_model::State;
use rackd_recipes::Recipe;

#[test]
fn a_composed_vm_boots_from_the_network_and_enlists() {
    let site = Site::single();
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    site.scratch.take_turn();
    let libvirt = Libvirt::start(&site);
    let vm = "vm = { host = 'kvm0', cpus = 1, memory = '1GiB', disks = ['4GiB', '64MiB'] }";
    let (host, plane) = (Libvirt::HOST, "nic.data = { ip = '198.18.9.5' }");
    let host = host.replace("{ admin", "{ data = 'br-transit', admin");
    let data = "[subnet.data]\ncidr = '198.18.9.0/24'\ndhcp = 'off'\n";
    site.apply(&format!("{SUBNET}{data}{host}[node.guest]\n{vm}\n{plane}"));
    let declared = site.node("guest").macs;

    site.ctl().ok("node compose guest");
    site.ctl().ok("node power on guest");
    let node = site.wait_for_boot("guest", State::Ready);
    let found = node.inventory.unwrap();
    let disks = found.disks.iter();
    let disks = disks.map(|disk| (disk.serial.clone().unwrap(), disk.size_bytes));
    let serial = |index: u8| format!("rackd-{:.10}-{index}", node.id);
    let expected = [(serial(0), 4 << 30), (serial(1), 64 << 20)];
    assert_eq!(disks.collect::<Vec<_>>(), expected);
    let macs: Vec<_> = found.nics.iter().map(|nic| nic.mac).collect();
    assert_eq!((macs.len(), macs), (2, declared));
    assert_eq!(found.memory_bytes, 1 << 30);

    site.ctl().ok("node decompose guest --yes");
    site.wait_for_state("guest", State::Declared);
    assert_eq!(libvirt.virsh("list --all --name"), "");
}

#[test]
fn a_composed_vm_has_secure_boot_and_a_tpm() {
    let site = Site::single();
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    site.scratch.take_turn();
    let _libvirt = Libvirt::start(&site);
    let vm = "host = 'kvm0', cpus = 1, memory = '1GiB', firmware = 'secure-boot', tpm = true";
    let host = Libvirt::HOST;
    site.apply(&format!("{SUBNET}{host}[node.guest]\nvm = {{ {vm} }}"));

    site.ctl().ok("node compose guest");
    site.ctl().ok("node power on guest");
    let found = site.wait_for_boot("guest", State::Ready).inventory.unwrap();
    assert!(found.secure_boot);
    assert!(found.tpm.is_some_and(|it| it.key.is_some()));
    site.ctl().ok("node decompose guest --yes");
}
