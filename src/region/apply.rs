//! Plans a change to the site, and stores its outcome.

use super::{
    still_boots,
    store::{Tx, tables, whole_word},
    webhooks,
};
use itertools::Itertools;
use rackd_model::{
    ApiParts, Declaration, Name, Node, Nodes, Problem, ShimLevels, Site,
    plan::{self, Current, Options, Outcome, Plan},
};
use rackd_protocol::api::{Apply, Error, LiveSite};
use rackd_storage::Blobs;
use std::{
    collections::{BTreeSet, HashMap},
    net::Ipv4Addr,
};

const API_PARTS: &str = "api-parts";

pub(crate) fn api_parts(tx: &Tx<'_>) -> Result<ApiParts, Error> {
    Ok(tx.get(tables::API_PARTS, API_PARTS)?.unwrap_or_default())
}

pub(crate) fn live(tx: &Tx<'_>) -> Result<LiveSite, Error> {
    let all = tx.all_nodes()?;
    let accepted = all.iter().filter(|node| node.is_accepted());
    let nodes = accepted
        .map(|node| (node.name.clone(), node.spec.clone()))
        .collect();
    Ok(LiveSite {
        revision: tx.intent_revision(),
        api_parts: api_parts(tx)?,
        declaration: Declaration {
            site: Site {
                members: Default::default(),
                ..tx.site()?
            },
            nodes,
        },
    })
}

pub(crate) fn plan(tx: &Tx<'_>, blobs: &Blobs, request: &Apply) -> Result<Outcome, Error> {
    let revision = tx.intent_revision();
    if let Some(reviewed) = request.if_revision.filter(|reviewed| *reviewed != revision) {
        return Err(Error::conflict(format!(
            "the site is at revision {revision}, not {reviewed}, so nothing was changed; plan again"
        )));
    }
    let (prune, take_over) = (request.prune, request.take_over);
    outcome(tx, blobs, None, |current| {
        plan::make(current, &request.declaration, Options { prune, take_over })
    })
}

/// Those of the nodes that matter to one change.
pub(crate) struct Excerpt {
    nodes: Nodes,
    /// They include all that a cluster has or might take.
    for_clusters: bool,
    /// The addresses of the others, if one is to be given out.
    unseen: Vec<Ipv4Addr>,
}

impl Excerpt {
    /// `nodes`, and those of the clusters of each of `clustered`. `site` is as it is to be,
    /// and so is `new`.
    pub(crate) fn around(
        tx: &Tx<'_>,
        mut nodes: Nodes,
        clustered: &[&Site],
        (site, new): (&Site, Option<&Node>),
    ) -> Result<Self, Error> {
        for site in clustered.iter().dedup_by(|a, b| a.clusters == b.clusters) {
            (tx.cluster_nodes(site)?.iter()).for_each(|it| nodes.insert(it.clone()));
        }
        // The plan says if no node has a step's role.
        let roles = site.steps.values().flat_map(|it| &it.roles);
        for role in roles.filter(|it| !site.roles.contains_key(*it)).unique() {
            (tx.two_nodes_of(role)?.into_iter()).for_each(|it| nodes.insert(it));
        }
        // The plan gives an address to any node that lacks one, or has one that no longer fits.
        let awaits = |node: &Node| {
            let mut node = node.clone();
            node.settle_planes(site);
            !node.awaiting_addresses(site).is_empty()
        };
        let mut unseen = Vec::new();
        if new.is_some_and(awaits) || nodes.iter().any(|it| awaits(it)) {
            unseen = tx.addresses()?;
            unseen.retain(|ip| nodes.by_ip(*ip).is_none());
        }
        Ok(Self {
            nodes,
            for_clusters: !clustered.is_empty(),
            unseen,
        })
    }
}

/// What `make` makes of the region as it is. With `some`, it is shown only those nodes.
pub(crate) fn outcome(
    tx: &Tx<'_>,
    blobs: &Blobs,
    some: Option<Excerpt>,
    make: impl FnOnce(Current<'_>) -> Result<Outcome, Vec<Problem>>,
) -> Result<Outcome, Error> {
    let names = |keys: Vec<String>| -> BTreeSet<Name> {
        keys.iter().filter_map(|key| key.parse().ok()).collect()
    };
    let mut barred = super::vacated::barred(tx)?;
    let (nodes, has_cluster_nodes) = match some {
        Some(some) => {
            barred.unseen = some.unseen;
            (some.nodes, some.for_clusters)
        }
        None => (tx.all_nodes()?, true),
    };
    let (site, nodes, images) = (&tx.site()?, &nodes, &tx.images()?);
    let mut outcome = make(Current {
        revision: tx.intent_revision(),
        site,
        api_parts: &api_parts(tx)?,
        nodes,
        has_cluster_nodes,
        images,
        shims: &ShimLevels::read(images, |sha256| blobs.map(sha256)),
        secrets: &names(tx.keys(tables::SECRETS)?),
        racks: &names(tx.keys(tables::RACKS)?),
        barred: &barred,
    })?;
    let put: HashMap<_, _> = outcome.put.iter().map(|node| (node.id, node)).collect();
    let pairs = (nodes.iter()).map(|it| (&**it, put.get(&it.id).copied().unwrap_or(it)));
    still_boots::check((site, &outcome.site), pairs)?;
    (outcome.plan.warnings).extend(webhooks::warnings(tx, &outcome.site)?);
    Ok(outcome)
}

/// Returns the plan that was carried out, with the revision that it led to.
pub(crate) fn apply(tx: &mut Tx<'_>, blobs: &Blobs, request: &Apply) -> Result<Plan, Error> {
    let outcome = plan(tx, blobs, request)?;
    store(tx, blobs, outcome, |tx, plan| {
        tx.tell_moves()?;
        let message = format!("revision {}: {}", plan.revision, plan.summary());
        Ok(tx.event("site.applied", None, message)?)
    })
}

/// `tell` makes the event, unless nothing changes.
pub(crate) fn store(
    tx: &mut Tx<'_>,
    blobs: &Blobs,
    outcome: Outcome,
    tell: impl FnOnce(&mut Tx<'_>, &Plan) -> Result<(), Error>,
) -> Result<Plan, Error> {
    let (mut plan, site, put, remove) = (outcome.plan, outcome.site, outcome.put, outcome.remove);
    for (owner, file) in site.files() {
        for (path, content) in [(&file.path, &file.content)]
            .into_iter()
            .chain(&file.includes)
        {
            if !tx.has_file(blobs, *content)? {
                let message = format!("upload {path} of {owner} to /v1/blobs first");
                return Err(Error::invalid(message));
            }
        }
    }
    let old = tx.site()?;
    let site_changed = site != old;
    if outcome.api_parts != api_parts(tx)? {
        tx.put(tables::API_PARTS, API_PARTS, &outcome.api_parts)?;
    } else if !site_changed && put.is_empty() && remove.is_empty() {
        return Ok(plan);
    }
    if site_changed {
        tx.put_site(&site)?;
        webhooks::follow(tx, &site)?;
    }
    super::recovery::follow(tx, &put, &remove)?;
    tx.remove_nodes(&remove)?;
    tx.put_nodes(&put)?;
    follow_layouts(tx, &old, &site)?;
    if !put.is_empty() {
        tx.check_node_limits()?;
    }
    tx.intent_changed();
    plan.revision = tx.intent_revision();
    tell(tx, &plan)?;
    Ok(plan)
}

/// What a layout has come to keep since a node was installed stays kept if the site drops it.
fn follow_layouts(tx: &mut Tx<'_>, old: &Site, site: &Site) -> Result<(), Error> {
    let all = old.layouts.keys().chain(site.layouts.keys());
    let changed = all.filter(|name| old.layouts.get(*name) != site.layouts.get(*name));
    let names = BTreeSet::from_iter(changed.map(whole_word));
    if names.is_empty() {
        return Ok(());
    }
    let follow = |before: &Node| {
        let mut node = before.clone();
        // A rack that was away may have deployed it with an earlier form of the old one.
        node.follow_layouts(old);
        node.follow_layouts(site);
        (node != *before).then_some(node)
    };
    let changed = Vec::from_iter(tx.nodes_mentioning(&names)?.iter().filter_map(follow));
    Ok(tx.put_nodes(&changed)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;
    use rackd_model::{Layout, Time};
    use serde_json::json;

    #[test]
    fn a_removed_layout_still_keeps_what_it_came_to_keep_while_a_rack_was_away() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let [earlier, last]: [Layout; 2] = [json!([]), json!([{ "rotational": true }])]
            .map(|keep| serde_json::from_value(json!({ "root": {}, "keep": keep })).unwrap());
        let (name, mut old) = (Name::fixed("mirror"), Site::default());
        old.layouts.insert(name.clone(), last.clone());
        let mut node = crate::test_node("n1", 1, |_| ());
        node.granted_layouts.insert(name.clone(), earlier);
        let remove = |tx: &mut Tx<'_>| {
            tx.put_nodes(std::slice::from_ref(&node))?;
            follow_layouts(tx, &old, &Site::default())?;
            Ok::<_, Error>(tx.node(node.id)?.unwrap())
        };
        let (node, _) = store.transact("test", Time::now(), remove).unwrap();
        assert_eq!(node.granted_layouts[&name], last);
    }
}
