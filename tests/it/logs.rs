//! `node logs` has what a node printed, as text and without its secrets.

use crate::harness::{Pxe, SUBNET, Site, assert_contains, mac, wait_until};
use rackd_protocol::{
    api::{LogLine, LogSource},
    link::steps::{LOG_PATH, Printed},
};
use serde_json::Value;
use std::{fs, io::BufRead, process::Stdio};

fn deploying() -> (Site, crate::harness::Client) {
    let site = Site::split().ready();
    site.ctl()
        .with_input("secret set join", "s3cr3t\n")
        .expect(0);
    site.write(
        "user-data.j2",
        "#!/bin/sh\nkubeadm join {{ secrets.join }}\n",
    );
    site.apply(&format!(
        "{SUBNET}[profile.p]\nimage = 'live'\nboot = 'always'\ncloud_init = 'user-data.j2'\n\
         [node.n]\nmac = '{}'\nip = '198.19.0.11'\nprofile = 'p'",
        mac(1)
    ));
    site.ctl().ok("node deploy n --yes");
    let client = site.client(mac(1));
    client.lease();
    client.enlist();
    (site, client)
}

#[test]
fn an_agents_lines_are_cleaned_kept_and_followed() {
    let (site, client) = deploying();
    let print = |from: &crate::harness::Client, lines: Vec<String>| {
        let lines = lines.into_iter().map(|it| (None, it)).collect();
        from.post(LOG_PATH, &Printed { mac: mac(1), lines }).status
    };
    let stranger = site.client(mac(2));
    stranger.lease();
    assert_eq!(print(&stranger, vec!["forged".to_owned()]), 403);
    assert_eq!(
        print(&client, (0..1200).map(|it| it.to_string()).collect()),
        200
    );
    site.rack.restart().unwrap();
    site.rack.wait_until_linked().unwrap();
    assert_eq!(site.ctl().json::<Vec<LogLine>>("node logs n").len(), 1200);

    let mut follower = site
        .ctl()
        .command("node logs n --follow")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = std::io::BufReader::new(follower.stdout.take().unwrap()).lines();
    assert_contains(&lines.nth(1199).unwrap().unwrap(), "agent: 1199");
    print(&client, vec!["\u{1b}[31mjoin s3cr3t\u{7}".to_owned()]);
    assert!(
        lines
            .next()
            .unwrap()
            .unwrap()
            .ends_with("agent: join [secret]")
    );
    follower.kill().unwrap();
    follower.wait().unwrap();

    site.uplink.cut().unwrap();
    assert_contains(&site.ctl_of(&site.rack).ok("node logs n"), "join [secret]");
}

/// The script runs as it would on a node, with real openssl and curl.
#[test]
fn the_output_of_a_failed_first_boot_arrives_encrypted() {
    let (site, client) = deploying();
    let booted = client.boot(Pxe::Uefi);
    let url = format!("{}vendor-data", booted.argument("ds=nocloud-net;s="));
    let vendor = client.get(&url).ok().text();
    let parts: Value = serde_json::from_str(vendor.split_once('\n').unwrap().1).unwrap();
    let folder = site.scratch.dir().display().to_string();
    let script = parts[1]["content"].as_str().unwrap();
    let script = [
        "/run/cloud-init",
        "/run",
        "/var/log",
        "/var/lib/cloud/instance",
    ]
    .iter()
    .fold(
        script.replace("| curl", "| tee /run/wire | curl"),
        |it, path| {
            it.replace(&format!(" {path}/"), &format!(" {folder}/"))
                .replace(&format!("={path}/"), &format!("={folder}/sent-"))
        },
    );
    site.write(
        "cloud-init-output.log",
        "+ kubeadm join s3cr3t\nno such token\n",
    );
    client
        .host
        .run("sh", &[&site.write("hook", script)])
        .unwrap();

    // The hook has let go of its pipes, or cloud-init would never get this far.
    site.write("result.json", r#"{"v1": {"errors": ["scripts_user"]}}"#);

    let lines = || {
        site.ctl()
            .json::<Vec<LogLine>>("node logs n --source cloud-init")
    };
    wait_until("the output", || !lines().is_empty());
    let kept = Vec::from_iter(lines().into_iter().map(|it| (it.source, it.text)));
    let printed = ["+ kubeadm join [secret]", "no such token"];
    assert_eq!(
        kept,
        printed.map(|it| (LogSource::CloudInit, it.to_owned()))
    );
    let wire = fs::read(site.scratch.dir().join("wire")).unwrap();
    assert!(wire.len() > 64 && !String::from_utf8_lossy(&wire).contains("kubeadm"));
}
