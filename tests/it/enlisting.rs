//! Who a machine is, and where the rack listens for it.

use crate::harness::{
    ADMIN_IP, Client, Pxe, SUBNET, Site, assert_contains, inventory, mac, tftp, wait_until,
};
use rackd_model::{Inventory, Mac, Nic, State};
use rackd_protocol::{
    api::{Event, NodeView},
    link::agent::Order,
};
use std::{collections::BTreeSet, net::SocketAddrV4};

fn with_nics(board: Mac, nics: &[(Mac, bool)]) -> Inventory {
    let mut machine = inventory(board);
    let model = machine.nics[0].clone();
    machine.nics = nics
        .iter()
        .map(|&(mac, usb)| Nic {
            mac,
            usb,
            ..model.clone()
        })
        .collect();
    machine
}

fn leased(site: &Site, number: u16) -> Client {
    let client = site.client(mac(number));
    client.lease();
    client
}

fn nodes(site: &Site) -> Vec<NodeView> {
    site.rack
        .wait_for_rack("an empty outbox", |status| status.backlog == 0)
        .unwrap();
    site.ctl().json("node list")
}

#[test]
fn a_node_is_its_macs_except_those_on_usb() {
    let site = Site::split().ready();
    let (first, second, other) = (leased(&site, 1), leased(&site, 2), leased(&site, 3));
    assert!(nodes(&site).is_empty(), "DHCP alone makes no node");
    let bmc = (mac(99), true);
    let machine = with_nics(mac(1), &[(mac(1), false), (mac(2), false), bmc]);
    first.enlist_as(machine.clone()).ok();
    second.enlist_as(machine).ok();
    other
        .enlist_as(with_nics(mac(3), &[(mac(3), false), bmc]))
        .ok();
    let macs: Vec<_> = nodes(&site).into_iter().map(|node| node.macs).collect();
    assert_eq!(macs, [vec![mac(1), mac(2)], vec![mac(3)]]);
}

#[test]
fn a_report_that_joins_two_nodes_or_contradicts_one_changes_nothing() {
    let site = Site::split().ready();
    let (first, second, unknown) = (leased(&site, 1), leased(&site, 2), leased(&site, 3));
    first.enlist();
    second.enlist();
    let before = serde_json::to_value(nodes(&site)).unwrap();

    let both = first.enlist_as(with_nics(mac(1), &[(mac(1), false), (mac(2), false)]));
    let other_board = unknown.enlist_as(with_nics(mac(3), &[(mac(3), false), (mac(2), false)]));
    let forged = unknown.post(
        rackd_protocol::link::agent::ENLIST_PATH,
        &serde_json::json!({ "mac": mac(1), "inventory": inventory(mac(1)) }),
    );
    for (answer, words) in [
        (both, "the MACs of both"),
        (other_board, "other hardware"),
        (forged, "is not the address of"),
    ] {
        assert_eq!(answer.status, 403);
        assert_contains(&answer.text(), words);
    }
    assert_eq!(serde_json::to_value(nodes(&site)).unwrap(), before);
    let events: Vec<Event> = site.ctl().json("events");
    assert_eq!(
        events
            .iter()
            .filter(|event| event.kind == "node.conflict")
            .count(),
        2
    );

    // A replaced board, once the operator has said so.
    site.ctl()
        .ok(&format!("node set {} --forget-hardware", mac(2)));
    second.enlist_as(with_nics(mac(7), &[(mac(2), false)])).ok();
}

#[test]
fn the_agent_waits_and_is_told_each_step() {
    let site = Site::split().ready();
    site.apply(&format!(
        "{SUBNET}\n[profile.p]\nimage = \"live\"\nboot = \"always\"\n"
    ));
    let client = leased(&site, 1);
    let waiting = client.enlist();
    assert_eq!(
        (waiting.state, &waiting.order),
        (Some(State::New), &Order::Wait)
    );
    site.wait_for_state(mac(1), State::New);
    assert_contains(
        &site
            .ctl()
            .fails(&format!("node deploy {} --profile p --yes", mac(1))),
        "enlist accept",
    );

    site.ctl().ok(&format!(
        "enlist accept {} --name Web-1 --role Worker",
        mac(1)
    ));
    let ready = client.poll(&waiting);
    assert_eq!(
        (ready.name.as_ref().unwrap().as_str(), &ready.order),
        ("web-1", &Order::Wait)
    );
    site.ctl().ok("node deploy web-1 --profile p --yes");
    assert_eq!(client.poll(&ready).order, Order::Reboot);

    // It keeps its pool address until it is released.
    client.boot(Pxe::Bios);
    let kept = site.wait_for_state("web-1", State::Deployed).ip.unwrap();
    assert_eq!(kept, client.lease().yiaddr);
    let rival = format!("enlist add --mac {} --name rival --ip {kept}", mac(2));
    assert_contains(&site.ctl().fails(&rival), "belongs to web-1");
    assert_contains(
        &site.ctl().fails("node delete web-1 --yes"),
        "release it first",
    );
    site.ctl().ok("node release web-1 --yes");
    site.ctl().ok(&rival);
}

#[test]
fn an_unaccepted_machine_with_an_os_returns_to_it() {
    let site = Site::single().ready();
    let client = leased(&site, 1);
    let mut machine = inventory(mac(1));
    machine.disks[0].bootable = true;
    assert_eq!(
        client
            .enlist_as(machine)
            .ok()
            .json::<rackd_protocol::link::agent::Orders>()
            .order,
        Order::Reboot
    );
    let (bios, uefi) = (
        client.fetch_script(Pxe::Bios),
        client.fetch_script(Pxe::Uefi),
    );
    assert_contains(&bios.script, "\nsanboot --no-describe --drive 0x80");
    assert_contains(&uefi.script, "\nexit 1");
    assert_eq!(
        (bios.kernel_url.as_str(), uefi.kernel_url.as_str()),
        ("", "")
    );
}

#[test]
fn commands_leave_to_the_site_file_what_it_declares() {
    let site = Site::single().ready();
    site.apply(&format!("{SUBNET}\n[node.web-1]\nmac = \"{}\"\n", mac(1)));
    let rename = format!("enlist add --mac {} --name other", mac(1));
    for command in [
        "node set web-1 --zone a",
        "node delete web-1 --yes",
        &rename,
    ] {
        assert_contains(&site.ctl().fails(command), "edit");
    }
}

#[test]
fn no_crash_loses_a_lease_or_gives_an_address_twice() {
    let site = Site::single().ready();
    let client = site.client(mac(0));
    let mut given = BTreeSet::new();
    for number in 1..=12 {
        let discover =
            crate::harness::dhcp::Message::new(crate::harness::dhcp::DISCOVER, mac(number));
        let ack = client.lease_with(&discover);
        if number % 3 == 0 {
            site.rack.kill().unwrap();
            site.rack.start().unwrap();
        }
        given.insert((ack.yiaddr, mac(number).to_string()));
    }
    assert_eq!(
        given
            .iter()
            .map(|(ip, _)| ip)
            .collect::<BTreeSet<_>>()
            .len(),
        12
    );
    assert_eq!(
        site.leases()
            .into_iter()
            .map(|lease| (lease.ip, lease.mac))
            .collect::<BTreeSet<_>>(),
        given
    );
}

#[test]
fn the_rack_follows_its_admin_interface_as_it_comes_and_goes() {
    let site = Site::single().ready();
    let (host, client) = (&site.rack.host, site.client(mac(1)));
    site.rack.stop().unwrap();
    host.ip("link set admin down").unwrap();
    host.ip("address flush dev admin").unwrap();
    host.ip("link set admin name later").unwrap();
    site.rack.start().unwrap();
    assert!(
        site.rack
            .status()
            .unwrap()
            .rack
            .unwrap()
            .interfaces
            .is_empty()
    );

    for address in [ADMIN_IP.to_string(), "198.19.0.9".to_owned()] {
        host.ip("link set later name admin").unwrap();
        host.ip("link set admin up").unwrap();
        host.ip(&format!("address add {address}/24 dev admin"))
            .unwrap();
        site.rack.wait_until_serving().unwrap();
        assert_contains(
            &client.boot(Pxe::Uefi).kernel_url,
            &format!("http://{address}/"),
        );
        host.ip("link set admin down").unwrap();
        host.ip("address flush dev admin").unwrap();
        host.ip("link set admin name later").unwrap();
        site.rack
            .wait_for_rack("no interface", |status| status.interfaces.is_empty())
            .unwrap();
    }
}

#[test]
fn nothing_is_served_on_the_transit_interface() {
    let site = Site::split().ready();
    site.apply(&format!("{SUBNET}\n[subnet.transit]\nrack = \"dc0\"\ncidr = \"198.18.0.0/24\"\npool = \"198.18.0.100-198.18.0.110\"\ndhcp = \"serve\"\n"));
    let outsider = Client::new(&site.scratch, &site.transit, mac(1));
    let discover = outsider.discover();
    let port = outsider.send(&discover);
    outsider.set_address("198.18.0.77/24");
    outsider
        .host
        .ip("route add 198.19.0.0/24 via 198.18.0.2")
        .unwrap();
    for ip in ["198.18.0.2".parse().unwrap(), ADMIN_IP] {
        let refused = outsider.tcp(SocketAddrV4::new(ip, 80)).unwrap_err();
        assert_eq!(
            refused.kind(),
            std::io::ErrorKind::ConnectionRefused,
            "{ip}"
        );
        let socket = outsider.udp();
        socket
            .set_read_timeout(Some(crate::harness::TIMEOUT))
            .unwrap();
        socket.connect((ip, 69)).unwrap();
        socket
            .send(&tftp::request("rackd/undionly.kpxe", &[]))
            .unwrap();
        assert_eq!(
            socket.recv(&mut [0; 600]).unwrap_err().kind(),
            std::io::ErrorKind::ConnectionRefused,
            "{ip}"
        );
    }
    let insider = leased(&site, 2);
    wait_until("the admin side to answer", || {
        insider.get("/rackd/undionly.kpxe").status == 200
    });
    assert!(site.why(mac(1)).timeline.is_empty());
    assert_eq!(port.received(discover.xid), []);
}

#[test]
fn listing_a_nodes_mac_does_not_make_a_neighbour_that_node() {
    let site = Site::single().ready();
    let neighbour = leased(&site, 9);
    for (number, serial) in [(1, Some("SECRET-SERIAL")), (2, None)] {
        let mut own = inventory(mac(number));
        own.system.serial = serial.map(String::from);
        leased(&site, number).enlist_as(own).ok();
        let mut claim = with_nics(mac(9), &[(mac(9), false), (mac(number), false)]);
        claim.system.serial = None;
        let answer = neighbour.enlist_as(claim);
        assert!(
            answer.status == 403 && !answer.text().contains("SECRET"),
            "{}",
            answer.text()
        );
    }
    assert!(nodes(&site).iter().all(|node| node.macs.len() == 1));
}

#[test]
fn a_machine_that_cannot_enlist_is_told_why_and_returns_to_its_os() {
    let site = Site::single().ready();
    let client = leased(&site, 1);
    let mut machine = with_nics(mac(1), &[(mac(1), true), (mac(2), false)]);
    assert_contains(&client.enlist_as(machine.clone()).text(), "is a USB NIC");
    machine.disks[0].bootable = true;
    assert_eq!(
        client
            .enlist_as(machine)
            .ok()
            .json::<rackd_protocol::link::agent::Orders>()
            .order,
        Order::Reboot
    );
    assert_contains(
        &client.fetch_script(Pxe::Bios).script,
        "booting its own disk",
    );
    assert_contains(&client.fetch_script(Pxe::Bios).script, "booting the agent");
}

#[test]
fn a_machine_cannot_report_without_end() {
    let site = Site::single().ready();
    let client = leased(&site, 1);
    let report = |memory_bytes| {
        client
            .enlist_as(Inventory {
                memory_bytes,
                ..inventory(mac(1))
            })
            .status
    };
    assert_eq!((0..110).position(|bytes| report(bytes) == 503), Some(101));
}

#[test]
fn a_loader_that_waits_restarts_before_its_lease_ends() {
    let site = Site::single().ready();
    site.apply(&format!("{SUBNET}lease = \"10s\"\n"));
    site.ctl().ok("image remove enlist");
    let client = site.client(mac(1));
    let url = client
        .lease_with(&client.ipxe_discover(Pxe::Bios))
        .boot_file()
        .unwrap();
    wait_until("the script to stop asking again", || {
        !client.get(&url).ok().text().contains("chain")
    });
    assert!(client.get(&url).text().ends_with("reboot\n"));
}
