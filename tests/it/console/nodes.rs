//! The list of nodes, and what an operator does from it.

use super::{CONFIRM, ROW, assert_clean, console, go, ready, site_with, waiting};
use crate::harness::{Site, browser::key, inventory, mac, wait_until};
use rackd_model::State;
use rackd_protocol::api::AuditEntry;
use serde_json::{Value, json};

const SEARCH: &str = "input[type=search]";

#[test]
fn an_operator_accepts_edits_and_deploys_while_the_list_follows() {
    let site = site_with(Site::split(), "");
    let browser = console(&site, "operator");
    let first = waiting(&site, 1);
    browser.click(".waiting li button", "Accept");
    site.wait_for_state(mac(1), State::Ready);
    browser.count(".waiting li", 0);
    let entries: Vec<AuditEntry> = site.ctl().json("audit --kind node.accepted");
    assert_eq!(entries[0].actor, "token operator");

    // What happens elsewhere shows by itself.
    go(&browser, "nodes");
    site.ctl().ok(&format!("node set {} --name db-1", mac(1)));
    browser.see(ROW, "db-1");
    let _others = [2, 3, 4].map(|number| waiting(&site, number));
    browser.count(ROW, 4);
    site.ctl().ok(&format!("node delete {} --yes", mac(4)));
    browser.count(ROW, 3);
    browser.fill(SEARCH, "5254.0000.0003");
    browser.count(ROW, 1);
    browser.see(ROW, "node-525400000003");
    browser.fill(SEARCH, "");

    // An action takes only those of the selection that it fits.
    browser.count(ROW, 3);
    browser.click(".head [type=checkbox]", "");
    browser.click(".bulk button", "Accept 2");
    site.wait_for_state(mac(3), State::Ready);
    browser.click(".bulk button", "Edit");
    browser.fill("dialog [name=role]", "worker");
    browser.fill("dialog [name=add_tags]", "row=7, gpu");
    browser.click(CONFIRM, "");
    browser.count("dialog", 0);
    for number in 1..=3 {
        let node = site.node(mac(number));
        assert_eq!(node.role.unwrap().as_str(), "worker");
        assert_eq!(Vec::from_iter(node.tags), ["gpu", "row=7"]);
    }

    // Filtering drops what it hides from the selection.
    browser.fill(SEARCH, "db-1");
    browser.see(".bulk", "1 selected");
    browser.click(".bulk button", "Deploy");
    browser.click("dialog option", "disk");
    browser.see("dialog .losses", "DISK-52-54-00-00-00-01");
    browser.see(&format!("{CONFIRM}:disabled"), "Destroy");

    // The disk is swapped while the operator reads.
    let mut swapped = inventory(mac(1));
    swapped.disks[0].serial = Some("PRECIOUS".to_owned());
    first.enlist_as(swapped.clone()).ok();
    wait_until("the new disk to be known", || {
        site.node("db-1").inventory.as_deref() == Some(&swapped)
    });
    browser.fill("dialog [name=agreed]", "db-1");
    browser.click(CONFIRM, "Destroy");
    browser.see("dialog [role=alert]", "has changed since it was shown");
    browser.see("dialog .losses", "PRECIOUS");
    browser.see(&format!("{CONFIRM}:disabled"), "Destroy");
    assert_eq!(site.node("db-1").state, State::Ready);
    browser.fill("dialog [name=agreed]", "db-1");
    browser.click(CONFIRM, "Destroy");
    browser.see(ROW, "deploying");
    assert!(site.node("db-1").grant.unwrap().destroys[0].contains("PRECIOUS"));
    assert_eq!(site.node(mac(2)).state, State::Ready);

    // An abort holds only once the rack knows.
    site.rack.stop().unwrap();
    browser.click(".bulk button", "Abort");
    browser.click(CONFIRM, "Abort");
    browser.see(".toast", "dc0 is away, and goes on");
    assert_clean(&browser);
}

#[test]
fn the_keyboard_does_it_all_and_the_list_outlives_a_restore() {
    let site = site_with(Site::split(), "");
    let _machines = (ready(&site, 1, "a"), waiting(&site, 2), waiting(&site, 3));
    let browser = console(&site, "admin");
    browser.press("?");
    browser.see("dialog", "Keyboard");
    browser.press(key::ESCAPE);
    browser.count("dialog", 0);
    browser.press("t");
    browser.see("html[data-theme=light]", "");
    let ground = || browser.run("return getComputedStyle(document.body).backgroundColor");
    let light = ground();
    browser.press("t");
    assert_ne!(ground(), light);

    browser.press("gn");
    browser.count(ROW, 3);
    browser.press("jja");
    site.wait_for_state(mac(2), State::Ready);
    assert_eq!(site.node(mac(3)).state, State::New);
    site.ctl().ok("backup before.backup --unencrypted");

    browser.press(&format!("/0003{}", key::DOWN));
    browser.count(ROW, 1);
    browser.press(&format!("x{}", key::TAB));
    browser.see(".bulk button:focus", "Accept");
    browser.press(key::TAB);
    browser.see(".bulk button:focus", "Reject");
    browser.press(key::ENTER);
    browser.see(&format!("{CONFIRM}:enabled"), "Reject");
    browser.see("dialog button:focus", "Cancel");
    browser.press(&format!("{}{}", key::TAB, key::ENTER));
    site.wait_for_state(mac(3), State::Rejected);
    browser.count("dialog", 0);
    browser.see(ROW, "rejected");
    browser.press(&format!("j{}", key::ENTER));
    browser.see("h1", "node-525400000003");

    // The region goes away, and comes back from before a node was declared.
    browser.press("gn");
    site.ctl()
        .ok(&format!("enlist add --mac {} --name later", mac(9)));
    browser.see(ROW, "later");
    site.rack.stop().unwrap();
    site.region.stop().unwrap();
    browser.see(".offline", "does not answer");
    site.region.start().unwrap();
    site.restore("before.backup");
    browser.see("main", "was revoked");
    browser.fill("#token", &super::token(&site, "--role operator"));
    browser.click("button", "Sign in");
    browser.count(ROW, 3);
    browser.count(".offline", 0);
    assert_clean(&browser);
}

#[test]
fn ten_thousand_nodes_make_few_rows_and_a_change_fetches_one() {
    let site = Site::split_stopped();
    site.region.start().unwrap();
    let node = |n| json!({ "name": format!("n{n}"), "spec": { "mac": mac(n) } });
    let nodes: Vec<Value> = (1..=10_000).map(node).collect();
    // Each is one revision, and some pages end within one.
    for some in nodes.chunks(1250) {
        let body = json!({ "nodes": some }).to_string();
        site.api("POST", "/v1/actions/declare", body.as_bytes())
            .ok();
    }
    let browser = console(&site, "operator");
    go(&browser, "nodes");
    browser.see("[role=grid][aria-rowcount='10001']", "");
    browser.press(&format!("j{}", key::END));
    browser.see(ROW, "n10000");
    assert!(browser.texts(ROW).len() < 50);

    browser.run("performance.clearResourceTimings()");
    site.ctl().ok("node set n10000 --role changed");
    browser.see(ROW, "changed");
    let script = "return performance.getEntriesByType('resource')
        .reduce((sum, it) => sum + it.decodedBodySize, 0)";
    let fetched = browser.run(script).as_u64().unwrap();
    assert!((1..10_000).contains(&fetched), "{fetched} bytes");

    browser.fill(SEARCH, "n999");
    browser.count(ROW, 11);
    browser.click(".head [type=checkbox]", "");
    browser.click(".bulk button", "Delete");
    browser.see("dialog .losses", "n9999");
    browser.fill("dialog [name=agreed]", "11");
    browser.click(CONFIRM, "Delete");
    browser.see(".empty", "No node matches");
    browser.click("button", "Clear");
    browser.see("[role=grid][aria-rowcount='9990']", "");
    assert_clean(&browser);
}

#[test]
fn a_dialog_that_was_open_during_another_change_does_nothing() {
    let site = site_with(Site::single(), "");
    let _machine = ready(&site, 1, "web");
    let browser = console(&site, "operator");
    go(&browser, &format!("nodes/{}", mac(1)));
    let refused = |meanwhile: &str| {
        site.ctl().ok(meanwhile);
        browser.click(CONFIRM, "");
        browser.see("dialog [role=alert]", "has changed since it was shown");
        browser.click("dialog button", "Cancel");
    };
    browser.click("button", "Edit");
    browser.fill("dialog [name=zone]", "a");
    refused("node set web --name db --role db");
    assert_eq!(site.node(mac(1)).name.as_str(), "db");

    site.ctl().ok("node deploy db --profile disk --yes");
    browser.click("button", "Abort");
    browser.see("dialog", "stops the job");
    refused("node abort db");
}
