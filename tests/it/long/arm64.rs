//! The agent on arm64, from a blank machine to a system on its disk.

use super::{Screen, assert_healthy, deploy, disk, tiny_files};
use crate::harness::{Firmware, SUBNET, Site, assert_contains, images, mac, programs};
use rackd_lab::Disk;
use rackd_model::{Arch, State};
use rackd_recipes::Recipe;
use std::fs;

/// Enough for the kernel, which is not compressed.
const PARTITION_MIB: u32 = 64;

const MENU: &str = "
linux /kernel console=ttyAMA0 quiet test_from=disk
initrd /initrd
boot
";

/// It has no default loader, so only the agent's boot entry can start it.
fn add_disk_image(site: &Site) {
    tiny_files(site, Arch::Arm64);
    disk::put_loaders(site, "debian", "aa64", "shimaa64.efi");
    site.write("EFI/debian/grub.cfg", MENU);
    let image = disk::image(site, PARTITION_MIB, "EFI arm64/kernel arm64/initrd");
    site.write("disk.raw", image);
    site.ctl().ok("image add os --disk disk.raw --arch arm64");
}

#[test]
fn a_blank_machine_enlists_is_installed_and_starts_from_its_disk() {
    let built = programs().agent;
    let target = built.ancestors().nth(2).unwrap();
    let agent = target.join("arm64/aarch64-unknown-linux-gnu/debug/rack-agent");
    let agent = fs::read(agent).expect("no agent for arm64: run `scripts/agent-arm64 --debug`");
    let site = Site::single();
    site.write("agent", agent);
    images::add_real(&site, &[Recipe::Loaders]);
    site.ctl()
        .ok("image build enlist --arch arm64 --agent agent");
    add_disk_image(&site);
    site.apply(&format!(
        "{SUBNET}secure_boot = true\n[profile.os]\nimage = 'os'"
    ));

    let mut machine = site.machine(Firmware::Arm64, mac(1));
    machine.disks.push(Disk {
        size_bytes: 256 << 20,
        serial: "ONLY".to_owned(),
        wwn: None,
    });
    let screen = Screen::start(&site, machine);
    screen.shows("rack-agent: ");
    let node = site.wait_for_boot(mac(1), State::New);
    let (name, found) = (node.name.as_str(), node.inventory.as_ref().unwrap());
    assert_eq!(found.arch, Arch::Arm64);
    assert_eq!(found.system.serial, Some(screen.vm.machine.serial.clone()));
    assert_eq!(found.disks[0].serial.as_deref(), Some("ONLY"));
    assert_eq!((found.nics[0].mac, found.cpu.threads), (mac(1), 1));

    site.ctl().ok(&format!("enlist accept {name}"));
    deploy(&site, name, "os");
    let deployment = site.wait_for_boot(name, State::Deployed).deployment;
    assert_eq!(deployment.unwrap().warnings, Vec::<String>::new());
    screen.passes_to_its_disk();
    screen.shows("[test_from=disk]");
    screen.shows("rackd-test: userland on aarch64");
    assert_contains(&screen.vm.console(), "os (rackd)");
    assert_healthy(&site, name);
}
