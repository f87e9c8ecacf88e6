//! Beside a real dnsmasq, which owns the addresses.

use super::{Screen, TINY, add_tiny, assert_healthy, deploy, disk};
use crate::harness::{Firmware, PROXY_SUBNET, Site, assert_contains, images, mac};
use rackd_model::{Arch, Evidence, State};
use rackd_recipes::Recipe;

fn tiny_site(node_keys: &str) -> Site {
    let site = Site::single();
    images::add_real(&site, &[Recipe::Loaders]);
    add_tiny(&site, Arch::Amd64);
    let node = format!("[node.n1]\nmac = '{}'\n{node_keys}", mac(1));
    site.apply(&format!("{PROXY_SUBNET}{TINY}{node}"));
    site
}

#[test]
fn uefi_waits_in_ipxe_until_it_is_deployed() {
    let site = tiny_site("");
    let dnsmasq = site.other_dhcp_server(&[]);
    let screen = Screen::start(&site, site.machine(Firmware::Uefi, mac(1)));
    screen.shows("rackd: n1 on rack dc0: waiting: the site has no enlist image for amd64");
    deploy(&site, "n1", "tiny");
    screen.runs_tiny();
    site.wait_for_state("n1", State::Deployed);
    assert_contains(&screen.vm.console(), "rackd/snponly.efi");
    assert_contains(&dnsmasq.log(), "DHCPACK");
    assert!(site.leases().is_empty());
}

/// GRUB reads only the lease, so the other server must name the rack in it.
#[test]
fn secure_boot_needs_only_the_racks_address_from_the_other_server() {
    let site = tiny_site("secure_boot = true");
    site.other_dhcp_server(&["--dhcp-boot=,,198.19.0.1"]);
    deploy(&site, "n1", "tiny");
    Screen::start(&site, site.machine(Firmware::SecureBoot, mac(1))).runs_tiny();
}

#[test]
fn a_node_that_is_adopted_while_it_waits_in_grub_restarts_into_its_own_boot_order() {
    let site = tiny_site("secure_boot = true");
    site.other_dhcp_server(&["--dhcp-boot=,,198.19.0.1"]);
    let screen = disk::start_with_os(&site, site.machine(Firmware::SecureBoot, mac(1)));
    screen.shows("rackd: n1 on rack dc0: waiting: the site has no enlist image for amd64");
    site.ctl().ok("node adopt n1");
    screen.shows("rackd: n1 on rack dc0: booting its own disk: its OS is there");
    screen.passes_to_its_disk();
    screen.shows(disk::GREETING);
    assert_healthy(&site, "n1");
}

#[test]
fn bios_boots_and_cloud_init_sets_the_declared_address() {
    let site = Site::single();
    images::add_real(&site, &[Recipe::Loaders, Recipe::DebianLive]);
    let show = "ip -o -4 address | sed 's/^/<2>/' > /dev/kmsg";
    site.write("user-data", format!("#cloud-config\nruncmd: [{show:?}]\n"));
    site.apply(&format!(
        "{PROXY_SUBNET}
        [profile.live]
        image = 'debian-live'
        cmdline = 'console=ttyS0 quiet mitigations=off norandmaps'
        cloud_init = 'user-data'
        boot = 'always'
        [node.n1]
        mac = '{}'
        ip = '198.19.0.11'",
        mac(1)
    ));
    let dnsmasq = site.other_dhcp_server(&[]);
    deploy(&site, "n1", "live");
    let screen = Screen::start(&site, site.machine(Firmware::Bios, mac(1)));
    let deployment = site
        .wait_for_boot("n1", State::Deployed)
        .deployment
        .unwrap();
    screen.shows("inet 198.19.0.11/24");
    assert!(!screen.vm.console().contains("scope global dynamic"));
    assert_eq!(deployment.evidence, Some(Evidence::Report));
    assert_eq!(deployment.warnings, Vec::<String>::new());
    assert_contains(&dnsmasq.log(), "DHCPACK(eth0) 198.19.0.2");
    assert_healthy(&site, "n1");
}
