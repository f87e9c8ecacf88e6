//! `rackctl doctor`: each fault is staged, found, and comes with a fix.

use crate::harness::{Rackctl, SUBNET, Site, assert_contains, images, mac, wait_until};
use rackd_model::Arch;
use rackd_protocol::api::{Finding, Link, Severity};
use std::net::TcpListener;

struct Findings(Vec<Finding>);

/// The exit status must be 1 exactly when there is an error.
#[track_caller]
fn doctor(ctl: &Rackctl) -> Findings {
    let outcome = ctl.run("doctor --json");
    let findings: Vec<Finding> = outcome.json();
    for finding in &findings {
        assert_eq!(finding.fix.is_none(), finding.severity == Severity::Ok);
    }
    let failed = findings.iter().any(|it| it.severity == Severity::Error);
    outcome.expect(failed.into());
    Findings(findings)
}

impl Findings {
    #[track_caller]
    fn has(&self, check: &str, severity: Severity, words: &str) -> &Self {
        let mut findings = self.0.iter();
        let found = findings
            .any(|it| it.check == check && it.severity == severity && it.message.contains(words));
        assert!(
            found,
            "no {severity} of {check} with {words:?} in {:#?}",
            self.0
        );
        self
    }
}

#[test]
fn a_sound_rack_passes_every_check() {
    let site = Site::split().ready();
    let _far = site.routed_network();
    let behind = SUBNET.replace("admin", "far").replace("19.0.", "19.1.");
    site.apply(&format!("{SUBNET}{behind}gateway = '198.19.1.1'"));
    let found = doctor(&site.ctl());
    for (check, words) in [
        ("interfaces", "admin is up at 198.19.0.1/24"),
        ("subnets", "admin (198.19.0.0/24) is on admin"),
        ("subnets", "far (198.19.1.0/24) is behind a router"),
        ("ports", "no other program"),
        ("dhcp", "no other DHCP server answers on admin"),
        ("firewall", "pass this host's firewall"),
        ("loaders", "has the loaders"),
        ("images", "holds every image"),
        ("pool", "100 of 100"),
        ("clock", "within"),
        ("link", "is up"),
        ("mtu", "path MTU is 1500"),
    ] {
        found.has(check, Severity::Ok, words);
    }
    assert!(found.0.iter().any(|it| it.check == "disk"));
    assert!(found.0.iter().all(|it| it.severity != Severity::Error));
    assert!(site.leases().is_empty(), "the probe took a lease");
}

#[test]
fn it_compares_the_interfaces_and_the_images_with_the_site() {
    let site = Site::single();
    doctor(&site.ctl())
        .has("subnets", Severity::Error, "no subnet")
        .has("interfaces", Severity::Warning, "in no subnet")
        .has("loaders", Severity::Error, "no image called loaders");

    let elsewhere = |name, network| SUBNET.replace("admin", name).replace("19.0.", network);
    site.apply(&format!(
        "{}mtu = 9000\n{}{}[node.twin]\nmac = '{}'\nip = '198.19.0.2'\n\
         [profile.p]\nimage = 'absent'\nboot = 'always'",
        SUBNET.replace("/24", "/23"),
        elsewhere("lost", "19.7."),
        elsewhere("upstream", "18.0."),
        mac(1),
    ));
    for address in ["198.19.0.2/24", "198.19.0.150/24"] {
        let add = format!("address add {address} dev admin");
        site.rack.host.ip(&add).unwrap();
    }
    doctor(&site.ctl())
        .has(
            "subnets",
            Severity::Error,
            "admin has MTU 1500, and the machines on admin use 9000",
        )
        .has(
            "subnets",
            Severity::Error,
            "admin has 198.19.0.1/24, and admin is 198.19.0.0/23",
        )
        .has("subnets", Severity::Error, "also given to the node twin")
        .has(
            "subnets",
            Severity::Warning,
            "198.19.0.150 is inside the pool",
        )
        .has(
            "subnets",
            Severity::Error,
            "lost (198.19.7.0/24) is on no admin interface",
        )
        .has(
            "subnets",
            Severity::Error,
            "is on transit, which is not an admin interface",
        )
        .has("images", Severity::Error, "no enlist image")
        .has("images", Severity::Error, "the image absent");

    site.downlink.unplug().unwrap();
    let text = site.ctl().fails("doctor");
    assert_contains(&text, "admin is down");
    assert_contains(&text, "Fix: check its cable");
    site.rack.host.ip("link delete dev admin").unwrap();
    doctor(&site.ctl()).has("interfaces", Severity::Error, "no interface matches admin");
}

#[test]
fn it_names_the_programs_that_hold_its_ports() {
    let site = Site::single_stopped();
    let mut command = site.rack.host.command("dnsmasq").unwrap();
    command.args(["--no-daemon", "--conf-file=/dev/null", "--port=0"]);
    command.args(["--leasefile-ro", "--dhcp-range=198.19.0.50,198.19.0.59"]);
    let holder = site.rack.host.spawn("dnsmasq", &mut command).unwrap();
    wait_until("dnsmasq to start", || holder.log().contains("IP range"));
    let bind = || TcpListener::bind("127.0.0.1:80").unwrap();
    let _beside = site.rack.host.enter(bind).unwrap();
    let site = site.started();
    let held = format!("dnsmasq (pid {}) holds UDP port 67", holder.pid());
    let beside = format!("(pid {}) also listens on the HTTP port", std::process::id());
    doctor(&site.ctl())
        .has("ports", Severity::Error, &held)
        .has("ports", Severity::Warning, &beside);
}

#[test]
fn another_dhcp_server_is_an_error_unless_the_subnet_relies_on_it() {
    let site = Site::single().ready();
    let proxy = SUBNET
        .replace("serve", "proxy")
        .replace("pool =", "# pool =");
    site.apply(&proxy);
    doctor(&site.ctl()).has("dhcp", Severity::Error, "no DHCP server offered an address");
    let _other = site.other_dhcp_server(&[]);
    doctor(&site.ctl()).has("dhcp", Severity::Ok, "198.19.0.3 leases the addresses");
    site.apply(SUBNET);
    doctor(&site.ctl()).has(
        "dhcp",
        Severity::Error,
        "another DHCP server, at 198.19.0.3",
    );
}

#[test]
fn it_finds_a_full_pool_a_lost_file_and_a_region_that_is_away() {
    let site = Site::split().ready();
    site.apply(&SUBNET.replace("0.199", "0.100"));
    let (rack, client) = (site.ctl_of(&site.rack), site.client(mac(1)));
    client.lease();
    let image = images::fake_system(&site, "lost", Arch::Amd64);
    let kernel = image.blobs().next().unwrap().sha256.to_string();
    images::put(&site, &image);
    site.rack.wait_until_serving().unwrap();
    for daemon in [&site.region, &site.rack] {
        let state = daemon.state_dir();
        let remove = [state.to_str().unwrap(), "-name", &kernel, "-delete"];
        daemon.host.run("find", &remove).unwrap();
    }
    doctor(&rack).has("pool", Severity::Error, "exhausted").has(
        "images",
        Severity::Warning,
        "files of lost have not reached",
    );
    doctor(&rack).has("images", Severity::Error, "cannot be fetched");

    site.region.stop().unwrap();
    client.enlist();
    wait_until("the link to go down", || {
        site.rack.status().unwrap().rack.unwrap().link == Link::Down
    });
    doctor(&rack)
        .has("link", Severity::Error, "is down")
        .has(
            "link",
            Severity::Warning,
            "backlog of facts for the region: 1",
        )
        .has("clock", Severity::Warning, "cannot be compared");
}

#[test]
fn it_finds_a_path_that_drops_large_packets_without_a_word() {
    let site = Site::split().ready();
    for daemon in [&site.region, &site.rack] {
        // A bridge lets a batch of segments through whatever their size.
        let unbatched = "link set dev transit gso_max_segs 1";
        daemon.host.ip(unbatched).unwrap();
    }
    site.uplink.limit_mtu(1300).unwrap();
    let rack = site.ctl_of(&site.rack);
    doctor(&rack).has("mtu", Severity::Error, "packets of 1280 bytes pass");

    site.rack.host.ip("link set dev transit mtu 1280").unwrap();
    doctor(&rack).has("mtu", Severity::Ok, "full-size packets reach");
}

impl Findings {
    /// What the firewall check says is dropped, and how much that matters.
    fn dropped(&self) -> Vec<String> {
        let found = self.0.iter().filter(|it| it.check == "firewall");
        let dropped = found.filter_map(|it| {
            let place = it.message.strip_prefix("this host's firewall drops ")?;
            Some(format!("{} {}", it.severity, place.split(" (").next()?))
        });
        dropped.collect()
    }
}

#[test]
fn it_finds_a_firewall_in_front_of_each_port_with_the_units_capabilities() {
    let site = Site::single_stopped();
    let mut command = site.rack.host.command("setpriv").unwrap();
    command.args([
        "--bounding-set=-all,+net_raw,+net_bind_service",
        "--inh-caps=-all",
    ]);
    site.rack
        .start_with(command.arg(&site.programs.rackd))
        .unwrap();
    site.rack.wait_until_linked().unwrap();
    site.apply(&format!("domain = 'lab.example'\n{SUBNET}"));
    let closed = "policy drop; iif lo accept; ct state established accept; ct state invalid drop";
    site.firewall("input", closed);
    let every = [
        "error UDP port 67",
        "warning UDP port 4011",
        "error UDP port 69",
        "error TCP port 80",
        "warning UDP port 53",
        "warning TCP port 53",
        "warning UDP port 123",
    ];
    assert_eq!(doctor(&site.ctl()).dropped(), every);

    // A machine that asks for an address is in no subnet yet.
    let open = "iifname admin ip saddr 198.19.0.0/24 ct state new accept";
    site.firewall("input", &format!("{closed}; {open}"));
    assert_eq!(doctor(&site.ctl()).dropped(), every[..1]);
}

#[test]
fn it_tells_rules_that_hit_a_subnet_from_those_that_do_not_or_says_that_it_cannot() {
    let site = Site::split().ready();
    let _far = site.routed_network();
    let behind = SUBNET.replace("admin", "far").replace("19.0.", "19.1.");
    site.apply(&format!("{SUBNET}{behind}gateway = '198.19.1.1'"));
    let rules = "iifname transit udp dport 67 drop; ip daddr != 198.19.0.1 tcp dport 80 drop; \
                 ip saddr 198.19.1.0/24 udp dport 69 reject";
    site.firewall("prerouting", rules);
    let found = doctor(&site.ctl());
    assert_eq!(found.dropped(), ["error UDP port 69"]);
    found.has("firewall", Severity::Error, "for the machines of far");

    site.firewall("output", "oifname admin drop");
    let found = doctor(&site.ctl());
    found.has("firewall", Severity::Warning, "not known");
    assert_eq!(found.dropped(), [""; 0]);
}

#[test]
fn it_does_not_advise_replacing_a_token_that_is_on_its_way() {
    let site = Site::split();
    let far = "[subnet.far]\nrack = 'dc1'\ncidr = '198.19.2.0/24'\ndhcp = 'serve'";
    site.apply(&format!("{SUBNET}{far}"));
    let fix = || {
        let mut findings = doctor(&site.ctl()).0.into_iter();
        findings.find_map(|it| it.fix.filter(|_| it.rack.as_str() == "dc1"))
    };
    assert_contains(&fix().unwrap(), "run `rackctl enlist rack dc1`");
    site.ctl().ok("enlist rack dc1");
    assert_contains(&fix().unwrap(), "the token that it was given");
}
