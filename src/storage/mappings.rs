//! Lets all transfers of one stored file share one descriptor and one mapping.

use super::Blobs;
use bytes::Bytes;
use memmap2::Mmap;
use parking_lot::Mutex;
use rackd_model::Digest;
use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    sync::{Arc, Weak},
};

/// It keeps nothing open by itself, so a file that is removed frees its space.
#[derive(Default)]
pub struct Mappings(Mutex<HashMap<Digest, Weak<Mapping>>>);

struct Mapping {
    file: Arc<File>,
    inode: u64,
    bytes: Mmap,
}

struct Share(Arc<Mapping>);

impl AsRef<[u8]> for Share {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl Mappings {
    /// What is in the folder now: a file that was replaced or cut is opened anew.
    pub fn open(&self, blobs: &Blobs, sha256: Digest) -> io::Result<(Bytes, Arc<File>)> {
        let path = blobs.path(sha256);
        let now = fs::metadata(&path)?;
        let known = self.0.lock().get(&sha256).and_then(Weak::upgrade);
        let mapping = match known {
            Some(it) if it.inode == now.ino() && it.bytes.len() as u64 == now.len() => it,
            _ => {
                let file = Arc::new(File::open(path)?);
                let mapping = Arc::new(Mapping {
                    inode: file.metadata()?.ino(),
                    // SAFETY: as for `Blobs::map`, a named file is never written or truncated.
                    bytes: unsafe { Mmap::map(&*file)? },
                    file,
                });
                let mut mappings = self.0.lock();
                mappings.retain(|_, mapping| mapping.strong_count() > 0);
                mappings.insert(sha256, Arc::downgrade(&mapping));
                mapping
            }
        };
        let file = mapping.file.clone();
        Ok((Bytes::from_owner(Share(mapping)), file))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_shared_until_it_is_removed_or_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(folder.path().join("blobs")).unwrap();
        let (mappings, sha256) = (Mappings::default(), blobs.put(b"kernel").unwrap().sha256);
        let open = || mappings.open(&blobs, sha256);
        let (bytes, file) = open().unwrap();
        assert!(Arc::ptr_eq(&file, &open().unwrap().1));

        fs::remove_file(blobs.path(sha256)).unwrap();
        assert_eq!(open().unwrap_err().kind(), io::ErrorKind::NotFound);
        blobs.put(b"kernel").unwrap();
        assert!(!Arc::ptr_eq(&file, &open().unwrap().1));
        assert_eq!(&bytes[..], b"kernel");
    }
}
