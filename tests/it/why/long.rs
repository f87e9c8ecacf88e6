//! The causes that only real firmware, kernels and cloud-init can prove.

use super::{expect, expect_seen, site_file};
use crate::harness::{Firmware, SUBNET, Site, VM_TIMEOUT, images, mac, wait_within};
use rackd_model::{Image, Payload, State};
use rackd_protocol::api::{Stage, Verdict};
use rackd_recipes::Recipe;

const SERIAL: &str = "cmdline = 'console=ttyS0,115200 quiet mitigations=off norandmaps'";

#[test]
fn secure_boot_refuses_ipxe() {
    let site = Site::single();
    images::add_real(&site, &[Recipe::Loaders]);
    site.apply(SUBNET);
    let vm = site.start_vm(site.machine(Firmware::SecureBoot, mac(1)));
    vm.wait_for_console("Access Denied", VM_TIMEOUT).unwrap();
    let words = ["snponly.efi arrived and never ran", "Secure Boot"];
    expect(&site, mac(1), "loader_never_ran", Stage::Loader, &words);
    wait_within(VM_TIMEOUT, "the loader to be late", || {
        let why = site.why(mac(1));
        (why.code == "loader_never_ran" && why.verdict == Verdict::Stopped).then_some(())
    });
}

#[test]
fn a_kernel_panics_on_a_broken_initrd() {
    let site = Site::single();
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    let listed: Vec<Image> = site.ctl().json("image list");
    let enlist = listed.into_iter().find(|it| it.name.as_str() == "enlist");
    let mut broken = enlist.unwrap();
    broken.name = "broken".parse().unwrap();
    if let Payload::Kernel { initrds, .. } = &mut broken.payload {
        *initrds = vec![images::upload(&site, &images::noise("initrd", 5000))];
    }
    images::put(&site, &broken);
    site.write("user-data", "#cloud-config\n{}\n");
    site.apply(&(site_file("broken") + SERIAL));
    site.ctl().ok("node deploy web-1 --yes");
    let vm = site.start_vm(site.machine(Firmware::Bios, mac(1)));
    vm.wait_for_console("Kernel panic", VM_TIMEOUT).unwrap();
    let words = ["kernel was fetched, and then silence", "panicked"];
    expect(&site, "web-1", "kernel_silent", Stage::Kernel, &words);
}

#[test]
fn a_module_of_cloud_init_fails() {
    let site = Site::single();
    images::add_real(&site, &[Recipe::Loaders, Recipe::DebianLive]);
    site.write("user-data", "#cloud-config\nruncmd: ['exit 3']\n");
    site.apply(&(site_file("debian-live") + SERIAL));
    site.ctl().ok("node deploy web-1 --yes");
    let _vm = site.start_vm(site.machine(Firmware::Bios, mac(1)));
    site.wait_for_boot("web-1", State::Deployed);
    let words = ["cloud-init module scripts-user"];
    expect_seen(&site, "web-1", "cloud_init_error", Stage::Report, &words);
}
