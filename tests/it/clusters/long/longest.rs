//! The kubeadm example on two VMs, from blank disks to pods that reach each other.
//! With `--nocapture`, it prints how long each step took.

use crate::{
    clusters::{
        examples::copy,
        kubeadm::{self, ask, kubectl},
    },
    harness::{
        Firmware, Site, VM_TIMEOUT, assert_contains,
        clock::{Clock, DAY},
        images, source_tree, wait_within,
    },
};
use rackd_lab::{Disk, Vm, has_kvm, output, tool};
use rackd_model::{State, Time};
use rackd_recipes::Recipe;
use std::{
    fs,
    process::Command,
    thread,
    time::{Duration, Instant},
};

const EXAMPLE_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmwQ3dDNfRaMlWkXs1FsqPSYRTgSrVFKBlZsXkT replace-me";
/// Between questions, since each costs the emulated API server a TLS handshake.
const PAUSE: Duration = Duration::from_secs(5);

fn ssh(site: &Site, number: u8, command: &str) -> String {
    let options = "-F none -o BatchMode=yes -o IdentitiesOnly=yes -o ConnectTimeout=120 -i key \
                   -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error";
    let mut ssh = site.rack.host.command("ssh").unwrap();
    ssh.current_dir(site.scratch.dir());
    ssh.args(options.split_whitespace());
    output(ssh.arg(format!("debian@198.19.0.1{number}")).arg(command)).unwrap()
}

/// Applies the example with its first few servers, of which one is a control node.
fn apply(site: &Site, servers: u8) {
    let example = fs::read_to_string(source_tree().join("config/kubeadm/site.toml")).unwrap();
    let rest = example.find(&format!("[node.server-{}]", servers + 1));
    let key = fs::read_to_string(site.scratch.dir().join("key.pub")).unwrap();
    let edits = [
        (&example[rest.unwrap()..], ""),
        (EXAMPLE_KEY, key.trim()),
        ("count = 3", "count = 1"),
        ("count = 2, ", ""),
        // Before version 8, QEMU can leave rubbish in the flags after `cmpxchg16b`, and the
        // kernel panics if an interrupt comes just then. HAProxy needs the processor to have it.
        (
            "[profile.kubeadm]",
            "[profile.kubeadm]\ntimeout = '1h'\ncmdline = 'clearcpuid=cx16'",
        ),
    ];
    copy(site, "kubeadm", &[&edits[..], &kubeadm::EDITS].concat());
}

/// Powers on a blank server, and brings the cluster up with it.
fn bring_up(site: &Site, number: u8, cpus: u32) -> Vm {
    let name = format!("server-{number}");
    let mut machine = site.machine(Firmware::Bios, site.node(&name).macs[0]);
    (machine.cpus, machine.memory_mib) = (cpus, 3072);
    // Kubernetes gives up on whatever takes seconds, and tries again, so a crowded emulator
    // never catches up. With this, the guest's clock runs only as fast as its processor.
    if !has_kvm() {
        machine.extra = ["-icount", "shift=0"].map(String::from).into();
    }
    machine.disks.push(Disk {
        size_bytes: 24 << 30,
        serial: "ONLY".to_owned(),
        wwn: None,
    });
    let vm = site.start_vm(machine);
    site.wait_for_boot(&name, State::Ready);
    let up = site.ctl().run("cluster up k8s --yes");
    if up.code != 0 {
        let log = "sudo tail -n 60 /var/log/cloud-init-output.log";
        eprintln!("{}{}", up.stdout, up.stderr);
        panic!("{}", ssh(site, number, log));
    }
    vm
}

#[track_caller]
fn until(site: &Site, line: &str, holds: impl Fn(&str) -> bool) -> String {
    wait_within(VM_TIMEOUT * 2, &format!("kubectl {line}"), || {
        let said = ask(site, line).filter(|said| holds(said));
        if said.is_none() {
            thread::sleep(PAUSE);
        }
        said
    })
}

#[track_caller]
fn until_ready(site: &Site, nodes: usize) -> String {
    until(site, "get nodes --output=wide", |said| {
        said.matches(" Ready ").count() == nodes && said.lines().count() == nodes + 1
    })
}

#[test]
fn kubernetes_comes_up_and_takes_a_worker_a_week_later() {
    let site = Site::single();
    let clock = Clock::of(&site, &site.rack);
    clock.restart();
    images::add_real(&site, &[Recipe::Loaders, Recipe::Enlist]);
    let mut build = Command::new(source_tree().join("tests/disks/kubernetes/build.sh"));
    let disk = output(build.arg(kubeadm::programs())).unwrap();
    site.ctl()
        .ok(&format!("image add kubernetes --disk {disk}"));
    let mut keygen = Command::new(tool("ssh-keygen").unwrap());
    keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]);
    output(keygen.arg(site.scratch.dir().join("key"))).unwrap();
    kubeadm::set_secrets(&site);
    apply(&site, 1);

    let started = Instant::now();
    let note = |text: &str| eprintln!("after {} s:\n{text}", started.elapsed().as_secs());
    let _control = bring_up(&site, 1, 2);
    let config = ssh(&site, 1, "sudo cat /etc/kubernetes/admin.conf");
    assert_contains(&config, "server: https://198.19.0.31:8443");
    site.write("admin.conf", config);
    // Its image is an empty stand-in, whose probes would fail for ever.
    let scale = "--namespace=kube-system scale deployment coredns --replicas=0";
    until(&site, scale, |_| true);
    note(&until_ready(&site, 1));

    // The agent sets a new machine's clock by the rack's.
    clock.set(7 * DAY);
    ssh(&site, 1, "sudo date --set='+7 days'");
    let today = ssh(&site, 1, "date --utc +%FT%T");
    assert!(today[..10] > Time::now().to_string()[..10], "{today}");
    apply(&site, 2);
    let _worker = bring_up(&site, 2, 1);
    assert!(ssh(&site, 2, "date --utc +%FT%T") > today);
    note(&until_ready(&site, 2));

    // A control node could join too: the upload lasts as long as the token that owns it.
    let secret = "--namespace=kube-system get secret";
    let owner = format!("{secret} kubeadm-certs -o=jsonpath={{.metadata.ownerReferences[0].name}}");
    let owner = until(&site, &owner, |_| true);
    let end = format!("{secret} {owner} -o=go-template={{{{.data.expiration|base64decode}}}}");
    assert!(until(&site, &end, |_| true) > today);

    let pods = source_tree().join("tests/it/clusters/files/pods.yaml");
    site.write("pods.yaml", fs::read(pods).unwrap());
    until(&site, "apply --filename=pods.yaml", |_| true);
    let get = "exec client -- busybox timeout 60 busybox wget -qO- http://10.96.0.80/hostname";
    until(&site, get, |said| said == "server\n");
    let address = "get pod client --output=jsonpath={.status.podIP}";
    let address = until(&site, address, |said| said.starts_with("10.244."));
    until(&site, "logs server", |said| said.contains(&address));
    // The rack has no route to pods, so it can answer only the node's address.
    for server in ["198.19.0.1 80", "10.96.0.1 443"] {
        let connect = format!("exec client -- busybox nc -w 60 {server} -e /usr/bin/busybox true");
        until(&site, &connect, |_| true);
    }
    for number in [1, 2] {
        let scopes = ssh(&site, number, "sudo systemctl list-units --type=scope");
        assert_contains(&scopes, "cri-containerd-");
    }
    note(&kubectl(&site, "get pods -A -o=wide").expect(0).stdout);
}
