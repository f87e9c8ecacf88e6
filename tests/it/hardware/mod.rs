//! What machines tell of their hardware, and what `doctor` makes of it.

mod bmc;
mod long;

use crate::harness::{Client, Site, assert_contains, inventory, mac, wait_until};
use rackd_model::{Inventory, State};
use rackd_protocol::api::{Finding, NodeView, Severity};
use serde_json::{from_value, json};

/// What one check has to complain of.
fn complaints(site: &Site, check: &str) -> Vec<String> {
    let mut findings: Vec<Finding> = site.ctl().run("doctor --json").json();
    findings.retain(|it| it.check == check);
    assert!(!findings.is_empty());
    findings.retain(|it| it.severity != Severity::Ok);
    findings.into_iter().map(|it| it.message).collect()
}

/// With every part that an inventory can have.
pub fn server(number: u16) -> Inventory {
    let mut found = json!(inventory(mac(number)));
    found["bios"] = json!({ "version": "2.10.0", "date": "2024-03-15" });
    found["bmc"] = json!({ "ip": format!("198.18.8.{number}"), "dhcp": false, "firmware": "7.10" });
    found["memory_modules"] =
        json!([{ "size_bytes": 8_u64 << 30, "kind": "DDR5", "slots": ["A1", "B1"] }]);
    found["pci"] = json!([{ "kind": "gpu", "id": "10de:2330", "vendor": "NVIDIA", "addresses": ["0000:17:00.0"] }]);
    found["disks"][0]["health"] = json!({ "state": "good", "used_percent": 3 });
    found["nics"][0]["lldp"] =
        json!({ "switch": "leaf-1", "port": format!("swp{number}"), "vlan": 12 });
    from_value(found).unwrap()
}

fn enlisted(site: &Site, number: u16, found: Inventory) -> Client {
    let client = site.client(mac(number));
    client.lease();
    client.enlist_as(found).ok();
    client
}

#[test]
fn the_odd_one_out_of_twenty_is_named_and_twenty_alike_give_no_finding() {
    let site = Site::single().ready();
    let clients = Vec::from_iter((1..=20).map(|number| enlisted(&site, number, server(number))));
    site.wait_for_state(mac(20), State::New);
    site.ctl().ok("enlist accept --all --role db");
    site.ctl().ok(&format!("node set {} --name odd", mac(7)));
    // A boot that is over before the switch has spoken changes nothing.
    let mut hasty = server(3);
    hasty.nics[0].lldp = None;
    clients[2].enlist_as(hasty).ok();
    assert_eq!(complaints(&site, "hardware"), [""; 0]);
    let found: Vec<NodeView> = site.ctl().json("node list --where nic.port=swp3,gpus=1");
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.macs[0])), [mac(3)]);

    let mut odd = server(7);
    odd.memory_bytes /= 2;
    odd.memory_modules[0].slots.pop();
    odd.nics[0].lldp.as_mut().unwrap().switch = "leaf-9".to_owned();
    odd.disks[0].health = from_value(json!({ "state": "failing", "reason": "worn" })).unwrap();
    clients[6].enlist_as(odd).ok();
    let found = complaints(&site, "hardware");
    let expected = [
        "is failing: worn",
        "memory is 8 GiB, against 16 GiB on 19 others of role db",
        "the switch of NIC eth0 is leaf-9, against leaf-1 on 19 others",
        "the module of 8.00 GiB in B1 is gone",
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (message, words) in found.iter().zip(expected) {
        assert!(message.starts_with("node odd"), "{message}");
        assert_contains(message, words);
    }
    wait_until("the region to hear", || {
        site.ctl().ok("events").contains("odd has changed: ")
    });
    let shown = site.ctl().ok("node show odd");
    for words in [
        "its memory was 16 GiB, and is 8 GiB",
        "1 x 8.00 GiB, DDR5, in A1",
        "1 x NVIDIA 10de:2330, at 0000:17:00.0",
        "2.10.0 of 2024-03-15",
        "health failing (worn)",
        "switch leaf-9 port swp7, VLAN 12",
    ] {
        assert_contains(&shown, words);
    }
    site.ctl().ok("node set odd --unset hardware_changes");
    assert_eq!(complaints(&site, "hardware"), found[..3]);
}
