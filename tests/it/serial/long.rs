//! Real kernels, whose panics `why` quotes.

use super::{Port, site_file, wait_until_recorded};
use crate::harness::{
    Firmware, Libvirt, SUBNET, Site, VM_TIMEOUT, assert_contains, images, mac, wait_within,
};
use rackd_model::{Image, Payload};
use rackd_protocol::api::{Verdict, Why};
use rackd_recipes::Recipe;
use std::{io::Read, os::unix::net::UnixStream, thread};

const CMDLINE: &str = "console=ttyS0,115200 quiet mitigations=off";

/// With the image `live`, which is the enlist image, or that with a broken initrd.
fn site_with(broken_initrd: bool) -> Site {
    let site = Site::single();
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    let listed: Vec<Image> = site.ctl().json("image list");
    let enlist = listed.into_iter().find(|it| it.name.as_str() == "enlist");
    let mut copy = enlist.unwrap();
    copy.name = "live".parse().unwrap();
    if let Payload::Kernel { initrds, .. } = &mut copy.payload
        && broken_initrd
    {
        *initrds = vec![images::upload(&site, &images::noise("initrd", 5000))];
    }
    images::put(&site, &copy);
    site
}

fn stopped(site: &Site, code: &str) -> Why {
    let why = wait_within(VM_TIMEOUT, code, || {
        Some(site.why("web-1")).filter(|it| it.cause.contains("its console shows"))
    });
    println!("{}", site.ctl().ok("why web-1"));
    let told = (&*why.code, why.verdict, why.inferred);
    assert_eq!(told, (code, Verdict::Stopped, false));
    why
}

#[test]
fn a_panic_behind_a_bmc_is_told_in_the_kernels_own_words() {
    let site = site_with(false);
    let port = Port::behind_bmc(&site);
    // Its first program ends at once.
    let cmdline = format!("cmdline = '{CMDLINE} rdinit=/bin/busybox'");
    site.apply(&(site_file() + &cmdline));
    site.ctl().ok("node deploy web-1 --yes");
    wait_until_recorded(&site, "web-1", "recording the console");
    let machine = site.machine(Firmware::Bios, mac(1));
    let socket = rackd_lab::Vm::console_socket(site.scratch.dir(), &machine.name);
    let _vm = site.start_vm(machine);
    let mut cable = UnixStream::connect(socket).unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = cable.read(&mut buffer) {
            port.print(&String::from_utf8_lossy(&buffer[..length]));
        }
    });
    let why = stopped(&site, "kernel_panic");
    let words = "Kernel panic - not syncing: Attempted to kill init!";
    assert_contains(&why.cause, words);
    assert_contains(&why.console.join("\n"), words);
}

#[test]
fn a_vm_that_rackd_starts_finds_no_root_and_why_says_so() {
    let site = site_with(true);
    site.scratch.take_turn();
    let _libvirt = Libvirt::start(&site);
    site.apply(&format!(
        "{SUBNET}{}[profile.p]\nimage = 'live'\nboot = 'always'\ncloud_init = '{}'\n\
         cmdline = '{CMDLINE}'\n[node.web-1]\nprofile = 'p'\n\
         vm = {{ host = 'kvm0', cpus = 1, memory = '512MiB', tpm = false }}",
        Libvirt::HOST,
        site.write("user-data", "#cloud-config\n{}\n")
    ));
    site.ctl().ok("node compose web-1");
    site.ctl().ok("node deploy web-1 --yes");
    let why = stopped(&site, "root_not_found");
    assert_contains(&why.cause, "VFS: Unable to mount root fs");
    assert_contains(&why.console.join("\n"), "Initramfs unpacking failed");
}
