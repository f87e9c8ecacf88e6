//! The site one thing at a time, and who owns each.

use crate::harness::{SUBNET, Site, assert_contains, mac};
use rackd_model::{Origin, State};
use serde_json::{Value, json};

#[track_caller]
fn call(site: &Site, status: u16, route: &str, body: Value) -> Value {
    let (method, path) = route.split_once(' ').unwrap();
    let body = if body.is_null() {
        String::new()
    } else {
        body.to_string()
    };
    let answer = site.api(method, &format!("/v1/{path}"), body.as_bytes());
    assert_eq!(answer.status, status, "{route}: {}", answer.text());
    answer.json()
}

#[track_caller]
fn refused(site: &Site, status: u16, route: &str, body: Value, words: &str) {
    assert_contains(&call(site, status, route, body).to_string(), words);
}

/// The name and a spec of each kind, by the kind's path. None needs another.
pub fn samples() -> Vec<(&'static str, &'static str, Value)> {
    let subnet = json!({
        "racks": [], "cidr": "198.19.77.0/24", "dhcp": "off", "unknown": "ignore", "lease": "1h",
        "secure_boot": false, "dns": [], "ntp": [], "routes": [],
    });
    let host = json!({ "driver": "libvirt", "rack": "dc0", "address": "qemu+tcp://127.0.0.1/system", "networks": { "admin": "br0" } });
    let profile = json!({ "image": "live", "cmdline": "", "boot": "always", "timeout": "30m", "kexec": false });
    vec![
        ("settings", "site", json!({ "domain": "sample.example" })),
        ("subnets", "sample", subnet),
        ("reservations", "pdu", json!({ "ip": "198.19.0.77" })),
        ("layouts", "sample", json!({ "root": { "size": "8GiB" } })),
        ("profiles", "sample", profile),
        ("roles", "sample", json!({ "description": "one" })),
        ("steps", "memory", json!({ "args": ["60"] })),
        ("hosts", "sample", host),
        (
            "clusters",
            "sample",
            json!({ "roles": { "worker": { "role": "sample" } } }),
        ),
        (
            "webhooks",
            "sample",
            json!({ "url": "http://127.0.0.1:9/", "secret": { "secret": "key" } }),
        ),
        ("nodes", "sample", json!({ "mac": mac(77), "zone": "a" })),
    ]
}

#[test]
fn each_kind_is_created_read_and_deleted_by_its_id_and_version() {
    let site = Site::single().ready();
    for (kind, name, spec) in samples() {
        let (create, mut new) = (
            format!("POST site/{kind}"),
            json!({ "name": name, "spec": spec, "dry_run": true }),
        );
        call(&site, 200, &create, new.clone());
        call(&site, 404, &format!("GET site/{kind}/{name}"), Value::Null);
        new["dry_run"] = json!(false);
        let made = call(&site, 200, &create, new.clone())["result"]["resource"].take();
        refused(&site, 409, &create, new, "exists already");
        let path = format!("site/{kind}/{}", made["id"].as_str().unwrap());
        assert_eq!(call(&site, 200, &format!("GET {path}"), Value::Null), made);
        assert_eq!(made["owner"], "api");
        for (key, value) in spec
            .as_object()
            .unwrap()
            .iter()
            .filter(|it| it.0 != "roles")
        {
            assert_eq!(made["spec"][key], *value, "{kind}");
        }
        let listed = call(&site, 200, &format!("GET site/{kind}"), Value::Null);
        assert!(listed["items"].as_array().unwrap().contains(&made));
        let stale = json!({ "spec": spec, "if_version": "stale" });
        refused(
            &site,
            409,
            &format!("PUT {path}"),
            stale,
            "has changed since",
        );
        call(
            &site,
            409,
            &format!("DELETE {path}"),
            json!({ "if_version": "stale" }),
        );
        call(
            &site,
            200,
            &format!("DELETE {path}"),
            json!({ "if_version": made["version"] }),
        );
        call(&site, 404, &format!("GET {path}"), Value::Null);
    }
    site.ctl().ok("plan site.toml --prune --check");
    let secret = json!({ "value": "v", "if_version": "absent" });
    call(&site, 200, "PUT secrets/s", secret.clone());
    refused(&site, 409, "PUT secrets/s", secret, "exists already");
}

#[test]
fn a_node_keeps_its_id_and_is_checked_as_in_a_site_file() {
    let site = Site::single().ready();
    let node = |name: &str, number, ip: u8| json!({ "name": name, "spec": { "mac": mac(number), "ip": format!("198.19.0.{ip}") } });
    for number in [1, 3] {
        let machine = site.client(mac(number));
        machine.lease();
        machine.enlist();
        site.wait_for_state(mac(number), State::New);
    }
    call(&site, 200, "POST site/nodes", node("a", 1, 11));
    assert_eq!(site.node("a").state, State::Ready);
    let id =
        call(&site, 200, "POST site/nodes", node("b", 2, 12))["result"]["resource"]["id"].take();
    let put = format!("PUT site/nodes/{}", id.as_str().unwrap());
    for (status, body, words) in [
        (409, node("a", 2, 12), "node a with the MAC"),
        (409, node("b", 1, 12), "node a with the MAC"),
        (400, node("b", 2, 11), "duplicate address"),
        (400, node("b", 2, 255), "broadcast"),
        (400, node("b_", 2, 12), "is not a name"),
    ] {
        refused(&site, status, &put, body, words);
    }
    // Its MAC was mistyped, and its machine is waiting.
    call(&site, 200, &put, node("c", 3, 13));
    assert_eq!(site.node(id.as_str().unwrap()).macs, [mac(3)]);
    assert_eq!(site.ctl().json::<Vec<Value>>("node list").len(), 2);

    site.ctl().ok("node set c --protected true");
    call(&site, 200, &put, node("c", 3, 13));
    assert!(site.node("c").protected);
    refused(&site, 400, &put, node("d", 3, 13), "would rename it");
    refused(&site, 400, &put, node("c", 4, 13), "is protected");
    refused(
        &site,
        409,
        "DELETE site/nodes/c",
        Value::Null,
        "is protected",
    );

    call(
        &site,
        200,
        "POST site/layouts",
        json!({ "name": "l", "spec": {} }),
    );
    call(
        &site,
        200,
        "PUT site/nodes/a",
        json!({ "spec": { "mac": mac(1), "layout": "l" } }),
    );
    refused(
        &site,
        400,
        "DELETE site/layouts/l",
        Value::Null,
        "still needed by node a",
    );
}

#[test]
fn a_host_that_a_files_vm_needs_stays() {
    let site = Site::single().ready();
    let (kind, name, spec) = samples().into_iter().find(|it| it.0 == "hosts").unwrap();
    call(
        &site,
        200,
        &format!("POST site/{kind}"),
        json!({ "name": name, "spec": spec }),
    );
    site.apply(&format!(
        "{SUBNET}[node.vm]\nvm = {{ host = 'sample', cpus = 1, memory = '1GiB' }}"
    ));
    refused(
        &site,
        400,
        "DELETE site/hosts/sample",
        Value::Null,
        "this would break node vm",
    );
}

#[test]
fn no_owner_prunes_or_silently_takes_what_is_anothers() {
    let site = Site::single().ready();
    let ctl = site.ctl();
    refused(
        &site,
        409,
        "DELETE site/subnets/admin",
        Value::Null,
        "the site file owns subnet admin",
    );
    for (kind, name, spec) in samples() {
        call(
            &site,
            200,
            &format!("POST site/{kind}"),
            json!({ "name": name, "spec": spec }),
        );
    }
    assert!(
        !ctl.ok("plan site.toml --prune --check")
            .contains("not in the file")
    );

    site.write("all.toml", ctl.ok("export"));
    assert_contains(&ctl.ok("apply all.toml --yes"), "still the API's");
    assert_eq!(site.node("sample").owner, Origin::Api);
    let file = format!("{SUBNET}[role.sample]\n[node.sample]\nmac = '{}'", mac(77));
    site.write("site.toml", file);
    let refusal = ctl.fails("apply site.toml --yes");
    for words in [
        "site.toml:7:",
        "role sample belongs to the API",
        "node sample belongs to the API",
    ] {
        assert_contains(&refusal, words);
    }
    let plan = ctl.fails("plan site.toml --take-over --check");
    let owners = plan
        .lines()
        .filter(|it| it.starts_with('+') && it.contains("owner"));
    assert_eq!(owners.count(), 2, "{plan}");
    ctl.ok("apply site.toml --take-over --yes");
    let mut role = json!({ "spec": {} });
    refused(
        &site,
        409,
        "PUT site/roles/sample",
        role.clone(),
        "the site file owns role sample",
    );
    role["take_over"] = json!(true);
    let changes =
        call(&site, 200, "PUT site/roles/sample", role)["result"]["plan"]["changes"].take();
    assert_eq!(
        changes[0]["fields"],
        json!([{ "key": "owner", "before": "file", "after": "api" }])
    );

    site.write("site.toml", SUBNET);
    assert_contains(
        &ctl.ok("apply site.toml --prune --yes"),
        "0 to add, 0 to change, 1 to remove",
    );
}
