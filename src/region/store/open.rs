//! Opens the store: brings the database to this version's format, and checks
//! that the key in the folder is the region's.

use super::{
    Counters, Database, MIGRATIONS, Store, encode,
    engine::{Access, Engine, Transaction, postgres, sqlite},
};
use crate::{api::Error, model::Id, storage::Vault};
use std::path::Path;

pub const KEY_FILE: &str = "secret.key";
pub const SQLITE_FILE: &str = "region.db";

impl Store {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let engine = sqlite::open(&folder.join(SQLITE_FILE), MIGRATIONS)?;
        Self::start(engine, folder, false)
    }

    pub fn open_shared(folder: &Path, database: &Database) -> anyhow::Result<Self> {
        Self::start(postgres::open(database), folder, true)
    }

    fn start(engine: Engine, folder: &Path, shared: bool) -> anyhow::Result<Self> {
        let sql = engine.begin(Access::Write)?;
        migrate(&sql, MIGRATIONS.len())?;
        let counters = Counters {
            epoch: Id::random(),
            revision: 0,
            catalog: 0,
            intent: 0,
            last_event: 0,
        };
        sql.run(
            "INSERT INTO settings VALUES ('counters', $1) ON CONFLICT DO NOTHING",
            vec![encode(&counters)?.into()],
        )?;
        let sealed = sql.rows("SELECT 1 FROM settings WHERE key = 'authority'", Vec::new())?;
        let vault = Vault::open(&folder.join(KEY_FILE), !sealed.is_empty())?;
        sql.commit()?;
        let store = Self {
            engine,
            vault,
            shared,
        };
        store.transact("region", crate::model::Time::now(), |tx| tx.begin_epoch())?;
        Ok(store)
    }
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
