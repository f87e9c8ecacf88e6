//! Clusters, with scripted machines behind a stand-in for Proxmox.

mod examples;
mod kubeadm;
mod long;
mod planning;

use crate::{
    harness::{
        Client, Outcome, Pxe, SUBNET, Site, assert_contains, mac,
        stand_in::{StandIn, status},
        wait_until,
    },
    power::proxmox,
};
use rackd_model::State;
use rackd_protocol::api::{ClusterState, ClusterView, Event, StageState};
use serde_json::Value;
use std::{
    io::Write,
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
};

/// A system that runs from RAM, and reports at the last word of its file.
const PROFILE: &str = r#"
[profile.live]
image = "live"
boot = "always"
config = "node.j2"
cmdline = "url={{ config_url }}"
deployed_when = "report"
"#;

const TEMPLATE: &str = "{{ node.cluster_role }} of {{ cluster.domain }} at {{ cluster.api_vip }}:\
    {% for it in cluster.members %} {{ it.name }}={{ it.ip | default('pool') }}{% endfor %} \
    {{ cluster.vars | tojson }} {{ report_url }}";

fn node(name: &str, number: u16, keys: &str) -> String {
    format!("[node.{name}]\nmac = '{}'\n{keys}\n", mac(number))
}

fn in_background(site: &Site, line: &'static str) -> JoinHandle<Outcome> {
    let ctl = site.ctl();
    thread::spawn(move || ctl.run(line))
}

/// Boots a machine once it has a deployment, and returns its configuration.
fn boot(site: &Site, number: u16) -> (Client, String) {
    site.wait_for_state(mac(number), State::Deploying);
    site.rack.wait_until_serving().unwrap();
    let client = site.client(mac(number));
    let booted = client.boot_past_agent(Pxe::Uefi);
    let config = client.get(booted.argument("url=")).ok().text();
    (client, config)
}

fn report(client: &Client, config: &str) {
    let url = config.split(' ').next_back().unwrap();
    client.http("POST", url, &[], b"up").ok();
}

fn stages(site: &Site) -> Vec<StageState> {
    let cluster: ClusterView = site.api("GET", "/v1/clusters/k8s", b"").ok().json();
    cluster.stages.iter().map(|stage| stage.state).collect()
}

fn greet(client: &Client, greeting: &'static str) -> JoinHandle<()> {
    let listener = client.host.enter(|| TcpListener::bind("0.0.0.0:22"));
    let listener = listener.unwrap().unwrap();
    thread::spawn(move || drop(listener.accept().unwrap().0.write_all(greeting.as_bytes())))
}

#[test]
fn a_cluster_comes_up_in_stages_resumes_and_goes_down_without_a_trace() {
    let site = Site::split().ready();
    let (server, pve) = proxmox::cluster(&site);
    let running = || -> Vec<String> {
        let pve = pve.lock().unwrap();
        let on = pve.vms.values().filter(|(_, on)| *on);
        let mut names: Vec<_> = on.map(|(config, _)| config["name"].clone()).collect();
        names.sort();
        names
    };
    site.write("node.j2", TEMPLATE);
    let file = |worker: &str| {
        format!(
            r#"domain = "lab.example"
            {SUBNET}{PROFILE}
            [host.pve]
            driver = "proxmox"
            rack = "dc0"
            address = "{}"
            node = "pve1"
            storage = "local-lvm"
            token = {{ secret = "pve" }}
            networks = {{ admin = "vmbr0" }}
            [role.vm]
            profile = "live"
            vm = {{ host = "pve", cpus = 2, memory = "2GiB", disks = ["8GiB"] }}
            [cluster.k8s]
            api_vip = "198.19.0.30"
            tags = ["management"]
            vars = {{ n = [1, "two"] }}
            roles = {{ bootstrap = {{ nodes = ["b"] }}, control = {{ nodes = ["c"] }}, worker = "vm" }}
            stages = [
              {{ roles = ["bootstrap"], ready = ["ssh"] }},
              {{ roles = ["control"], ready = ["https://api:6443/readyz"], release = ["bootstrap"] }},
              {{ roles = ["worker"], ready = ["report"] }},
            ]
            {}{}{}"#,
            server.url,
            node("b", 1, "role = 'vm'\nip = '198.19.0.11'"),
            node("c", 2, "role = 'vm'\nip = '198.19.0.12'"),
            node("w", 3, &format!("role = 'vm'\n{worker}")),
        )
    };
    site.apply(&file(""));
    let start: Value = site.ctl().json("node list");
    site.ctl().run("cluster up k8s").expect(2);
    assert!(pve.lock().unwrap().vms.is_empty());

    // A node that does not boot is explained, and later stages wait for it.
    let told = site.ctl().fails("cluster up k8s --yes --timeout 1s");
    assert_contains(&told, "Composed 3 VMs");
    assert_contains(&told, &format!("b ({}) is deploying", mac(1)));
    assert_contains(&told, "Advice:");
    wait_until("the bootstrap VM to start", || running() == ["b"]);
    let (bootstrap, config) = boot(&site, 1);
    let seen = "bootstrap of k8s.lab.example at 198.19.0.30: b=198.19.0.11 c=198.19.0.12 w=pool";
    assert_contains(&config, seen);
    assert_contains(&config.replace(' ', ""), r#"{"n":[1,"two"]}"#);
    report(&bootstrap, &config);
    site.wait_for_state("b", State::Deployed);
    let other = greet(&bootstrap, "220 mail\r\n");
    assert_contains(&site.ctl().ok("cluster status k8s"), "not an SSH server");
    other.join().unwrap();

    // Only the rack reaches the API's address, which is not ready at first.
    let host = site.scratch.host("vip").unwrap();
    let address = Some("198.19.0.30/24");
    site.admin.plug(&host, "eth0", None, address).unwrap();
    let healthy = Arc::new(AtomicBool::new(false));
    let switch = healthy.clone();
    let api = StandIn::on(&host, "198.19.0.30:6443", move |asked| {
        match switch.load(Ordering::Relaxed) && asked.path == "/readyz" {
            true => status("200 OK"),
            false => status("503 Not yet"),
        }
    });
    api.renew_certificate();
    greet(&bootstrap, "SSH-2.0-scripted\r\n");
    let up = in_background(&site, "cluster up k8s --yes --timeout 60s");
    wait_until("the control VM to start", || running() == ["b", "c"]);
    let (control, config) = boot(&site, 2);
    report(&control, &config);
    wait_until("the API to be asked", || !api.take().is_empty());
    let told = site.ctl().fails("cluster up k8s --yes --timeout 1s");
    assert_contains(&told, "on api (198.19.0.30): it answers 503 Not yet");
    assert_contains(&told, &format!("c ({}) is deployed", mac(2)));
    use StageState::{Checking, Pending, Ready, Released};
    assert_eq!(stages(&site), [Ready, Checking, Pending]);

    // Whoever saw another stage waiting passes nothing.
    let advance = |stage: u16| {
        let body = format!("{{\"stage\": {stage}}}");
        let answer = site.api("POST", "/v1/clusters/k8s/advance", body.as_bytes());
        answer.status
    };
    assert_eq!([advance(1), advance(3)], [200, 409]);
    assert_eq!(stages(&site), [Ready, Checking, Pending]);

    healthy.store(true, Ordering::Relaxed);
    wait_until("the worker to follow", || running() == ["c", "w"]);
    let (worker, config) = boot(&site, 3);
    report(&worker, &config);
    up.join().unwrap().expect(0);
    assert_eq!(stages(&site), [Released, Ready, Ready]);
    assert_eq!(site.node("b").state, State::Declared);
    assert_eq!(site.leases().len(), 2);

    // Nothing is done again, and so nothing is asked, even after a restart.
    site.region.restart().unwrap();
    site.rack.wait_until_linked().unwrap();
    let deployments = || {
        let events: Vec<Event> = site.ctl().json("events");
        events
            .iter()
            .filter(|it| it.kind == "node.deploying")
            .count()
    };
    let again: ClusterView = site.ctl().json("cluster up k8s");
    assert_eq!((again.state, deployments()), (ClusterState::Up, 3));
    assert_contains(&site.ctl().ok("cluster list --tag management"), "2 of 2");
    assert_eq!(
        site.ctl().ok("cluster list --tag other --json").trim(),
        "[]"
    );

    site.apply(&file("protected = true"));
    assert_contains(
        &site.ctl().fails("cluster down k8s --yes"),
        "w is protected",
    );
    site.apply(&file("protected = false"));
    site.apply(&file(""));
    let asked = site.ctl().run("cluster down k8s").expect(2).stderr;
    assert_contains(
        &asked,
        "its deployment of live; any VM of it on pve, with all data on 8GiB",
    );
    assert_eq!(running(), ["c", "w"]);

    // A hypervisor that fails leaves work for a second run.
    let token = |value| site.ctl().with_input("secret set pve", value).expect(0);
    token("ops@pve!rackd=stale");
    assert_contains(
        &site.ctl().fails("cluster down k8s --yes"),
        "refused the token",
    );
    token(proxmox::TOKEN);
    site.ctl().ok("cluster down k8s --yes");
    assert!(pve.lock().unwrap().vms.is_empty());
    assert_eq!(site.ctl().json::<Value>("node list"), start);
    assert_eq!(stages(&site), [Pending; 3]);
    site.rack.restart().unwrap();
    site.rack.wait_until_serving().unwrap();
    assert!(site.leases().is_empty());
}

#[test]
fn a_rack_renders_members_that_it_lacks_with_its_region_away() {
    let site = Site::split().ready();
    site.write("node.j2", TEMPLATE);
    site.apply(&format!(
        "domain = 'lab.example'{SUBNET}{PROFILE}
        [subnet.far]\nrack = 'dc1'\ncidr = '198.19.1.0/24'\ndhcp = 'serve'
        [cluster.k8s]\napi_vip = '198.19.0.30'
        roles.control = {{ nodes = ['c'], profile = 'live' }}\nroles.worker = 'far'\n{}",
        node("c", 1, "ip = '198.19.0.11'")
    ));
    let line = format!(
        "enlist add --mac {} --name w --ip 198.19.1.5 --role far",
        mac(2)
    );
    site.ctl().ok(&line);
    site.ctl().ok("node deploy c --yes");
    site.rack.wait_until_serving().unwrap();
    site.rack.stop().unwrap();
    let told = site.ctl().fails("cluster down k8s --yes");
    assert_contains(&told, "rack dc0 is away");
    assert_eq!(site.node("c").state, State::Deploying);

    site.region.stop().unwrap();
    site.rack.start().unwrap();
    site.rack.wait_until_serving().unwrap();
    site.ctl_of(&site.rack).fails("node show w");
    let client = site.client(mac(1));
    let config = client
        .get(client.boot_past_agent(Pxe::Uefi).argument("url="))
        .ok();
    assert_contains(&config.text(), "c=198.19.0.11 w=198.19.1.5");
}

#[test]
fn a_node_that_failed_is_explained_and_tried_again() {
    let site = Site::single().ready();
    site.write("node.j2", "{{ report_url }}");
    let switch = StandIn::http(&site.rack.host, |_| status("400 No such outlet"));
    let file = |power: &str| {
        let node = node("c", 1, &format!("profile = 'live'\n{power}"));
        format!("{SUBNET}{PROFILE}[cluster.k8s]\nroles.control.nodes = ['c']\n{node}")
    };
    let power = format!(
        "power = {{ driver = 'webhook', address = '{}' }}",
        switch.url
    );
    site.apply(&file(&power));
    let told = site.ctl().fails("cluster up k8s --yes --timeout 60s");
    assert_contains(&told, &format!("c ({}) is failed", mac(1)));
    assert_contains(&told, "No such outlet");
    assert_eq!(stages(&site), [StageState::Failed]);

    site.apply(&file(""));
    let up = in_background(&site, "cluster up k8s --yes --timeout 60s");
    wait_until("a second try", || site.node("c").state == State::Deploying);
    let (client, config) = boot(&site, 1);
    report(&client, &config);
    up.join().unwrap().expect(0);

    // Nothing can stop it, so nobody else may be given its address.
    let told = site.ctl().run("cluster down k8s --yes").expect(0).stderr;
    assert_contains(&told, "runs to its end for node c");
    assert_eq!(site.leases().len(), 1);
}
