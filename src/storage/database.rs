//! Opens a SQLite file and brings it to the current format.

use anyhow::{Context, anyhow, bail};
use rusqlite::{Connection, ErrorCode};
use std::{path::Path, time::Duration};

/// `migrations[n]` takes format `n` to format `n + 1`. A file in a later format
/// is refused before anything is written to it. `if_damaged` is the fix for a damaged one.
pub fn open_database(
    path: &Path,
    migrations: &[&str],
    if_damaged: &str,
) -> anyhow::Result<Connection> {
    let open = || {
        let mut connection = Connection::open(path)?;
        connection.busy_timeout(Duration::from_secs(10))?;
        let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let Some(pending) = migrations.get(format as usize..) else {
            let known = migrations.len();
            bail!(
                "it has format {format}, and this rackd knows up to {known}; run the newer rackd that wrote it"
            );
        };
        check_pages(&connection).context("it is damaged")?;
        let tables = "SELECT COUNT(*) FROM sqlite_schema";
        if format == 0 && connection.query_row(tables, [], |row| row.get::<_, u32>(0))? > 0 {
            bail!("it is another program's database");
        }
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        connection.set_prepared_statement_cache_capacity(64);
        if !pending.is_empty() {
            let transaction = connection.transaction()?;
            pending
                .iter()
                .try_for_each(|sql| transaction.execute_batch(sql))?;
            transaction.pragma_update(None, "user_version", u32::try_from(migrations.len())?)?;
            transaction.commit()?;
        }
        Ok(connection)
    };
    let opened = open().with_context(|| format!("cannot open {}", path.display()));
    opened.map_err(|error| match error.downcast_ref().is_some_and(is_damage) {
        true => anyhow!("{error:#}; {if_damaged}"),
        false => error,
    })
}

pub fn is_damage(error: &rusqlite::Error) -> bool {
    let code = error.sqlite_error_code();
    matches!(
        code,
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
    )
}

/// Reads every page, since a damaged one would otherwise show only when it is needed.
pub fn check_pages(connection: &Connection) -> rusqlite::Result<()> {
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict == "ok" {
        return Ok(());
    }
    let code = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT);
    Err(rusqlite::Error::SqliteFailure(
        code,
        Some(verdict.replace('\n', " ")),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrates_forward_and_leaves_a_newer_file_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.db");
        let steps = [
            "CREATE TABLE t (a); INSERT INTO t VALUES (7)",
            "ALTER TABLE t ADD b",
        ];
        drop(open_database(&path, &steps[..1], "").unwrap());
        let migrated = open_database(&path, &steps, "").unwrap();
        let row = migrated.query_row("SELECT a FROM t WHERE b IS NULL", [], |row| {
            row.get::<_, u8>(0)
        });
        assert_eq!(row.unwrap(), 7);
        drop(migrated);

        let before = std::fs::read(&path).unwrap();
        let error = open_database(&path, &steps[..1], "").unwrap_err();
        assert!(
            format!("{error:#}").contains("it has format 2"),
            "{error:#}"
        );
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}
