//! What each of cloud-init's renderers makes of the seed, on a machine that has the NICs.

use super::{networkd_is_right, six};
use crate::harness::{Client, Pxe, Site, assert_contains, images, inventory, mac};
use rackd_lab::output;
use rackd_model::{Nic, State};
use rackd_recipes::Recipe;
use serde_json::Value;
use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

type Files = BTreeMap<String, String>;

/// The members of `bond0`, and the NIC under `nic0.20`.
const NAMED: [(&str, u16); 3] = [("nic2", 5), ("nic3", 6), ("nic0", 3)];
const KEYFILES: &str = "etc/NetworkManager/system-connections";
const IFCFG: &str = "etc/sysconfig/network-scripts";

/// Deploys a node, whose user has a `bootcmd`.
fn seed(site: &Site, client: &Client, node: &str) -> Files {
    site.ctl().ok(&format!("node deploy {node} --yes"));
    let booted = client.boot(Pxe::Bios);
    let url = booted.argument("ds=nocloud-net;s=");
    let get = |name: &str| (name.into(), client.get(&format!("{url}{name}")).ok().text());
    ["meta-data", "user-data", "vendor-data", "network-config"]
        .map(get)
        .into()
}

fn site() -> Site {
    let site = Site::single().ready();
    site.write("u.yaml", "#cloud-config\nbootcmd: [touch /mine]\n");
    site.apply(&six("live", "cloud_init = \"u.yaml\""));
    site
}

fn read(folder: &Path) -> Files {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let files = entries.filter(|entry| entry.path().is_file()).map(|entry| {
        let text = fs::read_to_string(entry.path()).unwrap();
        (entry.file_name().into_string().unwrap(), text)
    });
    files.collect()
}

#[track_caller]
fn has(files: &Files, name: &str, lines: &[&str]) {
    let text = files.get(name);
    let text = text.unwrap_or_else(|| panic!("no {name} in {files:#?}"));
    for line in lines {
        let found = text.lines().any(|it| it.trim().eq_ignore_ascii_case(line));
        assert!(found, "no {line} in {name}:\n{text}");
    }
}

/// The NICs that carry one plain network keep cloud-init's files and their own names.
fn networkd_after_the_hook(files: &Files) {
    let file = |id: &str| format!("50-rackd-{id}");
    for ((id, number), line) in NAMED
        .iter()
        .zip(["Bond=bond0", "Bond=bond0", "VLAN=nic0.20"])
    {
        let matched = format!("PermanentMACAddress={}", mac(*number));
        has(files, &(file(id) + ".network"), &[&matched, line]);
    }
    has(files, &file("nic0.network"), &["RequiredForOnline=no"]);
    let own = format!("MACAddress={}", mac(5));
    let options = [&own, "Mode=active-backup", "MIIMonitorSec=100ms"];
    has(files, &file("bond0.netdev"), &options);
    let bond = ["Address=198.18.4.2/24", "MTUBytes=9000", "VLAN=bond0.50"];
    has(files, &file("bond0.network"), &bond);
    has(files, &file("bond0.50.netdev"), &["Id=50"]);
    let vlan = ["Address=198.18.5.11/24", "MTUBytes=1500"];
    has(files, &file("bond0.50.network"), &vlan);
    has(files, &file("nic0.20.network"), &["Address=198.18.2.11/24"]);
    let public = ["Address=198.18.1.11/24", "Metric=2001"];
    has(files, "10-cloud-init-eth2.network", &public);
    let left = files
        .keys()
        .filter_map(|it| it.strip_prefix("10-cloud-init-"));
    let plain = ["eth0.network", "eth2.network", "eth4.network"];
    assert_eq!(Vec::from_iter(left), plain);
}

/// `stem` is `cloud-init` or `rackd`.
fn keyfiles_hold_together(files: &Files, stem: &str) {
    let name = |id: &str| format!("{stem}-{id}.nmconnection");
    let uuid = |id| {
        let mut lines = files[&name(id)].lines();
        lines.find_map(|line| line.strip_prefix("uuid=")).unwrap()
    };
    for (id, number) in NAMED {
        has(files, &name(id), &[&format!("mac-address={}", mac(number))]);
    }
    let bond = if stem == "rackd" {
        "bond0"
    } else {
        uuid("bond0")
    };
    for id in ["nic2", "nic3"] {
        has(files, &name(id), &[&format!("master={bond}")]);
    }
    let bond = [
        "mode=active-backup",
        "miimon=100",
        "mtu=9000",
        "address1=198.18.4.2/24",
    ];
    has(files, &name("bond0"), &bond);
    for (parent, tag, address) in [("nic0", 20, "198.18.2.11"), ("bond0", 50, "198.18.5.11")] {
        let (link, id) = (format!("parent={}", uuid(parent)), format!("id={tag}"));
        let address = format!("address1={address}/24");
        has(
            files,
            &name(&format!("{parent}.{tag}")),
            &[&link, &id, &address],
        );
    }
}

fn keyfiles_after_the_hook(files: &Files) {
    keyfiles_hold_together(files, "rackd");
    let own = format!("cloned-mac-address={}", mac(5));
    has(files, "rackd-bond0.nmconnection", &[&own]);
    has(files, "rackd-bond0.50.nmconnection", &["mtu=1500"]);
    has(files, "rackd-nic0.nmconnection", &["method=disabled"]);
    assert!(!files["rackd-nic0.nmconnection"].contains("link-local"));
}

fn sysconfig_is_right(files: &Files) {
    for (id, number) in NAMED {
        let lines = [&*format!("DEVICE={id}"), &format!("HWADDR={}", mac(number))];
        has(files, &format!("ifcfg-{id}"), &lines);
    }
    has(files, "ifcfg-nic2", &["MASTER=bond0"]);
    has(files, "ifcfg-nic3", &["MASTER=bond0"]);
    let options = "BONDING_OPTS=\"mode=active-backup miimon=100\"";
    has(
        files,
        "ifcfg-bond0",
        &[options, "IPADDR=198.18.4.2", "MTU=9000"],
    );
    has(
        files,
        "ifcfg-bond0.50",
        &["PHYSDEV=bond0", "IPADDR=198.18.5.11", "MTU=1500"],
    );
    has(
        files,
        "ifcfg-nic0.20",
        &["PHYSDEV=nic0", "IPADDR=198.18.2.11"],
    );
    has(
        files,
        "ifcfg-eth2",
        &["IPADDR=198.18.1.11", "IPV4_ROUTE_METRIC=2001"],
    );
    has(files, "ifcfg-eth0", &["BOOTPROTO=dhcp"]);
}

fn eni_is_right(text: &str) {
    let stanzas = text.split("\n\n").filter_map(|stanza| {
        let name = stanza.split_once("iface ")?.1.split(' ').next()?;
        Some((name.to_owned(), stanza.to_owned()))
    });
    let stanzas: Files = stanzas.collect();
    has(&stanzas, "nic2", &["auto nic2", "bond-master bond0"]);
    has(&stanzas, "nic3", &["auto nic3", "bond-master bond0"]);
    let bond = [
        "bond-mode active-backup",
        "bond-miimon 100",
        "mtu 9000",
        "address 198.18.4.2/24",
    ];
    has(&stanzas, "bond0", &bond);
    has(
        &stanzas,
        "bond0.50",
        &[
            "vlan-raw-device bond0",
            "address 198.18.5.11/24",
            "mtu 1500",
        ],
    );
    has(&stanzas, "nic0", &["iface nic0 inet manual"]);
    has(
        &stanzas,
        "nic0.20",
        &["vlan-raw-device nic0", "address 198.18.2.11/24"],
    );
    has(&stanzas, "eth0", &["iface eth0 inet dhcp"]);
}

/// Runs `render.sh`, and gives its folder.
fn render(site: &Site, client: &Client, seed: Files) -> PathBuf {
    let folder = site.scratch.dir().join("render");
    fs::create_dir_all(folder.join("seed")).unwrap();
    for (name, text) in &seed {
        fs::write(folder.join("seed").join(name), text).unwrap();
    }
    let parts = seed["vendor-data"].strip_prefix("#cloud-config-archive\n");
    let parts: Value = serde_json::from_str(parts.unwrap()).unwrap();
    fs::write(
        folder.join("boothook"),
        parts[1]["content"].as_str().unwrap(),
    )
    .unwrap();
    let initrds = images::build(Recipe::DebianLive).initrds;
    let root = initrds.iter().find(|path| path.ends_with("root.cpio"));
    let mut command = client.host.command("unshare").unwrap();
    command.args([
        "--mount",
        "--uts",
        "--pid",
        "--fork",
        "sh",
        "-c",
        include_str!("render.sh"),
        "render.sh",
    ]);
    output(command.arg(root.unwrap()).current_dir(&folder)).unwrap();
    folder
}

#[test]
fn each_renderer_ends_up_with_the_bond_and_the_vlans() {
    let site = site();
    let client = site.client(mac(1));
    for number in 2..=6 {
        let nic = format!("link add eth{number} address {} type veth", mac(number));
        client.host.ip(&nic).unwrap();
    }
    let folder = render(&site, &client, seed(&site, &client, "six"));
    let files = |path: &str| read(&folder.join(path));

    // cloud-init itself named the NICs, ran the hook beside the user's command, and reported.
    for (id, number) in NAMED {
        let link = client.host.ip(&format!("link show dev {id}")).unwrap();
        assert_contains(&link, &mac(number).to_string());
    }
    networkd_after_the_hook(&files("boot/etc/systemd/network"));
    assert!(folder.join("boot/mine").exists());
    let log = &files("boot/var/log")["cloud-init.log"];
    let warnings = log.lines().filter(|line| line.contains("[WARNING]"));
    assert_eq!(Vec::from_iter(warnings), [""; 0]);
    assert_contains(log, "/report");

    networkd_is_right(&files("netplan/run/systemd/network"));
    networkd_after_the_hook(&files("networkd/etc/systemd/network"));
    keyfiles_hold_together(
        &files(&format!("raw/network-manager/{KEYFILES}")),
        "cloud-init",
    );
    let keyfiles = files(&format!("network-manager/{KEYFILES}"));
    keyfiles_after_the_hook(&keyfiles);
    let left = keyfiles
        .keys()
        .filter_map(|it| it.strip_prefix("cloud-init-"));
    let plain = ["bootnic", "nic1", "nic4"].map(|id| format!("{id}.nmconnection"));
    assert_eq!(Vec::from_iter(left), plain);
    sysconfig_is_right(&files(&format!("raw/sysconfig/{IFCFG}")));
    keyfiles_after_the_hook(&files(&format!("sysconfig/{KEYFILES}")));
    let left = files(&format!("sysconfig/{IFCFG}")).into_keys();
    assert_eq!(
        Vec::from_iter(left),
        ["ifcfg-eth0", "ifcfg-eth2", "ifcfg-eth4"]
    );
    eni_is_right(&files("eni/etc/network/interfaces.d")["50-cloud-init"]);
    for untouched in ["netplan", "eni"] {
        assert!(!folder.join(untouched).join("etc/systemd").exists());
        assert!(!folder.join(untouched).join(KEYFILES).exists());
    }
}

/// cloud-init would wait for it, and then set up no network at all.
#[test]
fn a_nic_that_the_machine_lacks_is_not_named() {
    let site = site();
    let client = site.client(mac(1));
    client.boot(Pxe::Bios);
    let mut found = inventory(mac(1));
    let first = found.nics[0].clone();
    found.nics = Vec::from_iter((1..=5).map(|number| Nic {
        mac: mac(number),
        ..first.clone()
    }));
    client.enlist_as(found).ok();
    site.wait_for_state("six", State::Ready);
    let config: Value =
        serde_json::from_str(&seed(&site, &client, "six")["network-config"]).unwrap();
    let nics = config["ethernets"].as_object().unwrap();
    let named = nics.values().filter_map(|nic| nic["set-name"].as_str());
    assert_eq!(Vec::from_iter(named), ["nic0", "nic2"]);
    assert_eq!(nics["nic3"]["optional"], true);
    assert_eq!(nics["nic3"]["match"]["macaddress"], mac(6).to_string());
}

mod long {
    use super::*;
    use crate::planes::bridged;

    /// The VM tests run the other renderers' files.
    #[test]
    fn sysconfig_and_eni_have_the_bridges_and_the_bonds_options() {
        let site = Site::single().ready();
        site.write("u.yaml", "#cloud-config\n{}\n");
        site.apply(&bridged::named("image = 'live'"));
        let client = site.client(mac(2));
        for number in [1, 3, 4, 5] {
            let nic = format!("link add eth{number} address {} type veth", mac(number));
            client.host.ip(&nic).unwrap();
        }
        let folder = render(&site, &client, seed(&site, &client, "n"));
        let files = |path: &str| read(&folder.join(path));
        let ifcfg = files(&format!("raw/sysconfig/{IFCFG}"));
        has(
            &ifcfg,
            "ifcfg-br0",
            &["TYPE=Bridge", "BOOTPROTO=dhcp", "STP=no"],
        );
        has(&ifcfg, "ifcfg-bond0", &["BRIDGE=br0"]);
        has(&ifcfg, "ifcfg-br0.50", &["BRIDGE=br-vm", "PHYSDEV=br0"]);
        assert_contains(&ifcfg["ifcfg-bond1"], "lacp_rate=fast");
        let repaired = files(&format!("sysconfig/{KEYFILES}"));
        has(&repaired, "rackd-br-ex.nmconnection", &["method=disabled"]);
        let eni = &files("eni/etc/network/interfaces.d")["50-cloud-init"];
        for line in [
            "iface br0 inet dhcp",
            "bridge_ports bond0",
            "bridge_ports br0.50",
            "iface br-ex inet manual",
            "bond-xmit-hash-policy layer3+4",
            "address 198.18.1.0/31",
        ] {
            assert_contains(eni, line);
        }
    }
}
