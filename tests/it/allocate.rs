//! Nodes are found by their hardware, taken for one owner, and freed again.

mod own_config;

use crate::{
    grants::Machine,
    harness::{Client, Rackctl, SUBNET, Site, assert_contains, http, inventory, mac, wait_until},
    postgres,
};
use rackd_lab::Daemon;
use rackd_model::{Inventory, State};
use rackd_protocol::api::{Changed, NodeView};
use serde_json::{Value, json};
use std::{collections::BTreeSet, os::unix::net::UnixStream, sync::Barrier};

const LIVE: &str = "[profile.live]\nimage = 'live'\nboot = 'always'\n";

/// The ready nodes `n1`, `n2`…, of which `n3` has 3 times 64 GiB, and so on.
fn ready(site: &Site, count: u16) -> Vec<Client> {
    let enlist = |number: u16| {
        let client = site.client(mac(number));
        client.lease();
        let found = Inventory {
            memory_bytes: u64::from(number) << 36,
            ..inventory(client.mac)
        };
        client.enlist_as(found).ok();
        site.wait_for_state(client.mac, State::New);
        let accept = json!({ "nodes": [client.mac], "name": format!("n{number}") });
        act(&site.region, "accept", &accept).ok();
        client
    };
    (1..=count).map(enlist).collect()
}

fn act(daemon: &Daemon, action: &str, body: &Value) -> http::Response {
    let socket = UnixStream::connect(&daemon.ctl.socket).unwrap();
    let (path, body) = (format!("/v1/actions/{action}"), body.to_string());
    http::exchange(socket, "POST", &path, &[("Host", "rackd")], body.as_bytes())
}

#[track_caller]
fn names(ctl: &Rackctl, line: &str) -> String {
    let nodes: Vec<NodeView> = ctl.json(line);
    Vec::from_iter(nodes.iter().map(|it| it.name.as_str())).join(" ")
}

fn owner(site: &Site, node: &str) -> Option<String> {
    site.node(node).allocation.map(|it| it.owner.to_string())
}

/// Twenty callers ask at once, in turn at each daemon. Gives the node that each winner got.
fn race(daemons: &[&Daemon], request: impl Fn(usize) -> Value + Sync) -> Vec<NodeView> {
    let (start, request) = (&Barrier::new(20), &request);
    let answers = std::thread::scope(|scope| {
        let callers = Vec::from_iter((0..20).map(|caller| {
            scope.spawn(move || {
                start.wait();
                let daemon = daemons[caller % daemons.len()];
                act(daemon, "allocate", &request(caller))
            })
        }));
        Vec::from_iter(callers.into_iter().map(|it| it.join().unwrap()))
    });
    let won = answers.into_iter().filter(|answer| answer.status != 409);
    won.flat_map(|answer| answer.ok().json::<Changed<Vec<NodeView>>>().result)
        .collect()
}

fn twenty_race_for_ten(site: &Site, daemons: &[&Daemon]) {
    ready(site, 10);
    let won = race(daemons, |caller| json!({ "owner": format!("c{caller}") }));
    let different = BTreeSet::from_iter(won.iter().map(|node| node.id));
    assert_eq!((won.len(), different.len()), (10, 10));
    for node in &won {
        assert_eq!(site.node(&node.name).allocation, node.allocation);
    }

    site.ctl().ok("node release n2 n7 --yes");
    let won = race(daemons, |_| json!({ "owner": "one", "key": "same" }));
    assert_eq!(won.len(), 20);
    assert!(won.iter().all(|node| node.name.as_str() == "n2"));
    assert_eq!(owner(site, "n7"), None);
}

#[test]
fn twenty_callers_racing_for_ten_nodes_get_ten_different_ones() {
    let site = Site::split().ready();
    twenty_race_for_ten(&site, &[&*site.region]);
}

#[test]
fn so_do_those_at_two_processes_of_a_region() {
    let (site, second, _server) = postgres::pair();
    twenty_race_for_ten(&site, &[&*site.region, &second]);
}

#[test]
fn nodes_are_found_spread_and_taken_all_or_none() {
    let site = Site::split().ready();
    ready(&site, 5);
    let (ctl, at_rack) = (site.ctl(), site.ctl_of(&site.rack));
    ctl.ok("node set --where memory<=192GiB --zone a");
    ctl.ok("node set n4 --zone b");
    ctl.ok("node set n5 --protected true");
    for ctl in [&ctl, &at_rack] {
        let line = "node list --where memory>=128GiB --where zone=a,nic.speed>=10G";
        assert_eq!(names(ctl, line), "n2 n3");
    }
    let mistyped = ctl.run("node list --where memroy>=1GiB").expect(2);
    assert_contains(&mistyped.stderr, "did you mean memory?");
    let unitless = site.api("GET", "/v1/nodes?where=memory%3E%3D64", b"");
    assert_eq!(unitless.status, 400);
    assert_contains(&unitless.text(), "like 100GiB");

    let refused = ctl.fails("node allocate --owner ann --count 5");
    assert_contains(&refused, "4 of the 5 wanted (1 more is protected)");
    assert_eq!(names(&ctl, "node allocate --owner ann --dry-run"), "n1");
    assert_eq!(names(&ctl, "node list --where owner=*"), "");

    let line = "node allocate --owner ann --key k --count 2 --spread zone --where memory>64GiB";
    assert_eq!([names(&ctl, line), names(&ctl, line)], ["n2 n4"; 2]);
    for other in [line.replace("ann", "bob"), line.replace("64", "32")] {
        assert_contains(&ctl.fails(&other), "was used for another request, by ann");
    }
    let refused = ctl.fails("node allocate n1 n2 --owner bob");
    assert_contains(&refused, "n2 is allocated to ann");
    assert_eq!(names(&ctl, "node allocate --owner bob --count 2"), "n1 n3");
    assert_eq!(names(&ctl, "node list --key k"), "n2 n4");
    assert_eq!(names(&at_rack, "node list --owner bob"), "n1 n3");
    assert_contains(&ctl.ok("node list"), "ALLOCATED TO");
    assert_contains(&ctl.ok("node show n2"), "ann, under the key k");
    let events = ctl.ok("events --kind node.allocated");
    assert_eq!(
        events.matches("allocated to ann, under the key k").count(),
        2
    );

    assert_contains(&ctl.fails("node delete n2 --yes"), "release it first");
    ctl.ok("node release n2 --yes");
    assert_contains(&ctl.fails(line), "only 1 of its 2 nodes left");
    assert_eq!(names(&ctl, "node release --key k --yes"), "n4");
    assert_eq!(names(&ctl, line), "n2 n4");
}

#[test]
fn only_its_owner_deploys_a_node_and_a_late_release_frees_nothing() {
    let site = Site::split().ready();
    site.apply(&format!("{SUBNET}{LIVE}"));
    ready(&site, 2);
    let (ctl, at_rack) = (site.ctl(), site.ctl_of(&site.rack));
    ctl.ok("node allocate n1 --owner ann --key first");
    for ctl in [&ctl, &at_rack] {
        let deploy = |more: &str| ctl.fails(&format!("node deploy {more} --profile live --yes"));
        assert_contains(&deploy("n1"), "add --owner ann");
        assert_contains(&deploy("n1 --owner bob"), "allocated to ann, not to bob");
        assert_contains(&deploy("--where name=n1"), "n1 (ready, allocated to ann)");
    }
    for (node, owner) in [("n1", "bob"), ("n2", "ann")] {
        let body = json!({ "nodes": [node], "owner": owner, "profile": "live" });
        assert_eq!(act(&site.region, "deploy", &body).status, 409);
    }
    assert_eq!(names(&ctl, "node release --all --yes"), "n2");

    site.uplink.cut().unwrap();
    at_rack.ok("node deploy --owner ann --profile live --yes");
    site.uplink.mend().unwrap();
    let first = site.wait_for_state("n1", State::Deploying);
    assert!(first.conflicts.is_empty() && first.allocation.is_some());
    let first = first.deployment.unwrap().id;
    ctl.ok("node abort n1");
    assert_eq!(owner(&site, "n1").as_deref(), Some("ann"));

    ctl.ok("node release n1 --yes");
    ctl.ok("node allocate n1 --owner bob --key second");
    for (key, value) in [
        ("owner", json!("ann")),
        ("if_key", json!("first")),
        ("if_deployment", json!(first)),
    ] {
        let late = json!({ "nodes": ["n1"], key: value });
        assert_eq!(act(&site.region, "release", &late).status, 409, "{key}");
    }
    let own = json!({ "nodes": ["n1"], "owner": "bob", "if_key": "second" });
    act(&site.region, "release", &own).ok();
    assert_eq!(owner(&site, "n1"), None);
}

#[test]
fn what_a_rack_deploys_unaware_of_an_allocation_is_stopped() {
    let site = Site::split().ready();
    site.apply(&format!("{SUBNET}{LIVE}"));
    ready(&site, 1);
    site.rack.kill().unwrap();
    site.ctl().ok("node allocate --owner ann");
    site.uplink.cut().unwrap();
    site.rack.start().unwrap();
    (site.ctl_of(&site.rack)).ok("node deploy n1 --profile live --yes");
    site.uplink.mend().unwrap();
    wait_until("the conflict", || !site.node("n1").conflicts.is_empty());
    let node = site.node("n1");
    assert_contains(&node.conflicts[0], "the region has allocated it to ann");
    assert!(node.state == State::Ready && node.allocation.is_some());
}

#[test]
fn a_cluster_gets_an_allocated_node_only_once_it_is_erased() {
    let site = Site::split().ready();
    let machine = Machine::blank(ready(&site, 2).remove(0));
    machine.report_to(&site);
    let ctl = site.ctl();
    ctl.ok("node set --all --tag pool");
    ctl.ok("node allocate n1 --owner ann");
    let file = |role: &str| format!("{SUBNET}{LIVE}[cluster.c]\nroles = {{ worker = {role} }}\n");
    site.write("named.toml", file("{ nodes = ['n1'] }"));
    let refused = ctl.fails("apply named.toml --yes");
    assert_contains(&refused, "names n1, which is allocated to ann");
    site.apply(&file("{ tags = ['pool'] }"));
    assert_eq!(names(&ctl, "node list --cluster c"), "n2");
    let refused = ctl.fails("node allocate --owner bob");
    assert_contains(&refused, "1 more is in cluster c");

    let erase = "node release n1 --erase quick --all-disks --yes";
    ctl.ok(erase);
    ctl.ok("node abort n1");
    assert_eq!(owner(&site, "n1").as_deref(), Some("ann"));
    ctl.ok(erase);
    let attempt = machine.attempt();
    machine.claim(attempt).ok();
    assert_eq!(owner(&site, "n1").as_deref(), Some("ann"));
    machine.finish(attempt).ok();
    assert!(site.wait_for_state("n1", State::Ready).allocation.is_none());
    assert_eq!(names(&ctl, "node list --cluster c"), "n1 n2");
}

#[test]
fn a_site_file_neither_prunes_an_allocated_node_nor_gives_it_another_machine() {
    let site = Site::single().ready();
    let file = |number| format!("{SUBNET}[node.vm]\nmac = '{}'\n", mac(number));
    site.apply(&file(1));
    let ctl = site.ctl();
    assert_contains(
        &ctl.fails("node allocate --owner ann"),
        "1 more is declared",
    );
    ctl.ok("node allocate vm --owner ann");
    site.write("moved.toml", file(2));
    assert_contains(
        &ctl.fails("apply moved.toml --yes"),
        "vm is allocated to ann",
    );
    site.write("without.toml", SUBNET);
    ctl.ok("apply without.toml --prune --yes");
    assert_eq!(owner(&site, "vm").as_deref(), Some("ann"));
}

#[test]
fn an_allocation_from_after_a_backup_outlives_the_restore() {
    let site = Site::split().ready();
    ready(&site, 1);
    site.ctl().ok("backup copy --unencrypted");
    site.ctl().ok("node allocate --owner ann --key k");
    site.restore("copy");
    wait_until("the rack to tell", || owner(&site, "n1").is_some());
    assert_eq!(
        names(&site.ctl(), "node allocate --owner ann --key k"),
        "n1"
    );
}
