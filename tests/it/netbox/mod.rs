//! Paging, failures, owners and races, against a stand-in. `long::netbox` has the real one.

pub mod fake;

use crate::harness::{
    SUBNET, Site, assert_contains, mac,
    stand_in::{Said, StandIn, ok, status},
};
use fake::{ADDRESSES, DEVICES, Fake, INTERFACES, TOKEN, said};
use rackd_model::State;
use rackd_protocol::api::{NetBoxAddress, NetBoxPlan, NodeView};
use serde_json::{Value, json};

/// With devices called a, b, c and so on.
fn site_with(devices: u8) -> (Site, Fake) {
    let site = Site::split().ready();
    let netbox = Fake::new(&site);
    for number in 1..=devices {
        netbox.device(&char::from(b'a' + number - 1).to_string(), number.into());
    }
    site.apply(&format!("{SUBNET}{}", netbox.table("site=dc0")));
    (site, netbox)
}

pub fn names(site: &Site) -> String {
    let nodes: Vec<NodeView> = site.ctl().json("node list");
    Vec::from_iter(nodes.iter().map(|it| it.name.as_str())).join(" ")
}

#[test]
fn every_page_is_read_from_the_sites_own_url_though_the_list_shifts() {
    let (site, netbox) = site_with(5);
    let elsewhere = StandIn::http(&site.region.host, |_| ok(Value::Null));
    netbox.objects().next = format!("{}/api/dcim/devices/?offset=2", elsewhere.url);
    let ctl = site.ctl();
    assert_contains(&ctl.ok("netbox sync --dry-run"), "5 to add");
    ctl.run("netbox sync").expect(2);
    assert_eq!(names(&site), "");
    ctl.ok("netbox sync --yes");
    assert_eq!(names(&site), "a b c d e");
    assert_contains(&ctl.ok("netbox sync"), "No changes");

    // With offsets, c would slip onto the page that has been read.
    netbox.intercept(|asked, all| {
        let answer = all.answer(asked);
        if asked.path.contains("/devices/") && asked.path.contains("id__gt=0") {
            all.of(DEVICES).retain(|it| it["name"] != "a");
        }
        Some(answer)
    });
    assert_contains(&ctl.ok("netbox sync --prune --yes"), "No changes");
    assert_contains(&ctl.ok("netbox sync --yes"), "kept: node a; --prune");
    assert_contains(&ctl.ok("netbox sync --prune --yes"), "- node a");
    assert_eq!(names(&site), "b c d e");

    let moved = format!("302 Found\r\nLocation: {}/api/", elsewhere.url);
    netbox.intercept(move |_, _| Some(status(&moved)));
    assert_contains(&ctl.fails("netbox sync --yes"), "no redirect is followed");
    assert!(elsewhere.take().is_empty());
}

#[test]
fn a_list_that_changes_between_its_count_and_its_page_is_read_whole() {
    let (site, netbox) = site_with(5);
    netbox.intercept(|asked, all| {
        let mut answer = all.answer(asked);
        if asked.path.contains("/devices/") && asked.path.contains("id__gt=0") {
            answer.1["count"] = json!(1);
        }
        Some(answer)
    });
    site.ctl().ok("netbox sync --yes");
    assert_eq!(names(&site), "a b c d e");

    let mut emptied = Some(ok(json!({ "count": 1, "results": [] })));
    netbox.intercept(move |asked, _| emptied.take_if(|_| asked.path.contains("/devices/")));
    assert_contains(&site.ctl().ok("netbox sync --prune --yes"), "No changes");
}

#[test]
fn a_failed_or_empty_reply_removes_no_node_and_the_site_boots_without_netbox() {
    let (site, netbox) = site_with(3);
    let ctl = site.ctl();
    ctl.ok("netbox sync --yes");
    let before = ctl.ok("export");
    let list = |count: u8, results: Value| ok(json!({ "count": count, "results": results }));
    #[rustfmt::skip]
    let cases: [(&str, Said, i32, &str); 9] = [
        ("/devices/", list(0, json!([])), 0, "an empty list removes nothing"),
        ("/interfaces/", list(0, json!([])), 0, "left out: a: it has no enabled interface"),
        ("/devices/", list(3, json!([])), 1, "does not match its count"),
        ("/devices/", ok(json!({})), 1, "is not NetBox's"),
        ("/interfaces/", list(9, json!([{ "id": 3 }])), 1, "out of order"),
        ("id__gt=5&", status("502 Bad Gateway"), 1, "answered 502"),
        ("/virtual-machines/", status("500 Oops"), 1, "answered 500"),
        ("/ip-addresses/", said("403 Forbidden", json!({ "detail": "no leave" })), 1, "no leave"),
        ("/devices/", ("400 Bad".to_owned(), json!("another server's words")), 1, "dcim/devices; check url"),
    ];
    for (part, answer, code, words) in cases {
        netbox.intercept(move |asked, _| asked.path.contains(part).then(|| answer.clone()));
        let outcome = ctl.run("netbox sync --prune --yes").expect(code);
        assert_contains(&(outcome.stdout + &outcome.stderr), words);
        assert_eq!(ctl.ok("export"), before, "{words}");
    }

    drop(netbox);
    assert_contains(
        &ctl.fails("netbox sync --prune --yes"),
        "cannot reach NetBox",
    );
    site.region.stop().unwrap();
    site.region.start().unwrap();
    let machine = site.client(mac(2));
    machine.lease();
    machine.enlist();
    let node = site.wait_for_state("b", State::Ready);
    assert_eq!(node.ip.unwrap().to_string(), "198.19.0.12");
}

#[test]
fn a_sync_leaves_other_owners_nodes_and_those_in_use_alone() {
    let (site, netbox) = site_with(5);
    let ctl = site.ctl();
    let table = netbox.table("site=dc0");
    site.apply(&format!(
        "{SUBNET}{table}[node.own]\nmac = '{}'\n[node.e]\nmac = '{}'",
        mac(1),
        mac(9)
    ));
    ctl.ok(&format!("enlist add --mac {} --name by-hand", mac(2)));
    let shown = ctl.ok("netbox sync --prune --yes");
    assert_contains(&shown, "a: node own belongs to the site file");
    assert_contains(&shown, "b: node by-hand was not declared from this machine");
    assert_contains(&shown, "e: the name e belongs to another machine");
    assert_eq!(names(&site), "by-hand c d e own");
    ctl.ok("netbox sync --take-over --yes");
    ctl.ok("apply site.toml --prune --yes");
    assert_eq!(names(&site), "b c d e own");
    assert_eq!(
        (site.node("own").ip, site.node("e").macs[0]),
        (None, mac(9))
    );

    ctl.ok("node adopt c --yes");
    ctl.ok("node set d --zone east");
    let edit = |kind: &str, at: usize, key: &str, value: Value| {
        std::mem::replace(&mut netbox.objects().of(kind)[at][key], value)
    };
    for (kind, key, value, what) in [
        (DEVICES, "name", json!("x"), "name"),
        (INTERFACES, "mac_address", json!(mac(7)), "boot NIC"),
        (ADDRESSES, "address", json!("198.19.0.77/24"), "address"),
    ] {
        let old = edit(kind, 2, key, value);
        let shown = ctl.ok("netbox sync --yes");
        assert_contains(
            &shown,
            &format!("c is protected, and this would change its {what}"),
        );
        assert_contains(&shown, "No changes");
        edit(kind, 2, key, old);
    }

    // An idle node follows its machine, but only as far as the plan showed.
    edit(DEVICES, 3, "name", json!("renamed"));
    let seen: NetBoxPlan = ctl.json("netbox sync --dry-run");
    edit(INTERFACES, 3, "mac_address", json!(mac(8)));
    let apply = |plan: &NetBoxPlan| format!("netbox sync --yes --if-plan {}", plan.id);
    assert_contains(&ctl.fails(&apply(&seen)), "has changed since that plan");
    let id = site.node("d").id;
    ctl.ok(&apply(&ctl.json("netbox sync --dry-run")));
    let node = site.node("renamed");
    assert_eq!((node.id, node.macs[0]), (id, mac(8)));
    assert_eq!(node.zone.unwrap().as_str(), "east");

    // A mistake in one machine changes none.
    edit(DEVICES, 1, "name", json!("z"));
    edit(ADDRESSES, 3, "address", json!("198.19.0.13/24"));
    assert_contains(&ctl.fails("netbox sync --yes"), "duplicate address: node c");
    assert_eq!(names(&site), "b c e own renamed");

    netbox.objects().of(DEVICES).truncate(1);
    assert_contains(
        &ctl.ok("netbox sync --prune --yes"),
        "kept: node c; none is removed",
    );
    assert_eq!(names(&site), "c e own");
}

#[test]
fn the_filter_the_token_and_the_certificate_are_checked() {
    let (site, mut netbox) = site_with(1);
    let ctl = site.ctl();
    site.apply(&format!("{SUBNET}{}", netbox.table("site=dc0&rol=server")));
    assert_contains(&ctl.fails("netbox sync --yes"), "NetBox ignores rol");
    site.write("bad.toml", netbox.table("site=dc0&limit=1"));
    assert_contains(&ctl.fails("check bad.toml"), "a filter cannot have limit");
    let pasted = netbox
        .table("a=1")
        .replace("'netbox'", &format!("'{TOKEN}'"));
    site.write("bad.toml", pasted);
    let refusal = ctl.fails("check bad.toml");
    assert!(
        refusal.contains("not its name") && !refusal.contains(TOKEN),
        "{refusal}"
    );
    assert_contains(&ctl.fails("secret remove netbox --yes"), "[netbox] needs");

    site.write("ca.pem", netbox.server.certify("127.0.0.1"));
    netbox.server.url = netbox.server.url.replace("http:", "https:");
    netbox.server.take();
    let file = format!("{SUBNET}{}", netbox.table("site=dc0"));
    site.apply(&file);
    assert_contains(&ctl.fails("netbox sync --yes"), "certificate");
    assert!(netbox.server.take().is_empty());
    site.apply(&format!("{file}ca = 'ca.pem'"));
    ctl.with_input("secret set netbox", "wrong").expect(0);
    assert_contains(&ctl.fails("netbox sync --yes"), "Invalid v1 token");
    ctl.with_input("secret set netbox", &format!("Token {TOKEN}"))
        .expect(0);
    ctl.ok("netbox sync --yes");
    assert_eq!(names(&site), "a");

    site.write("ca.pem", netbox.server.certify("127.0.0.1"));
    assert_contains(&ctl.ok("plan site.toml"), "netbox.ca");
    site.write("site.toml", SUBNET);
    assert_contains(&ctl.ok("plan site.toml"), "and kept: [netbox]");
}

#[test]
fn an_address_is_recorded_once_whatever_is_lost_and_whoever_races() {
    let (site, netbox) = site_with(0);
    let ctl = site.ctl();
    let allocate = |name: &str| format!("netbox allocate {name} --subnet admin");
    let ip = |name: &str| ctl.ok(&allocate(name)).trim().to_owned();
    let count = || netbox.objects().of(ADDRESSES).len();
    // The first address is the rack's, and NetBox does not know of the second.
    ctl.ok(&format!(
        "enlist add --mac {} --name n --ip 198.19.0.2",
        mac(1)
    ));

    netbox.intercept(|asked, all| {
        let answer = all.answer(asked);
        Some(if asked.method == "POST" {
            status("504 Timeout")
        } else {
            answer
        })
    });
    assert_contains(&ctl.fails(&allocate("a")), "answered 504");
    assert_eq!((&*ip("a"), count()), ("198.19.0.3", 1));

    // Just before each request, a stranger records its address, and another process its name.
    let race = |rival: Value| {
        let mut rival = Some(rival);
        netbox.intercept(move |asked, all| {
            if let Some(rival) = rival.take_if(|_| asked.method == "POST") {
                all.add(ADDRESSES, rival);
            }
            None
        });
    };
    race(json!({ "address": "198.19.0.4/24" }));
    assert_eq!((&*ip("b"), count()), ("198.19.0.5", 3));
    race(json!({ "address": "198.19.0.9/24", "description": "rackd: c" }));
    assert_eq!((&*ip("c"), count()), ("198.19.0.9", 4));

    ctl.ok("node set n --ip 198.19.0.3");
    let release = "netbox release a --subnet admin";
    assert_contains(&ctl.fails(release), "in use by node n");
    ctl.ok("node delete n --yes");
    assert_contains(&ctl.ok(release), "Released 198.19.0.3");
    assert_eq!(ctl.ok(release), "");
    let left: Vec<NetBoxAddress> = ctl.json("netbox addresses");
    assert_eq!(
        Vec::from_iter(left.iter().map(|it| it.name.as_str())),
        ["b", "c"]
    );

    // A sync that cannot record its address declares nothing.
    netbox.device("new", 2);
    netbox.objects().of(ADDRESSES).pop();
    netbox.intercept(|asked, _| (asked.method == "POST").then(|| status("503 Away")));
    assert_contains(
        &ctl.fails("netbox sync --allocate admin --yes"),
        "no node was changed",
    );
    assert_eq!(names(&site), "");
}
