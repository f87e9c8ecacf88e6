//! An operator at a rack's own socket, with the region away, and what comes of
//! it when the two meet again.

use super::{Machine, PROFILES, disk, site_with, targets};
use crate::harness::{Pxe, Rackctl, SUBNET, Site, assert_contains, images, mac, wait_until};
use rackd_model::{Arch, State};
use rackd_protocol::{
    api::{Event, Lease, NodeView, Why},
    link::agent::Order,
};
use std::process::Stdio;

/// A machine with a disk, waiting in the agent.
fn waiting(site: &Site, number: u16) -> Machine {
    let machine = Machine {
        client: site.client(mac(number)),
        disks: vec![disk("sda", Some("ONE"), 100, "")],
    };
    machine.start_agent();
    machine
}

fn local(site: &Site) -> Rackctl {
    site.ctl_of(&site.rack)
}

fn drain(site: &Site) {
    site.rack.wait_until_linked().unwrap();
    let drained = site
        .rack
        .wait_for_rack("an empty outbox", |it| it.backlog == 0);
    drained.unwrap();
}

/// Each side acts with the other stopped, which neither can tell from a cut
/// link, and which spares the wait for one to be noticed.
fn apart(site: &Site, at_rack: impl FnOnce(Rackctl), at_region: impl FnOnce(Rackctl)) {
    drain(site);
    site.region.stop().unwrap();
    at_rack(local(site));
    site.rack.kill().unwrap();
    site.region.start().unwrap();
    at_region(site.ctl());
    site.rack.start().unwrap();
    drain(site);
}

fn install(machine: &Machine) {
    let attempt = machine.attempt();
    assert_eq!(targets(machine.claim(attempt)), ["/dev/sda"]);
    machine.finish(attempt).ok();
}

/// Both ends agree on the node, and show the conflict in every place.
#[track_caller]
fn assert_conflict(site: &Site, number: u16, state: State, words: &str) -> NodeView {
    let (node, show) = (site.node(mac(number)), format!("node show {}", mac(number)));
    assert_eq!(node.state, state, "{node:#?}");
    assert_contains(&node.conflicts.join("\n"), words);
    assert_contains(&site.ctl().ok(&show), words);
    assert_contains(&site.ctl().ok("events"), words);
    let at_rack: NodeView = local(site).json(&show);
    assert_eq!(
        (at_rack.state, &at_rack.conflicts),
        (state, &node.conflicts)
    );
    assert_contains(&local(site).ok(&format!("why {}", mac(number))), words);
    node
}

#[track_caller]
fn assert_no_work(machine: &Machine) {
    let orders = machine.client.enlist_as(machine.inventory());
    let order = orders
        .ok()
        .json::<rackd_protocol::link::agent::Orders>()
        .order;
    assert!(!matches!(order, Order::Work { .. }), "{order:?}");
}

#[test]
fn a_machine_is_enlisted_accepted_and_installed_with_the_region_away() {
    let (site, _) = site_with("");
    site.uplink.cut().unwrap();
    let restart = || {
        site.rack.kill().unwrap();
        site.rack.start().unwrap();
    };
    let (machine, ctl) = (waiting(&site, 2), local(&site));
    let leases: Vec<Lease> = ctl.json("lease list");
    site.rack.stop().unwrap();
    site.uplink.mend().unwrap();
    site.region.stop().unwrap();
    site.rack.start().unwrap();
    assert_eq!(machine.client.lease().yiaddr, leases[0].ip);
    assert_eq!(ctl.json::<Vec<NodeView>>("enlist list").len(), 1);
    assert_contains(
        &ctl.fails(&format!("node deploy {} --yes", mac(2))),
        "accept",
    );
    assert_contains(&ctl.fails("enlist accept --all --name n"), "belongs to");
    assert_contains(&ctl.fails("enlist accept --all --ip 10.0.0.1"), "outside");
    ctl.ok("enlist accept --all --name web --role worker --ip 198.19.0.12");
    restart();

    // All its nodes, or none: `n` was never seen, so it is no rack's.
    let refusal = ctl.fails("node deploy web n --profile bare --yes");
    assert_contains(&refusal, "n is not a node of this rack");
    assert_contains(
        &ctl.run("node deploy web --profile bare").stderr,
        "serial ONE",
    );
    ctl.ok("node deploy web --profile disk --yes");
    let attempt = machine.attempt();
    machine.claim(attempt).ok();
    ctl.ok("node abort web");
    assert_eq!(machine.progress(attempt), 403);
    restart();
    assert_no_work(&machine);

    let mut command = ctl.command("node deploy web --profile bare --yes --wait");
    let mut wait = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    ctl.ok("node wait web --state deploying");
    install(&machine);
    assert!(wait.wait().unwrap().success());
    restart();
    assert!(machine.boots_its_disk());
    assert_eq!(ctl.json::<Why>("why web").state, Some(State::Deployed));

    site.region.start().unwrap();
    drain(&site);
    let node = site.node("web");
    assert_eq!((node.state, node.conflicts.len()), (State::Deployed, 0));
    assert_eq!(node.ip.unwrap().to_string(), "198.19.0.12");
    let mut events: Vec<Event> = site.ctl().json("events");
    events.retain(|event| event.node.is_some() && event.kind != "node.enlisted");
    let told = events
        .iter()
        .map(|it| (it.kind.as_str(), it.actor.as_str()));
    let (user, rack) = ("user root at rack dc0", "rack dc0");
    assert_eq!(
        Vec::from_iter(told.skip_while(|(kind, _)| *kind != "node.accepted")),
        [
            ("node.accepted", user),
            ("node.deploying", user),
            ("node.writing", rack),
            ("node.aborted", user),
            ("node.deploying", user),
            ("node.writing", rack),
            ("node.installed", rack),
        ]
    );
}

#[test]
fn what_the_region_decided_meanwhile_stops_a_grant_that_has_not_begun() {
    let (site, _) = site_with("");
    let machines: Vec<_> = (2..=9).map(|number| waiting(&site, number)).collect();
    drain(&site);
    for number in [4, 5, 6, 9] {
        let accept = format!("enlist accept {} --name m{number}", mac(number));
        site.ctl().ok(&accept);
    }
    let (_other, _) = site.add_rack("dc1", 1);
    site.apply(&format!(
        "{SUBNET}{PROFILES}[subnet.far]\nrack = \"dc1\"\ncidr = \"198.19.1.0/24\"\ndhcp = \"serve\"\n"
    ));
    apart(
        &site,
        |ctl| {
            ctl.ok(&format!("enlist accept {} --name db", mac(7)));
            ctl.ok(&format!("enlist accept {} --ip 198.19.0.20", mac(8)));
            ctl.ok("enlist accept --all");
            ctl.ok("node deploy --rack dc0 --profile bare --yes");
        },
        |ctl| {
            ctl.ok(&format!("enlist reject {}", mac(2)));
            ctl.ok(&format!("node delete {} --yes", mac(3)));
            ctl.run("node set m4 --protected true");
            ctl.ok("node set m5 --name other");
            ctl.ok("node deploy m6 --profile disk --yes");
            ctl.ok(&format!(
                "enlist add --mac {} --name db --ip 198.19.0.20",
                mac(20)
            ));
            ctl.ok("node set m9 --ip 198.19.1.9");
        },
    );
    assert_conflict(&site, 2, State::Rejected, "the region has rejected it");
    assert_contains(&site.ctl().ok("events"), "the region has no such node");
    site.ctl().fails(&format!("node show {}", mac(3)));
    assert_conflict(&site, 4, State::Ready, "the region has protected it");
    assert_conflict(&site, 5, State::Ready, "it was m5 there, and is other");
    assert_conflict(
        &site,
        6,
        State::Failed,
        "deploying with disk; both are stopped",
    );
    assert_conflict(&site, 7, State::Ready, "the name db belongs to");
    assert_conflict(&site, 8, State::Ready, "198.19.0.20 belongs to db");
    assert_contains(&site.ctl().ok("node show m9"), "it belongs to rack dc1");
    assert_eq!(
        local(&site).json::<NodeView>("node show db").macs,
        [mac(20)]
    );
    machines.iter().for_each(assert_no_work);

    site.ctl().ok("node deploy m6 --profile bare --yes");
    assert!(site.node("m6").conflicts.is_empty());
    install(&machines[4]);
}

#[test]
fn an_install_at_the_rack_is_never_overwritten_by_a_grant_made_in_ignorance() {
    let (site, known) = site_with("");
    known.start_agent();
    let [guarded, again] = [3, 4].map(|number| waiting(&site, number));
    drain(&site);
    site.ctl().ok("enlist accept --all");
    site.ctl()
        .ok(&format!("node deploy {} --profile bare --yes", mac(4)));
    let mut unknown = None;
    apart(
        &site,
        |ctl| {
            let unknown = unknown.insert(waiting(&site, 2));
            ctl.ok("enlist accept --all");
            ctl.ok("node deploy --all --profile bare --yes");
            [&known, unknown, &guarded, &again]
                .into_iter()
                .for_each(install);
        },
        |ctl| {
            ctl.ok(&format!("enlist add --mac {} --name db --rack dc0", mac(2)));
            ctl.run(&format!("node set {} --protected true", mac(3)));
            ctl.fails(&format!("node abort {}", mac(4)));
            let nodes = format!("n db {}", mac(4));
            ctl.ok(&format!(
                "node deploy {nodes} --profile disk --overwrite --yes"
            ));
        },
    );
    for (number, machine) in [(1, &known), (2, &unknown.unwrap()), (3, &guarded)] {
        let node = assert_conflict(&site, number, State::Deployed, "that deployment stands");
        assert_eq!(node.deployment.unwrap().profile.as_str(), "bare");
        assert!(node.grant.is_none() && machine.boots_its_disk());
    }
    assert_conflict(&site, 4, State::Failed, "the later grant is void");
    assert_no_work(&again);
}

#[test]
fn a_secret_or_an_image_that_the_rack_lacks_is_a_clear_refusal() {
    let (site, _) = site_with("");
    let mut image = images::fake_system(&site, "private", Arch::Amd64);
    image.secret = true;
    images::put(&site, &image);
    site.ctl().with_input("secret set key", "hunter2").expect(0);
    site.write("key.j2", "#cloud-config\npassword: {{ secrets.key }}\n");
    site.apply(&format!(
        "{SUBNET}{PROFILES}[profile.private]\nimage = \"private\"\nboot = \"always\"\n\
         [profile.keyed]\nimage = \"live\"\nboot = \"always\"\ncloud_init = \"key.j2\"\n\
         [role.keyed]\nprofile = \"keyed\"\n"
    ));
    let (machine, _second) = (waiting(&site, 2), waiting(&site, 3));
    let (ctl, deploy) = (local(&site), format!("node deploy {} --yes", mac(2)));
    assert_contains(
        &ctl.fails("enlist accept --all --role keyed"),
        "the secret key",
    );
    ctl.ok(&format!("enlist accept {}", mac(2)));
    let refusal = |profile| ctl.fails(&format!("{deploy} --profile {profile}"));
    assert_contains(
        &refusal("keyed"),
        "the secret key, which this rack does not hold",
    );
    assert_contains(&refusal("private"), "the secret image private");

    // Once another of its nodes has the secret, the rack may use it.
    site.ctl()
        .ok(&format!("enlist accept {} --role keyed", mac(3)));
    drain(&site);
    site.region.stop().unwrap();
    site.rack.stop().unwrap();
    let data = rackd_model::Digest::of(b"data");
    std::fs::remove_file(site.rack.state_dir().join(format!("rack/blobs/{data}"))).unwrap();
    site.rack.start().unwrap();
    assert_contains(&refusal("bare"), "the image cloud or the file");
    ctl.ok(&format!("{deploy} --profile keyed"));
    let booted = machine.client.boot(Pxe::Uefi);
    let url = format!("{}user-data", booted.argument("ds=nocloud-net;s="));
    assert_contains(&machine.client.get(&url).ok().text(), "hunter2");
    site.region.start().unwrap();
    assert!(
        site.wait_for_state(mac(2), State::Deploying)
            .conflicts
            .is_empty()
    );
}

#[test]
fn waiting_for_an_erase_fails_if_somebody_aborts_it() {
    let (site, machine) = site_with("");
    machine.start_agent();
    site.wait_for_state("n", State::Ready);
    for aborted in [true, false] {
        let mut command = site
            .ctl()
            .command("node release n --erase quick --yes --wait");
        let wait = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
        wait_until("the rack to hear of the erase", || {
            local(&site).json::<NodeView>("node show n").state == State::Releasing
        });
        match aborted {
            true => drop(local(&site).ok("node abort n")),
            false => install(&machine),
        }
        let ended = wait.unwrap().wait_with_output().unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert_eq!(said.contains("did not finish"), aborted, "{said}");
        assert_eq!(ended.status.success(), !aborted);
    }
}

#[test]
fn why_keeps_the_code_of_a_failure_across_a_restart() {
    let (site, mut machine) = site_with("");
    machine.disks = vec![disk("sda", None, 100, "somebody's data")];
    site.ctl().ok("node deploy n --yes");
    let attempt = machine.attempt();
    drain(&site);
    site.region.stop().unwrap();
    let backlog = || site.rack.status().unwrap().rack.unwrap().backlog;
    assert_eq!(machine.claim(attempt).status, 403);
    wait_until("the failure and its explanation", || backlog() >= 2);
    let before: Why = local(&site).json("why n");
    site.rack.restart().unwrap();
    let after: Why = local(&site).json("why n");
    assert_eq!(
        (after.code.as_str(), after.stage),
        ("job_failed", before.stage)
    );
    assert_eq!(after.advice, before.advice);
    assert_eq!(after.timeline.len(), before.timeline.len());

    site.rack.stop().unwrap();
    std::fs::remove_file(site.rack.state_dir().join("rack/timelines")).unwrap();
    site.rack.start().unwrap();
    let after: Why = local(&site).json("why n");
    assert_eq!((after.code, after.stage), (before.code, before.stage));
    assert_eq!((after.advice, after.timeline.len()), (before.advice, 0));
}

#[test]
fn a_rack_put_back_from_a_snapshot_does_not_write_again() {
    let (site, machine) = site_with("");
    let restore = crate::link::snapshot(&site.rack);
    machine.start_agent();
    site.wait_for_state("n", State::Ready);
    site.ctl().ok("node deploy n --yes");
    drain(&site);
    // The region never hears of the install, and the rack forgets it.
    site.region.stop().unwrap();
    install(&machine);
    site.uplink.cut().unwrap();
    site.region.start().unwrap();
    restore();
    site.uplink.mend().unwrap();
    let node = site.wait_for_state("n", State::Failed);
    assert_contains(&node.cause.unwrap(), "put back from a snapshot");
    assert!(!matches!(machine.start_agent().order, Order::Work { .. }));
}

#[test]
fn a_rack_that_lost_its_disk_rebuilds_and_serves_its_nodes_alone_again() {
    let (site, machine) = site_with("ip = \"198.19.0.11\"");
    machine.start_agent();
    site.wait_for_state("n", State::Ready);
    site.ctl().ok("node deploy n --profile bare --yes");
    install(&machine);
    site.wait_for_state("n", State::Deployed);
    site.rack.kill().unwrap();
    std::fs::remove_dir_all(site.rack.state_dir()).unwrap();
    site.invite("dc0").unwrap();
    site.rack.start().unwrap();
    site.rack.wait_until_serving().unwrap();

    site.region.stop().unwrap();
    site.rack.restart().unwrap();
    assert_eq!(machine.client.lease().yiaddr.to_string(), "198.19.0.11");
    assert!(machine.boots_its_disk());
    let newcomer = waiting(&site, 2);
    local(&site).ok("enlist accept --all --name new");
    local(&site).ok("node deploy new --profile bare --yes");
    install(&newcomer);
    site.region.start().unwrap();
    site.wait_for_state("new", State::Deployed);
}
