//! chrony takes the rack's time. It only ever measures: `-Q` sets no clock.

use super::{finding, site_file, site_with, vendor_data};
use crate::harness::{ADMIN_IP, Outcome, Pxe, Site, assert_contains, mac};
use rackd_lab::{output, tool};
use rackd_protocol::{
    link::agent::{Clock, TIME_PATH},
    ntp,
};
use serde_json::Value;
use std::{
    fs,
    net::UdpSocket,
    path::{Path, PathBuf},
    process::Command,
};

/// A file that the `bootcmd` writes.
pub fn time_file<'a>(vendor: &'a Value, path: &str) -> &'a str {
    let words = vendor["bootcmd"][0].as_array().unwrap().iter();
    let text = words.skip_while(|word| *word != path).nth(1);
    text.expect(path).as_str().unwrap()
}

/// Has systemd-tmpfiles make chrony's list of servers under `root`.
pub fn chrony_sources(site: &Site, vendor: &Value, root: &Path) -> PathBuf {
    let rule = site.write(
        "rule.conf",
        time_file(vendor, "/etc/tmpfiles.d/rackd-chrony.conf"),
    );
    let mut create = Command::new(tool("systemd-tmpfiles").unwrap());
    output(create.arg("--root").arg(root).args(["--create", &rule])).unwrap();
    root.join("run/chrony-dhcp/rackd.sources")
}

#[test]
fn chrony_accepts_the_rack_which_names_its_source() {
    let site = site_with("", "");
    let client = site.client(mac(1));
    assert_eq!(client.lease().option(42), Some(&ADMIN_IP.octets()[..]));
    let mut chrony = client.host.command("chronyd").unwrap();
    chrony.args(["-Q", "-u", "root", "-t", "50", "server 198.19.0.1 iburst"]);
    let said = Outcome::of(&mut chrony).expect(0).stderr;
    let offset = said
        .split("wrong by ")
        .nth(1)
        .and_then(|it| it.split(' ').next());
    assert!(
        offset.expect(&said).parse::<f64>().unwrap().abs() < 1.0,
        "{said}"
    );

    let (socket, mut reply) = (client.udp(), [0; 48]);
    socket
        .set_read_timeout(Some(crate::harness::TIMEOUT))
        .unwrap();
    socket
        .send_to(&ntp::request(), (ADMIN_IP, ntp::PORT))
        .unwrap();
    socket.recv(&mut reply).unwrap();
    let kept = ntp::kernel_error().is_some_and(|error| error.as_millis() <= 1200);
    let (source, words) = match kept {
        true => ((5, &b"KERN"[..]), "which a time daemon keeps"),
        false => ((10, &b"REGN"[..]), "the region's clock"),
    };
    assert_eq!((reply[1], &reply[12..16]), source);
    assert_contains(&finding(&site, "ntp").message, words);

    site.apply(&site_file("", "[ntp]\nserve = false"));
    assert_eq!(client.lease().option(42), None);
    site.rack
        .host
        .enter(|| UdpSocket::bind("0.0.0.0:123"))
        .unwrap()
        .unwrap();
    assert_eq!(vendor_data(&site, &client).get("bootcmd"), None);
}

#[test]
fn the_sites_own_servers_reach_dhcp_the_agent_and_both_configurations() {
    let site = site_with(
        "ntp = ['198.19.0.7', '198.19.0.8']\ndns = ['198.19.0.6']",
        "",
    );
    let client = site.client(mac(1));
    let ack = client.lease();
    assert_eq!(ack.option(42).unwrap(), [198, 19, 0, 7, 198, 19, 0, 8]);
    assert_eq!(ack.option(6).unwrap(), [198, 19, 0, 6]);
    let clock: Clock = client.post(TIME_PATH, &()).ok().json();
    assert_eq!(format!("{:?}", clock.servers), "[198.19.0.7, 198.19.0.8]");

    let vendor = vendor_data(&site, &client);
    assert!(vendor.get("ntp").is_none() && vendor.get("apt").is_none());
    let timesyncd = time_file(&vendor, "/etc/systemd/timesyncd.conf.d/50-rackd.conf");
    assert_eq!(timesyncd, "[Time]\nNTP=198.19.0.7 198.19.0.8\n");
    let root = tempfile::tempdir().unwrap();
    let sources = fs::read_to_string(chrony_sources(&site, &vendor, root.path()));
    assert_eq!(
        sources.unwrap(),
        "server 198.19.0.7 iburst\nserver 198.19.0.8 iburst\n"
    );

    site.ctl().ok("node abort web-1");
    site.ctl().ok("node deploy web-1 --profile core --yes");
    let booted = client.fetch_script(Pxe::Bios);
    let wrapper = client
        .get(booted.argument("ignition.config.url="))
        .ok()
        .text();
    assert_contains(&wrapper, "/etc/systemd/timesyncd.conf.d/50-rackd.conf");
    assert_contains(&wrapper, "/etc/tmpfiles.d/rackd-chrony.conf");
    let mut validate = Command::new(tool("ignition-validate").unwrap());
    output(validate.arg(site.write("wrapper.ign", wrapper))).unwrap();
}
