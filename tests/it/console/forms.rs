//! Forms and lists keep what the operator has put into them, in a laptop's window.

use super::{CONFIRM, ROW, assert_clean, go, operator_in, ready, site_with, waiting};
use crate::harness::{
    Site, assert_contains,
    browser::{Browser, Make, key},
    mac, wait_for,
};
use rackd_model::State;
use serde_json::{Value, json};

const LONG: &str = "a-storage-node-in-the-third-row-of-the-second-hall-number-0001";

#[test]
fn forms_and_lists_keep_their_state_in_chromium() {
    story(Make::Chromium);
}

#[test]
fn forms_and_lists_keep_their_state_in_firefox() {
    story(Make::Firefox);
}

fn story(make: Make) {
    let site = site_with(Site::single(), "");
    let _machines = (waiting(&site, 1), ready(&site, 2, LONG));
    let node = |n: u16| {
        let spec = json!({ "mac": mac(100 + n), "tags": [format!("slot={n}")] });
        json!({ "name": format!("n{n}"), "spec": spec })
    };
    let body = json!({ "nodes": Vec::from_iter((1..=300).map(node)) }).to_string();
    (site.api("POST", "/v1/actions/declare", body.as_bytes())).ok();
    let browser = operator_in(make, &site, "ann");
    browser.resize(1280, 800);

    wrong_fields_are_marked(&site, &browser);
    the_confirmation_is_in_sight(&browser);
    the_list_is_as_it_was_left(&browser);
    the_audit_log_offers_its_words_and_follows_the_machine(&site, &browser);
    a_page_that_is_being_left_does_not_take_the_address_back(&browser);
    assert_clean(&browser);

    // That found nothing because there was nothing.
    browser.run("import('/console/js/dom.js').then(dom => setTimeout(dom.patch))");
    let logged = wait_for("the error to be logged", || browser.errors().pop());
    assert_contains(&logged, "TypeError");
}

fn value(browser: &Browser, selector: &str) -> Value {
    browser.run(&format!(
        "return document.querySelector({selector:?}).value"
    ))
}

fn wrong_fields_are_marked(site: &Site, browser: &Browser) {
    let refused = |name: &str, typed: &str, told: &str| {
        let field = format!("dialog [name={name}]");
        browser.fill(&field, typed);
        browser.click(CONFIRM, "");
        browser.see(&format!("{field}[aria-invalid]:focus ~ .fault"), told);
        assert_eq!(value(browser, &field), typed);
        browser.count("dialog :is(.fault, .notice)", 1);
        browser.screenshot(&format!("wrong-{name}"));
        browser.fill(&field, "");
        browser.count("dialog :is(.fault, [aria-invalid])", 0);
    };
    go(browser, &format!("nodes/{}", mac(1)));
    browser.click("button", "Accept as");
    browser.fill("dialog [name=role]", "web");
    refused("ip", "10.77.1.300", "four numbers from 0 to 255");
    refused("ip", "10.77.1.30", "outside every subnet");
    refused("name", "web 1", "\"web 1\" is not");
    refused("name", "n7", "belongs to the node with the MAC");
    browser.fill("dialog [name=name]", &format!("web-1{}", key::ENTER));
    let accepted = site.wait_for_state("web-1", State::Ready);
    assert_eq!(accepted.role.unwrap().as_str(), "web");

    browser.see("h1", "ready");
    browser.click("button", "Edit");
    refused("add_tags", &"x".repeat(129), "is not a tag");
    refused("zone", "hall/2", "\"hall/2\" is not");
    browser.click("dialog button", "Cancel");

    browser.click("button", "Rescue");
    refused("ssh_keys", "PRIVATE KEY", "Paste the .pub file");
    browser.click("dialog button", "Cancel");
}

fn the_confirmation_is_in_sight(browser: &Browser) {
    go(browser, "nodes?state=ready");
    browser.count(ROW, 2);
    browser.press("*");
    browser.click(".bulk button", "Deploy");
    browser.click("dialog option", "disk");
    browser.see("dialog .losses", LONG);
    let uncovered = "return [...document.querySelectorAll('[name=agreed], dialog footer button')]
        .map(it => {
            const { x, y, width, height } = it.getBoundingClientRect();
            return [y + 2, y + height - 2].every(y => document.elementFromPoint(x + width / 2, y) === it);
        })";
    for height in [500, 800] {
        browser.resize(1280, height);
        wait_for("the field and the buttons to show", || {
            (browser.run(uncovered) == json!([true, true, true])).then_some(())
        });
    }
    browser.screenshot("deploy");
    browser.click("dialog button", "Cancel");
}

fn the_list_is_as_it_was_left(browser: &Browser) {
    let first = format!("{ROW}[aria-rowindex='2']");
    go(browser, "nodes");
    browser.see(&format!("{ROW} a[title={LONG}]"), "");
    let tags =
        browser.run("return [...document.querySelector('[aria-label=Tag]')].map(it => it.value)");
    assert_eq!(
        (&tags[2], &tags[300]),
        (&json!("slot=2"), &json!("slot=300"))
    );
    browser.click("[aria-label=Tag] option", "slot=299");
    browser.count(ROW, 1);
    browser.click("[aria-label=Tag] option", "All tags");

    browser.fill("input[type=search]", &format!("slot{}", key::DOWN));
    browser.press("r");
    browser.see(&first, "n300");
    assert_eq!(value(browser, "[aria-label=Order]"), "-name");
    browser.press(&format!("{}kxkx", key::END));
    let state = || {
        browser.see(".bulk", "2 selected");
        browser.see(&format!("{ROW}.cursor"), "slot=3");
        let top = browser.run("return document.querySelector('[role=grid]').scrollTop");
        (top, value(browser, "input[type=search]"))
    };
    let before = state();
    assert!(before.0.as_f64().unwrap() > 10_000.0 && before.1 == "slot");
    browser.press(key::ENTER);
    browser.see("h1", "n3");
    browser.click("a.back", "");
    assert_eq!(state(), before);
    browser.click(&format!("{ROW}.cursor a"), "");
    browser.see("h1", "n3");
    browser.ask("/back", json!({})).unwrap();
    assert_eq!(state(), before);
}

fn the_audit_log_offers_its_words_and_follows_the_machine(site: &Site, browser: &Browser) {
    let tags = "team=storage,firmware=2.14.1,rack-unit=41,warranty=2031-04";
    for line in [
        "node set web-1 --name db-1".to_owned(),
        format!("node set {LONG} --tag {}", tags.replace(',', " --tag ")),
        "node set n1 --name web-1".to_owned(),
        "node delete n2 --yes".to_owned(),
    ] {
        site.ctl().ok(&line);
    }
    go(browser, "nodes?state=ready");
    let all = "firmware=2.14.1, rack-unit=41, team=storage, warranty=2031-04";
    browser.see(&format!("{ROW} [title='{all}']"), "");
    browser.screenshot("list");

    // The first page of the log has no image's entry.
    go(browser, "audit");
    browser.see("tbody td:nth-child(4):not(:has(a))", "n2 deleted");
    browser.screenshot("audit");
    browser.click("[name=kind] option", "image");
    browser.see("tbody tr:first-child", "image cloud added");
    browser.click("[name=kind] option", "Any kind");
    browser.fill("[name=node]", "third-row");
    let offered =
        "return [...document.querySelector('[name=node]').list.options].map(it => it.value)";
    assert_eq!(browser.run(offered), json!([LONG]));
    browser.fill("[name=node]", key::TAB);
    browser.click("[name=actor] option", "token ann");
    browser.count("tbody tr", 1);
    browser.see("tbody tr", "web-1 now db-1");
    browser.click("tbody a", "web-1");
    browser.see("h1", "db-1");
}

fn a_page_that_is_being_left_does_not_take_the_address_back(browser: &Browser) {
    go(browser, "nodes");
    browser.see(ROW, "");
    let address = browser.run(
        "const search = document.querySelector('input[type=search]');
        location.hash = '#/images';
        search.value = 'late';
        search.dispatchEvent(new Event('input'));
        return location.hash",
    );
    assert_eq!(address, "#/images");
    browser.see("h1", "Images");
}
