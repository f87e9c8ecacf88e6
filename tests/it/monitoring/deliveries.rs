//! Webhooks when the receiver or the region fails.

use super::receiver::{KEY, Receiver, TAKES, caught_up, verifies, wait_for_hook};
use crate::harness::{
    Rackctl, Site, assert_contains, mac,
    stand_in::{Asked, StandIn, status},
    wait_until,
};
use rackd_model::Time;
use rackd_protocol::api::{Event, WebhookState};
use serde_json::json;
use std::{collections::BTreeSet, net::TcpListener};

/// A region alone, so that no rack adds events.
fn region() -> (Site, Rackctl, Receiver) {
    let site = Site::split_stopped();
    site.region.start().unwrap();
    let (ctl, receiver) = (site.ctl(), Receiver::start(&site));
    site.write("site.toml", receiver.table("cmdb", "events = ['node']"));
    ctl.ok("apply site.toml --yes");
    (site, ctl, receiver)
}

fn add(ctl: &Rackctl, number: u16) {
    ctl.ok(&format!(
        "enlist add --mac {} --name n{number}",
        mac(number)
    ));
}

fn id(message: &Asked) -> &str {
    message.header("webhook-id").unwrap()
}

/// As a receiver sees them that drops the ids that it knows.
fn first_of_each(receiver: &Receiver) -> Vec<String> {
    let (taken, mut seen) = (receiver.taken(), BTreeSet::new());
    let fresh = taken.iter().filter(|it| seen.insert(id(it)));
    let bodies = fresh.map(Asked::json);
    bodies
        .map(|it| (it["data"]["node"].as_str().or(it["type"].as_str())).map(String::from))
        .map(Option::unwrap)
        .collect()
}

#[test]
fn a_failing_receiver_gets_it_all_in_order_across_a_crash_and_holds_up_no_other() {
    let (site, ctl, receiver) = region();
    let silent = site.region.host.enter(|| TcpListener::bind("127.0.0.1:81"));
    let _silent = silent.unwrap().unwrap();
    let other = Receiver::start(&site);
    let mute = "[webhook.mute]\nurl = 'http://127.0.0.1:81'\nsecret = { secret = 'hook' }";
    site.write(
        "site.toml",
        other.table("other", "events = ['node']") + mute,
    );
    ctl.ok("apply site.toml --yes");

    receiver.answer("500 Oops hunter2");
    (1..=3).for_each(|number| add(&ctl, number));
    wait_until("the other to have all", || other.taken().len() == 3);
    let mut tried = Vec::new();
    wait_until("a third attempt", || {
        tried.extend(receiver.server.take());
        tried.len() >= 3
    });
    assert!(tried.iter().all(|it| it.body == tried[0].body));
    assert!(tried.iter().all(|it| id(it) == id(&tried[0])));
    let stamps = [0, 2].map(|at| tried[at].header("webhook-timestamp"));
    assert!(stamps[0] < stamps[1] && verifies(&site, KEY, &tried));
    let failing = wait_for_hook(&ctl, |it| it.state == WebhookState::Failing);
    assert_eq!(failing.error.unwrap(), "the receiver answered 500");
    assert_eq!(failing.backlog, 3);

    site.region.kill().unwrap();
    receiver.answer(TAKES);
    site.region.start().unwrap();
    caught_up(&ctl);
    assert_eq!(first_of_each(&receiver), ["n1", "n2", "n3"]);
    assert_eq!(id(&receiver.taken()[0]), id(&tried[0]));

    // Again, in the middle of a run of them.
    let rows = (4..=200).map(|number| format!("n{number},{}\n", mac(number)));
    site.write(
        "nodes.csv",
        format!("name,mac\n{}", String::from_iter(rows)),
    );
    ctl.ok("enlist import nodes.csv --yes");
    wait_until("some to arrive", || receiver.taken().len() > 10);
    site.region.kill().unwrap();
    site.region.start().unwrap();
    caught_up(&ctl);
    let all = Vec::from_iter((1..=200).map(|number| format!("n{number}")));
    assert_eq!(first_of_each(&receiver), all);
    wait_until("the silent receiver to be given up on", || {
        ctl.ok("status").contains("did not answer within 20s")
    });
    site.region.kill().unwrap();
}

#[test]
fn a_receiver_can_ask_for_a_pause_or_an_end_and_cannot_redirect() {
    let (_site, ctl, receiver) = region();
    let try_again = |answer| {
        receiver.answer(answer);
        ctl.with_input("secret set hook", KEY).expect(0);
    };
    let says = |part| wait_for_hook(&ctl, |it| it.error.iter().any(|it| it.contains(part)));
    receiver.answer("307 Elsewhere\r\nLocation: /elsewhere");
    add(&ctl, 1);
    says("307, and no redirect is followed");
    try_again("429 Slow Down\r\nRetry-After: 1800");
    let pause = says("429").next_attempt.unwrap().since(Time::now());
    assert!(pause.as_secs() > 1500, "{pause:?}");
    try_again("410 Gone");
    let gone = says("410");
    assert_eq!(
        (gone.state, gone.next_attempt),
        (WebhookState::Stopped, None)
    );
    assert_contains(&ctl.ok("status"), "it wants no more");
    add(&ctl, 2);
    try_again(TAKES);
    caught_up(&ctl);
    assert_eq!(first_of_each(&receiver), ["n1", "n2"]);
    assert!(receiver.server.take().iter().all(|it| it.path == "/in"));
}

#[test]
fn a_rejected_event_is_given_up_only_for_a_receiver_that_takes_others() {
    let (site, ctl, receiver) = region();
    receiver.answer("400 Wrong Signature");
    (1..=3).for_each(|number| add(&ctl, number));
    wait_until("the last to be offered", || {
        (receiver.server.take().iter()).any(|it| it.json()["data"]["node"] == "n3")
    });
    receiver.answer(TAKES);
    assert_eq!(caught_up(&ctl).lost, 0);
    assert_eq!(BTreeSet::from_iter(first_of_each(&receiver)).len(), 3);

    let picky = StandIn::http(
        &site.region.host,
        |asked| match asked.json()["data"]["node"].as_str() {
            Some("n4" | "n5") => status("400 Bad Request"),
            _ => status(TAKES),
        },
    );
    let table = receiver.table("cmdb", "events = ['node']");
    site.write("site.toml", table.replace(&receiver.server.url, &picky.url));
    ctl.ok("apply site.toml --yes");
    (4..=7).for_each(|number| add(&ctl, number));
    assert_eq!(caught_up(&ctl).lost, 2);
    let nodes = picky
        .take()
        .into_iter()
        .map(|it| it.json()["data"]["node"].take());
    assert_eq!(
        Vec::from_iter(nodes.filter(|it| it != "n4" && it != "n5")),
        ["n6", "n7"]
    );
}

#[test]
fn a_stopped_webhook_that_is_pruned_and_added_again_starts_afresh() {
    let (site, ctl, receiver) = region();
    receiver.answer("410 Gone");
    add(&ctl, 1);
    wait_for_hook(&ctl, |it| it.state == WebhookState::Stopped);
    receiver.answer(TAKES);
    site.write("empty.toml", "domain = 'lab.example'");
    for file in ["empty.toml", "site.toml"] {
        ctl.ok(&format!("apply {file} --prune --yes"));
    }
    add(&ctl, 2);
    caught_up(&ctl);
    assert_eq!(first_of_each(&receiver), ["n2"]);
}

#[test]
fn an_apply_ends_its_own_events_and_one_kind_picks_every_change_of_state() {
    let (site, ctl, _receiver) = region();
    add(&ctl, 1);
    site.write("site.toml", format!("[node.n2]\nmac = '{}'", mac(2)));
    ctl.ok("apply site.toml --yes");
    let kinds = |line| Vec::from_iter(ctl.json::<Vec<Event>>(line).into_iter().map(|it| it.kind));
    assert_eq!(kinds("events --last 1"), ["site.applied"]);
    assert_eq!(
        kinds("events --kind node.state"),
        ["node.declared", "node.state"]
    );
}

#[test]
fn a_receiver_is_told_of_events_that_were_trimmed_before_it_had_them() {
    let (site, ctl, receiver) = region();
    receiver.answer("503 Away");
    (1..=3).for_each(|number| add(&ctl, number));
    wait_for_hook(&ctl, |it| it.backlog == 3 && it.error.is_some());
    let kept = ctl.json::<Vec<Event>>("events").pop().unwrap().id;
    // As a million further events would.
    site.region.stop().unwrap();
    let database = rusqlite::Connection::open(site.region.state_dir().join("region/region.db"));
    let trim = format!("DELETE FROM events WHERE id < {kept}");
    database.unwrap().execute_batch(&trim).unwrap();
    site.region.start().unwrap();
    wait_for_hook(&ctl, |it| (it.lost, it.backlog) == (2, 1));

    receiver.answer(TAKES);
    assert_eq!(caught_up(&ctl).lost, 2);
    assert_eq!(first_of_each(&receiver), ["webhook.lost", "n3"]);
    let range = json!({ "first": kept - 2, "last": kept - 1 });
    assert_eq!(receiver.taken()[0].json()["data"], range);
    assert_contains(&site.region.log(), "lost 2 events");
}

#[test]
fn after_a_restore_old_events_keep_their_ids_and_new_ones_get_their_own() {
    let (site, ctl, receiver) = region();
    receiver.answer("503 Away");
    add(&ctl, 1);
    ctl.ok("backup region.backup --unencrypted");
    receiver.answer(TAKES);
    (2..=3).for_each(|number| add(&ctl, number));
    caught_up(&ctl);
    site.restore("region.backup");
    add(&ctl, 4);
    caught_up(&ctl);

    let events = receiver.events();
    let [first, _, undone, again, _, new] = &events[..] else {
        panic!("{events:#?}")
    };
    assert_eq!((first.id, undone.id), (again.id, new.id));
    assert_eq!(
        first_of_each(&receiver),
        ["n1", "n2", "n3", "region.restored", "n4"]
    );
}
