//! A BMC's address and user, from scripted machines.

use super::{complaints, enlisted, server};
use crate::{
    harness::{Bmc, Client, SUBNET, Site, assert_contains, bmc::PASSWORD, mac, wait_until},
    power::{done, ipmi_simulator},
};
use rackd_lab::Host;
use rackd_model::{Inventory, State};
use rackd_protocol::{
    api::Power,
    link::{
        agent::{ORDERS_PATH, Order, Orders},
        bmc::{BMC_LOGIN_PATH, BMC_OUTCOME_PATH, BmcLogin, BmcOutcome},
    },
};

const LOGIN: &str = "user = 'admin', password = { secret = 'bmc' }";

/// A host at 198.18.8.`number`, on a network that only it and the rack are on.
fn bmc_host(site: &Site, number: u8) -> Host {
    let switch = site.scratch.switch("oob").unwrap();
    let host = site.scratch.host("oob").unwrap();
    let (own, racks) = (format!("198.18.8.{number}/24"), "198.18.8.254/24");
    switch.plug(&host, "eth0", None, Some(&own)).unwrap();
    (switch.plug(&site.rack.host, "oob", None, Some(racks))).unwrap();
    host
}

pub(super) fn role(site: &Site, keys: &str) {
    site.apply(&format!("{SUBNET}[role.metal]\npower = {{ {keys} }}\n"));
}

fn with_bmc(number: u16, ip: &str) -> Inventory {
    let mut found = server(number);
    found.bmc.as_mut().unwrap().ip = ip.parse().ok();
    found
}

fn accept(site: &Site, number: u16, name: &str) {
    site.wait_for_state(mac(number), State::New);
    let line = format!("enlist accept {} --name {name} --role metal", mac(number));
    site.ctl().ok(&line);
}

fn order(client: &Client) -> Order {
    let orders: Orders = client.post(ORDERS_PATH, &client.mac).ok().json();
    orders.order
}

#[test]
fn a_reported_address_is_used_until_it_moves_or_another_node_has_it() {
    let site = Site::single().ready();
    ipmi_simulator(&site, &bmc_host(&site, 1));
    site.ctl().with_input("secret set bmc", PASSWORD).expect(0);
    role(&site, &format!("driver = 'ipmi', {LOGIN}"));
    let first = enlisted(&site, 1, server(1));
    site.wait_for_state(mac(1), State::New);
    assert_contains(&site.ctl().ok("enlist list"), "198.18.8.1");
    accept(&site, 1, "a");
    assert_eq!(done(&site, "power on a"), (Power::On, true));
    let shown = site.ctl().ok("node show a");
    assert_contains(&shown, "(as its machine reported), user admin, secret bmc");

    let second = enlisted(&site, 2, with_bmc(2, "198.18.8.1"));
    assert_contains(&site.ctl().fails("node power off a"), "also an address of");
    accept(&site, 2, "b");
    let refused = site.ctl().fails("node power off b");
    assert_contains(&refused, "also an address of a");
    assert_eq!(complaints(&site, "bmc_address").len(), 2);
    site.ctl().ok("node set a --power address=198.18.8.1");
    assert_eq!(done(&site, "power on a"), (Power::On, false));

    second.enlist_as(server(2)).ok();
    // A command is refused for another cause if the move reaches the region while it runs.
    wait_until("the event", || {
        (site.ctl().ok("events")).contains("b has changed: its BMC was at 198.18.8.1")
    });
    let refused = site.ctl().fails("node power off b");
    assert_contains(
        &refused,
        "was at 198.18.8.1, and its machine now reports 198.18.8.2",
    );
    site.ctl().ok("node set b --accept-bmc");
    site.ctl().ok("node set a --unset power");
    first.enlist_as(server(1)).ok();
    assert_eq!(done(&site, "power off a"), (Power::Off, true));
}

#[test]
fn no_shared_password_goes_to_the_admin_network_until_an_operator_says_so() {
    let site = Site::single().ready();
    let bmc = Bmc::alone(&site);
    role(&site, &format!("driver = 'redfish', {LOGIN}"));
    let _machine = enlisted(&site, 1, with_bmc(1, "198.19.0.8"));
    accept(&site, 1, "a");
    let refused = site.ctl().fails("node power on a");
    assert_contains(&refused, "`rackctl node set a --accept-bmc`");
    assert_contains(&site.ctl().ok("node show a"), "no password goes there");
    assert!(bmc.machine().changes.is_empty());
    site.ctl().ok("node set a --accept-bmc");
    assert_eq!(done(&site, "power on a"), (Power::On, true));
}

#[test]
fn a_nodes_own_password_outlives_a_crash_with_the_region_away() {
    let site = Site::split().ready();
    let host = bmc_host(&site, 1);
    ipmi_simulator(&site, &host);
    role(&site, "driver = 'ipmi', make_user = true");
    let (machine, other) = (enlisted(&site, 1, server(1)), enlisted(&site, 2, server(2)));
    site.wait_for_state(mac(2), State::New);
    site.uplink.cut().unwrap();
    assert_eq!(order(&machine), Order::Wait);
    assert_eq!(machine.post(BMC_LOGIN_PATH, &mac(1)).status, 403);

    let rack = site.ctl_of(&site.rack);
    rack.ok(&format!("enlist accept {} --name a --role metal", mac(1)));
    assert_eq!(order(&machine), Order::MakeBmcUser);
    assert_eq!(other.post(BMC_LOGIN_PATH, &mac(1)).status, 403);
    assert_contains(&rack.fails("node power on a"), "user is not made yet");
    let ask = || {
        machine
            .post(BMC_LOGIN_PATH, &mac(1))
            .ok()
            .json::<BmcLogin>()
    };
    let (lost, login) = (ask(), ask());
    assert_ne!(lost.password, login.password);
    site.rack.kill().unwrap();
    site.rack.start().unwrap();

    // What the agent does from inside.
    let password = login.password.expose();
    for words in [
        "user set name 4 rackd",
        &format!("user set password 4 {password} 16"),
        "user priv 4 4 1",
        "user enable 4",
    ] {
        let line = format!("-I lanplus -C 3 -H 127.0.0.1 -U admin -P {PASSWORD} {words}");
        (host.run("ipmitool", &Vec::from_iter(line.split(' ')))).unwrap();
    }
    let outcome = BmcOutcome {
        mac: mac(1),
        id: login.id,
        failure: None,
    };
    let orders: Orders = machine.post(BMC_OUTCOME_PATH, &outcome).ok().json();
    assert_eq!(orders.order, Order::Wait);
    assert_eq!(machine.post(BMC_LOGIN_PATH, &mac(1)).status, 403);
    rack.ok("node power on a");

    site.uplink.mend().unwrap();
    wait_until("the region to hear", || {
        site.ctl().ok("events").contains("has a user of its own")
    });
    site.ctl().ok("node set a --tag seen");
    site.rack.restart().unwrap();
    site.rack.wait_until_serving().unwrap();
    assert_eq!(done(&site, "power off a"), (Power::Off, true));
    let secrets = site.ctl().ok("secret list");
    assert_contains(&secrets, &format!("bmc-{}", login.id));
    let remove = format!("secret remove bmc-{} --yes", login.id);
    assert_contains(&site.ctl().fails(&remove), "--remake-bmc-user");
    assert!(!secrets.contains(&lost.id.to_string()));
    let shown = ["export", "events", "node list --json"].map(|line| site.ctl().ok(line));
    assert!(!(shown.concat() + &site.rack.log() + &site.region.log()).contains(password));
    site.ctl().ok("node set a --remake-bmc-user");
    assert_eq!(order(&machine), Order::MakeBmcUser);
}

#[test]
fn node_set_and_a_table_give_power_settings_and_repeat_no_password() {
    let site = Site::single().ready();
    ipmi_simulator(&site, &bmc_host(&site, 1));
    let (a, b) = (mac(1), mac(2));
    let table = format!("name,mac,IPMI user,IPMI password\na,{a},admin,{PASSWORD}\nb,{b},,\n");
    site.write("nodes.csv", table);
    site.ctl().ok("enlist import nodes.csv");
    assert_contains(&site.ctl().fails("node power on a"), "has reported no BMC");
    let _machine = enlisted(&site, 1, server(1));
    assert_eq!(done(&site, "power on a"), (Power::On, true));

    for (words, code, cause) in [
        ("b --power password=hunter2", 2, "password.secret=NAME"),
        ("b --power pasword=hunter2", 2, "no key pasword"),
        ("b --power driver=hunter2", 2, "cannot have that value"),
        ("b --power hunter2", 2, "like address="),
        ("b --power driver=ipmi", 1, "user is missing"),
        (
            "b --power driver=manual --power make_user=true",
            1,
            "manual takes no make_user",
        ),
        ("a b --power address=198.18.8.1", 1, "for a single node"),
        ("b --accept-bmc", 1, "has reported no BMC"),
        ("a --remake-bmc-user", 1, "no make_user"),
    ] {
        let said = site.ctl().run(&format!("node set {words}")).expect(code);
        assert_contains(&said.stderr, cause);
        assert!(!said.stderr.contains("hunter2"), "{}", said.stderr);
    }
    let keys = "driver=ipmi address=198.18.8.1 user=maas password.secret=power-a cipher_suite=3";
    let keys = keys.replace(' ', " --power ");
    site.ctl().ok(&format!("node set b --power {keys}"));
    site.ctl().ok("node set b --power privilege=operator");
    assert_eq!(done(&site, "power off b"), (Power::Off, true));
    assert_contains(
        &site.ctl().ok("node set --all --accept-bmc --json"),
        "\"a\"",
    );

    site.ctl().ok("node set a --power address=198.18.8.1");
    assert_contains(
        &site.ctl().fails("node power on a"),
        "b has the same power.address",
    );
    site.write(
        "nodes.csv",
        format!("mac,BMC\n{},10.9.0.1\n{},10.9.0.1\n", mac(3), mac(4)),
    );
    assert_contains(
        &site.ctl().fails("enlist import nodes.csv"),
        "has the same BMC",
    );
}
