//! State that is too new, in use, torn, or on a disk that is full.

use super::{enlist, events, rack_status};
use crate::harness::{
    Client, Outcome, Site, assert_contains, dhcp, images, inventory, mac, wait_for, wait_until,
};
use rackd_lab::{Daemon, output};
use rackd_model::{Arch, Blob, Image, Payload, State};
use rackd_protocol::api::{Link, NodeView};
use std::{fs, io::Write, path::Path, process::Command};

const DATABASES: [&str; 3] = ["region/region.db", "rack/rack.db", "rack/leases.db"];

fn refusal(site: &Site, daemon: &Daemon) -> String {
    // One that is not refused would run for ever.
    let mut command = daemon.host.command("timeout").unwrap();
    command.arg("60").arg(&site.programs.rackd).arg("--config");
    let outcome = Outcome::of(command.arg(daemon.config_path()));
    outcome.expect(1).stderr
}

/// The name and the SHA-256 of every file.
fn contents(folder: &Path) -> String {
    let mut find = Command::new("find");
    output(
        find.arg(folder)
            .args("-type f -exec sha256sum {} +".split(' ')),
    )
    .unwrap()
}

#[test]
fn a_second_daemon_on_the_same_state_is_refused() {
    let site = Site::split();
    for daemon in [&site.region, &site.rack] {
        assert_contains(&refusal(&site, daemon), "another rackd is using");
        site.ctl_of(daemon).ok("status");
    }
}

#[test]
fn newer_state_is_refused_and_no_byte_of_any_file_changes() {
    let site = Site::single();
    site.rack.kill().unwrap();
    let state = site.rack.state_dir();
    for name in DATABASES {
        let set_format = |format: u32, crash: bool| {
            let sql = rusqlite::Connection::open(state.join(name)).unwrap();
            let old = sql.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0));
            sql.pragma_update(None, "user_version", format).unwrap();
            let leave_journal = rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
            sql.set_db_config(leave_journal, crash).unwrap();
            old.unwrap()
        };
        // After a crash, only the journal knows of the new format.
        for crash in [true, false] {
            let today = set_format(99, crash);
            let before = contents(&state);
            let said = refusal(&site, &site.rack);
            assert_contains(&said, &format!("{name}: it has format 99"));
            assert_eq!(contents(&state), before, "{name}");
            set_format(today, false);
        }
    }
    site.rack.start().unwrap();
}

#[test]
fn a_torn_journal_tail_is_dropped_and_damage_before_it_is_refused() {
    let site = Site::single().ready();
    let journals = DATABASES.map(|name| site.rack.state_dir().join(format!("{name}-wal")));
    // What a power cut leaves of a commit that was never acknowledged.
    let tears: [fn(&mut Vec<u8>); 3] = [
        |frame| frame.truncate(10),
        |frame| frame.truncate(400),
        |frame| frame[400] ^= 1,
    ];
    for (number, tear) in (1..).zip(tears) {
        enlist(&site, number);
        site.ctl().ok(&format!("enlist wait --count {number}"));
        let leases = serde_json::to_value(site.leases()).unwrap();
        site.rack.kill().unwrap();
        for journal in &journals {
            let mut bytes = fs::read(journal).unwrap();
            let page = u32::from_be_bytes(bytes[8..12].try_into().unwrap()) as usize;
            let mut frame = bytes[bytes.len() - (24 + page)..].to_vec();
            tear(&mut frame);
            bytes.append(&mut frame);
            fs::write(journal, bytes).unwrap();
        }
        site.rack.start().unwrap();
        site.rack.wait_until_serving().unwrap();
        assert_eq!(serde_json::to_value(site.leases()).unwrap(), leases);
        assert_eq!(events(&site, "node.enlisted"), usize::from(number));
    }

    site.rack.kill().unwrap();
    for journal in &journals {
        let sound = fs::read(journal).unwrap();
        let mut damaged = sound.clone();
        damaged[100] ^= 1;
        fs::write(journal, &damaged).unwrap();
        assert_contains(&refusal(&site, &site.rack), "damaged before its end");
        assert_eq!(fs::read(journal).unwrap(), damaged);
        fs::write(journal, sound).unwrap();
    }
}

#[test]
fn missing_state_is_damage_and_no_fresh_start() {
    let site = Site::single().ready();
    site.ctl().ok("backup good --unencrypted");
    site.rack.stop().unwrap();
    let state = site.rack.state_dir();
    let aside = site.scratch.dir().join("aside");
    for name in ["region/region.db", "rack/rack.db"] {
        fs::rename(state.join(name), &aside).unwrap();
        for _ in ["missing", "empty"] {
            assert_contains(
                &refusal(&site, &site.rack),
                &format!("{name} is missing or empty"),
            );
            fs::write(state.join(name), "").unwrap();
        }
        let sound = fs::read(&aside).unwrap();
        let mut torn = sound.clone();
        torn[2 * 4096..3 * 4096].fill(0x55);
        fs::write(state.join(name), torn).unwrap();
        assert_contains(&refusal(&site, &site.rack), "it is damaged");
        fs::write(state.join(name), sound).unwrap();
    }
    fs::remove_dir_all(state.join("region")).unwrap();
    assert_contains(&refusal(&site, &site.rack), "this rack serves a site");

    // Even a region that is meant to be new replaces no backup.
    fs::remove_dir_all(&state).unwrap();
    site.rack.start().unwrap();
    assert_contains(
        &site.ctl().fails("backup good --unencrypted"),
        "this region has no site",
    );
}

#[test]
fn a_region_that_meets_damage_is_not_ready() {
    let site = Site::single().ready();
    site.ctl()
        .ok(&format!("enlist add --mac {} --name n", mac(1)));
    let ready = || crate::monitoring::get_at_region(&site, "/readyz", None);
    assert_eq!(ready(), "ok\n200");
    let sql = rusqlite::Connection::open(site.rack.state_dir().join(DATABASES[0])).unwrap();
    sql.execute("UPDATE nodes SET body = substr(body, 9)", [])
        .unwrap();
    assert_contains(&site.ctl().fails("node list"), "is damaged");
    assert_eq!(ready(), "unavailable\n503");
}

#[test]
fn with_a_full_disk_fixed_addresses_are_renewed_and_an_abort_stops_the_write() {
    let site = Site::split_stopped();
    let disk = start_on_small_disk(&site, 40);
    let (site, machine) = crate::grants::furnish(site.ready(), "ip = '198.19.0.11'");
    site.ctl().ok("node deploy n --yes");
    let attempt = machine.attempt();
    machine.claim(attempt).ok();
    let mut filler = fs::File::create(disk.join("filler")).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}

    // The first few may still fit in the journals' last blocks.
    for number in 10..18 {
        let other = site.client(mac(number));
        other.replies(
            &site.rack,
            &other.discover().accepting(&other.ask(&other.discover())),
        );
    }
    assert_eq!(machine.client.lease().yiaddr.octets(), [198, 19, 0, 11]);
    assert_contains(&site.ctl().fails("node abort n"), "has stopped the job");
    assert_ne!(machine.progress(attempt), 200);
}

/// Keeps a rack's state on a tmpfs that only it has mounted. Returns where we see it.
pub fn start_on_small_disk(site: &Site, mebibytes: u32) -> std::path::PathBuf {
    let state = site.rack.state_dir();
    fs::create_dir(&state).unwrap();
    site.region.start().unwrap();
    site.invite("dc0").unwrap();
    let script = format!("mount -t tmpfs -o size={mebibytes}m tmpfs \"$0\" && exec \"$@\"");
    let mut command = site.rack.host.command("sh").unwrap();
    command.args(["-c", &script]).arg(&state);
    let command = command.arg(&site.programs.rackd);
    site.rack.start_with(command).unwrap();
    site.rack.wait_until_linked().unwrap();
    let pid = site.rack.pid().unwrap();
    format!("/proc/{pid}/root{}", state.display()).into()
}

#[test]
fn a_full_disk_acknowledges_nothing_that_it_cannot_keep() {
    let site = Site::split_stopped();
    let disk = start_on_small_disk(&site, 40);
    let site = site.ready();
    let early = enlist(&site, 1);
    let leased = site.client(mac(3));
    leased.lease();
    site.wait_for_state(early.mac, State::New);
    let mut filler = fs::File::create(disk.join("filler")).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
    drop(filler);

    // A lease or two may still fit in the journal's last block.
    let is_refused = |(_, late): &(usize, Client)| {
        let request = late.discover().accepting(&late.ask(&late.discover()));
        (late.replies(&site.rack, &request).iter()).all(|it| it.kind() != dhcp::ACK)
    };
    let clients = (10..18).map(|number| site.client(mac(number)));
    let (fitted, late) = clients.enumerate().find(is_refused).unwrap();
    let refused = leased.enlist_as(inventory(leased.mac));
    assert_eq!(refused.status, 503);
    assert_contains(&refused.text(), "disk is full");
    let mut accept = site.ctl().command(&format!("enlist accept {}", early.mac));
    let mut accept = accept.spawn().unwrap();
    wait_until("the change to be refused", || {
        site.rack
            .log()
            .contains("cannot store what the region sent")
    });
    let status = rack_status(&site);
    assert_contains(&status.disk_error.unwrap(), "disk is full");
    assert_eq!(status.link, Link::Up);
    site.ctl().ok("lease list");

    fs::remove_file(disk.join("filler")).unwrap();
    assert!(accept.wait().unwrap().success());
    late.lease();
    site.wait_for_state(leased.mac, State::New);
    wait_until("the rack to catch up", || {
        let node: NodeView = site
            .ctl_of(&site.rack)
            .json(&format!("node show {}", early.mac));
        node.state == State::Ready && rack_status(&site).disk_error.is_none()
    });
    assert_eq!(site.leases().len(), 3 + fitted);
    assert_eq!(events(&site, "rack.disconnected"), 0);
}

#[test]
fn images_leave_room_for_leases_and_evict_only_what_nothing_uses() {
    let site = Site::split_stopped();
    let disk = start_on_small_disk(&site, 46);
    let site = site.ready();
    let add = |name: &str, seed: &str| -> Blob {
        let kernel = images::upload(&site, &images::noise(seed, 5 << 20));
        let initrds = Vec::new();
        let image = Image {
            payload: Payload::Kernel { kernel, initrds },
            ..images::fake_system(&site, name, Arch::Amd64)
        };
        images::put(&site, &image);
        kernel
    };
    let holds = |blob: Blob| disk.join(format!("rack/blobs/{}", blob.sha256)).exists();
    let first = add("os", "first");
    let node = format!("[node.n]\nmac = \"{}\"\nip = \"198.19.0.11\"\n", mac(1));
    let profile = "[profile.p]\nimage = \"os\"\nboot = \"always\"\n";
    site.apply(&format!("{}{profile}{node}", crate::harness::SUBNET));
    site.ctl().ok("node deploy n --profile p --yes");
    let second = add("os", "second");
    site.rack.wait_until_serving().unwrap();
    assert!(holds(first) && holds(second));

    // Only the deployment still uses the first, and nothing the second.
    let third = add("os", "third");
    site.rack.wait_until_serving().unwrap();
    assert_eq!([first, second, third].map(holds), [true, false, true]);

    let fourth = add("other", "fourth");
    let profiles = format!(
        "{profile}{}",
        profile.replace(".p]", ".q]").replace("os", "other")
    );
    site.write(
        "site.toml",
        format!("{}{profiles}{node}", crate::harness::SUBNET),
    );
    site.ctl().ok("apply site.toml --yes");
    wait_for("the rack to say why", || {
        site.rack.log().find("has no room for 5")
    });
    assert_eq!([first, third, fourth].map(holds), [true, true, false]);
    enlist(&site, 2);
}
