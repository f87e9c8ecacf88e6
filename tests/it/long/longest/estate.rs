//! `config/opentofu` in the triangle lab, with a real NetBox, libvirt and VM.

use crate::harness::{
    Libvirt, Scratch, Tofu, VM_TIMEOUT, assert_contains, images,
    netbox::{NetBox, TOKEN},
    programs, source_tree, wait_within,
};
use rackd_lab::{Estate, LabFile, output, tool};
use serde_json::{Value, json};
use std::{collections::BTreeMap, fs, process::Command};

#[test]
fn the_model_estate_is_applied_plans_to_nothing_and_is_destroyed() {
    let (scratch, config) = (Scratch::new(), source_tree().join("config"));
    let file = LabFile::load(&config.join("triangle.toml")).unwrap();
    let lab = Estate::build(&scratch, &programs(), &file).unwrap();
    lab.start().unwrap();
    let region = &lab.region;
    let list = |words: &[&str]| region.ctl.json::<Value>(words).unwrap();
    let empty = list(&["export"])["declaration"].take();

    let netbox = NetBox::start(&scratch, &region.host, "127.0.0.1");
    let subnets = &file.declaration.site.subnets;
    for subnet in subnets.values() {
        netbox.create("ipam/prefixes", json!({ "prefix": subnet.cidr }));
    }
    let taken = json!({ "start_address": "198.19.0.2/24", "end_address": "198.19.0.40/24" });
    netbox.create("ipam/ip-ranges", taken);
    scratch.take_turn();
    let libvirt = Libvirt::start_on(&scratch, &lab.planes["dc0-admin"]);

    let tofu = Tofu::at(
        &region.host,
        &region.ctl.socket,
        scratch.dir().join("estate"),
    );
    for entry in fs::read_dir(config.join("opentofu")).unwrap().flatten() {
        fs::copy(entry.path(), tofu.dir.join(entry.file_name())).unwrap();
    }
    let key = scratch.dir().join("key");
    let mut keygen = Command::new(tool("ssh-keygen").unwrap());
    output(
        keygen
            .args(["-q", "-t", "ed25519", "-N", "", "-f"])
            .arg(&key),
    )
    .unwrap();
    // The provider runs where there is no way out, and so finds these in the cache.
    for recipe in [
        rackd_recipes::Recipe::Loaders,
        rackd_recipes::Recipe::Enlist,
    ] {
        images::build(recipe);
    }
    let bridges = lab.planes.iter().map(|(name, it)| (name, it.bridge().1));
    let variables = json!({
        "ssh_keys": [fs::read_to_string(key.with_extension("pub")).unwrap()],
        "image": images::disk("cloud"),
        "netbox_url": netbox.url,
        "netbox_token": TOKEN,
        "lxd_certificate": "no VM is made on that host",
        "data_centres": {
            "dc0": { "cidr": "198.19.0.0/20", "driver": "libvirt", "address": crate::harness::libvirt::URI },
            "dc1": { "cidr": "198.19.16.0/20", "driver": "lxd", "address": "https://198.19.16.9:8443" },
        },
        "bridges": BTreeMap::from_iter(bridges),
        "vms": { "dc0-1": { "dc": "dc0", "cpus": 1, "memory": "1GiB", "disks": ["2GiB"] } },
    });
    tofu.write("terraform.tfvars.json", &variables.to_string());

    tofu.apply();
    tofu.assert_plans_nothing();
    assert!(!tofu.state().contains(TOKEN));
    assert_eq!(tofu.output("addresses"), json!({ "dc0-1": "198.19.0.41" }));
    let options = "-F none -o BatchMode=yes -o IdentitiesOnly=yes -o ConnectTimeout=60 \
                   -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -l debian 198.19.0.41";
    let mut arguments = vec!["-i", key.to_str().unwrap()];
    arguments.extend(
        options
            .split_whitespace()
            .chain(["cat /etc/data-centre; ip -4 address"]),
    );
    let said = wait_within(VM_TIMEOUT, "a login", || {
        lab.racks["dc0"].host.run("ssh", &arguments).ok()
    });
    let recorded = netbox.list("ipam/ip-addresses", "");
    assert!(
        said.starts_with("dc0") && recorded.len() == 6,
        "{said}{recorded:?}"
    );
    for address in recorded {
        assert_contains(&said, address["address"].as_str().unwrap());
    }

    assert_contains(
        &tofu.exits(0, "destroy -auto-approve"),
        "dc0-1: the VM's disk of 2GiB, on dc0-host",
    );
    assert_eq!(list(&["export"])["declaration"], empty);
    for kind in ["image", "secret", "rack"] {
        assert_eq!(list(&[kind, "list"]), json!([]), "{kind}");
    }
    assert_eq!(netbox.list("ipam/ip-addresses", ""), Vec::<Value>::new());
    assert_eq!(libvirt.virsh("list --all --name"), "");
    assert_eq!(fs::read_dir(&libvirt.pool).unwrap().count(), 0);
}
