//! `enlist rack --cloud-init`, given to cloud-init's own code in a throw-away Debian.

use super::{Root, build, with_daemon};
use crate::harness::{SUBNET, Site, assert_contains, wait_until};
use rackd_model::Digest;
use rackd_protocol::api::RackInfo;
use serde_json::Value;
use std::{fs, os::unix::fs::MetadataExt};

const ENLIST: &str = "enlist rack dc1 --cloud-init --transit eth0 --admin 52:54:00:00:00:0a";
const SITE: &str = r#"
[subnet.transit]
cidr = "198.18.0.0/24"
dhcp = "off"
gateway = "198.18.0.254"
dns = ["198.18.0.53"]
routes = [{ to = "198.19.1.0/24", via = "198.18.0.253" }]

[subnet.near]
rack = "dc1"
cidr = "198.19.1.0/24"
pool = "198.19.1.3-198.19.1.99"
dhcp = "serve"
gateway = "198.19.1.1"
mtu = 9000

[node.n]
mac = "52:54:00:00:00:01"
ip = "198.19.1.2"
"#;
const FAR: &str = "[subnet.far]\nrack = 'dc1'\ncidr = '198.19.2.0/24'\ndhcp = 'serve'\n";
/// Enough of a package for `rackctl`.
const NOT_MUCH: &str = "!<arch>\ndebian-binary   ";

/// A site, and a Debian on its transit network.
pub fn site_and_root() -> (Site, Root) {
    let site = Site::split();
    site.apply(&format!("{SUBNET}{SITE}"));
    let root = Root::new(&site.scratch);
    (site, root)
}

/// Makes a seed with these further flags, and returns the files for networkd.
#[track_caller]
pub fn seed(site: &Site, root: &Root, flags: &str) -> String {
    fs::remove_dir_all(root.path("seed")).ok();
    site.ctl().ok(&format!("{ENLIST} --seed root/seed {flags}"));
    let network = root.ok(include_str!("first-boot.sh"));
    root.orders();
    network
}

#[test]
fn a_seed_fetches_the_package_from_the_region_and_joins() {
    let (site, root) = site_and_root();
    let address = Some("198.18.0.9/24");
    (site.transit.plug(&root.host, "eth0", None, address)).unwrap();
    let package = build(site.scratch.dir(), "1");
    let flags = format!("--package {package} --transit-address 198.18.0.9");

    let network = seed(&site, &root, &flags);
    for line in [
        "eth0.network:Address=198.18.0.9/24",
        "eth0.network:Gateway=198.18.0.254",
        "eth0.network:DNS=198.18.0.53",
        "admin.network:PermanentMACAddress=52:54:00:00:00:0a",
        "admin.network:Address=198.19.1.100/24",
        "admin.network:MTUBytes=9000",
        "admin optional: true",
    ] {
        assert_contains(&network, line);
    }
    assert!(!network.contains("admin.network:Gateway"), "{network}");
    assert!(!network.contains("198.18.0.253"), "{network}");
    let mode = fs::metadata(root.path("seed/user-data")).unwrap().mode();
    assert_eq!(mode & 0o777, 0o600);

    // A newer token voids it, and a plain one brings no package.
    let refused = || {
        assert_contains(
            &root.run("/tmp/runcmd").expect(1).stderr,
            "refused with 401",
        )
    };
    let plain = site.ctl().ok("enlist rack dc1");
    refused();
    fs::write(root.path("etc/rackd/join-token"), plain).unwrap();
    refused();

    // The first of these addresses has nobody listening.
    let regions = "--region https://198.18.0.1:1 --region https://198.18.0.1";
    seed(&site, &root, &format!("{flags} {regions}"));
    site.ctl().ok("backup saved --unencrypted");
    root.ok("/tmp/runcmd");
    assert_eq!(
        root.orders()[1..],
        ["enable rackd.service", "restart rackd.service"]
    );
    root.ok(&with_daemon(
        r#"until rackctl status --json | grep -q '"link": "up"'; do kill -0 $!; sleep 0.1; done"#,
    ));
    let racks: Vec<RackInfo> = site.ctl().json("rack list");
    assert_eq!(racks[1].name.as_str(), "dc1");
    refused();
    site.restore("saved");
    refused();
}

#[test]
fn text_stays_text_and_a_package_with_another_sum_is_not_installed() {
    let (site, root) = site_and_root();
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmwQ3dDNfRaMlWkXs1FsqPSYRTgSrVFKBlZsXkT \"a\": {{ b }} #\\n'\u{85}\u{2028}\u{7f}é😀";
    site.write("key.pub", key);
    let name = "a'$(reboot);&*.deb";
    fs::write(root.path("srv").join(name), NOT_MUCH).unwrap();
    let mut server = root.command("cd /srv && exec python3 -u -m http.server -b 127.0.0.1 8000");
    let server = root.host.spawn("web", &mut server).unwrap();
    wait_until("the web server", || server.log().contains("Serving"));

    site.apply(&format!("{SUBNET}{SITE}{FAR}"));
    let flags = format!(
        "--package http://127.0.0.1:8000/{name} --package-sha256 {} --ssh-key key.pub \
         --admin-address 198.19.1.200",
        Digest::of(b"another")
    );
    let network = seed(&site, &root, &flags);
    for line in [
        "eth0.network:DHCP=ipv4",
        "admin.network:Destination=198.19.2.0/24",
        "admin.network:Gateway=198.19.1.1",
    ] {
        assert_contains(&network, line);
    }
    assert_eq!(root.ok("cat /tmp/keys"), key);
    assert_contains(
        &root.run("/tmp/runcmd").expect(1).stderr,
        "so it was not installed",
    );
    assert_contains(&server.log(), &format!("/{name} HTTP/1.1\" 200"));
    assert_eq!(root.orders(), [""; 0]);
}

#[test]
fn a_mistake_is_named_and_voids_no_token() {
    let site = Site::split();
    site.apply(&format!("{SUBNET}{SITE}"));
    site.write("a.deb", NOT_MUCH);
    site.write("used/meta-data", "");
    let ctl = site.ctl();
    let good = format!("{ENLIST} --package a.deb");
    let sum = format!("--package-sha256 {}", Digest::of(b""));
    let on = |nics: &str| format!("enlist rack dc1 --cloud-init --package a.deb {nics}");
    #[rustfmt::skip]
    let mistakes = [
        (ENLIST.to_owned(), 2, "--package"),
        ("enlist rack dc1 --seed s".to_owned(), 2, "--cloud-init"),
        (format!("{ENLIST} --package site.toml"), 1, "not a Debian package"),
        (format!("{ENLIST} --package http://198.18.0.1/a.deb"), 2, "--package-sha256"),
        (format!("{ENLIST} --package http://198.18.0.1/é {sum}"), 2, "not a URL"),
        (format!("{good} {sum}"), 1, "its SHA-256 is"),
        (format!("{good} --seed used"), 1, "is there already"),
        (format!("{good} --ssh-key site.toml"), 1, "not a whole SSH public key"),
        (on("--transit eth0 --admin eth0"), 2, "one NIC"),
        (on("--transit eth0 --admin en*"), 2, "no pattern"),
        (good.replace("dc1", "dc2"), 2, "no subnet of the site is rack dc2's"),
        (format!("{good} --admin-address 198.19.1.50"), 2, "in the pool"),
        (format!("{good} --admin-address 198.19.1.2"), 2, "belongs to a node"),
        (format!("{good} --admin-address 198.19.1.255"), 2, "no host's address"),
        (format!("{good} --admin-address 198.19.1.200/16"), 2, "leave out the prefix"),
        (format!("{good} --admin-address 198.19.0.9"), 2, "not rack dc1's"),
        (format!("{good} --admin-address 198.19.9.1"), 2, "like 198.19.9.1/24"),
        (format!("{good} --transit-address 198.19.1.200"), 2, "one network"),
        (format!("{good} --gateway 198.18.0.7"), 2, "--transit-address"),
        (format!("{good} --transit-address 198.18.0.9 --gateway 198.18.1.1"), 2, "cannot be the router"),
        (format!("{good} --transit-address 198.18.7.9/24"), 2, "add --gateway"),
        (format!("{good} --transit-address 198.18.7.9/24 --region https://r.example"), 2, "add --dns"),
        (format!("{good} --region https://127.0.0.1"), 2, "only this host's"),
    ];
    let audit = ctl.ok("audit --json");
    for (line, code, words) in mistakes {
        let outcome = ctl.run(&line).expect(code);
        assert_contains(&outcome.stderr, words);
        assert_eq!(outcome.stdout, "", "{line}");
    }
    assert_eq!(ctl.ok("audit --json"), audit);
    let absent = format!(
        r#"{{"package": {{"sha256": "{}", "size": 1}}}}"#,
        Digest::of(b"a")
    );
    let answer = site.api("POST", "/v1/racks/dc1/join-token", absent.as_bytes());
    assert_eq!(answer.status, 400);

    let printed = ctl.ok(&good);
    let (user_data, network) = printed.split_once("\n---\n").unwrap();
    assert!(user_data.starts_with("#cloud-config\n"));
    assert_contains(user_data, r#"regions = ["https://198.18.0.1:7443"]"#);
    let json: Value = ctl.json(&good);
    assert_eq!(json["network_config"], network);
    let text = |field: &str| json[field].as_str().unwrap();
    assert_contains(text("user_data"), text("token"));
    assert_contains(text("meta_data"), "instance-id: ");
    assert_eq!(ctl.ok("enlist rack dc1").split_whitespace().count(), 1);
}

#[test]
fn a_region_that_listens_everywhere_is_named_by_its_hosts_address() {
    let site = Site::single_stopped();
    let config = fs::read_to_string(site.region.config_path()).unwrap();
    let config = config.replace("198.18.0.1:7443", "0.0.0.0:8443");
    fs::write(site.region.config_path(), config).unwrap();
    let site = site.started();
    site.apply(&format!("{SUBNET}{SITE}"));
    let package = site.write("a.deb", NOT_MUCH);
    let on_its_host = |flags: &str| {
        let socket = site.region.ctl.socket.display();
        let line = format!("--socket {socket} {ENLIST} --package {package} {flags}");
        let words = Vec::from_iter(line.split_whitespace());
        site.region.host.run(&site.programs.rackctl, &words)
    };
    assert_contains(&on_its_host("").unwrap_err().to_string(), "add --region");
    let printed = on_its_host("--transit-address 198.18.0.9").unwrap();
    assert_contains(&printed, r#"regions = ["https://198.18.0.1:8443"]"#);
}
