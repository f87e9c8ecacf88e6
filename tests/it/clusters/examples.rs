//! The clusters in `config/`, moved to the tests' network.

use super::{in_background, kubeadm};
use crate::{
    harness::{Client, Outcome, Pxe, Site, assert_contains, images, source_tree, wait_until},
    power::proxmox,
};
use rackd_model::{Mac, State};
use serde_json::{Value, json};
use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

pub fn copy(site: &Site, example: &str, edits: &[(&str, &str)]) {
    for file in fs::read_dir(source_tree().join("config").join(example)).unwrap() {
        let path = file.unwrap().path();
        let text = fs::read_to_string(&path).unwrap();
        let text = (edits.iter()).fold(text, |text, (old, new)| text.replace(old, new));
        site.write(path.file_name().unwrap().to_str().unwrap(), text);
    }
    site.ctl().ok("apply site.toml --yes");
    site.rack.wait_until_serving().unwrap();
}

pub fn set_secret(site: &Site, name: &str, value: &str) {
    let line = format!("secret set {name}");
    site.ctl().with_input(&line, value).expect(0);
}

/// The first document, as the parser that cloud-init uses reads it.
fn yaml(path: impl AsRef<Path>) -> Value {
    let script =
        "import json, sys, yaml; print(json.dumps(next(yaml.safe_load_all(open(sys.argv[1])))))";
    let mut python = Command::new("/usr/bin/python3");
    let outcome = Outcome::of(python.args(["-c", script]).arg(path.as_ref()));
    assert_eq!(outcome.code, 0, "it needs python3-yaml: {}", outcome.stderr);
    outcome.json()
}

/// Writes a node's files under a folder of its name, and returns that.
pub fn unpack(site: &Site, name: &str) -> (Client, String) {
    let client = site.client(site.node(name).macs[0]);
    let booted = client.boot_past_agent(Pxe::Uefi);
    let url = format!("{}user-data", booted.argument("ds=nocloud-net;s="));
    let config = yaml(site.write(&format!("{name}/user-data"), client.get(&url).ok().body));
    for file in config["write_files"].as_array().unwrap() {
        let (path, content) = (file["path"].as_str().unwrap(), &file["content"]);
        site.write(&format!("{name}{path}"), content.as_str().unwrap());
    }
    (
        client,
        format!("{}/{name}/etc", site.scratch.dir().display()),
    )
}

#[test]
fn the_kubeadm_example_satisfies_haproxy_and_keepalived() {
    const TOKEN: &str = "abcdef.0123456789abcdef";
    let site = Site::single().ready();
    kubeadm::apply_in_ram(&site);
    assert_contains(
        &site.ctl().fails("cluster up k8s --yes"),
        "needs the secret",
    );
    set_secret(&site, "k8s-ca-cert", "-----BEGIN\nCA: \"x\"\n");
    set_secret(&site, "k8s-ca-key", "the CA's key");
    set_secret(&site, "k8s-token", &format!("{TOKEN}\n"));
    set_secret(&site, "k8s-certificate-key", &"12".repeat(32));
    site.ctl().ok("node deploy --all --yes");

    let read =
        |etc: &str, path: &str| fs::read_to_string(format!("{etc}/{path}")).unwrap_or_default();
    for number in 1..=5 {
        let (client, etc) = unpack(&site, &format!("server-{number}"));
        let (join, control) = (yaml(format!("{etc}/kubeadm/join.yaml")), number % 2 == 1);
        assert_eq!(join["discovery"]["tlsBootstrapToken"], TOKEN);
        assert_eq!(join["controlPlane"].is_object(), control);
        assert_eq!(read(&etc, "kubeadm/ca.key").is_empty(), number != 1);
        let run = |program: &str, arguments: &[&str]| client.host.run(program, arguments).unwrap();
        for (script, source) in [("start", "start.sh"), ("pod-routes", "pod-routes.sh")] {
            let source = fs::read_to_string(site.scratch.dir().join(source)).unwrap();
            assert_eq!(read(&etc, &format!("kubeadm/{script}")), source);
        }
        let show = format!(". {etc}/kubeadm/settings; echo $ROLE $OTHERS");
        let expected = match number {
            1 => "founder 198.19.0.13 198.19.0.15",
            3 => "control 198.19.0.11 198.19.0.15",
            5 => "control 198.19.0.11 198.19.0.13",
            _ => "worker 198.19.0.11 198.19.0.13 198.19.0.15",
        };
        assert_eq!(run("sh", &["-c", &show]).trim(), expected);
        assert_eq!(read(&etc, "kubeadm/init.yaml").is_empty(), !control);
        if !control {
            continue;
        }
        let haproxy = read(&etc, "haproxy/haproxy.cfg");
        assert_eq!(haproxy.matches(":6443").count(), 3, "{haproxy}");
        // An unpacked HAProxy has no account.
        let haproxy = haproxy
            .replace("user haproxy", "user root")
            .replace("group haproxy", "group root");
        run(
            "haproxy",
            &["-c", "-f", &site.write("haproxy.cfg", haproxy)],
        );

        for step in ["eth0 down", "eth0 name odd7", "odd7 up"] {
            client.host.ip(&format!("link set {step}")).unwrap();
        }
        let config = format!("{etc}/keepalived/keepalived.conf");
        let test = || {
            // Debian 13's reads a file of its package in /etc, even if it is only unpacked.
            let script = r#"own=${0%/usr/sbin/*}/etc
                [ "$own" = /etc ] || mount -t overlay -o "lowerdir=/etc:$own" overlay /etc
                exec "$0" -t -f "$1""#;
            let mut command = client.host.command("sh").unwrap();
            command
                .args(["-ec", script])
                .arg(rackd_lab::tool("keepalived").unwrap());
            Outcome::of(command.arg(&config))
        };
        assert_ne!(test().code, 0, "it has no interface yet");
        run("sh", &[&format!("{etc}/keepalived/find-nic")]);
        assert_eq!(read(&etc, "keepalived/nic.conf"), "$NIC=odd7\n");
        test().expect(0);
    }
}

#[test]
fn the_openshift_example_renders_before_its_image_and_boots_it() {
    const PULL: &str = r#"{"auths":{"registry.example":{"auth":"eDp5"}}}"#;
    let site = Site::single().ready();
    let (server, pve) = proxmox::cluster(&site);
    site.ctl().ok(&format!(
        "apply {} --prune --yes",
        site.write("empty.toml", "")
    ));
    let edits = [
        ("https://10.12.0.2:8006", &*server.url),
        ("10.12.0.", "198.19.0."),
        ("120GiB", "100GiB"),
        // The stand-in is a small host.
        (
            "[host.pve]",
            "[host.pve]\ncapacity = { memory = '64GiB', storage = '1TiB' }",
        ),
        (r#"["https://api:6443/readyz", "tcp://ingress:443"]"#, "[]"),
    ];
    copy(&site, "openshift", &edits);
    assert_contains(&site.ctl().fails("cluster render ocp"), "no control node");
    site.ctl().ok("enlist import nodes.tsv --yes");
    assert_contains(
        &site.ctl().fails("cluster render ocp"),
        "secret set pull-secret",
    );
    set_secret(&site, "pull-secret", PULL);
    site.ctl().ok("cluster render ocp --dir install");

    let folder = site.scratch.dir().join("install");
    let (install, agent) = (
        folder.join("install-config.yaml"),
        folder.join("agent-config.yaml"),
    );
    assert_eq!(
        install.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    let (config, hosts) = (yaml(&install), yaml(&agent));
    let vips = json!({ "apiVIPs": ["198.19.0.31"], "ingressVIPs": ["198.19.0.30"] });
    assert_eq!(config["platform"]["baremetal"], vips);
    assert_eq!(config["pullSecret"], PULL);
    assert_eq!(config["baseDomain"], "lab.example");
    assert_eq!(config["controlPlane"]["replicas"], 3);
    assert_eq!(config["compute"][0]["replicas"], 2);
    assert_eq!(
        config["networking"]["machineNetwork"][0]["cidr"],
        "198.19.0.0/24"
    );
    assert_eq!(hosts["rendezvousIP"], "198.19.0.32");
    let interfaces = json!([{ "name": "boot0", "macAddress": "bc:24:11:00:10:35" }]);
    let worker = json!({ "hostname": "ocp-worker-1", "role": "worker", "interfaces": interfaces });
    assert_eq!(
        (&hosts["hosts"][2]["role"], &hosts["hosts"][3]),
        (&json!("master"), &worker)
    );
    fs::write(&agent, "edited").unwrap();
    site.ctl().run("cluster render ocp --dir install").expect(2);
    assert_eq!(fs::read(&agent).unwrap(), b"edited");

    assert_contains(
        &site.ctl().fails("cluster up ocp --yes"),
        "needs the image ocp-agent",
    );
    assert!(pve.lock().unwrap().vms.is_empty());
    let mut image = images::fake_system(&site, "ocp-agent", rackd_model::Arch::Amd64);
    image.secret = true;
    (image.files).insert("rootfs".parse().unwrap(), images::upload(&site, b"rootfs"));
    images::put(&site, &image);
    let up = in_background(&site, "cluster up ocp --yes --timeout 5m");
    let macs = (0x32..=0x36).map(|last| Mac([0xbc, 0x24, 0x11, 0, 0x10, last]));
    // A machine that asks for secrets while its VM is off is taken for a forger.
    wait_until("the VMs to start", || {
        let pve = pve.lock().unwrap();
        pve.vms.values().filter(|(_, on)| *on).count() == macs.len()
    });
    let neighbour = site.client(crate::harness::mac(9));
    neighbour.lease();
    for mac in macs {
        // The agent sees that the disk is blank, and only then is the installer served.
        let client = site.client(mac);
        client.lease();
        let mut inventory = crate::harness::inventory(mac);
        inventory.disks[0].blank = true;
        client.enlist_as(inventory).ok();
        let booted = client.boot_past_agent(Pxe::Uefi);
        assert_eq!(booted.initrds, [images::fake("ocp-agent", "initrd0")]);
        assert!(!booted.cmdline.contains("config.url"), "{}", booted.cmdline);
        let rootfs = booted.argument("coreos.live.rootfs_url=");
        assert_eq!(neighbour.get(&booted.initrd_urls[0]).status, 403);
        site.wait_for_state(mac, State::Deployed);
        assert_eq!(client.get(rootfs).ok().body, b"rootfs");
        assert_contains(
            &client.fetch_script(Pxe::Uefi).script,
            "booting its own disk",
        );
    }
    up.join().unwrap().expect(0);
}
