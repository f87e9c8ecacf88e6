//! A sound declaration, and the changes to it that the checks refuse.

use super::*;
use crate::{
    Blob, BootMode, ConfigFile, ConfigKind, DhcpMode, Evidence, ImageChoice, Mac, Name, NodeSpec,
    Profile, Role, Route, Span, Subnet, Unknown, limits,
};
use std::{fmt::Debug, str::FromStr};

fn of<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn sound() -> Declaration {
    let mut subnet = Subnet::new(vec![of("r")], of("10.0.0.0/24"), DhcpMode::Serve);
    subnet.pool = Some(of("10.0.0.1-10.0.0.200"));
    subnet.gateway = Some(of("10.0.0.1"));
    let profile = Profile {
        image: ImageChoice::One(of("image")),
        cmdline: String::new(),
        config: None,
        network_config: None,
        boot: Some(BootMode::Always),
        deployed_when: None,
        timeout: Profile::DEFAULT_TIMEOUT,
        disk: None,
        layout: None,
        kexec: false,
    };
    let node = NodeSpec {
        ip: Some(of("10.0.0.10")),
        role: Some(of("has-no-table")),
        ..NodeSpec::new(of("52:54:00:00:00:01"))
    };
    let site = Site {
        domain: Some("lab.example".into()),
        ssh_keys: vec!["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmwQ3dDNfRaMlWkXs1FsqPSYRTgSrVFKBlZsXkT ops at home".into()],
        subnets: [(of("s"), subnet)].into(),
        profiles: [(of("p"), profile)].into(),
        roles: [(of("r"), Role::default())].into(),
        ..Site::default()
    };
    let nodes = [(of("n"), node)].into();
    Declaration { site, nodes }
}

fn subnet(all: &mut Declaration) -> &mut Subnet {
    all.site.subnets.get_mut("s").unwrap()
}

fn profile(all: &mut Declaration) -> &mut Profile {
    all.site.profiles.get_mut("p").unwrap()
}

fn spec(all: &mut Declaration) -> &mut NodeSpec {
    all.nodes.get_mut("n").unwrap()
}

fn route(to: &str, via: &str) -> Route {
    Route {
        to: of(to),
        via: of(via),
    }
}

fn file(kind: ConfigKind, path: &str) -> Option<ConfigFile> {
    Some(ConfigFile {
        kind,
        path: path.into(),
        content: Blob::of(b""),
        secrets: Default::default(),
        includes: Default::default(),
    })
}

/// Asserts that `change` causes one problem, at `path`.
#[track_caller]
fn refused<T>(path: &str, cause: &str, change: impl FnOnce(&mut Declaration) -> T) {
    let mut all = sound();
    change(&mut all);
    let problems = declaration(&all);
    let paths: Vec<_> = problems.iter().map(|one| one.path.join(".")).collect();
    assert_eq!(paths, [path], "{problems:?}");
    assert!(problems[0].message.contains(cause), "{}", problems[0]);
}

#[test]
fn a_pool_may_hold_fixed_addresses_and_a_role_needs_no_table() {
    assert_eq!(declaration(&sound()), []);
}

#[test]
fn the_domain_and_keys_must_be_well_formed() {
    for domain in ["", "a..b", "a_b.example", "-a.example", "a b", "10.0.0.1"] {
        refused("domain", "not a domain", |d| {
            d.site.domain = Some(domain.into())
        });
    }
    for (key, cause) in [
        ("ssh-ed25519 AAAA a\nssh-rsa AAAA b", "one line"),
        (
            "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmw ops",
            "only a part of one",
        ),
        ("ssh-ed25519 AAAA… ops", "not an SSH public key"),
        ("~/.ssh/id_ed25519.pub", "not an SSH public key"),
        ("-----BEGIN OPENSSH PRIVATE KEY-----", "private key"),
    ] {
        refused("ssh_keys.1", cause, |d| d.site.ssh_keys.push(key.into()));
    }
}

#[test]
fn a_subnets_addresses_must_lie_inside_it() {
    refused("subnet.s.cidr", "host bits", |d| {
        subnet(d).cidr = of("10.0.0.1/24")
    });
    for (pool, cause) in [
        ("10.0.0.5-10.0.1.5", "outside"),
        ("10.0.0.0-10.0.0.9", "network address"),
        ("10.0.0.5-10.0.0.255", "broadcast"),
    ] {
        refused("subnet.s.pool", cause, |d| subnet(d).pool = Some(of(pool)));
    }
    refused("subnet.s.gateway", "outside", |d| {
        subnet(d).gateway = Some(of("10.1.0.1"))
    });
    refused("subnet.s.dns.0", "no server", |d| {
        subnet(d).dns.push(of("0.0.0.0"))
    });
    for (key, cause, to, via) in [
        ("via", "outside", "10.1.0.0/16", "10.1.0.1"),
        ("to", "host bits", "10.1.0.1/16", "10.0.0.2"),
        ("to", "default route", "0.0.0.0/0", "10.0.0.2"),
    ] {
        let path = format!("subnet.s.routes.0.{key}");
        refused(&path, cause, |d| subnet(d).routes.push(route(to, via)));
    }
    for (cidr, path, cause) in [
        ("10.0.0.128/25", "subnet.t.cidr", "overlaps"),
        ("10.0.0.0/8", "subnet.s.cidr", "overlaps"),
        ("10.1.0.0/32", "subnet.t.cidr", "cannot be a subnet"),
        ("224.0.0.0/24", "subnet.t.cidr", "multicast"),
    ] {
        let other = Subnet::new(Vec::new(), of(cidr), DhcpMode::Off);
        refused(path, cause, |d| d.site.subnets.insert(of("t"), other));
    }
}

#[test]
fn a_setting_that_dhcp_cannot_honour_is_refused() {
    fn bare(all: &mut Declaration, dhcp: DhcpMode) -> &mut Subnet {
        *subnet(all) = Subnet::new(vec![of("r")], of("10.0.0.0/24"), dhcp);
        subnet(all)
    }
    use DhcpMode::{Off, Proxy};
    refused("subnet.s.pool", "no effect", |d| subnet(d).dhcp = Proxy);
    refused("subnet.s.lease", "no effect", |d| {
        bare(d, Proxy).lease = of("2h")
    });
    refused("subnet.s.unknown", "no effect", |d| {
        bare(d, Off).unknown = Unknown::Enlist
    });
    refused("subnet.s.secure_boot", "no effect", |d| {
        bare(d, Off).secure_boot = true
    });
    refused("subnet.s.rack", "no rack", |d| subnet(d).racks.clear());
    refused("subnet.s.rack", "at most two", |d| {
        subnet(d).racks.extend([of("b"), of("c")])
    });
    refused("subnet.s.rack", "named twice", |d| {
        subnet(d).racks.extend_from_within(..)
    });
    refused("subnet.s.mtu", "MTU", |d| subnet(d).mtu = Some(575));
    for lease in ["9s", "367d", "60s 500ms"] {
        refused("subnet.s.lease", "cannot last", |d| {
            subnet(d).lease = of(lease)
        });
    }
}

#[test]
fn routes_must_fit_the_smallest_dhcp_reply() {
    let routes = |count| (0..count).map(|n| route(&format!("10.1.{n}.0/24"), "10.0.0.2"));
    let mut all = sound();
    subnet(&mut all).routes.extend(routes(19));
    assert_eq!(declaration(&all), []);
    refused("subnet.s.routes", "DHCP reply", |d| {
        subnet(d).routes.extend(routes(20))
    });
}

#[test]
fn a_profile_must_be_able_to_do_what_it_says() {
    refused("profile.p.timeout", "at once", |d| {
        profile(d).timeout = Span::seconds(0)
    });
    for (cmdline, cause) in [
        ("a\nb", "line break"),
        ("coreos.inst.install_dev=/dev/sda", "wipe"),
        (&"a".repeat(limits::CMDLINE_BYTES + 1), "limit"),
    ] {
        refused("profile.p.cmdline", cause, |d| {
            profile(d).cmdline = cmdline.into()
        });
    }
    for (evidence, cause) in [(Evidence::Report, "report"), (Evidence::Config, "fetch")] {
        refused("profile.p.deployed_when", cause, |d| {
            profile(d).deployed_when = Some(evidence)
        });
    }
    refused("profile.p.config", "where", |d| {
        profile(d).config = file(ConfigKind::Other, "a")
    });
    refused("profile.p.ignition", "name", |d| {
        profile(d).config = file(ConfigKind::Ignition, "\x1b")
    });
    refused("role.r.profile", "no profile", |d| {
        d.site.roles.get_mut("r").unwrap().profile = Some(of("q"))
    });
}

#[test]
fn a_node_must_fit_the_site() {
    refused("node.n.mac", "multicast", |d| {
        spec(d).mac = of("01:00:5e:00:00:01")
    });
    for (ip, cause) in [
        ("10.1.0.1", "outside every subnet"),
        ("10.0.0.255", "broadcast"),
        ("10.0.0.1", "gateway"),
    ] {
        refused("node.n.ip", cause, |d| spec(d).ip = Some(of(ip)));
    }
    refused("node.n.rack", "not other", |d| {
        spec(d).rack = Some(of("other"))
    });
    refused("node.n.profile", "no profile", |d| {
        spec(d).profile = Some(of("q"))
    });
    for tag in ["", "a b", "a,b", "a\u{202e}", &"a".repeat(129)] {
        refused("node.n.tags", "not a tag", |d| {
            spec(d).tags.insert(tag.into())
        });
    }
    refused("node.n.tags", "limit", |d| {
        spec(d).tags.extend((0..65).map(|n| n.to_string()))
    });
}

#[test]
fn nodes_must_be_told_apart() {
    let other = |mac: &str, ip: Option<&str>| NodeSpec {
        ip: ip.map(of),
        ..NodeSpec::new(of(mac))
    };
    let (first, second) = ("52:54:00:00:00:01", "52:54:00:00:00:02");
    refused("node.o.mac", "n and o", |d| {
        d.nodes.insert(of("o"), other(first, None))
    });
    refused("node.o.ip", "n and o", |d| {
        d.nodes.insert(of("o"), other(second, Some("10.0.0.10")))
    });
    refused("node.aabbccddeeff", "as a MAC", |d| {
        d.nodes.insert(of("aabbccddeeff"), other(second, None))
    });
}

#[test]
fn a_rack_holds_a_limited_number_of_nodes() {
    let nodes = (0..limits::RACK_NODES as u32).map(|n| {
        let [a, b, c, d] = n.to_be_bytes();
        let mut spec = NodeSpec::new(Mac([2, 0, a, b, c, d]));
        spec.rack = Some(Name::fixed("r"));
        (Label::for_mac(spec.mac), spec)
    });
    refused("node", "rack r would hold 40001", |d| d.nodes.extend(nodes));
}
