//! The package under a real systemd, over a slow link, and before lintian.

use super::{
    build, build_with,
    controller::Controller,
    drivers,
    joining::{seed, site_and_root},
};
use crate::harness::{Outcome, SUBNET, Scratch, Site, assert_contains, images, mac};
use rackd_lab::{output, tool};
use rackd_recipes::Recipe;
use std::{
    fs::{self, File},
    process::Command,
};

#[test]
fn a_cloud_image_becomes_a_rack_that_boots_machines_before_and_after_a_reboot() {
    // Bits 10 and 13 are CAP_NET_BIND_SERVICE and CAP_NET_RAW.
    const RACK_CAPABILITIES: u64 = 0x2400;
    let site = Site::split_stopped();
    // The VM takes the place of the layout's own rack.
    site.uplink.cut().and(site.downlink.cut()).unwrap();
    site.region.start().unwrap();
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    let mut keygen = Command::new(tool("ssh-keygen").unwrap());
    keygen.args(["-q", "-t", "ed25519", "-N", "", "-f", "key"]);
    output(keygen.current_dir(site.scratch.dir())).unwrap();
    let key = fs::read_to_string(site.scratch.dir().join("key.pub")).unwrap();
    site.write(
        "site.toml",
        format!("ssh_keys = [{:?}]{SUBNET}", key.trim()),
    );
    site.ctl().ok("apply site.toml --yes");
    let package = build(site.scratch.dir(), "1");

    let rack = Controller::start(&site, &package);
    rack.wait_for_boot(1);
    rack.enlist_a_machine(1);
    drivers::assert_each_switches_power(&site, &rack);
    rack.assert_confined("rackd.service", RACK_CAPABILITIES);

    // The reboot may end the connection before the command does.
    Outcome::of(&mut rack.command("systemctl reboot"));
    rack.wait_for_boot(2);
    rack.enlist_a_machine(2);
    let before = rack.assert_confined("rackd.service", RACK_CAPABILITIES);

    let mut upgrade = rack.command("cat >/tmp/rackd.deb && dpkg --install /tmp/rackd.deb");
    let newer = File::open(build(site.scratch.dir(), "2")).unwrap();
    Outcome::of(upgrade.stdin(newer)).expect(0);
    assert_ne!(
        rack.assert_confined("rackd.service", RACK_CAPABILITIES),
        before
    );
    assert_contains(&rack.ok("rackctl lease list"), &mac(1).to_string());
    rack.ok("! systemctl is-active rackd-region");

    rack.ok("echo '[region]' >/etc/rackd/rackd.toml
        systemctl start rackd-region
        rackctl token ca >/tmp/ca
        export RACKCTL_TOKEN=$(rackctl token create --role admin)
        echo value | rackctl secret set one
        rackctl --url https://127.0.0.1:7443 --ca /tmp/ca backup /tmp/backup --unencrypted
        ! systemctl is-active rackd");
    rack.assert_confined("rackd-region.service", 0);

    rack.ok("dpkg --purge rackd
        test -s /var/lib/rackd/region/region.db
        ! pgrep -u rackd");
}

#[test]
fn the_package_arrives_over_a_link_too_slow_for_one_connection() {
    let (site, root) = site_and_root();
    let address = Some("198.18.0.9/24");
    let cable = site.transit.plug(&root.host, "eth0", None, address);
    let package = build(site.scratch.dir(), "1");
    // It takes 30 s, and the region gives an unknown client 20.
    let kilobits = fs::metadata(&package).unwrap().len() * 8 / 30_000;
    let rate = format!("{kilobits}kbit/s").parse().unwrap();
    cable.unwrap().limit_rate(rate).unwrap();
    seed(&site, &root, &format!("--package {package}"));
    assert_contains(&root.run("/tmp/runcmd").expect(0).stderr, "curl: (");
    root.ok("rackd check");
}

#[test]
fn lintian_finds_no_fault() {
    let scratch = Scratch::new();
    let mut lintian = Command::new(tool("lintian").unwrap());
    lintian.args([
        "--allow-root",
        "--no-cfg",
        "--profile=debian",
        "--fail-on=error,warning",
    ]);
    Outcome::of(lintian.arg(build_with("gzip", scratch.dir(), "1.0"))).expect(0);
}
