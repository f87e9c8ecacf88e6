//! Choosing, changing and waiting for nodes.

use super::{Running, alone, error, names, on_terminal, read_until};
use crate::harness::{Pxe, SUBNET, Site, assert_contains, inventory, mac};
use rackd_model::{Problem, State};
use rackd_protocol::api::NodeView;
use std::{
    io::{self, Write},
    os::unix::net::{UnixListener, UnixStream},
    thread,
};

const PROFILES: &str = r#"
[profile.bare]
image = "live"
boot = "always"

[profile.hasty]
image = "live"
boot = "always"
timeout = "1s"
"#;

/// With the workers `a` (tags x and y) and `b` (tag x), and `c` in control.
fn with_nodes(site: Site) -> Site {
    let site = site.ready();
    site.apply(&format!("{SUBNET}{PROFILES}"));
    for (number, rest) in [
        (1, "--name a --role worker --tag x --tag y"),
        (2, "--name b --role worker --tag x"),
        (3, "--name c --role control"),
    ] {
        let place = format!("--mac {} --ip 198.19.0.1{number}", mac(number));
        site.ctl()
            .ok(&format!("enlist add {place} {rest} --profile bare"));
    }
    site
}

fn enlist(site: &Site, number: u16) {
    let client = site.client(mac(number));
    client.boot(Pxe::Uefi);
    client.enlist();
}

#[test]
fn an_abort_after_a_deploy_has_looked_at_its_nodes_is_not_undone() {
    let site = with_nodes(Site::single());
    site.ctl().ok("node deploy a --yes");
    let (_folder, slow) = alone();
    let (relay, direct) = (UnixListener::bind(&slow.ctl.socket).unwrap(), site.ctl());
    thread::spawn(move || {
        let mut abort = Some("node abort a");
        for client in relay.incoming() {
            let mut client = client.unwrap();
            let method = read_until(&client, " ");
            if let Some(abort) = abort.take_if(|_| method == "POST ") {
                direct.ok(abort);
            }
            let mut region = UnixStream::connect(&direct.ctl.socket).unwrap();
            let line = read_until(&client, "\r\n");
            write!(region, "{method}{line}Connection: close\r\n").unwrap();
            let (mut from, mut to) = (client.try_clone().unwrap(), region.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            io::copy(&mut region, &mut client).unwrap();
        }
    });
    let refusal = slow.fails("node deploy --role worker --yes");
    assert_contains(&refusal, "was deploying");
    assert!(names(&site.ctl(), "node list --state deploying").is_empty());
}

#[test]
fn selectors_narrow_and_set_tells_them_from_values() {
    let site = with_nodes(Site::single());
    let ctl = site.ctl();
    assert_eq!(
        names(&ctl, "node list --role worker --rack dc0"),
        ["a", "b"]
    );
    assert_eq!(names(&ctl, "node list --tag x --tag y"), ["a"]);
    assert!(names(&ctl, "node list --role none").is_empty());
    assert_eq!(
        error(&ctl, "node delete --role none --yes", 1)["code"],
        "not_found"
    );

    assert_eq!(names(&ctl, "node set c --role worker --tag k=v&w"), ["c"]);
    assert_eq!(names(&ctl, "node list --role worker --tag k=v&w"), ["c"]);
    assert_eq!(
        names(
            &ctl,
            "node set --where tag=x --set-role spare --remove-tag x"
        ),
        ["a", "b"]
    );
    assert_eq!(names(&ctl, "node list --role spare"), ["a", "b"]);
    assert!(names(&ctl, "node list --tag x").is_empty());
    ctl.ok("node set 5254.0000.0001 --name z --unset role");
    assert_eq!(site.node("Z").role, None);
}

#[test]
fn machines_are_awaited_then_accepted_or_rejected() {
    let site = Site::single().ready();
    let ctl = site.ctl();
    assert!(names(&ctl, "enlist accept --all").is_empty());
    let line = format!("node wait {} --state new --json", mac(1));
    let by_mac = Running::until(&ctl, &line, "unknown");
    let by_count = Running::until(&ctl, "enlist wait --count 2 --json", "0 of 2");
    enlist(&site, 1);
    assert_eq!(
        by_mac.end().expect(0).json::<Vec<NodeView>>()[0].macs,
        [mac(1)]
    );
    let second = site.client(mac(2));
    second.boot(Pxe::Bios);
    let mut found = inventory(mac(2));
    found.system.product = Some("Box\x1b[2J".to_owned());
    second.enlist_as(found).ok();
    assert_eq!(by_count.end().expect(0).json::<Vec<NodeView>>().len(), 2);
    assert_contains(&ctl.ok("enlist list"), "Box [2J");

    ctl.ok(&format!("enlist reject {}", mac(2)));
    assert_eq!(names(&ctl, "enlist list --rejected"), ["node-525400000002"]);
    assert_eq!(
        names(&ctl, "enlist accept --all --name web --role worker"),
        ["web"]
    );
    assert_eq!(names(&ctl, "enlist wait --count 1"), ["web"]);
    assert_contains(&ctl.fails("enlist wait --count 2 --timeout 1s"), "1 of 2");
    assert_eq!(names(&ctl, "node wait --all --state ready"), ["web"]);
    assert_contains(&ctl.ok("node show web"), "DISK-52-54-00-00-00-01");
    assert_eq!(error(&ctl, "node wait wbe", 1)["code"], "not_found");
}

#[test]
fn a_deployment_is_confirmed_watched_and_released() {
    let site = with_nodes(Site::single());
    let ctl = site.ctl();
    for verb in ["deploy", "release", "delete"] {
        assert_contains(
            &ctl.run(&format!("node {verb} a")).expect(2).stderr,
            "--yes",
        );
    }
    on_terminal(&ctl, "node deploy a", |_| "no").expect(1);
    assert_eq!(site.node("a").state, State::Declared);

    let watched = Running::until(&ctl, "node deploy a --yes --wait --json", "deploying");
    site.region.restart().unwrap();
    site.rack.wait_until_serving().unwrap();
    site.client(mac(1)).boot(Pxe::Uefi);
    let done: Vec<NodeView> = watched.end().expect(0).json();
    assert_eq!(done[0].state, State::Deployed);

    let again = ctl.run("node deploy --role worker --yes").expect(0);
    assert_contains(&again.stderr, "Left alone: a (deployed with bare).");
    assert_eq!(names(&ctl, "node abort --role worker"), ["b"]);
    let released = on_terminal(&ctl, "node release --role worker", |shown| {
        assert_contains(shown, "release 2 nodes (a, b)");
        "y"
    });
    released.expect(0);
    assert_eq!(names(&ctl, "node list --state declared"), ["a", "b", "c"]);
    assert_eq!(names(&ctl, "node delete a 52:54:00:00:00:01 --yes"), ["a"]);
}

#[test]
fn a_wait_that_cannot_end_well_says_why() {
    let site = with_nodes(Site::single());
    let ctl = site.ctl();
    let problem = |line: &str| {
        let mut error = error(&ctl, line, 1);
        let problem: Problem = serde_json::from_value(error["problems"][0].take()).unwrap();
        (error["message"].to_string(), problem)
    };
    let (message, late) = problem("node deploy a --yes --wait --timeout 1s");
    assert_contains(&message, "timed out");
    assert_contains(&late.message, "it is deploying, at stage discover");

    let (message, failed) = problem("node deploy b --profile hasty --yes --wait");
    assert_contains(&message, "b failed");
    assert_contains(&site.node("b").cause.unwrap(), &failed.message);

    let watched = Running::until(&ctl, "node deploy c --yes --wait", "deploying");
    ctl.ok("node abort c");
    assert_contains(&watched.end().expect(1).stderr, "no longer being deployed");
}

#[test]
fn a_rack_that_is_away_is_named_and_fails_an_abort() {
    let site = with_nodes(Site::split());
    let ctl = site.ctl();
    ctl.ok("node deploy a --yes");
    site.rack.stop().unwrap();
    assert_contains(
        &ctl.run("node set b --zone z").expect(0).stderr,
        "rack dc0 is away",
    );
    assert_contains(&ctl.run("lease list").expect(0).stderr, "rack dc0 is away");
    assert_contains(&ctl.fails("node abort a"), "rack dc0 is away");
    assert_contains(&ctl.fails("node abort a"), "rack dc0 is away");
    site.rack.start().unwrap();
    site.rack.wait_until_linked().unwrap();
    ctl.ok("node abort a");

    ctl.ok("rack remove dc0 --yes");
    assert_eq!(ctl.ok("rack list --json"), "[]\n");
    assert_eq!(ctl.ok("enlist rack dc0").split_whitespace().count(), 1);
}

#[test]
fn a_table_is_imported_whole_and_its_mistakes_have_rows() {
    let site = with_nodes(Site::single());
    let ctl = site.ctl();
    let table = "Hostname;MAC;IP;Colour\nd;525400000004;198.19.0.14;red\n\ne;525400000005;198.19.0.15;blue\n";
    site.write("good.csv", table);
    site.write("taken.csv", table.replace("0.15", "0.11"));
    site.write("typo.csv", table.replace("0005", "000g"));
    for file in ["taken.csv", "typo.csv"] {
        let line = format!("enlist import {file}");
        assert_contains(&ctl.fails(&line), &format!("{file}: row 4"));
        assert_eq!(error(&ctl, &line, 1)["problems"][0]["line"], 4);
    }
    assert_eq!(names(&ctl, "enlist import good.csv --dry-run"), ["d", "e"]);
    assert_eq!(names(&ctl, "node list"), ["a", "b", "c"]);

    let first = ctl.run("enlist import good.csv").expect(0);
    assert_contains(&first.stderr, "Unused columns: Colour");
    assert_contains(&first.stderr, "2 new");
    assert_contains(
        &ctl.run("enlist import good.csv").expect(0).stderr,
        "2 unchanged",
    );
}
