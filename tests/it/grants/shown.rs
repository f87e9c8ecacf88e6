//! A grant holds only for what its operator was shown.

use super::{assert_fails_with, disk, site_with, targets};
use crate::harness::{assert_contains, inventory, mac, wait_until};
use rackd_lab::output;
use rackd_model::{Inventory, State, System};
use std::{fs, process::Command};

#[test]
fn a_disk_that_was_shown_blank_and_holds_an_os_now_is_not_written() {
    let (site, mut machine) = site_with("");
    for serial in [Some("ONE"), Some("0123456789ABCDEF"), None] {
        machine.disks = vec![disk("sda", serial, 100, "")];
        machine.report_to(&site);
        site.ctl().ok("node deploy n --yes");
        machine.disks = vec![disk("sda", serial, 100, "an OS")];
        let refusal = machine.claim(machine.attempt());
        assert_fails_with(&site, &refusal, "has changed since it was shown");
    }
}

#[test]
fn a_rack_that_is_put_back_from_a_snapshot_does_not_install_again() {
    let (site, mut machine) = site_with("");
    machine.report_to(&site);
    site.ctl().ok("node deploy n --profile bare --yes");
    let (state, snapshot) = (site.rack.state_dir(), site.scratch.dir().join("snapshot"));
    site.rack.stop().unwrap();
    output(Command::new("cp").arg("-a").args([&state, &snapshot])).unwrap();
    site.rack.start().unwrap();
    site.rack.wait_until_linked().unwrap();
    machine.install();
    site.wait_for_state("n", State::Deployed);

    site.region.stop().unwrap();
    site.rack.stop().unwrap();
    fs::remove_dir_all(&state).unwrap();
    fs::rename(&snapshot, &state).unwrap();
    site.rack.start().unwrap();
    assert_eq!(machine.claim(machine.attempt()).status, 403);
}

#[test]
fn the_data_disk_does_not_stand_in_for_a_system_disk_that_was_pulled() {
    let (site, mut machine) = site_with("disk = { pick = \"smallest\" }");
    machine
        .disks
        .push(disk("sdb", Some("DATA"), 900, "a database"));
    machine.report_to(&site);
    let (ctl, deploy) = (site.ctl(), "node deploy n --profile bare --yes");
    // The second time it is rackd's own system, which needs no further word.
    for _ in 0..2 {
        ctl.ok(deploy);
        machine.install();
        site.wait_for_state("n", State::Deployed);
        ctl.ok("node release n --yes");
    }
    machine.disks.remove(0);
    ctl.ok(deploy);
    assert_fails_with(&site, &machine.claim(machine.attempt()), "is gone");
    assert_contains(&ctl.fails(deploy), "serial DATA");
    assert_contains(
        &ctl.fails("node release n --erase quick --yes"),
        "--all-disks",
    );
    ctl.ok(&format!("{deploy} --overwrite"));
    assert_eq!(targets(machine.claim(machine.attempt())), ["/dev/sdb"]);
}

#[test]
fn a_nic_that_moves_between_boards_with_stock_names_does_not_take_the_node_along() {
    let (site, _) = site_with("");
    let board = |number, serial| Inventory {
        system: System {
            uuid: Some("03000200-0400-0500-0006-000700080009".to_owned()),
            serial: Some("To be filled by O.E.M.".to_owned()),
            ..System::default()
        },
        disks: vec![disk("sda", Some(serial), 100, "an OS")],
        nics: [number, 9]
            .map(|it| inventory(mac(it)).nics.remove(0))
            .into(),
        ..inventory(mac(number))
    };
    let [first, second] = [2, 3].map(|number| site.client(mac(number)));
    first.lease();
    first.enlist_as(board(2, "FIRST")).ok();
    site.wait_for_state(first.mac, State::New);
    site.ctl().ok(&format!("node adopt {} --yes", first.mac));
    second.lease();
    let refusal = second.enlist_as(board(3, "SECOND"));
    assert_contains(&refusal.text(), "is other hardware");
    wait_until("the second board to be noticed", || {
        site.ctl().ok("events").contains("node.conflict")
    });
    let node = site.node(first.mac);
    assert!(!node.macs.contains(&second.mac), "{node:#?}");
    assert_eq!(
        node.inventory.unwrap().disks[0].serial.as_deref(),
        Some("FIRST")
    );
}
