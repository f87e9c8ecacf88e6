//! A machine that is only going to its disk gets no shim.

use super::{grub_script, node};
use crate::harness::{
    Client, PROXY_SUBNET, Pxe, SUBNET, Site, assert_contains, dhcp,
    images::{self, fake},
    inventory, mac,
};
use rackd_model::State;
use rackd_protocol::api::Verdict;

const NO_FILE: &str = "rackd/boot-from-disk";

fn secure_site(nodes: &str) -> Site {
    let site = Site::single().ready();
    site.apply(&format!("{SUBNET}secure_boot = true{nodes}"));
    site
}

/// Asks as firmware does, and returns the name of the file that it did not get.
#[track_caller]
fn refused_file(client: &Client, pxe: Pxe) -> String {
    let ack = client.lease_with(&client.firmware_discover(pxe));
    let file = ack.boot_file().unwrap();
    assert_eq!(client.tftp(&file, &[]).finish().unwrap_err().0, 1, "{file}");
    file
}

#[track_caller]
fn assert_sent_to_disk(site: &Site, reason: &str) {
    let why = site.why(mac(1));
    assert_eq!(why.verdict, Verdict::Healthy, "{why:#?}");
    let row = format!("the firmware got no loader: booting its own disk: {reason}");
    let mut rows = why.timeline.iter();
    assert!(rows.any(|it| it.detail.starts_with(&row)), "{why:#?}");
}

#[test]
fn a_deployed_node_gets_no_shim_by_any_name_until_it_is_released() {
    let site = secure_site("");
    let declare = format!("enlist add --mac {} --name n1", mac(1));
    site.ctl().ok(&declare);
    site.ctl().ok("node adopt n1");
    let client = site.client(mac(1));
    for pxe in [Pxe::Uefi, Pxe::Arm64] {
        assert_eq!(refused_file(&client, pxe), NO_FILE);
    }
    for path in ["/rackd/shimx64.efi", "/rackd/shimaa64.efi"] {
        assert_eq!(client.tftp(path, &[]).finish().unwrap_err().0, 1);
        assert_eq!(client.http("HEAD", path, &[], b"").status, 404);
    }
    let lease = client.lease();
    assert_eq!(lease.boot_file(), None);
    assert_sent_to_disk(&site, "its OS is there");
    assert!(client.fetch_loader(Pxe::Bios) == fake("loaders", "undionly.kpxe"));

    client.lease_with(&client.firmware_discover(Pxe::Uefi));
    site.ctl().ok("node set n1 --protected false");
    site.ctl().ok("node release n1 --yes");
    // That lease came a moment too early, and `why` does not hide it.
    client.tftp(NO_FILE, &[]).finish().unwrap_err();
    assert_contains(&site.why("n1").cause, "just before the node changed");
    assert!(client.fetch_loader(Pxe::Uefi) == fake("loaders", "shimx64.efi"));
}

#[test]
fn an_unknown_machine_with_an_os_gets_shim_once_and_again_when_it_is_forgotten() {
    let site = secure_site("");
    let client = site.client(mac(1));
    assert!(client.fetch_loader(Pxe::Uefi) == fake("loaders", "shimx64.efi"));
    let mut machine = inventory(mac(1));
    machine.disks[0].bootable = true;
    client.enlist_as(machine).ok();
    let name = site.wait_for_state(mac(1), State::New).name;
    assert_eq!(refused_file(&client, Pxe::Uefi), NO_FILE);
    assert_sent_to_disk(&site, "it has an OS and has not been accepted");
    site.ctl().ok(&format!("node delete {name} --yes"));
    assert_contains(&grub_script(&client), "booting the agent");
}

#[test]
fn after_a_conflict_every_network_entry_of_the_firmware_is_refused() {
    let site = secure_site("");
    let client = site.client(mac(1));
    client.lease();
    let mut machine = inventory(mac(1));
    machine.nics.extend(inventory(mac(2)).nics);
    (machine.nics[0].usb, machine.disks[0].bootable) = (true, true);
    client.enlist_as(machine).ok();
    for _ in 0..2 {
        refused_file(&client, Pxe::Uefi);
    }
    assert_sent_to_disk(&site, "it has an OS, and its enlistment was a conflict");
}

#[test]
fn a_running_grub_restarts_the_machine_but_not_for_ever() {
    let site = secure_site(&node(1));
    let client = site.client(mac(1));
    client.fetch_loader(Pxe::Uefi);
    site.ctl().ok("node adopt n1");
    let path = format!("/rackd/script/{}/uefi-amd64.grub", mac(1));
    let ending = || {
        let script = client.get(&path).ok().text();
        assert_contains(&script, "booting its own disk");
        script.lines().last().unwrap().to_owned()
    };
    assert_eq!(ending(), "reboot");
    // It is back without having asked this rack for a loader.
    assert_eq!(ending(), "exit 1");
    refused_file(&client, Pxe::Uefi);
    assert_eq!(ending(), "reboot");
}

#[test]
fn a_proxy_answers_so_that_the_firmware_need_not_wait() {
    let site = Site::single();
    images::add_fakes(&site);
    site.apply(&format!("{PROXY_SUBNET}secure_boot = true{}", node(1)));
    site.ctl().ok("node adopt n1");
    let client = site.client(mac(1));
    let offer = client.ask(&client.firmware_discover(Pxe::Uefi));
    assert_eq!(offer.kind(), dhcp::OFFER);
    assert_eq!(offer.boot_file().unwrap(), NO_FILE);
    client.set_address("198.19.0.201/24");
    assert_eq!(client.tftp(NO_FILE, &[]).finish().unwrap_err().0, 1);
    assert_eq!(client.replies(&site.rack, &client.discover()), []);
    assert_sent_to_disk(&site, "its OS is there");
}
