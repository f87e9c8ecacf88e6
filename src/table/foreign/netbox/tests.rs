//! Machines of a live NetBox, wired in the ways that people model them.

use super::{Mapped, Record};
use proptest::prelude::*;
use rackd_model::{NodeSpec, Site, check};
use serde_json::{Value, from_value, json};

fn site() -> Site {
    let subnet = |third: u8, dhcp: &str, vlan: Option<u16>| {
        json!({
            "racks": ["dc0"], "cidr": format!("10.0.{third}.0/24"), "dhcp": dhcp, "vlan": vlan,
            "unknown": "ignore", "lease": "1h", "secure_boot": false,
            "dns": [], "ntp": [], "routes": [],
        })
    };
    let subnets = json!({
        "admin": subnet(0, "serve", None),
        "storage": subnet(1, "off", Some(30)),
        "public": subnet(2, "off", None),
    });
    let power = json!({ "driver": "redfish" });
    from_value(json!({ "subnets": subnets, "roles": { "server": { "power": power } } })).unwrap()
}

fn mac(id: usize) -> String {
    format!("52:54:00:00:00:{id:02x}")
}

/// Interfaces get ids from 1, and a MAC if they are ports. The first address is the primary.
fn record(mut interfaces: Value, addresses: &[(u64, &str)]) -> Record {
    for (at, interface) in interfaces.as_array_mut().unwrap().iter_mut().enumerate() {
        interface["id"] = json!(at + 1);
        match interface["type"].take() {
            Value::Null => interface["mac_address"] = json!(mac(at + 1)),
            word => interface["type"] = json!({ "value": word }),
        }
    }
    let address = |(at, (interface, ip)): (usize, &(u64, &str))| json!({ "id": at + 1, "address": format!("{ip}/24"), "assigned_object_id": interface });
    let addresses: Vec<_> = addresses.iter().enumerate().map(address).collect();
    let machine =
        json!({ "name": "A", "role": { "name": "Server" }, "primary_ip4": addresses.first() });
    Record {
        is_vm: false,
        machine: from_value(machine).unwrap(),
        interfaces: from_value(interfaces).unwrap(),
        addresses: from_value(addresses.into()).unwrap(),
    }
}

/// The last digit of its boot MAC, its address and its planes.
fn wiring(mapped: &Mapped) -> Vec<String> {
    let (name, spec) = (mapped.name.as_ref().unwrap(), &mapped.spec);
    let problems = check::node(&site(), name, spec);
    assert!(problems.is_empty(), "{problems:?}");
    let planes = spec.nic.iter().map(|(name, it)| format!("{name} {it}"));
    let lines = [format!("{} {:?}", spec.mac, spec.ip)]
        .into_iter()
        .chain(planes);
    lines
        .map(|it| it.replace("52:54:00:00:00:0", "").replace('"', ""))
        .collect()
}

#[test]
fn vlans_and_bridges_on_a_lag_become_planes() {
    let interfaces = json!([
        { "name": "eno1", "lag": { "id": 3 } },
        { "name": "eno2", "lag": { "id": 3 } },
        { "name": "bond0", "type": "lag", "bridge": { "id": 4 } },
        { "name": "br0", "type": "bridge" },
        { "name": "bond0.31", "type": "virtual", "parent": { "id": 3 } },
        { "name": "pub", "type": "virtual", "parent": { "id": 3 }, "untagged_vlan": { "vid": 40 } },
    ]);
    let record = record(
        interfaces,
        &[(6, "10.0.2.9"), (4, "10.0.0.9"), (5, "10.0.1.9")],
    );
    let mapped = record.node(&site(), None).unwrap();
    assert_eq!(
        wiring(&mapped),
        [
            "1 Some(10.0.0.9)",
            "boot { macs = [1, 2], bond = 802.3ad, bridge = br0 }",
            "public { macs = [1, 2], bond = 802.3ad, vlan = 40, ip = 10.0.2.9 }",
            "storage { macs = [1, 2], bond = 802.3ad, vlan = 31, ip = 10.0.1.9 }",
        ]
    );
    assert_eq!((mapped.boot_interface, mapped.dropped.len()), (4, 0));
    let second = NodeSpec::new(mac(2).parse().unwrap());
    assert_eq!(
        record.node(&site(), Some(&second)).unwrap().spec.mac,
        second.mac
    );
}

#[test]
fn a_port_is_tagged_as_its_mode_says_and_one_with_a_plane_does_not_boot() {
    let interfaces = json!([
        { "name": "eno1", "mode": { "value": "access" } },
        { "name": "eno2" },
        { "name": "lo", "type": "virtual" },
    ]);
    let addresses = [
        (1, "10.0.1.9"),
        (1, "10.0.1.10"),
        (2, "10.9.0.9"),
        (3, "10.0.2.9"),
    ];
    let mapped = record(interfaces, &addresses).node(&site(), None).unwrap();
    assert_eq!(
        wiring(&mapped),
        ["2 None", "storage { mac = 1, vlan = 0, ip = 10.0.1.9 }"]
    );
    assert_eq!(mapped.dropped.len(), 3, "{:?}", mapped.dropped);
}

#[test]
fn a_bmc_keeps_the_path_that_it_was_given_until_its_address_changes() {
    let power = |ip: &str, old: Option<&NodeSpec>| {
        let interfaces = json!([{ "name": "bmc", "mgmt_only": true }, { "name": "eno1" }]);
        let mapped = record(interfaces, &[(1, ip)]).node(&site(), old).unwrap();
        assert_eq!(wiring(&mapped), ["2 None"]);
        mapped.spec.power.unwrap().address.unwrap()
    };
    let given = "https://10.0.0.8/redfish/v1/Systems/2";
    let old = from_value(json!({ "mac": mac(2), "power": { "address": given } })).unwrap();
    assert_eq!(power("10.0.0.8", None), "https://10.0.0.8");
    assert_eq!(power("10.0.0.8", Some(&old)), given);
    assert_eq!(power("10.0.0.7", Some(&old)), "https://10.0.0.7");
}

proptest! {
    #![proptest_config(rackd_testing::seeded(256))]

    #[test]
    fn any_wiring_ends_and_names_only_the_machines_own_nics(
        wires in prop::collection::vec((0..4usize, 0..6u64, 0..6u64, 0..6u64), 1..6),
        on in (1..6u64, 1..6u64),
    ) {
        let interfaces = wires.iter().map(|(kind, parent, lag, bridge)| {
            let kind = [None, Some("virtual"), Some("lag"), Some("bridge")][*kind];
            json!({
                "name": "if.7", "type": kind,
                "parent": { "id": parent }, "lag": { "id": lag }, "bridge": { "id": bridge },
            })
        });
        let mut record = record(interfaces.collect(), &[(on.0, "10.0.0.9"), (on.1, "10.0.1.9")]);
        for port in record.interfaces.iter_mut().filter(|it| it.kind.is_none()) {
            port.parent = None;
        }
        if let Some(mapped) = record.node(&site(), None) {
            let own: Vec<_> = record.interfaces.iter().filter_map(|it| it.mac()).collect();
            prop_assert!(own.contains(&mapped.spec.mac));
            prop_assert!(mapped.spec.plane_macs().iter().all(|mac| own.contains(mac)));
            let again = record.node(&site(), Some(&mapped.spec)).unwrap();
            prop_assert_eq!(again.spec, mapped.spec);
        }
    }
}
