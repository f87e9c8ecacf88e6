//! What a webhook is sent, and how it is declared.

use super::receiver::{KEY, Receiver, caught_up, verifies, wait_for_hook};
use crate::harness::{Pxe, SUBNET, Site, assert_contains, mac};
use rackd_model::State;
use rackd_protocol::api::{Event, WebhookState};
use std::fs;

const NEW_KEY: &str = "whsec_dGhlIHNlY29uZCBrZXksIDI0IGJ5dGVz";
const PROFILE: &str = "[profile.p]\nimage = 'live'\nboot = 'always'\n";

#[test]
fn every_change_of_state_arrives_signed_with_where_it_came_from() {
    let site = Site::split().ready();
    let (ctl, mut receiver) = (site.ctl(), Receiver::start(&site));
    site.write("ca.pem", receiver.server.certify("127.0.0.1"));
    receiver.server.url = receiver.server.url.replace("http:", "https:");
    let table = receiver.table("cmdb", "events = ['node.state', 'token']\nca = 'ca.pem'");
    let file = format!("{SUBNET}{PROFILE}{table}");
    site.apply(&format!("{file}[node.filed]\nmac = '{}'", mac(2)));

    let client = site.client(mac(1));
    client.lease();
    client.enlist();
    site.wait_for_state(mac(1), State::New);
    ctl.ok(&format!("enlist accept {} --name web", mac(1)));
    ctl.ok("node set web --role front");
    ctl.ok("node deploy web --profile p --yes");
    client.boot(Pxe::Uefi);
    site.wait_for_state("web", State::Deployed);
    ctl.ok("token create --role viewer");
    ctl.ok("node release web --yes");
    ctl.ok("node delete web --yes");
    site.write("site.toml", &file);
    ctl.ok("apply site.toml --yes --prune");
    assert!(caught_up(&ctl).last_delivered.is_some());

    let word = |state: Option<State>| state.map_or("-", State::as_str);
    let told = |it: &Event| format!("{} {} {}", it.kind, word(it.from), word(it.to));
    let events = receiver.events();
    assert_eq!(
        Vec::from_iter(events.iter().map(told)),
        [
            "node.state - declared",
            "node.enlisted - new",
            "node.accepted new ready",
            "node.deploying ready deploying",
            "node.deployed deploying deployed",
            "token.created - -",
            "node.released deployed ready",
            "node.deleted ready -",
            "node.state declared -",
        ]
    );
    assert_eq!([events[1].mac, events[2].mac], [Some(mac(1)); 2]);
    let messages = receiver.taken();
    assert!(verifies(&site, KEY, &messages) && !verifies(&site, NEW_KEY, &messages));
    let (first, body) = (&messages[0], messages[0].json());
    assert_eq!((&*first.method, &*first.path), ("POST", "/in"));
    assert_eq!(first.header("content-type"), Some("application/json"));
    assert_eq!(body["type"], "node.state");
    assert_eq!(body["timestamp"], body["data"]["time"]);

    // While the receiver changes over, either key will do.
    let both = format!("{NEW_KEY} {KEY}");
    ctl.with_input("secret set hook", &both).expect(0);
    ctl.ok("token create --role viewer");
    caught_up(&ctl);
    let later = &receiver.taken()[messages.len()..];
    assert!(later.len() == 1 && verifies(&site, KEY, later) && verifies(&site, NEW_KEY, later));

    // The system's CAs do not vouch for it.
    site.apply(&format!("{SUBNET}{}", receiver.table("cmdb", "")));
    let error = wait_for_hook(&ctl, |it| it.error.is_some()).error.unwrap();
    assert_contains(&error, "invalid peer certificate");

    let files = fs::read_dir(site.rack.state_dir().join("rack")).unwrap();
    let stored = files.filter_map(|file| fs::read(file.unwrap().path()).ok());
    let stored = String::from_utf8_lossy(&stored.collect::<Vec<_>>().concat()).into_owned();
    assert!(stored.contains("\"profiles\"") && !stored.contains("webhook"));
    let shown = ctl.ok("events") + &ctl.ok("status") + &site.region.log();
    assert!(!shown.contains(&KEY[6..]));
}

#[test]
fn a_webhook_is_planned_exported_and_pruned_and_waits_for_its_key() {
    let site = Site::single();
    let (ctl, receiver) = (site.ctl(), Receiver::start(&site));
    ctl.with_input("secret set hook", "hunter2").expect(0);
    site.write("site.toml", receiver.table("cmdb", "events = ['site']"));
    let plan = ctl.ok("apply site.toml --yes");
    for part in ["+ webhook cmdb", "events = site", "can send nothing yet"] {
        assert_contains(&plan, part);
    }
    let stopped = wait_for_hook(&ctl, |it| it.state == WebhookState::Stopped);
    assert_contains(
        &stopped.error.unwrap(),
        "secret hook must be one or two keys",
    );
    let status = ctl.ok("status");
    assert_contains(&status, "rackctl secret set hook");
    let three = [KEY; 3].join(" ");
    for wrong in ["hunter2", "whsec_aHVudGVyMg==", &KEY[6..], &three] {
        let refusal = ctl.with_input("secret set hook", wrong).expect(1).stderr;
        assert_contains(&refusal, "webhook cmdb signs with it");
        assert!(!refusal.contains(wrong) && !status.contains(wrong) && !plan.contains(wrong));
    }
    ctl.with_input("secret set hook", KEY.trim_end_matches('='))
        .expect(0);
    caught_up(&ctl);
    assert_eq!(receiver.events()[0].kind, "site.applied");
    assert!(verifies(&site, KEY, &receiver.taken()));

    site.write("export.toml", ctl.ok("export"));
    assert_contains(&ctl.ok("plan export.toml --prune"), "No changes");
    site.write("site.toml", SUBNET);
    assert_contains(&ctl.ok("plan site.toml"), "and kept: webhook cmdb");
    assert_contains(&ctl.ok("apply site.toml --yes --prune"), "- webhook cmdb");
    assert!(!ctl.ok("status").contains("cmdb"));

    let pair = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
    site.write("ca.pem", pair.cert.pem());
    site.write(
        "key.pem",
        pair.cert.pem() + &pair.signing_key.serialize_pem(),
    );
    site.write("cut.pem", &pair.cert.pem()[..200]);
    let (url, secret) = ("url = 'https://a'", "secret = { secret = 's' }");
    #[rustfmt::skip]
    let mistakes = [
        (["url = 'a.example'", secret, ""], ":2:7: error: webhook.w.url: this is not a URL"),
        (["url = 'https://u:hunter2@a'", secret, ""], "no login and no query"),
        ([url, "", ""], "secret is missing"),
        ([url, "secret = 'hunter2'", ""], ":3:10: error: webhook.w.secret: a secret may not be"),
        ([url, "secret.secret = 'whsec_hunter2'", ""], "this is a key, and not its name"),
        ([url, secret, "events = []"], "the list is empty"),
        ([url, secret, "events = ['node', 'node.deploed']"], "did you mean node.deployed?"),
        ([url, secret, "ca = 'none.pem'"], ":4:6: error: webhook.w.ca: cannot read"),
        ([url, secret, "ca = 'key.pem'"], "key.pem holds a private key"),
        ([url, secret, "ca = 'cut.pem'"], "cut.pem is not a file of PEM certificates"),
        (["url = 'http://a'", secret, "ca = 'ca.pem'"], "ca has no effect"),
    ];
    for (lines, cause) in mistakes {
        site.write("bad.toml", format!("[webhook.w]\n{}\n", lines.join("\n")));
        let said = ctl.fails("check bad.toml");
        assert_contains(&said, cause);
        assert!(
            said.contains("1 mistake") && !said.contains("hunter2"),
            "{said}"
        );
    }
}
