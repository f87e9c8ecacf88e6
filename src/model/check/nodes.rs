//! The rules for one node, and for a set of them.

use super::{Table, host_fault, is_one_line, profiles};
use crate::{Label, Mac, Name, NodeSpec, Problem, Site, limits};
use std::{
    collections::{BTreeMap, HashMap},
    net::Ipv4Addr,
};

/// Room for a `key=value` pair of two names.
const TAG_BYTES: usize = 128;
/// Subnets that a fix names before the list stops being a help.
const LISTED: usize = 4;

/// Every mistake in one node that can be seen without knowing the others.
pub fn node(site: &Site, name: &Label, spec: &NodeSpec) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut table = Table {
        kind: "node",
        name: name.as_str(),
        problems: &mut problems,
    };
    if name.as_str().parse::<Mac>().is_ok() {
        let message = format!("commands would read the name {name} as a MAC address");
        table.fault(&[], message, format!("add a prefix, like node-{name}"));
    }
    if !spec.mac.is_unicast() {
        let message = format!(
            "no NIC has the address {}: it is zero or multicast",
            spec.mac
        );
        let fix = "use the boot NIC's own address, whose first pair of digits is even";
        table.fault(&["mac"], message, fix);
    }
    if let Some(ip) = spec.ip {
        address(site, ip, spec.rack.as_ref(), &mut table);
    }
    super::planes::check(site, spec, &mut table);
    super::reservations::node(site, name, spec, &mut table);
    profiles::reference(site, spec.profile.as_ref(), &mut table);
    super::layouts::keys(site, spec.disk.as_deref(), spec.layout.as_ref(), &mut table);
    super::power::node(site, spec, &mut table);
    super::clusters::node(site, spec, &mut table);
    let (cmdline, description) = (spec.cmdline.as_deref(), spec.description.as_deref());
    super::vars::check(cmdline, &spec.vars, description, &mut table);
    if spec.tags.len() > limits::TAGS {
        let (count, limit) = (spec.tags.len(), limits::TAGS);
        let message = format!("it has {count} tags, and the limit is {limit}");
        table.fault(&["tags"], message, "remove some");
    } else {
        for invalid in spec.tags.iter().filter_map(|text| tag(text).err()) {
            table.fault(&["tags"], invalid.message, invalid.fix);
        }
    }
    problems
}

/// Spaces and commas separate tags on a command line and in a table.
pub fn tag(text: &str) -> Result<(), Problem> {
    let separator = |c: char| c.is_whitespace() || c == ',';
    if (1..=TAG_BYTES).contains(&text.len()) && is_one_line(text) && !text.contains(separator) {
        return Ok(());
    }
    let fix = format!("use 1 to {TAG_BYTES} bytes of text with no space or comma, like stage=prod");
    Err(Problem::invalid(text, "a tag", fix))
}

fn address(site: &Site, ip: Ipv4Addr, rack: Option<&Name>, table: &mut Table) {
    let Some((name, subnet)) = site.subnet_of(ip) else {
        let mut fix = "add a [subnet] that holds it to the site file".to_owned();
        if (1..=LISTED).contains(&site.subnets.len()) {
            let known = site.subnets.values().map(|subnet| subnet.cidr.to_string());
            let known = known.collect::<Vec<_>>().join(" or ");
            fix = format!("use an address in {known}, or {fix}");
        }
        return table.fault(&["ip"], format!("{ip} is outside every subnet"), fix);
    };
    if let Some((message, fix)) = host_fault(subnet.cidr, ip) {
        table.fault(&["ip"], message, fix);
    } else if subnet.gateway == Some(ip) {
        let message = format!("{ip} is the gateway of subnet {name}");
        table.fault(&["ip"], message, "give the node another address");
    }
    if let (Some(rack), Some(serving)) = (rack, subnet.racks.first())
        && !subnet.racks.contains(rack)
    {
        let message = format!("{ip} is in subnet {name}, which rack {serving} serves, not {rack}");
        let fix = "leave the node's rack out, since its address tells it";
        table.fault(&["rack"], message, fix);
    }
}

/// The MACs and addresses that two declared nodes share.
pub(crate) fn duplicates(nodes: &BTreeMap<Label, NodeSpec>) -> Vec<Problem> {
    let mut problems = super::planes::duplicates(nodes);
    let (mut macs, mut ips, mut tpms) = (HashMap::new(), HashMap::new(), HashMap::new());
    for (name, spec) in nodes {
        let first = *macs.entry(spec.mac).or_insert(name);
        if first != name {
            problems.push(Problem::new(
                &["node", name.as_str(), "mac"],
                format!("duplicate MAC: {first} and {name} both have {}", spec.mac),
                "correct one of them, or remove the node that is listed twice",
            ));
        }
        let first = spec
            .tpm
            .map_or(name, |key| *tpms.entry(key).or_insert(name));
        if first != name {
            problems.push(Problem::new(
                &["node", name.as_str(), "tpm"],
                format!("duplicate TPM: {first} and {name} have the same key"),
                "give each node the key of its own TPM",
            ));
        }
        let Some(ip) = spec.ip else { continue };
        let first = *ips.entry(ip).or_insert(name);
        if first != name {
            problems.push(Problem::new(
                &["node", name.as_str(), "ip"],
                format!("duplicate address: {first} and {name} both have {ip}"),
                "give each node an address of its own",
            ));
        }
    }
    problems
}

/// The limits that a set of nodes passes, given each one's rack.
pub(crate) fn overfull<'a>(racks: impl Iterator<Item = Option<&'a Name>>) -> Vec<Problem> {
    let mut counts = BTreeMap::new();
    racks.for_each(|rack| *counts.entry(rack).or_insert(0) += 1);
    let region = ("the region".to_owned(), counts.values().sum());
    let racks = counts
        .into_iter()
        .filter_map(|(rack, count)| Some(((format!("rack {}", rack?), count), limits::RACK_NODES)));
    racks
        .chain([(region, limits::REGION_NODES)])
        .filter(|((_, count), limit)| count > limit)
        .map(|((holder, count), limit): ((String, usize), usize)| {
            let message = format!("{holder} would hold {count} nodes, and the limit is {limit}");
            Problem::new(&["node"], message, "remove nodes, or move some elsewhere")
        })
        .collect()
}
