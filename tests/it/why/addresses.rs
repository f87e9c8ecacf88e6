//! Machines that get no further than DHCP.

use super::{expect, expect_seen, faults, until};
use crate::harness::{
    ADMIN_IP, Client, PROXY_SUBNET, Pxe, SUBNET, Site, assert_contains,
    dhcp::{self, Message},
    mac, wait_for,
};
use rackd_model::Mac;
use rackd_protocol::api::{Stage, Verdict};
use std::time::Duration;

/// Firmware that asks once, and gets no answer.
fn goes_unanswered(site: &Site, client: &Client) {
    let discover = client.firmware_discover(Pxe::Uefi);
    assert_eq!(client.replies(&site.rack, &discover), []);
}

#[test]
fn never_heard_with_a_hint_at_a_near_identical_mac() {
    let site = Site::single().ready();
    let real: Mac = "3c:ec:ef:12:34:5f".parse().unwrap();
    let client = site.client(real);
    client.ask(&client.firmware_discover(Pxe::Uefi));
    for (name, typed, likeness) in [
        ("one-digit", "3c:ec:ef:12:84:5f", "slip"),
        ("two-digits", "3c:ec:ee:12:84:5f", "slip"),
        ("swapped", "3c:ec:ef:21:34:5f", "slip"),
        ("sibling", "3c:ec:ef:12:34:60", "another port"),
    ] {
        site.ctl()
            .ok(&format!("enlist add --mac {typed} --name {name}"));
        let words = ["never heard", &real.to_string(), likeness];
        let why = expect(&site, name, "never_heard", Stage::Discover, &words);
        assert_eq!((why.verdict, why.timeline.len()), (Verdict::Stopped, 0));
    }
    let far = expect(
        &site,
        mac(9),
        "never_heard",
        Stage::Discover,
        &["never heard"],
    );
    assert_eq!((far.node, far.cause.contains("3c:ec")), (None, false));

    // A MAC that is another node's is no slip.
    site.ctl()
        .ok(&format!("enlist add --mac {real} --name real"));
    assert!(!site.why("swapped").cause.contains("3c:ec"));

    site.downlink.unplug().unwrap();
    expect(
        &site,
        mac(9),
        "rack_not_serving",
        Stage::Discover,
        &["admin is down"],
    );
}

#[test]
fn ignored_as_unknown_or_as_rejected() {
    let site = Site::single().ready();
    let (rejected, unknown) = (site.client(mac(1)), site.client(mac(2)));
    rejected.lease();
    rejected.enlist();
    site.ctl().ok("enlist wait --count 1 --timeout 1m");
    site.ctl().ok(&format!("enlist reject {}", mac(1)));
    goes_unanswered(&site, &rejected);
    let why = expect_seen(
        &site,
        mac(1),
        "rejected",
        Stage::Discover,
        &["ignored", "rejected"],
    );
    assert_contains(&why.advice, "rackctl enlist accept");

    site.apply(&format!("{SUBNET}unknown = 'ignore'"));
    goes_unanswered(&site, &unknown);
    let why = expect_seen(
        &site,
        mac(2),
        "ignored",
        Stage::Discover,
        &["ignored", "unknown"],
    );
    assert_contains(&why.advice, &format!("enlist add --mac {}", mac(2)));
}

#[test]
fn the_pool_is_exhausted_or_its_address_is_leased() {
    let site = Site::single().ready();
    site.apply(&SUBNET.replace("0.199", "0.100"));
    site.client(mac(1)).lease();
    let late = site.client(mac(2));
    goes_unanswered(&site, &late);
    let words = ["pool is exhausted", "subnet admin"];
    expect_seen(&site, mac(2), "pool_exhausted", Stage::Discover, &words);

    site.apply(&SUBNET.replace("0.100", "0.150"));
    site.ctl().ok(&format!(
        "enlist add --mac {} --name late --ip 198.19.0.100",
        mac(2)
    ));
    goes_unanswered(&site, &late);
    let words = ["198.19.0.100", &mac(1).to_string()];
    expect_seen(&site, "late", "address_leased", Stage::Discover, &words);
}

#[test]
fn relayed_from_nowhere_or_heard_on_the_wrong_subnet() {
    let site = Site::single();
    let near = site.client(mac(1));
    goes_unanswered(&site, &near);
    expect_seen(&site, mac(1), "no_subnet", Stage::Discover, &["no subnet"]);

    let site = site.ready();
    let far = site.routed_network();
    goes_unanswered(&site, &Client::new(&site.scratch, &far, mac(2)));
    let words = ["relayed from 198.19.1.1", "no subnet"];
    expect_seen(&site, mac(2), "unknown_relay", Stage::Discover, &words);

    let behind = SUBNET.replace("admin", "far").replace("19.0.", "19.1.");
    site.apply(&format!("{SUBNET}{behind}"));
    site.ctl().ok(&format!(
        "enlist add --mac {} --name moved --ip 198.19.1.11",
        mac(1)
    ));
    goes_unanswered(&site, &near);
    let words = ["subnet admin", "198.19.1.11", "subnet far"];
    expect_seen(&site, "moved", "wrong_subnet", Stage::Discover, &words);
}

#[test]
fn offers_go_out_and_no_request_comes_back() {
    let site = Site::single().ready();
    let client = site.client(mac(1));
    let drop_offers = format!(
        "add table bridge t; add chain bridge t c {{ type filter hook forward priority 0; }}; add \
         rule bridge t c oifname {} udp dport 68 drop",
        client.cable.port()
    );
    client.cable.wires().run("nft", &[&drop_offers]).unwrap();
    goes_unanswered(&site, &client);
    goes_unanswered(&site, &client);
    let why = expect(
        &site,
        mac(1),
        "offer_unanswered",
        Stage::Offer,
        &["no request comes back"],
    );
    assert!(why.inferred);
    let why = until(&site, mac(1), |why| why.verdict == Verdict::Stopped);
    assert_contains(faults(&why).last().unwrap(), "(2 times)");
    assert_eq!(why.timeline[0].stage, Stage::Discover);
}

#[test]
fn a_raspberry_pi_is_sent_option_66_and_needs_firmware_of_its_own() {
    let site = Site::single().ready();
    let (pi, pc) = (
        site.client("dc:a6:32:00:00:01".parse().unwrap()),
        site.client(mac(1)),
    );
    let offer = |client: &Client, pxe| client.ask(&client.firmware_discover(pxe));
    for subnet in [PROXY_SUBNET, SUBNET] {
        site.apply(&format!("{subnet}unknown = 'enlist'"));
        let made = offer(&pi, Pxe::Bios);
        assert_eq!(made.option(66).unwrap(), b"198.19.0.1");
        assert_contains(
            &String::from_utf8_lossy(made.option(43).unwrap()),
            "Raspberry Pi Boot",
        );
        assert_eq!(offer(&pc, Pxe::Bios).option(66), None);
    }
    let why = expect(&site, pi.mac, "no_loader", Stage::Loader, &["Raspberry Pi"]);
    assert_contains(&why.advice, "UEFI firmware");

    // One with a MAC of its owner's choice shows itself by what it asks for.
    pc.lease_with(&pc.firmware_discover(Pxe::Bios));
    pc.tftp("9ffefdef/start4.elf", &[]).finish().unwrap_err();
    expect(&site, pc.mac, "no_loader", Stage::Loader, &["Raspberry Pi"]);

    // Under UEFI it is any arm64 machine.
    assert_eq!(offer(&pi, Pxe::Arm64).option(66), None);
    until(&site, pi.mac, |why| {
        !why.cause.contains("It is a Raspberry Pi")
    });
}

#[test]
fn it_took_another_servers_offer() {
    let site = Site::single().ready();
    let (other, client) = (site.other_dhcp_server(&[]), site.client(mac(1)));
    let (discover, port) = (client.firmware_discover(Pxe::Uefi), client.dhcp_port());
    let theirs = wait_for("the other server's offer", || {
        port.broadcast(&discover.encode());
        let mut offers = std::iter::from_fn(|| port.receive(discover.xid, Duration::from_secs(1)));
        offers.find(|offer| offer.address(54) != Some(ADMIN_IP))
    });
    port.broadcast(&discover.accepting(&theirs).encode());
    wait_for("its ACK", || other.log().contains("DHCPACK").then_some(()));
    let words = ["another DHCP server", "198.19.0.3"];
    expect_seen(&site, mac(1), "other_server", Stage::Offer, &words);
}

#[test]
fn it_declined_its_address() {
    let site = Site::single().ready();
    site.ctl().ok(&format!(
        "enlist add --mac {} --name web-1 --ip 198.19.0.11",
        mac(1)
    ));
    let client = site.client(mac(1));
    let ack = client.lease_with(&client.firmware_discover(Pxe::Uefi));
    let decline = Message::new(dhcp::DECLINE, mac(1)).with(50, ack.yiaddr.octets());
    client
        .dhcp_port()
        .broadcast(&decline.with(54, ADMIN_IP.octets()).encode());
    let words = ["declined", "198.19.0.11", "something else holds"];
    expect_seen(&site, "web-1", "address_declined", Stage::Lease, &words);
    goes_unanswered(&site, &client);
    expect_seen(&site, "web-1", "address_declined", Stage::Lease, &words);
}

#[test]
fn no_loader_for_its_architecture() {
    let site = Site::single();
    site.apply(SUBNET);
    let client = site.client(mac(1));
    client.lease_with(&client.firmware_discover(Pxe::Uefi));
    expect_seen(
        &site,
        mac(1),
        "loader_missing",
        Stage::Loader,
        &["snponly.efi"],
    );

    // 32-bit UEFI, which leaves an offer without a file alone.
    client.ask(&client.firmware_discover(Pxe::Uefi).with(93, [0, 6]));
    let words = ["no loader for its architecture", "number 6"];
    expect_seen(&site, mac(1), "no_loader", Stage::Loader, &words);
}

#[test]
fn it_has_a_lease_and_never_asked_for_the_loader() {
    let site = Site::single().ready();
    let client = site.client(mac(1));
    client.lease();
    expect(
        &site,
        mac(1),
        "no_network_boot",
        Stage::Loader,
        &["its disk"],
    );

    client.lease_with(&client.firmware_discover(Pxe::Bios));
    let words = ["has a lease and never asked for the loader"];
    assert!(expect(&site, mac(1), "loader_not_requested", Stage::Loader, &words).inferred);
    // The OS on its disk, which it falls back to, changes nothing.
    client.lease();
    client.tftp("pxelinux.0", &[]).finish().unwrap_err();
    expect(
        &site,
        mac(1),
        "loader_not_requested",
        Stage::Loader,
        &["pxelinux.0"],
    );
}
