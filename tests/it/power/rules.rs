//! What `rackctl check` says about `power`, `vm` and `[host]`.

use crate::harness::{SUBNET, assert_contains};
use rackd_model::Mac;
use rackd_sitefile as sitefile;

const HOSTS: &str = "
[host.kvm]
driver = 'libvirt'
rack = 'dc0'
address = 'qemu:///system'
networks = { admin = 'br0' }

[host.pve]
driver = 'proxmox'
rack = 'dc0'
address = 'https://pve.example:8006'
networks = { admin = 'vmbr0' }
node = 'pve1'
storage = 'local'
token = { secret = 'pve' }

[role.guest]
vm = { host = 'kvm', cpus = 2, memory = '1GiB', disks = ['1500MiB'] }
";

fn load(rest: &str) -> Result<sitefile::Loaded, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{SUBNET}{HOSTS}{rest}")).unwrap();
    sitefile::load(file.path()).map_err(|all| all.to_string())
}

#[test]
fn each_mistake_is_told_once_and_no_credential_is_repeated() {
    for row in include_str!("../../data/power-mistakes.txt").lines() {
        let (keys, expected) = row.split_once(" #! ").unwrap();
        let keys = keys.replace("; ", "\n");
        let Err(told) = load(&format!("[node.a]\nmac = '02:00:00:00:00:01'\n{keys}")) else {
            panic!("accepted: {row}");
        };
        assert_contains(&told, expected);
        assert!(told.ends_with("1 mistake"), "{told}");
        assert!(!told.contains("hunter2"), "{told}");
    }
}

#[test]
fn a_vm_has_its_roles_sizes_and_a_mac_that_never_changes() {
    let loaded = load("[node.Web-1]\nrole = 'guest'\nvm = { cpus = 8 }").unwrap();
    let spec = &loaded.declaration.nodes["web-1"];
    assert_eq!(spec.mac, "52:c4:71:9a:fa:76".parse::<Mac>().unwrap());
    let drawn = loaded.declaration.site.blueprint(spec).unwrap().unwrap();
    assert_eq!((drawn.vm.cpus, drawn.vm.memory.0), (8, 1 << 30));
    assert_eq!(drawn.nics, [(spec.mac, "br0".to_owned())]);
    let metal = load("[node.a]\nrole = 'guest'\npower = { driver = 'manual' }");
    assert_contains(&metal.unwrap_err(), "mac is missing");
}

#[test]
fn a_vms_nics_are_its_boot_nic_and_then_its_planes() {
    let subnet = |name: &str, number: u8| {
        let net = format!("198.18.{number}");
        format!("[subnet.{name}]\ncidr = '{net}.0/24'\ndhcp = 'off'\n")
    };
    let rest = "[host.big]
        driver = 'libvirt'
        rack = 'dc0'
        address = 'qemu:///system'
        networks = { admin = 'br0', aa = 'br1', zz = 'br2' }
        [node.a]
        role = 'guest'
        vm = { host = 'big' }
        nic.zz = { ip = '198.18.2.5' }
        nic.aa = { ip = '198.18.1.5', mac = '02:00:00:00:00:07' }";
    let loaded = load(&(subnet("aa", 1) + &subnet("zz", 2) + rest)).unwrap();
    let spec = &loaded.declaration.nodes["a"];
    let drawn = loaded.declaration.site.blueprint(spec).unwrap().unwrap();
    let expected = [
        (spec.mac, "br0"),
        (Mac([2, 0, 0, 0, 0, 7]), "br1"),
        (spec.nic["zz"].mac.unwrap(), "br2"),
    ];
    assert_eq!(drawn.nics, expected.map(|(mac, it)| (mac, it.to_owned())));
}

#[test]
fn a_vm_with_secure_boot_gets_shim() {
    let loaded = load("[node.a]\nrole = 'guest'\nvm = { firmware = 'secure-boot' }").unwrap();
    let (site, spec) = (&loaded.declaration.site, &loaded.declaration.nodes["a"]);
    assert!(site.secure_boot(Some(spec), &site.subnets["admin"]));
    assert!(!site.secure_boot(None, &site.subnets["admin"]));
}

/// A rack of the last release refuses a site with a key that it does not know, even if null.
#[test]
fn newer_keys_reach_a_rack_only_where_they_are_set() {
    let loaded = load("[role.metal]\npower = { driver = 'manual' }").unwrap();
    let site = serde_json::to_value(&loaded.declaration.site).unwrap();
    let sent = [&site["hosts"], &site["roles"]].map(ToString::to_string);
    for key in "ca capacity certificate project firmware nested tpm".split(' ') {
        assert!(!sent.concat().contains(&format!("\"{key}\"")), "{key}");
    }
}
