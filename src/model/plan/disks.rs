//! What a plan says about layouts: what would become of each node's real disks.

use super::{Current, DiskPlan, Findings, nodes::Changes, some};
use crate::{DiskGuard, Node, Site};
use std::collections::{BTreeMap, BTreeSet, HashSet};

const UNMET: &str = "it cannot be met";

/// For the nodes whose next deployment this changes. `fit` refuses what cannot be met,
/// but says nothing of nodes in service.
pub(super) fn show(
    current: Current<'_>,
    site: &Site,
    changes: &Changes,
    found: &mut Findings,
) -> Vec<DiskPlan> {
    for (name, layout) in &site.layouts {
        for secret in layout.secrets().filter(|it| !current.secrets.contains(*it)) {
            found.warnings.push(format!(
                "layout {name} cannot be deployed until secret {secret} exists; \
                 run `rackctl secret set {secret}`"
            ));
        }
    }
    let put = changes.put.iter().map(|node| node.id);
    let touched: HashSet<_> = put.chain(changes.remove.iter().copied()).collect();
    let stored = current.nodes.iter().map(|node| &**node);
    let untouched = stored.filter(|node| !touched.contains(&node.id));
    let show = |node: &Node| {
        let (layout, now) = node.disk_plan(site, current.images)?;
        let before = current.nodes.get(node.id)?;
        let before = before.disk_plan(current.site, current.images);
        before.is_none_or(|(_, it)| it != now).then(|| DiskPlan {
            node: node.name.clone(),
            layout: layout.clone(),
            disks: now.unwrap_or_else(|error| vec![format!("{UNMET}: {error}")]),
        })
    };
    let nodes = Vec::from_iter(untouched.chain(&changes.put));
    let mut idle: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in nodes.iter().filter(|_| !site.layouts.is_empty()) {
        for warning in DiskGuard::new(site, node, None).warnings(node.disks()) {
            idle.entry(warning).or_default().push(&node.name);
        }
    }
    for node in &nodes {
        let Some(before) = current.nodes.get(node.id) else {
            continue;
        };
        for warning in losses(current, before, Some((site, node))) {
            idle.entry(warning).or_default().push(&node.name);
        }
    }
    for node in changes
        .remove
        .iter()
        .filter_map(|id| current.nodes.get(*id))
    {
        for warning in losses(current, node, None) {
            idle.entry(warning).or_default().push(&node.name);
        }
    }
    for (warning, mut names) in idle {
        names.sort();
        (found.warnings).push(format!("{warning} of {}", some("node", &names)));
    }
    let mut plans: Vec<_> = nodes.into_iter().filter_map(show).collect();
    plans.sort_by(|a, b| a.node.cmp(&b.node));
    let unmet = plans
        .iter()
        .filter(|it| it.disks.iter().any(|it| it.starts_with(UNMET)));
    let unmet = Vec::from_iter(unmet.map(|it| &it.node));
    if !unmet.is_empty() {
        let nodes = some("node", &unmet);
        (found.warnings).push(format!(
            "{nodes} could not be deployed again with this layout"
        ));
    }
    plans
}

/// A line for each guard that a disk loses. A node that is removed has no `after`.
fn losses(current: Current<'_>, before: &Node, after: Option<(&Site, &Node)>) -> BTreeSet<String> {
    let was = DiskGuard::new(current.site, before, None);
    let now = after.map(|(site, node)| DiskGuard::new(site, node, None));
    let unkept =
        (before.disks().iter()).filter(|disk| now.iter().all(|it| it.keeps(disk).is_none()));
    let lost = unkept.filter_map(|disk| was.keeps(disk));
    lost.map(|why| format!("what was {why} is no longer kept, and could be written, on the disks"))
        .collect()
}
