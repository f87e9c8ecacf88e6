//! A sync, allocation and a write-back against a real NetBox, whose pages hold five.

use crate::{
    harness::{NetBox, SUBNET, Site, assert_contains, inventory, mac},
    netbox::names,
};
use rackd_model::{Nic, State};
use rackd_protocol::api::{LiveSite, NetBoxAddress};
use serde_json::{Value, json};
use std::collections::BTreeSet;

const SITE: &str = "
[subnet.storage]
cidr = '198.19.8.0/24'
dhcp = 'off'
vlan = 30
[role.server]
power = { driver = 'ipmi', user = 'admin', password = { secret = 'bmc' } }
";
const ADDRESSES: &str = "ipam/ip-addresses";

/// Objects get ids from 1, so the first of each kind is named by that.
fn fill(netbox: &NetBox) {
    let named = |kind: &str, name: &str| netbox.create(kind, json!({ "name": name, "slug": name }));
    named("dcim/sites", "dc0");
    let other_site = named("dcim/sites", "dc1");
    named("dcim/manufacturers", "acme");
    named("dcim/device-roles", "server");
    named("extras/tags", "ssd");
    netbox.create(
        "dcim/device-types",
        json!({ "manufacturer": 1, "model": "m", "slug": "m" }),
    );
    netbox.create("ipam/vlans", json!({ "name": "storage", "vid": 30 }));
    let admin = json!({ "prefix": "198.19.0.0/24", "scope_type": "dcim.site", "scope_id": 1 });
    netbox.create("ipam/prefixes", admin);
    let range = json!({ "start_address": "198.19.0.2/24", "end_address": "198.19.0.9/24" });
    netbox.create("ipam/ip-ranges", range);

    let device = |name: &str, site: u64| {
        let fields = json!({
            "name": name, "site": site, "role": 1, "device_type": 1, "status": "planned", "tags": [1],
        });
        netbox.create("dcim/devices", fields)
    };
    let interface = |device: u64, name: &str, mut fields: Value| {
        (fields["device"], fields["name"]) = (json!(device), json!(name));
        if fields["type"].is_null() {
            fields["type"] = json!("10gbase-t");
        }
        netbox.create("dcim/interfaces", fields)
    };
    let address = |kind: &str, interface: u64, address: &str| {
        let fields = json!({
            "address": address, "assigned_object_type": kind, "assigned_object_id": interface,
        });
        netbox.create(ADDRESSES, fields)
    };
    let on = |interface: u64, ip: &str| address("dcim.interface", interface, ip);

    let db = device("DB 1", 1);
    let bond = interface(db, "bond0", json!({ "type": "lag" }));
    interface(db, "eno1", json!({ "lag": bond, "mac_address": mac(0x11) }));
    interface(db, "eno2", json!({ "lag": bond, "mac_address": mac(0x12) }));
    let vlan = json!({ "type": "virtual", "parent": bond, "mode": "access", "untagged_vlan": 1 });
    on(interface(db, "storage", vlan), "198.19.8.10/24");
    let bmc = interface(
        db,
        "bmc",
        json!({ "mgmt_only": true, "mac_address": mac(0x13) }),
    );
    let ips =
        json!({ "primary_ip4": on(bond, "198.19.0.10/24"), "oob_ip": on(bmc, "198.19.9.10/24") });
    netbox.call("PATCH", &format!("dcim/devices/{db}/"), &ips);
    for number in 1..=5 {
        let web = device(&format!("web-{number}"), 1);
        let nic = interface(web, "eno1", json!({ "mac_address": mac(number) }));
        if number < 5 {
            on(nic, &format!("198.19.0.{}/24", 10 + number));
        }
    }
    interface(device("blank", 1), "eno1", json!({}));
    interface(
        device("far", other_site),
        "eno1",
        json!({ "mac_address": mac(0x21) }),
    );
    let vm = netbox.create(
        "virtualization/virtual-machines",
        json!({ "name": "vm-1", "site": 1 }),
    );
    let nic = json!({ "virtual_machine": vm, "name": "eth0", "mac_address": mac(0x31) });
    let nic = netbox.create("virtualization/interfaces", nic);
    address("virtualization.vminterface", nic, "198.19.0.31/24");
}

#[test]
fn nodes_and_addresses_come_from_a_real_netbox_and_facts_go_back() {
    let site = Site::split().ready();
    let host = site.scratch.host("netbox").unwrap();
    (site
        .transit
        .plug(&host, "transit", None, Some("198.18.0.20/24")))
    .unwrap();
    let netbox = NetBox::start(&site.scratch, &host, "198.18.0.20");
    fill(&netbox);
    // It has just the permissions that the manual lists.
    let user = json!({ "username": "sync", "password": "Guards-Nothing-0123" });
    let user = netbox.create("users/users", user);
    let token = netbox.call("POST", "users/tokens/", &json!({ "user": user }));
    let [key, secret] = ["key", "token"].map(|it| token[it].as_str().unwrap());
    let set = site
        .ctl()
        .with_input("secret set netbox", &format!("nbt_{key}.{secret}"));
    set.expect(0);
    let permit = |actions: &str, types: &[&str]| {
        let name = format!("{actions} {}", types[0]);
        let actions = Vec::from_iter(actions.split(' '));
        let fields =
            json!({ "name": name, "actions": actions, "object_types": types, "users": [user] });
        netbox.create("users/permissions", fields);
    };
    let machines = ["dcim.device", "virtualization.virtualmachine"];
    let interfaces = ["dcim.interface", "virtualization.vminterface"];
    permit("view", &[machines, interfaces].concat());
    permit("view", &["ipam.ipaddress"]);
    filters(&site, &netbox);
    permit("view", &["ipam.prefix", "ipam.iprange"]);
    permit("add delete", &["ipam.ipaddress"]);
    permit("change", &machines);
    sync(&site, &netbox);
    allocation(&site, &netbox);
    permit("add change", &interfaces);
    permit("view add", &["dcim.macaddress"]);
    write_back(&site, &netbox);

    netbox.stop();
    let before = names(&site);
    assert_contains(
        &site.ctl().fails("netbox sync --prune --yes"),
        "cannot reach NetBox",
    );
    assert_eq!(names(&site), before);
    let machine = site.client(mac(3));
    machine.lease();
    machine.enlist();
    let node = site.wait_for_state("web-3", State::Ready);
    assert_eq!(node.ip.unwrap().to_string(), "198.19.0.13");
}

fn set_filter(site: &Site, netbox: &NetBox, filter: &str) {
    site.apply(&format!(
        "{SUBNET}{SITE}{}filter = '{filter}'",
        netbox.table()
    ));
}

fn filters(site: &Site, netbox: &NetBox) {
    for (filter, code, words) in [
        ("sight=dc0", 1, "NetBox ignores sight"),
        ("site=dc0&cf_rackd=true", 1, "NetBox ignores cf_rackd"),
        ("site=dc0&q__n=web", 1, "NetBox ignores q__n"),
        ("has_primary_ip=yes", 1, "NetBox ignores has_primary_ip"),
        ("site=dc9", 1, "dc9 is not one of the available choices"),
        ("name=nobody", 0, "the filter selects nothing"),
        ("has_primary_ip=true", 0, "1 to add"),
        ("site__n=dc1&name__nic=web", 0, "2 to add"),
        (
            "site=dc0&site=dc1&name__ic=web&status=planned",
            0,
            "5 to add",
        ),
        ("site=dc0&position__n=3", 0, "6 to add"),
        ("manufacturer=acme&tag=ssd", 0, "7 to add"),
        (
            "manufacturer=acme",
            0,
            "selects no VMs: NetBox ignores manufacturer",
        ),
    ] {
        set_filter(site, netbox, filter);
        let outcome = site.ctl().run("netbox sync --dry-run").expect(code);
        assert_contains(&(outcome.stdout + &outcome.stderr), words);
    }
}

fn sync(site: &Site, netbox: &NetBox) {
    let ctl = site.ctl();
    set_filter(site, netbox, "site=dc0");
    let recorded = netbox.list(ADDRESSES, "").len();
    let shown = ctl.ok("netbox sync --allocate admin --dry-run");
    println!("{shown}");
    assert_contains(
        &shown,
        "left out: blank: it has no enabled interface with a MAC",
    );
    assert_contains(&shown, "new in NetBox: IP 198.19.0.15");
    assert_eq!(
        (&*names(site), netbox.list(ADDRESSES, "").len()),
        ("", recorded)
    );
    ctl.ok("netbox sync --allocate admin --yes");
    assert_eq!(names(site), "db-1 vm-1 web-1 web-2 web-3 web-4 web-5");
    assert_contains(&ctl.ok("netbox sync --allocate admin"), "No changes");

    let live: LiveSite = site.api("GET", "/v1/site", b"").json();
    let nodes = serde_json::to_value(live.declaration.nodes).unwrap();
    let (macs, db) = ([mac(0x11), mac(0x12)], &nodes["db-1"]);
    assert_eq!(
        (&db["mac"], &db["ip"]),
        (&json!(macs[0]), &json!("198.19.0.10"))
    );
    let planes = json!({
        "boot": { "macs": macs, "bond": "802.3ad" },
        "storage": { "macs": macs, "bond": "802.3ad", "vlan": 30, "ip": "198.19.8.10" },
    });
    assert_eq!(db["nic"], planes);
    assert_eq!(db["power"]["address"], "198.19.9.10");
    assert_eq!(db["tags"], json!(["netbox=device-1", "site=dc0", "ssd"]));
    assert_eq!(nodes["vm-1"]["ip"], "198.19.0.31");
    assert_eq!(nodes["web-5"]["ip"], "198.19.0.15");
    let web = &netbox.list("dcim/devices", "name=web-5")[0];
    assert_eq!(web["primary_ip4"]["address"], "198.19.0.15/24");

    netbox.call("PATCH", "dcim/devices/5/", &json!({ "site": 2 }));
    assert_contains(&ctl.ok("netbox sync --prune --yes"), "- node web-4");
}

fn allocation(site: &Site, netbox: &NetBox) {
    let call = |verb: &str, subnet: &str, name: &str| {
        let body = json!({ "subnet": subnet, "name": name }).to_string();
        site.api("POST", &format!("/v1/netbox/{verb}"), body.as_bytes())
    };
    let before = netbox.list(ADDRESSES, "").len();
    // Each name is asked for twice, while somebody else takes addresses from NetBox itself.
    let ips: Vec<_> = std::thread::scope(|scope| {
        let ask = |number: u8| {
            let answer = call("allocate", "admin", &format!("n{}", number / 2));
            answer.ok().json::<NetBoxAddress>().ip
        };
        let callers = Vec::from_iter((0..12).map(|it| scope.spawn(move || ask(it))));
        for _ in 0..16 {
            netbox.create("ipam/prefixes/1/available-ips", json!({}));
        }
        callers.into_iter().map(|it| it.join().unwrap()).collect()
    });
    assert!(ips.chunks(2).all(|pair| pair[0] == pair[1]), "{ips:?}");
    assert_eq!(BTreeSet::from_iter(&ips).len(), 6);
    let all = netbox.list(ADDRESSES, "");
    let distinct = BTreeSet::from_iter(all.iter().map(|it| it["address"].to_string()));
    assert_eq!((all.len(), distinct.len()), (before + 22, before + 22));
    let listed: Vec<NetBoxAddress> = site.ctl().json("netbox addresses");
    assert_eq!(listed.len(), 6);
    for number in 0..6 {
        call("release", "admin", &format!("n{number}")).ok();
    }
    assert_eq!(netbox.list(ADDRESSES, "").len(), before + 16);

    assert_contains(
        &call("allocate", "storage", "a").text(),
        "NetBox has no prefix",
    );
    let vrf = netbox.create(
        "ipam/vrfs",
        json!({ "name": "Blue", "enforce_unique": false }),
    );
    for vrf in [None, Some(vrf)] {
        netbox.create(
            "ipam/prefixes",
            json!({ "prefix": "198.19.8.0/24", "vrf": vrf }),
        );
    }
    assert_contains(&call("allocate", "storage", "a").text(), "several times");
    site.apply(&format!(
        "{SUBNET}{SITE}{}filter = 'site=dc0'\nvrf = 'Blue'",
        netbox.table()
    ));
    call("allocate", "storage", "a").ok();
    let made = &netbox.list(ADDRESSES, &format!("vrf_id={vrf}"))[0];
    assert_eq!(made["address"], "198.19.8.1/24");
    site.apply(&format!(
        "{SUBNET}{SITE}{}filter = 'site=dc0'",
        netbox.table()
    ));
    assert_contains(&call("release", "storage", "a").text(), "several times");
    assert_eq!(netbox.list(ADDRESSES, &format!("vrf_id={vrf}")).len(), 1);
}

fn write_back(site: &Site, netbox: &NetBox) {
    let ctl = site.ctl();
    for (number, state) in [(1, State::Ready), (0x31, State::Ready), (0x41, State::New)] {
        let (machine, mut found) = (site.client(mac(number)), inventory(mac(number)));
        if state == State::Ready {
            let (mac, name) = (mac(0x100 + number), "eth1".to_owned());
            found.nics.push(Nic {
                mac,
                name,
                ..found.nics[0].clone()
            });
        }
        machine.lease();
        machine.enlist_as(found).ok();
        site.wait_for_state(mac(number), state);
    }
    ctl.ok(&format!("enlist accept {} --name blank", mac(0x41)));
    ctl.ok("node adopt web-2 --yes");
    netbox.call(
        "PATCH",
        "virtualization/virtual-machines/1/",
        &json!({ "serial": "OWN" }),
    );
    let command = "netbox write-back serial macs status";
    let device = |name: &str| {
        netbox
            .list("dcim/devices", &format!("name={name}"))
            .remove(0)
    };
    let shown = ctl.ok(&format!("{command} --dry-run"));
    println!("{shown}");
    assert_contains(&shown, "NetBox has the serial number OWN, which stays");
    assert_eq!(device("web-1")["serial"], "");
    ctl.ok(&format!("{command} --yes"));
    assert_contains(&ctl.ok(command), "No changes");

    assert_eq!(
        device("web-1")["serial"],
        format!("BOARD-{}", mac(1).dashed())
    );
    for (name, status) in [
        ("web-1", "staged"),
        ("web-2", "active"),
        ("web-3", "planned"),
    ] {
        assert_eq!(device(name)["status"]["value"], status);
    }
    for (kind, query, number) in [
        ("dcim/interfaces", "device=blank&name=eno1", 0x41),
        ("dcim/interfaces", "device=web-1&name=eth1", 0x101),
        ("virtualization/interfaces", "name=eth1", 0x131),
    ] {
        let primary = &netbox.list(kind, query)[0]["primary_mac_address"];
        assert_eq!(primary["mac_address"], json!(mac(number)));
    }
    assert_contains(&ctl.ok("netbox sync --take-over --yes"), "1 to change");
    assert_contains(&ctl.ok("audit --kind netbox"), "netbox.written");
}
