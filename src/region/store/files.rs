//! Files in a shared database, for which each process's folder is only a cache.
//! With SQLite the folder is all there is.

use super::{
    Error, Store, Tx,
    engine::{Access, Params, Value},
    integer,
};
use rackd_model::{Blob, Digest, Id};
use rackd_storage::Blobs;
use std::{collections::HashSet, time::Duration};

/// Every chunk but a file's last is this long.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;

const PUT_CHUNK: &str = "INSERT INTO shared_chunks (upload, start, bytes) VALUES ($1, $2, $3)";
/// Deleting the chunks takes long, so that is left to [`Store::tidy`].
const DISOWN: &str = "UPDATE shared_files SET sha256 = 'gone ' || upload WHERE sha256 = $1";

impl Store {
    /// Holds up no writer. It blocks.
    pub(crate) fn put_chunk(&self, upload: Id, start: u64, bytes: Vec<u8>) -> Result<(), Error> {
        let sql = self.engine.begin(Access::Aside)?;
        let chunk = (upload.to_string(), integer(start), Value::Bytes(bytes));
        sql.run(PUT_CHUNK, chunk.values())?;
        sql.commit()
    }

    /// Deletes chunks that no file has, and messages that all have read. It blocks.
    pub(crate) fn tidy(&self, grace: Duration) -> Result<(), Error> {
        if !self.shared {
            return Ok(());
        }
        let sql = self.engine.begin(Access::Aside)?;
        for statement in [
            "WITH gone AS (DELETE FROM shared_files WHERE sha256 LIKE 'gone %' RETURNING upload)
             DELETE FROM shared_chunks WHERE upload IN (SELECT upload FROM gone)",
            &format!(
                "DELETE FROM shared_chunks WHERE stored < now() - interval '{} s'
                 AND upload NOT IN (SELECT upload FROM shared_files)",
                grace.as_secs()
            ),
            "DELETE FROM shared_notes WHERE stored < now() - interval '5 min'",
        ] {
            sql.run(statement, Vec::new())?;
        }
        sql.commit()
    }
}

impl Tx<'_> {
    pub(crate) fn has_file(&self, blobs: &Blobs, blob: Blob) -> Result<bool, Error> {
        match self.store.shared {
            true => Ok(self.shared_file(blob.sha256)? == Some(blob)),
            false => Ok(blobs.has(blob)),
        }
    }

    pub(crate) fn shared_file(&self, sha256: Digest) -> Result<Option<Blob>, Error> {
        let sql = "SELECT size FROM shared_files WHERE sha256 = $1";
        let size = self.rows(sql, [sha256.to_string()])?.pop();
        let size = size.map(|mut row| row.number()).transpose()?;
        Ok(size.map(|size| Blob { sha256, size }))
    }

    pub(crate) fn chunk(&self, sha256: Digest, start: u64) -> Result<Vec<u8>, Error> {
        let sql = "SELECT bytes FROM shared_chunks JOIN shared_files USING (upload)
                   WHERE sha256 = $1 AND start = $2";
        let found = self.rows(sql, (sha256.to_string(), integer(start)))?.pop();
        match found.and_then(|mut row| row.0.next()) {
            Some(Value::Bytes(bytes)) if !bytes.is_empty() => Ok(bytes),
            _ => Err(Error::ChunkMissing(sha256)),
        }
    }

    /// Makes a file of an upload's chunks.
    pub(crate) fn name_upload(&self, upload: Id, blob: Blob) -> Result<(), Error> {
        let (upload, sha256) = (upload.to_string(), blob.sha256.to_string());
        let chunks = self.rows("SELECT 1 FROM shared_chunks WHERE upload = $1", [&upload])?;
        if chunks.len() as u64 != blob.size.div_ceil(CHUNK_BYTES as u64) {
            return Err(Error::UploadIncomplete);
        }
        self.run(DISOWN, [&sha256])?;
        self.run(
            "INSERT INTO shared_files (sha256, size, upload) VALUES ($1, $2, $3)",
            (sha256, integer(blob.size), upload),
        )
    }

    /// Shares a file that was put into the folder alone.
    pub(crate) fn keep_file(&self, blobs: &Blobs, blob: Blob) -> Result<(), Error> {
        if self.has_file(blobs, blob)? {
            return Ok(());
        }
        let content = blobs.map(blob.sha256).ok();
        let content = content.filter(|it| self.store.shared && Blob::of(it) == blob);
        let content = content.ok_or(Error::FileDamaged(blob.sha256))?;
        let upload = Id::random();
        for (start, chunk) in (0..).step_by(CHUNK_BYTES).zip(content.chunks(CHUNK_BYTES)) {
            let chunk = Value::Bytes(chunk.to_vec());
            self.run(PUT_CHUNK, (upload.to_string(), integer(start), chunk))?;
        }
        self.name_upload(upload, blob)
    }

    /// Gives up the `unused` files, and those older than `grace` that are not `needed`.
    pub(crate) fn disown_files(
        &self,
        needed: &HashSet<Digest>,
        unused: &HashSet<Digest>,
        grace: Duration,
    ) -> Result<(), Error> {
        if !self.store.shared {
            return Ok(());
        }
        let old = format!(
            "SELECT sha256 FROM shared_files WHERE stored < now() - interval '{} s'",
            grace.as_secs()
        );
        let old = self.rows(&old, [])?.into_iter();
        old.filter_map(|mut row| row.text().ok()?.parse().ok())
            .filter(|sha256| !needed.contains(sha256))
            .chain(unused.iter().copied())
            .try_for_each(|sha256| self.run(DISOWN, [sha256.to_string()]))
    }
}
