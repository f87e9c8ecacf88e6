//! The site file's keys. Where a required value cannot be read, a stand-in
//! takes its place so that the rest of its table is still checked.

use super::reader::{Keys, Notes, Value};
use ipnet::Ipv4Net;
use rackd_model::{
    Arch, Blob, ConfigFile, ConfigKind, Declaration, DhcpMode, Digest, DiskHints, ImageChoice,
    Invalid, Mac, Name, NodeSpec, Profile, Role, Route, Site, Subnet, check,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    str::FromStr,
};
use toml::de::{DeTable, DeValue};

pub(super) fn declaration<'a>(root: &'a DeTable<'a>, notes: &mut Notes) -> Declaration {
    let mut keys = Keys::root(root, notes);
    let site = Site {
        domain: keys.text("domain", domain),
        ssh_keys: keys.list("ssh_keys", |key| Ok(key.trim().to_owned())),
        backup_keys: keys.list("backup_keys", |key| Ok(key.trim().to_owned())),
        subnets: section(&mut keys, "subnet", subnet).into(),
        profiles: section(&mut keys, "profile", profile),
        roles: section(&mut keys, "role", role),
        hosts: section(&mut keys, "host", super::power::host),
        services: super::services::read(&mut keys),
        clusters: section(&mut keys, "cluster", super::clusters::cluster),
        webhooks: section(&mut keys, "webhook", super::webhooks::webhook),
        members: BTreeMap::new(),
    };
    let nodes = section(&mut keys, "node", |keys, name| node(keys, name, &site));
    keys.finish();
    Declaration { site, nodes }
}

/// Reads every `[kind.NAME]`.
fn section<N: FromStr<Err = Invalid> + Ord, T>(
    root: &mut Keys,
    kind: &'static str,
    read: impl Fn(Keys, &str) -> Option<T>,
) -> BTreeMap<N, T> {
    let mut all = BTreeMap::new();
    let Some(value) = root.get(kind) else {
        return all;
    };
    let fix = format!("start each {kind} with a line like [{kind}.NAME]");
    let Some(tables) = value.get_ref().as_table() else {
        return root
            .wrong_type(&[kind], value, "a table", &fix)
            .unwrap_or(all);
    };
    let mut tables: Vec<_> = tables.iter().collect();
    tables.sort_by_key(|(name, _)| name.span().start);
    for (name, table) in tables {
        let (text, offset) = (&**name.get_ref(), name.span().start);
        let keys = root.inner(&[kind, text], table, &fix);
        let item = keys.and_then(|keys| read(keys, text));
        let name = text.parse::<N>().and_then(|name| {
            if all.contains_key(&name) {
                let message = format!("another {kind} has this name, in other letter case");
                let fix = "rename one: names are folded to lower case".to_owned();
                return Err(Invalid { message, fix });
            }
            Ok(name)
        });
        match (name, item) {
            (Ok(name), Some(item)) => drop(all.insert(name, item)),
            (name, _) => {
                root.notes.lost_subnet |= kind == "subnet";
                if let Err(invalid) = name {
                    root.notes
                        .report(&[kind, text], offset, &invalid.message, &invalid.fix);
                }
            }
        }
    }
    all
}

fn subnet(mut keys: Keys, _: &str) -> Option<Subnet> {
    let racks = match keys.get("rack") {
        Some(value) => {
            let many = value.get_ref().as_array().map(|items| &**items);
            let items = many.unwrap_or(std::slice::from_ref(value)).iter();
            let names = items.filter_map(|item| keys.parse("rack", item, str::parse));
            names.collect()
        }
        None => Vec::new(),
    };
    keys.require("cidr", "\"10.12.0.0/22\"");
    keys.require("dhcp", "\"serve\", or \"proxy\" beside another server");
    let cidr = keys.text("cidr", network);
    let dhcp = keys.word("dhcp").unwrap_or(DhcpMode::Serve);
    let default = Subnet::new(racks, cidr.unwrap_or_default(), dhcp);
    let subnet = Subnet {
        pool: keys.word("pool"),
        unknown: keys.word("unknown").unwrap_or(default.unknown),
        lease: keys.word("lease").unwrap_or(default.lease),
        secure_boot: keys.flag("secure_boot").unwrap_or(default.secure_boot),
        mtu: keys.number("mtu", "write a number without quotes, like 1500 or 9000"),
        vlan: keys.number("vlan", super::planes::VLAN_FIX),
        gateway: keys.text("gateway", address),
        dns: keys.list("dns", address),
        ntp: keys.list("ntp", address),
        routes: routes(&mut keys),
        ..default
    };
    // The site's rules cannot tell the default lease from one that was not set.
    let idle = dhcp != DhcpMode::Serve && subnet.lease == default.lease;
    if let Some(lease) = keys.peek("lease").filter(|_| idle) {
        let message = format!("lease has no effect, since dhcp = \"{dhcp}\" gives no leases");
        keys.fault(&["lease"], lease.span().start, &message, "remove it");
    }
    keys.finish();
    cidr.map(|_| subnet)
}

fn routes(subnet: &mut Keys) -> Vec<Route> {
    let fix = "write each route like { to = \"10.10.0.0/22\", via = \"10.12.0.1\" }";
    let items = subnet.items("routes").iter();
    let routes = items.filter_map(|item| {
        let mut keys = subnet.inner(&["routes"], item, fix)?;
        keys.require("to", "\"10.10.0.0/22\"");
        keys.require("via", "\"10.12.0.1\"");
        let (to, via) = (keys.text("to", network), keys.text("via", address));
        keys.finish();
        Some(Route { to: to?, via: via? })
    });
    routes.collect()
}

fn profile(mut keys: Keys, _: &str) -> Option<Profile> {
    keys.require("image", "\"NAME\", with a name from `rackctl image list`");
    let image = keys.get("image").and_then(|value| image(&mut keys, value));
    let profile = Profile {
        image: image.unwrap_or(ImageChoice::One(Name::fixed("unread"))),
        cmdline: keys.text("cmdline", text).unwrap_or_default(),
        config: config(&mut keys),
        boot: keys.word("boot"),
        disk: disk(&mut keys),
        kexec: keys.flag("kexec").unwrap_or(false),
        deployed_when: keys.word("deployed_when"),
        timeout: keys.word("timeout").unwrap_or(Profile::DEFAULT_TIMEOUT),
    };
    keys.finish();
    Some(profile)
}

fn disk(owner: &mut Keys) -> Option<DiskHints> {
    let value = owner.get("disk")?;
    let mut keys = owner.inner(
        &["disk"],
        value,
        "write it like { min_size = \"100GiB\", rotational = false }",
    )?;
    let hints = DiskHints {
        serial: keys.text("serial", text),
        wwn: keys.text("wwn", text),
        min_size: keys.word("min_size"),
        max_size: keys.word("max_size"),
        rotational: keys.flag("rotational"),
        pick: keys.word("pick"),
    };
    keys.finish();
    Some(hints)
}

fn image<'a>(keys: &mut Keys<'a, '_, '_>, value: Value<'a>) -> Option<ImageChoice> {
    let DeValue::Table(table) = value.get_ref() else {
        return keys.parse("image", value, str::parse).map(ImageChoice::One);
    };
    let mut names = BTreeMap::new();
    for (key, value) in table {
        let (name, offset) = (keys.parse("image", value, str::parse), key.span().start);
        match key.get_ref().parse::<Arch>() {
            Err(invalid) => keys.fault(&["image"], offset, &invalid.message, &invalid.fix),
            Ok(arch) if names.contains_key(&arch) => {
                let message = format!("{arch} has two images");
                keys.fault(&["image"], offset, &message, "remove one");
            }
            Ok(arch) => names.extend(name.map(|name| (arch, name))),
        }
    }
    Some(ImageChoice::PerArch(names))
}

/// The file's content and secrets are filled in when it is read.
fn config(keys: &mut Keys) -> Option<ConfigFile> {
    let mut chosen: Option<ConfigFile> = None;
    for kind in ConfigKind::ALL {
        let Some(value) = keys.get(kind.as_str()) else {
            continue;
        };
        let Some(path) = keys.parse(kind.as_str(), value, text) else {
            continue;
        };
        if let Some(first) = &chosen {
            let message = format!("the profile has both {} and {kind}", first.kind);
            let fix = "keep the one that its system reads";
            keys.fault(&[kind.as_str()], value.span().start, &message, fix);
            continue;
        }
        chosen = Some(ConfigFile {
            kind: *kind,
            path,
            content: Blob::of(&[]),
            secrets: BTreeSet::new(),
        });
    }
    chosen
}

fn role(mut keys: Keys, _: &str) -> Option<Role> {
    let role = Role {
        profile: keys.word("profile"),
        secure_boot: keys.flag("secure_boot"),
        power: super::power::power(&mut keys),
        vm: super::power::vm(&mut keys),
    };
    keys.finish();
    Some(role)
}

fn node(mut keys: Keys, name: &str, site: &Site) -> Option<NodeSpec> {
    let stand_in = || {
        let [a, b, c, d, e, ..] = Digest::of(name.as_bytes()).0;
        Mac([0xfe, a, b, c, d, e])
    };
    let mut spec = NodeSpec {
        mac: keys.word("mac").unwrap_or_else(stand_in),
        ip: keys.text("ip", address),
        nic: super::planes::planes(&mut keys),
        rack: keys.word("rack"),
        role: keys.word("role"),
        zone: keys.word("zone"),
        tags: keys.list("tags", tag).into_iter().collect(),
        profile: keys.word("profile"),
        secure_boot: keys.flag("secure_boot"),
        disk: disk(&mut keys).map(Box::new),
        protected: keys.flag("protected"),

        power: super::power::power(&mut keys).map(Box::new),
        vm: super::power::vm(&mut keys).map(Box::new),
    };
    if site.vm_keys(&spec).is_none() {
        keys.require("mac", "\"52:54:00:12:00:01\", the address of its boot NIC");
    } else {
        super::power::derive_macs(&mut spec, name, keys.peek("mac").is_some());
    }
    keys.finish();
    Some(spec)
}

pub(super) fn text(text: &str) -> Result<String, Invalid> {
    Ok(text.to_owned())
}

pub(super) fn tag(text: &str) -> Result<String, Invalid> {
    check::tag(text).map(|()| text.to_owned())
}

fn domain(text: &str) -> Result<String, Invalid> {
    Ok(text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase())
}

pub(super) fn address(text: &str) -> Result<Ipv4Addr, Invalid> {
    text.trim().parse().map_err(|_| {
        let fix = match text.parse::<Ipv4Net>() {
            Ok(with_prefix) => format!("leave out the prefix: {}", with_prefix.addr()),
            Err(_) => "write four numbers up to 255 with no leading zeros, like 10.12.0.11".into(),
        };
        Invalid::new(text, "an IPv4 address", fix)
    })
}

fn network(text: &str) -> Result<Ipv4Net, Invalid> {
    // `Ipv4Net` alone would take 010, which some programs read as octal.
    let read = || {
        let (ip, prefix) = text.trim().split_once('/')?;
        Ipv4Net::new(ip.parse().ok()?, prefix.parse().ok()?).ok()
    };
    let fix = "write an address and a prefix length, like 10.12.0.0/22";
    read().ok_or_else(|| Invalid::new(text, "an IPv4 network", fix))
}
