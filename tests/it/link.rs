//! A rack and its region: joining, parting, and coming together again.

mod certificates;
mod clocks;
mod disks;
pub mod files;

pub use disks::start_on_small_disk;

use crate::harness::{Pxe, SUBNET, Site, images, mac, wait_until};
use rackd_lab::{Daemon, Layout};
use rackd_model::{Arch, Payload, State};
use rackd_protocol::api::{Event, Link, NodeView};
use std::fs;

fn wait_for_error(rack: &Daemon, words: &str) {
    let says = |status: &rackd_protocol::api::RackStatus| {
        status.link != Link::Up
            && status
                .link_error
                .as_ref()
                .is_some_and(|error| error.contains(words))
    };
    rack.wait_for_rack(words, says).unwrap();
}

fn rack_status(site: &Site) -> rackd_protocol::api::RackStatus {
    site.rack.status().unwrap().rack.unwrap()
}

fn enlist(site: &Site, number: u16) -> crate::harness::Client {
    let client = site.client(mac(number));
    client.lease();
    client.enlist();
    client
}

fn events(site: &Site, kind: &str) -> usize {
    let events: Vec<Event> = site.ctl().json("events");
    events.iter().filter(|event| event.kind == kind).count()
}

fn token_file(site: &Site) -> std::path::PathBuf {
    Layout::remote_rack(&site.scratch, "dc0")
        .rack
        .unwrap()
        .join_token_file
        .unwrap()
}

#[test]
fn a_token_joins_one_rack_once() {
    let site = Site::split().ready();
    let token = fs::read(token_file(&site)).unwrap();
    fs::remove_file(token_file(&site)).unwrap();
    site.rack.restart().unwrap();
    site.rack.wait_until_linked().unwrap();

    // Another host with the same token is one that has lost its disk.
    site.rack.stop().unwrap();
    fs::remove_dir_all(site.rack.state_dir()).unwrap();
    fs::write(token_file(&site), token).unwrap();
    site.rack.start().unwrap();
    wait_for_error(&site.rack, "has been used");

    site.invite("dc0").unwrap();
    site.rack.wait_until_linked().unwrap();
    let client = site.client(mac(1));
    site.rack
        .wait_for_rack("its images", |status| status.transfer.files == 0)
        .unwrap();
    client.boot(Pxe::Bios);
    client.enlist();
    site.wait_for_state(mac(1), State::New);
}

#[test]
fn a_removed_rack_is_shut_out_until_it_has_a_new_token() {
    let site = Site::split().ready();
    site.ctl().ok("rack remove dc0");
    wait_for_error(&site.rack, "removed or replaced");
    let client = site.client(mac(1));
    client.boot(Pxe::Bios);
    client.enlist();
    assert!(site.ctl().json::<Vec<NodeView>>("enlist list").is_empty());
    site.invite("dc0").unwrap();
    site.wait_for_state(mac(1), State::New);
}

#[test]
fn a_rack_tells_its_token_to_no_other_region() {
    let site = Site::split();
    let token = site.ctl().ok("enlist rack dc0");
    for daemon in [&site.rack, &site.region] {
        daemon.stop().unwrap();
        fs::remove_dir_all(daemon.state_dir()).unwrap();
    }
    fs::write(token_file(&site), token).unwrap();
    site.region.start().unwrap();
    site.rack.start().unwrap();
    wait_for_error(
        &site.rack,
        "no TLS with the region that the join token is from",
    );
}

#[test]
fn enlistments_made_while_the_link_is_down_arrive_exactly_once() {
    let site = Site::split().ready();
    site.uplink.cut().unwrap();
    let clients: Vec<_> = (1..=4).map(|number| site.client(mac(number))).collect();
    for client in &clients {
        client.boot(Pxe::Uefi);
        // An agent that missed its answer asks again.
        client.enlist();
        client.enlist();
        site.rack.kill().unwrap();
        site.rack.start().unwrap();
    }
    assert_eq!(site.rack.status().unwrap().rack.unwrap().backlog, 4);
    // The operator has written one of them down meanwhile.
    site.region.restart().unwrap();
    site.ctl()
        .ok(&format!("enlist add --mac {} --name db-1", mac(4)));

    // A rack that never heard the acknowledgement sends everything again.
    let restore = snapshot(&site.rack);
    site.uplink.mend().unwrap();
    let drained = || {
        site.rack
            .wait_for_rack("an empty outbox", |status| status.backlog == 0)
            .unwrap();
    };
    drained();
    restore();
    drained();

    let events: Vec<Event> = site.ctl().json("events");
    assert_eq!(
        events
            .iter()
            .filter(|event| event.kind == "node.enlisted")
            .count(),
        4,
        "{events:#?}"
    );
    for ctl in [site.ctl(), site.ctl_of(&site.rack)] {
        let states: Vec<State> = ctl
            .json::<Vec<NodeView>>("node list")
            .iter()
            .map(|node| node.state)
            .collect();
        assert_eq!(states, [State::Ready, State::New, State::New, State::New]);
    }
}

#[test]
fn a_rack_gets_only_its_own_nodes_secrets_and_secret_images() {
    let site = Site::split().ready();
    let (other, _) = site.add_rack("dc1", 1);
    let mut image = images::fake_system(&site, "private", Arch::Amd64);
    image.secret = true;
    images::put(&site, &image);
    site.apply(&format!(
        "{SUBNET}\n[subnet.far]\nrack = \"dc1\"\ncidr = \"198.19.1.0/24\"\ndhcp = \"serve\"\n\
         [profile.p]\nimage = \"private\"\nboot = \"always\"\n\
         [node.a]\nmac = \"{}\"\nip = \"198.19.0.11\"\nprofile = \"p\"\n[node.b]\nmac = \"{}\"\nip = \"198.19.1.11\"\n",
        mac(1),
        mac(2)
    ));
    let holds = |rack: &Daemon| {
        rack.wait_for_rack("its images", |status| status.transfer.files == 0)
            .unwrap();
        image.blobs().any(|blob| {
            rack.state_dir()
                .join(format!("rack/blobs/{}", blob.sha256))
                .exists()
        })
    };
    assert_eq!((holds(&site.rack), holds(&other)), (true, false));
    let nodes: Vec<NodeView> = site.ctl_of(&other).json("node list");
    assert_eq!(
        nodes
            .iter()
            .map(|node| node.name.as_str())
            .collect::<Vec<_>>(),
        ["b"]
    );
}

#[test]
fn a_file_that_is_damaged_on_the_way_is_never_served() {
    let site = Site::split().ready();
    site.rack.stop().unwrap();
    let mut image = images::fake_system(&site, "newer", Arch::Amd64);
    image.name = "enlist".parse().unwrap();
    images::put(&site, &image);
    let Payload::Kernel { kernel, .. } = image.payload else {
        unreachable!()
    };
    let stored = site
        .region
        .state_dir()
        .join(format!("region/blobs/{}", kernel.sha256));
    fs::write(&stored, images::fake("damaged", "kernel")).unwrap();
    site.rack.start().unwrap();
    wait_until("the rack to notice", || {
        site.rack.log().contains("is damaged; add its image again")
    });

    let client = site.client(mac(1));
    // The image that it replaces serves meanwhile, also after a restart.
    site.rack.restart().unwrap();
    assert_eq!(
        client.boot(Pxe::Bios).kernel,
        images::fake("enlist", "kernel")
    );
    images::upload(&site, &images::fake("newer", "kernel"));
    site.rack
        .wait_for_rack("its images", |status| status.transfer.files == 0)
        .unwrap();
    assert_eq!(
        client.boot(Pxe::Bios).kernel,
        images::fake("newer", "kernel")
    );
}

pub fn snapshot(daemon: &Daemon) -> impl FnOnce() {
    daemon.stop().unwrap();
    let (state, copy) = (
        daemon.state_dir(),
        daemon.state_dir().with_extension("copy"),
    );
    assert!(
        std::process::Command::new("cp")
            .arg("-a")
            .args([&state, &copy])
            .status()
            .unwrap()
            .success()
    );
    daemon.start().unwrap();
    move || {
        daemon.kill().unwrap();
        fs::remove_dir_all(&state).unwrap();
        fs::rename(copy, state).unwrap();
        daemon.start().unwrap();
    }
}

#[test]
fn a_rack_that_goes_back_to_a_snapshot_loses_no_later_fact() {
    let site = Site::split().ready();
    let restore = snapshot(&site.rack);
    let enlist = |number| {
        let client = site.client(mac(number));
        client.lease();
        client.enlist();
        site.wait_for_state(mac(number), State::New);
    };
    enlist(1);
    restore();
    enlist(2);
}

#[test]
fn a_rack_follows_a_region_that_was_put_back_from_a_copy() {
    let site = Site::split().ready();
    let restore = snapshot(&site.region);
    let add = |number| {
        site.ctl().ok(&format!(
            "enlist add --mac {} --name n{number}",
            mac(number)
        ))
    };
    let names = || {
        Vec::from_iter(
            site.ctl_of(&site.rack)
                .json::<Vec<NodeView>>("node list")
                .iter()
                .map(|node| node.name.to_string()),
        )
    };
    add(1);
    wait_until("the rack to have the first node", || names() == ["n1"]);
    site.rack.stop().unwrap();
    restore();
    add(2);
    add(3);
    site.rack.start().unwrap();
    wait_until("the rack to have only the later nodes", || {
        names() == ["n2", "n3"]
    });
}
