//! Every story in Firefox, and one with a real machine.

use super::{CONFIRM, assert_clean, console};
use crate::harness::{Firmware, SUBNET, Site, assert_contains, images, mac};
use rackd_lab::Disk;
use rackd_model::State;
use rackd_recipes::Recipe;
use std::{fs::File, os::unix::fs::FileExt, process::Command};

#[test]
fn every_story_passes_in_firefox() {
    let mut stories = Command::new(std::env::current_exe().unwrap());
    stories.args(["console::", "--skip", "long::", "--test-threads", "2"]);
    let ran = stories.env("RACKD_BROWSER", "firefox").output().unwrap();
    let told = String::from_utf8_lossy(&ran.stdout);
    assert!(ran.status.success(), "{told}");
    assert_contains(&told, "test console::nodes::");
}

#[test]
fn a_real_agent_enlists_and_is_accepted_and_erases_its_disk() {
    const DISK_BYTES: u64 = 64 << 20;
    let site = Site::single();
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    site.apply(SUBNET);
    let browser = console(&site, "operator");
    let mut machine = site.machine(Firmware::Bios, mac(1));
    machine.disks = vec![Disk {
        size_bytes: DISK_BYTES,
        serial: "OLD-DATA".to_owned(),
        wwn: None,
    }];
    let vm = site.start_vm(machine);
    let disk = File::options().read(true).write(true).open(vm.disk_path(0));
    let disk = disk.unwrap();
    disk.write_all_at(&images::noise("old", 1 << 20), 0)
        .unwrap();

    site.wait_for_boot(mac(1), State::New);
    browser.see(".waiting li", "1 CPU · 1 GiB · 1 disk");
    browser.click(".waiting li button", "Accept");
    let name = site.wait_for_state(mac(1), State::Ready).name;
    browser.click(".activity a", "accepted");
    browser.see(".inventory tr", "OLD-DATA");
    browser.see(".inventory tr", "not blank");

    browser.click("button", "Release");
    browser.click("dialog option", "Erase quickly");
    browser.click("dialog [name=all_disks]", "");
    browser.see("dialog .losses", "OLD-DATA");
    browser.fill("dialog [name=agreed]", name.as_str());
    browser.click(CONFIRM, "Destroy");
    browser.count("dialog", 0);
    assert!(site.wait_for_boot(mac(1), State::Ready).erased.is_some());
    assert!(rackd_disk::glance(&disk, DISK_BYTES).0);
    browser.see("h1", "ready");
    crate::harness::wait_until("the page to show a blank disk", || {
        let shown = browser.texts(".inventory").concat();
        shown.contains("blank") && !shown.contains("not blank")
    });
    assert_clean(&browser);
}
