//! schemathesis, with all its checks, against a region with two racks.
//!
//! What it makes up may name any host or hypervisor, so the daemons are sealed:
//! see [`seal`]. `files/hooks.py` also turns each device's URL into a stand-in's.

use super::{Workstation, file, operations, populate, python, token};
use crate::harness::{
    Outcome, Site, assert_contains, images,
    stand_in::{StandIn, ok},
};
use rackd_lab::Daemon;
use rackd_protocol::api::TokenInfo;
use serde_json::{Value, json};
use std::{
    collections::BTreeSet,
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

/// These resources have the handlers that roles have, and `plan` is given their specs.
const ALIKE: [&str; 9] = [
    "settings",
    "subnets",
    "reservations",
    "layouts",
    "profiles",
    "steps",
    "hosts",
    "clusters",
    "webhooks",
];

/// Restarts a daemon where it finds no program to run, and none of the sockets
/// under `/run` through which this machine's resolver or libvirt would act for it.
fn seal(daemon: &Daemon) {
    let routes = daemon.host.ip("route show").unwrap();
    assert!(routes.lines().all(|it| it.starts_with("198.1")), "{routes}");
    daemon.stop().unwrap();
    let mut command = daemon.host.command("sh").unwrap();
    command
        .arg(file("sealed.sh"))
        .arg(crate::harness::programs().rackd);
    daemon.start_with(&mut command).unwrap();
}

fn run(arguments: &str) {
    let site = Site::split();
    let on = AtomicBool::new(false);
    let device = StandIn::http(&site.rack.host, move |asked| {
        let order: Value = serde_json::from_str(&asked.body).unwrap_or_default();
        if let Some(action @ ("on" | "off")) = order["action"].as_str() {
            on.store(action == "on", Ordering::Relaxed);
        }
        ok(json!({ "power": if on.load(Ordering::Relaxed) { "on" } else { "off" } }))
    });
    let netbox = crate::netbox::fake::Fake::new(&site);
    netbox.device("from-netbox", 0x20);
    populate(
        &site,
        &format!(
            "power = {{ driver = 'webhook', address = '{}' }}
        [cluster.empty]
        roles = {{ worker = 'none' }}
        [node.loan]
        mac = '52:54:00:00:00:07'
        [node.patient]
        mac = '52:54:00:00:00:08'
        rack = 'dc0'
        [node.guest]
        mac = '52:54:00:00:00:09'
        rack = 'dc0'
        power = {{ driver = 'libvirt', address = 'qemu+tcp://127.0.0.1/system' }}
        {}",
            device.url,
            netbox.table("site=dc0")
        ),
    );
    for (number, name) in [(0x21, "own-1"), (0x22, "own-2")] {
        let node = json!({ "name": name, "spec": { "mac": crate::harness::mac(number) } });
        site.api("POST", "/v1/site/nodes", node.to_string().as_bytes())
            .ok();
        let role = json!({ "name": name, "spec": {} });
        site.api("POST", "/v1/site/roles", role.to_string().as_bytes())
            .ok();
    }
    let (second, _) = site.add_rack("dc1", 1);
    for daemon in [&*site.region, &*site.rack, &second] {
        seal(daemon);
    }
    site.rack.wait_until_linked().unwrap();
    second.wait_until_linked().unwrap();
    assert_contains(
        &site.ctl().fails("node power status guest"),
        "virsh is missing",
    );

    let desk = Workstation::new(&site);
    let admin = token(&site, "--role admin");
    token(&site, "--role viewer");
    let tokens: Vec<TokenInfo> = site.ctl().json("token list");
    let answered = site.write("answered", "");
    let lab = json!({
        "device": device.url,
        "own_token": tokens[0].id,
        "spare_token": tokens[1].id,
        "blob": images::upload(&site, b"a file"),
        "answered": answered,
    });
    let mut command = desk.client.host.command(python()).unwrap();
    command
        .args([
            "-B",
            "-m",
            "schemathesis.cli",
            "--no-color",
            "--config-file",
        ])
        .arg(file("schemathesis.toml"))
        .args([
            "run",
            &format!("{}/v1/openapi.json", desk.url),
            "--checks",
            "all",
        ])
        .args([
            "--tls-verify",
            &desk.ca,
            "--header",
            &format!("Authorization: Bearer {admin}"),
        ])
        .args([
            "--exclude-path-regex",
            &format!("^/v1/site/({})", ALIKE.join("|")),
        ])
        .args(arguments.split(' '))
        .env("SCHEMATHESIS_HOOKS", file("hooks.py"))
        .env("LAB", lab.to_string())
        .current_dir(site.scratch.dir());
    println!("{}", Outcome::of(&mut command).expect(0).stdout);

    // A run in which everything was refused would pass too, and show little.
    let answered = fs::read_to_string(answered).unwrap();
    let answered: BTreeSet<_> = answered.lines().collect();
    let mut refused = operations();
    // schemathesis leaves out the route that it was given.
    refused.retain(|route, _| !answered.contains(&**route) && !route.ends_with("openapi.json"));
    refused.retain(|route, _| {
        !ALIKE
            .iter()
            .any(|it| route.contains(&format!(" /v1/site/{it}")))
    });
    assert!(
        refused.is_empty(),
        "hooks.py must steer these to a success: {:?}",
        refused.keys()
    );
    site.ctl().ok("node list");
    second.check().unwrap();
}

#[test]
fn schemathesis_finds_no_fault() {
    run("--seed 1 --phases fuzzing --max-examples 20");
}

mod long {
    #[test]
    fn schemathesis_finds_no_fault_in_any_phase() {
        super::run("--seed 2 --max-examples 40");
    }
}
