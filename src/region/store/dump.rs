//! The whole store as a stream that either engine can write and read. The
//! tables and their columns are those that the migrations make.

use super::{
    Database, Error, MIGRATIONS, Store, Tx,
    engine::{Access, Engine, Row, Transaction, Value, postgres, sqlite},
    open::{self, KEY_FILE, SQLITE_FILE},
    tables,
};
use anyhow::{Context, bail, ensure};
use itertools::Itertools;
use rackd_model::Time;
use rackd_protocol::link::rack::Position;
use rackd_storage::{Vault, archive, read_bytes, write_private};
use serde::{Deserialize, Serialize};
use std::{
    io::{self, BufRead, Write},
    path::Path,
};

const HEADER: u8 = b'h';
const TABLE: u8 = b't';
const ROW: u8 = b'r';
/// Before the key of an epoch that a restore has ended.
const DISOWNED: &str = "disowned/";

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    /// How many migrations the tables have had.
    format: usize,
    pub made: Time,
    /// `secret.key`, in hex.
    key: String,
}

fn put(
    to: &mut archive::Writer<impl Write>,
    kind: u8,
    piece: &impl Serialize,
) -> Result<(), Error> {
    let piece = serde_json::to_vec(piece).map_err(Error::internal)?;
    to.put(kind, &piece).map_err(Error::internal)
}

/// The pace is another program's, so the server must not take a pause for a hang.
fn take_time(sql: &Transaction<'_>, shared: bool) -> Result<(), Error> {
    let no_limit = "SET LOCAL idle_in_transaction_session_timeout = 0";
    match shared {
        true => sql.run(no_limit, Vec::new()),
        false => Ok(()),
    }
}

impl Tx<'_> {
    pub(crate) fn dump(&self, to: &mut archive::Writer<impl Write>) -> Result<(), Error> {
        take_time(&self.sql, self.store.shared)?;
        let header = Header {
            format: MIGRATIONS.len(),
            made: self.now,
            key: hex::encode(self.store.vault.key()),
        };
        put(to, HEADER, &header)?;
        for table in sqlite::tables(MIGRATIONS)? {
            put(to, TABLE, &table)?;
            let select = format!("SELECT {} FROM {}", table.1.join(", "), table.0);
            let write = &mut |row: Row| put(to, ROW, &row.0.as_slice()).map(|()| true);
            self.store
                .noting_damage(self.sql.scan(&select, Vec::new(), write))?;
        }
        Ok(())
    }

    /// Begins a history that no rack has a place in, so that each is compared anew.
    pub(crate) fn disown_past(&mut self) -> Result<(), Error> {
        self.begin_epoch()?;
        for (epoch, end) in self.entries(tables::EPOCHS)? {
            if !epoch.starts_with(DISOWNED) {
                self.delete(tables::EPOCHS, &epoch)?;
                self.put(tables::EPOCHS, &format!("{DISOWNED}{epoch}"), &end)?;
            }
        }
        Ok(())
    }

    /// Whether a position is older than the backup that the region was restored from.
    pub(crate) fn predates_backup(&self, position: Position) -> Result<bool, Error> {
        let end = self.get(tables::EPOCHS, &format!("{DISOWNED}{}", position.epoch))?;
        Ok(end.is_some_and(|end| position.revision < end))
    }
}

impl Store {
    /// Fills an empty database from a dump, in one transaction. Pieces that are
    /// not the store's go to `other`, and `finish` has the last word.
    pub(crate) fn load<T>(
        folder: &Path,
        database: Option<&Database>,
        mut from: archive::Reader<impl BufRead>,
        mut other: impl FnMut(u8, Vec<u8>) -> anyhow::Result<()>,
        finish: impl FnOnce(&mut Tx<'_>, &Header) -> Result<T, Error>,
    ) -> anyhow::Result<T> {
        let header: Header = match from.piece()? {
            Some((HEADER, header)) => serde_json::from_slice(&header)?,
            _ => bail!("it has no header"),
        };
        let Some(migrations) = MIGRATIONS.get(..header.format) else {
            let (format, known) = (header.format, MIGRATIONS.len());
            bail!(
                "its tables have format {format}, and this rackd knows up to {known}; use the newer rackd that wrote it"
            );
        };
        let engine = empty(folder, database)?;
        let vault = place_key(folder, &hex::decode(&header.key)?)?;
        let store = Self::new(engine, vault, database);
        let sql = store.engine.begin(Access::Write)?;
        take_time(&sql, store.shared)?;
        ensure!(sql.format()? == 0, "a region has just started there");
        open::migrate(&sql, header.format)?;
        let (tables, mut insert) = (sqlite::tables(migrations)?, None);
        while let Some((kind, piece)) = from.piece()? {
            match (kind, &insert) {
                (TABLE, _) => insert = Some(clear(&sql, &tables, serde_json::from_slice(&piece)?)?),
                (ROW, Some(insert)) => {
                    sql.run(insert, serde_json::from_slice::<Vec<Value>>(&piece)?)?;
                }
                _ => other(kind, piece)?,
            }
        }
        open::migrate(&sql, MIGRATIONS.len())?;
        let mut tx = Tx::over(&store, sql, "region", Time::now())?;
        let result = finish(&mut tx, &header)?;
        tx.commit()?;
        if store.shared {
            sqlite::retire(&folder.join(SQLITE_FILE))?;
        }
        Ok(result)
    }
}

/// Returns the statement that adds a row. Only names from `known` reach SQL.
fn clear(
    sql: &Transaction<'_>,
    known: &[sqlite::Table],
    table: sqlite::Table,
) -> anyhow::Result<String> {
    ensure!(
        known.contains(&table),
        "it holds a table that its format does not have"
    );
    let (name, columns) = table;
    sql.run(&format!("DELETE FROM {name}"), Vec::new())?;
    let places = (1..=columns.len()).map(|at| format!("${at}")).join(", ");
    let columns = columns.join(", ");
    Ok(format!("INSERT INTO {name} ({columns}) VALUES ({places})"))
}

fn empty(folder: &Path, database: Option<&Database>) -> anyhow::Result<Engine> {
    let Some(database) = database else {
        let path = folder.join(SQLITE_FILE);
        ensure!(
            sqlite::format_of(&path)? == 0,
            "{} is not empty; move that folder aside first",
            folder.display()
        );
        return sqlite::open(&path, &[]);
    };
    let engine = postgres::open(database);
    ensure!(
        engine
            .begin(Access::Read)?
            .rows(postgres::TABLES, Vec::new())?
            .is_empty(),
        "{database} is not empty; create a new database, and name it in rackd.toml"
    );
    Ok(engine)
}

/// Another key may be all that opens another region's secrets, so it stays.
fn place_key(folder: &Path, key: &[u8]) -> anyhow::Result<Vault> {
    let path = folder.join(KEY_FILE);
    match read_bytes(&path, Vault::KEY_BYTES) {
        Ok(present) => ensure!(
            present == key,
            "{} is the key of another region; move that folder aside first",
            path.display()
        ),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            write_private(&path, key).with_context(|| format!("cannot write {}", path.display()))?
        }
        Err(error) => return Err(error).context(format!("cannot read {}", path.display())),
    }
    Vault::open(&path, true)
}
