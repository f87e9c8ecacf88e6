//! Machines behind sushy-tools that boot from virtual media, with TFTP blocked.

use super::{TINY, USERLAND, add_tiny, assert_healthy, deploy};
use crate::harness::{
    Bmc, Firmware, PROXY_SUBNET, SUBNET, Site, VM_TIMEOUT, assert_contains, images, mac,
    wait_within,
};
use rackd_model::{Arch, State};
use rackd_recipes::Recipe;

fn declare(site: &Site, subnet: &str) {
    let node = format!("[node.n1]\nmac = '{}'\n{}", mac(1), Bmc::media_power());
    site.apply(&format!("{subnet}{TINY}{node}"));
}

fn media_site(subnet: &str, recipes: &[Recipe]) -> Site {
    let site = Site::single();
    images::add_real(&site, recipes);
    add_tiny(&site, Arch::Amd64);
    declare(&site, subnet);
    site.firewall("input", "udp dport 69 drop");
    site
}

/// Waits until the screen has shown `text` that many times, and returns all that it showed.
#[track_caller]
fn shows(bmc: &Bmc, text: &str, times: usize) -> String {
    wait_within(VM_TIMEOUT, text, || {
        let console = bmc.machine().vm.as_ref()?.console();
        (console.matches(text).count() >= times).then_some(console)
    })
}

#[test]
fn a_machine_that_is_offered_no_boot_file_enlists_and_is_deployed() {
    let site = media_site(PROXY_SUBNET, &[Recipe::Loaders, Recipe::Enlist]);
    // Only dnsmasq answers DHCP, and it knows nothing of booting.
    site.firewall("input", "udp dport { 67, 69, 4011 } drop");
    let dnsmasq = site.other_dhcp_server(&["--log-dhcp"]);
    let mut machine = site.machine(Firmware::Uefi, mac(1));
    let mut idle = machine.nics[0].clone();
    (idle.mac, idle.switch) = (mac(2), site.scratch.switch("idle").unwrap());
    machine.nics.insert(0, idle);
    machine.boot_nic = 1;
    let bmc = Bmc::in_front_of(&site, machine);
    site.ctl().ok("node power on n1 --network");
    let found = site.wait_for_boot("n1", State::Ready).inventory.unwrap();
    assert_eq!(found.nics[1].mac, mac(1));
    let timeline = site.why("n1").timeline;
    let offered = timeline.iter().any(|it| it.detail.contains("boot file"));
    assert!(!offered, "{timeline:#?}");
    assert_contains(&dnsmasq.log(), "DHCPACK");
    assert!(!dnsmasq.log().contains("bootfile name:"));
    assert_healthy(&site, "n1");

    deploy(&site, "n1", "tiny");
    let console = shows(&bmc, USERLAND, 1);
    assert_contains(&console, "rackd: started from virtual media");
    assert!(!console.contains("Start PXE"), "{console}");
    site.wait_for_state("n1", State::Deployed);
    wait_within(VM_TIMEOUT, "the second start", || {
        (bmc.machine().changes == ["On Cd", "Off", "On Cd"]).then_some(())
    });
}

#[test]
fn a_system_in_ram_starts_again_and_again_under_secure_boot() {
    let site = media_site(&format!("{SUBNET}secure_boot = true\n"), &[Recipe::Loaders]);
    let bmc = Bmc::in_front_of(&site, site.machine(Firmware::SecureBoot, mac(1)));
    deploy(&site, "n1", "tiny");
    assert_contains(&shows(&bmc, USERLAND, 1), "[test_b=two words]");
    site.wait_for_state("n1", State::Deployed);
    let first = site.node("n1").deployment.unwrap();
    // A loader that asks again within a minute is still in the same boot.
    let began = std::time::Instant::now();
    site.ctl().ok("node power off n1 --yes");
    wait_within(VM_TIMEOUT, "the first boot to be over", || {
        (began.elapsed().as_secs() > 60).then_some(())
    });
    site.ctl().ok("node power on n1");
    shows(&bmc, USERLAND, 2);
    assert_eq!(site.node("n1").deployment.unwrap().started, first.started);
    assert_eq!(bmc.machine().changes, ["On Cd", "Off", "On Cd"]);
    assert_healthy(&site, "n1");
}

#[test]
fn both_media_start_on_arm64() {
    let site = media_site(SUBNET, &[Recipe::Loaders]);
    let bmc = Bmc::in_front_of(&site, site.machine(Firmware::Arm64, mac(1)));
    site.ctl().ok("node power on n1 --network");
    assert_contains(&shows(&bmc, "no enlist image for arm64", 1), "iPXE");
    declare(&site, &format!("{SUBNET}secure_boot = true\n"));
    site.ctl().ok("node power cycle n1 --network --yes");
    wait_within(VM_TIMEOUT, "GRUB's script", || {
        let mut rows = site.why("n1").timeline.into_iter();
        rows.find(|it| it.detail.starts_with("grub script") && it.detail.contains("arm64"))
    });
}
