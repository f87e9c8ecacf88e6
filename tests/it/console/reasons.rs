//! An action that does not fit says why, and no state of a node is a dead end.

use super::{CONFIRM, ROW, assert_clean, console, go, ready, site_with};
use crate::harness::{
    Site, assert_contains, mac,
    stand_in::{StandIn, ok, status},
};
use rackd_model::State;
use rackd_protocol::api::Event;
use serde_json::{Value, json};
use std::sync::{Arc, RwLock};

#[test]
fn refusals_have_reasons_and_each_state_has_a_way_out() {
    let site = site_with(Site::single(), &format!("[node.filed]\nmac = '{}'", mac(9)));
    let _machines = (ready(&site, 1, "db"), ready(&site, 2, "web"));
    site.ctl().ok("node set web --ip 198.19.0.20");
    site.ctl().ok("node adopt db");
    let browser = console(&site, "operator");
    let refused = |label, reason| {
        browser.see(&format!("button:disabled[title*='{reason}']"), label);
    };
    let save = |verb| {
        browser.click(CONFIRM, verb);
        browser.count("dialog", 0);
    };
    let last_event = |kind: &str| {
        let events: Vec<Event> = site.ctl().json("events");
        events
            .into_iter()
            .rfind(|it| it.kind == kind)
            .unwrap()
            .message
    };

    go(&browser, "nodes/filed");
    refused("Edit", "The site file declares filed; edit [node.filed]");
    go(&browser, "nodes");
    browser.count(ROW, 3);
    browser.click(".head [type=checkbox]", "");
    browser.click(".bulk button", "Delete 1");
    browser.see("dialog .left-out", "db is protected");
    browser.see("dialog .left-out", "The site file declares filed");
    browser.click("dialog button", "Cancel");
    browser.click(".bulk button", "Why not?");
    browser.see("dialog tr", "db, filed, web: each is accepted already");
    let told = browser.texts("dialog").concat();
    assert!(
        !told.contains("rackctl") && !told.contains("node delete"),
        "{told}"
    );

    // Unprotected, released, and adopted again.
    go(&browser, "nodes/db");
    refused(
        "Release",
        "db is protected; to lift that, use Protection in Edit",
    );
    browser.click("button", "Edit");
    browser.click("dialog option", "Not protected");
    save("Save");
    browser.count("h1 .badge", 1);
    browser.click("button", "Release");
    save("Release");
    browser.see("h1", "ready");
    browser.click("button", "Adopt");
    save("Adopt");
    let db = site.node("db");
    assert_eq!((db.state, db.protected), (State::Deployed, true));

    go(&browser, "nodes/web");
    browser.see(".settings", "fixed");
    browser.click("button", "Edit");
    browser.fill("dialog [name=ip]", "");
    save("Save");
    assert!(!site.node("web").fixed_ip);

    // An erase has only been ordered, and protecting the node would stop it.
    browser.see(".activity", "ip is now not set");
    browser.click("button", "Release");
    browser.click("dialog option", "Erase quickly");
    browser.fill("dialog [name=agreed]", "web");
    save("Destroy");
    browser.see(".toast", "Ordered the erase of web");
    assert_contains(&last_event("node.released"), "web is releasing");
    refused("Deploy", "web is releasing: wait, or stop it with Abort");

    // Another operator aborts that, and deploys it.
    site.ctl().ok("node abort web");
    site.ctl().ok("node deploy web --profile disk --yes");
    browser.see("h1", "deploying");
    refused("Deploy", "web is deploying");
    browser.click("button", "Edit");
    browser.click("dialog option", "Protected");
    browser.see("dialog .losses", "its install");
    save("Stop it and protect");
    assert_eq!(site.node("web").state, State::Ready);
    assert_contains(&last_event("node.changed"), "that has been stopped");
    assert_clean(&browser);
}

#[test]
fn many_tags_many_failures_and_a_slow_bmc_leave_the_console_usable() {
    const NODES: u16 = 260;
    let site = Site::single();
    // It hangs while the test holds the lock.
    let works = Arc::new(RwLock::new(true));
    let working = works.clone();
    let switch = StandIn::http(&site.rack.host, move |_| match *working.read().unwrap() {
        true => ok(json!({ "power": "on" })),
        false => status("400 No such outlet"),
    });
    let power = format!("{{ driver = 'webhook', address = '{}' }}", switch.url);
    let site = site_with(site, &format!("[role.web]\npower = {power}"));
    let node = |n| json!({ "spec": { "mac": mac(n), "tags": [format!("t{n:03}")] } });
    let nodes: Vec<Value> = (1..=NODES).map(node).collect();
    let body = json!({ "nodes": nodes }).to_string();
    site.api("POST", "/v1/actions/declare", body.as_bytes())
        .ok();
    let browser = console(&site, "operator");

    go(&browser, "nodes");
    browser.see(".heading", "260 nodes");
    browser.see("[aria-label=Role] option", "All roles");
    browser.click(".head [type=checkbox]", "");
    browser.click(".bulk button", "Power");
    browser.click(CONFIRM, "Power on");
    browser.see(".toast.bad", "failed for 260 of 260 nodes");
    browser.count(".toast li", 3);
    browser.click(".toast button", "Show all 260");
    browser.count("dialog li", NODES.into());
    browser.click("dialog button", "Close");
    browser.click(".toast [aria-label=Close]", "");
    browser.click("[aria-label=Tag] option", "t260");
    browser.count(ROW, 1);

    let set = format!("node set {} --name web --role web --ip 198.19.0.20", mac(1));
    site.ctl().ok(&set);
    go(&browser, "nodes/web");
    browser.see(".power .badge", "on");
    let power_on = || {
        browser.click(".power button", "On");
        browser.click(CONFIRM, "Power on");
        browser.count("dialog", 0);
    };
    let mut hanging = works.write().unwrap();
    power_on();
    browser.see(".toast.busy", "Power on: web");
    *hanging = false;
    drop(hanging);
    browser.see(".toast.bad", "No such outlet");
    *works.write().unwrap() = true;
    power_on();
    browser.count(".toast:not(.good)", 0);
    assert_clean(&browser);
}

#[test]
fn deploying_warns_of_a_plane_whose_nic_the_machine_lacks() {
    let site = Site::single().ready();
    let _machine = ready(&site, 1, "web");
    site.apply(&format!(
        "{}[subnet.storage]\ncidr = '198.18.4.0/24'\ndhcp = 'off'
        [profile.p]\nimage = 'live'\nboot = 'always'
        [node.web]\nmac = '{}'\nprofile = 'p'\nnic.storage = {{ mac = '{}', ip = '198.18.4.11' }}",
        crate::harness::SUBNET,
        mac(1),
        mac(2)
    ));
    let browser = console(&site, "operator");
    go(&browser, "nodes/web");
    browser.click("button", "Deploy");
    browser.see("dialog", "which its inventory lacks");
}
