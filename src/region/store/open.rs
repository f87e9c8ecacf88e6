//! Opens the store: brings the database to this version's format, and checks
//! that the key in the folder is the region's.

use super::{
    Counters, Database, Error, MIGRATIONS, SealedSecret, Store, Tx, decode, encode,
    engine::{Access, Engine, Transaction, postgres, sqlite},
};
use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rackd_model::{Id, Time};
use rackd_storage::{RETIRED, Vault, holds_data};
use std::path::Path;

pub(crate) const KEY_FILE: &str = "secret.key";
pub(crate) const SQLITE_FILE: &str = "region.db";

impl Store {
    pub(crate) fn open(folder: &Path) -> anyhow::Result<Self> {
        let path = folder.join(SQLITE_FILE);
        ensure!(
            !Self::has_run(folder) || holds_data(&path) && sqlite::format_of(&path)? != 0,
            "{} is missing or empty, and this region has run before; put it back, or run \
             `rackd restore`; to start a new site instead, move {} aside",
            path.display(),
            folder.parent().unwrap_or(folder).display()
        );
        let engine = own(folder)?;
        let vault = prepare(&engine, folder, None)?;
        Self::new(engine, vault, None).started(folder)
    }

    /// With `may_wait`, a database that cannot be reached leaves the store closed until
    /// [`Self::try_again`] succeeds.
    pub(crate) fn open_shared(
        folder: &Path,
        database: &Database,
        may_wait: bool,
    ) -> anyhow::Result<Self> {
        ensure!(
            !Self::is_in(folder)?,
            "{} holds a region in SQLite; run `rackd move-to-postgres`, or take database out of rackd.toml",
            folder.display()
        );
        let engine = postgres::open(database);
        if let Some(away) = engine.begin(Access::Read).err() {
            ensure!(may_wait && Self::has_run(folder), away);
            let vault = Vault::open(&folder.join(KEY_FILE), true)?;
            let store = Self::new(engine, vault, Some(database));
            *store.closed.lock() = Some(away);
            return Ok(store);
        }
        let vault = prepare(&engine, folder, Some(database))?;
        Self::new(engine, vault, Some(database)).started(folder)
    }

    /// Opens a store that is closed, or keeps the reason why it cannot.
    pub(crate) fn try_again(&self, folder: &Path) -> Result<(), Error> {
        if self.closed.lock().is_none() {
            return Ok(());
        }
        let prepared = prepare(&self.engine, folder, self.database.as_ref());
        let refusal = prepared.err().map(|it| Error::NotOpen(format!("{it:#}")));
        self.closed.lock().clone_from(&refusal);
        refusal.map_or_else(|| self.new_epoch(), Err)
    }

    /// Whether the folder has been a region's, whatever has become of its database.
    pub(crate) fn has_run(folder: &Path) -> bool {
        [KEY_FILE, "blobs"]
            .iter()
            .any(|it| folder.join(it).exists())
    }

    /// Whether the folder holds a region in SQLite.
    pub(crate) fn is_in(folder: &Path) -> anyhow::Result<bool> {
        let format = sqlite::format_of(&folder.join(SQLITE_FILE))?;
        Ok(format != 0 && format != RETIRED)
    }

    /// The region in SQLite, only to be read: no epoch begins.
    pub(crate) fn open_to_move(folder: &Path) -> anyhow::Result<Self> {
        let vault = Vault::open(&folder.join(KEY_FILE), true)?;
        Ok(Self::new(own(folder)?, vault, None))
    }

    /// Ends a move that was cut off after `database` had taken everything.
    /// False if `database` does not hold this very region.
    pub(crate) fn finish_move(&self, folder: &Path, database: &Database) -> anyhow::Result<bool> {
        let vault = Vault::open(&folder.join(KEY_FILE), true)?;
        let target = Self::new(postgres::open(database), vault, Some(database));
        let counters = |store: &Self| store.read(Time::now(), |tx| Ok::<_, Error>(tx.counters));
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
            closed: Mutex::default(),
            damaged: false.into(),
            site: Mutex::default(),
        }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.shared
    }

    fn started(self, folder: &Path) -> anyhow::Result<Self> {
        self.new_epoch()?;
        if self.shared {
            sqlite::retire(&folder.join(SQLITE_FILE))?;
        }
        Ok(self)
    }

    fn new_epoch(&self) -> Result<(), Error> {
        let begin = |tx: &mut Tx<'_>| tx.begin_epoch();
        self.transact("region", Time::now(), begin).map(drop)
    }
}

/// Brings the database to this version's format, and returns its key.
fn prepare(engine: &Engine, folder: &Path, database: Option<&Database>) -> anyhow::Result<Vault> {
    if database.is_some() {
        // It may hold the turn, with no other process to end it.
        engine
            .begin(Access::Aside)?
            .rows(postgres::END_FROZEN, Vec::new())?;
    }
    let sql = engine.begin(Access::Write)?;
    if let Some(database) = database
        && sql.format()? == 0
    {
        ensure!(
            sql.rows(postgres::TABLES, Vec::new())?.is_empty(),
            "{database} holds another program's tables; correct database in rackd.toml"
        );
        ensure!(
            !Store::has_run(folder),
            "{database} is empty, and this region has run before; correct database in \
             rackd.toml, or run `rackd restore`; to start a new region instead, move {} aside",
            folder.display()
        );
    }
    migrate(&sql, MIGRATIONS.len())?;
    let counters = Counters {
        epoch: Id::random(),
        revision: 0,
        catalog: 0,
        intent: 0,
        last_event: 0,
        room: 0,
        indexed: true,
        stops: 0,
    };
    sql.run(
        "INSERT INTO settings VALUES ('counters', $1) ON CONFLICT DO NOTHING",
        vec![encode(&counters)?.into()],
    )?;
    let vault = vault(&sql, &folder.join(KEY_FILE), database.is_some())?;
    sql.commit()?;
    Ok(vault)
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
        false => Err(Error::TooNew { format, known }),
    }
}

pub(super) fn migrate(sql: &Transaction<'_>, to: usize) -> Result<(), Error> {
    (known_format(sql)?..to).try_for_each(|done| sql.migrate(MIGRATIONS[done], done + 1))
}
