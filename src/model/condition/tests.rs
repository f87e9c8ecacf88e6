use super::*;
use crate::{Arch, Cpu, Disk, Firmware, Id, Inventory, Mac, Nic, NodeSpec, Origin, Site};
use proptest::{collection::vec, prelude::*, sample::select};

/// Two small SSDs, a large spinning disk, a USB stick, and NICs of 1G and 25G.
fn server(memory_bytes: u64) -> Node {
    let disk = |model: &str, gigabytes: u64, rotational, removable| Disk {
        model: Some(model.to_owned()),
        size_bytes: gigabytes * 1_000_000_000,
        rotational,
        removable,
        ..Disk::default()
    };
    let nic = |driver: &str, speed_mbps| Nic {
        mac: Mac([2, 0, 0, 0, 0, 1]),
        name: "eth0".to_owned(),
        driver: Some(driver.to_owned()),
        modules: Vec::new(),
        pci: None,
        link: true,
        negotiating: false,
        speed_mbps: Some(speed_mbps),
        usb: false,
        firmware: None,
        lldp: None,
    };
    let inventory = Inventory {
        arch: Arch::Amd64,
        firmware: Firmware::Uefi,
        secure_boot: false,
        sbat_level: Default::default(),
        cpu: Cpu {
            model: "AMD EPYC 7313".to_owned(),
            sockets: 1,
            cores: 16,
            threads: 32,
        },
        memory_bytes,
        disks: vec![
            disk("MZ7L3480", 480, false, false),
            disk("MZ7L3480", 480, false, false),
            disk("ST8000", 8000, true, false),
            disk("Stick", 16, false, true),
        ],
        nics: vec![nic("igb", 1000), nic("mlx5_core", 25_000)],
        system: Default::default(),
        tpm: None,
        memory_modules: Vec::new(),
        pci: Vec::new(),
        bios: None,
        bmc: None,
    };
    Node {
        inventory: Some(inventory.into()),
        ..unseen()
    }
}

fn unseen() -> Node {
    let mut spec = NodeSpec::new(Mac([2, 0, 0, 0, 0, 1]));
    spec.zone = "a".parse().ok();
    spec.tags.insert("stage=prod".to_owned());
    let name = "web-1".parse().unwrap();
    Node::declared(Id([0; 16]), name, spec, Origin::File, &Site::default())
}

fn admits(text: &str, node: &Node) -> bool {
    text.parse::<Where>().unwrap().admits(node)
}

#[test]
fn conditions_mean_what_the_manual_says() {
    let node = server(256 << 30);
    for (text, expected) in [
        ("memory>=256GiB, cpus >= 32, zone=a", true),
        ("memory>256GiB", false),
        ("cpu.model=*epyc 7???, arch=x86_64, name=web-*", true),
        ("disk.model=mz7*, nic.speed>=25G", true),
        ("disk.size>=1TB", true),
        ("disk.size>=1TB, disk.rotational=false", false),
        ("disk.model=MZ7*, disks=2", true),
        ("disk.model=MZ7*, disks>2", false),
        ("disks=3, nics=2", true),
        ("disk.model=Stick", false),
        ("disk.model=WD*, disks=0", true),
        ("nic.driver=igb, nic.speed>=25G", false),
        ("tag=stage=prod, tag!=spare, role!=db", true),
        ("tag!=stage=prod", false),
        ("role=*", false),
        ("tpm=false", false),
    ] {
        assert_eq!(admits(text, &node), expected, "{text}");
    }
    for text in ["memory<1TB", "vendor!=Dell*", "disks=0", "nic.link!=true"] {
        assert!(!admits(text, &unseen()), "{text}");
    }
    assert!(admits("zone=a,state=declared", &unseen()));
}

#[test]
fn a_mistake_names_its_fix() {
    for (text, fix) in [
        ("memroy>=1GiB", "did you mean memory?"),
        ("ram>=1GiB", "use one of: name, state"),
        ("memory>=256", "like 100GiB"),
        ("memory>=256G", "like 100GiB"),
        ("nic.speed>=25GB", "like 25G"),
        ("memory", "in quotes"),
        ("", "write it like"),
        ("zone=a,", "write it like"),
        ("vendor=Dell, Inc.", "write ? for one"),
        ("memory=>1GiB", "compare with"),
        ("name~web", "compare with"),
        ("zone>a", "= or !="),
        ("zone=", "a value"),
        ("zone=a cpus>=4", "one name"),
        ("cpus>=many", "a whole number"),
        ("tpm=yes", "true or false"),
        ("state=redy", "ready"),
    ] {
        let problem = text.parse::<Where>().unwrap_err();
        assert!(problem.fix.contains(fix), "{text}: {problem}");
    }
}

#[test]
fn the_manual_lists_every_field() {
    let page = include_str!("../../../docs/how-to/allocate.md");
    for (name, ..) in FIELDS {
        assert!(page.contains(&format!("`{name}`")), "{name}");
    }
}

fn condition() -> impl Strategy<Value = String> {
    let mut fields = Vec::from_iter(FIELDS.iter().map(|it| it.0));
    fields.extend(["", " Memory ", "é"]);
    let signs = vec!["=", "=", "=", "!=", " = ", "==", ">=", "<", "=>", "!", ""];
    let values = vec![
        "2", "1.5TB", "25G", "true", "ready", "a*", "=x", "<é", "a b", "\n", "",
    ];
    (select(fields), select(signs), select(values)).prop_map(|(a, b, c)| [a, b, c].concat())
}

proptest! {
    #![proptest_config(rackd_testing::seeded(4096))]

    #[test]
    fn what_is_read_is_written_back_to_the_same(parts in vec(condition(), 1..3), noise in "\\PC{0,12}") {
        for text in [parts.join(","), parts.join(&noise), noise] {
            match text.parse::<Where>() {
                Ok(read) => prop_assert_eq!(read.to_string().parse::<Where>(), Ok(read)),
                Err(problem) => prop_assert!(!problem.fix.is_empty()),
            }
        }
    }

    #[test]
    fn numbers_compare_as_numbers(has in 0..4_u64, asked in 0..4_u64) {
        let node = server(has << 30);
        let signs = ["=", "!=", "<", "<=", ">", ">="];
        let found = signs.map(|sign| admits(&format!("memory{sign}{asked}GiB"), &node));
        let expected = [has == asked, has != asked, has < asked, has <= asked, has > asked, has >= asked];
        prop_assert_eq!(found, expected);
    }
}
