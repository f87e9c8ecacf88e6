//! Power, and VMs as nodes.

mod doctor;
mod fake_bmc;
mod incus;
mod ipmi;
mod kept;
mod libvirt;
mod long;
mod media;
pub mod proxmox;
mod redfish;
mod rules;
mod vendors;
mod webhook;

use crate::harness::{SUBNET, Site, assert_contains, bmc::PASSWORD, mac, wait_for, wait_until};
use rackd_lab::Host;
use rackd_protocol::api::{Event, Power, PowerFault, PowerReport};
use std::{fs, path::PathBuf};

/// Runs `node LINE`, and checks that the exit status agrees with the reports.
#[track_caller]
fn reports(site: &Site, line: &str) -> Vec<PowerReport> {
    let outcome = site.ctl().run(&format!("node {line} --json --yes"));
    let reports: Vec<PowerReport> = outcome.json();
    outcome.expect(reports.iter().any(|it| it.error.is_some()).into());
    reports
}

/// The power of the one node, and whether the command changed anything.
#[track_caller]
pub fn done(site: &Site, line: &str) -> (Power, bool) {
    let report = reports(site, line).remove(0);
    assert_eq!(report.error, None);
    (report.power, report.changed)
}

#[track_caller]
fn fails(site: &Site, line: &str, code: PowerFault, part: &str) -> String {
    let report = reports(site, line).remove(0);
    let error = report.error.unwrap();
    assert_eq!(report.code, Some(code), "{error}");
    assert_contains(&error, part);
    error
}

fn set_secret(site: &Site, name: &str, value: &str) {
    let line = format!("secret set {name}");
    site.ctl().with_input(&line, value).expect(0);
}

/// A node's table, with `keys` inside its `power`.
pub fn node(name: &str, number: u16, keys: &str) -> String {
    let mac = mac(number);
    format!("[node.{name}]\nmac = '{mac}'\npower = {{ {keys} }}\n")
}

fn event(site: &Site, message: &str) -> Event {
    wait_for(message, || {
        let events: Vec<Event> = site.ctl().json("events");
        events
            .into_iter()
            .find(|it| it.message.starts_with(message))
    })
}

#[track_caller]
fn assert_never_shown(site: &Site, secret: &str) {
    let shown = ["export", "plan site.toml", "events", "node list --json"];
    let shown = shown.map(|line| site.ctl().ok(line)).concat();
    assert!(!(shown + &site.rack.log() + &site.region.log()).contains(secret));
}

/// Starts one, and returns its folder, whose file `changes` tells what it did.
pub fn ipmi_simulator(site: &Site, host: &Host) -> PathBuf {
    ipmi_simulator_with(site, host, "")
}

/// With further lines in its configuration.
pub fn ipmi_simulator_with(site: &Site, host: &Host, more: &str) -> PathBuf {
    let settings = include_str!("harness/files/ipmi-lan.conf");
    site.write("ipmi/lan", format!("{settings}{more}"));
    site.write("ipmi/commands", include_str!("harness/files/ipmi-commands"));
    site.write("ipmi/chassis", include_str!("harness/files/ipmi-chassis"));
    site.write("ipmi/power", "0");
    site.write("ipmi/boot", "default");
    let folder = site.scratch.dir().join("ipmi");
    let mut command = host.command("ipmi_sim").unwrap();
    command.args("-n -c lan -f commands -s .".split(' '));
    let simulator = host
        .spawn("ipmi_sim", command.current_dir(&folder))
        .unwrap();
    wait_until("ipmi_sim to listen", || {
        simulator.check().unwrap();
        host.run("ss", &["-Hlun"]).unwrap().contains(":623")
    });
    folder
}

#[test]
fn ipmi_switches_a_machine_and_tells_a_wrong_password_from_silence() {
    let site = Site::single();
    let folder = ipmi_simulator(&site, &site.rack.host);
    set_secret(&site, "bmc", PASSWORD);
    set_secret(&site, "stale", "battery-staple");
    let role = "[role.metal]\n\
        power = { driver = 'ipmi', user = 'admin', password = { secret = 'bmc' } }\n";
    let nodes = [
        node("a", 1, "address = '127.0.0.1'"),
        node(
            "b",
            2,
            "address = 'localhost', password = { secret = 'stale' }",
        ),
        node("c", 3, "address = '127.0.0.1:624'"),
    ];
    let nodes = nodes.map(|node| node + "role = 'metal'\n").concat();
    site.apply(&format!("{SUBNET}{role}{nodes}"));

    // The simulator refuses cipher suite 17, so these work only by falling back.
    assert_eq!(done(&site, "power on a"), (Power::On, true));
    assert_eq!(done(&site, "power on a"), (Power::On, false));
    assert_eq!(done(&site, "power cycle a --network"), (Power::On, true));
    let changes = fs::read_to_string(folder.join("changes")).unwrap();
    assert_eq!(changes, "power 1\npower 0\nboot pxe\npower 1\n");

    let all = reports(&site, "power off --all");
    let told: Vec<_> = all.iter().map(|it| (it.power, it.code)).collect();
    let expected = [
        (Power::Off, None),
        (Power::Unknown, Some(PowerFault::Denied)),
        (Power::Unknown, Some(PowerFault::Unreachable)),
    ];
    assert_eq!(told, expected, "{all:#?}");
    let cycled = event(&site, "a power cycled to boot from the network");
    assert_eq!((&*cycled.kind, &*cycled.actor), ("node.power", "user root"));
    assert_eq!(
        event(&site, "b failed to power off").kind,
        "node.power_failed"
    );
    assert_never_shown(&site, PASSWORD);
    assert_never_shown(&site, "battery-staple");
}

#[test]
fn imported_bmcs_are_switched_with_their_own_settings() {
    let site = Site::single();
    ipmi_simulator(&site, &site.rack.host);
    site.apply(SUBNET);
    let table = format!(
        "name,mac,IPMI IP,IPMI user,IPMI password\n\
         a,{},127.0.0.1,admin,{PASSWORD}\nb,{},127.0.0.2,admin,\n",
        mac(1),
        mac(2)
    );
    site.write("nodes.csv", &table);
    let said = site.ctl().run("enlist import nodes.csv").expect(0);
    assert_contains(&said.stderr, "`rackctl secret set` for power-b\n");
    assert!(!(said.stdout + &said.stderr).contains(PASSWORD));
    site.write("stale.csv", table.replace(PASSWORD, "an-old-one"));
    let refused = site.ctl().fails("enlist import stale.csv");
    assert_contains(&refused, "the secret power-a already has another value");
    assert_eq!(done(&site, "power on a"), (Power::On, true));

    // The simulator has only suite 3, and a suite that is set has no fallback.
    let login = "driver = 'ipmi', user = 'maas', password = { secret = 'power-a' }";
    let nodes = [
        node(
            "c",
            3,
            &format!("{login}, address = 'localhost', privilege = 'operator', cipher_suite = 3"),
        ),
        node(
            "e",
            5,
            &format!(
                "{login}, address = 'localhost:623', privilege = 'operator', cipher_suite = 17"
            ),
        ),
    ];
    site.apply(&format!("{SUBNET}{}", nodes.concat()));
    assert_eq!(done(&site, "power off c"), (Power::Off, true));
    assert!(reports(&site, "power on e")[0].error.is_some());
    assert_never_shown(&site, PASSWORD);
}
