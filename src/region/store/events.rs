//! The record of what happened, written in the transaction that made it happen.

use super::{Error, Tx, encode, integer};
use rackd_model::{Id, Name, Node, STATE_EVENT, Webhook};
use rackd_protocol::api::{Event, EventFilter, Page, Paging};

/// About 250 MB, and years of a busy site.
const KEPT: u64 = 1_000_000;

impl Tx<'_> {
    pub(crate) fn event(
        &mut self,
        kind: &str,
        rack: Option<&Name>,
        message: String,
    ) -> Result<(), Error> {
        self.record(kind, None, rack, message)
    }

    pub(crate) fn node_event(
        &mut self,
        kind: &str,
        node: &Node,
        message: String,
    ) -> Result<(), Error> {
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
        let mut event = self.draft(kind, node, rack, message);
        if let Some(moved) = node.and_then(|node| self.moves.remove(&node.id)) {
            (event.from, event.to) = (moved.from, moved.to);
        }
        self.append(node.map(|node| node.id), event)
    }

    /// An event that has no id yet.
    pub(super) fn draft(
        &self,
        kind: &str,
        node: Option<&Node>,
        rack: Option<&Name>,
        message: String,
    ) -> Event {
        debug_assert!(
            cfg!(test) || Webhook::knows(kind),
            "add {kind} to the kinds in model/webhook.rs"
        );
        Event {
            id: 0,
            time: self.now,
            kind: kind.to_owned(),
            node: node.map(|node| node.name.clone()),
            rack: rack.cloned(),
            actor: self.actor.clone(),
            message,
            mac: node.map(|node| node.spec.mac),
            from: None,
            to: None,
        }
    }

    pub(super) fn append(&mut self, node: Option<Id>, mut event: Event) -> Result<(), Error> {
        self.counters.last_event += 1;
        event.id = self.counters.last_event;
        let node = node.map(|id| id.to_string());
        let row = (integer(event.id), node, encode(&event)?);
        self.run("INSERT INTO events VALUES ($1, $2, $3)", row)?;
        let oldest = integer(event.id.saturating_sub(KEPT));
        self.run("DELETE FROM events WHERE id = $1", [oldest])
    }

    pub(crate) fn events(
        &self,
        paging: &Paging,
        filter: &EventFilter,
    ) -> Result<Page<Event>, Error> {
        let node = self.event_node(filter)?;
        let after = match (&paging.cursor, filter.last) {
            (Some(cursor), _) => cursor.parse().map_err(|_| Error::BadCursor("an event"))?,
            (None, Some(last)) => self.before_last_events(node, filter, last)?,
            (None, None) => 0,
        };
        let limit = paging.limit()?;
        let items = self.events_after(node, filter, after, limit + 1)?;
        Ok(Page::first(items, limit, |event| event.id.to_string()))
    }

    /// The node that a filter names. It fails if there is no such node, or kind.
    pub(crate) fn event_node(&self, filter: &EventFilter) -> Result<Option<Id>, Error> {
        if let Some(kind) = &filter.kind
            && let Some(meant) = Webhook::meant(kind.as_str())
        {
            let kind = kind.clone();
            return Err(Error::NoSuchEventKind { kind, meant });
        }
        let found = filter.node.as_deref().map(|text| self.find_node(text));
        Ok(found.transpose()?.map(|node| node.id))
    }

    pub(crate) fn events_after(
        &self,
        node: Option<Id>,
        filter: &EventFilter,
        after: u64,
        most: usize,
    ) -> Result<Vec<Event>, Error> {
        let mut found = Vec::new();
        self.scan_events(node, filter, after, "ASC", &mut |event| {
            found.push(event);
            found.len() < most
        })?;
        Ok(found)
    }

    /// A cursor after which just `count` events match, if there are so many.
    pub(crate) fn before_last_events(
        &self,
        node: Option<Id>,
        filter: &EventFilter,
        mut count: u32,
    ) -> Result<u64, Error> {
        let mut cursor = self.last_event();
        if count > 0 {
            self.scan_events(node, filter, 0, "DESC", &mut |event| {
                (cursor, count) = (event.id - 1, count - 1);
                count > 0
            })?;
        }
        Ok(cursor)
    }

    fn scan_events(
        &self,
        node: Option<Id>,
        filter: &EventFilter,
        after: u64,
        order: &str,
        visit: &mut dyn FnMut(Event) -> bool,
    ) -> Result<(), Error> {
        // Two conditions that take the same parameter, each fit for an index.
        let (whose, node) = match node {
            Some(id) => ("node = $1", id.to_string()),
            None => ("$1 = ''", String::new()),
        };
        // These spare decoding most of the others. A name's only wildcard is `_`,
        // which matches itself too.
        let like = |key: &str, start: &Option<Name>| match start {
            Some(start) => format!("%\"{key}\":\"{start}%"),
            None => "%".to_owned(),
        };
        let kind = filter.kind.clone().filter(|it| it.as_str() != STATE_EVENT);
        let (kind, rack) = (like("kind", &kind), like("rack", &filter.rack));
        let sql = format!(
            "SELECT body FROM events WHERE {whose} AND id > $2 \
             AND body LIKE $3 AND body LIKE $4 ORDER BY id {order}"
        );
        self.scan(&sql, (node, integer(after), kind, rack), |event: Event| {
            !filter.admits(&event) || visit(event)
        })
    }

    pub(crate) fn last_event(&self) -> u64 {
        self.counters.last_event
    }
}
