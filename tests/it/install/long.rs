//! Installations on real firmware, with the images that `tests/disks` builds.

mod later;
mod layouts;
mod powered;
mod steps;
mod vendors;

use super::machine::*;
use crate::harness::{Firmware, VM_TIMEOUT, assert_contains, images, mac, wait_within};
use rackd_disk::glance;
use rackd_lab::Vm;
use rackd_model::State;
use rackd_recipes::Recipe;
use std::{
    fs::File,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

fn is_blank(path: &Path) -> bool {
    glance(&File::open(path).unwrap(), DISK_BYTES).0
}

/// Cuts the power, and returns how much the console had shown by then.
fn power_cycle(vm: &mut Vm) -> usize {
    vm.power_off().unwrap();
    let shown = vm.console().len();
    vm.power_on().unwrap();
    shown
}

#[track_caller]
fn assert_in_order(mut text: &str, parts: &[&str]) {
    for part in parts {
        assert_contains(text, part);
        text = text.split_once(part).unwrap().1;
    }
}

#[test]
fn a_bios_machine_is_deployed_in_one_boot_keeps_its_data_and_is_erased() {
    let site = site_with("xfs", "", "cloud_init = \"user-data\"\nkexec = true", "");
    site.ctl().ok("node deploy n --yes");
    let mut machine = site.machine(Firmware::Bios, mac(1));
    machine.disks = vec![disk("ONLY")];
    let mut vm = site.start_vm(machine);
    assert_deployed(&site);
    assert_eq!(vm.console().matches("SeaBIOS (version").count(), 1);
    let timeline = site.why("n").timeline;
    assert!(!timeline.iter().any(|moment| moment.fault), "{timeline:#?}");
    assert_configured_and_grown(&site);
    ssh(&site, "debian", "echo mine >marker; sync");
    let log = ssh(&site, "debian", "sudo dmesg | grep XFS");
    assert_in_order(
        &log,
        &[
            "exchange-range feature enabled",
            "parent pointer feature enabled",
        ],
    );

    site.rack.restart().unwrap();
    site.ctl().ok("apply site.toml --yes");
    site.rack.wait_until_serving().unwrap();
    let shown = power_cycle(&mut vm);
    assert_eq!(ssh(&site, "debian", "cat marker").trim(), "mine");
    assert_contains(&vm.console()[shown..], "booting its own disk");
    assert_eq!(site.node("n").state, State::Deployed);

    vm.power_off().unwrap();
    assert!(!is_blank(&vm.disk_path(0)));
    let ctl = site.ctl();
    std::thread::scope(|scope| {
        let release = scope.spawn(|| ctl.ok("node release n --erase quick --yes --wait"));
        site.wait_for_state("n", State::Releasing);
        vm.power_on().unwrap();
        release.join().unwrap();
    });
    let node = site.node("n");
    assert_eq!(node.state, State::Ready);
    assert!(node.inventory.unwrap().disks[0].blank && is_blank(&vm.disk_path(0)));
}

#[test]
fn a_secure_boot_machine_survives_a_power_cut_and_boots_without_the_region() {
    let (profile, hint) = ("cloud_init = \"user-data\"", "disk = { serial = \"ROOT\" }");
    let site = site_with("cloud", "secure_boot = true", profile, hint);
    let mut machine = site.machine(Firmware::SecureBoot, mac(1));
    machine.disks = vec![disk("DATA"), disk("ROOT")];
    // Even a fast host then writes for long enough to be caught at it.
    machine.extra = ["-set", "drive.disk1.throttling.bps-write=50000000"]
        .map(String::from)
        .into();
    let mut vm = site.start_vm(machine);
    vm.power_off().unwrap();
    let (data, root) = (vm.disk_path(0), vm.disk_path(1));
    let data = File::options().read(true).write(true).open(data).unwrap();
    let noise = images::noise("data", MIB as usize);
    let offsets = || (0..DISK_BYTES).step_by(MIB as usize);
    offsets().for_each(|at| data.write_all_at(&noise, at).unwrap());
    vm.power_on().unwrap();

    let found = site.wait_for_boot("n", State::Ready).inventory.unwrap();
    let blank: Vec<bool> = found.disks.iter().map(|disk| disk.blank).collect();
    assert_eq!((found.secure_boot, blank), (true, vec![false, true]));
    site.ctl().ok("node deploy n --yes");
    wait_within(VM_TIMEOUT, "the disk to fill", || {
        (root.metadata().unwrap().blocks() * 512 > 20 * MIB).then_some(())
    });
    vm.power_off().unwrap();
    assert_eq!(vm.console().matches("rack-agent: version").count(), 1);
    assert!(is_blank(&root));
    vm.power_on().unwrap();

    // From the moment that the agent is done, the rack is on its own.
    vm.wait_for_console("the job is done", VM_TIMEOUT).unwrap();
    site.region.stop().unwrap();
    vm.wait_for_console("login:", VM_TIMEOUT).unwrap();
    let console = vm.console();
    let boot = [
        "the job is done",
        "Start PXE over IPv4",
        "rackd/boot-from-disk",
        "os (rackd)",
    ];
    assert_in_order(&console, &boot);
    assert!(!console.contains("rack-agent: warning"));
    site.region.start().unwrap();
    assert_deployed(&site);
    assert_configured_and_grown(&site);
    assert_contains(
        &ssh(&site, "debian", "sudo dmesg | grep -i 'secure boot'"),
        "enabled",
    );

    vm.power_off().unwrap();
    let mut bytes = vec![0; MIB as usize];
    for at in offsets() {
        data.read_exact_at(&mut bytes, at).unwrap();
        assert!(bytes == noise, "the other disk changed near byte {at}");
    }
}

#[test]
fn a_uefi_machine_runs_ignition_once_and_keeps_the_network_first() {
    let site = site_with(
        "ignition",
        "",
        "ignition = \"config.ign\"\nkexec = true",
        "",
    );
    site.ctl().ok("node deploy n --yes");
    let mut machine = site.machine(Firmware::Uefi, mac(1));
    machine.disks = vec![disk("ONLY")];
    let mut vm = site.start_vm(machine);
    assert_deployed(&site);

    // QEMU sorts the entries at each start, but no firmware has run since the agent.
    let entries = "cd /sys/firmware/efi/efivars; for n in $(od -An -j4 -tx2 BootOrder-* | tr a-f A-F); \
                   do cat Boot$n-* | tr -cd '[:print:]'; echo; done";
    let entries = ssh(&site, "core", entries);
    assert_contains(entries.lines().next().unwrap(), "PXEv4");
    assert_in_order(&entries, &["os (rackd)", "\\EFI\\debian\\shimx64.efi"]);
    let greet = "hostname -s; cat /etc/greeting; echo again >/etc/greeting; sync";
    assert_eq!(ssh(&site, "core", greet).trim(), "n\nhello");

    let shown = power_cycle(&mut vm);
    assert_eq!(ssh(&site, "core", greet).trim(), "n\nagain");
    let boot = ["Start PXE over IPv4", "booting its own disk", "os (rackd)"];
    assert_in_order(&vm.console()[shown..], &boot);
}
