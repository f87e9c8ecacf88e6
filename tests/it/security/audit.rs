//! Every route that changes anything needs its role, and leaves an entry.

use super::{Caller, caught_up, token};
use crate::{
    harness::{
        SUBNET, Site, mac,
        stand_in::{StandIn, ok},
    },
    postgres,
};
use rackd_model::State;
use rackd_protocol::api::{AuditEntry, Page, TokenInfo};
use serde_json::{Value, json};
use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
};

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmwQ3dDNfRaMlWkXs1FsqPSYRTgSrVFKBlZsXkT ops";

/// Each route of the region's table that is no GET, like `PUT /v1/images/{name}`.
fn routes_that_may_change() -> BTreeSet<String> {
    let routes = crate::api::operations().into_keys();
    routes.filter(|route| !route.starts_with("GET ")).collect()
}

fn audit(site: &Site, flags: &str) -> Vec<AuditEntry> {
    site.ctl().json(&format!("audit {flags}"))
}

#[test]
fn every_route_that_changes_anything_says_who_called_it() {
    let site = Site::split().ready();
    site.write("name.j2", "{{ cluster.name }}");
    let netbox = crate::netbox::fake::Fake::new(&site);
    netbox.device("a", 1);
    netbox.device("from-netbox", 7);
    let table = netbox.table("site=dc0");
    let rest = "[profile.p]\nimage = 'live'\nboot = 'always'
        [cluster.c]\nroles = { x = 'x', y = 'y' }\nrender = ['name.j2']
        [node.guest]\nmac = '52:54:00:00:00:99'\nrack = 'dc0'
        power = { driver = 'libvirt', address = 'qemu+tcp://127.0.0.1/system' }";
    site.apply(&format!("{SUBNET}{table}{rest}"));
    site.add_rack("dc1", 1);
    for number in [1, 2] {
        let machine = site.client(mac(number));
        machine.lease();
        machine.enlist();
        site.wait_for_state(mac(number), State::New);
    }
    let caller = Caller::new(&site, 50);
    let roles = ["viewer", "operator", "admin"];
    let tokens = roles.map(|role| token(&site, &format!("--role {role} --name {role}")));
    token(&site, "--role viewer --name spare");
    let spare = site
        .ctl()
        .json::<Vec<TokenInfo>>("token list")
        .pop()
        .unwrap();
    let spare = spare.id.to_string();
    let get = |path| site.api("GET", path, b"").json::<Value>();
    let mut image = get("/v1/images")["items"][0].take();
    image["name"] = json!("copy");
    let mut apply = json!({ "declaration": get("/v1/site")["declaration"] });
    apply["declaration"]["site"]["domain"] = json!("lab.example");
    // The settings must not exist when their own route creates them.
    site.write("site.toml", format!("{SUBNET}{rest}"));
    site.ctl().ok("apply site.toml --prune --yes");
    let (a, none) = (json!({ "nodes": ["a"] }), Value::Null);
    let with = |key: &str, value: Value| json!({ "nodes": ["a"], key: value });
    let declare = json!({ "nodes": [{ "spec": { "mac": mac(3) } }] });
    let erase = json!({ "nodes": ["a"], "erase": "quick", "all_disks": true });
    let accept = json!({ "nodes": [mac(1)], "name": "a" });
    let address = json!({ "subnet": "admin", "name": "x" });

    // The route, what fills its path, the least role, a body, and the entry's kind.
    #[rustfmt::skip]
    let calls = [
        ("POST /v1/site/plan", "", 0, apply.clone(), ""),
        ("POST /v1/site/apply", "", 1, apply, "site.applied"),
        ("POST /v1/actions/declare", "", 1, declare, "node.declared"),
        ("POST /v1/actions/accept", "", 1, accept, "node.accepted"),
        ("POST /v1/netbox/sync", "", 1, json!({}), "node.declared"),
        ("POST /v1/netbox/write-back", "", 1, json!({ "fields": ["serial"] }), "netbox.written"),
        ("POST /v1/netbox/allocate", "", 1, address.clone(), "netbox.allocated"),
        ("POST /v1/netbox/release", "", 1, address, "netbox.released"),
        ("POST /v1/actions/reject", "", 1, json!({ "nodes": [mac(2)] }), "node.rejected"),
        ("POST /v1/actions/set", "", 1, with("profile", json!("p")), "node."),
        ("POST /v1/actions/deploy", "", 1, with("dry_run", json!(true)), ""),
        ("POST /v1/actions/deploy", "", 1, a.clone(), "node.deploying"),
        ("POST /v1/actions/abort", "", 1, a.clone(), "node.aborted"),
        ("POST /v1/actions/release", "", 1, erase, "node.released"),
        ("POST /v1/actions/abort", "", 1, a.clone(), "node.aborted"),
        ("POST /v1/actions/inspect", "", 1, a.clone(), "node.inspecting"),
        ("POST /v1/actions/abort", "", 1, a.clone(), "node.aborted"),
        ("POST /v1/actions/overrule", "", 1, a.clone(), ""),
        ("POST /v1/power/status", "", 0, a.clone(), ""),
        ("POST /v1/actions/power", "", 1, with("action", json!("on")), "node.ordered"),
        ("POST /v1/actions/compose", "", 1, a.clone(), "node.ordered"),
        ("POST /v1/actions/decompose", "", 1, a.clone(), "node.ordered"),
        ("POST /v1/nodes/{node}/console", "guest", 1, json!({}), "node.console"),
        ("POST /v1/nodes/{node}/console/exchange", "guest", 1, json!({ "session": spare }), ""),
        ("POST /v1/actions/adopt", "", 1, a.clone(), "node.adopted"),
        ("POST /v1/actions/rescue", "", 1, with("ssh_keys", json!([KEY])), "node.rescued"),
        ("POST /v1/actions/allocate", "", 1, json!({ "nodes": [mac(3)], "owner": "o" }), "node.allocated"),
        ("POST /v1/actions/release", "", 1, json!({ "nodes": [mac(3)] }), "node.released"),
        ("POST /v1/actions/delete", "", 1, json!({ "nodes": [mac(3)] }), "node.deleted"),
        ("POST /v1/clusters/{name}/advance", "c", 1, none.clone(), ""),
        ("POST /v1/clusters/{name}/down", "c", 1, json!({}), "cluster.down"),
        ("POST /v1/clusters/{name}/render", "c", 2, none.clone(), "cluster.rendered"),
        ("POST /v1/blobs", "", 1, json!("hunter2"), "file.uploaded"),
        ("PUT /v1/images/{name}", "copy", 1, image, "image.added"),
        ("DELETE /v1/images/{name}", "copy", 1, none.clone(), "image.removed"),
        ("POST /v1/racks/{name}/join-token", "dc2", 2, none.clone(), "rack.invited"),
        ("DELETE /v1/racks/{name}/join-token", "dc2", 2, none.clone(), "rack.uninvited"),
        ("DELETE /v1/racks/{name}", "dc1", 2, none.clone(), "rack.removed"),
        ("PUT /v1/secrets/{name}", "s", 2, json!({ "value": "hunter2" }), "secret.set"),
        ("DELETE /v1/secrets/{name}", "s", 2, none.clone(), "secret.removed"),
        ("POST /v1/nodes/{node}/recovery-keys", "a", 2, none.clone(), "node.recovery_keys_read"),
        ("POST /v1/tokens", "", 2, json!({ "role": "viewer" }), "token.created"),
        ("DELETE /v1/tokens/{id}", &spare, 2, none, "token.revoked"),
    ];
    let mut resources = Vec::new();
    for (kind, name, spec) in crate::api::resources::samples() {
        let (id, told) = match kind {
            "nodes" => ("{node}", "node."),
            _ => ("{name}", "site.applied"),
        };
        // Written again as it is, it changes nothing.
        let (whole, path) = (
            json!({ "name": name, "spec": spec }),
            format!("/v1/site/{kind}"),
        );
        resources.push((format!("POST {path}"), name, 1, whole.clone(), told));
        resources.push((format!("PUT {path}/{id}"), name, 1, whole, ""));
        resources.push((format!("DELETE {path}/{id}"), name, 1, Value::Null, told));
    }
    let calls =
        calls.map(|(route, part, role, body, kind)| (route.to_owned(), part, role, body, kind));
    let calls = [resources, calls.into()].concat();
    let tried: BTreeSet<String> = calls.iter().map(|call| call.0.clone()).collect();
    assert_eq!(tried, routes_that_may_change(), "give each route a call");

    let debian = site.ctl().json::<Vec<Value>>("image list");
    let mut rescue = debian.into_iter().find(|it| it["name"] == "live").unwrap();
    rescue["name"] = json!("debian-live");
    let rescue = rescue.to_string();
    site.api("PUT", "/v1/images/debian-live", rescue.as_bytes())
        .ok();

    // What came of an order for power follows later, on the rack's word.
    let direct = || {
        let page = site.api("GET", "/v1/audit?limit=1000", b"");
        let mut entries = page.json::<Page<AuditEntry>>().items;
        entries.retain(|entry| entry.via.is_none());
        entries
    };
    let mut secrets = Vec::from(tokens.clone());
    secrets.push("hunter2".to_owned());
    let operations = crate::api::operations();
    for (route, part, role, body, kind) in calls {
        assert_eq!(
            operations[&route]["security"][0]["token"][0], roles[role],
            "{route}"
        );
        let route = route
            .replace("{name}", part)
            .replace("{id}", part)
            .replace("{node}", part);
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let before = direct().len();
        let (lesser, refusal) = match role {
            0 => ("rackd_guess", 401),
            _ => (tokens[role - 1].as_str(), 403),
        };
        assert_eq!(
            caller.call(lesser, &route, &body).status,
            refusal,
            "{route}"
        );
        let answer = caller.call(&tokens[role], &route, &body);
        assert_eq!(answer.status, 200, "{route}: {}", answer.text());
        secrets.extend(answer.json::<Value>()["token"].as_str().map(String::from));
        let entries = direct();
        let (entry, added) = (&entries[0], entries.len() - before);
        assert_eq!(added, usize::from(!kind.is_empty()), "{route}");
        if !kind.is_empty() {
            assert!(entry.kind.starts_with(kind), "{route}: {entry:?}");
            assert_eq!(entry.actor, format!("token {}", roles[role]), "{route}");
        }
    }
    let shown = site.ctl().ok("audit --json");
    assert_eq!(secrets.len(), 6);
    assert!(secrets.iter().all(|secret| !shown.contains(secret)));
}

#[test]
fn the_log_is_filtered_paged_and_kept_and_machines_add_nothing() {
    check_the_log(Site::split().ready());
}

#[test]
fn what_is_done_at_a_racks_socket_is_entered_once_the_region_is_back() {
    let site = Site::split().ready();
    let on = AtomicBool::new(false);
    let pdu = StandIn::http(&site.rack.host, move |asked| {
        on.fetch_or(asked.json()["action"] == "on", Ordering::Relaxed);
        ok(json!({ "power": if on.load(Ordering::Relaxed) { "on" } else { "off" } }))
    });
    let (node, waiting) = (mac(1), site.client(mac(2)));
    site.apply(&format!(
        "{SUBNET}[node.n]\nmac = '{node}'\nrack = 'dc0'\n\
         power = {{ driver = 'webhook', address = '{}' }}",
        pdu.url
    ));
    waiting.lease();
    waiting.enlist();
    site.wait_for_state(mac(2), State::New);
    site.region.stop().unwrap();
    let at_rack = site.ctl_of(&site.rack);
    at_rack.ok(&format!("enlist accept {}", mac(2)));
    at_rack.ok("node power on n");
    site.region.start().unwrap();
    caught_up(&site);
    let entries = audit(&site, "--actor root --last 2");
    for (entry, kind) in entries.iter().zip(["node.accepted", "node.power"]) {
        let told = (&*entry.kind, &*entry.actor, entry.via.is_some());
        assert_eq!(told, (kind, "user root at rack dc0", true));
    }
}

#[test]
fn the_log_is_the_same_on_postgresql() {
    let site = Site::split_stopped();
    let (_server, url) = postgres::server(&site);
    postgres::set_database(&site.region, Some(&url));
    check_the_log(site.started().ready());
}

fn check_the_log(site: Site) {
    let ctl = site.ctl();
    ctl.ok(&format!("enlist add --mac {} --name old", mac(1)));
    ctl.ok("node set old --name new --zone b");
    crate::harness::assert_contains(&ctl.ok("audit"), "named new; zone is now b");
    ctl.ok(&format!("enlist add --mac {} --name gone", mac(2)));
    ctl.ok("node delete gone --yes");
    let all = audit(&site, "");
    let machine = site.client(mac(9));
    machine.lease();
    machine.enlist();
    caught_up(&site);
    site.region.kill().unwrap();
    site.region.start().unwrap();

    let ids = |flags: &str| -> Vec<u64> { audit(&site, flags).iter().map(|it| it.id).collect() };
    let end = all.len() as u64;
    assert_eq!(ids(""), (1..=end).collect::<Vec<_>>());
    assert_eq!(ids("--node new"), [end - 3, end - 2]);
    assert_eq!(ids("--node gone"), [end - 1, end]);
    assert_eq!(ids("--kind node.declared"), [end - 3, end - 1]);
    assert_eq!(
        ids("--kind node --actor root --since 1h --last 3"),
        [end - 2, end - 1, end]
    );
    for flags in [
        "--kind node.lost",
        "--actor ann",
        "--since 2999-01-01T00:00:00Z",
    ] {
        assert!(ids(flags).is_empty(), "{flags}");
    }
    assert_eq!(all.last().unwrap().actor, "user root");
    assert_eq!(audit(&site, "--kind rack.joined")[0].actor, "rack dc0");
    ctl.ok("backup copy --unencrypted");
    assert_eq!(audit(&site, "--kind backup")[0].actor, "user root");
    let page = site.api("GET", "/v1/audit?limit=2&cursor=4", b"");
    let page: Page<AuditEntry> = page.json();
    assert_eq!((page.items[0].id, page.next.as_deref()), (3, Some("2")));
}
