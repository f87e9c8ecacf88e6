//! SQLite, in the region's folder.

use super::{Access, Connection, Engine, Row, Value, Visit};
use anyhow::Context;
use rackd_protocol::api::Error;
use rackd_storage::{RETIRED, open_database};
use rusqlite::{
    ErrorCode, ToSql, params_from_iter,
    types::{Assign, ValueRef},
};
use std::{path::Path, time::Duration};

/// Only a checkpoint or a recovery makes a connection wait.
const BUSY: Duration = Duration::from_secs(10);

/// Ids are random, so a large import touches every page of their indexes again
/// and again. With less, it writes those pages out and reads them back each time.
const WRITER_CACHE_KIB: i32 = 64 << 10;

/// A name, and the names of the columns.
pub type Table = (String, Vec<String>);

struct Sqlite(rusqlite::Connection);

/// Brings the file to the format of `migrations`, or refuses it untouched.
pub fn open(path: &Path, migrations: &[&str]) -> anyhow::Result<Engine> {
    drop(open_database(path, migrations).map_err(|error| {
        match (error.downcast_ref()).and_then(rusqlite::Error::sqlite_error_code) {
            Some(rusqlite::ErrorCode::DatabaseCorrupt) => {
                anyhow::anyhow!("{error:#}; restore a backup")
            }
            _ => error,
        }
    })?);
    let path = path.to_owned();
    Ok(Engine::new(Box::new(move |access| {
        let connection = rusqlite::Connection::open(&path).map_err(failed)?;
        connection.busy_timeout(BUSY).map_err(failed)?;
        connection
            .pragma_update(None, "synchronous", "FULL")
            .map_err(failed)?;
        connection
            .pragma_update(None, "query_only", access != Access::Write)
            .map_err(failed)?;
        if access == Access::Write {
            connection
                .pragma_update(None, "cache_size", -WRITER_CACHE_KIB)
                .map_err(failed)?;
        }
        connection.set_prepared_statement_cache_capacity(64);
        Ok(Box::new(Sqlite(connection)))
    })))
}

/// 0 where there is no file.
pub fn format_of(path: &Path) -> anyhow::Result<usize> {
    if !path.try_exists()? {
        return Ok(0);
    }
    let read = || Sqlite(rusqlite::Connection::open(path).map_err(failed)?).format();
    read().with_context(|| format!("cannot open {}", path.display()))
}

pub fn retire(path: &Path) -> anyhow::Result<()> {
    let write = || {
        Sqlite(rusqlite::Connection::open(path).map_err(failed)?)
            .migrate("PRAGMA synchronous = FULL", RETIRED)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The tables that these migrations make, on either engine.
pub fn tables(migrations: &[&str]) -> Result<Vec<Table>, Error> {
    let model = Sqlite(rusqlite::Connection::open_in_memory().map_err(failed)?);
    migrations
        .iter()
        .try_for_each(|script| model.migrate(script, 0))?;
    let names = |sql, params| -> Result<Vec<String>, Error> {
        let rows = model.rows(sql, params)?.into_iter();
        rows.map(|mut row| row.text()).collect()
    };
    let tables = "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY rowid";
    let columns = "SELECT name FROM pragma_table_info($1) ORDER BY cid";
    (names(tables, Vec::new())?.into_iter())
        .map(|table| Ok((table.clone(), names(columns, vec![table.into()])?)))
        .collect()
}

fn failed(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Error::unavailable(
            "the disk that holds the region's state_dir is full, and nothing was changed; free some space there",
        ),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => super::damaged(&error),
        _ => Error::internal(format!(
            "the region's database failed, and nothing was changed: {error}"
        )),
    }
}

impl ToSql for Value {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null => rusqlite::types::Null.to_sql(to),
            Self::Integer(number) => number.to_sql(to),
            Self::Text(text) => text.to_sql(to),
            Self::Bytes(bytes) => bytes.to_sql(to),
        }
    }
}

impl Sqlite {
    /// To SQLite, `$2` is a name, numbered by where it first stands.
    fn prepare(&self, sql: &str) -> rusqlite::Result<rusqlite::CachedStatement<'_>> {
        self.0.prepare_cached(&sql.replace('$', "?"))
    }
}

impl Connection for Sqlite {
    fn begin(&self, access: Access) -> Result<(), Error> {
        match access {
            Access::Read | Access::Aside => self.run("BEGIN", Vec::new()),
            Access::Write => self.run("BEGIN IMMEDIATE", Vec::new()),
        }
    }

    fn commit(&self) -> Result<(), Error> {
        self.run("COMMIT", Vec::new())
    }

    fn rollback(&self) -> Result<(), Error> {
        // A full disk ends the transaction by itself.
        match self.0.is_autocommit() {
            true => Ok(()),
            false => self.run("ROLLBACK", Vec::new()),
        }
    }

    fn run(&self, sql: &str, params: Vec<Value>) -> Result<(), Error> {
        self.prepare(sql)
            .map_err(failed)?
            .execute(params_from_iter(params))
            .map_err(failed)?;
        Ok(())
    }

    fn rows(&self, sql: &str, params: Vec<Value>) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        self.scan(sql, params, &mut |row| {
            rows.push(row);
            Ok(true)
        })?;
        Ok(rows)
    }

    fn scan(&self, sql: &str, params: Vec<Value>, visit: Visit<'_>) -> Result<(), Error> {
        let mut statement = self.prepare(sql).map_err(failed)?;
        let columns = statement.column_count();
        let mut rows = statement.query(params_from_iter(params)).map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            let value = |column| {
                Ok(match row.get_ref(column)? {
                    ValueRef::Null => Value::Null,
                    ValueRef::Text(_) => Value::Text(row.get(column)?),
                    ValueRef::Blob(bytes) => Value::Bytes(bytes.to_vec()),
                    _ => Value::Integer(row.get(column)?),
                })
            };
            let values: rusqlite::Result<Vec<_>> = (0..columns).map(value).collect();
            if !visit(Row(values.map_err(failed)?.into_iter()))? {
                break;
            }
        }
        Ok(())
    }

    fn format(&self) -> Result<usize, Error> {
        let mut statement = self.prepare("PRAGMA user_version").map_err(failed)?;
        Ok(statement
            .query_row([], |row| row.get::<_, u32>(0))
            .map_err(failed)? as usize)
    }

    fn migrate(&self, script: &str, format: usize) -> Result<(), Error> {
        self.0.execute_batch(script).map_err(failed)?;
        let note = format!("PRAGMA user_version = {format}");
        self.0.execute_batch(&note).map_err(failed)
    }
}
