//! A token with a tag changes the nodes with that tag, and nothing else.

use super::{Caller, token};
use crate::harness::{SUBNET, Site, assert_contains, images, mac};
use rackd_model::{Arch, State};
use rackd_protocol::api::{AuditEntry, Changed, NodeView};
use serde_json::{Value, json};
use std::collections::BTreeSet;

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmwQ3dDNfRaMlWkXs1FsqPSYRTgSrVFKBlZsXkT ops";

/// With the ready nodes `mine`, which has the token's tag, and `another`.
fn scene() -> (Site, Caller, String) {
    let site = Site::split().ready();
    images::put(
        &site,
        &images::fake_system(&site, "debian-live", Arch::Amd64),
    );
    site.apply(&format!(
        "{SUBNET}[profile.p]\nimage = 'live'\nboot = 'always'"
    ));
    for (number, name) in [(1, "mine"), (2, "another")] {
        let machine = site.client(mac(number));
        machine.lease();
        machine.enlist();
        site.wait_for_state(machine.mac, State::New);
        let accept = format!("enlist accept {} --name {name}", machine.mac);
        site.ctl().ok(&accept);
    }
    site.ctl().ok("node set mine --tag team=a");
    let (caller, token) = (
        Caller::new(&site, 50),
        token(&site, "--role operator --tag team=a"),
    );
    (site, caller, token)
}

fn entries(site: &Site) -> usize {
    let mut all: Vec<AuditEntry> = site.ctl().json("audit");
    // What came of an order for power follows later, on the rack's word.
    all.retain(|entry| entry.via.is_none());
    all.len()
}

#[test]
fn each_route_checks_the_tag_or_refuses_the_token() {
    let (site, caller, token) = scene();
    // In an order in which each succeeds.
    let calls = [
        ("set", json!({ "profile": "p" })),
        ("allocate", json!({ "owner": "a" })),
        ("deploy", json!({ "owner": "a" })),
        ("abort", json!({})),
        ("release", json!({})),
        ("inspect", json!({})),
        ("abort", json!({})),
        ("overrule", json!({})),
        ("power", json!({ "action": "on" })),
        ("compose", json!({})),
        ("decompose", json!({})),
        ("rescue", json!({ "ssh_keys": [KEY] })),
        ("rescue", json!({ "exit": true })),
        ("adopt", json!({})),
        ("set", json!({ "protected": false })),
        ("release", json!({})),
        ("delete", json!({})),
    ];
    let route_of = |action: &str| format!("POST /v1/actions/{action}");
    let mut tried = BTreeSet::from_iter(calls.iter().map(|(action, _)| route_of(action)));
    tried.insert("GET /v1/nodes/{node}/logs".to_owned());
    for (node, status) in [("mine", 200), ("another", 403)] {
        let answer = caller.call(&token, &format!("GET /v1/nodes/{node}/logs"), "");
        assert_eq!(answer.status, status);
    }
    let before = entries(&site);
    for (route, operation) in crate::api::operations() {
        let checks = operation["x-checks-tag"] == true;
        // The stories in `serial` try those.
        let called = tried.contains(&route) || operation["tags"][0] == "serial";
        assert_eq!(checks, called, "give {route} a call");
        if !checks && operation["security"][0]["token"][0] != "viewer" {
            let answer = caller.call(&token, &route.replace(['{', '}'], ""), "");
            assert_eq!(answer.status, 403, "{route}: {}", answer.text());
        }
    }
    let call = |action: &str, body: &Value, nodes: &[&str]| {
        let mut body = body.clone();
        body["nodes"] = json!(nodes);
        caller.call(&token, &route_of(action), &body.to_string())
    };
    for (action, body) in &calls {
        let answer = call(action, body, &["mine", "another"]);
        assert_eq!(answer.status, 403, "{action}: {}", answer.text());
        assert_contains(&answer.text(), "another lacks it");
    }
    assert_eq!(entries(&site), before);
    for (action, body) in &calls {
        if *action == "delete" {
            site.ctl().ok("node set mine --unset old_ips");
        }
        let answer = call(action, body, &["mine"]);
        assert_eq!(answer.status, 200, "{action}: {}", answer.text());
    }
}

#[test]
fn it_cannot_widen_itself_and_allocates_only_its_own() {
    let (site, caller, token) = scene();
    for (key, value) in [
        ("add_tags", json!(["team=b"])),
        ("remove_tags", json!(["team=a"])),
        ("name", json!("control-1")),
        ("role", json!("control")),
        ("rack", json!("dc0")),
        ("ip", json!("198.19.0.9")),
        ("identity", json!("mac")),
        ("forget_hardware", json!(true)),
        ("unset", json!(["old_ips"])),
    ] {
        let body = json!({ "nodes": ["mine"], key: value }).to_string();
        let answer = caller.call(&token, "POST /v1/actions/set", &body);
        assert_eq!(answer.status, 403, "{key}: {}", answer.text());
    }
    let allocate = || caller.call(&token, "POST /v1/actions/allocate", r#"{"owner": "a"}"#);
    let taken: Changed<Vec<NodeView>> = allocate().ok().json();
    assert_eq!(taken.result[0].name.as_str(), "mine");
    assert_eq!(allocate().status, 409);
    caller.call(&token, "GET /v1/nodes/another", "").ok();

    let ctl = site.ctl();
    assert_contains(&ctl.ok("token list"), "team=a");
    for flags in ["--role admin --tag a", "--role viewer --tag a"] {
        let refused = ctl.fails(&format!("token create {flags}"));
        assert_contains(&refused, "needs the role operator");
    }
    assert_contains(
        &ctl.fails("token create --role operator --tag a,b"),
        "not a tag",
    );
}
