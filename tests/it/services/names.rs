//! `dig` confirms every record and non-record.

use super::{finding, site_file, site_with};
use crate::harness::{
    ADMIN_IP, Client, Outcome, PROXY_SUBNET, Pxe, Site, assert_contains, mac, wait_until,
};
use rackd_lab::{Host, output, tool};
use rackd_protocol::api::Severity;
use std::{net::UdpSocket, process::Command};

fn tables(serve: bool) -> String {
    format!(
        r#"
        [dns]
        serve = {serve}
        [dns.records]
        "@" = 'TXT a "quoted" \ text; é'
        Registry = ["198.19.0.5", "2001:db8::5"]
        git = "CNAME registry"
        gone = "CNAME nothing"
        "_ldap._tcp" = "SRV 0 5 389 registry"
        long = "TXT {}"
        [cluster.ocp]
        roles = {{ control = "master" }}
        api_vip = "198.19.0.31"
        ingress_vip = "198.19.0.30"
        [node.master-0]
        mac = "{}"
        ip = "198.19.0.20"
        role = "master"
        "#,
        "x".repeat(900),
        mac(20)
    )
}

fn dig_at(host: &Host, server: &str, question: &str) -> String {
    let mut dig = host.command("dig").unwrap();
    dig.args(["-r", &format!("@{server}"), "+time=20", "+tries=1"]);
    Outcome::of(dig.args(question.split(' '))).stdout
}

fn dig(client: &Client, question: &str) -> String {
    dig_at(&client.host, "198.19.0.1", question)
}

/// The status, and then each answer's value.
pub(super) fn said(client: &Client, question: &str) -> String {
    let text = dig(client, &format!("+noall +comments +answer {question}"));
    let status = text
        .split("status: ")
        .nth(1)
        .and_then(|it| it.split(',').next());
    let answers = text.lines().filter(|line| !line.starts_with(';'));
    let values = answers.flat_map(|line| line.split_whitespace().skip(4));
    status
        .into_iter()
        .chain(values)
        .collect::<Vec<_>>()
        .join(" ")
}

#[track_caller]
pub(super) fn confirm(client: &Client, expected: &[(&str, &str)]) {
    for (question, answer) in expected {
        assert_eq!(said(client, question), *answer, "{question}");
    }
}

#[test]
fn dig_confirms_every_record_and_non_record() {
    let site = site_with("", &tables(true));
    let client = site.client(mac(2));
    let ack = client.lease();
    assert_eq!(ack.option(6), Some(&ADMIN_IP.octets()[..]));
    let (leased, reverse) = (
        format!("NOERROR {}", ack.yiaddr),
        format!("-x {}", ack.yiaddr),
    );
    let (leased, reverse) = (leased.as_str(), reverse.as_str());
    let expected = [
        ("web-1.lab.example", "NOERROR 198.19.0.11"),
        ("-x 198.19.0.11", "NOERROR web-1.lab.example."),
        ("node-525400000002.lab.example", leased),
        (reverse, "NOERROR node-525400000002.lab.example."),
        ("lab.example NS", "NOERROR dc0.lab.example."),
        ("0.19.198.in-addr.arpa NS", "NOERROR dc0.lab.example."),
        ("dc0.lab.example", "NOERROR 198.19.0.1"),
        ("-x 198.19.0.1", "NOERROR dc0.lab.example."),
        ("api.ocp.lab.example", "NOERROR 198.19.0.31"),
        ("api-int.ocp.lab.example", "NOERROR 198.19.0.31"),
        ("-x 198.19.0.31", "NOERROR api.ocp.lab.example."),
        ("a.console.apps.ocp.lab.example", "NOERROR 198.19.0.30"),
        ("master-0.ocp.lab.example", "NOERROR 198.19.0.20"),
        ("registry.lab.example AAAA", "NOERROR 2001:db8::5"),
        (
            "git.lab.example",
            "NOERROR registry.lab.example. 198.19.0.5",
        ),
        (
            "_ldap._tcp.lab.example SRV",
            "NOERROR 0 5 389 registry.lab.example.",
        ),
        ("web-1.lab.example AAAA", "NOERROR"),
        ("x.apps.ocp.lab.example AAAA", "NOERROR"),
        ("apps.ocp.lab.example", "NOERROR"),
        ("ocp.lab.example", "NOERROR"),
        ("_tcp.lab.example", "NOERROR"),
        ("validateNoWildcardDNS.ocp.lab.example", "NXDOMAIN"),
        ("web-1.ocp.lab.example", "NXDOMAIN"),
        ("x.web-1.lab.example", "NXDOMAIN"),
        ("gone.lab.example", "NXDOMAIN nothing.lab.example."),
        ("-x 198.19.0.77", "NXDOMAIN"),
        ("elsewhere.test", "REFUSED"),
        ("-c CH -t TXT -q version.bind", "REFUSED"),
        ("+edns=1 +noednsnegotiation web-1.lab.example", "BADVERS"),
        ("+opcode=update lab.example", "NOTIMP"),
    ];
    confirm(&client, &expected);
    confirm(
        &client,
        &[("+tcp web-1.lab.example", "NOERROR 198.19.0.11")],
    );
    for (question, parts) in [
        (
            "wEb-1.LAB.example",
            ["flags: qr aa rd;", "\nwEb-1.LAB.example.\t30\tIN\tA"],
        ),
        (
            "no.lab.example",
            ["AUTHORITY: 1", "SOA\tdc0.lab.example. hostmaster"],
        ),
        ("long.lab.example TXT", ["udp: 1232", "(UDP)"]),
        (
            "+noedns +ignore long.lab.example TXT",
            [" tc ", "ANSWER: 0"],
        ),
        ("+noedns long.lab.example TXT", ["ANSWER: 1", "(TCP)"]),
    ] {
        let text = dig(&client, question);
        parts.iter().for_each(|part| assert_contains(&text, part));
    }

    for name in ["web-1", "api.ocp", "registry", "dc0", "wpad"] {
        let question = format!("{name}.lab.example");
        let before = said(&client, &question);
        let mut request = client.discover().accepting(&ack).with(12, name);
        request = request.with(81, [&[1, 0, 0], question.as_bytes()].concat());
        assert_eq!(client.ask(&request).yiaddr, ack.yiaddr);
        assert_eq!(said(&client, &question), before);
    }

    client.enlist();
    site.wait_for_state(mac(2), rackd_model::State::New);
    site.ctl()
        .ok(&format!("enlist accept {} --name db", mac(2)));
    confirm(
        &client,
        &[
            ("db.lab.example", leased),
            (reverse, "NOERROR db.lab.example."),
        ],
    );

    // Only the admin addresses are bound, so a resolver keeps its own.
    let bound = site.rack.host.enter(|| UdpSocket::bind("127.0.0.53:53"));
    bound.unwrap().unwrap();
    site.region
        .host
        .ip("route add 198.19.0.1 via 198.18.0.2")
        .unwrap();
    let from_transit = dig_at(&site.region.host, "198.19.0.1", "web-1.lab.example");
    assert_contains(&from_transit, "connection refused");
}

#[test]
fn another_racks_nodes_resolve_after_a_restart_with_the_region_away() {
    let far = |name: &str, more: &str| {
        let subnet = "[subnet.far]\nrack = 'dc1'\ncidr = '198.19.1.0/24'\ndhcp = 'serve'";
        site_file(
            "",
            &format!(
                "{subnet}\n[node.{name}]\nmac = '{}'\nip = '198.19.1.9'\n{more}",
                mac(9)
            ),
        )
    };
    let site = site_with("", "");
    let _other = site.add_rack("dc1", 1);
    let client = site.client(mac(2));
    client.lease();
    let resolves = |name: &str, answer: &str| {
        wait_until(name, || {
            said(&client, &format!("{name}.lab.example")) == answer
        });
    };
    site.apply(&far(
        "old",
        &format!("[node.doomed]\nmac = '{}'\nip = '198.19.1.8'", mac(8)),
    ));
    resolves("doomed", "NOERROR 198.19.1.8");
    site.write("site.toml", far("new", ""));
    site.ctl().ok("apply site.toml --prune --yes");
    resolves("new", "NOERROR 198.19.1.9");
    resolves("dc1", "NOERROR 198.19.1.1");

    site.region.stop().unwrap();
    site.rack.restart().unwrap();
    confirm(
        &client,
        &[
            ("new.lab.example", "NOERROR 198.19.1.9"),
            ("-x 198.19.1.9", "NOERROR new.lab.example."),
            ("dc1.lab.example", "NOERROR 198.19.1.1"),
            ("old.lab.example", "NXDOMAIN"),
            ("doomed.lab.example", "NXDOMAIN"),
            ("-x 198.19.1.8", "NXDOMAIN"),
        ],
    );
}

#[test]
fn other_names_are_forwarded_for_the_sites_subnets_only() {
    // Nothing listens on the first, which is the region's host.
    let site = site_with(
        "",
        "[dns]\nforwarders = ['198.18.0.1', '198.18.0.53']\nrecords.out = 'CNAME a.far.test.'",
    );
    let host = site.scratch.host("resolver").unwrap();
    site.transit
        .plug(&host, "eth0", None, Some("198.18.0.53/24"))
        .unwrap();
    let mut command = host.command("dnsmasq").unwrap();
    command.args([
        "--no-daemon",
        "--conf-file=/dev/null",
        "--no-resolv",
        "--no-hosts",
        "--local=/far.test/",
    ]);
    command.arg("--host-record=a.far.test,192.0.2.7");
    command.arg(format!(
        "--txt-record=big.far.test{}",
        format!(",{}", "x".repeat(200)).repeat(8)
    ));
    let resolver = host.spawn("resolver", &mut command).unwrap();
    wait_until("dnsmasq to start", || resolver.log().contains("started"));

    let client = site.client(mac(2));
    client.lease();
    confirm(
        &client,
        &[
            ("a.far.test", "NOERROR 192.0.2.7"),
            ("+tcp a.far.test", "NOERROR 192.0.2.7"),
            ("b.far.test", "NXDOMAIN"),
            ("out.lab.example", "NOERROR a.far.test. 192.0.2.7"),
            ("+norecurse a.far.test", "REFUSED"),
            ("unknown.test", "SERVFAIL"),
        ],
    );
    assert_eq!(said(&client, "big.far.test TXT").matches('x').count(), 1600);

    client.set_address("198.19.5.5/16");
    site.rack
        .host
        .ip("route add 198.19.5.0/24 dev admin")
        .unwrap();
    confirm(
        &client,
        &[
            ("a.far.test", "REFUSED"),
            ("web-1.lab.example", "NOERROR 198.19.0.11"),
        ],
    );
}

#[test]
fn a_forwarder_that_is_dead_lossy_slow_or_cuts_its_reply_costs_no_answer() {
    let site = site_with("", "[dns]\nforwarders = ['198.18.0.52', '198.18.0.53']");
    let host = site.scratch.host("resolver").unwrap();
    site.transit
        .plug(&host, "eth0", None, Some("198.18.0.53/24"))
        .unwrap();
    host.ip("address add 198.18.0.52/24 dev eth0").unwrap();
    let bind = |address| {
        host.enter(move || UdpSocket::bind(address))
            .unwrap()
            .unwrap()
    };
    let (dead, forwarder) = (bind("198.18.0.52:53"), bind("198.18.0.53:53"));
    forwarder
        .set_read_timeout(Some(crate::harness::TIMEOUT))
        .unwrap();
    let client = site.client(mac(2));
    client.lease();
    // It passes over so many packets, waits, and answers with NXDOMAIN or else a cut record.
    let ask = |name: &str, lost: usize, delay: u64, cut: bool| {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let packets = std::iter::repeat_with(|| {
                    let mut packet = vec![0; 512];
                    let (length, from) = forwarder.recv_from(&mut packet).unwrap();
                    packet.truncate(length);
                    (packet, from)
                });
                let mut own = packets.filter(|it| it.0[13..].starts_with(name.as_bytes()));
                let (mut reply, to) = own.nth(lost).unwrap();
                std::thread::sleep(std::time::Duration::from_millis(delay));
                reply[2..4].copy_from_slice(if cut { &[0x83, 0x80] } else { &[0x81, 0x83] });
                if cut {
                    reply[7] = 9;
                    reply.truncate(reply.len() - 3);
                }
                forwarder.send_to(&reply, to).unwrap();
            });
            dig(&client, &format!("+ignore {name}.test"))
        })
    };
    assert_contains(&ask("first", 0, 0, false), "NXDOMAIN");
    dead.set_nonblocking(true).unwrap();
    while dead.recv(&mut [0; 512]).is_ok() {}
    assert_contains(&ask("cut", 0, 0, true), "flags: qr tc");
    assert!(
        dead.recv(&mut [0; 512]).is_err(),
        "the dead one was asked first again"
    );
    assert_contains(&ask("lossy", 1, 0, false), "NXDOMAIN");
    assert_contains(&ask("slow", 0, 2600, false), "NXDOMAIN");
}

#[test]
fn a_taken_port_stops_no_boot_and_doctor_says_so() {
    let site = Site::split().ready();
    let holder = site
        .rack
        .host
        .enter(|| UdpSocket::bind("0.0.0.0:53"))
        .unwrap()
        .unwrap();
    site.apply(&format!(
        "domain = 'lab.example'\n{}",
        crate::harness::SUBNET
    ));
    site.rack.restart().unwrap();
    site.rack.wait_until_serving().unwrap();
    let client = site.client(mac(2));
    client.boot(Pxe::Uefi);
    assert_eq!(client.lease().option(6), None);
    site.rack.wait_until_linked().unwrap();
    let found = finding(&site, "dns");
    assert_eq!(found.severity, Severity::Warning);
    assert_contains(
        &found.message,
        &format!("(pid {}) listens on port 53", std::process::id()),
    );

    drop(holder);
    wait_until("DNS to be handed out", || {
        client.lease().option(6).is_some()
    });
    confirm(&client, &[("dc0.lab.example", "NOERROR 198.19.0.1")]);
}

#[test]
fn a_static_node_is_told_of_the_rack() {
    let site = site_with("", "");
    site.apply(&site_file("", "").replace(crate::harness::SUBNET, PROXY_SUBNET));
    site.ctl().ok("node deploy web-1 --profile cloud --yes");
    let client = site.client(mac(1));
    client.set_address("198.19.0.11/24");
    let script = client.get(&format!("/rackd/script/{}/bios.ipxe", mac(1).dashed()));
    let booted = crate::harness::Booted::parse(script.ok().text());
    let url = format!("{}network-config", booted.argument("ds=nocloud-net;s="));
    let text: String = client.get(&url).ok().text().split_whitespace().collect();
    assert_contains(
        &text,
        r#"{"addresses":["198.19.0.1"],"search":["lab.example"]}"#,
    );
}

#[test]
fn turned_off_it_frees_the_port_and_exports_zones_that_bind_loads() {
    let site = site_with("", &tables(true));
    let storage = "[subnet.storage]\ncidr = '198.19.16.0/23'\ndhcp = 'off'";
    site.write("site.toml", site_file(storage, &tables(false)));
    assert_contains(&site.ctl().ok("plan site.toml"), "dns.serve = false");
    site.ctl().ok("apply site.toml --yes");
    assert_eq!(site.client(mac(2)).lease().option(6), None);
    site.rack
        .host
        .enter(|| UdpSocket::bind("0.0.0.0:53"))
        .unwrap()
        .unwrap();
    site.write("live.toml", site.ctl().ok("export"));
    assert_contains(&site.ctl().ok("plan live.toml --prune"), "No changes");
    site.write("bare.toml", site_file("", ""));
    assert_contains(&site.ctl().ok("plan bare.toml"), "and kept: [dns]");

    assert_contains(
        &site
            .ctl()
            .fails("export --zones z --nameserver ns.lab.example"),
        "no address",
    );
    let files = site
        .ctl()
        .ok("export --zones z --nameserver registry.lab.example");
    let mut loaded = String::new();
    for file in files.lines() {
        let zone = file.trim_start_matches("z/").trim_end_matches(".zone");
        let mut check = Command::new(tool("named-checkzone").unwrap());
        check.args(["-i", "local", "-k", "fail", "-n", "fail", "-o", "-", zone]);
        loaded += &output(check.arg(site.scratch.dir().join(file))).unwrap();
    }
    let loaded = loaded.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(files.lines().count(), 4, "{files}");
    for record in [
        "web-1.lab.example. 30 IN A 198.19.0.11",
        "master-0.ocp.lab.example. 30 IN A 198.19.0.20",
        "*.apps.ocp.lab.example. 30 IN A 198.19.0.30",
        r#"lab.example. 30 IN TXT "a \"quoted\" \\ text; \195\169""#,
        "11.0.19.198.in-addr.arpa. 30 IN PTR web-1.lab.example.",
        "17.19.198.in-addr.arpa. 30 IN NS registry.lab.example.",
    ] {
        assert_contains(&loaded, record);
    }
}

#[test]
fn each_mistake_in_the_tables_is_named() {
    let scratch = crate::harness::Scratch::new();
    let mistakes = [
        ("web-1 = '198.19.0.9'", "the node web-1 has this name"),
        ("'a.lab.example' = '198.19.0.9'", "leave the domain out"),
        ("b.c = '198.19.0.9'", "a name that has a dot"),
        ("d = 'CNAME example.com'", "dot at its end"),
        ("e = ['CNAME f', '198.19.0.9']", "only record"),
        ("g = '198.19.0'", "write an address"),
        (
            "[packages]\nmirrors = ['ftp://a.test']",
            "not a mirror's URL",
        ),
    ];
    let lines = mistakes.map(|(line, _)| line).join("\n");
    let path = scratch.write(
        "site.toml",
        site_file("", &format!("[dns.records]\n{lines}")),
    );
    let found = rackd_sitefile::load(path.as_ref()).unwrap_err();
    let text: String = found.0.iter().map(ToString::to_string).collect();
    mistakes
        .iter()
        .for_each(|(_, said)| assert_contains(&text, said));
}
