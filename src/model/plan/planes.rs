//! Gives planes their addresses, and keeps their MACs and addresses unique
//! against what the file does not show: enlistments and earlier allocations.

use super::{Current, Field, Findings, some};
use crate::{Label, Name, Node, Problem, Site, Subnet, check};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::Ipv4Addr,
};

/// `after` is every node that the site will have, the file's first.
pub(super) fn settle(current: Current<'_>, site: &Site, after: &mut [Node], found: &mut Findings) {
    // These steps rely on the other rules, and would only repeat their messages.
    if !found.problems.is_empty() || after.iter().all(has_no_planes) {
        return;
    }
    let stored = current.nodes;
    for node in after.iter_mut() {
        keep(site, node);
        if let Some(before) = stored.get(node.id) {
            node.keep_addresses_of(before);
        }
    }
    clashes(after, &mut found.problems);
    absent_nics(after, found);
    allocate(current, site, after, &mut found.problems);
    let changed = after.iter().filter(|node| {
        let before = stored.get(node.id).filter(|_| node.deployment.is_some());
        before.is_some_and(|before| !fields(Some(before), Some(node)).is_empty())
    });
    let changed: Vec<_> = changed.map(|node| &node.name).collect();
    if !changed.is_empty() {
        found.warnings.push(format!(
            "the planes change for {}, deployed or deploying; a system in RAM takes them at its \
             next boot, and one on disk at its next deployment",
            some("node", &changed)
        ));
    }
}

/// Only a warning: the card may be fitted later, or the agent may lack its driver.
fn absent_nics(after: &[Node], found: &mut Findings) {
    let lacking = after.iter().filter_map(|node| {
        let absent = node.inventory.as_ref()?.lacks(node.spec.plane_macs());
        Some(format!("{} ({})", node.name, some("MAC", &absent))).filter(|_| !absent.is_empty())
    });
    let lacking: Vec<_> = lacking.collect();
    if !lacking.is_empty() {
        found.warnings.push(format!(
            "planes name NICs that are not in the inventory of {}; those planes will not \
             come up, so correct the MACs by `rackctl node show`",
            some("node", &lacking)
        ));
    }
}

fn has_no_planes(node: &Node) -> bool {
    node.spec.nic.is_empty() && node.allocated.is_empty() && node.old_ips.is_empty()
}

/// An allocation lasts while it is a host's address in the plane's subnet, so
/// neither a new pool nor a new name for the subnet moves it.
fn keep(site: &Site, node: &mut Node) {
    let before = std::mem::take(&mut node.allocated);
    for (name, _) in node.spec.nic.iter().filter(|(_, plane)| plane.ip.is_none()) {
        let usable = |ip: &&Ipv4Addr| {
            site.subnets.get(name).is_some_and(|subnet| {
                check::host_fault(subnet.cidr, **ip).is_none() && subnet.gateway != Some(**ip)
            })
        };
        let kept = before.values().find(usable);
        node.allocated.extend(kept.map(|ip| (name.clone(), *ip)));
    }
}

fn clashes(after: &[Node], problems: &mut Vec<Problem>) {
    // The file's nodes come last here, so that a problem has a line in it.
    let (mut macs, mut ips) = (HashMap::new(), HashMap::new());
    for node in after.iter().rev() {
        let seen = node.seen_macs.iter().copied().chain([node.spec.mac]);
        macs.extend(seen.map(|mac| (mac, node)));
        let kept = node.allocated.values().chain(&node.old_ips);
        ips.extend(kept.map(|ip| (*ip, node)));
    }
    for node in after.iter().rev() {
        let name = node.name.as_str();
        let mut claim = |ip, keys: &[&str]| {
            let other = *ips.entry(ip).or_insert(node);
            (other.id != node.id).then(|| {
                let path = [&["node", name], keys].concat();
                let (message, fix) = other.old_ip_refusal(ip).unwrap_or((
                    format!("duplicate address: node {} has {ip}", other.name),
                    "choose another, or change that node's".to_owned(),
                ));
                Problem::new(&path, message, fix)
            })
        };
        problems.extend(node.reserved_ip().and_then(|ip| claim(ip, &["ip"])));
        for (subnet, plane) in &node.spec.nic {
            let keys = ["nic", subnet.as_str(), "ip"];
            problems.extend(plane.ip.and_then(|ip| claim(ip, &keys)));
            for mac in plane.nics() {
                let other = *macs.entry(mac).or_insert(node);
                if other.id != node.id {
                    problems.push(Problem::new(
                        &["node", name, "nic", subnet.as_str()],
                        format!("duplicate MAC: node {} has {mac}", other.name),
                        "correct the MAC or, if both are one machine, remove that node",
                    ));
                }
            }
        }
    }
}

/// The lowest free address goes first, so `apply` gives what `plan` showed.
fn allocate(current: Current<'_>, site: &Site, after: &mut [Node], problems: &mut Vec<Problem>) {
    let taken: HashSet<_> = (after.iter().flat_map(Node::addresses))
        .chain(current.barred.racks.keys().copied())
        .collect();
    let mut pools = HashMap::new();
    let mut unserved: BTreeMap<Name, Vec<Label>> = BTreeMap::new();
    for node in after {
        for (name, plane) in &node.spec.nic {
            let settled = plane.ip.is_some() || node.allocated.contains_key(name);
            let Some(subnet) = site.subnets.get(name).filter(|_| !settled) else {
                continue;
            };
            let pool = pools.entry(name.clone()).or_insert_with(|| usable(subnet));
            match pool.find(|ip| !taken.contains(ip)) {
                Some(ip) => drop(node.allocated.insert(name.clone(), ip)),
                None => (unserved.entry(name.clone()).or_default()).push(node.name.clone()),
            }
        }
    }
    problems.extend(unserved.iter().map(|(name, nodes)| {
        let nodes = some("node", nodes);
        Problem::new(
            &["subnet", name.as_str(), "pool"],
            format!("the pool of subnet {name} has no address left for {nodes}"),
            "widen the pool, or give those planes an ip outside it",
        )
    }));
}

/// The pool, less the subnet's routers and servers.
fn usable(subnet: &Subnet) -> impl Iterator<Item = Ipv4Addr> {
    let routers = subnet.routes.iter().map(|route| &route.via);
    let servers = subnet.dns.iter().chain(&subnet.ntp).chain(&subnet.gateway);
    let skipped: HashSet<_> = routers.chain(servers).collect();
    let all = subnet.pool.iter().flat_map(|pool| pool.first..=pool.last);
    all.filter(move |ip| !skipped.contains(ip))
}

/// How a node's planes differ, for the plan.
pub(super) fn fields(before: Option<&Node>, after: Option<&Node>) -> Vec<Field> {
    let nodes = before.into_iter().chain(after);
    let names: BTreeSet<_> = nodes.flat_map(|node| node.spec.nic.keys()).collect();
    let field = |key, value: &dyn Fn(&Node) -> Option<String>| Field {
        key,
        before: before.and_then(value),
        after: after.and_then(value),
    };
    let fields = names.into_iter().flat_map(|name| {
        [
            field(format!("nic.{name}"), &|node| {
                node.spec.nic.get(name).map(ToString::to_string)
            }),
            field(format!("nic.{name}.allocated"), &|node| {
                node.allocated.get(name).map(ToString::to_string)
            }),
        ]
    });
    fields.filter(|field| field.before != field.after).collect()
}
