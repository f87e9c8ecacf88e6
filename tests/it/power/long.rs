//! A real Incus and a real LXD, whose VMs run on an emulated processor's own KVM.

use super::{assert_never_shown, done, fails, node, set_secret};
use crate::harness::{Incus, Outcome, SUBNET, Site, VM_TIMEOUT, assert_contains, mac, wait_within};
use rackd_protocol::api::{
    Power,
    PowerFault::{Denied, Refused, Unconfigured},
};
use serde_json::{Value, json};

const A: &str = "/instances/a?project=estate";
const VOLUMES: &str = "/storage-pools/default/volumes/custom?project=estate";

fn site_file(product: &str, vm: &str) -> String {
    format!(
        "{SUBNET}[host.h]\ndriver = '{product}'\nrack = 'dc0'\naddress = '{}'\n\
         certificate = {{ secret = 'client' }}\nproject = 'estate'\n\
         networks = {{ admin = 'br-admin' }}\n\
         [role.vm]\nvm = {{ host = 'h', cpus = 1, memory = '256MiB', disks = ['64MiB', '32MiB'] }}\n\
         [node.a]\nrole = 'vm'\nvm = {{ {vm} }}\n",
        Incus::URL
    )
}

/// Makes a VM that is not rackd's.
fn make_theirs(host: &Incus, project: &str, memory: &str) {
    let vm = json!({
        "name": "theirs", "type": "virtual-machine", "description": "Not rackd's",
        "source": { "type": "none" }, "config": { "limits.memory": memory },
        "devices": {
            "root": { "type": "disk", "path": "/", "pool": "default", "size": "64MiB" },
            "eth0": { "type": "nic", "nictype": "bridged", "parent": "br-admin", "hwaddr": mac(7) },
        },
    });
    host.ask("POST", &format!("/instances?project={project}"), vm);
}

fn assert_mistakes_make_nothing(site: &Site, host: &Incus, product: &str) {
    let good = site_file(product, "");
    site.apply(&good);
    let stranger = rcgen::generate_simple_self_signed(["other".to_owned()]).unwrap();
    let stranger = stranger.cert.pem() + &stranger.signing_key.serialize_pem();
    set_secret(site, "client", &stranger);
    fails(site, "compose a", Denied, "trust store");
    set_secret(site, "client", &host.secret);

    site.apply(&good.replace("estate", "absent"));
    for line in ["compose a", "decompose a"] {
        fails(site, line, Unconfigured, "has no project absent");
    }
    site.apply(&good.replace("br-admin", "br-absent"));
    fails(site, "compose a", Unconfigured, "no network or bridge");
    site.apply(&site_file(product, "nested = false"));
    fails(site, "compose a", Unconfigured, "nested = false");

    // A VM counts though it is off, and in another project.
    make_theirs(host, "default", "1800MiB");
    site.apply(&good);
    fails(site, "compose a", Refused, "other VMs have 1.76 GiB");
    host.ask("DELETE", "/instances/theirs", Value::Null);
    assert_eq!(host.get(VOLUMES), json!([]));
    assert_eq!(host.get("/instances?project=estate"), json!([]));
}

/// From here on the client may use only its project.
fn confine_the_certificate(host: &Incus) {
    let own = host.get("/certificates");
    let own = own[0].as_str().unwrap().trim_start_matches("/1.0");
    let mut certificate = host.get(own);
    (certificate["restricted"], certificate["projects"]) = (json!(true), json!(["estate"]));
    host.ask("PUT", own, certificate);
}

fn compose_and_start(site: &Site, host: &Incus, file: &str) {
    site.apply(file);
    assert_eq!(done(site, "compose a"), (Power::Off, true));
    assert_eq!(done(site, "compose a"), (Power::Off, false));
    site.apply(&file.replace("32MiB", "48MiB"));
    fails(site, "compose a", Refused, "32MiB], not [64MiB, 48MiB]");
    site.apply(file);
    assert_eq!(done(site, "power on a --network"), (Power::On, true));
    // By this the host starts it again after its own restart.
    let config = &host.get(A)["config"];
    assert_eq!(config["volatile.last_state.power"], "RUNNING");
    assert_eq!(config["boot.autostart"], Value::Null);
}

/// The host must keep the connection open.
fn visit_console(site: &Site) -> Outcome {
    let visit = site.ctl().with_input("node console a --idle 5s", "\r");
    println!("{visit:?}");
    assert!(!visit.stderr.contains("waiting"), "{visit:?}");
    visit.expect(0)
}

fn assert_only_its_own_is_removed(site: &Site, host: &Incus) {
    assert_eq!(done(site, "power off a"), (Power::Off, true));
    let snapshot = json!({ "name": "before" });
    host.ask("POST", "/instances/a/snapshots?project=estate", snapshot);
    let volume = json!({ "name": "added", "content_type": "block", "config": { "size": "8MiB" } });
    host.ask("POST", VOLUMES, volume);
    let disk = json!({ "type": "disk", "pool": "default", "source": "added" });
    host.ask("PATCH", A, json!({ "devices": { "added": disk } }));
    let protect = |on: &str| {
        let config = json!({ "security.protection.delete": on });
        host.ask("PATCH", A, json!({ "config": config }));
    };
    protect("true");
    assert_eq!(done(site, "power on a"), (Power::On, true));
    fails(site, "decompose a", Refused, "security.protection.delete");
    assert_eq!(host.get(A)["status"], "Running");
    done(site, "power off a");
    protect("false");
    done(site, "power on a");
    assert_eq!(done(site, "decompose a"), (Power::Off, true));
    assert_eq!(done(site, "decompose a"), (Power::Off, false));
    assert_eq!(host.get("/instances?project=estate"), json!([]));
    let left = host.get(&format!("{VOLUMES}&recursion=1"));
    assert_eq!(
        (&left[0]["name"], &left[1]),
        (&json!("added"), &Value::Null)
    );
}

fn assert_anothers_vm_is_powered(site: &Site, host: &Incus, product: &str) {
    make_theirs(host, "estate", "256MiB");
    let (url, login) = (Incus::URL, "certificate = { secret = 'client' }");
    let keys = format!("driver = '{product}', address = '{url}', {login}, project = 'estate'");
    site.apply(&(site_file(product, "") + &node("theirs", 7, &keys)));
    assert_eq!(done(site, "power on theirs --network"), (Power::On, true));
    assert_eq!(done(site, "power off theirs"), (Power::Off, true));
    let vm = host.get("/instances/theirs?project=estate");
    assert_eq!(vm["devices"]["eth0"]["boot.priority"], "2");
    assert_eq!(vm["description"], "Not rackd's");
    assert_never_shown(site, host.secret.lines().rev().nth(2).unwrap());
}

#[test]
fn incus_makes_a_vm_that_boots_from_the_rack() {
    let site = Site::single().ready();
    let host = Incus::start(&site, "incus");
    assert_mistakes_make_nothing(&site, &host, "incus");
    confine_the_certificate(&host);
    let vm = "firmware = 'bios', tpm = true, nested = true";
    compose_and_start(&site, &host, &site_file("incus", vm));
    let own = site.node("a").macs[0].to_string();
    wait_within(VM_TIMEOUT, "its firmware to take a lease", || {
        site.leases().into_iter().find(|lease| lease.mac == own)
    });
    assert_contains(&visit_console(&site).stderr, "[connected]");
    assert_only_its_own_is_removed(&site, &host);
    assert_anothers_vm_is_powered(&site, &host, "incus");
}

#[test]
fn lxd_makes_starts_and_removes_a_vm() {
    let site = Site::single().ready();
    let host = Incus::start(&site, "lxd");
    assert_mistakes_make_nothing(&site, &host, "lxd");
    site.apply(&site_file("lxd", "firmware = 'bios'"));
    fails(&site, "compose a", Unconfigured, "has only UEFI");
    confine_the_certificate(&host);
    let vm = "firmware = 'secure-boot', tpm = true, nested = true";
    compose_and_start(&site, &host, &site_file("lxd", vm));
    assert_eq!(host.get(A)["config"]["security.secureboot"], "true");
    assert_contains(&visit_console(&site).stderr, "[connected]");
    assert_only_its_own_is_removed(&site, &host);
    assert_anothers_vm_is_powered(&site, &host, "lxd");
}
