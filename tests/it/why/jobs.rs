//! Nodes whose state has moved on since the boot that the rack saw.

use super::{causes, come_up, deploying, expect};
use crate::{
    grants::furnish,
    harness::{Bmc, Pxe, Site, assert_contains, mac},
};
use rackd_model::State;
use rackd_protocol::api::{Stage, Verdict};

#[test]
fn a_deployed_node_is_up_only_while_its_address_answers() {
    let (site, client) = deploying(Site::single());
    come_up(&client, &client.boot(Pxe::Uefi));
    expect(
        &site,
        "web-1",
        "healthy",
        Stage::Report,
        &["answers at 198.19.0.11"],
    );

    client.cable.unplug().unwrap();
    let why = expect(
        &site,
        "web-1",
        "unreachable",
        Stage::Report,
        &["198.19.0.11"],
    );
    assert_eq!(causes(&why), ["off", "nic_replaced", "os_network"]);

    let new_nic = site.client("3c:ec:ef:00:00:01".parse().unwrap());
    new_nic.set_address("198.19.0.11/24");
    expect(
        &site,
        "web-1",
        "other_mac_answers",
        Stage::Report,
        &["3c:ec:ef:00:00:01"],
    );
}

#[test]
fn an_adopted_mac_that_was_never_heard_is_not_called_healthy() {
    let site = Site::single().ready();
    for (number, ip) in [(1, "--ip 198.19.0.11"), (2, "")] {
        let add = format!("enlist add --mac {} --name n{number} {ip}", mac(number));
        site.ctl().ok(add.trim_end());
        site.ctl().ok(&format!("node adopt n{number}"));
        expect(
            &site,
            mac(number),
            "never_heard",
            Stage::Discover,
            &["never heard"],
        );
    }
    assert_eq!(causes(&site.why("n1"))[0], "off");
    let other = site.client(mac(9));
    other.lease_with(&other.firmware_discover(Pxe::Uefi));
    other.set_address("198.19.0.11/24");
    expect(&site, "n1", "other_mac_answers", Stage::Report, &[]);
    other.cable.unplug().unwrap();

    let client = site.client(mac(1));
    client.set_address("198.19.0.11/24");
    expect(
        &site,
        "n1",
        "healthy",
        Stage::Report,
        &["adopted", "answers"],
    );
}

#[test]
fn an_aborted_job_does_not_begin_again() {
    let (site, machine) = furnish(Site::single().ready(), "");
    site.ctl().ok("node deploy n --yes");
    let attempt = machine.attempt();
    machine.claim(attempt).ok();
    machine.progress(attempt);
    let why = expect(&site, "n", "job_unfinished", Stage::Agent, &["writing"]);
    assert_contains(&why.advice, "begins again by itself");
    site.ctl().ok("node abort n");
    let words = ["aborted", "does not begin again"];
    let why = expect(&site, "n", "deployment_ended", Stage::Agent, &words);
    assert_contains(&why.advice, "rackctl node deploy n");
}

#[test]
fn an_erase_waits_for_a_restart() {
    let (site, mut machine) = furnish(Site::single().ready(), "");
    site.ctl().ok("node deploy n --profile bare --yes");
    machine.install();
    site.wait_for_state("n", State::Deployed);
    machine.client.fetch_script(Pxe::Uefi);
    site.ctl().ok("node release n --erase quick --yes");
    let why = expect(
        &site,
        "n",
        "not_restarted",
        Stage::Discover,
        &["erase has not begun"],
    );
    assert_eq!(why.verdict, Verdict::Stopped);
    assert_contains(&why.advice, "restart it yourself");
    machine.attempt();
    expect(&site, "n", "job_unfinished", Stage::Agent, &["erase"]);
}

#[test]
fn a_failed_power_on_stops_before_the_first_packet() {
    let site = Site::single().ready();
    let _bmc = Bmc::alone(&site);
    site.ctl().with_input("secret set bmc", "wrong").expect(0);
    let (site, _machine) = furnish(site, Bmc::POWER);
    site.ctl().ok("node deploy n --yes");
    let why = expect(
        &site,
        "n",
        "power_failed",
        Stage::Discover,
        &["could not be powered on"],
    );
    assert_contains(&why.advice, "rackctl node power status n");
}
