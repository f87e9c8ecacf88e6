//! A rack whose clock is wrong, or jumps.

use super::{enlist, events};
use crate::harness::{
    Pxe, SUBNET, Site,
    clock::{Clock, DAY},
    images, mac, wait_until,
};
use rackd_model::{State, Time};

#[test]
fn a_jump_either_way_fails_no_grant_and_keeps_the_link() {
    let site = Site::split().ready();
    let node = |n| format!("[node.n{n}]\nmac = \"{}\"\nrack = \"dc0\"\n", mac(n));
    let profile = "[profile.once]\nimage = \"live\"\nboot = \"once\"\n";
    site.apply(&format!(
        "{SUBNET}{profile}{}{}{}",
        node(1),
        node(2),
        node(3)
    ));
    let clock = Clock::of(&site, &site.rack);
    clock.restart();
    site.ctl()
        .ok("node deploy n1 n3 --profile once --overwrite --yes");
    site.ctl().ok("node deploy n2 --profile once --yes");
    let installs = |number| {
        site.rack.wait_until_serving().unwrap();
        let kernel = site.client(mac(number)).boot(Pxe::Uefi).kernel;
        assert_eq!(kernel, images::fake("live", "kernel"));
    };
    let jump = |lead| {
        let noticed = || site.rack.log().matches("this host's clock says").count();
        let before = noticed();
        clock.set(lead);
        wait_until("the rack to notice", || noticed() > before);
    };

    jump(800 * DAY);
    installs(1);
    // It remembers how wrong its clock is, with nobody to ask.
    site.region.stop().unwrap();
    clock.restart();
    site.rack.wait_until_serving().unwrap();
    let blank = site.client(mac(2));
    blank.boot(Pxe::Uefi);
    blank.enlist();
    installs(2);
    // A dead battery: 1970, before any certificate begins.
    jump(DAY - Time::now().0.cast_signed() / 1000);
    clock.restart();
    site.region.start().unwrap();
    site.rack.wait_until_linked().unwrap();
    installs(3);

    enlist(&site, 4);
    site.wait_for_state(mac(4), State::New);
    assert_eq!(events(&site, "node.installed"), 3);
    assert_eq!(events(&site, "node.failed"), 0);
    let all: Vec<rackd_protocol::api::Event> = site.ctl().json("events");
    let off = |at: Time| at.0.abs_diff(Time::now().0) > 3_600_000;
    assert!(!all.iter().any(|event| off(event.time)), "{all:#?}");
}

#[test]
fn a_jump_frees_no_address_whether_the_rack_is_up_or_down() {
    let site = Site::split().ready();
    site.apply(&SUBNET.replace("198.19.0.199", "198.19.0.101"));
    let clock = Clock::of(&site, &site.rack);
    clock.restart();
    site.rack.wait_until_serving().unwrap();
    let holders = [1, 2].map(|number| site.client(mac(number)));
    let addresses = holders.each_ref().map(|client| client.lease().yiaddr);
    let late = site.client(mac(3));
    for (lead, while_down) in [(9, true), (-9, true), (30, false), (-30, false)] {
        if while_down {
            site.rack.kill().unwrap();
        }
        clock.set(lead * DAY);
        if while_down {
            clock.start();
            site.rack.wait_until_serving().unwrap();
        }
        assert_eq!(
            late.replies(&site.rack, &late.discover()),
            [],
            "{lead} days"
        );
        assert_eq!(site.leases().len(), 2, "{lead} days");
    }
    assert_eq!(holders.map(|client| client.lease().yiaddr), addresses);
}
