//! Boots that are in order, however odd they look on the wire.

use super::{come_up, declared, expect};
use crate::harness::{Pxe, SUBNET, Site, assert_contains, dhcp, inventory, mac};
use rackd_model::{Nic, State};
use rackd_protocol::{api::Stage, link::agent::Order};

#[test]
fn a_whole_life_is_healthy_and_shows_every_stage() {
    let (site, client) = declared(Site::split(), "");
    client.boot(Pxe::Uefi);
    for miss in [
        "autoexec.ipxe",
        "rackd/revocations_sku.efi",
        "grub/x86_64-efi/fs.lst",
    ] {
        client.tftp(miss, &[]).finish().unwrap_err();
    }
    let lease = client.lease();
    let orders = client.enlist();
    let why = expect(
        &site,
        "web-1",
        "healthy",
        Stage::Agent,
        &["healthy", "waits"],
    );
    assert_contains(&why.advice, "rackctl node deploy web-1");

    site.wait_for_state("web-1", State::Ready);
    site.ctl().ok("node deploy web-1 --yes");
    assert_eq!(client.poll(&orders).order, Order::Reboot);
    expect(
        &site,
        "web-1",
        "not_restarted",
        Stage::Discover,
        &["told to restart"],
    );
    come_up(&client, &client.boot(Pxe::UefiHttp));
    let mut renewal = dhcp::Message::new(dhcp::REQUEST, mac(1));
    renewal.ciaddr = lease.yiaddr;
    (0..3).for_each(|_| assert_eq!(client.ask(&renewal).kind(), dhcp::ACK));
    let why = expect(&site, "web-1", "healthy", Stage::Report, &[]);
    for stage in Stage::ALL {
        assert!(
            why.timeline.iter().any(|row| row.stage == *stage),
            "{stage}"
        );
    }

    come_up(&client, &client.boot(Pxe::Uefi));
    expect(&site, "web-1", "healthy", Stage::Report, &[]);
    site.ctl().ok("node release web-1 --yes");
    site.ctl().ok("node deploy web-1 --yes");
    expect(
        &site,
        "web-1",
        "not_restarted",
        Stage::Discover,
        &["since its deployment began"],
    );
}

#[test]
fn a_machine_with_an_os_returns_to_its_disk() {
    let site = Site::single().ready();
    let client = site.client(mac(1));
    client.boot(Pxe::Bios);
    let mut installed = inventory(mac(1));
    installed.disks[0].bootable = true;
    client.enlist_as(installed).ok();
    client.fetch_loader(Pxe::Bios);
    client.fetch_script(Pxe::Bios);
    client.lease();
    expect(&site, mac(1), "healthy", Stage::Script, &["its own disk"]);
}

#[test]
fn an_idle_nic_does_not_hide_the_one_that_got_furthest() {
    let site = Site::single().ready();
    let (first, second) = (site.client(mac(1)), site.client(mac(2)));
    first.lease();
    let mut both = inventory(mac(1));
    both.nics.push(Nic {
        mac: mac(2),
        name: "eth1".to_owned(),
        ..both.nics[0].clone()
    });
    first.enlist_as(both).ok();
    site.wait_for_state(mac(1), State::New);

    second.fetch_loader(Pxe::Uefi);
    first.ask(&first.firmware_discover(Pxe::Uefi));
    first.lease();
    expect(&site, mac(1), "loader_never_ran", Stage::Loader, &[]);
}

#[test]
fn beside_a_proxy_the_other_servers_lease_is_no_fault() {
    let site = Site::single().ready();
    let proxy = SUBNET
        .replace("serve", "proxy")
        .replace("pool =", "# pool =");
    site.apply(&format!("{proxy}unknown = 'enlist'"));
    let client = site.client(mac(1));
    let discover = client.firmware_discover(Pxe::Uefi);
    let file = client.ask(&discover).boot_file();
    expect(
        &site,
        mac(1),
        "no_lease_beside_proxy",
        Stage::Offer,
        &["gave it no address"],
    );

    let request = discover
        .with(53, [dhcp::REQUEST])
        .with(50, [198, 19, 0, 50]);
    client
        .dhcp_port()
        .broadcast(&request.with(54, [198, 19, 0, 3]).encode());
    expect(&site, mac(1), "loader_not_requested", Stage::Loader, &[]);
    client.set_address("198.19.0.50/24");
    let file = file.unwrap_or("rackd/snponly.efi".to_owned());
    client.tftp(&file, &[]).finish().unwrap();
    let script = client.ask(&client.ipxe_discover(Pxe::Uefi)).boot_file();
    client.get(&script.unwrap()).ok();
    client.enlist();
    expect(&site, mac(1), "healthy", Stage::Agent, &["accepted"]);
}
