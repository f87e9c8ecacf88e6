//! Machines that stop between their loader and their kernel.

use super::{
    causes, come_up, declared, deploying, expect, expect_seen, faults, seed, site_file, until,
};
use crate::harness::{Pxe, Site, assert_contains, http, images, inventory, mac};
use rackd_model::{Arch, Image, Inventory, Payload, State};
use rackd_protocol::api::{Stage, Verdict};
use std::io::{Read, Write};

#[test]
fn a_tftp_transfer_stalls_on_full_size_blocks() {
    let site = Site::single().ready();
    let client = site.client(mac(1));
    let rules = "add table ip t; add chain ip t c { type filter hook input priority 0; }; add \
                 rule ip t c ip length > 1000 drop";
    client.host.run("nft", &[rules]).unwrap();
    let ack = client.lease_with(&client.firmware_discover(Pxe::Uefi));
    let mut transfer = client.tftp(&ack.boot_file().unwrap(), &[("blksize", "1468")]);
    transfer.receive();
    transfer.acknowledge(0);
    // The rack is still resending, and already has the right idea.
    assert_eq!(site.why(mac(1)).code, "tftp_stalled");

    let words = ["stalls on full-size blocks of 1468", "MTU", "firewall"];
    let why = expect(&site, mac(1), "tftp_stalled", Stage::Loader, &words);
    assert_eq!(why.verdict, Verdict::Stopped);
    assert_contains(&faults(&why).concat(), "stalled on the first block");
}

#[test]
fn a_silent_loader_has_several_causes_in_the_order_of_the_evidence() {
    let site = Site::single().ready();
    let ranked = |number, pxe, words: &[&str]| {
        site.client(mac(number)).fetch_loader(pxe);
        let why = expect(&site, mac(number), "loader_never_ran", Stage::Loader, words);
        causes(&why).join(" ")
    };
    let both = ["Secure Boot", "spanning tree or LACP"];
    assert_eq!(
        ranked(1, Pxe::Uefi, &both),
        "secure_boot switch_port nic_firmware"
    );
    assert_eq!(ranked(2, Pxe::Bios, &both[1..]), "switch_port nic_firmware");
    let text = site.ctl().ok(&format!("why {}", mac(1)));
    for part in [
        "2.  Cause:  Spanning tree",
        "Check:  Its console",
        "portfast",
    ] {
        assert_contains(&text, part);
    }

    // Its inventory says that Secure Boot is off.
    let known = site.client(mac(3));
    known.lease();
    known.enlist();
    known.fetch_loader(Pxe::Uefi);
    let why = expect(&site, mac(3), "loader_never_ran", Stage::Loader, &both[1..]);
    assert_eq!(causes(&why), ["switch_port", "nic_firmware", "secure_boot"]);
}

#[test]
fn it_takes_most_of_a_large_file_and_hangs_up() {
    let (site, client) = declared(Site::single(), "");
    client.lease();
    let small = Inventory {
        memory_bytes: 64 << 20,
        ..inventory(mac(1))
    };
    client.enlist_as(small).ok();
    site.wait_for_state("web-1", State::Ready);
    let mut image = images::fake_system(&site, "live", Arch::Amd64);
    let root = images::upload(&site, &vec![7; 48 << 20]);
    image.files.insert("rootfs".parse().unwrap(), root);
    images::put(&site, &image);
    site.rack.wait_until_serving().unwrap();
    site.ctl().ok("node deploy web-1 --yes");
    let booted = client.boot(Pxe::Uefi);
    let (server, _) = http::split_url(&booted.kernel_url);
    let path = rackd_model::BootPath::Public {
        sha256: root.sha256,
        part: "rootfs".parse().unwrap(),
    };
    let mut stream = client.tcp(server).unwrap();
    write!(stream, "GET /{path} HTTP/1.1\r\nHost: {server}\r\n\r\n").unwrap();
    stream.read_exact(&mut vec![0; 28 << 20]).unwrap();
    drop(stream);
    let words = ["rootfs broke off", "too little memory (64.00 MiB for 48."];
    let why = expect(&site, "web-1", "http_stalled", Stage::Initrd, &words);
    assert_eq!(causes(&why), ["memory", "link"]);

    // What it does without the file hides nothing.
    client.get(&seed(&booted, "user-data")).ok();
    let has_config = |why: &rackd_protocol::api::Why| {
        why.timeline
            .iter()
            .any(|it| it.stage == Stage::Configuration)
    };
    assert_eq!(until(&site, "web-1", has_config).cause, why.cause);
}

#[test]
fn each_silence_from_the_loader_to_the_report_has_its_own_cause() {
    let (site, client) = deploying(Site::single());
    let inferred = |code, stage, words: &[&str]| {
        assert!(expect(&site, "web-1", code, stage, words).inferred);
    };
    client.fetch_loader(Pxe::Uefi);
    inferred(
        "loader_never_ran",
        Stage::Loader,
        &["arrived and never ran", "Secure Boot"],
    );
    assert_contains(&site.why("web-1").advice, "secure_boot = true");

    client.lease_with(&client.ipxe_discover(Pxe::Uefi));
    inferred("script_not_requested", Stage::Script, &["HTTP port"]);
    let booted = client.fetch_script(Pxe::Uefi);
    inferred("kernel_not_requested", Stage::Kernel, &["script"]);
    client.get(&booted.kernel_url).ok();
    inferred(
        "kernel_silent",
        Stage::Kernel,
        &["never asked for the initrd"],
    );
    client.get(&booted.initrd_urls[0]).ok();
    inferred(
        "kernel_silent",
        Stage::Kernel,
        &["kernel was fetched, and then silence", "panicked"],
    );
    client.lease();
    inferred(
        "configuration_not_requested",
        Stage::Configuration,
        &["has a network"],
    );
    client.get(&seed(&booted, "user-data")).ok();
    inferred("no_report", Stage::Report, &["fetched its configuration"]);
}

#[test]
fn its_image_has_not_reached_the_rack() {
    let (site, client) = deploying(Site::split());
    site.ctl().ok("node abort web-1");
    let slow = "qdisc add dev transit root tbf rate 1mbit burst 16kb latency 50ms";
    let slow: Vec<&str> = slow.split(' ').collect();
    site.region.host.run("tc", &slow).unwrap();
    let large = Image {
        payload: Payload::Kernel {
            kernel: images::upload(&site, &images::noise("large", 8 << 20)),
            initrds: Vec::new(),
        },
        ..images::fake_system(&site, "large", Arch::Amd64)
    };
    images::put(&site, &large);
    site.write("site.toml", site_file("large"));
    site.ctl().ok("apply site.toml --yes");
    site.ctl().ok("node deploy web-1 --yes");
    client.fetch_loader(Pxe::Uefi);
    assert_eq!(client.fetch_script(Pxe::Uefi).kernel_url, "");

    let words = ["image large has not reached this rack yet", "% of 8.00 MiB"];
    let first = expect(&site, "web-1", "image_pending", Stage::Script, &words);
    assert_eq!((first.verdict, first.inferred), (Verdict::Booting, false));
    let later = until(&site, "web-1", |why| why.cause != first.cause);
    assert_contains(&later.cause, words[1]);

    site.region
        .host
        .run("tc", &["qdisc", "del", "dev", "transit", "root"])
        .unwrap();
    site.rack.wait_until_serving().unwrap();
    client.fetch_script(Pxe::Uefi);
    expect(&site, "web-1", "kernel_not_requested", Stage::Kernel, &[]);
}

#[test]
fn there_is_no_image_for_its_architecture() {
    let (site, node) = deploying(Site::single());
    node.fetch_script(Pxe::Arm64);
    expect_seen(
        &site,
        "web-1",
        "wrong_architecture",
        Stage::Script,
        &["arm64"],
    );
    site.client(mac(2)).fetch_script(Pxe::Arm64);
    let words = ["no enlist image for arm64"];
    expect_seen(&site, mac(2), "enlist_image_missing", Stage::Script, &words);
}

#[test]
fn it_is_in_a_boot_loop() {
    let (site, client) = deploying(Site::single());
    client.boot(Pxe::Uefi);
    client.boot(Pxe::Uefi);
    expect(&site, "web-1", "kernel_silent", Stage::Kernel, &[]);
    client.boot(Pxe::Uefi);
    let why = expect(
        &site,
        "web-1",
        "boot_loop",
        Stage::Initrd,
        &["boot loop", "3 times"],
    );
    assert_eq!((why.verdict, why.inferred), (Verdict::Stopped, true));

    come_up(&client, &client.boot(Pxe::Uefi));
    expect(&site, "web-1", "healthy", Stage::Report, &[]);
}
