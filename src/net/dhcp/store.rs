//! Leases on disk, in an SQLite file of their own.

use super::{Client, Lease, Write};
use rackd_model::{Mac, Time};
use rusqlite::{Connection, OpenFlags, Row, params};
use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

pub const VERSION: i64 = 1;
/// Leases in a crowded pool lie far apart, so each one rewrites a page of its
/// own. SQLite's usual 4 KiB made them three times as dear as a fresh pool's.
const PAGE_BYTES: u32 = 1024;
/// The log is folded into the file at this size, as with SQLite's usual pages.
const LOG_BYTES: u32 = 4 << 20;
/// Room for the pages of as many leases as a rack keeps.
const CACHE_KIB: i32 = 6 << 10;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{} has format {found}, and this rackd reads only {VERSION}; run the newer rackd that wrote it", path.display())]
    Newer { path: PathBuf, found: i64 },
    #[error("cannot use the lease file {}: {error}; if it is damaged, remove it and its -wal file, and the rack rebuilds it", path.display())]
    Unusable {
        path: PathBuf,
        error: rusqlite::Error,
    },
    #[error("cannot start the DHCP server: {0}")]
    Start(#[from] std::io::Error),
}

pub(crate) struct Store(pub(super) Connection);

impl Store {
    /// Opens or creates the file, and reads all that it holds.
    pub(super) fn open(path: &Path) -> Result<(Self, Vec<Lease>), StoreError> {
        let unusable = |error| StoreError::Unusable {
            path: path.into(),
            error,
        };
        let found = version(path).map_err(unusable)?;
        if found > VERSION {
            let path = path.into();
            return Err(StoreError::Newer { path, found });
        }
        let loaded = Self::load(path, found == 0).map_err(unusable)?;
        rackd_storage::check_pages(&loaded.0.0).map_err(unusable)?;
        Ok(loaded)
    }

    fn load(path: &Path, is_new: bool) -> rusqlite::Result<(Self, Vec<Lease>)> {
        let mut connection = Connection::open(path)?;
        // A file keeps the size that it was made with.
        connection.pragma_update(None, "page_size", PAGE_BYTES)?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        let page: u32 = connection.pragma_query_value(None, "page_size", |row| row.get(0))?;
        connection.pragma_update(None, "wal_autocheckpoint", LOG_BYTES / page)?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        connection.pragma_update(None, "cache_size", -CACHE_KIB)?;
        if is_new {
            let transaction = connection.transaction()?;
            transaction.execute_batch(include_str!("store.sql"))?;
            transaction.pragma_update(None, "user_version", VERSION)?;
            transaction.commit()?;
        }
        let leases = connection
            .prepare("SELECT ip, mac, client_id, expires, seconds, declined, stranger FROM lease")?
            .query_map([], read)?
            .collect::<Result<_, _>>()?;
        Ok((Self(connection), leases))
    }

    /// Makes all of `writes` durable, or none.
    pub(super) fn commit<'a>(
        &mut self,
        writes: impl IntoIterator<Item = &'a Write>,
    ) -> rusqlite::Result<()> {
        let transaction = self.0.transaction()?;
        {
            let mut put =
                transaction.prepare_cached("REPLACE INTO lease VALUES (?, ?, ?, ?, ?, ?, ?)")?;
            let mut forget = transaction.prepare_cached("DELETE FROM lease WHERE ip = ?")?;
            for write in writes {
                let Write::Put(lease) = write else {
                    forget.execute([write.ip().to_bits()])?;
                    continue;
                };
                let (mac, id) = match &lease.client {
                    Client::Mac(mac) => (Some(mac.0), None),
                    Client::Id(id) => (None, Some(&id[..])),
                };
                let (ip, expires) = (lease.ip.to_bits(), lease.expires.0.cast_signed());
                let (seconds, declined, unknown) = (lease.seconds, lease.declined, lease.unknown);
                put.execute(params![ip, mac, id, expires, seconds, declined, unknown])?;
            }
        }
        transaction.commit()
    }
}

/// Read-only, so that a file from a newer rackd stays as it is.
fn version(path: &Path) -> rusqlite::Result<i64> {
    if !path.exists() {
        return Ok(0);
    }
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    match connection.pragma_query_value(None, "user_version", |row| row.get(0)) {
        // Only a crash while the file was being created leaves a rollback journal.
        Err(rusqlite::Error::SqliteFailure(error, _))
            if error.extended_code.get() == rusqlite::ffi::SQLITE_READONLY_ROLLBACK =>
        {
            Connection::open(path)?.pragma_query_value(None, "user_version", |row| row.get(0))
        }
        result => result,
    }
}

fn read(row: &Row) -> rusqlite::Result<Lease> {
    Ok(Lease {
        ip: Ipv4Addr::from_bits(row.get(0)?),
        client: match row.get(1)? {
            Some(mac) => Client::Mac(Mac(mac)),
            None => Client::Id(row.get::<_, Vec<u8>>(2)?.into()),
        },
        expires: Time(row.get::<_, i64>(3)?.cast_unsigned()),
        seconds: row.get(4)?,
        declined: row.get(5)?,
        unknown: row.get(6)?,
    })
}
