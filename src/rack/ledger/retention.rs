//! What the rack keeps of its old replica when an update arrives.

use rackd_model::{Handover, Id, Image, Name, Node, Secret, View};
use rackd_protocol::link::rack::{Catalog, Update};
use std::collections::{BTreeMap, HashMap, HashSet};

/// What the rack's nodes need after an update, if that is a change.
pub(crate) fn secrets_after(view: &View, update: &Update) -> Option<BTreeMap<Name, Secret>> {
    let mut secrets = update.secrets.clone();
    if update.catalog.is_none() && !view.secrets.is_empty() {
        let sent = update.nodes.iter().map(|node| node.id);
        let changed: HashSet<Id> = sent.chain(update.removed.iter().copied()).collect();
        let unchanged = view.nodes.iter().filter(|node| !changed.contains(&node.id));
        let mut doubted: HashSet<_> = view
            .secrets
            .keys()
            .filter(|it| !secrets.contains_key(*it))
            .collect();
        // Most secrets serve many nodes, so this ends after a few.
        for node in unchanged {
            if doubted.is_empty() {
                break;
            }
            let for_power = view.site.power_secrets(node, &view.rack);
            for name in node.secrets(&view.site).cloned().chain(for_power) {
                if let Some(name) = doubted.take(&name) {
                    secrets.insert(name.clone(), view.secrets[name].clone());
                }
            }
        }
    }
    (secrets != view.secrets).then_some(secrets)
}

pub(crate) fn replaced_after(
    view: &View,
    update: &Update,
    is_whole: impl Fn(&Image) -> bool,
) -> BTreeMap<Name, Image> {
    let mut replaced = view.replaced.clone();
    if let Some(catalog) = &update.catalog {
        let outgoing = |old: &&Image| {
            old.is_basic() && catalog.images.get(&old.name) != Some(old) && is_whole(old)
        };
        for old in view.images.values().filter(outgoing) {
            replaced.insert(old.name.clone(), old.clone());
        }
        replaced.retain(|name, _| catalog.images.contains_key(name));
    }
    replaced
}

/// Those of a catalog that the rack has not `seen`, and whose leases are not its own.
pub(crate) fn handovers_after(seen: &[Handover], catalog: &Catalog, rack: &Name) -> Vec<Handover> {
    let seen: HashSet<_> = seen.iter().collect();
    let all = catalog.handovers.iter();
    let new = all.filter(|it| it.from.as_ref() != Some(rack) && !seen.contains(it));
    new.cloned().collect()
}

/// The nodes whose grants an update takes back, each with its job stopped.
pub(super) fn withdrawn(view: &View, update: &Update) -> Vec<Node> {
    let grant = |node: &Node| node.grant.as_ref().map(|it| it.id);
    let sent = update.nodes.iter().map(|node| (node.id, grant(node)));
    let gone = update.removed.iter().map(|id| (*id, None));
    let told: HashMap<Id, Option<Id>> = gone.chain(sent).collect();
    let stopped = |node: &Node| {
        let now = told
            .get(&node.id)
            .copied()
            .or(update.whole.then_some(None))?;
        let mut node = (node.grant.is_some() && now != grant(node)).then(|| node.clone())?;
        node.abort().is_ok().then_some(node)
    };
    view.nodes.busy().filter_map(|node| stopped(node)).collect()
}
