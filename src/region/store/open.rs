//! Opens the store: brings the database to this version's format, and checks
//! that the key in the folder is the region's.

use super::{
    Counters, Database, MIGRATIONS, SealedSecret, Store, Tx, decode, encode,
    engine::{Access, Engine, Transaction, postgres, sqlite},
};
use crate::{
    api::Error,
    model::{Id, Time},
    storage::{RETIRED, Vault},
};
use anyhow::{Context, ensure};
use std::path::Path;

pub const KEY_FILE: &str = "secret.key";
pub const SQLITE_FILE: &str = "region.db";

impl Store {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        Self::start(own(folder)?, folder, None)
    }

    pub fn open_shared(folder: &Path, database: &Database) -> anyhow::Result<Self> {
        ensure!(
            !Self::is_in(folder)?,
            "{} holds a region in SQLite; run `rackd move-to-postgres`, or take database out of rackd.toml",
            folder.display()
        );
        let store = Self::start(postgres::open(database), folder, Some(database))?;
        sqlite::retire(&folder.join(SQLITE_FILE))?;
        Ok(store)
    }

    /// Whether the folder holds a region in SQLite.
    pub fn is_in(folder: &Path) -> anyhow::Result<bool> {
        let format = sqlite::format_of(&folder.join(SQLITE_FILE))?;
        Ok(format != 0 && format != RETIRED)
    }

    /// The region in SQLite, only to be read: no epoch begins.
    pub fn open_to_move(folder: &Path) -> anyhow::Result<Self> {
        let vault = Vault::open(&folder.join(KEY_FILE), true)?;
        Ok(Self::new(own(folder)?, vault, None))
    }

    /// Ends a move that was cut off after `database` had taken everything.
    /// False if `database` does not hold this very region.
    pub fn finish_move(&self, folder: &Path, database: &Database) -> anyhow::Result<bool> {
        let vault = Vault::open(&folder.join(KEY_FILE), true)?;
        let target = Self::new(postgres::open(database), vault, Some(database));
        let counters = |store: &Self| store.read(Time::now(), |tx| Ok(tx.counters));
        let moved = counters(&target).ok() == Some(counters(self)?);
        if moved {
            sqlite::retire(&folder.join(SQLITE_FILE))?;
        }
        Ok(moved)
    }

    pub(super) fn new(engine: Engine, vault: Vault, database: Option<&Database>) -> Self {
        Self {
            engine,
            vault,
            shared: database.is_some(),
            database: database.cloned(),
            process: Id::random(),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.shared
    }

    fn start(engine: Engine, folder: &Path, database: Option<&Database>) -> anyhow::Result<Self> {
        let sql = engine.begin(Access::Write)?;
        migrate(&sql, MIGRATIONS.len())?;
        let counters = Counters {
            epoch: Id::random(),
            revision: 0,
            catalog: 0,
            intent: 0,
            last_event: 0,
            room: 0,
        };
        sql.run(
            "INSERT INTO settings VALUES ('counters', $1) ON CONFLICT DO NOTHING",
            vec![encode(&counters)?.into()],
        )?;
        let vault = vault(&sql, &folder.join(KEY_FILE), database.is_some())?;
        sql.commit()?;
        let store = Self::new(engine, vault, database);
        store.transact("region", Time::now(), |tx: &mut Tx<'_>| tx.begin_epoch())?;
        Ok(store)
    }
}

fn own(folder: &Path) -> anyhow::Result<Engine> {
    let path = folder.join(SQLITE_FILE);
    ensure!(
        sqlite::format_of(&path)? != RETIRED,
        "the region of {} is in PostgreSQL now; set database in [region]",
        folder.display()
    );
    sqlite::open(&path, MIGRATIONS)
}

/// A region that has its CA has a key already, and only that one will do.
fn vault(sql: &Transaction<'_>, path: &Path, shared: bool) -> anyhow::Result<Vault> {
    #[derive(serde::Deserialize)]
    struct Authority {
        key: SealedSecret,
    }
    let select = "SELECT body FROM settings WHERE key = 'authority'";
    let Some(mut row) = sql.rows(select, Vec::new())?.pop() else {
        return Vault::open(path, false);
    };
    let authority: Authority = decode(&row.text()?)?;
    let vault = Vault::open(path, true).and_then(|vault| {
        authority.key.open(&vault)?;
        Ok(vault)
    });
    vault.with_context(|| {
        let source = match shared {
            true => "copy it from the state_dir of another of the region's processes",
            false => "put it back, or restore a backup",
        };
        format!("{} must be this region's key; {source}", path.display())
    })
}

pub(super) fn known_format(sql: &Transaction<'_>) -> Result<usize, Error> {
    let (format, known) = (sql.format()?, MIGRATIONS.len());
    match format <= known {
        true => Ok(format),
        false => Err(Error::unavailable(format!(
            "the region's database has format {format}, and this rackd knows up to {known}, \
             so nothing was changed; run the newer rackd that wrote it"
        ))),
    }
}

pub(super) fn migrate(sql: &Transaction<'_>, to: usize) -> Result<(), Error> {
    (known_format(sql)?..to).try_for_each(|done| sql.migrate(MIGRATIONS[done], done + 1))
}
