//! The nodes, as the real Ansible and OpenSSH read them.

use crate::harness::{Outcome, Pxe, SUBNET, Site, assert_contains, mac};
use rackd_lab::tool;
use serde_json::{Value, json};
use std::{fs, os::unix::fs::PermissionsExt, process::Command};

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmwQ3dDNfRaMlWkXs1FsqPSYRTgSrVFKBlZsXkT";

fn run(site: &Site, line: &str) -> String {
    let (program, arguments) = line.split_once(' ').unwrap();
    let mut command = Command::new(tool(program).unwrap());
    command
        .current_dir(site.scratch.dir())
        .args(arguments.split(' '));
    command
        .env("HOME", site.scratch.dir())
        .env("LC_ALL", "C.UTF-8")
        .env("ANSIBLE_INVENTORY_UNPARSED_FAILED", "1");
    let outcome = Outcome::of(&mut command).expect(0);
    assert!(!outcome.stderr.contains("WARNING"), "{outcome:?}");
    outcome.stdout
}

#[test]
fn ansible_and_ssh_read_the_inventory() {
    let site = Site::single().ready();
    site.write("user-data", "#cloud-config\n{}\n");
    site.apply(&format!(
        r#"domain = "lab.example"
{SUBNET}
[profile.p]
image = "live"
boot = "always"
cloud_init = "user-data"
[node.web-1]
mac = "{}"
ip = "198.19.0.11"
role = "master"
zone = "a"
tags = ["stage=prod", "{{{{6*7}}}}"]
[node.spare]
mac = "{}"
[cluster.ocp]
roles = {{ control = "master" }}
api_vip = "198.19.0.31"
"#,
        mac(1),
        mac(2)
    ));
    let ctl = site.ctl();
    site.write(
        "hosts.yaml",
        ctl.ok("inventory --format ansible --user ops"),
    );
    let (rackctl, socket) = (ctl.ctl.program.display(), ctl.ctl.socket.display());
    site.write(
        "live",
        format!("#!/bin/sh\nexec '{rackctl}' --socket '{socket}' inventory --user ops \"$@\"\n"),
    );
    fs::set_permissions(
        site.scratch.dir().join("live"),
        PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    for source in ["hosts.yaml", "live"] {
        let read: Value = serde_json::from_str(&run(
            &site,
            &format!("ansible-inventory -i {source} --list"),
        ))
        .unwrap();
        for group in [
            "role_master",
            "cluster_ocp",
            "cluster_ocp_control",
            "rack_dc0",
            "zone_a",
            "tag_stage_prod",
        ] {
            assert_eq!(
                read[group]["hosts"],
                json!(["web-1"]),
                "{group} of {source}"
            );
        }
        assert_eq!(read["state_declared"]["hosts"], json!(["spare", "web-1"]));
        assert_eq!(
            read["_meta"]["hostvars"]["web-1"]["ansible_host"],
            "198.19.0.11"
        );
        let tags = run(
            &site,
            &format!("ansible -i {source} web-1 -m debug -a var=rackd_tags"),
        );
        assert_contains(&tags, "{{6*7}}");
    }
    assert_eq!(
        ctl.json::<Value>("inventory --host web-1")["ansible_host"],
        "198.19.0.11"
    );

    site.write("ssh_config", ctl.ok("inventory --format ssh --user ops"));
    let settings = run(&site, "ssh -F ssh_config -G web-1");
    assert_contains(&settings, "user ops\nhostname 198.19.0.11\n");

    ctl.ok("node deploy web-1 --profile p --yes");
    let client = site.client(mac(1));
    let report = format!(
        "{}report",
        client.boot(Pxe::Uefi).argument("ds=nocloud-net;s=")
    );
    let form = serde_urlencoded::to_string([("pub_key_ed25519", KEY)]).unwrap();
    let unknown = site.client(mac(3));
    unknown.lease();
    assert_eq!(
        unknown.http("POST", &report, &[], form.as_bytes()).status,
        403
    );
    client.http("POST", &report, &[], form.as_bytes()).ok();
    let known = || ctl.ok("inventory --format known-hosts");
    crate::harness::wait_until("the key", || !known().is_empty());
    site.write("known_hosts", known());
    for name in [
        "web-1",
        "web-1.lab.example",
        "web-1.ocp.lab.example",
        "198.19.0.11",
    ] {
        assert_contains(
            &run(&site, &format!("ssh-keygen -f known_hosts -F {name}")),
            KEY,
        );
    }
    let finished = json!({ "name": "modules-final", "event_type": "finish" });
    client.post(&report, &finished).ok();
    // A system that runs from RAM makes new keys at each boot.
    client.boot(Pxe::Uefi);
    crate::harness::wait_until("the key to go", || known().is_empty());
}
