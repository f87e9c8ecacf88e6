//! A file means what its own server takes it to mean. Each story imports a copy of a
//! server's `/etc`, starts the real server on the same files, and compares its leases.

use crate::harness::{
    Client, Site, assert_contains,
    dhcp::{self, Message},
    mac, wait_for,
};
use rackd_lab::tool;
use rackd_model::Label;
use rackd_protocol::api::NodeView;
use std::{fs, net::Ipv4Addr, time::Duration};

/// The servers' pools start here.
const POOL: u8 = 100;

struct Story<'a> {
    /// Below `/etc`. `@` stands for a MAC's first five bytes, and `%` for `198.19.0.`.
    files: &'a [(&'a str, &'a str)],
    /// Each of these sets of files must import the same nodes.
    imports: &'a [&'a str],
    server: &'a str,
    /// What the MACs from 1 on get: the last byte of a fixed address, and a name. The
    /// first is answered.
    expected: &'a [&'a str],
}

fn told(ip: Option<Ipv4Addr>, name: Option<&str>) -> String {
    let fixed = ip.map(|ip| ip.octets()[3]).filter(|last| *last < POOL);
    let name = name.and_then(|name| name.split('.').next());
    let fixed = fixed.map_or("pool".to_owned(), |last| last.to_string());
    format!("{fixed} {}", name.unwrap_or("-").to_lowercase())
}

impl Story<'_> {
    /// Returns what the first import printed beside the nodes.
    fn check(&self) -> String {
        let site = Site::single().ready();
        for (name, text) in self.files {
            let text = text
                .replace('@', "52:54:00:00:00:")
                .replace('%', "198.19.0.");
            site.write(&format!("etc/{name}"), text);
        }
        // dhcpd rewrites its leases as it starts, so the imports come first.
        let import = |files| format!("enlist import --dry-run --json {files}");
        let run = |files| site.ctl().run(&import(files)).expect(0);
        let imports: Vec<_> = self.imports.iter().map(run).collect();
        assert_eq!(self.leases(&site), self.expected, "from the server");
        for outcome in &imports {
            let nodes: Vec<NodeView> = outcome.json();
            let imported = (1..).zip(self.expected).map(|(number, expected)| {
                let Some(node) = nodes.iter().find(|it| it.macs[0] == mac(number)) else {
                    // To be unknown and to be ignored both make no node.
                    return if *expected == "ignored" {
                        "ignored".into()
                    } else {
                        told(None, None)
                    };
                };
                let named = node.name != Label::for_mac(mac(number));
                told(node.ip, named.then_some(node.name.as_str()))
            });
            assert_eq!(
                Vec::from_iter(imported),
                self.expected,
                "{}",
                outcome.stderr
            );
        }
        imports[0].stderr.clone()
    }

    fn leases(&self, site: &Site) -> Vec<String> {
        let (scratch, folder) = (&site.scratch, site.scratch.dir());
        let (switch, host) = (scratch.switch("old").unwrap(), scratch.host("old").unwrap());
        switch
            .plug(&host, "eth0", None, Some("198.19.0.2/24"))
            .unwrap();
        let client = Client::new(scratch, &switch, mac(999));
        for name in ["etc/passwd", "etc/group"] {
            fs::copy(format!("/{name}"), folder.join(name)).unwrap();
        }
        // A command in a network namespace has mounts of its own too.
        let mut command = host.command("sh").unwrap();
        command.args(["-c", "mount -n --bind etc /etc && exec \"$@\"", "sh"]);
        let mut words = self.server.split(' ');
        command
            .arg(tool(words.next().unwrap()).unwrap())
            .args(words);
        for name in ["KEA_PIDFILE_DIR", "KEA_LOCKFILE_DIR", "KEA_DHCP_DATA_DIR"] {
            command.env(name, folder);
        }
        let server = host
            .spawn("old-server", command.current_dir(folder))
            .unwrap();
        let discover = |number| Message {
            broadcast: true,
            ..Message::new(dhcp::DISCOVER, mac(number))
        };
        let port = client.dhcp_port();
        let ask = |message: &Message, kind| {
            wait_for("the server's answer", || {
                server.check().unwrap();
                port.broadcast(&message.encode());
                let reply = port.receive(message.xid, Duration::from_millis(300));
                reply.filter(|it| it.kind() == kind)
            })
        };
        ask(&discover(1), dhcp::OFFER);
        let lease = |number| {
            let message = discover(number);
            let heard = client.send(&message);
            // The server takes packets in order, so it has dealt with that one by now.
            ask(&discover(1), dhcp::OFFER);
            let Some(offer) = heard.received(message.xid).pop() else {
                return "ignored".to_owned();
            };
            let ack = ask(&message.accepting(&offer), dhcp::ACK);
            told(Some(ack.yiaddr), ack.text(12).as_deref())
        };
        (1..=self.expected.len() as u16).map(lease).collect()
    }
}

#[test]
fn dnsmasq_leases_what_its_files_import() {
    let main = "interface=eth0\nno-resolv\nno-ping\ndhcp-range=%100,%199\n\
        dhcp-host=n1,12h,%11,set:blue,@01  # in any order\n\
        dhcp-host=@02,%42,old\n\
        conf-file=/etc/more/one.conf\nconf-file=/etc/more/one.conf\n\
        conf-dir=/etc/dnsmasq.d,*.conf\n\
        dhcp-hostsfile=/etc/more/machines\ndhcp-hostsdir=/etc/hosts.d\nread-ethers\n";
    let machines = "@02,%12,n2\n@03,%13,infinite\n@04,ignore\n@05,%11,late\n\
        # a remark\n@06,n6\n@07,id:*,3600,%17,Ignore\n";
    let said = Story {
        files: &[
            ("dnsmasq.conf", main),
            ("more/machines", machines),
            (
                "more/one.conf",
                "dhcp-host=@08,%18,n8\ndhcp-host=@08,10.9.9.9,far\n",
            ),
            (
                "dnsmasq.d/a.conf",
                "dhcp-host=@09,%49,first\ndhcp-host=n13,%23\n",
            ),
            (
                "dnsmasq.d/b.conf",
                "dhcp-host=@09,%19,n9\ndhcp-host=@09,tag:x,%59\n",
            ),
            ("dnsmasq.d/c.conf.bak", "dhcp-host=@0a,%20,stale\n"),
            ("hosts.d/n11", "%21,n11,@0b\n"),
            ("hosts.d/n11~", "%51,backup,@0a\n"),
            ("ethers", "@0c %22\n@0d n13\n"),
            ("hosts", "127.0.0.1 localhost\n%16 n6.lab.example n6\n"),
        ],
        imports: &[
            "etc/dnsmasq.conf",
            "etc/more/machines etc/dnsmasq.d/a.conf etc/dnsmasq.conf",
        ],
        server: "dnsmasq --no-daemon --leasefile-ro --conf-file=/etc/dnsmasq.conf",
        expected: &[
            "11 n1",
            "12 n2",
            "13 -",
            "ignored",
            "pool -",
            "16 n6",
            "17 ignore",
            "18 n8",
            "19 n9",
            "pool -",
            "21 n11",
            "22 -",
            "23 n13",
        ],
    }
    .check();
    for part in [
        "00:04,ignore (line 3 of ",
        "late (line 4 of ",
        "old (line 6 of etc/dnsmasq.conf): dnsmasq answers this MAC by another entry",
        "the site file replaces: dhcp-range, interface, no-ping, no-resolv\n",
    ] {
        assert_contains(&said, part);
    }
}

#[test]
fn dhcpd_leases_what_its_files_import() {
    let subnets = "ping-check false;\nuse-host-decl-names on;\n\
        subnet %0 netmask 255.255.255.0 { range %100 %199; }\n";
    let hosts = "host n1 { hardware ethernet @01; fixed-address 10.9.9.1, %11; }\n\
        group { include \"/etc/dhcp/racks/a.conf\"; option host-name \"n2\"; }\n\
        group { deny booting; host n3 { hardware ethernet @03; fixed-address %13; }\n\
          host n4 { hardware ethernet @04; fixed-address %14; allow booting; } }\n\
        host roaming { hardware ethernet @05; }\n\
        host far { hardware ethernet @05; fixed-address 10.9.9.5; }\n\
        host n5 { hardware ethernet @05; fixed-address %15; }\n\
        host again { hardware ethernet @05; fixed-address %55; }\n\
        host n6 { hardware ethernet @06; fixed-address %16; }\n";
    let leases = "host n6 { dynamic; deleted; }\n\
        host n7 { dynamic; hardware ethernet @07; fixed-address %47; }\n\
        host n8 { dynamic; hardware ethernet @08; fixed-address %18; }\n\
        lease %150 { binding state free; hardware ethernet @0b; }\n\
        host n7 { dynamic; deleted; }\n\
        host n7 { dynamic; hardware ethernet @07; fixed-address %17; }\n\
        host n8 { dynamic; deleted; }\n\
        host x { dynamic; hardware ethernet @09; fixed-address %19; supersede host-name = \"n9\"; }\n\
        host n10 { dynamic; hardware ethernet @0a; fixed-address %20; }\n\
        host n10 { dynamic; hardware ethernet @0a; fixed-address %50; }\n";
    let main = "include \"/etc/dhcp/subnets.conf\";\ninclude \"/etc/dhcp/hosts.conf\";\n";
    let said = Story {
        files: &[
            ("dhcp/dhcpd.conf", main),
            ("dhcp/subnets.conf", subnets),
            ("dhcp/hosts.conf", hosts),
            (
                "dhcp/racks/a.conf",
                "host a { hardware ethernet @02; fixed-address %12; }",
            ),
            ("dhcpd.leases", leases),
        ],
        imports: &[
            "etc/dhcpd.leases etc/dhcp/dhcpd.conf",
            "etc/dhcp/dhcpd.conf etc/dhcp/subnets.conf etc/dhcp/hosts.conf etc/dhcpd.leases",
        ],
        server: "dhcpd -4 -d --no-pid -cf /etc/dhcp/dhcpd.conf -lf /etc/dhcpd.leases eth0",
        expected: &[
            "11 n1", "12 n2", "ignored", "14 n4", "15 n5", "pool -", "17 n7", "pool -", "19 n9",
            "20 n10", "pool -",
        ],
    }
    .check();
    for part in [
        "n8 (line 3 of etc/dhcpd.leases): a later block deletes",
        "the leases of pool addresses (1)",
    ] {
        assert_contains(&said, part);
    }
}

fn kea(global: bool, expected: &[&str]) {
    let main = r#"// <?include "nothing"?>
        { "Dhcp4": {
          "interfaces-config": { "interfaces": ["eth0"] },
          "lease-database": { "type": "memfile", "persist": false },
          "multi-threading": { "enable-multi-threading": false }, # It answers in order.
          "client-classes": [{ "name": "DROP" }],
          "reservations-global": GLOBAL,
          "reservations": [
            { "hw-address": "@01", "hostname": "overruled" },
            { "hw-address": "@04", "hostname": "n4" }
          ],
          "subnet4": [
            { "id": 2, "subnet": "10.9.9.0/24",
              "reservations": [{ "hw-address": "@02", "ip-address": "10.9.9.2" }] },
            <?include "/etc/kea/subnet.json"?>
          ]
        } }"#;
    let subnet = r#"{ "id": 1, "subnet": "%0/24", "pools": [{ "pool": "%100 - %199" }],
        "reservations": <?include "/etc/kea/machines.json"?> }"#;
    let machines = r#"[
        { "hw-address": "@01", "ip-address": "%11", "hostname": "n1" },
        /* { "hw-address": "@05", "ip-address": "%15" }, */
        { "hw-address": "@02", "ip-address": "%12" },
        { "hw-address": "@03", "ip-address": "%13", "client-classes": ["DROP"] }
    ]"#;
    Story {
        files: &[
            (
                "kea/kea-dhcp4.conf",
                &main.replace("GLOBAL", &global.to_string()),
            ),
            ("kea/subnet.json", subnet),
            ("kea/machines.json", machines),
        ],
        imports: &[
            "etc/kea/kea-dhcp4.conf",
            "etc/kea/machines.json etc/kea/kea-dhcp4.conf",
        ],
        server: "kea-dhcp4 -c /etc/kea/kea-dhcp4.conf",
        expected,
    }
    .check();
}

#[test]
fn kea_leases_what_its_files_import() {
    kea(true, &["11 n1", "12 -", "ignored", "pool n4", "pool -"]);
    kea(false, &["11 n1", "12 -", "ignored", "pool -", "pool -"]);
}
