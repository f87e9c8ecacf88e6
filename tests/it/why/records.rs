//! What `why` says across restarts, and of racks that it cannot ask.

use super::{expect, until};
use crate::harness::{Pxe, SUBNET, Site, assert_contains, mac, wait_until};
use rackd_protocol::api::Stage;
use std::fs;

#[test]
fn timelines_outlive_a_restart_and_a_crash_and_their_loss_is_admitted() {
    let site = Site::single().ready();
    let file = site.rack.state_dir().join("rack/timelines");
    let rows = |number| {
        let why = expect(
            &site,
            mac(number),
            "loader_not_requested",
            Stage::Loader,
            &[],
        );
        serde_json::to_value(why.timeline).unwrap()
    };
    let lease = |number| {
        let client = site.client(mac(number));
        client.lease_with(&client.firmware_discover(Pxe::Uefi));
        rows(number)
    };
    let first = lease(1);
    site.rack.restart().unwrap();
    site.rack.wait_until_linked().unwrap();
    let second = lease(2);
    wait_until("the lease to be saved", || {
        let text = fs::read_to_string(&file).unwrap();
        (text.lines()).any(|it| it.contains(&mac(2).to_string()) && it.contains("Acked"))
    });
    site.rack.kill().unwrap();
    site.rack.start().unwrap();
    site.rack.wait_until_linked().unwrap();
    assert_eq!((rows(1), rows(2)), (first, second));
    assert_eq!(site.why("02:aa:bb:cc:dd:ee").code, "never_heard");

    // As after a crash between a lease and the next save.
    let saved = fs::read(&file).unwrap();
    lease(3);
    site.rack.kill().unwrap();
    fs::write(&file, saved).unwrap();
    site.rack.start().unwrap();
    site.rack.wait_until_linked().unwrap();
    assert_eq!(site.why(mac(3)).code, "timeline_lost");

    for content in [
        Some("rackd timelines 1\n{\"li\n"),
        Some("rackd timelines 9\n"),
        None,
    ] {
        site.rack.stop().unwrap();
        (content.map_or_else(|| fs::remove_file(&file), |it| fs::write(&file, it))).unwrap();
        site.rack.start().unwrap();
        site.rack.wait_until_linked().unwrap();
        let why = expect(
            &site,
            mac(1),
            "timeline_lost",
            Stage::Discover,
            &["not known"],
        );
        assert!(!why.cause.contains("never"), "{}", why.cause);
    }
}

#[test]
fn a_rack_that_is_away_may_have_heard_it() {
    let site = Site::split().ready();
    let (other, _admin) = site.add_rack("dc1", 2);
    site.client(mac(1)).lease();
    until(&site, mac(2), |why| {
        why.cause.contains("slip") || why.cause.contains("another port")
    });
    other.stop().unwrap();
    let why = expect(
        &site,
        mac(2),
        "rack_away",
        Stage::Discover,
        &["rack dc1 is away"],
    );
    assert!(!format!("{}{}", why.cause, why.advice).contains(&mac(1).to_string()));
    assert_eq!(site.why(mac(1)).code, "no_network_boot");
}

#[test]
fn a_join_token_that_is_on_its_way_is_not_to_be_replaced() {
    let site = Site::single();
    let far = SUBNET.replace("dc0", "dc1");
    site.apply(&format!(
        "{far}[node.n]\nmac = '{}'\nip = '198.19.0.11'",
        mac(1)
    ));
    let advice = || expect(&site, "n", "rack_not_joined", Stage::Discover, &[]).advice;
    assert_contains(&advice(), "run `rackctl enlist rack dc1`");
    site.ctl().ok("enlist rack dc1");
    for text in [advice(), site.ctl().fails("doctor --rack dc1")] {
        assert_contains(&text, "the token that it was given");
    }
}
