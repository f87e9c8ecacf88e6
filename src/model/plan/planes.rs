//! Gives planes their addresses, and keeps their MACs and addresses unique
//! against what the file does not show: enlistments and earlier allocations.

use super::{Change, Current, Field, Findings, Kind, changes::list, some};
use crate::{Allocator, Label, Node, Problem, Site};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Those about planes that one plan spells out; it counts the rest.
const WARNINGS: usize = 10;

/// `after` is every node that the site will have, the file's first.
pub(super) fn settle(current: Current<'_>, site: &Site, after: &mut [Node], found: &mut Findings) {
    let mut roles = site.roles.values().chain(current.site.roles.values());
    let idle = after.iter().all(has_no_planes) && roles.all(|it| it.nic.is_empty());
    // These steps rely on the other rules, and would only repeat their messages.
    if !found.problems.is_empty() || idle {
        return;
    }
    let stored = current.nodes;
    for node in after.iter_mut() {
        node.settle_planes(site);
        if let Some(before) = stored.get(node.id) {
            node.keep_addresses_of(before);
        }
    }
    clashes(after, &mut found.problems);
    let barred = current
        .barred
        .racks
        .keys()
        .chain(&current.barred.unseen)
        .copied();
    let mut allocator = Allocator::new(after.iter().flat_map(Node::addresses).chain(barred));
    after.iter_mut().for_each(|it| allocator.serve(site, it));
    found.problems.extend(allocator.shortages());
    warn(site, after, found);
    let changed = after.iter().filter(|node| {
        let before = stored.get(node.id).filter(|_| node.deployment.is_some());
        before.is_some_and(|before| before.planes(current.site).ne(node.planes(site)))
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

/// One machine's hardware must not hold up the whole site, so these are no problems.
fn warn(site: &Site, after: &[Node], found: &mut Findings) {
    let mut nodes: BTreeMap<String, Vec<&Label>> = BTreeMap::new();
    for node in after {
        for warning in node.plane_warnings(site) {
            nodes.entry(warning).or_default().push(&node.name);
        }
    }
    let rest = nodes.len().saturating_sub(WARNINGS);
    let told = nodes.iter().take(WARNINGS);
    (found.warnings).extend(told.map(|(text, nodes)| format!("{}: {text}", some("node", nodes))));
    found
        .warnings
        .extend((rest > 0).then(|| {
            format!("planes have {rest} more warnings, which `rackctl node show` prints")
        }));
}

fn has_no_planes(node: &Node) -> bool {
    let kept = node.allocated.len() + node.matched.len() + node.old_ips.len();
    node.spec.nic.is_empty() && kept == 0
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
            problems.extend(plane.fixed_ip().and_then(|ip| claim(ip, &keys)));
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

/// How a node's planes differ, for the plan.
pub(super) fn fields(before: Option<&Node>, after: Option<&Node>) -> Vec<Field> {
    let nodes = before.into_iter().chain(after);
    let names: BTreeSet<_> = nodes
        .flat_map(|it| {
            it.spec
                .nic
                .keys()
                .chain(it.allocated.keys())
                .chain(it.matched.keys())
        })
        .collect();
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
            field(format!("nic.{name}.matched"), &|node| {
                list(&node.matched.get(name)?.macs)
            }),
            field(format!("nic.{name}.allocated"), &|node| {
                node.allocated.get(name).map(ToString::to_string)
            }),
        ]
    });
    fields.filter(|field| field.before != field.after).collect()
}

/// Gives each plane of a changed role a line of its own.
pub(super) fn spell_out_roles(old: &Site, new: &Site, changes: &mut [Change]) {
    for change in changes.iter_mut().filter(|it| it.kind == Kind::Role) {
        let [old, new] = [old, new].map(|site| Some(&site.roles.get(&*change.name)?.nic));
        let names: BTreeSet<_> = old
            .into_iter()
            .chain(new)
            .flat_map(|it| it.keys())
            .collect();
        change.fields.retain(|field| field.key != "nic");
        change.fields.extend(names.into_iter().filter_map(|name| {
            let [before, after] = [old, new].map(|it| Some(it?.get(name)?.to_string()));
            let key = format!("nic.{name}");
            (before != after).then_some(Field { key, before, after })
        }));
    }
}
