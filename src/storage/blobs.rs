//! A folder of files named by their SHA-256. A file gets its name only once it
//! is whole, checked and synced, and never changes afterwards.

use super::checks::Verdicts;
use bytes::Bytes;
use rackd_model::{Blob, Digest, Id};
use ring::digest::{Context, SHA256};
use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};

/// Each read or write is a hop to another thread, so they are large.
const BUFFER: usize = 1 << 20;
const PARTIAL: &str = "partial";

#[derive(Clone, Debug)]
pub struct Blobs {
    folder: PathBuf,
    pub(super) verdicts: Verdicts,
}

/// A file on its way in.
pub struct Intake {
    blobs: Blobs,
    path: PathBuf,
    file: BufWriter<tokio::fs::File>,
    hash: Context,
    size: u64,
    /// Whether what has arrived outlives a break.
    resumable: bool,
}

impl Blobs {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        super::private_folder(&folder)?;
        Ok(Self {
            folder,
            verdicts: Verdicts::default(),
        })
    }

    pub fn path(&self, sha256: Digest) -> PathBuf {
        self.folder.join(sha256.to_string())
    }

    pub fn has(&self, blob: Blob) -> bool {
        fs::metadata(self.path(blob.sha256)).is_ok_and(|file| file.len() == blob.size)
    }

    /// The content, mapped instead of read, so that any number of transfers
    /// share the page cache and cost no memory of their own.
    pub fn map(&self, sha256: Digest) -> io::Result<Bytes> {
        let file = File::open(self.path(sha256))?;
        // SAFETY: the folder is private, and a named file is never written or
        // truncated, only unlinked, which leaves a mapping whole.
        let mapped = unsafe { memmap2::Mmap::map(&file)? };
        Ok(Bytes::from_owner(mapped))
    }

    /// Shares another store's copy, if it is sound and both are on one file
    /// system. It blocks.
    pub fn link_from(&self, other: &Self, sha256: Digest) -> io::Result<()> {
        if !other.check(sha256)? {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let path = self.path(sha256);
        fs::hard_link(other.path(sha256), &path)?;
        self.verdicts.note(sha256, &fs::metadata(path)?, true);
        Ok(())
    }

    /// Stores something small. It blocks.
    pub fn put(&self, content: &[u8]) -> io::Result<Blob> {
        let blob = Blob::of(content);
        super::write_private(&self.path(blob.sha256), content)?;
        Ok(blob)
    }

    /// For an upload, whose digest is not known until it ends.
    pub async fn receive(&self) -> io::Result<Intake> {
        self.intake(&Id::random().to_string(), false).await
    }

    /// For a download, which goes on from whatever an earlier one left.
    pub async fn resume(&self, sha256: Digest) -> io::Result<Intake> {
        self.intake(&sha256.to_string(), true).await
    }

    async fn intake(&self, stem: &str, resumable: bool) -> io::Result<Intake> {
        let path = self.folder.join(format!("{stem}.{PARTIAL}"));
        let mut options = tokio::fs::OpenOptions::new();
        options.read(true).append(true).create(true).mode(0o600);
        let mut file = options.open(&path).await?;
        let (mut hash, mut size, mut buffer) = (Context::new(&SHA256), 0, vec![0; BUFFER]);
        while let read @ 1.. = file.read(&mut buffer).await? {
            hash.update(&buffer[..read]);
            size += read as u64;
        }
        let file = BufWriter::with_capacity(BUFFER, file);
        Ok(Intake {
            blobs: self.clone(),
            path,
            file,
            hash,
            size,
            resumable,
        })
    }

    /// Removes what is not `needed` and was last written longer ago than `grace`.
    pub fn sweep(&self, needed: impl Fn(Digest) -> bool, grace: Duration) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            let digest = path
                .file_stem()
                .and_then(|stem| stem.to_str()?.parse().ok());
            if !digest.is_some_and(&needed) && age(&path).is_some_and(|age| age >= grace) {
                fs::remove_file(path)?;
                digest.inspect(|digest| self.verdicts.forget(*digest));
            }
        }
        Ok(())
    }

    /// Bytes that this user may still write.
    pub fn free_bytes(&self) -> io::Result<u64> {
        let usage = nix::sys::statvfs::statvfs(&self.folder)?;
        Ok(usage.blocks_available() * usage.fragment_size())
    }
}

fn age(path: &Path) -> Option<Duration> {
    let modified = fs::metadata(path).ok()?.modified().ok()?;
    Some(modified.elapsed().unwrap_or_default())
}

impl Intake {
    pub fn blob(&self) -> Blob {
        Blob {
            sha256: self.hash.clone().finish().into(),
            size: self.size,
        }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hash.update(bytes);
        self.size += bytes.len() as u64;
        self.file.write_all(bytes).await
    }

    /// Keeps what has arrived for the next attempt.
    pub async fn flush(&mut self) -> io::Result<()> {
        self.file.flush().await
    }

    /// Names the file. One that is not what was `expected` is thrown away.
    pub async fn finish(mut self, expected: Option<Blob>) -> io::Result<Blob> {
        self.resumable = false;
        let blob = self.blob();
        if let Some(expected) = expected.filter(|expected| *expected != blob) {
            let message = format!(
                "{} arrived with the SHA-256 {}",
                expected.sha256, blob.sha256
            );
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        self.file.flush().await?;
        self.file.get_ref().sync_all().await?;
        let written = self.file.get_ref().metadata().await?;
        self.blobs.verdicts.note(blob.sha256, &written, true);
        tokio::fs::rename(&self.path, self.blobs.path(blob.sha256)).await?;
        let folder = tokio::fs::File::open(&self.blobs.folder).await?;
        folder.sync_all().await?;
        Ok(blob)
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        if !self.resumable {
            // Already gone if it was finished; otherwise a sweep will take it.
            let _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_download_resumes_and_a_wrong_one_is_thrown_away() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(folder.path().join("blobs")).unwrap();
        let blob = Blob::of(b"kernel");

        let mut wrong = blobs.resume(blob.sha256).await.unwrap();
        wrong.write(b"colonel").await.unwrap();
        assert!(wrong.finish(Some(blob)).await.is_err());
        assert!(!blobs.has(blob));

        let mut first = blobs.resume(blob.sha256).await.unwrap();
        assert_eq!(first.size(), 0);
        first.write(b"ker").await.unwrap();
        first.flush().await.unwrap();
        drop(first);
        let mut second = blobs.resume(blob.sha256).await.unwrap();
        assert_eq!(second.size(), 3);
        second.write(b"nel").await.unwrap();
        second.finish(Some(blob)).await.unwrap();
        assert_eq!(&blobs.map(blob.sha256).unwrap()[..], b"kernel");

        blobs
            .sweep(|digest| digest == blob.sha256, Duration::ZERO)
            .unwrap();
        assert!(blobs.has(blob));
        blobs.sweep(|_| false, Duration::ZERO).unwrap();
        assert!(!blobs.has(blob));
    }
}
