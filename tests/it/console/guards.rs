//! Text stays text, and other sites get nothing from the region.

use super::{CONFIRM, ROW, URL, assert_clean, console, go, site_with, token};
use crate::harness::{
    Pxe, Site, assert_contains, inventory, mac,
    stand_in::{StandIn, ok},
};
use rackd_model::State;
use serde_json::json;

const MARKUP: &str = "<img/src=x/onerror=document.title=1>'\"</td><script>1</script>";

#[test]
fn markup_stays_text_and_the_browser_enforces_the_policy() {
    let site = site_with(Site::single(), "");
    let machine = site.client(mac(1));
    machine.boot(Pxe::Uefi);
    let (mut told, markup) = (inventory(mac(1)), || Some(MARKUP.to_owned()));
    (told.system.vendor, told.system.serial) = (markup(), markup());
    (told.disks[0].model, told.nics[0].driver) = (markup(), markup());
    (told.cpu.model, told.nics[0].name) = (MARKUP.to_owned(), MARKUP.to_owned());
    machine.enlist_as(told).ok();
    machine.tftp(MARKUP, &[]).finish().unwrap_err();
    site.wait_for_state(mac(1), State::New);
    let browser = console(&site, "operator");
    let inert = || assert_eq!(browser.texts("#app img, dialog img"), [""; 0]);
    browser.see(".waiting", MARKUP);
    inert();

    go(&browser, "nodes");
    browser.see(ROW, MARKUP);
    browser.click(&format!("{ROW} a"), "node-");
    for part in [".inventory", ".timeline"] {
        browser.see(part, "<img/src=x/onerror");
    }
    browser.click("button", "Accept as");
    browser.fill("dialog [name=name]", "<b>web</b>");
    browser.click(CONFIRM, "");
    browser.see("dialog [role=alert]", "<b>web</b>");
    browser.fill("dialog [name=name]", "web");
    browser.click(CONFIRM, "");
    browser.see("h1", "web");
    browser.click("button", "Deploy");
    browser.click("dialog option", "disk");
    browser.see("dialog .losses", "<img/src=x/onerror");
    inert();
    go(&browser, "nodes/%3Cimg%20src=x%3E");
    browser.see("main", "<img src=x>");
    inert();
    assert_clean(&browser);

    let refusals = browser.run(include_str!("policy.js"));
    let expected = ["connect-src", "require-trusted-types-for", "style-src-attr"];
    assert_eq!(refusals, json!([expected, "trusted-types"]));

    // A page of another site, on the browser's own host, that even has a token.
    let other = StandIn::http(&browser.host, |_| ok(json!("another site")));
    browser.open(&other.url);
    let leaked = token(&site, "--role admin");
    let script = include_str!("foreign.js");
    let tried = json!({ "script": script, "args": [URL, leaked] });
    let outcomes = browser.ask("/execute/sync", tried).unwrap();
    assert_eq!(outcomes, json!(["refused", "refused", "refused"]));
    site.node("web");
    browser.ask("/frame", json!({ "id": 0 })).unwrap();
    assert_eq!(
        browser.run("return document.querySelector('#app')"),
        json!(null)
    );
    browser.ask("/frame", json!({ "id": null })).unwrap();
    browser.run(&format!("location.href = '{URL}#/nodes'"));
    browser.see(ROW, "web");
}

#[test]
fn the_region_refuses_what_another_site_sends_and_keeps_its_data_behind_tokens() {
    let site = Site::single();
    let (caller, admin) = (
        crate::security::Caller::new(&site, 50),
        token(&site, "--role admin"),
    );
    let bearer = format!("Bearer {admin}");
    let send = |method, path, from| {
        let headers = [("Authorization", &*bearer), ("Sec-Fetch-Site", from)];
        let body: &[u8] = if method == "POST" {
            br#"{"role":"admin"}"#
        } else {
            b""
        };
        crate::harness::http::exchange(caller.connect(), method, path, &headers, body)
    };
    for from in ["cross-site", "same-site"] {
        for (method, path) in [("POST", "/v1/tokens"), ("GET", "/v1/nodes"), ("GET", "/")] {
            let refusal = send(method, path, from);
            assert_eq!(refusal.status, 403, "{method} {path}");
            assert_contains(&refusal.text(), "another site");
        }
    }
    assert_eq!(
        site.ctl()
            .json::<Vec<serde_json::Value>>("token list")
            .len(),
        1
    );
    send("POST", "/v1/tokens", "same-origin").ok();

    for (path, status) in [
        ("/", 200),
        ("/console/js/main.js", 200),
        ("/console/data/session", 401),
        ("/console/data/site", 401),
        ("/console/data/nodes", 401),
        ("/console/data/audit", 401),
        ("/console/../Cargo.toml", 404),
        ("/v1/nodes", 401),
    ] {
        let answer = caller.call("", &format!("GET {path}"), "");
        assert_eq!(answer.status, status, "{path}");
        assert_eq!(answer.header("x-content-type-options"), Some("nosniff"));
        assert_eq!(answer.header("set-cookie"), None);
        let policy = answer.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    }
}
