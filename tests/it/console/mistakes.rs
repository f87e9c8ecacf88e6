//! A click or a key reaches only the machine that the operator meant, even while
//! another operator changes the same list.

use super::{CONFIRM, ROW, assert_clean, go, operator_in, site_with, waiting};
use crate::harness::{
    Site,
    browser::{Browser, Make, key},
    mac,
};
use rackd_model::State;
use rackd_protocol::api::AuditEntry;
use serde_json::{Value, json};

const INBOX: &str = ".waiting li";

fn name(number: u16) -> String {
    format!("node-{}", hex::encode(mac(number).0))
}

/// The MACs that the page has asked to accept since the last call, answered or not.
fn accepts_sent(browser: &Browser) -> Value {
    let script = "const sent = [...new Set(window.accepts)];
        if (window.accepts === undefined) {
            const { fetch } = window;
            window.fetch = (path, options) => {
                if (path.endsWith('/accept')) window.accepts.push(...JSON.parse(options.body).nodes);
                return fetch(path, options);
            };
        }
        window.accepts = [];
        return sent";
    browser.run(script)
}

/// Stops the page's clock meanwhile, so that clicks are as quick on a busy host.
fn at_once(browser: &Browser, act: impl FnOnce()) {
    browser.run("const now = performance.now(); performance.now = () => now");
    act();
    browser.run("delete performance.now");
}

#[test]
fn two_operators_accept_only_what_each_of_them_meant() {
    let site = site_with(Site::single(), "");
    let _machines = Vec::from_iter((1..=9).map(|number| waiting(&site, number)));
    let ann = operator_in(Make::chosen(), &site, "ann");
    let bob = operator_in(Make::Firefox, &site, "bob");
    let mut expected = Vec::new();

    // A double click, in the inbox and in the list. The next row moves up in between.
    for (browser, who, page, rows, number) in [
        (&ann, "ann", "", INBOX, 1),
        (&bob, "bob", "", INBOX, 2),
        (&ann, "ann", "nodes?state=new", ROW, 3),
        (&bob, "bob", "nodes?state=new", ROW, 4),
    ] {
        go(browser, page);
        browser.see(&format!("{rows}:first-child"), &name(number));
        accepts_sent(browser);
        browser.point_at(&format!("{rows}:first-child button"), "Accept");
        let gap = if rows == INBOX { 200 } else { 400 };
        at_once(browser, || browser.click_here(&[0, gap]));
        browser.see(&format!("{rows}:first-child"), &name(number + 1));
        assert_eq!(accepts_sent(browser), json!([mac(number)]));
        expected.push((number, who));
    }

    // Bob accepts the row that Ann points at, and the next one takes its place.
    ann.see(&format!("{ROW}:first-child"), &name(5));
    ann.point_at(&format!("{ROW}:first-child button"), "Accept");
    at_once(&ann, || {
        bob.click(&format!("{ROW}:first-child button"), "Accept");
        ann.see(&format!("{ROW}:first-child"), &name(6));
        ann.click_here(&[700]);
    });
    assert_eq!(accepts_sent(&ann), json!([]));
    // Once she has had the time to see it, she means it.
    ann.click_here(&[700]);
    site.wait_for_state(mac(6), State::Ready);
    expected.extend([(5, "bob"), (6, "ann")]);

    // Both fill in a form for one machine. The second is refused, and keeps his text.
    for (browser, typed) in [(&ann, "hers"), (&bob, "his")] {
        go(browser, &format!("nodes/{}", mac(7)));
        browser.click("button", "Accept as");
        browser.fill("dialog [name=role]", typed);
    }
    ann.press(key::ENTER);
    site.wait_for_state(mac(7), State::Ready);
    bob.press(key::ENTER);
    bob.see("dialog [role=alert]", "has changed since it was shown");
    bob.see("dialog [name=role]:focus", "");
    assert_eq!(bob.run("return document.activeElement.value"), "his");
    assert_eq!(site.node(mac(7)).role.unwrap().as_str(), "hers");
    expected.push((7, "ann"));

    // `a` asks about a row that has scrolled away, be it the cursor's or a selected one.
    let node = |n| json!({ "name": format!("z{n}"), "spec": { "mac": mac(n) } });
    let body = json!({ "nodes": Vec::from_iter((100..200).map(node)) }).to_string();
    (site.api("POST", "/v1/actions/declare", body.as_bytes())).ok();
    for (browser, who, number, select) in [(&ann, "ann", 8, ""), (&bob, "bob", 9, "x")] {
        go(browser, "nodes");
        browser.see("[role=grid][aria-rowcount='110']", "");
        browser.press(&format!("{}{select}", "j".repeat(number.into())));
        browser.see(&format!("{ROW}.cursor"), &name(number));
        // It is still drawn, just under the heading.
        let grid = "document.querySelector('[role=grid]')";
        browser.run(&format!("{grid}.scrollTop = {number} * 42"));
        accepts_sent(browser);
        browser.press("a");
        browser.see("dialog", "out of sight");
        browser.see("dialog .names", &name(number));
        assert_eq!(accepts_sent(browser), json!([]));
        browser.click(CONFIRM, "Accept");
        site.wait_for_state(mac(number), State::Ready);
        expected.push((number, who));
    }

    let entries: Vec<AuditEntry> = site.ctl().json("audit --kind node.accepted");
    let told = entries.iter().map(|it| (it.node_id, it.actor.clone()));
    let meant =
        (expected.iter()).map(|(it, who)| (Some(site.node(mac(*it)).id), format!("token {who}")));
    assert_eq!(Vec::from_iter(told), Vec::from_iter(meant));

    // An event's link follows the machine, whoever has its name now.
    site.ctl().ok(&format!("node set {} --name moved", mac(9)));
    site.ctl().ok(&format!("node set z100 --name {}", name(9)));
    go(&ann, "");
    ann.click(".activity a", &format!("{} accepted", name(9)));
    ann.see("h1", "moved");
    assert_clean(&ann);
    assert_clean(&bob);
}
