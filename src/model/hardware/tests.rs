use super::*;
use crate::{Fact, FactKind, Id, Label, Name, Node, NodeSpec, Origin, Site, Time, Where};
use serde_json::{Value, from_value, json};

/// With a cable in each of the switches `a1` and `a2`.
fn server(number: u8) -> Value {
    let nic = |port: u8| {
        json!({
            "mac": Mac([2, 0, 0, 0, port, number]), "name": format!("eth{port}"), "link": true,
            "speed_mbps": 25_000, "usb": false, "pci": format!("0000:3b:00.{port}"),
            "firmware": "22.36.1010",
            "lldp": { "switch": format!("a{}", port + 1), "port": format!("swp{number}"), "vlan": 12 },
        })
    };
    let disk = |bay: u8| {
        json!({
            "path": format!("/dev/nvme{bay}n1"), "model": "PM9A3", "firmware": "GDC5902Q",
            "serial": format!("S{number}-{bay}"), "size_bytes": 1_u64 << 40,
            "rotational": false, "removable": false, "bootable": false,
        })
    };
    json!({
        "arch": "amd64", "firmware": "uefi", "secure_boot": false, "memory_bytes": 256_u64 << 30,
        "cpu": { "model": "EPYC", "sockets": 1, "cores": 16, "threads": 32 },
        "system": { "product": "R650", "serial": format!("B{number}") },
        "disks": [disk(0), disk(1)], "nics": [nic(0), nic(1)],
        "bios": { "version": "2.10.0" }, "bmc": { "dhcp": false, "firmware": "7.10" },
        "pci": [{ "kind": "gpu", "id": "10de:2330", "vendor": "NVIDIA", "addresses": ["a", "b"] }],
    })
}

/// At `minute`.
fn report(node: &Node, found: Value, minute: u64) -> Node {
    let inventory: Inventory = from_value(found).unwrap();
    let what = FactKind::Enlisted {
        mac: node.spec.mac,
        ip: Ipv4Addr::new(10, 0, 0, 9),
        inventory: inventory.checked().unwrap().into(),
        grant: None,
    };
    let fact = Fact::about(node, Time(minute * 60_000), what);
    fact.apply(Some(node), &Name::fixed("dc0")).unwrap()
}

fn node(number: u8, found: Value) -> Node {
    let mut spec = NodeSpec::new(Mac([2, 0, 0, 0, 0, number]));
    spec.role = Some(Name::fixed("db"));
    let name: Label = format!("n{number}").parse().unwrap();
    let node = Node::declared(Id::random(), name, spec, Origin::File, &Site::default());
    report(&node, found, 0)
}

/// What is found among twenty, each of which `change` may alter.
fn found(change: impl Fn(u8, &mut Value)) -> Vec<String> {
    let nodes = Vec::from_iter((1..=20).map(|number| {
        let mut found = server(number);
        change(number, &mut found);
        node(number, found)
    }));
    let told = |it: Oddity<'_>| {
        let names = Vec::from_iter(it.nodes.iter().map(|it| it.name.as_str()));
        format!("{}: {}", names.join(","), it.message)
    };
    oddities(&nodes).into_iter().map(told).collect()
}

fn cable(found: &mut Value, switches: [&str; 2]) {
    for (port, switch) in switches.into_iter().enumerate() {
        found["nics"][port]["lldp"]["switch"] = json!(switch);
    }
}

#[test]
fn each_way_of_being_worse_is_named_once() {
    assert_eq!(found(|_, _| {}), [""; 0]);
    let one_disk = json!([server(7)["disks"][0]]);
    for (place, value, told) in [
        (
            "/memory_bytes",
            json!(224_u64 << 30),
            "memory is 224 GiB, against 256 GiB",
        ),
        ("/disks", one_disk, "the count of disks is 1, against 2"),
        (
            "/pci/0/addresses",
            json!(["a"]),
            "the count of GPUs is 1, against 2",
        ),
        (
            "/nics/1/speed_mbps",
            json!(10_000),
            "the speed of NIC 0000:3b:00.1 is 10000 Mbit/s",
        ),
        (
            "/nics/1/link",
            json!(false),
            "the link of NIC 0000:3b:00.1 is down, against up",
        ),
        (
            "/bios/version",
            json!("2.9.4"),
            "the BIOS is 2.9.4, against 2.10.0",
        ),
        ("/bmc/firmware", json!("6.10"), "the BMC's firmware is 6.10"),
        (
            "/disks/1/firmware",
            json!("GDC5602Q"),
            "the firmware of a disk PM9A3 is GDC5602Q",
        ),
        (
            "/nics/0/firmware",
            json!("22.31.2006"),
            "the firmware of NIC 0000:3b:00.0",
        ),
        (
            "/nics/1/lldp/vlan",
            json!(13),
            "the VLAN of NIC 0000:3b:00.1 at switch a2 is 13",
        ),
        (
            "/nics/1/lldp/switch",
            json!("a1"),
            "the switch of NIC 0000:3b:00.1 is a1, against a2",
        ),
    ] {
        let all = found(|number, it| {
            if number == 7 {
                *it.pointer_mut(place).unwrap() = value.clone();
            }
        });
        assert!(
            all.len() == 1 && all[0].starts_with(&format!("n7: {told}")),
            "{all:?}"
        );
    }
}

#[test]
fn what_is_better_unknown_or_common_is_not_odd() {
    let all = found(|number, it| match number {
        1 => it["memory_bytes"] = json!(512_u64 << 30),
        2 => it["bios"]["version"] = json!("2.11.0"),
        3 => it["nics"][0]["lldp"] = Value::Null,
        4 => (it["bios"], it["bmc"], it["pci"]) = (Value::Null, Value::Null, json!([])),
        5 => it["memory_bytes"] = json!((256_u64 << 30) - (3 << 20)),
        13.. => it["cpu"]["threads"] = json!(16),
        _ => {}
    });
    assert_eq!(all, [""; 0]);
}

#[test]
fn a_role_may_fill_several_cabinets() {
    let cabinets = |number: u8, it: &mut Value| match number {
        20 => cable(it, ["c1", "c2"]),
        15.. => {
            cable(it, ["b1", "b2"]);
            it["nics"][0]["lldp"]["vlan"] = json!(22);
        }
        _ => {}
    };
    assert_eq!(found(cabinets), [""; 0]);
    let all = found(|number, it| match number {
        3 => cable(it, ["a1", "b2"]),
        _ => cabinets(number, it),
    });
    let told = "n3: the switch of NIC 0000:3b:00.1 is b2, against a2 on 13 others of role db";
    assert_eq!(all, [told]);
    let all = found(|number, it| {
        it["nics"][1]["lldp"] = Value::Null;
        it["nics"][0]["lldp"]["switch"] = json!(if number == 9 { "far" } else { "a1" });
    });
    assert!(
        all.len() == 1 && all[0].starts_with("n9: the switch"),
        "{all:?}"
    );
}

#[test]
fn a_change_stands_until_it_is_undone_and_what_was_unknown_is_none() {
    let mut early = server(1);
    (early["bmc"], early["pci"]) = (Value::Null, json!([]));
    early["nics"][0]["lldp"] = Value::Null;
    early["disks"].as_array_mut().unwrap().pop();
    let whole = report(&node(1, early), server(1), 1);
    assert_eq!(whole.hardware_before, None);

    let mut repaired = server(1);
    repaired["disks"][1]["serial"] = json!("SPARE");
    repaired["nics"][0]["lldp"]["port"] = json!("swp9");
    let changed = report(&report(&whole, repaired.clone(), 60), repaired, 90);
    let expected = [
        "the far end of 02:00:00:00:00:01 was a1 port swp1, VLAN 12, and is a1 port swp9, VLAN 12",
        "the disk S1-1 (1.00 TiB) is gone",
        "the disk SPARE (1.00 TiB) is new",
    ];
    assert_eq!(changed.hardware_changes(), expected);
    assert_eq!(report(&changed, server(1), 120).hardware_before, None);
}

#[test]
fn a_report_is_cut_to_its_limits() {
    let mut found = server(1);
    let group = json!({ "size_bytes": 1, "part": "\x1b".repeat(9) + &"x".repeat(999), "slots": vec!["y".repeat(999); 100] });
    found["memory_modules"] = json!(vec![group; 100]);
    found["nics"][0]["lldp"] = json!({ "switch": "a\nb", "port": "1", "vlan": 4095 });
    let kept = node(1, found).inventory.unwrap();
    let slots = kept.memory_modules.iter().flat_map(|it| &it.slots);
    assert_eq!(slots.map(String::len).sum::<usize>(), PLACES * PLACE_CHARS);
    assert_eq!(
        kept.memory_modules[0].part,
        Some("x".repeat(TEXT_CHARS - 9))
    );
    assert_eq!(
        kept.nics[0].lldp.as_ref().unwrap().to_string(),
        "a b port 1"
    );
}

#[test]
fn nodes_are_found_by_their_gpus_and_their_switches() {
    let node = node(1, server(1));
    for (text, admits) in [
        ("gpus=2", true),
        ("gpu.vendor=nvidia,gpu.id=10de:*,gpus>=2", true),
        ("gpu.vendor=amd", false),
        ("gpu.vendor=amd,gpus=0", true),
        ("nic.switch=a2,nic.port=swp1,nic.vlan=12", true),
        ("nic.switch=a*,nics=2,bios=2.10.*", true),
        ("nic.switch=b1", false),
        ("disk.health=failing", false),
    ] {
        assert_eq!(
            text.parse::<Where>().unwrap().admits(&node),
            admits,
            "{text}"
        );
    }
}

#[test]
fn a_link_that_may_still_come_up_is_no_finding() {
    let early = |number: u8, it: &mut Value| {
        let nic = &mut it["nics"][1];
        (nic["link"], nic["negotiating"]) = (json!(number != 7), json!(number == 7));
    };
    assert_eq!(found(early), [""; 0]);
}

#[test]
fn a_disk_that_was_not_asked_keeps_its_health() {
    let mut known = server(1);
    known["disks"][1]["health"] = json!({ "state": "failing" });
    let mut found: Inventory = from_value(server(1)).unwrap();
    found.keep_unheard(&from_value(known).unwrap());
    let states = found.disks.iter().map(|it| Some(it.health.as_ref()?.state));
    assert!(states.eq([None, Some(DiskState::Failing)]));
}
