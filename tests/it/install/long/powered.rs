//! From power-off to a login, with nobody pressing a button.

use super::*;
use crate::harness::{Bmc, Libvirt};

#[test]
fn a_machine_is_deployed_through_redfish_and_then_rescued() {
    let site = site_with("cloud", "", "cloud_init = \"user-data\"", Bmc::POWER);
    let mut machine = site.machine(Firmware::Uefi, mac(1));
    machine.disks = vec![disk("ONLY")];
    let bmc = Bmc::in_front_of(&site, machine);
    site.ctl().ok("node deploy n --yes --wait --timeout 20m");
    assert_deployed(&site);
    assert_configured_and_grown(&site);
    assert_eq!(bmc.machine().changes, ["On Pxe"]);

    images::add_real(&site, &[Recipe::DebianLive]);
    site.ctl().ok("node rescue n --yes --wait --timeout 20m");
    let said = ssh(
        &site,
        "debian",
        "findmnt -no FSTYPE /; grep -h '^/dev/[sv]d' /proc/mounts /proc/swaps; cat /sys/block/[sv]da/stat",
    );
    let words: Vec<&str> = said.split_whitespace().collect();
    // The seventh figure counts the sectors written since it started.
    assert_eq!(
        (words[0], words.len(), words[7]),
        ("overlay", 18, "0"),
        "{said}"
    );
    assert_eq!(bmc.machine().changes, ["On Pxe", "Off", "On Pxe"]);
}

/// The VM has the medium first in its boot order even after the install.
#[test]
fn a_bios_machine_is_installed_from_virtual_media_and_goes_on_to_its_disk() {
    let site = site_with(
        "cloud",
        "",
        "cloud_init = \"user-data\"",
        &Bmc::media_power(),
    );
    site.firewall("input", "udp dport 69 drop");
    let mut machine = site.machine(Firmware::Bios, mac(1));
    machine.disks = vec![disk("ONLY")];
    let bmc = Bmc::in_front_of(&site, machine);
    site.ctl().ok("node deploy n --yes --wait --timeout 20m");
    assert_deployed(&site);
    let console = bmc.machine().vm.as_ref().unwrap().console();
    let medium = "started from virtual media";
    assert_in_order(&console, &[medium, "the agent", medium, "its own disk"]);
    assert_eq!(console.matches(medium).count(), 2);
    assert_eq!(bmc.machine().changes, ["On Cd"]);
    assert_eq!(bmc.machine().medium, None);
}

#[test]
fn a_composed_vm_is_deployed() {
    let vm = format!(
        "vm = {{ host = 'kvm0', cpus = 1, memory = '1GiB', disks = ['2GiB'] }}\n{}",
        Libvirt::HOST
    );
    let site = site_with("cloud", "", "cloud_init = \"user-data\"\nkexec = true", &vm);
    site.scratch.take_turn();
    let libvirt = Libvirt::start(&site);
    site.ctl().ok("node compose n");
    site.ctl().ok("node deploy n --yes --wait --timeout 20m");
    assert_deployed(&site);
    assert_configured_and_grown(&site);

    site.ctl().ok("node release n --yes");
    site.ctl().ok("node decompose n --yes");
    assert_eq!(libvirt.virsh("list --all --name"), "");
    assert_eq!(site.node("n").state, State::Declared);
}
