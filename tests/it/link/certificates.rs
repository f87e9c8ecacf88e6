//! A rack's certificate: its end, its renewal, and the ways back.

use super::{enlist, events, snapshot, wait_for_error};
use crate::harness::{
    Site, assert_contains,
    clock::{Clock, DAY},
    mac, wait_until,
};
use rackd_lab::Layout;
use rackd_model::{State, Time};
use rackd_protocol::api::RackInfo;

fn days_left(site: &Site) -> u64 {
    let racks: Vec<RackInfo> = site.ctl().json("rack list");
    let end = racks[0].certificate_expires.unwrap();
    (end.since(Time::now()).as_secs() + 3600) / 86_400
}

#[test]
fn a_rack_renews_and_a_restored_region_still_knows_it() {
    let site = Site::split().ready();
    assert_eq!(days_left(&site), 365);
    let (old_region, old_rack) = (snapshot(&site.region), snapshot(&site.rack));
    let clock = Clock::of(&site, &site.region);
    clock.restart();
    clock.set(40 * DAY);
    wait_until("a renewal", || events(&site, "rack.renewed") == 1);
    assert_eq!(days_left(&site), 405);

    old_region();
    enlist(&site, 1);
    site.wait_for_state(mac(1), State::New);
    assert_eq!(days_left(&site), 405);

    // A copy of the key that was replaced is worth nothing.
    old_rack();
    wait_for_error(&site.rack, "removed or replaced");
}

#[test]
fn a_rack_past_its_certificates_end_serves_on_and_comes_back_with_a_token() {
    let site = Site::split().ready();
    // The address that never answers must not hide the refusal from the other.
    let mut roles = Layout::remote_rack(&site.scratch, "dc0");
    let regions = &mut roles.rack.as_mut().unwrap().regions;
    regions.push("https://198.18.0.1:7444".to_owned());
    site.rack.configure(&roles).unwrap();
    site.rack.stop().unwrap();
    let clock = Clock::of(&site, &site.region);
    clock.set(400 * DAY);
    clock.restart();
    site.rack.start().unwrap();
    wait_for_error(&site.rack, "certificate ended at");
    enlist(&site, 1);

    // It was the region's clock that was wrong.
    clock.set(0);
    site.wait_for_state(mac(1), State::New);

    site.rack.stop().unwrap();
    clock.set(400 * DAY);
    site.rack.start().unwrap();
    wait_for_error(&site.rack, "put a new token");
    enlist(&site, 2);
    site.invite("dc0").unwrap();
    site.wait_for_state(mac(2), State::New);
    assert_eq!(days_left(&site), 765);
}

#[test]
fn an_unknown_client_gets_one_small_echo_for_each_connection() {
    let site = Site::split();
    let url = "https://link.rackd.internal:7443/link/v1/echo";
    let curl = |arguments: &[&str]| {
        let words = ["-sk", "--resolve", "link.rackd.internal:7443:198.18.0.1"];
        let words = [&words[..], arguments, &[url]].concat();
        site.rack.host.run("curl", &words).unwrap()
    };
    assert_eq!(curl(&["--data-binary", "hello"]), "hello");
    // Curl may miss a refusal that comes while it sends, so these send nothing early.
    let answers = curl(&["-X", "POST", url]);
    assert_eq!(answers.matches("gets one echo").count(), 1, "{answers}");
    let large = format!("@{}", site.write("large", "x".repeat((20 << 10) + 1)));
    let wait = "Expect: 100-continue";
    let answer = curl(&["--http1.1", "-H", wait, "--data-binary", &large]);
    assert_contains(&answer, "too_large");
}
