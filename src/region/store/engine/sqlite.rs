//! SQLite, in the region's folder.

use super::{Access, Connection, Engine, Error, Row, Value, Visit};
use anyhow::Context;
use rackd_storage::{RETIRED, is_damage, open_database};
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
pub(crate) type Table = (String, Vec<String>);

struct Sqlite(rusqlite::Connection);

/// Brings the file to the format of `migrations`, or refuses it untouched.
pub(crate) fn open(path: &Path, migrations: &[&str]) -> anyhow::Result<Engine> {
    drop(open_database(path, migrations, "restore a backup")?);
    let path = path.to_owned();
    Ok(Engine::new(Box::new(move |access| {
        let connection = rusqlite::Connection::open(&path)?;
        connection.busy_timeout(BUSY)?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        connection.pragma_update(None, "query_only", access != Access::Write)?;
        if access == Access::Write {
            connection.pragma_update(None, "cache_size", -WRITER_CACHE_KIB)?;
        }
        connection.set_prepared_statement_cache_capacity(64);
        Ok(Box::new(Sqlite(connection)))
    })))
}

/// 0 where there is no file.
pub(crate) fn format_of(path: &Path) -> anyhow::Result<usize> {
    if !path.try_exists()? {
        return Ok(0);
    }
    let read = || Sqlite(rusqlite::Connection::open(path)?).format();
    read().with_context(|| format!("cannot open {}", path.display()))
}

pub(crate) fn retire(path: &Path) -> anyhow::Result<()> {
    let write =
        || Sqlite(rusqlite::Connection::open(path)?).migrate("PRAGMA synchronous = FULL", RETIRED);
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The tables that these migrations make, on either engine.
pub(crate) fn tables(migrations: &[&str]) -> Result<Vec<Table>, Error> {
    let model = Sqlite(rusqlite::Connection::open_in_memory()?);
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

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let cause = error.to_string();
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::DiskFull,
            _ if is_damage(&error) => Self::Damaged(cause),
            _ => Self::Statement {
                database: "the region's database".to_owned(),
                cause,
            },
        }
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
        self.prepare(sql)?.execute(params_from_iter(params))?;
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
        let mut statement = self.prepare(sql)?;
        let columns = statement.column_count();
        let mut rows = statement.query(params_from_iter(params))?;
        while let Some(row) = rows.next()? {
            let value = |column| {
                Ok(match row.get_ref(column)? {
                    ValueRef::Null => Value::Null,
                    ValueRef::Text(_) => Value::Text(row.get(column)?),
                    ValueRef::Blob(bytes) => Value::Bytes(bytes.to_vec()),
                    _ => Value::Integer(row.get(column)?),
                })
            };
            let values: rusqlite::Result<Vec<_>> = (0..columns).map(value).collect();
            if !visit(Row(values?.into_iter()))? {
                break;
            }
        }
        Ok(())
    }

    fn format(&self) -> Result<usize, Error> {
        let mut statement = self.prepare("PRAGMA user_version")?;
        Ok(statement.query_row([], |row| row.get::<_, u32>(0))? as usize)
    }

    fn migrate(&self, script: &str, format: usize) -> Result<(), Error> {
        self.0.execute_batch(script)?;
        let note = format!("PRAGMA user_version = {format}");
        Ok(self.0.execute_batch(&note)?)
    }
}
