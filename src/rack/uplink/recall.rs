//! Tells a restored region what it has forgotten, before its older share
//! replaces the rack's.

use super::connection::Connection;
use crate::{
    link::rack::{News, Position, RECALL, Recall, Update},
    model::Node,
    rack::Rack,
};
use anyhow::Result;
use std::collections::HashMap;

/// With the largest inventories, this many still fit into one request.
const NODES: usize = 32;

impl Rack {
    /// `None` if the region had to be told first, so that it must be asked again.
    /// `told` is the position that this connection has done so for.
    pub(super) async fn unless_ahead(
        &self,
        region: &Connection,
        have: Option<Position>,
        news: &mut News,
        told: &mut Option<Position>,
    ) -> Result<Option<Update>> {
        let update = news.update.take();
        let whole = update.as_ref().filter(|_| news.forgotten && *told != have);
        let Some((have, whole)) = have.zip(whole) else {
            return Ok(update);
        };
        let sent: HashMap<_, _> = whole.nodes.iter().map(|node| (node.id, node)).collect();
        let differing: Vec<_> = (self.ledger.view().nodes.iter())
            .filter(|node| sent.get(&node.id).is_none_or(|sent| **sent != ***node))
            .cloned()
            .collect();
        tracing::warn!(
            "the region has gone back in time; telling it of {} nodes that differ",
            differing.len()
        );
        for some in differing.chunks(NODES) {
            let nodes = some.iter().map(|node| Node::clone(node)).collect();
            region.call::<()>(RECALL, &Recall { have, nodes }).await?;
        }
        *told = Some(have);
        Ok(None)
    }
}
