//! `rackctl why`: each cause is staged against a running rack.

mod addresses;
mod deadlines;
mod firewalls;
mod healthy;
mod jobs;
mod loading;
mod long;
mod records;
mod systems;

use crate::harness::{
    Booted, Client, Pxe, SUBNET, Site, TIMEOUT, assert_contains, mac, wait_until,
};
use rackd_lab::wait_for;
use rackd_protocol::api::{Stage, Verdict, Why};
use serde_json::json;
use std::fmt::Display;

/// The node `web-1`, which is `mac(1)`, and its profile. Keys that follow are the profile's.
fn site_file(image: &str) -> String {
    format!(
        "{SUBNET}[node.web-1]\nmac = '{}'\nip = '198.19.0.11'\nprofile = 'p'\n\
         [profile.p]\nimage = '{image}'\nboot = 'always'\ncloud_init = 'user-data'\n",
        mac(1)
    )
}

/// A site on which `web-1` is declared, with these further keys in its profile.
fn declared(site: Site, keys: &str) -> (Site, Client) {
    let site = site.ready();
    site.write("user-data", "#cloud-config\n{}\n");
    site.apply(&(site_file("live") + keys));
    let client = site.client(mac(1));
    (site, client)
}

fn deploying(site: Site) -> (Site, Client) {
    let (site, client) = declared(site, "");
    site.ctl().ok("node deploy web-1 --yes");
    (site, client)
}

fn seed(booted: &Booted, file: &str) -> String {
    format!("{}{file}", booted.argument("ds=nocloud-net;s="))
}

/// Posts the end of a stage or a module, as cloud-init does.
fn report(client: &Client, booted: &Booted, name: &str, result: &str) {
    let event =
        json!({ "name": name, "event_type": "finish", "result": result, "description": "it ran" });
    client.post(&seed(booted, "report"), &event).ok();
}

/// What an OS does between its kernel's start and its last report.
fn come_up(client: &Client, booted: &Booted) {
    client.lease();
    for file in ["meta-data", "user-data", "vendor-data"] {
        client.get(&seed(booted, file)).ok();
    }
    for stage in ["init-network", "modules-config", "modules-final"] {
        report(client, booted, stage, "SUCCESS");
    }
}

/// The rack records a step just after it answers, so the answer is waited for.
#[track_caller]
fn until(site: &Site, node: impl Display, holds: impl Fn(&Why) -> bool) -> Why {
    let found = wait_for("why to give the answer", TIMEOUT, || {
        Ok(Some(site.why(&node)).filter(&holds))
    });
    found.unwrap_or_else(|_| panic!("{:#?}", site.why(&node)))
}

/// Waits for a code, and checks its stage and that the cause has these words.
#[track_caller]
fn expect(site: &Site, node: impl Display, code: &str, stage: Stage, words: &[&str]) -> Why {
    let says = |why: &Why| words.iter().all(|word| why.cause.contains(word));
    let why = until(site, node, |why| why.code == code && says(why));
    assert_eq!(why.stage, stage, "{why:#?}");
    assert!(!why.advice.is_empty(), "{why:#?}");
    assert_eq!(why.verdict == Verdict::Healthy, code == "healthy");
    if code == "healthy" {
        assert_eq!(faults(&why), [""; 0]);
    }
    why
}

/// The same for a fault that the rack saw itself, and marks in the timeline.
#[track_caller]
fn expect_seen(site: &Site, node: impl Display, code: &str, stage: Stage, words: &[&str]) -> Why {
    let why = expect(site, node, code, stage, words);
    assert_eq!((why.verdict, why.inferred), (Verdict::Stopped, false));
    assert!(!faults(&why).is_empty(), "{why:#?}");
    why
}

fn causes(why: &Why) -> Vec<&str> {
    why.causes.iter().map(|it| it.code.as_str()).collect()
}

fn faults(why: &Why) -> Vec<&str> {
    let rows = why.timeline.iter().filter(|row| row.fault);
    rows.map(|row| row.detail.as_str()).collect()
}

#[test]
fn it_works_on_the_racks_own_socket_with_the_region_away() {
    let (site, client) = deploying(Site::split());
    site.region.stop().unwrap();
    client.fetch_loader(Pxe::Uefi);
    let rack = site.ctl_of(&site.rack);
    for name in ["web-1", "5254.0000.0001"] {
        wait_until("the loader to be sent", || {
            rack.json::<Why>(&format!("why {name}")).code == "loader_never_ran"
        });
    }
    let text = rack.ok("why web-1");
    for part in [
        "discover",
        "offer",
        "lease",
        "Cause (inferred):",
        "Secure Boot",
        "Advice:",
    ] {
        assert_contains(&text, part);
    }
    assert_contains(&rack.ok("why 02:00:00:aa:bb:cc"), "is not a node");
}
