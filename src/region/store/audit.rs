//! The audit log. It holds the events that people cause, in a table that
//! nothing trims and that no machine's doings reach.
//!
//! No route has to remember it: [`Tx::account`] runs before every commit.

use super::{Error, Tx, encode, integer};
use rackd_model::{Name, Node, Webhook, printable};
use rackd_protocol::api::{AuditEntry, AuditFilter, Page, Paging};
use std::cell::Cell;

/// Of each filter's words, only so many are offered, the latest first. The log is never trimmed.
const WORDS: usize = 20_000;
/// They are looked for in this many of the latest entries.
const SEARCHED: usize = 200_000;

/// What the log must know of one transaction.
pub(super) struct Trail {
    /// The rack that the transaction was opened for.
    via: Option<Name>,
    /// The id of the last entry that it added.
    last: Option<u64>,
    /// Whether any statement has written.
    pub written: Cell<bool>,
}

impl Trail {
    pub(super) fn new(actor: &str) -> Self {
        Self {
            via: actor.strip_prefix("rack ").and_then(|it| it.parse().ok()),
            last: None,
            written: Cell::new(false),
        }
    }
}

fn is_person(actor: &str) -> bool {
    actor.starts_with("user ") || actor.starts_with("token ")
}

/// A kind that no entry can have would find nothing, as if nothing had been done.
fn check_kind(kind: &str) -> Result<(), Error> {
    let own = ["file", "file.uploaded", "node.ordered", "region.changed"];
    let known = Webhook::filters().chain(own.map(str::to_owned));
    let shown = printable(kind, 80);
    match known.min_by_key(|it| strsim::damerau_levenshtein(&shown, it)) {
        Some(meant) if meant != kind => Err(Error::NoSuchAuditKind { kind: shown, meant }),
        _ => Ok(()),
    }
}

impl Tx<'_> {
    /// A rack's joining belongs too, since it spends an administrator's token,
    /// and so does a restore, which explains the entries that are missing.
    pub(super) fn is_audited(&self, kind: &str) -> bool {
        is_person(&self.actor) || matches!(kind, "rack.joined" | "region.restored")
    }

    /// Adds an entry that is no event. Events are added by themselves.
    pub(crate) fn audit(
        &mut self,
        kind: &str,
        node: Option<&Node>,
        rack: Option<&Name>,
        message: String,
    ) -> Result<(), Error> {
        let last = match self.trail.last {
            Some(last) => last,
            None => {
                let sql = "SELECT body FROM audit ORDER BY id DESC LIMIT 1";
                let newest = self.bodies::<AuditEntry>(sql, [])?.pop();
                newest.map_or(0, |entry| entry.id)
            }
        };
        let entry = AuditEntry {
            id: last + 1,
            time: self.now,
            actor: self.actor.clone(),
            via: self.trail.via.clone().filter(|_| is_person(&self.actor)),
            kind: kind.to_owned(),
            node: node.map(|node| node.name.clone()),
            node_id: node.map(|node| node.id),
            rack: rack.cloned(),
            message,
        };
        self.trail.last = Some(entry.id);
        // A rack says where its user was, after the name.
        let who: Vec<&str> = entry.actor.splitn(3, ' ').take(2).collect();
        self.run(
            "INSERT INTO audit VALUES ($1, $2, $3, $4, $5, $6, $7)",
            (
                integer(entry.id),
                integer(entry.time.0),
                who.join(" "),
                format!("{kind}."),
                node.map(|node| node.id.to_string()).unwrap_or_default(),
                node.map(|node| node.name.to_string()).unwrap_or_default(),
                encode(&entry)?,
            ),
        )
    }

    /// A person's transaction that wrote gets an entry, even if it told of nothing.
    pub(super) fn account(&mut self) -> Result<(), Error> {
        if self.trail.written.get() && self.trail.last.is_none() && is_person(&self.actor) {
            let message = "the region's records were changed".to_owned();
            return self.audit("region.changed", None, None, message);
        }
        Ok(())
    }

    pub(crate) fn audit_page(
        &self,
        paging: &Paging,
        filter: &AuditFilter,
    ) -> Result<Page<AuditEntry>, Error> {
        let before = match &paging.cursor {
            Some(cursor) => cursor.parse().map_err(|_| Error::BadCursor("an entry"))?,
            None => u64::MAX,
        };
        let text = |field: &Option<String>| match field.as_deref() {
            Some("") => Err(Error::EmptyFilter),
            text => Ok(text.unwrap_or_default().to_owned()),
        };
        if let Some(kind) = filter.kind.as_ref().filter(|it| !it.is_empty()) {
            check_kind(kind)?;
        }
        let name = text(&filter.node)?.to_ascii_lowercase();
        let node = filter.node.as_ref().map(|text| self.node_called(text));
        let id = (node.transpose()?.flatten()).map_or("none".to_owned(), |it| it.id.to_string());
        let limit = paging.limit()?;
        let rows = self.rows(
            "SELECT node, body FROM audit WHERE id < $1 AND at >= $2 \
             AND ($3 = '' OR actor = $3 OR actor = 'user ' || $3 OR actor = 'token ' || $3) \
             AND ($4 = '' OR substr(kind, 1, length($4) + 1) = $4 || '.') \
             AND ($5 = '' OR name = $5 OR node = $6) \
             ORDER BY id DESC LIMIT $7",
            (
                integer(before),
                integer(filter.since.map_or(0, |since| since.0)),
                text(&filter.actor)?,
                text(&filter.kind)?,
                name,
                id,
                integer(limit as u64 + 1),
            ),
        )?;
        let mut items = Vec::new();
        for mut row in rows {
            // An older entry has it only in the column.
            let node_id = row.text()?.parse().ok();
            let entry = self.decode(&row.text()?)?;
            items.push(AuditEntry { node_id, ..entry });
        }
        Ok(Page::first(items, limit, |entry| entry.id.to_string()))
    }

    /// The actors, the kinds and the nodes' names that the log has.
    pub(crate) fn audit_words(&self) -> Result<[Vec<String>; 3], Error> {
        let words = |column: &str| -> Result<Vec<String>, Error> {
            let sql = format!(
                "SELECT {column} FROM audit WHERE {column} <> '' \
                 AND id > (SELECT MAX(id) FROM audit) - {SEARCHED} \
                 GROUP BY {column} ORDER BY MAX(id) DESC LIMIT {WORDS}"
            );
            let rows = self.rows(&sql, [])?.into_iter();
            rows.map(|mut row| row.text()).collect()
        };
        Ok([words("actor")?, words("rtrim(kind, '.')")?, words("name")?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Store, tables};
    use rackd_model::Time;

    #[test]
    fn a_change_that_tells_of_nothing_is_entered_and_machines_enter_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let now = Time::now();
        let silent = |tx: &mut Tx<'_>| tx.put(tables::APPLIED, "key", &1);
        store.transact("token ci", now, silent).unwrap();
        store.transact("token ci", now, |tx| tx.site()).unwrap();
        store.transact("rack dc0", now, silent).unwrap();
        let relayed = |tx: &mut Tx<'_>| {
            tx.event("node.enlisted", None, String::new())?;
            tx.actor = "user ann".to_owned();
            tx.event("node.power", None, String::new())?;
            tx.run("DELETE FROM events", [])
        };
        store.transact("rack dc0", now, relayed).unwrap();

        let all = |tx: &mut Tx<'_>| tx.audit_page(&Paging::default(), &AuditFilter::default());
        let (page, _) = store.transact("", now, all).unwrap();
        let told = |it: &AuditEntry| (it.id, it.kind.clone(), it.via.clone());
        assert_eq!(
            page.items.iter().map(told).collect::<Vec<_>>(),
            [
                (2, "node.power".into(), Some(Name::fixed("dc0"))),
                (1, "region.changed".into(), None)
            ]
        );
    }
}
