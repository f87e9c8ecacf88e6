//! Leases, with a rack dead, rebuilt or cut off.

use super::{Pair, answer, lease};
use crate::harness::{
    Client, PROXY_SUBNET, Pxe, SUBNET, assert_contains,
    dhcp::{self, Message},
    mac, source_tree, wait_for,
};
use rackd_lab::tool;
use rackd_protocol::api::{Finding, Lease, Page, Severity};
use std::{collections::BTreeSet, net::Ipv4Addr};

fn half(ip: Ipv4Addr) -> usize {
    usize::from(ip.octets()[3] >= 150)
}

fn rebinding(client: &Client, ip: Ipv4Addr) -> Message {
    Message {
        ciaddr: ip,
        ..Message::new(dhcp::REQUEST, client.mac)
    }
}

#[test]
fn real_clients_keep_their_addresses_whichever_rack_dies() {
    let pair = Pair::joined().share("");
    let script = source_tree().join("tests/it/clients.sh");
    let take = |number: u16| -> Ipv4Addr {
        let (name, word) =
            [("dhclient", "fixed-address "), ("udhcpc", "\nip=")][usize::from(number % 2)];
        let (client, program) = (pair.client(mac(number)), tool(name).unwrap());
        let said = client.host.run(&script, &[name, program.to_str().unwrap()]);
        client.cable.unplug().unwrap();
        let said = format!("\n{}", said.unwrap());
        let after = said.split_once(word).unwrap().1;
        after.split([';', '\n']).next().unwrap().parse().unwrap()
    };
    let mut given = vec![take(0), take(1)];
    for dead in 0..2 {
        given
            .iter()
            .for_each(|ip| pair.wait_for_copy(1 - dead, *ip));
        pair.kill(dead);
        let again: Vec<_> = (0..given.len() as u16).map(take).collect();
        assert_eq!(again, given);
        for _ in 0..2 {
            given.push(take(given.len() as u16));
            assert_eq!(half(given[given.len() - 1]), 1 - dead);
        }
        pair.daemon(dead).start().unwrap();
    }
    assert_eq!(given.iter().collect::<BTreeSet<_>>().len(), 6);
}

#[test]
fn racks_that_are_cut_off_give_no_address_twice_and_agree_afterwards() {
    let pair = Pair::joined().share("");
    pair.partition();
    let mut clients: Vec<Client> = (0..6).map(|number| pair.client(mac(number))).collect();
    let take = |(number, client): (usize, &mut Client)| lease(client, number % 2);
    let given: Vec<Ipv4Addr> = clients.iter_mut().enumerate().map(take).collect();
    assert_eq!(
        given.iter().map(|ip| half(*ip)).collect::<Vec<_>>(),
        [0, 1, 0, 1, 0, 1]
    );
    assert_eq!(given.iter().collect::<BTreeSet<_>>().len(), 6);

    // The second rack has only overheard that lease.
    let ack = wait_for("the peer to stand in", || {
        answer(&clients[0], 1, &rebinding(&clients[0], given[0]))
    });
    assert_eq!((ack.kind(), ack.yiaddr), (dhcp::ACK, given[0]));
    pair.assert_silent(&clients[1], 1, &rebinding(&clients[1], given[2]));

    pair.mend();
    for ip in &given {
        pair.wait_for_copy(1 - half(*ip), *ip);
    }
    (0..2).for_each(|rack| pair.daemon(rack).wait_until_linked().unwrap());
    let (mut listed, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(after) = cursor {
        let page: Page<Lease> = pair
            .api("GET", &format!("/v1/leases?limit=2{after}"), b"")
            .ok()
            .json();
        listed.extend(page.items.into_iter().map(|it| it.ip));
        cursor = page.next.map(|next| format!("&cursor={next}"));
    }
    assert_eq!(listed, Vec::from_iter(BTreeSet::from_iter(given)));
}

#[test]
fn a_rack_is_added_to_a_live_subnet_and_then_the_first_loses_its_disk() {
    let pair = Pair::joined();
    pair.apply(SUBNET);
    let (mut old, mut new) = (pair.client(mac(1)), pair.client(mac(2)));
    let wish = old.discover().with(50, [198, 19, 0, 150]);
    let kept = super::lease_from(&mut old, 0, &wish).yiaddr;
    let pair = pair.share("");
    assert_eq!(
        [kept, lease(&mut new, 1)].map(|ip| ip.octets()[3]),
        [150, 151]
    );
    let low = lease(&mut pair.client(mac(3)), 0);
    pair.wait_for_copy(1, low);
    let findings = || pair.ctl().run("doctor --json").json::<Vec<Finding>>();
    let checks = findings()
        .into_iter()
        .filter(|it| ["pair", "dhcp"].contains(&&*it.check));
    assert_eq!(
        checks.map(|it| it.severity).collect::<Vec<_>>(),
        [Severity::Ok; 4]
    );

    pair.kill(0);
    std::fs::remove_dir_all(pair.rack.state_dir()).unwrap();
    pair.invite("dc0").unwrap();
    pair.rack.start().unwrap();
    pair.wait_for_copy(0, low);
    assert_eq!(lease(&mut old, 0), kept);
    let unknown = pair.client(mac(4));
    pair.assert_silent(&unknown, 0, &unknown.discover());
    assert_contains(&format!("{:?}", findings()), "since it lost its leases");
}

#[test]
fn a_fixed_address_passes_on_only_once_both_racks_know_that_it_is_free() {
    let pair = Pair::joined().share("");
    let ctl = pair.ctl();
    let add = |name, number| {
        format!(
            "enlist add --mac {} --name {name} --ip 198.19.0.11",
            mac(number)
        )
    };
    ctl.ok(&add("old", 1));
    pair.kill(1);
    ctl.ok("node set old --ip 198.19.0.12");
    assert_contains(
        &ctl.fails(&add("new", 2)),
        "may still be giving 198.19.0.11 to old",
    );
    pair.second.start().unwrap();
    wait_for("the address to be free", || {
        (ctl.run(&add("new", 2)).code == 0).then_some(())
    });
}

#[test]
fn a_machine_behind_a_relay_keeps_its_address_at_the_survivor() {
    let pair = Pair::joined();
    let far = pair.routed_network_to("198.19.0.1 198.19.0.4");
    pair.second
        .host
        .ip("route add 198.19.1.0/24 via 198.19.0.2")
        .unwrap();
    let behind = super::shared()
        .replace("admin", "far")
        .replace("19.0.", "19.1.");
    let pair = pair.share(&format!("{behind}gateway = '198.19.1.1'"));
    let client = Client::new(&pair.scratch, &far, mac(1));
    let ip = client.lease().yiaddr;
    let (dead, survivor) = (half(ip), 1 - half(ip));
    pair.wait_for_copy(survivor, ip);
    pair.kill(dead);
    let ack = client.ask(&Message::new(dhcp::REQUEST, client.mac).with(50, ip.octets()));
    assert_eq!((ack.kind(), ack.yiaddr), (dhcp::ACK, ip));
    let new = Client::new(&pair.scratch, &far, mac(2));
    assert_eq!(half(new.lease().yiaddr), survivor);
}

#[test]
fn two_proxies_both_name_the_loader_and_neither_takes_the_other_for_a_rogue() {
    let pair = Pair::joined();
    let _server = pair.other_dhcp_server(&[]);
    let subnet = PROXY_SUBNET.replace("\"dc0\"", "['dc0', 'dc1']");
    pair.apply(&format!("{subnet}unknown = 'enlist'"));
    let client = pair.client(mac(1));
    for rack in 0..2 {
        pair.wait_for_touch(rack);
        let offer = wait_for("a proxy's offer", || {
            answer(&client, rack, &client.firmware_discover(Pxe::Uefi))
        });
        assert!(offer.yiaddr.is_unspecified() && offer.boot_file().is_some());
    }
    let findings: Vec<Finding> = pair.ctl().run("doctor --json").json();
    let servers: Vec<_> = findings.iter().filter(|it| it.check == "dhcp").collect();
    assert_eq!(servers.len(), 2);
    assert!(
        servers
            .iter()
            .all(|it| !it.message.contains("another DHCP server")),
        "{servers:?}"
    );
}
