//! The package cache on disk: bounded, and the least recently used goes first.
//!
//! A file is named by its URL's digest. It holds the content, then a [`Tag`] as
//! JSON, that JSON's length and [`FORMAT`], so one rename stores all of it.

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use rackd_model::Digest;
use rackd_protocol::link::services::Validators;
use rackd_storage::private_folder;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};
use tempfile::NamedTempFile;

const FORMAT: &[u8; 16] = b"rackd-package-1\n";
/// Files are counted in these, which bounds their number too.
const BLOCK: u64 = 16 << 10;
/// Left on the disk for leases and facts.
const SPARE_BYTES: u64 = 256 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Tag {
    /// The mirror has no such file. apt needs to hear that with the region away too.
    pub missing: bool,
    pub validators: Validators,
    /// It is known not to have broken off. One that is not known is fetched again.
    #[serde(default)]
    pub whole: bool,
}

pub(super) struct Stored {
    pub file: File,
    pub size: u64,
    pub tag: Tag,
}

pub(crate) struct PackageCache {
    folder: PathBuf,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    limit: u64,
    /// With what the files on their way have reserved.
    used: u64,
    files: HashMap<Digest, (u64, u64)>,
    by_use: BTreeMap<u64, Digest>,
    uses: u64,
}

impl Index {
    fn add(&mut self, key: Digest, bytes: u64) {
        self.take(key);
        (self.uses, self.used) = (self.uses + 1, self.used + bytes);
        self.files.insert(key, (self.uses, bytes));
        self.by_use.insert(self.uses, key);
    }

    fn take(&mut self, key: Digest) -> Option<u64> {
        let (used_at, bytes) = self.files.remove(&key)?;
        self.by_use.remove(&used_at);
        self.used -= bytes;
        Some(bytes)
    }
}

impl PackageCache {
    /// Removes what a crash left half written.
    pub(super) fn open(folder: &Path) -> io::Result<Arc<Self>> {
        private_folder(folder)?;
        let mut found = Vec::new();
        for entry in fs::read_dir(folder)? {
            let (path, about) = entry.and_then(|it| Ok((it.path(), it.metadata()?)))?;
            let name = path.file_name();
            match name.and_then(|name| name.to_str()?.parse::<Digest>().ok()) {
                Some(key) => found.push((about.modified()?, key, about.len())),
                None => drop(fs::remove_file(path)),
            }
        }
        found.sort_by_key(|(used, ..)| *used);
        let mut index = Index::default();
        for (_, key, bytes) in found {
            index.add(key, bytes.next_multiple_of(BLOCK));
        }
        Ok(Arc::new(Self {
            folder: folder.to_owned(),
            index: Mutex::new(index),
        }))
    }

    fn path(&self, key: Digest) -> PathBuf {
        self.folder.join(key.to_string())
    }

    pub(crate) fn set_limit(&self, bytes: u64) {
        self.index.lock().limit = bytes;
        self.reserve(0);
    }

    /// Evicts until `bytes` more fit, and returns whether they do.
    fn reserve(&self, bytes: u64) -> bool {
        loop {
            let mut index = self.index.lock();
            if index.used + bytes <= index.limit {
                index.used += bytes;
                return true;
            }
            if !self.evict(&mut index) {
                return false;
            }
        }
    }

    /// False if there is no file left.
    fn evict(&self, index: &mut Index) -> bool {
        let Some((_, &oldest)) = index.by_use.first_key_value() else {
            return false;
        };
        index.take(oldest);
        // Whoever is reading it keeps it open.
        let _ = fs::remove_file(self.path(oldest));
        true
    }

    /// Evicts until the disk has room for `bytes` that are reserved, unless even an
    /// empty cache would leave none.
    fn free_disk(&self, bytes: u64) -> Result<()> {
        loop {
            let disk = nix::sys::statvfs::statvfs(&self.folder)?;
            let free = disk.blocks_available() * disk.fragment_size();
            let lacking = (bytes + SPARE_BYTES).saturating_sub(free);
            if lacking == 0 {
                return Ok(());
            }
            let mut index = self.index.lock();
            ensure!(
                lacking <= index.used - bytes && self.evict(&mut index),
                "the rack's disk is nearly full; free some space there"
            );
        }
    }

    /// A file that is damaged, or of another format, counts as absent.
    pub(super) fn get(&self, key: Digest) -> Option<Stored> {
        let file = File::open(self.path(key)).ok()?;
        let mut end = [0; 2 + FORMAT.len()];
        let tag_end = file.metadata().ok()?.len().checked_sub(end.len() as u64)?;
        file.read_exact_at(&mut end, tag_end).ok()?;
        let mut tag = vec![0; u16::from_be_bytes([end[0], end[1]]).into()];
        let size = tag_end
            .checked_sub(tag.len() as u64)
            .filter(|_| end.ends_with(FORMAT))?;
        file.read_exact_at(&mut tag, size).ok()?;
        // It only orders eviction after a restart.
        let _ = file.set_modified(SystemTime::now());
        let mut index = self.index.lock();
        if let Some(bytes) = index.take(key) {
            index.add(key, bytes);
        }
        Some(Stored {
            file,
            size,
            tag: serde_json::from_slice(&tag).ok()?,
        })
    }

    pub(super) fn begin(self: &Arc<Self>, size: Option<u64>) -> Result<Draft> {
        let file = NamedTempFile::new_in(&self.folder)?;
        let mut draft = Draft {
            file,
            written: 0,
            room: Room(self.clone(), 0),
        };
        draft.make_room(size.unwrap_or(0))?;
        Ok(draft)
    }
}

/// A file on its way. Dropping it leaves nothing.
pub(super) struct Draft {
    file: NamedTempFile,
    written: u64,
    room: Room,
}

struct Room(Arc<PackageCache>, u64);

impl Drop for Room {
    fn drop(&mut self) {
        self.0.index.lock().used -= self.1;
    }
}

impl Draft {
    fn make_room(&mut self, size: u64) -> Result<()> {
        let Room(cache, reserved) = &mut self.room;
        let full = "it does not fit the rack's cache; raise `cache` under [packages]";
        ensure!(size <= cache.index.lock().limit, full);
        let more = size.next_multiple_of(BLOCK).saturating_sub(*reserved);
        if more > 0 {
            ensure!(cache.reserve(more), full);
            *reserved += more;
            cache.free_disk(more)?;
        }
        Ok(())
    }

    pub(super) fn reader(&self) -> io::Result<File> {
        self.file.reopen()
    }

    /// Returns how much it holds now.
    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<u64> {
        self.written += bytes.len() as u64;
        self.make_room(self.written)?;
        self.file.write_all(bytes)?;
        Ok(self.written)
    }

    pub(super) fn finish(mut self, key: Digest, tag: &Tag) -> Result<()> {
        let tag = serde_json::to_vec(tag)?;
        self.write(&[&tag[..], &u16::try_from(tag.len())?.to_be_bytes(), FORMAT].concat())?;
        self.file.as_file().sync_all()?;
        let Room(cache, reserved) = &mut self.room;
        let mut index = cache.index.lock();
        self.file.persist(cache.path(key))?;
        index.used -= *reserved;
        index.add(key, std::mem::take(reserved));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_goes_and_a_damaged_file_is_absent() {
        let folder = tempfile::tempdir().unwrap();
        let cache = PackageCache::open(folder.path()).unwrap();
        cache.set_limit(2 * BLOCK);
        let [a, b, c] = [b"a", b"b", b"c"].map(|name| Digest::of(name));
        let store = |key| {
            let mut draft = cache.begin(None).unwrap();
            draft.write(b"hello").unwrap();
            draft.finish(key, &Tag::default()).unwrap();
        };
        store(a);
        store(b);
        assert_eq!(cache.get(a).unwrap().size, 5);
        assert!(cache.begin(Some(u64::MAX)).is_err());
        store(c);
        assert_eq!(
            [a, b, c].map(|key| cache.get(key).is_some()),
            [true, false, true]
        );
        let whole = fs::read(cache.path(a)).unwrap();
        for length in 0..whole.len() {
            fs::write(cache.path(a), &whole[..length]).unwrap();
            assert!(cache.get(a).is_none());
        }
        cache.set_limit(0);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
