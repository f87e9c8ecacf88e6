//! What a plan says about power and VMs.

use super::{Current, Findings, nodes::Changes, some};
use crate::{Label, Name, Node, Origin, Problem, Site};
use std::collections::BTreeMap;

pub(super) fn check(current: Current<'_>, site: &Site, changes: &Changes, found: &mut Findings) {
    let mut lacking: BTreeMap<Name, Vec<&Label>> = BTreeMap::new();
    let mut hostless: BTreeMap<Name, Vec<&Label>> = BTreeMap::new();
    let mut left = Vec::new();
    let host = |site: &Site, node: &Node| site.vm_keys(&node.spec)?.host;
    let changes_project = |name: &Name| {
        let both = current.site.hosts.get(name).zip(site.hosts.get(name));
        both.is_some_and(|(old, new)| old.project != new.project)
    };
    for node in changes.laid_over(current) {
        let secret = site.named_power_secret(&node.spec);
        if let Some(secret) = secret.filter(|name| !current.secrets.contains(name)) {
            lacking.entry(secret).or_default().push(&node.name);
        }
        let now = host(site, node);
        let before = current.nodes.get(node.id);
        match before.and_then(|before| host(current.site, before)) {
            Some(was) if Some(&was) != now.as_ref() || changes_project(&was) => {
                left.push(&node.name)
            }
            // The file's own nodes have been told that there is no such host.
            Some(was) if !site.hosts.contains_key(&was) && node.origin != Origin::File => {
                hostless.entry(was).or_default().push(&node.name);
            }
            _ => {}
        }
    }
    let removed = changes
        .remove
        .iter()
        .filter_map(|id| current.nodes.get(*id));
    let removed = removed.filter(|node| host(current.site, node).is_some());
    left.extend(removed.map(|node| &node.name));

    for (secret, nodes) in lacking {
        found.warnings.push(format!(
            "{} cannot be powered until secret {secret} exists; run `rackctl secret set {secret}`",
            some("node", &nodes)
        ));
    }
    for (host, nodes) in hostless {
        found.problems.push(Problem::new(
            &["host", host.as_str()],
            format!("host {host} is still needed by {}", some("node", &nodes)),
            "keep the host, or first decompose and delete those nodes",
        ));
    }
    if !left.is_empty() {
        found.warnings.push(format!(
            "a VM that was composed for {} would stay on its host, out of rackd's reach; \
             run `rackctl node decompose` first",
            some("node", &left)
        ));
    }
}
