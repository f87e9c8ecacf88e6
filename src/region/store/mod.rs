//! The region's database. All of its SQL is in this folder, and runs on both
//! SQLite and PostgreSQL. Every use is one transaction, through [`Tx`].

mod audit;
mod changes;
mod dump;
mod engine;
mod error;
mod events;
mod files;
mod keys;
mod lead;
mod lookup;
mod mentions;
mod moves;
mod names;
mod nodes;
mod notes;
mod open;
mod records;
mod site;
#[cfg(test)]
mod tests;
mod urgent;

pub use engine::Database;
pub(crate) use engine::Rank;
pub(crate) use error::Error;
pub(crate) use files::CHUNK_BYTES;
pub(crate) use lead::Lead;
pub(crate) use mentions::{MOST_WORDS, whole_word};
pub(crate) use notes::Message;
pub(crate) use records::tables;
pub(crate) use records::{Invitation, RackRecord, SealedSecret};
pub(crate) use urgent::PATIENCE;

use engine::{Access, Engine, Loan, Params, Row, Transaction};
use parking_lot::Mutex;
use rackd_model::{Id, Name, Site, Time};
use rackd_protocol::link::rack::Position;
use rackd_storage::Vault;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

pub(crate) const MIGRATIONS: &[&str] = &[
    include_str!("1.sql"),
    include_str!("2.sql"),
    include_str!("3.sql"),
    include_str!("4.sql"),
];

pub(crate) struct Store {
    engine: Engine,
    vault: Vault,
    /// Whether other processes may be using the database.
    shared: bool,
    database: Option<Database>,
    /// Tells this process from those others.
    pub process: Id,
    /// Why nothing can be done yet: the database has not been reached and checked.
    closed: Mutex<Option<Error>>,
    /// A damaged page or record has been met.
    damaged: AtomicBool,
    site: site::Latest,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Counters {
    epoch: Id,
    /// Rises with every change to any rack's replica.
    revision: u64,
    /// The revision at which the site, an image or a secret last changed.
    catalog: u64,
    /// Rises only with operators' changes, so that a machine enlisting does
    /// not outdate a reviewed plan.
    intent: u64,
    last_event: u64,
    /// So many nodes can be written before a limit can have been passed.
    #[serde(default)]
    room: u64,
    /// What format 4 added has been filled in.
    #[serde(default)]
    indexed: bool,
    /// Counts aborts and protections.
    #[serde(default)]
    stops: u64,
}

pub(crate) struct Tx<'a> {
    sql: Transaction<'a>,
    store: &'a Store,
    lookups: RefCell<lookup::Lookups>,
    before: Counters,
    counters: Counters,
    effects: Effects,
    trail: audit::Trail,
    moves: moves::Moves,
    written_site: Option<Site>,
    /// The block and the time of its last event.
    stamped: Cell<Option<(u64, u64)>>,
    /// The nodes that it must not change.
    stopped: BTreeSet<Id>,
    /// Whom events name.
    pub actor: String,
    pub now: Time,
    /// For an operator's change: the racks that should get no new work.
    pub away: BTreeSet<Name>,
    /// For an operator's change: the tag that each node must have.
    pub confined_to: Option<String>,
}

/// Who must hear of a committed transaction.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Effects {
    pub revision: u64,
    pub racks: BTreeSet<Name>,
    pub events: bool,
    every_rack: bool,
}

impl Store {
    /// Runs `work` in one transaction, which an error rolls back. It blocks.
    pub(crate) fn transact<T, E: From<Error>>(
        &self,
        actor: &str,
        now: Time,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T, E>,
    ) -> Result<(T, Effects), E> {
        self.transact_on(Arc::default(), actor, now, work)
    }

    fn transact_on<T, E: From<Error>>(
        &self,
        loan: Arc<Loan>,
        actor: &str,
        now: Time,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T, E>,
    ) -> Result<(T, Effects), E> {
        let mut tx = self.tx(Access::Write, loan, actor, now)?;
        if !tx.counters.indexed {
            tx.make_keys()?;
            tx.stamp_all()?;
            tx.counters.indexed = true;
        }
        // The server may have gone back in time since the last connection.
        if tx.sql.is_first() {
            tx.begin_epoch()?;
            tx.trail = audit::Trail::new(actor);
        }
        let result = work(&mut tx)?;
        Ok((result, self.noting_damage(tx.commit())?))
    }

    /// Shows `work` one moment, and holds up no writer. It blocks.
    pub(crate) fn read<T, E: From<Error>>(
        &self,
        now: Time,
        work: impl FnOnce(&Tx<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        work(&self.tx(Access::Read, Arc::default(), "", now)?)
    }

    /// Whether it has started, and has met no damage since.
    pub(crate) fn is_usable(&self) -> bool {
        self.closed.lock().is_none() && !self.damaged.load(Ordering::Relaxed)
    }

    fn begin(&self, access: Access) -> Result<Transaction<'_>, Error> {
        self.begin_on(access, Arc::default())
    }

    fn begin_on(&self, access: Access, loan: Arc<Loan>) -> Result<Transaction<'_>, Error> {
        let closed = self.closed.lock().clone();
        closed.map_or_else(|| self.engine.begin_on(access, loan), Err)
    }

    fn tx(&self, access: Access, loan: Arc<Loan>, actor: &str, now: Time) -> Result<Tx<'_>, Error> {
        let begun = self.begin_on(access, loan);
        self.noting_damage(begun.and_then(|sql| Tx::over(self, sql, actor, now)))
    }

    fn noting_damage<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        if let Err(error @ Error::Damaged(_)) = &result
            && !self.damaged.swap(true, Ordering::Relaxed)
        {
            tracing::error!("{error}");
        }
        result
    }
}

impl<'a> Tx<'a> {
    fn over(store: &'a Store, sql: Transaction<'a>, actor: &str, now: Time) -> Result<Self, Error> {
        if store.shared {
            // A newer process may have started since this one did.
            open::known_format(&sql)?;
        }
        let counters = "SELECT body FROM settings WHERE key = 'counters'";
        let counters = match sql.rows(counters, Vec::new())?.pop() {
            Some(mut row) => decode(&row.text()?)?,
            None => return Err(Error::Emptied),
        };
        Ok(Self {
            sql,
            store,
            lookups: RefCell::default(),
            before: counters,
            counters,
            effects: Effects::default(),
            trail: audit::Trail::new(actor),
            moves: moves::Moves::new(),
            written_site: None,
            stamped: Cell::new(None),
            stopped: BTreeSet::new(),
            actor: actor.to_owned(),
            now,
            away: BTreeSet::new(),
            confined_to: None,
        })
    }

    fn commit(mut self) -> Result<Effects, Error> {
        self.tell_moves()?;
        self.account()?;
        if self.counters != self.before {
            self.put(tables::COUNTERS, "counters", &self.counters)?;
        }
        if self.effects.every_rack {
            let racks = self.all(tables::RACKS)?.into_iter();
            self.effects.racks.extend(racks.map(|rack| rack.name));
        }
        self.effects.events = self.counters.last_event != self.before.last_event;
        self.effects.revision = self.counters.revision;
        self.announce(&self.effects)?;
        self.sql.commit()?;
        Ok(self.effects)
    }

    pub(crate) fn position(&self) -> Position {
        Position {
            epoch: self.counters.epoch,
            revision: self.counters.revision,
        }
    }

    /// Whether a position lies in this region's own past.
    pub(crate) fn has_passed(&self, position: Position) -> Result<bool, Error> {
        let end = match position.epoch == self.counters.epoch {
            true => Some(self.counters.revision),
            false => self.get(tables::EPOCHS, &position.epoch.to_string())?,
        };
        Ok(end.is_some_and(|end| position.revision <= end))
    }

    /// Every start begins an epoch, and notes where the last one ended. A region
    /// that was put back from a copy thus disowns all that came after the copy.
    fn begin_epoch(&mut self) -> Result<(), Error> {
        let epoch = self.counters.epoch.to_string();
        self.put(tables::EPOCHS, &epoch, &self.counters.revision)?;
        self.counters.epoch = Id::random();
        Ok(())
    }

    /// The revision that this transaction makes, if it makes one.
    pub(crate) fn own_revision(&self) -> u64 {
        self.before.revision + 1
    }

    pub(crate) fn catalog_revision(&self) -> u64 {
        self.counters.catalog
    }

    pub(crate) fn intent_revision(&self) -> u64 {
        self.counters.intent
    }

    /// Call it when an operator has changed what a plan compares with.
    pub(crate) fn intent_changed(&mut self) {
        self.counters.intent = self.before.intent + 1;
    }

    /// Call it after changing the site, an image or a secret.
    pub(crate) fn catalog_changed(&mut self) {
        self.counters.catalog = self.next_revision();
        self.concerns(None);
    }

    /// Makes the change wait for a rack, or for all, even if nothing was written.
    pub(crate) fn concerns(&mut self, rack: Option<&Name>) {
        match rack {
            Some(rack) => drop(self.effects.racks.insert(rack.clone())),
            None => self.effects.every_rack = true,
        }
    }

    /// One transaction is one revision, however much it writes.
    fn next_revision(&mut self) -> u64 {
        self.counters.revision = self.before.revision + 1;
        self.counters.revision
    }

    /// Its failure may show only at the next read, or at the commit.
    fn run(&self, sql: &str, params: impl Params) -> Result<(), Error> {
        self.trail.written.set(true);
        self.store.noting_damage(self.sql.run(sql, params.values()))
    }

    fn rows(&self, sql: &str, params: impl Params) -> Result<Vec<Row>, Error> {
        self.store
            .noting_damage(self.sql.rows(sql, params.values()))
    }

    /// Feeds the JSON in each row's first column to `visit`, until it says stop.
    fn scan<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(T) -> bool,
    ) -> Result<(), Error> {
        let visit = &mut |mut row: Row| Ok(visit(decode(&row.text()?)?));
        self.store
            .noting_damage(self.sql.scan(sql, params.values(), visit))
    }

    fn bodies<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>, Error> {
        let rows = self.rows(sql, params)?.into_iter();
        rows.map(|mut row| self.decode(&row.text()?)).collect()
    }

    fn decode<T: DeserializeOwned>(&self, body: &str) -> Result<T, Error> {
        self.store.noting_damage(decode(body))
    }
}

fn encode(value: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(value).map_err(Error::internal)
}

fn decode<T: DeserializeOwned>(body: &str) -> Result<T, Error> {
    serde_json::from_str(body)
        .map_err(|error| Error::Damaged(format!("a record cannot be read: {error}")))
}

/// SQL integers are signed; no counter gets near the difference.
fn integer(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}
