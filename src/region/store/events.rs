//! The record of what happened, written in the transaction that made it happen.

use super::{Tx, encode, integer};
use crate::{
    api::{Error, Event, EventFilter, Page, Paging},
    model::{Name, Node},
};

/// About 250 MB, and years of a busy site.
const KEPT: u64 = 1_000_000;

impl Tx<'_> {
    pub fn event(&mut self, kind: &str, rack: Option<&Name>, message: String) -> Result<(), Error> {
        self.record(kind, None, rack, message)
    }

    pub fn node_event(&mut self, kind: &str, node: &Node, message: String) -> Result<(), Error> {
        self.record(kind, Some(node), node.rack.as_ref(), message)
    }

    fn record(
        &mut self,
        kind: &str,
        node: Option<&Node>,
        rack: Option<&Name>,
        message: String,
    ) -> Result<(), Error> {
        if self.is_audited(kind) {
            self.audit(kind, node, rack, message.clone())?;
        }
        self.counters.last_event += 1;
        let event = Event {
            id: self.counters.last_event,
            time: self.now,
            kind: kind.to_owned(),
            node: node.map(|node| node.name.clone()),
            rack: rack.cloned(),
            actor: self.actor.clone(),
            message,
        };
        let node = node.map(|node| node.id.to_string());
        self.run(
            "INSERT INTO events VALUES ($1, $2, $3)",
            (integer(event.id), node, encode(&event)?),
        )?;
        self.run(
            "DELETE FROM events WHERE id = $1",
            [integer(event.id.saturating_sub(KEPT))],
        )
    }

    pub fn events(&self, paging: &Paging, filter: &EventFilter) -> Result<Page<Event>, Error> {
        let node = filter
            .node
            .as_deref()
            .map(|text| self.find_node(text))
            .transpose()?;
        // Two conditions that take the same parameter, each fit for an index.
        let (whose, node) = match node {
            Some(node) => ("node = $1", node.id.to_string()),
            None => ("$1 = ''", String::new()),
        };
        let after = match (&paging.cursor, filter.last) {
            (Some(cursor), _) => cursor
                .parse()
                .map_err(|_| Error::invalid("the cursor is not an event's id"))?,
            (None, Some(last)) => {
                let sql = format!(
                    "SELECT body FROM events WHERE {whose} ORDER BY id DESC LIMIT 1 OFFSET $2"
                );
                self.bodies::<Event>(&sql, (&node, last))?
                    .pop()
                    .map_or(0, |event| event.id)
            }
            (None, None) => 0,
        };
        let limit = paging.limit()?;
        let sql = format!("SELECT body FROM events WHERE {whose} AND id > $2 ORDER BY id LIMIT $3");
        let mut items: Vec<Event> =
            self.bodies(&sql, (&node, integer(after), integer(limit as u64 + 1)))?;
        let next = (items.len() > limit).then(|| items[limit - 1].id.to_string());
        items.truncate(limit);
        Ok(Page { items, next })
    }

    pub fn last_event(&self) -> u64 {
        self.counters.last_event
    }
}
