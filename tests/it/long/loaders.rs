//! Each kind of firmware, on a subnet that the rack serves directly.

use super::{Screen, TINY, add_tiny, assert_healthy, deploy, disk};
use crate::harness::{Firmware, SUBNET, Site, VM_PATIENCE, assert_contains, images, mac};
use rackd::{
    model::{self, Arch, Inventory, State},
    recipes::Recipe,
};
use std::sync::Arc;

/// A stranger with an OS enlists, and is then sent back to its disk.
fn enlists_and_returns(site: &Site, firmware: Firmware) -> (Arc<Inventory>, String) {
    let screen = disk::start_with_os(site, site.machine(firmware, mac(1)));
    let before = std::fs::read(screen.vm.disk_path(0)).unwrap();
    screen.shows(&format!("rackd: {} on rack dc0: booting the agent", mac(1)));
    screen.shows("rack-agent: ");
    let node = site.wait_for_boot(mac(1), State::New);
    screen.shows(&format!(
        "rackd: {} on rack dc0: booting its own disk: it has an OS and has not been accepted",
        node.name
    ));
    screen.shows(disk::GREETING);
    let after = std::fs::read(screen.vm.disk_path(0)).unwrap();
    assert!(before == after, "something wrote to the disk");
    assert_healthy(site, node.name.as_str());
    (node.inventory.unwrap(), screen.vm.console())
}

fn enlisting_site(subnet_keys: &str) -> Site {
    let site = Site::single();
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    site.apply(&format!("{SUBNET}{subnet_keys}"));
    site
}

/// It has the node `n1` and the profile `tiny`, and no enlist image.
fn tiny_site(subnet_keys: &str, node_keys: &str) -> Site {
    let site = Site::single();
    images::add_real(&site, &[Recipe::Loaders]);
    add_tiny(&site, Arch::Amd64);
    let node = format!("[node.n1]\nmac = '{}'\n{node_keys}", mac(1));
    site.apply(&format!("{SUBNET}{subnet_keys}{TINY}{node}"));
    site
}

#[test]
fn http_boot_enlists_without_tftp_and_returns_to_its_disk() {
    let site = enlisting_site("");
    let rules = "add table ip t; add chain ip t c { type filter hook input priority 0; }; \
                 add rule ip t c udp dport 69 counter drop";
    site.rack.host.run("nft", &[rules]).unwrap();
    let (inventory, console) = enlists_and_returns(&site, Firmware::UefiHttp);
    assert_eq!(inventory.firmware, model::Firmware::Uefi);
    assert!(!inventory.secure_boot);
    assert_contains(&console, "Start HTTP Boot over IPv4");
    let counted = site.rack.host.run("nft", &["list ruleset"]).unwrap();
    assert_contains(&counted, "packets 0 ");
}

#[test]
fn secure_boot_enlists_and_returns_to_its_disk() {
    let site = enlisting_site("secure_boot = true");
    let (inventory, console) = enlists_and_returns(&site, Firmware::SecureBoot);
    assert!(inventory.secure_boot);
    assert_contains(&console, "/efi/debian/shimx64.efi");
}

#[test]
fn bios_on_a_secure_subnet_enlists_and_returns_to_its_disk() {
    let site = enlisting_site("secure_boot = true");
    let (inventory, _) = enlists_and_returns(&site, Firmware::Bios);
    assert_eq!(inventory.firmware, model::Firmware::Bios);
}

#[test]
fn plain_uefi_boots_on_a_secure_subnet() {
    let site = tiny_site("secure_boot = true", "");
    deploy(&site, "n1", "tiny");
    let screen = Screen::start(&site, site.machine(Firmware::Uefi, mac(1)));
    screen.runs_tiny();
    assert_contains(&screen.vm.console(), "rackd/shimx64.efi");
    assert_healthy(&site, "n1");
}

#[test]
fn one_secure_node_waits_in_grub_until_it_is_deployed() {
    let site = tiny_site("", "secure_boot = true");
    let screen = Screen::start(&site, site.machine(Firmware::SecureBoot, mac(1)));
    screen.shows("rackd: n1 on rack dc0: waiting: the site has no enlist image for amd64");
    deploy(&site, "n1", "tiny");
    screen.shows("rackd: n1 on rack dc0: booting the profile tiny");
    screen.runs_tiny();
    site.wait_for_state("n1", State::Deployed);
}

#[test]
fn secure_boot_from_an_ipxe_rom_says_what_to_change() {
    let site = tiny_site("secure_boot = true", "");
    deploy(&site, "n1", "tiny");
    let screen = Screen::start(&site, site.machine(Firmware::SecureBootIpxe, mac(1)));
    let gave_up = screen
        .vm
        .wait_for_console("that did not start", VM_PATIENCE);
    gave_up.unwrap();
    assert_contains(&screen.vm.console(), "turn off the iPXE ROM of this NIC");
    assert_eq!(site.node("n1").state, State::Deploying);
}

#[test]
fn arm64_boots_its_own_image_of_a_profile() {
    let site = tiny_site("", "");
    add_tiny(&site, Arch::Arm64);
    site.apply(&format!(
        "{SUBNET}{TINY}
        [profile.both]
        image = {{ amd64 = 'tiny-amd64', arm64 = 'tiny-arm64' }}
        cmdline = 'console=ttyAMA0 quiet'
        boot = 'always'
        [node.n1]
        mac = '{}'",
        mac(1)
    ));
    deploy(&site, "n1", "both");
    let screen = Screen::start(&site, site.machine(Firmware::Arm64, mac(1)));
    screen.shows("rackd: n1 on rack dc0: booting the profile both");
    screen.shows("rackd-test: userland on aarch64");
    site.wait_for_state("n1", State::Deployed);
    assert_healthy(&site, "n1");
}
