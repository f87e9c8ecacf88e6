//! The webhook, and through it what holds for every driver.

use super::{assert_never_shown, done, fails, node, reports, set_secret};
use crate::harness::{
    SUBNET, Site, assert_contains, mac,
    stand_in::{Asked, StandIn, ok},
    wait_until,
};
use rackd_protocol::api::{Power, PowerFault};
use serde_json::{Value, json};
use std::{
    collections::HashSet,
    process::Stdio,
    sync::{Arc, Mutex, RwLock},
};

const TOKEN: &str = "open-sesame";

/// It answers nothing while `gate` is held for writing.
fn hook(site: &Site, gate: Arc<RwLock<()>>) -> StandIn {
    let on = Mutex::new(HashSet::new());
    set_secret(site, "hook", TOKEN);
    StandIn::http(&site.rack.host, move |asked| {
        drop(gate.read());
        let given = asked.header("authorization").unwrap();
        if given != format!("Bearer {TOKEN}") {
            let echo = json!({ "error": format!("{given} is no good") });
            return ("403 Forbidden".to_owned(), echo);
        }
        let (body, mut on) = (asked.json(), on.lock().unwrap());
        let node = body["node"].to_string();
        match body["action"].as_str().unwrap() {
            "on" => drop(on.insert(node.clone())),
            "off" => drop(on.remove(&node)),
            _ => {}
        }
        ok(json!({ "power": if on.contains(&node) { "on" } else { "off" } }))
    })
}

fn hooked(server: &StandIn, number: u16) -> String {
    let url = &server.url;
    let keys = format!("driver = 'webhook', address = '{url}/pdu', token = {{ secret = 'hook' }}");
    node(&format!("n{number:02}"), number, &keys)
}

fn changes(asked: Vec<Asked>) -> Vec<Value> {
    let actions = asked.into_iter().map(|it| it.json()["action"].clone());
    actions.filter(|action| action != "status").collect()
}

#[test]
fn cutting_the_power_of_a_protected_node_takes_its_name_and_a_yes() {
    let site = Site::single();
    let server = hook(&site, Arc::default());
    let nodes = hooked(&server, 1) + &hooked(&server, 2);
    site.apply(&format!("{SUBNET}{nodes}\nprotected = true"));
    let ctl = site.ctl();
    ctl.ok("node power on --all");
    server.take();
    assert_contains(&ctl.run("node power off --all").expect(0).stderr, "n02");
    assert!(server.take().iter().all(|it| it.json()["node"] == "n01"));
    for verb in ["off", "cycle"] {
        let refusal = ctl.run(&format!("node power {verb} n02")).expect(2);
        assert_contains(&refusal.stderr, "--yes");
    }
    assert!(server.take().is_empty());
    ctl.ok("node power off n02 --yes");
    assert_eq!(changes(server.take()), ["off"]);
}

#[test]
fn each_node_succeeds_or_fails_by_itself() {
    let site = Site::single();
    let server = hook(&site, Arc::default());
    let many: String = (1..=70).map(|number| hooked(&server, number)).collect();
    let keyless = "driver = 'webhook', address = 'http://127.0.0.1:9', token = { secret = 'x' }";
    let others = node("hand", 98, "driver = 'manual'") + &node("keyless", 99, keyless);
    site.apply(&format!(
        "{SUBNET}{many}{others}[node.bare]\nmac = '{}'",
        mac(97)
    ));
    let warning = "node keyless cannot be powered until secret x exists";
    assert_contains(&site.ctl().ok("plan site.toml"), warning);

    done(&site, "power on n01 --network");
    let asked = server.take();
    let first = json!({ "action": "status", "node": "n01", "mac": mac(1) });
    assert_eq!((&*asked[0].path, asked[0].json()), ("/pdu", first));
    assert_eq!(changes(asked), ["network", "on"]);

    let all = reports(&site, "power on --all");
    assert_eq!(all.iter().filter(|it| it.power == Power::On).count(), 70);
    assert_eq!(all.iter().filter(|it| it.changed).count(), 69);
    fails(
        &site,
        "power on bare",
        PowerFault::Unconfigured,
        "set power",
    );
    fails(
        &site,
        "power on keyless",
        PowerFault::Unconfigured,
        "secret set x",
    );
    fails(&site, "power on hand", PowerFault::Manual, "button");
    let status: Value = site.ctl().json("node power status hand");
    let unknown = json!([
        { "name": "hand", "power": "unknown", "changed": false, "error": null, "code": null }
    ]);
    assert_eq!(status, unknown);
    assert_contains(&site.ctl().fails("node power off n01 nobody"), "nobody");
    assert_eq!(done(&site, "power status n01"), (Power::On, false));

    set_secret(&site, "hook", "stale-token");
    server.take();
    fails(
        &site,
        "power off n01",
        PowerFault::Denied,
        "(secret) is no good",
    );
    assert_eq!(server.take().len(), 1, "a refused token is not tried again");
    assert_never_shown(&site, "stale-token");
}

#[test]
fn actions_on_one_node_take_turns_and_outlive_their_caller() {
    let site = Site::single();
    let gate = Arc::new(RwLock::new(()));
    let server = hook(&site, gate.clone());
    site.apply(&format!("{SUBNET}{}", hooked(&server, 1)));
    done(&site, "power on n01");
    server.take();

    let cycle = || {
        let mut command = site.ctl().command("node power cycle n01");
        command.stdout(Stdio::null()).spawn().unwrap()
    };
    let closed = gate.write().unwrap();
    let mut first = cycle();
    wait_until("the first request", || !server.take().is_empty());
    first.kill().unwrap();
    first.wait().unwrap();
    let others = [cycle(), cycle()];
    drop(closed);
    for mut other in others {
        assert!(other.wait().unwrap().success());
    }
    assert_eq!(changes(server.take()), ["off", "on"].repeat(3));
}

#[test]
fn a_rack_powers_only_its_own_nodes() {
    let site = Site::split();
    let (other, _switch) = site.add_rack("dc1", 1);
    let server = hook(&site, Arc::default());
    let far = "[subnet.far]\nrack = 'dc1'\ncidr = '198.19.1.0/24'\ndhcp = 'serve'\n";
    let (placed, adrift) = (hooked(&server, 1), hooked(&server, 2));
    site.apply(&format!("{SUBNET}{far}{placed}rack = 'dc0'\n{adrift}"));
    assert_eq!(done(&site, "power on n01"), (Power::On, true));
    fails(
        &site,
        "power on n02",
        PowerFault::Unconfigured,
        "an ip or a rack",
    );
    let refusal = site.ctl_of(&other).fails("node power on n02");
    assert_contains(&refusal, "not a node of rack dc1");
}
