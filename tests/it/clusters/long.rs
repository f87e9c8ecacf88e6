//! The steps of `docs/how-to/clusters.md` for the lab, with four real VMs.

mod control_plane;
mod longest;

use crate::harness::{
    Outcome, Site, VM_TIMEOUT, images, libvirt::URI, programs, source_tree, wait_within,
};
use rackd_protocol::api::ClusterView;
use rackd_recipes::Recipe;
use serde_json::Value;
use std::{env, fs, process::Command};

const SSH: &str = "-F none -o BatchMode=yes -o IdentitiesOnly=yes -o LogLevel=error \
                   -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";

#[test]
fn four_vms_come_up_answer_ansible_move_their_address_and_go() {
    let site = Site::split();
    let (lab, ctl) = (site.scratch.dir(), site.ctl());
    site.scratch.take_turn();
    images::add_real(&site, &[Recipe::Loaders]);
    let key = lab.join("id_ed25519");
    let mut keygen = Command::new("ssh-keygen");
    Outcome::of(
        keygen
            .args(["-q", "-t", "ed25519", "-N", "", "-f"])
            .arg(&key),
    )
    .expect(0);
    let bin = programs().rackctl.with_file_name("");
    let path = format!("{}:{}", bin.display(), env::var("PATH").unwrap());
    let mut prepare = Command::new(source_tree().join("scripts/lab-cluster"));
    Outcome::of(prepare.arg(lab).env("PATH", path)).expect(0);
    ctl.ok("apply site/cluster.toml --yes");
    site.rack.wait_until_serving().unwrap();

    let virsh = |line: &str| {
        let arguments: Vec<_> = ["-q", "-c", URI]
            .into_iter()
            .chain(line.split(' '))
            .collect();
        site.rack.host.run("virsh", &arguments).unwrap()
    };
    let state = || {
        let volumes = fs::read_dir(lab.join("libvirt/pool")).unwrap().count();
        let (nodes, leases): (Value, Value) = (ctl.json("node list"), ctl.json("lease list"));
        (nodes, leases, virsh("list --all --name"), volumes)
    };
    let start = state();
    let up = ctl.run("cluster up demo --yes --json").expect(0);
    eprintln!("{}", up.stderr);
    assert_eq!(up.json::<ClusterView>().state.as_str(), "up");

    let hosts = site.write("hosts.yaml", ctl.ok("inventory --user ops"));
    let mut ansible = site.rack.host.command("ansible").unwrap();
    ansible.args(["cluster_demo", "-m", "ping", "-T", "120", "-i", &hosts]);
    ansible
        .arg("--private-key")
        .arg(&key)
        .env("LC_ALL", "C.UTF-8");
    ansible
        .env("ANSIBLE_HOME", lab.join("ansible"))
        .env("ANSIBLE_SSH_ARGS", SSH);
    ansible
        .env("ANSIBLE_PIPELINING", "1")
        .env("ANSIBLE_PYTHON_INTERPRETER", "/usr/bin/python3");
    let pinged = Outcome::of(&mut ansible).expect(0).stdout;
    assert_eq!(pinged.matches("\"pong\"").count(), 4, "{pinged}");

    let holder = || {
        let mut ssh = site.rack.host.command("ssh").unwrap();
        ssh.args(SSH.split_whitespace())
            .args(["-o", "ConnectTimeout=20", "-i"])
            .arg(&key);
        let said = Outcome::of(ssh.args(["ops@198.19.0.30", "uname -n"]));
        (said.code == 0).then(|| said.stdout.trim().split('.').next().unwrap().to_owned())
    };
    let first = wait_within(VM_TIMEOUT, "a node to hold the address", holder);
    virsh(&format!("destroy {first}"));
    let second = wait_within(VM_TIMEOUT, "the address to move", holder);
    eprintln!("the address moved from {first} to {second}");
    assert!(first != second && [first, second].iter().all(|it| it.starts_with("control-")));

    ctl.ok("cluster down demo --yes");
    assert_eq!(state(), start);
}
