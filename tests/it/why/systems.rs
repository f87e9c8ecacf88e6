//! Machines whose kernel runs.

use super::{come_up, deploying, expect, expect_seen, report, seed, site_file};
use crate::harness::{Pxe, Site, assert_contains, inventory, mac};
use rackd_model::State;
use rackd_protocol::api::Stage;

#[test]
fn its_configuration_was_refused() {
    let (site, client) = deploying(Site::single());
    let booted = client.boot(Pxe::Uefi);
    // Its OS came up on a NIC that the site does not know of.
    let other_nic = site.client(mac(2));
    let ip = other_nic.lease().yiaddr.to_string();
    assert_eq!(other_nic.get(&seed(&booted, "user-data")).status, 403);
    let words = ["configuration was refused", &ip, "not this node's address"];
    expect_seen(
        &site,
        "web-1",
        "configuration_refused",
        Stage::Configuration,
        &words,
    );

    come_up(&client, &booted);
    expect(&site, "web-1", "healthy", Stage::Report, &[]);
    assert_eq!(client.get(&seed(&booted, "user-data")).status, 403);
    expect(
        &site,
        "web-1",
        "healthy",
        Stage::Report,
        &["this boot is over"],
    );
}

#[test]
fn cloud_init_reported_an_error() {
    let (site, client) = deploying(Site::single());
    let booted = client.boot(Pxe::Bios);
    client.get(&seed(&booted, "user-data")).ok();
    report(
        &client,
        &booted,
        "modules-final/config-scripts-user",
        "FAIL",
    );
    report(&client, &booted, "modules-final", "FAIL");
    let words = ["cloud-init", "module scripts-user"];
    expect_seen(&site, "web-1", "cloud_init_error", Stage::Report, &words);

    site.wait_for_state("web-1", State::Deployed);
    site.rack.restart().unwrap();
    site.rack.wait_until_linked().unwrap();
    expect(&site, "web-1", "cloud_init_error", Stage::Report, &words);
}

#[test]
fn an_enlistment_conflicts_also_after_a_restart() {
    let site = Site::single().ready();
    let client = site.client(mac(1));
    client.boot(Pxe::Uefi);
    client.lease();
    expect(
        &site,
        mac(1),
        "agent_not_started",
        Stage::Agent,
        &["never enlisted"],
    );
    client.enlist();
    site.wait_for_state(mac(1), State::New);

    let mut other_board = inventory(mac(1));
    other_board.system.serial = Some("REPLACED".to_owned());
    assert_eq!(client.enlist_as(other_board).status, 403);
    let why = expect_seen(
        &site,
        mac(1),
        "enlist_conflict",
        Stage::Agent,
        &["REPLACED"],
    );
    assert_contains(&why.advice, "--forget-hardware");

    site.rack.restart().unwrap();
    site.rack.wait_until_linked().unwrap();
    expect_seen(
        &site,
        mac(1),
        "enlist_conflict",
        Stage::Agent,
        &["REPLACED"],
    );
}

#[test]
fn ignition_that_stops_at_the_wrapper_is_told_of_its_spec() {
    let site = Site::single().ready();
    let client = site.client(mac(1));
    for (spec, fix) in [
        ("2.3.0", "Convert the config to spec 3"),
        ("3.5.0", "Lower"),
    ] {
        site.write(
            "user-data",
            format!(r#"{{"ignition": {{"version": "{spec}"}}}}"#),
        );
        site.apply(&site_file("live").replace("cloud_init", "ignition"));
        site.ctl().ok("node deploy web-1 --yes");
        let booted = client.boot(Pxe::Uefi);
        client.lease();
        let words = ["never asked for its configuration"];
        let unasked = expect(
            &site,
            "web-1",
            "configuration_not_requested",
            Stage::Configuration,
            &words,
        );

        let wrapper = booted.argument("ignition.config.url=");
        client.get(wrapper).ok();
        let words = [&*format!("does not take spec {spec}")];
        let refused = expect(&site, "web-1", "no_report", Stage::Configuration, &words);
        assert_contains(&refused.advice, fix);

        client.get(&wrapper.replace("config.ign", "user.ign")).ok();
        let stuck = expect(&site, "web-1", "no_report", Stage::Report, &["applying"]);
        for advice in [unasked.advice, refused.advice, stuck.advice] {
            assert!(
                !advice.contains("cloud-init") && !advice.contains("-data"),
                "{advice}"
            );
        }
        site.ctl().ok("node abort web-1");
    }
}
