//! In a large site, a rack is sent neither other racks' names nor the whole site again.

use super::{
    names::{confirm, said},
    site_file, site_with,
};
use crate::harness::{Site, mac, wait_until};
use serde_json::{Value, json};
use std::fmt::Write;

fn bytes_to_the_rack(site: &Site, work: impl FnOnce()) -> u64 {
    let read = || {
        let links = site.rack.host.ip("-json -statistics link show transit");
        let links: Value = serde_json::from_str(&links.unwrap()).unwrap();
        links[0]["stats64"]["rx"]["bytes"].as_u64().unwrap()
    };
    let before = read();
    work();
    read() - before
}

fn wait_for_the_rack(site: &Site) {
    wait_until("the rack to come back", || {
        site.api("GET", "/v1/racks/dc0", b"")
            .text()
            .contains("\"connected\":true")
    });
}

fn names_at_the_rack(site: &Site) -> u32 {
    let file = rusqlite::Connection::open(site.rack.state_dir().join("rack/rack.db")).unwrap();
    file.query_row("SELECT COUNT(*) FROM names", [], |row| row.get(0))
        .unwrap()
}

#[test]
fn a_rack_looks_up_other_racks_names_and_keeps_what_it_needs() {
    let far = "[subnet.far]\nrack = 'dc1'\ncidr = '198.19.16.0/20'\ndhcp = 'serve'\n\
               [cluster.k8s]\nroles = { worker = { nodes = ['n7'] } }";
    let site = site_with("", far);
    let client = site.client(mac(2));
    client.lease();
    let resolves = |question: &str, answer: &str| {
        wait_until(question, || said(&client, question) == answer);
    };
    let import = |numbers: std::ops::Range<u16>| {
        let row = |it: u16| {
            format!(
                "n{it},{},198.19.{}.{}\n",
                mac(100 + it),
                16 + it / 200,
                1 + it % 200
            )
        };
        site.write(
            "nodes.csv",
            format!("name,mac,ip\n{}", String::from_iter(numbers.map(row))),
        );
        site.ctl().ok("enlist import nodes.csv");
    };
    import(0..10);
    wait_until("the names", || names_at_the_rack(&site) == 11);
    // Their names would be over 200 kB.
    let bytes = bytes_to_the_rack(&site, || {
        import(10..2010);
        wait_until("the names to go", || names_at_the_rack(&site) == 0);
    });
    assert!(bytes < 50_000, "{bytes}");

    confirm(
        &client,
        &[
            ("n1.lab.example", "NOERROR 198.19.16.2"),
            ("n1.lab.example AAAA", "NOERROR"),
            ("+tcp n2000.lab.example", "NOERROR 198.19.26.1"),
            ("-x 198.19.16.3", "NOERROR n2.lab.example."),
            ("-x 198.19.31.9", "NXDOMAIN"),
            ("nobody.lab.example", "NXDOMAIN"),
        ],
    );
    site.ctl().ok("node set n1 --name new");
    resolves("n1.lab.example", "NXDOMAIN");
    resolves("new.lab.example", "NOERROR 198.19.16.2");

    // What it remembers is corrected at its next poll, though nobody asks again.
    confirm(&client, &[("n4.lab.example", "NOERROR 198.19.16.5")]);
    site.ctl().ok("node set n2 --ip 198.19.30.2");
    site.ctl().ok("node set n4 --name other");
    site.ctl().ok("node delete n2000 --yes");
    site.region.stop().unwrap();
    wait_until("the deleted name to go", || {
        site.region.start().unwrap();
        wait_for_the_rack(&site);
        site.region.stop().unwrap();
        said(&client, "n2000.lab.example") == "SERVFAIL"
    });
    confirm(
        &client,
        &[
            ("n2.lab.example", "NOERROR 198.19.30.2"),
            ("-x 198.19.16.3", "SERVFAIL"),
            ("n4.lab.example", "SERVFAIL"),
        ],
    );

    let lease = format!("{}.lab.example AAAA", rackd_model::Label::for_mac(mac(2)));
    let always = [
        ("web-1.lab.example", "NOERROR 198.19.0.11"),
        ("-x 198.19.0.11", "NOERROR web-1.lab.example."),
        ("dc0.lab.example AAAA", "NOERROR"),
        (&lease, "NOERROR"),
        ("n7.k8s.lab.example", "NOERROR 198.19.16.8"),
        ("-x 198.19.16.8", "NOERROR n7.lab.example."),
        ("validateNoWildcardDNS.k8s.lab.example", "NXDOMAIN"),
        ("n3.lab.example", "SERVFAIL"),
    ];
    confirm(&client, &always);
    confirm(&client, &[("new.lab.example", "NOERROR 198.19.16.2")]);
    resolves("nobody.lab.example", "SERVFAIL");
    site.rack.restart().unwrap();
    confirm(&client, &always);

    // Once the site is small again, the rack has them all.
    site.region.start().unwrap();
    let gone = Vec::from_iter((1981..2000).map(|it| format!("n{it}"))).join(" ");
    site.ctl().ok(&format!("node delete {gone} --yes"));
    wait_until("the names", || names_at_the_rack(&site) == 1991);
}

#[test]
fn a_change_to_the_site_costs_a_rack_only_that_change() {
    let mut subnets = String::new();
    for number in 0..500 {
        let cidr = format!("198.19.{}.{}/28", 16 + number / 16, number % 16 * 16);
        writeln!(subnets, "[subnet.s{number}]\ncidr = '{cidr}'\ndhcp = 'off'").unwrap();
    }
    let site = site_with("", "");
    let client = site.client(mac(2));
    client.lease();
    let whole = bytes_to_the_rack(&site, || site.apply(&site_file("", &subnets)));
    let add = |name: &str, ip: &str| {
        let body = json!({ "name": name, "spec": { "ip": ip } }).to_string();
        let post = || {
            drop(
                site.api("POST", "/v1/site/reservations", body.as_bytes())
                    .ok(),
            )
        };
        let bytes = bytes_to_the_rack(&site, post);
        confirm(
            &client,
            &[(&format!("-x {ip}"), &format!("NOERROR {name}.lab.example."))],
        );
        bytes
    };
    let change = add("first", "198.19.16.5");
    assert!(change * 10 < whole, "{change} of {whole}");

    site.region.restart().unwrap();
    wait_for_the_rack(&site);
    // This returns once the rack has polled.
    site.ctl()
        .ok(&format!("enlist add --mac {} --name n --rack dc0", mac(9)));
    let change = add("second", "198.19.47.5");
    assert!(change * 10 < whole, "{change} of {whole}");
}
