//! Backups, restores, the move to PostgreSQL and a full disk, and what each
//! does to grants and to what the racks know.

use super::{Machine, apply, disk, site_with};
use crate::{
    harness::{Site, assert_contains, images, mac, wait_until},
    postgres::{server, set_database},
};
use rackd_lab::Signal;
use rackd_model::{Id, State};
use rackd_protocol::{
    api::{Event, NodeView},
    link::agent::Attempt,
};
use std::{fs, os::unix::fs::PermissionsExt};

fn install(machine: &Machine) -> Attempt {
    let attempt = machine.attempt();
    machine.claim(attempt).ok();
    machine.finish(attempt).ok();
    attempt
}

fn drain(site: &Site) {
    let empty = |status: &rackd_protocol::api::RackStatus| status.backlog == 0;
    site.rack.wait_for_rack("an empty outbox", empty).unwrap();
}

fn lose_region(site: &Site) {
    site.region.kill().unwrap();
    fs::remove_dir_all(site.region.state_dir()).unwrap();
}

fn restores_and_converges(into_postgres: bool) {
    let (site, machine) = site_with("");
    let (ctl, token) = (site.ctl(), site.ctl().ok("token create --role operator"));
    let (ca, images) = (ctl.ok("token ca"), ctl.ok("image list --json"));
    ctl.with_input("secret set word", "hunter2").expect(0);
    ctl.ok("node deploy n --profile bare --yes");
    let file = site.write("region.backup", "rackd backup 1\nof an older day");
    ctl.ok("backup region.backup --unencrypted");
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );

    // All this happens after the backup.
    let spent = install(&machine);
    apply(&site, "[profile.later]\nimage = \"cloud\"");
    let [waiting, later] = [2, 3].map(|number| Machine {
        client: site.client(mac(number)),
        disks: vec![disk("sda", Some(&format!("S{number}")), 100, "")],
    });
    for new in [&waiting, &later] {
        new.start_agent();
        site.wait_for_state(new.client.mac, State::New);
    }
    ctl.ok(&format!(
        "enlist accept {} --name later --ip 198.19.0.30",
        mac(3)
    ));
    ctl.ok("node deploy later --profile later --yes");
    install(&later);
    ctl.ok(&format!("enlist add --mac {} --name unseen", mac(4)));
    drain(&site);
    assert_contains(
        &site
            .rackd(&site.region, "restore region.backup")
            .expect(1)
            .stderr,
        "another rackd",
    );
    site.rack.stop().unwrap();
    lose_region(&site);

    let database = into_postgres.then(|| server(&site));
    set_database(&site.region, database.as_ref().map(|it| it.1.as_str()));
    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 100] ^= 1;
    for (spoilt, why) in [
        (&whole[..whole.len() - 1], "cut short"),
        (&flipped, "damaged"),
    ] {
        site.write("spoilt", spoilt);
        assert_contains(
            &site.rackd(&site.region, "restore spoilt").expect(1).stderr,
            why,
        );
        assert!(!site.region.state_dir().join("region").exists());
    }
    let restored = site.rackd(&site.region, "restore region.backup").expect(0);
    assert_contains(&restored.stdout, "grants voided: 1");
    site.rackd(&site.region, "restore region.backup").expect(1);
    site.region.start().unwrap();
    assert_contains(&ctl.ok("audit"), "the region was restored");
    assert_contains(&site.node("n").cause.unwrap(), "the region was restored");
    assert_eq!(
        (ctl.ok("token ca"), ctl.ok("image list --json")),
        (ca.clone(), images)
    );
    assert_contains(&ctl.ok("secret list"), "word");
    let with_token = |token: &str, line: &str| {
        let mut command = site.region.host.command(&site.programs.rackctl).unwrap();
        command.args(["--url", "https://198.18.0.1:7443", "--token", token.trim()]);
        command
            .args(["--ca", &site.write("ca.pem", &ca)])
            .args(line.split(' '));
        crate::harness::Outcome::of(command.current_dir(site.scratch.dir()))
    };
    // It may have been revoked since the backup.
    assert_contains(&with_token(&token, "node list").expect(1).stderr, "revoked");
    let token = ctl.ok("token create --role operator");
    let remote = |line| with_token(&token, line);
    remote("node list").expect(0);
    assert_contains(
        &remote("backup denied --unencrypted").expect(1).stderr,
        "needs the role admin",
    );
    assert!(!site.scratch.dir().join("denied").exists());

    // An operator who goes by the old state must not wipe the machine either.
    ctl.ok("node deploy n --profile bare --yes");
    fs::remove_dir_all(site.rack.state_dir().join("rack/blobs")).unwrap();
    site.rack.start().unwrap();
    site.rack.wait_until_linked().unwrap();
    site.rack.wait_until_serving().unwrap();
    for side in [site.ctl(), site.ctl_of(&site.rack)] {
        let nodes: Vec<NodeView> = side.json("node list");
        let states: Vec<_> = nodes.iter().map(|it| (it.macs[0], it.state)).collect();
        let expected = [(3, State::Deployed), (1, State::Deployed), (2, State::New)];
        assert_eq!(states, expected.map(|(number, state)| (mac(number), state)));
    }
    assert_eq!(site.node("later").ip, Some([198, 19, 0, 30].into()));
    assert_contains(&ctl.fails("node release later --yes"), "protected");
    assert!(machine.boots_its_disk() && later.boots_its_disk());
    let id = Id::random();
    assert_eq!(machine.claim(Attempt { id, ..spent }).status, 403);
    let events: Vec<Event> = ctl.json("events");
    assert!(
        events
            .iter()
            .any(|it| it.kind == "node.lost" && it.message.contains("unseen"))
    );
    ctl.ok("backup again.backup --unencrypted");
}

#[test]
fn a_backup_is_restored_into_sqlite_and_the_rack_that_is_ahead_fills_it_in() {
    restores_and_converges(false);
}

#[test]
fn a_backup_is_restored_into_postgres_and_the_rack_that_is_ahead_fills_it_in() {
    restores_and_converges(true);
}

#[test]
fn a_deleted_node_does_not_come_back_in_place_of_its_replacement() {
    let (site, _) = site_with("");
    let ctl = site.ctl();
    let add = |number| {
        format!(
            "enlist add --mac {} --name db --ip 198.19.0.30",
            mac(number)
        )
    };
    ctl.ok(&add(2));
    ctl.ok("backup region.backup --unencrypted");
    ctl.ok("node delete db --yes");
    ctl.ok(&add(3));
    ctl.ok("node deploy db --profile bare --yes");
    install(&Machine {
        client: site.client(mac(3)),
        disks: vec![disk("sda", Some("S3"), 100, "")],
    });
    site.wait_for_state("db", State::Deployed);
    site.restore("region.backup");
    site.wait_for_state(mac(3), State::Deployed);
    let db = site.node("db");
    assert_eq!((db.macs[0], db.ip), (mac(3), Some([198, 19, 0, 30].into())));
    ctl.fails(&format!("node show {}", mac(2)));
}

#[test]
fn a_node_that_made_way_after_the_backup_keeps_its_record() {
    let (site, _) = site_with("");
    let ctl = site.ctl();
    let deploy = |number, serial| {
        ctl.ok(&format!(
            "enlist add --mac {} --name db --ip 198.19.0.30",
            mac(number)
        ));
        ctl.ok("node deploy db --profile bare --yes");
        let machine = Machine {
            client: site.client(mac(number)),
            disks: vec![disk("sda", Some(serial), 100, "")],
        };
        install(&machine);
        site.wait_for_state("db", State::Deployed);
        machine
    };
    let first = deploy(2, "S2");
    ctl.ok("backup region.backup --unencrypted");
    ctl.ok("node set db --name old --ip 198.19.0.31");
    first.client.lease();
    deploy(3, "S3");
    site.restore("region.backup");
    site.wait_for_state(mac(3), State::Deployed);
    let [old, new] = [2, 3].map(|number| site.node(mac(number)));
    assert_eq!([old.name.as_str(), new.name.as_str()], ["old", "db"]);
    assert_eq!(new.ip, Some([198, 19, 0, 30].into()));
    assert!(!ctl.ok("events").contains("node.deleted"));
}

#[test]
fn a_region_moves_to_postgres_with_its_racks_and_grants() {
    let (site, machine) = site_with("");
    site.ctl().ok("node deploy n --profile bare --yes");
    let before = site.ctl().ok("node list --json");
    site.region.stop().unwrap();
    let (server, url) = server(&site);
    let refusal = |words| site.rackd(&site.region, words).expect(1).stderr;
    assert_contains(&refusal("move-to-postgres"), "set database");
    set_database(&site.region, Some(&url));
    assert_contains(&refusal(""), "run `rackd move-to-postgres`");
    server
        .sql("postgres", "CREATE TABLE theirs (a INT)")
        .unwrap();
    assert_contains(&refusal("move-to-postgres"), "is not empty");
    server.sql("postgres", "DROP TABLE theirs").unwrap();

    // The second time is as after a crash just before the old file was retired.
    let old = site.region.state_dir().join("region/region.db");
    let unretired = fs::read(&old).unwrap();
    site.rackd(&site.region, "move-to-postgres").expect(0);
    fs::write(&old, unretired).unwrap();
    site.rackd(&site.region, "move-to-postgres").expect(0);
    set_database(&site.region, None);
    assert_contains(&refusal(""), "is in PostgreSQL now");

    set_database(&site.region, Some(&url));
    site.rack.stop().unwrap();
    fs::remove_dir_all(site.region.state_dir().join("region/blobs")).unwrap();
    fs::remove_dir_all(site.rack.state_dir().join("rack/blobs")).unwrap();
    for daemon in [&site.region, &site.rack] {
        daemon.start().unwrap();
    }
    site.rack.wait_until_linked().unwrap();
    site.rack.wait_until_serving().unwrap();
    site.region.restart().unwrap();
    assert_eq!(site.ctl().ok("node list --json"), before);
    install(&machine);
    site.wait_for_state("n", State::Deployed);
}

#[test]
fn a_full_disk_under_the_region_is_named_and_loses_nothing() {
    let site = Site::split_stopped();
    let (region, state) = (&site.region, site.region.state_dir());
    fs::create_dir(&state).unwrap();
    // The small disk exists only in this process's mount namespace.
    let mut holder = region.host.command("sh").unwrap();
    let script = "mount -t tmpfs -o size=8m small \"$0\" && echo mounted && exec sleep 600";
    let holder = region
        .host
        .spawn("disk", holder.args(["-c", script]).arg(&state))
        .unwrap();
    wait_until("the mount", || holder.log().contains("mounted"));
    let start = || {
        let mut command = region.host.command("nsenter").unwrap();
        command.arg(format!("--mount=/proc/{}/ns/mnt", holder.pid()));
        region
            .start_with(command.arg(&site.programs.rackd))
            .unwrap();
    };
    start();
    site.invite("dc0").unwrap();
    site.rack.start().unwrap();
    site.rack.wait_until_linked().unwrap();
    let (site, ctl) = (&site, site.ctl());
    images::add_fakes(site);
    site.apply(crate::harness::SUBNET);

    let filler = format!("/proc/{}/root{}/filler", holder.pid(), state.display());
    assert!(fs::write(&filler, vec![1; 9 << 20]).is_err());
    let add = |number| {
        ctl.run(&format!(
            "enlist add --mac {} --name n{number}",
            mac(number)
        ))
    };
    let refused = (10..500).find(|number| add(*number).code != 0).unwrap();
    assert_contains(&add(refused).expect(1).stderr, "state_dir is full");
    let upload = site.api("POST", "/v1/blobs", b"a small file");
    assert_contains(&String::from_utf8_lossy(&upload.body), "state_dir is full");
    ctl.ok("backup while-full --unencrypted");
    let client = site.client(mac(1));
    client.lease();
    client.enlist();

    region.kill().unwrap();
    fs::remove_file(filler).unwrap();
    start();
    site.wait_for_state(mac(1), State::New);
    assert_eq!(
        ctl.json::<Vec<NodeView>>("node list").len(),
        usize::from(refused) - 10 + 1
    );
    add(refused).expect(0);
    holder.end(Signal::SIGKILL).unwrap();
}
