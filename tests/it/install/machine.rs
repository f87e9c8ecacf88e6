//! One whole installation on real firmware, and what the long ones share with it.

use crate::harness::{Firmware, SUBNET, Site, VM_TIMEOUT, images, mac, wait_within};
use rackd_lab::{Disk, output, tool};
use rackd_model::{Evidence, State};
use rackd_recipes::Recipe;
use std::{fs, process::Command};

pub const MIB: u64 = 1 << 20;
pub const DISK_BYTES: u64 = 2048 * MIB;
const USER_DATA: &str = "#cloud-config\nwrite_files: [{ path: /etc/greeting, content: hello }]\n";
const IGNITION: &str = r#"{
  "ignition": { "version": "3.3.0" },
  "storage": { "files": [{ "path": "/etc/greeting", "mode": 438, "contents": { "source": "data:,hello" } }] }
}"#;

/// A site with the test image `kind`, if that is not empty, a profile for it, and the node `n`.
pub fn site_with(kind: &str, subnet: &str, profile: &str, node: &str) -> Site {
    let site = Site::split();
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    if !kind.is_empty() {
        add_image(&site, kind);
    }

    let key = site.scratch.dir().join("key");
    let mut keygen = Command::new(tool("ssh-keygen").unwrap());
    output(
        keygen
            .args(["-q", "-t", "ed25519", "-N", "", "-f"])
            .arg(&key),
    )
    .unwrap();
    let key = fs::read_to_string(key.with_extension("pub")).unwrap();
    site.write("user-data", USER_DATA);
    site.write("config.ign", IGNITION);
    site.apply(&format!(
        "ssh_keys = [{:?}]\n{SUBNET}{subnet}\n[profile.os]\nimage = \"os\"\n{profile}\n\
         [node.n]\nmac = \"{}\"\nip = \"198.19.0.11\"\nprofile = \"os\"\n{node}\n",
        key.trim(),
        mac(1)
    ));
    site
}

/// Makes the test image `kind` the image `os`.
pub fn add_image(site: &Site, kind: &str) {
    let built = images::disk(kind);
    // Its root is empty, so `plan` would refuse it before the agent could.
    let unseen = if kind == "xfs-too-new" {
        "--no-inspect "
    } else {
        ""
    };
    site.ctl()
        .ok(&format!("image add os {unseen}--disk {built}"));
}

pub fn disk(serial: &str) -> Disk {
    Disk {
        size_bytes: DISK_BYTES,
        serial: serial.to_owned(),
        wwn: None,
    }
}

/// Runs `command` on the node, as soon as it lets `user` in.
pub fn ssh(site: &Site, user: &str, command: &str) -> String {
    let key = site.scratch.dir().join("key");
    let options = "-F none -o BatchMode=yes -o IdentitiesOnly=yes -o ConnectTimeout=60 \
                   -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error";
    let script = format!("({command}) 2>&1; true");
    let mut arguments: Vec<&str> = options.split_whitespace().collect();
    arguments.extend([
        "-i",
        key.to_str().unwrap(),
        "-l",
        user,
        "198.19.0.11",
        &script,
    ]);
    wait_within(VM_TIMEOUT, "a login", || {
        site.rack.host.run("ssh", &arguments).ok()
    })
}

pub fn assert_deployed(site: &Site) {
    let deployment = site.wait_for_boot("n", State::Deployed).deployment.unwrap();
    assert_eq!(deployment.evidence, Some(Evidence::Report));
    assert_eq!(deployment.warnings, Vec::<String>::new());
}

pub fn assert_configured_and_grown(site: &Site) {
    let said = ssh(site, "debian", "hostname -s; cat /etc/greeting");
    assert_eq!(said.trim(), "n\nhello");
    let said = ssh(site, "debian", "df -m --output=size / | tail -n 1");
    assert!(said.trim().parse::<u64>().unwrap() > 1600, "{said}");
}

#[test]
fn a_blank_machine_enlists_is_installed_and_boots_its_disk() {
    let site = site_with("cloud", "", "cloud_init = \"user-data\"", "");
    let mut machine = site.machine(Firmware::Bios, mac(1));
    machine.disks = vec![disk("ONLY")];
    let vm = site.start_vm(machine);
    site.wait_for_boot("n", State::Ready);
    site.ctl().ok("node deploy n --yes");
    assert_deployed(&site);
    assert_eq!(vm.console().matches("SeaBIOS (version").count(), 2);
    assert_configured_and_grown(&site);
    let timeline = site.why("n").timeline;
    assert!(!timeline.iter().any(|moment| moment.fault), "{timeline:#?}");
    assert!(
        timeline
            .iter()
            .any(|it| it.detail.contains("booting the agent"))
    );
}
