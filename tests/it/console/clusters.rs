//! A cluster's page tells of each failure on its way up and down, and of no others.

use super::{CONFIRM, assert_clean, console, go, site_with};
use crate::{
    harness::{
        Pxe, Site, assert_contains, inventory, mac,
        stand_in::{StandIn, ok, status},
    },
    overview::{machines, overview},
};
use rackd_model::State;
use rackd_protocol::api::{ClusterView, StageState};
use serde_json::json;
use std::sync::{
    Arc, RwLock,
    atomic::{AtomicBool, Ordering},
};

const K8S: &str = "[data-key=k8s]";

#[test]
fn a_cluster_fails_is_checked_and_goes_down_at_the_second_try() {
    let site = Site::single();
    // It hangs while the test holds the lock.
    let (works, on) = (Arc::new(RwLock::new(false)), AtomicBool::new(false));
    let working = works.clone();
    let switch = StandIn::http(&site.rack.host, move |asked| {
        if !*working.read().unwrap() {
            return status("400 No such outlet");
        }
        let action = &asked.json()["action"];
        if action != "status" {
            on.store(action != "off", Ordering::Relaxed);
        }
        ok(json!({ "power": if on.load(Ordering::Relaxed) { "on" } else { "off" } }))
    });
    let file = format!(
        "[node.c]\nmac = '{}'\npower = {{ driver = 'webhook', address = '{}' }}
        [node.used]\nmac = '{}'
        [cluster.k8s]
        roles = {{ control = {{ nodes = ['c'], profile = 'live' }}, worker = 'spare' }}
        stages = [{{ roles = ['control'], ready = ['tcp://node:9'] }}, {{ roles = ['worker'] }}]
        [cluster.store]
        roles.disk = {{ nodes = ['used'], profile = 'disk' }}
        [cluster.vacant]
        roles.control = {{ role = 'nobody', count = 3, profile = 'live' }}",
        mac(1),
        switch.url,
        mac(2)
    );
    let site = site_with(site, &file);
    let browser = console(&site, "operator");
    go(&browser, "clusters");
    let (header, button) = (format!("{K8S} header .badge"), format!("{K8S} button"));
    let stage = format!("{K8S} ol > li:first-child");
    let stage_is = |state| browser.see(&format!("{stage} .badge"), state);

    browser.see("[data-key=vacant] li .badge", "pending");
    browser.see(
        "[data-key=vacant] button:disabled[title*='0 of its 3']",
        "Deploy",
    );
    let vacant: ClusterView = site.api("GET", "/v1/clusters/vacant", b"").ok().json();
    assert_eq!(vacant.stages[0].state, StageState::Pending);

    // A declared machine turns out to hold an OS.
    let (used, mut told) = (site.client(mac(2)), inventory(mac(2)));
    (told.disks[0].blank, told.disks[0].bootable) = (false, true);
    used.boot(Pxe::Uefi);
    used.enlist_as(told.clone()).ok();
    browser.see("[data-key=store] a[title=ready]", "used");
    browser.click("[data-key=store] button", "Deploy stage 1");
    browser.see(
        "dialog [role=alert]",
        "to destroy what is there, tick Overwrite",
    );
    browser.click("dialog [name=overwrite]", "");
    browser.see("dialog .losses", "holds an OS");
    browser.fill("dialog [name=agreed]", "used");
    browser.click(CONFIRM, "Destroy");
    site.wait_for_state("used", State::Deploying);

    browser.click(&button, "Deploy stage 1");
    browser.click(CONFIRM, "Deploy");
    browser.see(&format!("{stage} .notice.bad"), "No such outlet");
    go(&browser, "");
    browser.see(".worries", "Cluster k8s has failed");
    go(&browser, "clusters");

    // Another operator deploys it, and later does so again.
    *works.write().unwrap() = true;
    let machine = site.client(mac(1));
    let deploy = || {
        site.ctl().ok("node deploy c --yes");
        stage_is("deploying");
        machine.boot(Pxe::Uefi);
        stage_is("checking");
    };
    deploy();
    browser.click(&button, "Pass stage 1");
    browser.see(&stage, "0 of 1 check passed");
    browser.see(".toast", "has not passed");
    site.ctl().ok("node release c --yes");
    browser.count(".toast.warn", 0);
    deploy();
    assert_eq!(browser.texts(&format!("{stage} .notice")), [""; 0]);

    let _service = StandIn::on(&machine.host, "0.0.0.0:9", |_| ok(json!(null)));
    browser.click(&button, "Pass stage 1");
    browser.see(&header, "up");
    browser.see(&format!("{K8S} li:last-child .badge"), "no nodes");

    // The BMC hangs, which frees the dialog, and then fails.
    let mut hanging = works.write().unwrap();
    browser.click(&button, "Take down");
    browser.fill("dialog [name=agreed]", "k8s");
    browser.click(CONFIRM, "Take it down");
    browser.see(".toast.busy", "Take down k8s");
    browser.count("dialog", 0);
    browser.see(&header, "partial");
    *hanging = false;
    drop(hanging);
    browser.see(".toast.bad", "use Take down again");
    browser.see(&header, "failed");
    browser.see(&format!("{K8S} .notice"), "c is released, but not stopped");
    browser.see(&format!("{button}:enabled"), "Take down");
    assert_contains(&site.ctl().ok("cluster status k8s"), "No such outlet");

    *works.write().unwrap() = true;
    site.ctl().ok("cluster down k8s --yes");
    browser.see(&header, "down");
    browser.count(".toast.bad", 0);
    site.ctl().ok("node abort used");
    // Its agent may have been silent for long enough to count as switched off.
    used.boot(Pxe::Uefi);
    used.enlist_as(told).ok();
    let racks = overview(&site, |racks| machines(&racks[0]) == 1);
    assert_eq!(racks[0].boots[0].examples[0].mac, mac(2));
    go(&browser, "");
    browser.see(".figure", "0 stopped");
    assert_eq!(browser.texts(".worries .mark.bad"), [""; 0]);
    go(&browser, "nodes/c");
    browser.see(".verdict.idle", "Out of service");
    assert_clean(&browser);
}
