//! The record of what happened, written in the transaction that made it happen.

use super::{Error, Tx, encode, integer};
use rackd_model::{Id, Name, Node, STATE_EVENT, Time, Webhook};
use rackd_protocol::api::{Event, EventFilter, Page, Paging};
use std::{collections::BTreeMap, ops::Range};

/// About 250 MB, and years of a busy site.
const KEPT: u64 = 1_000_000;
/// Events in a block: about a page. It is a part of the stored format.
const BLOCK: u64 = 256;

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
        self.stamp(&event)?;
        let Some(oldest) = event.id.checked_sub(KEPT) else {
            return Ok(());
        };
        if oldest.is_multiple_of(BLOCK) {
            self.run(
                "DELETE FROM event_blocks WHERE block < $1",
                [integer(oldest / BLOCK)],
            )?;
        }
        self.run("DELETE FROM events WHERE id = $1", [integer(oldest)])
    }

    /// Keeps the latest time of the event's block.
    fn stamp(&self, event: &Event) -> Result<(), Error> {
        let (block, time) = (event.id / BLOCK, event.time.0);
        if self.stamped.replace(Some((block, time))) == Some((block, time)) {
            return Ok(());
        }
        self.run(
            "INSERT INTO event_blocks VALUES ($1, $2) \
             ON CONFLICT (block) DO UPDATE SET latest = $2 WHERE event_blocks.latest < $2",
            (integer(block), integer(time)),
        )
    }

    /// For events that an older rackd stored.
    pub(super) fn stamp_all(&self) -> Result<(), Error> {
        let mut latest = BTreeMap::<u64, Event>::new();
        self.scan("SELECT body FROM events", [], |event: Event| {
            let block = event.id / BLOCK;
            if latest.get(&block).is_none_or(|it| it.time < event.time) {
                latest.insert(block, event);
            }
            true
        })?;
        latest.values().try_for_each(|event| self.stamp(event))
    }

    /// The runs of ids, in order, outside which no event after `after` is from `since` on.
    fn runs_since(&self, after: u64, since: Option<Time>) -> Result<Vec<Range<u64>>, Error> {
        let first = after.saturating_add(1);
        let Some(since) = since else {
            return Ok(std::iter::once(first..u64::MAX).collect());
        };
        let sql =
            "SELECT block FROM event_blocks WHERE block >= $1 AND latest >= $2 ORDER BY block";
        let mut runs: Vec<Range<u64>> = Vec::new();
        for mut row in self.rows(sql, (integer(first / BLOCK), integer(since.0)))? {
            let start = row.number()? * BLOCK;
            match runs.last_mut() {
                Some(run) if run.end == start => run.end += BLOCK,
                _ => runs.push(start.max(first)..start + BLOCK),
            }
        }
        Ok(runs)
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
            "SELECT body FROM events WHERE {whose} AND id >= $2 AND id < $5 \
             AND body LIKE $3 AND body LIKE $4 ORDER BY id {order}"
        );
        let (mut runs, mut goes_on) = (self.runs_since(after, filter.since)?, true);
        if order == "DESC" {
            runs.reverse();
        }
        for run in runs {
            let params = (&node, integer(run.start), &kind, &rack, integer(run.end));
            self.scan(&sql, params, |event: Event| {
                goes_on = !filter.admits(&event) || visit(event);
                goes_on
            })?;
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn last_event(&self) -> u64 {
        self.counters.last_event
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;

    #[test]
    fn a_search_by_time_reads_only_the_blocks_that_have_such_events() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        // One is from a rack whose clock was far ahead.
        let time_of = |id| Time(if id == 300 { 1_000_000 } else { id });
        let fill = |tx: &mut Tx<'_>| {
            (1..=2000).try_for_each(|id| {
                tx.now = time_of(id);
                tx.event("test", None, String::new())
            })
        };
        store.transact("test", Time::now(), fill).unwrap();
        let search = |tx: &mut Tx<'_>| {
            let since = Some(Time(1998));
            let filter = EventFilter {
                since,
                ..EventFilter::default()
            };
            let found = tx.events_after(None, &filter, 0, 10)?;
            assert!(found.iter().map(|it| it.id).eq([300, 1998, 1999, 2000]));
            assert_eq!(tx.events_after(None, &filter, 0, 1)?.len(), 1);
            assert_eq!(tx.events_after(None, &filter, 300, 10)?.len(), 3);
            assert_eq!(tx.before_last_events(None, &filter, 4)?, 299);
            assert_eq!(tx.runs_since(0, since)?, [256..512, 1792..2048]);
            // The second time, it is as after an upgrade.
            tx.counters.indexed = false;
            tx.run("DELETE FROM event_blocks", [])
        };
        for _ in 0..2 {
            store.transact("test", Time::now(), search).unwrap();
        }
    }
}
