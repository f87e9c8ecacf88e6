//! Planes that a role gives, on NICs that are found in each node's inventory.

use super::{SUBNETS, node};
use crate::harness::{Client, Pxe, SUBNET, Site, assert_contains, inventory, mac, wait_until};
use rackd_model::{Inventory, Nic, State};
use serde_json::{Value, json};

const ROLES: &str = r#"
[profile.p]
image = "live"
boot = "always"
cloud_init = "u.yaml"
[role.compute]
profile = "p"
nic.storage = { match.driver = "ice", bond = { mode = "802.3ad", lacp_rate = "fast" } }
nic.public = { match = { pci = "3b:00.0" }, bridge = "br-ex", ip = "none" }
[role.edge]
profile = "p"
nic.boot = { match.speed = "25G", bond = "active-backup", bridge = "br0" }
"#;

fn site(site: Site, more: &str) -> Site {
    let site = site.ready();
    site.write("u.yaml", "#cloud-config\n{}\n");
    site.apply(&format!("{SUBNET}{SUBNETS}{ROLES}{more}"));
    site
}

/// The boot NIC is `mac(first)`, and the others follow.
fn hardware(first: u16, nics: &[(&str, u32)]) -> Inventory {
    let mut found = inventory(mac(first));
    let like = found.nics.remove(0);
    let each = (0..).zip(nics).map(|(place, (driver, gigabits))| Nic {
        mac: mac(first + place),
        driver: Some(driver.to_string()),
        pci: Some(format!("0000:{:02x}:00.0", 0x3a + place)),
        speed_mbps: Some(gigabits * 1000),
        ..like.clone()
    });
    found.nics = each.collect();
    found
}

const USUAL: [(&str, u32); 4] = [("tg3", 25), ("bnxt_en", 25), ("ice", 100), ("ice", 100)];

fn enlisted(site: &Site, first: u16, nics: &[(&str, u32)]) -> Client {
    let client = site.client(mac(first));
    client.boot(Pxe::Bios);
    client.enlist_as(hardware(first, nics)).ok();
    client
}

fn network_config(client: &Client) -> Value {
    let seed = client.boot(Pxe::Bios);
    let url = format!("{}network-config", seed.argument("ds=nocloud-net;s="));
    serde_json::from_str(&client.get(&url).ok().text()).unwrap()
}

#[test]
fn a_match_is_planned_and_kept_and_one_that_fails_stops_the_deployment() {
    let site = site(Site::single(), "");
    let a = enlisted(&site, 10, &USUAL);
    let _b = enlisted(&site, 20, &USUAL[..3]);
    site.wait_for_state(mac(20), State::New);
    let declared = [("a", 10), ("b", 20), ("unseen", 30)];
    let nodes = declared.map(|(name, number)| node(name, number, "role = 'compute'"));
    let file = format!("{SUBNET}{SUBNETS}{ROLES}{}", nodes.concat());
    site.write("site.toml", &file);
    let plan = site.ctl().run("plan site.toml").expect(0);
    let plan = plan.stdout + &plan.stderr;
    let both = format!("{}, {}", mac(12), mac(13));
    assert_contains(&plan, &format!("nic.storage.matched   = {both}"));
    assert_contains(&plan, "nic.storage.allocated = 198.18.4.2");
    let unmet = "nic.storage has match = { driver = \"ice\", count = 2 }, which 1 of its NICs meet";
    assert_contains(&plan, &format!("node b: {unmet}"));
    site.apply(&file);
    assert_contains(&site.ctl().fails("node deploy b --yes"), unmet);
    assert_contains(&site.node("b").plane_warnings[0], unmet);
    let unseen = site.ctl().fails("node deploy unseen --yes");
    assert_contains(&unseen, "not known until the node has enlisted");

    // A further card does not move the bond. One that is replaced does.
    let storage = || Vec::from_iter(site.node("a").nic["storage"].macs.clone());
    let mut found = hardware(10, &[&USUAL[..], &USUAL[2..]].concat());
    let report = |found: &Inventory| {
        a.enlist_as(found.clone()).ok();
        wait_until("the inventory", || {
            site.node("a").inventory.unwrap().nics == found.nics
        });
    };
    report(&found);
    assert_eq!(storage(), [mac(12), mac(13)]);
    found.nics.drain(2..4);
    report(&found);
    assert_eq!(storage(), [mac(14), mac(15)]);
    site.write("export.toml", site.ctl().ok("export"));
    assert_contains(&site.ctl().ok("plan export.toml"), "No changes");
    let shown = site.ctl().ok("node show a");
    assert_contains(
        &shown,
        &format!("no address on bridge br-ex on {}", mac(11)),
    );
    assert_contains(&shown, "PCI 0000:3b:00.0");

    site.ctl().ok("node deploy a --yes");
    let config = network_config(&a);
    let bond = &config["bonds"]["bond0"];
    assert_eq!(bond["addresses"], json!(["198.18.4.2/24"]));
    assert_eq!(bond["macaddress"], mac(14).to_string());
    assert_eq!(bond["parameters"]["lacp-rate"], "fast");
    let bridge = &config["bridges"]["br-ex"];
    assert_eq!(bridge["interfaces"], json!(["nic0"]));
    assert_eq!(
        (&bridge["addresses"], &bridge["link-local"]),
        (&Value::Null, &json!([]))
    );

    // A slip that is corrected costs it no address.
    site.apply(&file.replace("role = 'compute'", "role = 'comptue'"));
    site.apply(&file);
    assert_eq!(site.node("a").nic["storage"].ip, "198.18.4.2".parse().ok());
}

#[test]
fn a_match_that_an_unseen_machine_does_not_meet_fails_before_any_write() {
    let role = "role = 'r'\n[role.r]\nnic.boot = { match.driver = 'ice', bond = '802.3ad' }";
    let (site, machine) = crate::grants::furnish(Site::single().ready(), role);
    site.ctl().ok("node deploy n --yes");
    assert_ne!(machine.claim(machine.attempt()).status, 200);
    let failed = site.wait_for_state("n", State::Failed);
    assert_contains(&failed.cause.unwrap(), "which 0 of its NICs meet");
}

#[test]
fn a_role_that_a_command_gives_brings_its_addresses() {
    let site = site(Site::single(), "");
    let storage = |name: &str| Some(site.node(name).nic.get("storage")?.ip?.octets()[3]);
    let client = enlisted(&site, 10, &USUAL);
    site.wait_for_state(mac(10), State::New);
    let (ctl, first) = (site.ctl(), mac(10));
    ctl.ok(&format!("enlist accept {first} --name a --role compute"));
    for (name, number) in [("b", 20), ("c", 30)] {
        let mac = mac(number);
        ctl.ok(&format!(
            "enlist add --mac {mac} --name {name} --role compute"
        ));
    }
    assert_eq!(["a", "b", "c"].map(storage), [2, 3, 4].map(Some));
    ctl.ok(&format!("enlist add --mac {} --name d", mac(40)));
    let full = "no address left for node d";
    assert_contains(&ctl.fails("node set d --role compute"), full);

    // A running system keeps its address from others.
    ctl.ok("node deploy a --yes");
    client.boot(Pxe::Bios);
    wait_until("the boot", || ctl.ok("events").contains("is booting"));
    ctl.ok("node set a --role edge");
    assert_eq!((storage("a"), site.node("a").old_ips.len()), (None, 1));
    assert_contains(&ctl.fails("node set d --role compute"), full);
    ctl.ok("node set b --unset role");
    ctl.ok("node set d --role compute");
    assert_eq!(storage("d"), Some(3));
}

#[test]
fn a_rack_finds_the_nics_with_the_region_away_and_allocates_no_address() {
    let site = site(Site::split(), "");
    site.uplink.cut().unwrap();
    let at_rack = site.ctl_of(&site.rack);
    let (edge, _other) = (enlisted(&site, 10, &USUAL), enlisted(&site, 20, &USUAL));
    at_rack.ok(&format!("enlist accept {} --name e --role edge", mac(10)));
    at_rack.ok(&format!(
        "enlist accept {} --name c --role compute",
        mac(20)
    ));
    let refused = at_rack.fails("node deploy c --yes");
    assert_contains(&refused, "nic.storage has no address yet");
    at_rack.ok("node deploy e --yes");
    let config = network_config(&edge);
    let bridge = &config["bridges"]["br0"];
    assert_eq!(
        (&bridge["dhcp4"], &bridge["interfaces"]),
        (&json!(true), &json!(["bond0"]))
    );
    assert_eq!(bridge["macaddress"], mac(10).to_string());
    assert_eq!(
        config["bonds"]["bond0"]["interfaces"],
        json!(["bootnic", "nic0"])
    );

    site.uplink.mend().unwrap();
    site.wait_for_state(mac(10), State::Deploying);
    assert_eq!(site.node("c").nic["storage"].ip, "198.18.4.2".parse().ok());
    site.ctl().ok("node deploy c --yes");
}

#[test]
fn a_profiles_network_config_replaces_rackds_own() {
    let site = site(Site::single(), "");
    let own = "[profile.own]\nimage = 'live'\nboot = 'always'\ncloud_init = 'u.yaml'\n\
               network_config = 'net.j2'\n";
    let file =
        format!("{SUBNET}{SUBNETS}{ROLES}{own}").replace("profile = \"p\"", "profile = 'own'");
    for (text, told) in [
        ("ethernets: {}", "has no version"),
        (
            "version: 2\nx: { macaddress: {{ node.mac }} }",
            "as a number",
        ),
        ("version: 2\nmacaddress: 52:54:00:00:04:00", "as a number"),
        ("version: 2\n\tx: 1", "invalid YAML"),
        ("version: {{ secrets.key }}", "undefined"),
        (&format!("version: 2\n#{}", "x".repeat(40_000)), "32 KiB"),
    ] {
        site.write("net.j2", text);
        site.write("site.toml", &file);
        assert_contains(&site.ctl().fails("check site.toml"), told);
    }
    site.write("site.toml", file.replace("cloud_init = 'u.yaml'", ""));
    assert_contains(
        &site.ctl().fails("check site.toml"),
        "only cloud-init reads",
    );

    site.write(
        "net.j2",
        r#"{"version": 2, "fast": {{ node.nic.boot.macs | tojson }}}"#,
    );
    site.apply(&file.replace("[role.compute]\nprofile = 'own'", "[role.compute]"));
    let client = enlisted(&site, 10, &USUAL);
    site.wait_for_state(mac(10), State::New);
    (site.ctl()).ok(&format!(
        "enlist accept {} --name e --role compute",
        mac(10)
    ));
    let unfit = site.ctl().fails("node deploy e --profile own --yes");
    assert_contains(&unfit, "net.j2 cannot be rendered");
    site.ctl().ok("node set e --role edge");
    site.ctl().ok("node deploy e --yes");
    let wanted = json!({ "version": 2, "fast": [mac(10), mac(11)] });
    assert_eq!(network_config(&client), wanted);
    let booted = client.boot(Pxe::Bios);
    let packed = booted.argument("network-config=");
    let plain = base64::Engine::decode(&super::STANDARD, packed).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&plain).unwrap(), wanted);
    let vendor_data = format!("{}vendor-data", booted.argument("ds=nocloud-net;s="));
    assert!(
        !client
            .get(&vendor_data)
            .ok()
            .text()
            .contains("rackd-network")
    );
}
