//! Keeps clusters' members in step with commands that change nodes.

use super::store::Tx;
use rackd_model::{Node, Site, membership};
use rackd_protocol::api::{Error, NodeView};
use std::collections::HashMap;

/// Whether a cluster has the node, or might take it.
pub(crate) fn concerns(site: &Site, node: &Node) -> bool {
    node.membership.is_some() || !site.roles_wanting(node).is_empty()
}

/// Call it once `changed` are stored or removed. It brings `views` up to date.
pub(crate) fn follow(
    tx: &mut Tx<'_>,
    site: &Site,
    changed: &[Node],
    views: &mut [NodeView],
) -> Result<(), Error> {
    if !changed.iter().any(|node| concerns(site, node)) {
        return Ok(());
    }
    let (site, moved) = reassign(tx)?;
    let moved: HashMap<_, _> = moved.iter().map(|node| (node.id, node)).collect();
    for view in views {
        if let Some(node) = moved.get(&view.id) {
            *view = NodeView::new(node, &site);
        }
    }
    Ok(())
}

/// Returns the site as it now is, and the nodes whose membership changed.
pub(crate) fn reassign(tx: &mut Tx<'_>) -> Result<(Site, Vec<Node>), Error> {
    let before = tx.site()?;
    let stored = tx.cluster_nodes(&before)?;
    let mut nodes: Vec<_> = stored.iter().map(|node| Node::clone(node)).collect();
    let mut site = before.clone();
    let problems = membership::assignment(&mut site, &mut nodes);
    if !problems.is_empty() {
        return Err(problems.into());
    }
    nodes.retain(|node| (stored.get(node.id)).is_some_and(|it| it.membership != node.membership));
    tx.put_nodes(&nodes)?;
    if site != before {
        tx.put_site(&site)?;
        tx.intent_changed();
    }
    Ok((site, nodes))
}
