//! Whether a stored file still has the SHA-256 that names it. The verdict is
//! remembered for as long as the file looks untouched.

use super::Blobs;
use parking_lot::Mutex;
use rackd_model::Digest;
use ring::digest::{Context, SHA256};
use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    sync::Arc,
};

const BUFFER: usize = 256 << 10;

#[derive(Clone, Debug, Default)]
pub(super) struct Verdicts(Arc<Mutex<HashMap<Digest, (Stamp, bool)>>>);

/// What any write, and any replacement, changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp(u64, u64, i64, i64);

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self(file.ino(), file.len(), file.mtime(), file.mtime_nsec())
    }
}

impl Verdicts {
    pub(super) fn note(&self, sha256: Digest, file: &Metadata, sound: bool) {
        self.0.lock().insert(sha256, (Stamp::of(file), sound));
    }

    pub(super) fn forget(&self, sha256: Digest) {
        self.0.lock().remove(&sha256);
    }
}

impl Blobs {
    /// Whether the file is sound; `None` if it has not been read since it last changed.
    pub fn verdict(&self, sha256: Digest) -> Option<bool> {
        let now = Stamp::of(&fs::metadata(self.path(sha256)).ok()?);
        let (then, sound) = *self.verdicts.0.lock().get(&sha256)?;
        (then == now).then_some(sound)
    }

    /// Reads the file unless there is a verdict. It blocks.
    pub fn check(&self, sha256: Digest) -> io::Result<bool> {
        self.verdict(sha256)
            .map_or_else(|| self.recheck(sha256), Ok)
    }

    /// Reads the file in any case, since a disk can rot without a write. It blocks.
    pub fn recheck(&self, sha256: Digest) -> io::Result<bool> {
        let path = self.path(sha256);
        let mut file = File::open(&path)?;
        let (before, mut hash) = (file.metadata()?, Context::new(&SHA256));
        let mut buffer = vec![0; BUFFER];
        while let read @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..read]);
        }
        let sound = Digest::from(hash.finish()) == sha256;
        if !sound {
            tracing::warn!("{} is damaged: it has another SHA-256", path.display());
        }
        self.verdicts.note(sha256, &before, sound);
        Ok(sound)
    }

    /// Takes a damaged file out of the way of a fresh copy.
    pub fn discard(&self, sha256: Digest) -> io::Result<()> {
        self.verdicts.forget(sha256);
        fs::remove_file(self.path(sha256))
    }
}
