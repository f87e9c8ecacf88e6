//! What a plan says about layouts: what would become of each node's real disks.

use super::{Current, DiskPlan, Findings, nodes::Changes, some};
use crate::{DiskGuard, Node, Site};
use std::collections::{BTreeMap, HashSet};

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
            disks: now.unwrap_or_else(|error| vec![format!("it cannot be met: {error}")]),
        })
    };
    let nodes = Vec::from_iter(untouched.chain(&changes.put));
    let mut idle: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in nodes.iter().filter(|_| !site.layouts.is_empty()) {
        for warning in DiskGuard::new(site, node, None).idle_hints(node.disks()) {
            idle.entry(warning).or_default().push(&node.name);
        }
    }
    for (warning, mut names) in idle {
        names.sort();
        (found.warnings).push(format!("{warning} of {}", some("node", &names)));
    }
    let mut plans: Vec<_> = nodes.into_iter().filter_map(show).collect();
    plans.sort_by(|a, b| a.node.cmp(&b.node));
    plans
}
