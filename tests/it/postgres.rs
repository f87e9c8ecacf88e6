//! A region of several processes on one PostgreSQL, over TLS with a password.

mod certificates;
mod faults;
mod files;
mod watching;

use crate::harness::{Outcome, Pxe, REGION_IP, Site, assert_contains, images, mac, wait_until};
use rackd_lab::{Daemon, Layout, RegionRole, Roles};
use rackd_model::{Arch, Payload, State};
use rackd_protocol::api::{Event, Lease, NodeView, RackInfo};
use rackd_testing::postgres::{PASSWORD, Postgres};
use std::{
    collections::BTreeSet,
    fs,
    sync::atomic::{AtomicUsize, Ordering},
};

const SERVER: &str = "198.18.0.9";
const SECOND: &str = "198.18.0.8";

/// Starts a server on the transit network, and returns it with its URL.
pub fn server(site: &Site) -> (Postgres, String) {
    let host = site.scratch.host("postgres").unwrap();
    let address = format!("{SERVER}/24");
    site.transit
        .plug(&host, "transit", None, Some(&address))
        .unwrap();
    let mut server = Postgres::new(Some(host.namespace()));
    let identity = rcgen::generate_simple_self_signed([SERVER.to_owned()]).unwrap();
    server.write("data/server.crt", &identity.cert.pem());
    server.write("data/server.key", &identity.signing_key.serialize_pem());
    server.configure(&format!("listen_addresses = '{SERVER}'\nssl = on"));
    server.start();
    let roots = site.write("database.pem", identity.cert.pem());
    let options = format!("sslmode=verify-full&sslrootcert={roots}");
    (
        server,
        format!("postgres://rackd:{PASSWORD}@{SERVER}/postgres?{options}"),
    )
}

/// `[region]` is the file's last table.
pub fn set_database(daemon: &Daemon, url: Option<&str>) {
    let file = fs::read_to_string(daemon.config_path()).unwrap();
    let (kept, _) = file.split_once("database = ").unwrap_or((&file, ""));
    let line = url.map(|url| format!("database = {url:?}\n"));
    fs::write(
        daemon.config_path(),
        kept.to_owned() + &line.unwrap_or_default(),
    )
    .unwrap();
}

/// A second process, not started yet, and without the key.
fn second_process(site: &Site, url: &str) -> Daemon {
    let host = site.scratch.host("second").unwrap();
    let address = format!("{SECOND}/24");
    site.transit
        .plug(&host, "transit", None, Some(&address))
        .unwrap();
    let listen = format!("{SECOND}:7443").parse().unwrap();
    let roles = Roles {
        rack: None,
        region: Some(RegionRole { listen }),
    };
    let second = Daemon::new("second", &host, &site.programs, &roles).unwrap();
    set_database(&second, Some(url));
    second
}

fn copy_key(from: &Daemon, to: &Daemon) {
    fs::create_dir_all(to.state_dir().join("region")).unwrap();
    let key = |daemon: &Daemon| daemon.state_dir().join("region/secret.key");
    fs::copy(key(from), key(to)).unwrap();
}

/// The rack is connected to `site.region`, and knows the second process too.
pub fn pair() -> (Site, Daemon, Postgres) {
    let site = Site::split_stopped();
    let (server, url) = server(&site);
    set_database(&site.region, Some(&url));
    let mut roles = Layout::remote_rack(&site.scratch, "dc0");
    let regions = &mut roles.rack.as_mut().unwrap().regions;
    regions.push(format!("https://{SECOND}:7443"));
    site.rack.configure(&roles).unwrap();
    let site = site.started().ready();
    let second = second_process(&site, &url);
    copy_key(&site.region, &second);
    second.start().unwrap();
    (site, second, server)
}

fn names(site: &Site, daemon: &Daemon) -> BTreeSet<String> {
    let nodes: Vec<NodeView> = site.ctl_of(daemon).json("node list");
    nodes.iter().map(|node| node.name.to_string()).collect()
}

#[test]
fn a_command_to_one_process_reaches_a_rack_at_another() {
    let (site, second, mut server) = pair();
    let ctl = site.ctl_of(&second);
    assert!(ctl.json::<Vec<RackInfo>>("rack list")[0].connected);
    let added = ctl.run(&format!("enlist add --mac {} --name a --rack dc0", mac(1)));
    assert!(!added.expect(0).stderr.contains("away"));
    assert!(names(&site, &site.rack).contains("a"));

    // The follower is woken by the other process's commit, and the timeline is
    // too long for a notification.
    let last = ctl.json::<Vec<Event>>("events").pop().unwrap().id;
    let client = site.client(mac(2));
    let path = format!("/v1/events?wait=true&cursor={last}");
    std::thread::scope(|scope| {
        let follower = scope.spawn(|| site.api("GET", &path, b"").ok());
        ctl.ok("token create --role viewer");
        assert_contains(
            &String::from_utf8_lossy(&follower.join().unwrap().body),
            "token.created",
        );
    });
    (0..8).for_each(|_| drop(client.boot(Pxe::Uefi)));
    let why = ctl
        .run(&format!("why {} --json", mac(2)))
        .json::<rackd_protocol::api::Why>();
    assert!(why.timeline.len() > 30, "{why:?}");
    assert_ne!(
        server
            .sql("postgres", "SELECT count(*) FROM shared_notes")
            .unwrap(),
        ["0"]
    );
    assert_eq!(
        ctl.json::<Vec<Lease>>("lease list")[0].mac,
        mac(2).to_string()
    );
    // The overview, too, comes through the process that holds the rack.
    let stream = std::os::unix::net::UnixStream::connect(&second.ctl.socket).unwrap();
    let there = crate::harness::http::exchange(stream, "GET", "/v1/overview", &[], b"");
    let there: rackd_protocol::api::Page<rackd_protocol::api::RackOverview> = there.ok().json();
    assert_eq!(crate::overview::machines(&there.items[0]), 1);
    // The console's own query runs on this engine too.
    let viewer = crate::security::token(&site, "--role viewer");
    let rows = crate::security::Caller::new(&site, 50).call(&viewer, "GET /console/data/nodes", "");
    assert_eq!(
        rows.ok().json::<serde_json::Value>()["nodes"][0]["name"],
        "a"
    );

    server.crash();
    let refusal = ctl.fails(&format!("enlist add --mac {} --name b", mac(3)));
    assert_contains(
        &refusal,
        "the PostgreSQL database postgres at 198.18.0.9:5432",
    );
    client.enlist();
    server.start();
    site.wait_for_state(mac(2), State::New);
    wait_until("the rack to be seen from both processes", || {
        [&ctl, &site.ctl()].iter().all(|ctl| {
            let racks = ctl.run("rack list --json");
            racks.code == 0 && racks.json::<Vec<RackInfo>>()[0].connected
        })
    });
    ctl.ok(&format!("enlist add --mac {} --name b", mac(3)));
    wait_until("the rack to have it", || {
        names(&site, &site.rack).contains("b")
    });

    assert_contains(&ctl.ok("audit --kind token"), "token.created");

    site.rack.stop().unwrap();
    wait_until("the rack to be away", || {
        !ctl.json::<Vec<RackInfo>>("rack list")[0].connected
    });
    assert!(!(refusal + &site.region.log() + &second.log()).contains(PASSWORD));
}

#[test]
fn killing_a_process_under_load_loses_nothing() {
    let (site, second, _server) = pair();
    let ctl = site.ctl_of(&second);
    let (token, ca) = (
        ctl.ok("token create --role admin"),
        site.write("ca.pem", ctl.ok("token ca")),
    );
    let remote = |line: &str| {
        let mut command = site.rack.host.command(&site.programs.rackctl).unwrap();
        command.env(
            "RACKCTL_URL",
            format!("https://{REGION_IP}:7443,https://{SECOND}:7443"),
        );
        command
            .env("RACKCTL_TOKEN", token.trim())
            .env("RACKCTL_CA", &ca);
        Outcome::of(command.env_remove("RACKCTL_SOCKET").args(line.split(' ')))
    };

    // Only the process that is about to die has ever seen this image.
    site.rack.stop().unwrap();
    second.stop().unwrap();
    let mut image = images::fake_system(&site, "big", Arch::Amd64);
    let content = images::noise("big", (5 << 19) + 7);
    let kernel = images::upload(&site, &content);
    image.payload = Payload::Kernel {
        kernel,
        initrds: Vec::new(),
    };
    images::put(&site, &image);
    site.region.kill().unwrap();
    second.start().unwrap();
    site.rack.start().unwrap();
    let copy = site
        .rack
        .state_dir()
        .join(format!("rack/blobs/{}", kernel.sha256));
    wait_until("the rack to have the image", || {
        fs::read(&copy).is_ok_and(|it| it == content)
    });
    site.region.start().unwrap();

    let (done, mut acknowledged) = (AtomicUsize::new(0), BTreeSet::new());
    let add = |first: u16| {
        let added = (first..first + 15).filter(|number| {
            let outcome = remote(&format!(
                "enlist add --mac {} --name n{number}",
                mac(*number)
            ));
            done.fetch_add(1, Ordering::Relaxed);
            outcome.code == 0
        });
        added.map(|number| format!("n{number}")).collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        let adders = [100, 200].map(|first| scope.spawn(move || add(first)));
        for (after, daemon, number) in [(5, &second, 1), (15, &*site.region, 2)] {
            wait_until("some load", || done.load(Ordering::Relaxed) >= after);
            let client = site.client(mac(number));
            client.lease();
            client.enlist();
            daemon.kill().unwrap();
            if number == 1 {
                daemon.start().unwrap();
            }
        }
        acknowledged.extend(adders.into_iter().flat_map(|it| it.join().unwrap()));
    });
    assert!(
        acknowledged.len() >= 26,
        "more failed than were in flight: {acknowledged:?}"
    );
    remote(&format!("enlist add --mac {} --name last", mac(9))).expect(0);
    wait_until("the rack and the survivor to agree", || {
        names(&site, &second) == names(&site, &site.rack)
    });
    assert!(names(&site, &second).is_superset(&acknowledged));
    let events: Vec<Event> = remote("events --json").expect(0).json();
    assert_eq!(
        events
            .iter()
            .filter(|it| it.kind == "node.enlisted")
            .count(),
        2
    );

    second.stop().unwrap();
    let nobody = remote("node list").expect(1).stderr;
    assert_contains(&nobody, SECOND);
    assert_contains(&nobody, &REGION_IP.to_string());
}

#[test]
fn a_database_that_goes_back_under_running_processes_is_filled_in() {
    let (site, second, mut server) = pair();
    let ctl = site.ctl_of(&second);
    let mut swap = |from, to| {
        server.crash();
        server.copy(from, to);
        server.start();
        wait_until("the processes to reconnect", || {
            [&ctl, &site.ctl()]
                .iter()
                .all(|ctl| ctl.run("node list").code == 0)
        });
    };
    swap("data", "standby");
    let client = site.client(mac(1));
    client.lease();
    client.enlist();
    site.wait_for_state(mac(1), State::New);
    ctl.ok(&format!("enlist accept {} --name later", mac(1)));
    wait_until("the rack to have it", || {
        names(&site, &site.rack).contains("later")
    });

    // The older history overtakes the rack's revision before the rack is back.
    site.rack.stop().unwrap();
    swap("standby", "data");
    assert!(names(&site, &second).is_empty());
    for number in 2..8 {
        ctl.ok(&format!(
            "enlist add --mac {} --name n{number}",
            mac(number)
        ));
    }
    site.rack.start().unwrap();
    wait_until("the two to agree", || {
        let names = [&second, &*site.rack].map(|daemon| names(&site, daemon));
        names[0].len() == 7 && names[0] == names[1]
    });
    assert_eq!(site.node("later").state, State::Ready);

    // A process that dies cannot say that its racks are gone.
    site.uplink.cut().unwrap();
    site.region.kill().unwrap();
    wait_until("the rack to be away", || {
        !ctl.json::<Vec<RackInfo>>("rack list")[0].connected
    });
}

#[test]
fn a_process_with_the_wrong_key_password_or_ca_says_so() {
    let site = Site::split_stopped();
    let (_server, url) = server(&site);
    set_database(&site.region, Some(&url));
    site.region.start().unwrap();
    let second = second_process(&site, &url);
    let refusal = |url: &str| {
        set_database(&second, Some(url));
        let said = site.rackd(&second, "").expect(1).stderr;
        assert!(!said.contains(PASSWORD), "{said}");
        said
    };
    assert_contains(
        &refusal(&url),
        "secret.key must be this region's key; copy it",
    );
    fs::write(second.state_dir().join("region/secret.key"), [7; 32]).unwrap();
    assert_contains(&refusal(&url), "the key is not the one that sealed it");
    copy_key(&site.region, &second);
    assert_contains(
        &refusal(&url.replace('@', "x@")),
        "password authentication failed",
    );
    let unknown = rcgen::generate_simple_self_signed([SERVER.to_owned()]).unwrap();
    site.write("other.pem", unknown.cert.pem());
    assert_contains(
        &refusal(&url.replace("database.pem", "other.pem")),
        "is not from a trusted CA",
    );

    let (plain, _) = url.split_once('?').unwrap();
    assert_contains(&refusal(plain), "is not from a trusted CA");
    set_database(&second, Some(&format!("{plain}?sslmode=require")));
    second.start().unwrap();
}
