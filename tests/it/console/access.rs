//! Getting in, what each role is shown, and being put out.

use super::{ROW, URL, assert_clean, console, go, ready, sign_in, site_with, token, waiting};
use crate::harness::{
    Site,
    browser::{Browser, key},
    stand_in::{StandIn, ok},
    wait_for, wait_until,
};
use serde_json::{Value, json};

#[test]
fn a_newcomer_passes_the_warning_and_takes_their_time_to_sign_in() {
    let site = Site::split();
    let browser = Browser::new(&site);
    let mut command = browser.host.command(&site.programs.rackctl).unwrap();
    command.args(["lab", "web", "--port", "0", "--json", "--dir"]);
    let port_forward = browser.host.spawn("web", command.arg(site.scratch.dir()));
    let port_forward = port_forward.unwrap();
    let told: Value = wait_for("`lab web` to listen", || {
        port_forward.check().unwrap();
        serde_json::from_str(&port_forward.log()).ok()
    });
    // The driver may count the warning as a failure to load.
    drop(browser.ask("/url", json!({ "url": told["url"] })));
    browser.pass_warning();
    browser.see("main", "rackctl token create");

    // The next connection must show the certificate that was accepted.
    wait_until("the region to close what shows no token", || {
        let words = ["-Htn", "state", "established", "dst", "198.18.0.1"];
        let open = site.region.host.run("ss", &words).unwrap();
        open.is_empty()
    });
    browser.fill("#token", &format!("rackd_wrong{}", key::ENTER));
    browser.see("[role=alert]", "not known here");
    sign_in(&browser, told["token"].as_str().unwrap());
    browser.see("main", "rackctl image build loaders");
    for (page, hint) in [
        ("Nodes", "No nodes yet"),
        ("Boot storm", "Nothing is booting"),
        ("Images", "No images yet"),
        ("Clusters", "No clusters"),
    ] {
        browser.click("nav a", page);
        browser.see(".empty", hint);
    }

    browser.ask("/refresh", json!({})).unwrap();
    browser.click("button", "Sign out");
    browser.see("#token", "");
    assert_eq!(browser.run("return sessionStorage.length"), 0);
    assert_clean(&browser);
}

#[test]
fn a_viewer_is_offered_no_change_and_a_token_that_ends_signs_out() {
    let site = site_with(Site::single(), "[cluster.c]\nroles = { x = 'x' }");
    let _machines = (waiting(&site, 1), ready(&site, 2, "web-1"));
    site.ctl().ok("node set web-1 --role x");
    let browser = console(&site, "viewer");
    let pages = [
        ("", "Waiting to be accepted"),
        ("nodes", "2 nodes"),
        ("nodes/web-1", "BOARD-"),
        ("images", "cloud"),
        ("clusters", "web-1"),
    ];
    let changes = |page, text| {
        go(&browser, page);
        browser.see("main", text);
        let offered = browser.texts("main button:not(.looks), main [type=checkbox]");
        offered.len()
    };
    for (page, text) in pages {
        assert_eq!(changes(page, text), 0, "on #/{page}");
    }
    go(&browser, "nodes?state=new");
    browser.see(ROW, "node-525400000001");
    browser.press("jxa");
    browser.count(".bulk", 0);

    // Another tab needs no token of its own.
    let tab = browser.ask("/window/new", json!({})).unwrap();
    browser.ask("/window", tab).unwrap();
    browser.open(URL);
    browser.see("nav", "viewer");

    site.ctl().ok("token revoke viewer");
    browser.see("[role=alert]", "was revoked");
    browser.count("nav", 0);
    sign_in(&browser, &token(&site, "--role operator"));
    for (page, text) in pages {
        assert_ne!(changes(page, text), 0, "on #/{page}");
    }

    browser.click("button", "Sign out");
    browser.fill("#token", &token(&site, "--role admin --expires 8s"));
    browser.press(key::ENTER);
    browser.see("[role=alert]", "has expired");
    assert_clean(&browser);
}

#[test]
fn signing_out_reaches_a_tab_that_is_on_another_site() {
    let site = site_with(Site::single(), "");
    let browser = console(&site, "admin");
    let away = json!({ "handle": browser.ask("/window/new", json!({})).unwrap()["handle"] });
    browser.ask("/window", away.clone()).unwrap();
    browser.open(URL);
    browser.see("nav", "admin");
    let other = StandIn::http(&browser.host, |_| ok(json!("another site")));
    browser.open(&other.url);

    let tab = browser.ask("/window/new", json!({})).unwrap();
    browser.ask("/window", tab).unwrap();
    browser.open(URL);
    browser.click("button", "Sign out");
    sign_in(&browser, &token(&site, "--role viewer --name viewer"));
    browser.ask("/window", away).unwrap();
    browser.ask("/back", json!({})).unwrap();
    wait_until("the tab to be somebody else's, or nobody's", || {
        let shown = browser.texts("nav, #token");
        !shown.is_empty() && !shown.concat().contains("admin")
    });
    assert_clean(&browser);
}
