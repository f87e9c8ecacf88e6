//! Starting out with `init`, and with other systems' files.

use super::{alone, answering, error, names};
use crate::harness::{Outcome, SUBNET, Site, assert_contains, mac, source_tree};
use rackd_model::{Driver, State};
use rackd_protocol::api::{NodeView, SecretInfo};
use std::fs;

#[test]
fn maas_machines_arrive_whole_or_not_at_all() {
    let site = Site::single().ready();
    let ctl = site.ctl();
    for name in ["maas-machines.json", "maas-power.json"] {
        let path = source_tree().join("tests/data/foreign").join(name);
        site.write(name, fs::read(path).unwrap());
    }
    let import = "enlist import maas-machines.json maas-power.json";
    let nothing_is_stored = || {
        assert_eq!(names(&ctl, "node list"), ["squatter"]);
        assert!(ctl.json::<Vec<SecretInfo>>("secret list").is_empty());
    };
    ctl.ok(&format!(
        "enlist add --mac {} --name squatter --ip 198.19.0.12",
        mac(9)
    ));
    assert_contains(&ctl.fails(import), "maas-machines.json: line ");
    nothing_is_stored();
    ctl.ok("node set squatter --unset ip");
    let trial = ctl.run(&format!("{import} --dry-run")).expect(0);
    assert_contains(&trial.stderr, "Not carried over:\n  unseen (line");
    nothing_is_stored();
    site.write("ca.pem", ctl.ok("token ca"));
    let operator = ctl.ok("token create --role operator");
    let refused = super::access::remote(&site, &operator, "ca.pem", import).expect(1);
    assert_contains(&refused.stderr, "the role admin");
    nothing_is_stored();

    let done = ctl.run(import).expect(0);
    assert!(!(done.stdout + &done.stderr + &ctl.ok("export")).contains("bmc-pass"));
    let web: NodeView = ctl.json("node show web-1");
    assert_eq!(
        (web.state, web.protected, web.power_driver),
        (State::Deployed, true, Some(Driver::Ipmi))
    );
    assert_eq!(site.node("db-1").state, State::Declared);
    assert_eq!(ctl.json::<Vec<SecretInfo>>("secret list").len(), 3);
    let events = ctl.ok("events");
    assert_contains(
        &ctl.run(import).expect(0).stderr,
        "0 new, 0 changed, 4 unchanged",
    );
    assert_eq!(ctl.ok("events"), events);

    // Once the site has their subnet, the other addresses become planes.
    let storage = "[subnet.storage]\ncidr = '198.19.20.0/24'\ndhcp = 'off'\nvlan = 20\n";
    site.apply(&format!("{SUBNET}{storage}"));
    assert_contains(&ctl.run(import).expect(0).stderr, "0 new, 2 changed");
    let plane = |node| site.node(node).nic["storage"].to_string();
    assert_eq!(
        plane("web-1"),
        "198.19.20.11 (fixed) on VLAN 20 of the 802.3ad bond of 52:54:00:00:00:01, 52:54:00:00:01:01"
    );
    assert_eq!(plane("db-1"), "198.19.20.12 (fixed) on 52:54:00:00:01:02");
    assert_contains(&ctl.run(import).expect(0).stderr, "4 unchanged");
    let exported = ctl.ok("export");
    assert_contains(&exported, "wwn = \"0x5000c500a1b2c3d4\"");
    site.apply(&exported);
}

#[test]
fn an_import_takes_no_plane_from_another_node_and_moves_none_in_service() {
    let site = Site::single();
    site.apply(&format!(
        "{SUBNET}[subnet.storage]\ncidr = '198.19.20.0/24'\ndhcp = 'off'\n"
    ));
    let path = source_tree().join("tests/data/foreign/maas-machines.json");
    let machines = fs::read_to_string(path).unwrap();
    let import = |from: &str, to: &str| {
        site.write("machines.json", machines.replace(from, to));
        site.ctl().run("enlist import machines.json")
    };
    let twice = import("20.12", "20.11").expect(1).stderr;
    assert_contains(&twice, "198.19.20.11, which belongs to web-1");
    import("", "").expect(0);
    for (from, to, told) in [
        (
            "20.11",
            "20.21",
            "web-1 is protected, and this would change nic.storage",
        ),
        (
            "00:01:02",
            "00:00:04",
            "52:54:00:00:00:04, which belongs to vm-1",
        ),
    ] {
        assert_contains(&import(from, to).expect(1).stderr, told);
    }
}

#[test]
fn init_writes_a_valid_folder_from_flags_and_never_overwrites() {
    let (folder, ctl) = alone();
    let key = r#"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmwQ3dDNfRaMlWkXs1FsqPSYRTgSrVFKBlZsXkT o"ps\ {{ x }}"#;
    fs::write(folder.path().join("id.pub"), key).unwrap();
    fs::write(
        folder.path().join("id"),
        "-----BEGIN OPENSSH PRIVATE KEY-----\n",
    )
    .unwrap();
    let init = "init new --interface far0 --cidr 10.12.0.0/22";
    for (line, code, words) in [
        ("init new".to_owned(), 2, "--interface"),
        ("init new --interface far0".to_owned(), 2, "--cidr"),
        (format!("{init} --ssh-key id"), 1, ".pub file"),
        (format!("{init} --pool 10.9.0.1-10.9.0.9"), 1, "pool: "),
        (
            format!("{init} --dhcp proxy --pool 10.12.1.1-10.12.1.9"),
            1,
            "pool: ",
        ),
        (format!("{init} --domain a\"b"), 1, "domain: "),
    ] {
        assert_contains(error(&ctl, &line, code)["message"].as_str().unwrap(), words);
        assert!(!folder.path().join("new").exists(), "{line}");
    }
    ctl.ok(&format!("{init} --ssh-key id.pub"));
    assert_eq!(ctl.run("check new/site.toml").expect(0).stderr, "");
    let path = folder.path().join("new/site.toml");
    let site = rackd_sitefile::load(&path).unwrap().declaration.site;
    assert_eq!(site.ssh_keys, [key]);
    assert_eq!(
        site.subnets["admin"].pool.unwrap().to_string(),
        "10.12.2.0-10.12.3.254"
    );

    fs::remove_file(&path).unwrap();
    assert_contains(&ctl.fails(init), "never overwrites");
    assert!(!path.exists());
}

#[test]
fn init_offers_the_hosts_networks_and_the_folder_applies() {
    let site = Site::split();
    let in_rack = |line: &str| {
        let mut command = site.rack.host.command(&site.programs.rackctl).unwrap();
        command
            .current_dir(site.scratch.dir())
            .env("HOME", site.scratch.dir())
            .args(line.split(' '));
        command
    };
    let listed = Outcome::of(&mut in_rack("init a")).expect(2).stderr;
    assert_contains(&listed, "198.19.0.1/24");
    let transit = listed
        .lines()
        .find(|line| line.contains("198.18.0."))
        .unwrap();
    let transit = transit.split_whitespace().next().unwrap();

    // The way out is never the one offered, and gets no DHCP server unasked.
    site.rack
        .host
        .ip("route add default via 198.18.0.254")
        .unwrap();
    Outcome::of(&mut in_rack(&format!("init outer --interface {transit}"))).expect(0);
    let outer = fs::read_to_string(site.scratch.dir().join("outer/site.toml")).unwrap();
    assert_contains(&outer, "dhcp = \"proxy\"");
    assert_contains(&outer, "gateway = \"198.18.0.254\"");

    let answers = "\n\n\nnonsense\n\n\nlab.example";
    let asked = answering(in_rack("init ."), "boot [admin]: ", |_| answers).expect(0);
    assert_contains(&asked.stdout, "[198.19.0.128-198.19.0.254]");
    site.ctl().ok("apply site.toml --yes");
    assert_contains(&site.ctl().ok("export"), "lab.example");
    assert!(site.client(mac(1)).lease().yiaddr.octets()[3] >= 128);
}
