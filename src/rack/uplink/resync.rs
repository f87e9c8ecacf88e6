//! Tells a restored region what it has forgotten, before its older replica
//! replaces the rack's.

use super::{Replicator, Transport};
use anyhow::Result;
use rackd_model::Node;
use rackd_protocol::link::rack::{News, Position, RESYNC, Resync, Update};
use std::collections::HashMap;

/// With the largest inventories, this many still fit into one request.
const NODES: usize = 32;

impl Replicator {
    /// `None` if the region had to be told first, so that it must be asked again.
    /// `told` is the position that this connection has done so for.
    pub(super) async fn unless_ahead(
        &self,
        region: &impl Transport,
        have: Option<Position>,
        news: &mut News,
        told: &mut Option<Position>,
    ) -> Result<Option<Update>> {
        let update = news.update.take();
        let whole = update.as_ref().filter(|_| news.forgotten && *told != have);
        let Some((have, whole)) = have.zip(whole) else {
            return Ok(update);
        };
        tracing::warn!("the region has gone back in time; telling it what differs");
        for resync in self.resyncs(have, whole).await? {
            region.call::<()>(RESYNC, &resync).await?;
        }
        *told = Some(have);
        Ok(None)
    }

    /// The first makes way for the nodes in the others.
    async fn resyncs(
        &self,
        have: Position,
        whole: &Update,
    ) -> Result<impl Iterator<Item = Resync> + use<>> {
        let revoked = self.ledger.revoked().await?;
        let ours = &self.ledger.view().nodes;
        let is_displaced = |sent: &&Node| {
            let holders = sent.addresses().filter_map(|ip| ours.by_ip(ip));
            let mut heirs = holders.chain(ours.by_name(sent.name.as_str()));
            // One that is in service here makes way by getting its new name and address.
            ours.get(sent.id).is_none_or(|it| !it.in_service())
                && heirs
                    .any(|it| it.in_use().is_some() && it.macs().all(|mac| mac != sent.spec.mac))
        };
        let displaced = whole.nodes.iter().filter(is_displaced);
        let first = Resync {
            have,
            nodes: Vec::new(),
            displaced: displaced.map(|it| it.id).collect(),
            revoked,
        };
        let sent: HashMap<_, _> = whole.nodes.iter().map(|node| (node.id, node)).collect();
        let mut differing: Vec<_> = (ours.iter())
            .filter(|node| sent.get(&node.id).is_none_or(|sent| **sent != ***node))
            .cloned()
            .collect();
        let has_moved = |node: &Node| {
            let sent = sent.get(&node.id);
            sent.is_some_and(|it| (&it.name, it.spec.ip) != (&node.name, node.spec.ip))
        };
        differing.sort_by_key(|node| (!has_moved(node), !sent.contains_key(&node.id), node.id));
        let rest = (0..differing.len())
            .step_by(NODES)
            .map(move |start| Resync {
                have,
                nodes: (differing.iter().skip(start).take(NODES))
                    .map(|it| Node::clone(it))
                    .collect(),
                displaced: Vec::new(),
                revoked: Vec::new(),
            });
        Ok(std::iter::once(first).chain(rest))
    }
}
