//! An address is taken for as long as a machine may be using it.

use crate::harness::{Client, Pxe, SUBNET, Site, assert_contains, clock::Clock, dhcp, mac};
use rackd_model::State;
use std::{fs, net::Ipv4Addr, process::Command, thread, time::Duration};

const LIVE: &str = "[profile.live]\nimage = 'live'\nboot = 'always'\n";
const STORAGE: &str =
    "[subnet.storage]\ncidr = '198.18.4.0/24'\ndhcp = 'off'\npool = '198.18.4.1-198.18.4.9'\n";

fn node(name: &str, number: u16, more: &str) -> String {
    format!("[node.{name}]\nmac = '{}'\n{more}\n", mac(number))
}

/// Deploys `web`, which is `mac(1)`.
fn running(site: &Site) -> Client {
    site.ctl().ok("node deploy web --profile live --yes");
    let client = site.client(mac(1));
    client.boot(Pxe::Uefi);
    site.wait_for_state("web", State::Deployed);
    client
}

/// What a new machine is offered when it asks for `ip`.
fn offer_for(site: &Site, number: u16, ip: Ipv4Addr) -> Ipv4Addr {
    let client = site.client(mac(number));
    let wish = client.discover().with(50, ip.octets());
    let offer = client.ask(&wish);
    assert_eq!(offer.kind(), dhcp::OFFER);
    offer.yiaddr
}

#[test]
fn a_plane_address_that_a_running_system_has_goes_to_no_other_node() {
    let site = Site::single().ready();
    let plane = |name, number, ip| {
        node(
            name,
            number,
            &format!("nic.storage = {{ mac = '{}'{ip} }}", mac(number + 100)),
        )
    };
    let file = |nodes: &[String]| format!("{SUBNET}{STORAGE}{LIVE}{}", nodes.concat());
    let address = |name| {
        site.node(name)
            .nic
            .into_values()
            .next()
            .unwrap()
            .ip
            .unwrap()
            .to_string()
    };
    site.apply(&file(&[plane("web", 1, "")]));
    let _web = running(&site);
    assert_eq!(address("web"), "198.18.4.1");

    let moved = plane("web", 1, ", ip = '198.18.4.50'");
    site.write(
        "greedy.toml",
        file(&[moved.clone(), plane("new", 2, ", ip = '198.18.4.1'")]),
    );
    assert_contains(
        &site.ctl().fails("apply greedy.toml --yes"),
        "may still be using it",
    );
    site.apply(&file(&[moved, plane("new", 2, "")]));
    assert_eq!(address("new"), "198.18.4.2");

    // A release leaves the system running, so the node's record must stay.
    site.ctl().ok("node release web --yes");
    site.ctl().ok("node set web --forget-hardware");
    site.write(
        "site.toml",
        file(&[plane("new", 2, ""), plane("last", 3, "")]),
    );
    site.ctl().ok("apply site.toml --prune --yes");
    assert_eq!(address("last"), "198.18.4.3");
    site.ctl().ok("node set web --unset old_ips");
    site.ctl().ok("apply site.toml --prune --yes");
    site.ctl().fails("node show web");
}

#[test]
fn neither_the_racks_address_nor_an_adopted_nodes_is_given_to_a_node() {
    let site = Site::single().ready();
    let (ctl, adopted) = (site.ctl(), site.client(mac(1)));
    let leased = adopted.lease().yiaddr;
    adopted.enlist();
    site.wait_for_state(mac(1), State::New);
    ctl.ok(&format!("node adopt {} --yes", mac(1)));
    let add = |ip: &str| ctl.fails(&format!("enlist add --mac {} --name n --ip {ip}", mac(2)));
    assert_contains(&add("198.19.0.1"), "the address of rack dc0");
    assert_contains(&add(&leased.to_string()), "node-525400000001");

    // Its system may have written that address down.
    ctl.ok(&format!("node set {} --ip 198.19.0.46", mac(1)));
    assert_contains(&add(&leased.to_string()), "may still be using it");
    ctl.ok(&format!("node set {} --protected false", mac(1)));
    ctl.ok(&format!("node release {} --yes", mac(1)));
    let delete = format!("node delete {} --yes", mac(1));
    assert_contains(&ctl.fails(&delete), "--unset old_ips");
}

#[test]
fn a_rack_that_has_no_record_of_the_leases_looks_who_is_there() {
    let site = Site::split().ready();
    let live = site.client(mac(1));
    let ip = live.lease().yiaddr;

    site.rack.stop().unwrap();
    for file in ["leases.db", "leases.db-wal", "leases.db-shm"] {
        drop(fs::remove_file(
            site.rack.state_dir().join("rack").join(file),
        ));
    }
    site.rack.start().unwrap();
    assert_ne!(offer_for(&site, 2, ip), ip);
    assert_contains(&site.rack.log(), "leases.db is missing");

    // The subnet passes to another rack on the same wire.
    let (second, _) = site.add_rack("dc1", 1);
    second.host.ip("link del admin").unwrap();
    site.admin
        .plug(&second.host, "admin", None, Some("198.19.0.4/24"))
        .unwrap();
    site.write("site.toml", SUBNET.replace("dc0", "dc1"));
    site.ctl().ok("apply site.toml --yes");
    assert_ne!(offer_for(&site, 3, ip), ip);
    assert_eq!(live.lease().yiaddr, ip);
}

#[test]
fn a_fixed_address_that_has_moved_is_not_given_twice_after_the_leases_are_lost() {
    let site = Site::split().ready();
    let subnet = "[subnet.admin]\nrack = 'dc0'\ncidr = '198.19.0.0/24'\ndhcp = 'serve'\n";
    let apply = |hosts: [u8; 4]| {
        let nodes = (1..).zip(hosts);
        let nodes =
            nodes.map(|(n, host)| node(&format!("n{n}"), n, &format!("ip = '198.19.0.{host}'")));
        site.apply(&format!("{subnet}{}", String::from_iter(nodes)));
    };
    apply([11, 12, 13, 15]);
    let old = site.client(mac(1));
    assert_eq!(old.lease().yiaddr.to_string(), "198.19.0.11");
    apply([14, 11, 13, 15]);
    let unknown = site.client(mac(9));
    unknown.set_address("198.19.0.15/24");

    site.rack.stop().unwrap();
    for file in ["leases.db", "leases.db-wal", "leases.db-shm"] {
        drop(fs::remove_file(
            site.rack.state_dir().join("rack").join(file),
        ));
    }
    site.rack.start().unwrap();
    let moved = site.client(mac(3));
    assert_eq!(moved.lease().yiaddr.to_string(), "198.19.0.13");
    let new = site.client(mac(2));
    assert!(new.replies(&site.rack, &new.discover()).is_empty());
    assert_contains(&site.why("n2").cause, &mac(1).to_string());
    assert_eq!(old.lease().yiaddr.to_string(), "198.19.0.14");
    assert_eq!(new.lease().yiaddr.to_string(), "198.19.0.11");

    let last = site.client(mac(4));
    assert!(last.replies(&site.rack, &last.discover()).is_empty());
    unknown.set_address("198.19.0.99/24");
    assert_eq!(last.lease().yiaddr.to_string(), "198.19.0.15");

    // This address was no node's when the rack looked.
    apply([14, 11, 99, 15]);
    assert!(moved.replies(&site.rack, &moved.discover()).is_empty());
    unknown.set_address("198.19.0.98/24");
    assert_eq!(moved.lease().yiaddr.to_string(), "198.19.0.99");

    // This one was in use by its owner, which has not renewed it since.
    let (owner, next) = (site.client(mac(5)), site.client(mac(6)));
    owner.set_address("198.19.0.20/24");
    let give = |number| {
        let node = node(&format!("n{number}"), number, "ip = '198.19.0.20'");
        site.write("site.toml", format!("{subnet}{node}"));
        site.ctl().ok("apply site.toml --yes --prune");
    };
    give(5);
    // Once another new address is offered, the rack has looked for this one too.
    site.ctl().ok(&format!(
        "enlist add --mac {} --name n7 --ip 198.19.0.21",
        mac(7)
    ));
    site.client(mac(7)).lease();
    give(6);
    assert!(next.replies(&site.rack, &next.discover()).is_empty());

    // This one becomes part of a pool.
    let pool = "pool = '198.19.0.98-198.19.0.102'\n";
    site.apply(&format!("{subnet}{pool}"));
    let used = Ipv4Addr::new(198, 19, 0, 98);
    assert_ne!(offer_for(&site, 8, used), used);
}

#[test]
fn a_rack_from_a_snapshot_looks_who_is_there_however_late_its_link_comes_up() {
    let site = Site::split().ready();
    let clock = Clock::of(&site, &site.rack);
    let file = |name: &str| site.rack.state_dir().join(name);
    site.rack.stop().unwrap();
    let copy = |from, to| {
        let mut cp = Command::new("cp");
        assert!(cp.arg("-a").arg(from).arg(to).status().unwrap().success());
    };
    copy(file("rack"), file("snapshot"));
    site.rack.start().unwrap();
    site.rack.wait_until_serving().unwrap();
    let live = site.client(mac(1));
    let ip = live.lease().yiaddr;

    site.rack.stop().unwrap();
    fs::remove_dir_all(file("rack")).unwrap();
    copy(file("snapshot"), file("rack"));
    site.rack.host.ip("link set admin down").unwrap();
    clock.set(600);
    clock.start();
    // Longer than it waits for the region.
    thread::sleep(Duration::from_secs(7));
    site.rack.host.ip("link set admin up").unwrap();
    assert_ne!(offer_for(&site, 2, ip), ip);
}

#[test]
fn an_edit_that_would_cut_off_a_machine_in_service_names_it() {
    let site = Site::single().ready();
    let ctl = site.ctl();
    site.apply(&format!("{SUBNET}{LIVE}"));
    ctl.ok(&format!("enlist add --mac {} --name web", mac(1)));
    let web = running(&site);
    ctl.ok(&format!("enlist add --mac {} --name db", mac(2)));
    let db = site.client(mac(2));
    let last = db.lease().yiaddr.octets()[3];
    db.enlist();
    site.wait_for_state("db", State::Ready);
    ctl.ok("node set db --protected true");
    let shrunk = SUBNET
        .replace("0.100-", &format!("0.{}-", last + 1))
        .replace("0.199", "0.220");
    site.write("shrunk.toml", format!("{shrunk}{LIVE}"));
    assert_contains(&ctl.fails("apply shrunk.toml --yes"), "node db");
    site.write("empty.toml", "");
    assert_contains(&ctl.fails("apply empty.toml --prune --yes"), "web");

    // A deployment keeps its address, in the pool or out of it.
    let held = site.node("web").ip.unwrap();
    ctl.ok("node set db --protected false");
    ctl.ok("apply shrunk.toml --yes");
    assert_eq!(web.lease().yiaddr, held);
    assert_contains(
        &ctl.fails("image remove loaders --yes"),
        "node web could not boot",
    );
}
