//! The pages that tell how things stand.

use super::{CONFIRM, assert_clean, console, go, ready, site_with};
use crate::harness::{
    Pxe, Site, images, mac,
    stand_in::{StandIn, ok},
    wait_until,
};
use rackd_lab::Layout;
use rackd_model::{Arch, Image, Payload, State};
use rackd_protocol::api::{ClusterState, ClusterView};
use serde_json::json;
use std::sync::atomic::{AtomicBool, Ordering};

#[test]
fn a_boot_is_followed_from_the_storm_to_its_node_and_its_power() {
    let site = Site::single();
    let on = AtomicBool::new(true);
    let switch = StandIn::http(&site.rack.host, move |asked| {
        on.fetch_and(asked.json()["action"] != "off", Ordering::Relaxed);
        ok(json!({ "power": if on.load(Ordering::Relaxed) { "on" } else { "off" } }))
    });
    let power = format!("{{ driver = 'webhook', address = '{}' }}", switch.url);
    let more = "nic.boot.bridge = 'br0'\n[reservation.leaf-1]\nip = '198.19.0.240'";
    let site = site_with(site, &format!("[role.web]\npower = {power}\n{more}"));
    let _node = ready(&site, 1, "web-1");
    site.ctl().ok("node set web-1 --role web");
    let unknown = site.client(mac(2));
    unknown.fetch_script(Pxe::Bios);
    let browser = console(&site, "operator");
    browser.see(".racks tr", "connected");
    browser.see(".pools", "2 of 100");
    browser.see(".reservations tr", "198.19.0.240");

    go(&browser, "storm");
    browser.see("[data-stage=agent] .total", "1");
    let stage = site.why(mac(2)).stage;
    browser.see(&format!("[data-stage={stage}] .total"), "1");
    browser.click(".groups a", &mac(2).to_string());
    browser.see(".verdict", &site.why(mac(2)).cause);
    browser.see("main", "not a node");

    const UNHEARD: &str = "02:aa:bb:cc:dd:ee";
    go(&browser, &format!("nodes/{UNHEARD}"));
    browser.count(".causes li", 3);
    browser.see(".causes", &site.why(UNHEARD).causes[0].check);

    go(&browser, "nodes/web-1");
    let why = site.why("web-1");
    browser.see(".verdict", &why.cause);
    browser.count(".timeline li", why.timeline.len());
    browser.see(".inventory", "500 GiB");
    browser.see(".settings", "its own address boot · br0");
    browser.see(".power .badge", "on");
    browser.click(".power button", "Off");
    browser.see("dialog .losses", "web-1");
    browser.click(CONFIRM, "");
    browser.see(".power .badge", "off");

    go(&browser, "audit");
    browser.see("tbody tr", "image cloud added");
    browser.click("[name=actor] option", "token operator");
    browser.see("tbody tr:first-child", "token operator");
    wait_until("the others' entries to go", || {
        let shown = browser.texts("tbody").concat();
        shown.contains("token operator") && !shown.contains("image cloud")
    });
    assert_clean(&browser);
}

#[test]
fn images_show_their_way_to_a_rack_and_a_cluster_goes_up_and_down() {
    let site = Site::split_stopped();
    let mut roles = Layout::remote_rack(&site.scratch, "dc0");
    roles.rack.as_mut().unwrap().image_rate = Some("1Mbit/s".to_owned());
    site.rack.configure(&roles).unwrap();
    let cluster = "[cluster.k8s]\nroles = { control = { role = 'x', profile = 'live' } }";
    let site = site_with(site.started(), cluster);
    let machine = ready(&site, 1, "c-1");
    site.ctl().ok("node set c-1 --role x");
    let browser = console(&site, "operator");

    go(&browser, "clusters");
    browser.click("button", "Deploy stage 1");
    browser.see("dialog", "c-1");
    browser.click(CONFIRM, "Deploy");
    site.wait_for_state("c-1", State::Deploying);
    site.rack.wait_until_serving().unwrap();
    machine.boot(Pxe::Uefi);
    browser.click("button", "Pass stage 1");
    browser.see(".cluster header .badge", "up");
    browser.click("button", "Take down");
    browser.see("dialog .losses", "its deployment of live");
    browser.fill("dialog [name=agreed]", "k8s");
    browser.click(CONFIRM, "");
    browser.see(".cluster header .badge", "down");
    let after: ClusterView = site.api("GET", "/v1/clusters/k8s", b"").ok().json();
    assert_eq!(after.state, ClusterState::Down);

    go(&browser, "images");
    browser.see("[data-key=cloud]", "dc0");
    let payload = Payload::Kernel {
        kernel: images::upload(&site, &images::noise("big", 24 << 20)),
        initrds: Vec::new(),
    };
    let big = images::fake_system(&site, "big", Arch::Amd64);
    images::put(&site, &Image { payload, ..big });
    browser.see("[data-key=big] .arrival", "% of 24 MiB");
    browser.click("[data-key=big] button", "Remove");
    browser.see("dialog .losses", "kernel (24 MiB)");
    browser.fill("dialog [name=agreed]", "big");
    browser.click(CONFIRM, "Remove");
    browser.count("[data-key=big]", 0);
    assert_clean(&browser);
}
