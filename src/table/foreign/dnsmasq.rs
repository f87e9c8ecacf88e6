//! dnsmasq's `dhcp-host` lines. Their fields come in any order, and each is
//! known by its shape.

use super::{
    Place, Source,
    collector::{Collector, Machine},
};

/// They name files that hold more hosts.
const INCLUDES: [&str; 6] = [
    "conf-file",
    "conf-dir",
    "conf-script",
    "dhcp-hostsfile",
    "dhcp-hostsdir",
    "read-ethers",
];

/// Whether the file is dnsmasq's.
pub(super) fn read(source: Source<'_>, collector: &mut Collector) -> bool {
    let lines = || (1..).zip(source.text.lines().map(option));
    if !lines().any(|(_, (key, _))| key == "dhcp-host") {
        return false;
    }
    for (line, (key, value)) in lines() {
        if key == "dhcp-host" {
            host(source.at(line), value, collector);
        } else if INCLUDES.contains(&key) {
            let what = format!("{key} {value}");
            collector.skip(source.at(line), &what, "other files are not followed");
        }
    }
    true
}

/// A comment starts at a `#` that begins a word.
fn option(line: &str) -> (&str, &str) {
    let mut marks = line.match_indices('#').map(|(at, _)| at);
    let comment = marks.find(|at| *at == 0 || line[..*at].ends_with([' ', '\t']));
    let line = &line[..comment.unwrap_or(line.len())];
    let (key, value) = line.split_once('=').unwrap_or((line, ""));
    (key.trim().trim_start_matches("--"), value.trim())
}

fn host(place: Place, value: &str, collector: &mut Collector) {
    let (mut macs, mut ip, mut name) = (Vec::new(), None, None);
    let (mut tags, mut dropped) = (Vec::new(), Vec::new());
    let fields = value.split(',').map(|field| field.trim().trim_matches('"'));
    for field in fields.filter(|field| !field.is_empty()) {
        let lower = field.to_ascii_lowercase();
        match lower.split_once(':') {
            _ if field.starts_with('[') => dropped.push("IPv6 addresses"),
            Some(("id", "*")) => {}
            Some(("id", _)) => dropped.push("the client id; a node is its MACs"),
            Some(("set" | "net", _)) => tags.push(&field[4..]),
            Some(("tag", _)) => dropped.push("tag: conditions; the entry now always holds"),
            Some(_) if field.contains('*') => {
                return collector.skip(
                    place,
                    value,
                    "a MAC with a wildcard matches more than one machine",
                );
            }
            // A hardware type may come first; 1 is Ethernet.
            Some(_) => match field.split_once('-') {
                Some(("1" | "01", mac)) => macs.push(mac),
                Some(_) => return collector.skip(place, value, "it is not Ethernet"),
                None => macs.push(field),
            },
            None if lower == "ignore" => {
                let why = "dnsmasq ignores it; use unknown = \"ignore\" or `enlist reject`";
                return collector.skip(place, value, why);
            }
            None if is_lease_time(&lower) => dropped.push("the lease time, which the subnet sets"),
            None if field.bytes().all(|c| c.is_ascii_digit() || c == b'.') => {
                ip = collector.ip(place, field);
            }
            None => name = Some(field),
        }
    }
    let Some(first) = macs.first() else {
        return collector.skip(place, value, "it has no MAC");
    };
    let Some(mac) = collector.mac(place, first) else {
        return;
    };
    let mut machine = Machine::new(place, name, mac);
    machine.row.spec.ip = ip;
    if macs.len() > 1 {
        machine.drop("further MACs, which enlisting finds again");
    }
    tags.into_iter().for_each(|tag| machine.tag(tag));
    dropped.into_iter().for_each(|what| machine.drop(what));
    collector.add(machine);
}

fn is_lease_time(field: &str) -> bool {
    let number = field
        .strip_suffix(['s', 'm', 'h', 'd', 'w'])
        .unwrap_or(field);
    field == "infinite" || (!number.is_empty() && number.bytes().all(|c| c.is_ascii_digit()))
}
