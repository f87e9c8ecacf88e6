//! The figures are true, Prometheus takes them, and the alerts and the manual fit them.

use super::{
    AT_RACK, LOCAL, connect, figure, get, get_at_region, listen, receiver::Receiver, series,
    wait_for_figures,
};
use crate::harness::{
    Outcome, Pxe, SUBNET, Site, assert_contains, images, mac, source_tree, wait_until,
};
use rackd_lab::tool;
use rackd_model::{State, Time};
use serde_json::Value;
use std::{collections::BTreeSet, fs, process::Command};

const PROMETHEUS: &str = "127.0.0.1:9090";

fn promtool(arguments: &str) -> Command {
    let mut command = Command::new(tool("promtool").unwrap());
    command.current_dir(source_tree());
    command.args(arguments.split(' '));
    command
}

fn source(path: &str) -> String {
    fs::read_to_string(source_tree().join(path)).unwrap()
}

fn metrics_named(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let named = words.filter(|it| it.starts_with("rackd_") || it.starts_with("process_"));
    named.collect()
}

fn monitored() -> Site {
    let site = Site::split_stopped();
    listen(&site.region, LOCAL);
    listen(&site.rack, "0.0.0.0:7480");
    site.started().ready()
}

#[test]
fn the_figures_follow_a_boot_and_are_those_that_the_reference_page_and_the_alerts_name() {
    let site = monitored();
    let receiver = Receiver::start(&site);
    let table = receiver.table("cmdb", "");
    site.apply(&format!("domain = 'lab.example'{SUBNET}{table}"));
    let client = site.client(mac(1));
    let booted = client.boot(Pxe::Uefi);
    client.enlist();
    site.wait_for_state(mac(1), State::New);
    assert!(client.tftp("intruder", &[]).finish().is_err());
    assert_eq!(client.get("/intruder").status, 404);
    for name in ["lab.example", "intruder.lab.example", "intruder.example"] {
        let question = ["-r", "@198.19.0.1", "+time=20", "+tries=1", name, "SOA"];
        client.host.run("dig", &question).unwrap();
    }
    assert_eq!(site.api("GET", "/v1/nodes/a/b", b"").status, 404);
    assert_eq!(site.api("GET", "/v1/nodes?intruder", b"").status, 400);

    let files = (booted.kernel.len() + booted.initrds[0].len()) as f64;
    let loader = images::fake("loaders", "snponly.efi").len() as f64;
    let rack = wait_for_figures(
        &site.rack,
        &[
            ("rackd_dhcp_packets_total{rack=dc0,outcome=nak}", 0.0),
            ("rackd_tftp_requests_total{outcome=size_probe}", 1.0),
            ("rackd_tftp_requests_total{outcome=complete}", 1.0),
            ("rackd_tftp_requests_total{outcome=not_found}", 1.0),
            ("rackd_tftp_sent_bytes_total", loader),
            ("rackd_http_requests_total{outcome=ok}", 4.0),
            ("rackd_http_requests_total{outcome=not_found}", 1.0),
            ("rackd_http_transfers_total{outcome=complete}", 3.0),
            ("rackd_dns_queries_total{outcome=answered}", 1.0),
            ("rackd_dns_queries_total{outcome=no_such_name}", 1.0),
            ("rackd_dns_queries_total{outcome=refused}", 1.0),
            ("rackd_pool_addresses{subnet=admin,use=leased}", 1.0),
            ("rackd_pool_addresses{subnet=admin,use=free}", 99.0),
            ("rackd_interface_serving{interface=admin}", 1.0),
            ("rackd_image_received_bytes{image=enlist}", files),
            ("rackd_boot_machines{stage=agent,verdict=healthy}", 1.0),
            ("rackd_link_up", 1.0),
            ("rackd_outbox_facts", 0.0),
        ],
    );
    // A client that is kept waiting asks again, so these may be higher.
    for (name, least, most) in [
        ("rackd_dhcp_packets_total{outcome=offered}", 2.0, 20.0),
        ("rackd_dhcp_packets_total{outcome=acked}", 2.0, 20.0),
        ("rackd_lease_flush_seconds_count", 1.0, 20.0),
        ("rackd_lease_flush_seconds_bucket{le=+Inf}", 1.0, 20.0),
        ("rackd_http_sent_bytes_total", files, files + 8000.0),
        ("rackd_dns_sent_bytes_total", 100.0, 1000.0),
        ("process_resident_memory_bytes", 1e6, 1e9),
    ] {
        let found = figure(&rack, name).unwrap();
        assert!((least..=most).contains(&found), "{name} is {found}");
    }
    let region = wait_for_figures(
        &site.region,
        &[
            ("rackd_region_nodes{state=new}", 1.0),
            ("rackd_region_nodes{state=failed}", 0.0),
            ("rackd_region_rack_connected{rack=dc0}", 1.0),
            ("rackd_api_requests_total{outcome=invalid}", 1.0),
            ("rackd_webhook_backlog_events{webhook=cmdb}", 0.0),
            ("rackd_webhook_attempts_total{outcome=delivered}", 2.0),
        ],
    );
    let end = "rackd_region_rack_certificate_expiry_timestamp_seconds";
    let days = (figure(&region, end).unwrap() - Time::now().0 as f64 / 1000.0) / 86_400.0;
    assert_eq!(days.round(), 365.0);

    for page in [&rack, &region] {
        let file = fs::File::open(site.write("page", page)).unwrap();
        let checked = Outcome::of(promtool("check metrics").stdin(file)).expect(0);
        assert_eq!(checked.stdout + &checked.stderr, "");
        assert!(!page.contains("intruder") && !page.contains("52:54"));
    }
    crate::manual::reference::compare_metrics(&rack, &region);
    let (both, alerts) = (rack + &region, source("config/alerts.yml"));
    let served = Vec::from_iter(series(&both).into_keys()).join(" ");
    let unknown = &metrics_named(&alerts) - &metrics_named(&served);
    assert_eq!(unknown, BTreeSet::new());
    for chosen in alerts.split("outcome=").skip(1) {
        for word in chosen.split('"').nth(1).unwrap().split('|') {
            assert_contains(&served, &format!("outcome=\"{word}\""));
        }
    }
}

#[test]
fn each_example_alert_fires_when_it_should_and_not_before() {
    let tests = source("tests/data/alerts-test.yml");
    for rule in source("config/alerts.yml").split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        assert_contains(&tests, &format!("alertname=\"{name}\""));
    }
    Outcome::of(&mut promtool("check rules config/alerts.yml")).expect(0);
    Outcome::of(&mut promtool("test rules tests/data/alerts-test.yml")).expect(0);
}

#[test]
fn prometheus_scrapes_both_roles_as_the_manual_says() {
    let site = monitored();
    assert!(get_at_region(&site, "/metrics", None).ends_with("401"));
    site.write("rackd-token", site.ctl().ok("token create --role viewer"));
    site.write("rackd-ca.pem", site.ctl().ok("token ca"));
    site.write("alerts.yml", source("config/alerts.yml"));
    let manual = source("docs/how-to/monitoring.md");
    let example = manual.split("```yaml").nth(1).unwrap().split("```").next();
    let example = example.unwrap().replace("10.10.0.10", "198.18.0.1");
    let example = example.replace("10.10.0.11:7480", AT_RACK);
    site.write(
        "prometheus.yml",
        "global: { scrape_interval: 2s }".to_owned() + &example,
    );
    let host = &site.region.host;
    let mut command = host.command("prometheus").unwrap();
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
    command.args(["--web.listen-address", PROMETHEUS]);
    let command = command.current_dir(site.scratch.dir());
    let prometheus = host.spawn("prometheus", command).unwrap();
    wait_until("Prometheus to have both ends of the link", || {
        prometheus.check().unwrap();
        let query = "rackd_link_up%2Bon(rack)rackd_region_rack_connected";
        let path = format!("/api/v1/query?query={query}");
        connect(host, PROMETHEUS).is_ok() && {
            let answer = serde_json::from_slice::<Value>(&get(host, PROMETHEUS, &path).body);
            answer.is_ok_and(|it| it["data"]["result"][0]["value"][1] == "2")
        }
    });
}
