//! The region's database. All of its SQL is in this folder, and is plain enough
//! for any engine. Every use is one transaction, through [`Tx`].

mod events;
mod nodes;
mod records;

pub use records::{Invitation, RackRecord, SealedSecret, tables};

use crate::{
    api::Error,
    link::rack::Position,
    model::{Id, Name, Site, Time},
    storage::{Vault, open_database},
};
use rusqlite::{Connection, Params, Transaction, TransactionBehavior};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{collections::BTreeSet, path::Path, sync::Mutex};

const MIGRATIONS: &[&str] = &[include_str!("1.sql")];

pub struct Store {
    connection: Mutex<Connection>,
    vault: Vault,
    /// It cannot change while a region has the database open.
    pub epoch: Id,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Counters {
    epoch: Id,
    /// Rises with every change to any rack's share.
    revision: u64,
    /// The revision at which the site, an image or a secret last changed.
    catalog: u64,
    /// Rises only with operators' changes, so that a machine enlisting does
    /// not outdate a reviewed plan.
    intent: u64,
    last_event: u64,
}

impl Counters {
    fn read(connection: &Connection) -> Result<Self, Error> {
        let mut statement =
            connection.prepare_cached("SELECT body FROM settings WHERE key = 'counters'")?;
        decode(&statement.query_row([], |row| row.get::<_, String>(0))?)
    }
}

pub struct Tx<'a> {
    sql: Transaction<'a>,
    vault: &'a Vault,
    before: Counters,
    counters: Counters,
    effects: Effects,
    /// Whom events name.
    pub actor: String,
    pub now: Time,
}

/// Who must hear of a committed transaction.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    pub revision: u64,
    pub racks: BTreeSet<Name>,
    pub events: bool,
    every_rack: bool,
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::internal(format!(
            "the region's database failed, and nothing was changed: {error}"
        ))
    }
}

impl Store {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let connection = open_database(&folder.join("region.db"), MIGRATIONS)?;
        let counters = Counters {
            epoch: Id::random(),
            revision: 0,
            catalog: 0,
            intent: 0,
            last_event: 0,
        };
        let sealed = connection
            .prepare("SELECT 1 FROM settings WHERE key = 'authority'")?
            .exists([])?;
        let vault = Vault::open(&folder.join("secret.key"), sealed)?;
        connection.execute(
            "INSERT INTO settings VALUES ('counters', $1) ON CONFLICT DO NOTHING",
            [encode(&counters)?],
        )?;
        let store = Self {
            connection: Mutex::new(connection),
            vault,
            epoch: Id::random(),
        };
        store.transact("region", Time::now(), |tx| tx.begin_epoch(store.epoch))?;
        Ok(store)
    }

    /// Runs `work` in one transaction, which an error rolls back. It blocks.
    pub fn transact<T>(
        &self,
        actor: &str,
        now: Time,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T, Error>,
    ) -> Result<(T, Effects), Error> {
        // A panic inside `work` rolled its transaction back, so the connection is sound.
        let mut connection = crate::sync::lock(&self.connection);
        let sql = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let counters = Counters::read(&sql)?;
        let mut tx = Tx {
            sql,
            vault: &self.vault,
            before: counters,
            counters,
            effects: Effects::default(),
            actor: actor.to_owned(),
            now,
        };
        let result = work(&mut tx)?;
        Ok((result, tx.commit()?))
    }
}

impl Tx<'_> {
    fn commit(mut self) -> Result<Effects, Error> {
        if self.counters != self.before {
            self.put(tables::COUNTERS, "counters", &self.counters)?;
        }
        if self.effects.every_rack {
            let racks = self.all(tables::RACKS)?;
            self.effects
                .racks
                .extend(racks.into_iter().map(|rack| rack.name));
        }
        self.sql.commit()?;
        let events = self.counters.last_event != self.before.last_event;
        Ok(Effects {
            revision: self.counters.revision,
            events,
            ..self.effects
        })
    }

    pub fn position(&self) -> Position {
        Position {
            epoch: self.counters.epoch,
            revision: self.counters.revision,
        }
    }

    /// Whether a position lies in this region's own past.
    pub fn has_passed(&self, position: Position) -> Result<bool, Error> {
        let end = match position.epoch == self.counters.epoch {
            true => Some(self.counters.revision),
            false => self.get(tables::EPOCHS, &position.epoch.to_string())?,
        };
        Ok(end.is_some_and(|end| position.revision <= end))
    }

    /// Every start begins an epoch, and notes where the last one ended. A region
    /// that was put back from a copy thus disowns all that came after the copy.
    fn begin_epoch(&mut self, epoch: Id) -> Result<(), Error> {
        self.put(
            tables::EPOCHS,
            &self.counters.epoch.to_string(),
            &self.counters.revision,
        )?;
        self.counters.epoch = epoch;
        Ok(())
    }

    pub fn catalog_revision(&self) -> u64 {
        self.counters.catalog
    }

    pub fn intent_revision(&self) -> u64 {
        self.counters.intent
    }

    /// Call it when an operator has changed what a plan compares with.
    pub fn intent_changed(&mut self) {
        self.counters.intent = self.before.intent + 1;
    }

    /// Call it after changing the site, an image or a secret.
    pub fn catalog_changed(&mut self) {
        self.counters.catalog = self.next_revision();
        self.concerns(None);
    }

    /// Makes the change wait for a rack, or for all, even if nothing was written.
    pub fn concerns(&mut self, rack: Option<&Name>) {
        match rack {
            Some(rack) => drop(self.effects.racks.insert(rack.clone())),
            None => self.effects.every_rack = true,
        }
    }

    pub fn site(&self) -> Result<Site, Error> {
        Ok(self.get(tables::SITE, "site")?.unwrap_or_default())
    }

    pub fn put_site(&mut self, site: &Site) -> Result<(), Error> {
        self.catalog_changed();
        self.put(tables::SITE, "site", site)
    }

    /// One transaction is one revision, however much it writes.
    fn next_revision(&mut self) -> u64 {
        self.counters.revision = self.before.revision + 1;
        self.counters.revision
    }

    fn run(&self, sql: &str, params: impl Params) -> Result<(), Error> {
        self.sql.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    /// Feeds the JSON in each row's first column to `visit`, until it says stop.
    fn scan<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(T) -> bool,
    ) -> Result<(), Error> {
        let mut statement = self.sql.prepare_cached(sql)?;
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()? {
            if !visit(decode(row.get_ref(0)?.as_str().map_err(Error::internal)?)?) {
                break;
            }
        }
        Ok(())
    }

    fn bodies<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>, Error> {
        let mut bodies = Vec::new();
        self.scan(sql, params, |body| {
            bodies.push(body);
            true
        })?;
        Ok(bodies)
    }
}

fn encode(value: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(value).map_err(Error::internal)
}

fn decode<T: DeserializeOwned>(body: &str) -> Result<T, Error> {
    serde_json::from_str(body).map_err(|error| {
        Error::internal(format!(
            "the region's database holds a damaged record: {error}"
        ))
    })
}

/// SQL integers are signed; no counter gets near the difference.
fn integer(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}
