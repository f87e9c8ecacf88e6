//! One face for the readers of ext4, XFS and Btrfs.

use super::window::Window;
use ext4_view::{Ext4, Ext4Error};
use lambutter::Btrfs;
use lamxfs::Xfs;
use std::{
    error::Error,
    fmt::Display,
    io,
    panic::{AssertUnwindSafe, catch_unwind},
};

/// Far more than any folder that is looked into.
pub(crate) const ENTRIES: usize = 16 << 10;
/// Btrfs's subvolume that holds all others.
const TOP_LEVEL: u64 = 5;
/// The type of a folder in Btrfs's directory entries.
const BTRFS_FOLDER: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Folder,
    Link,
    Other,
}

/// Paths are absolute, and lead through folders only.
pub(super) trait Reader {
    /// `None` if there is no such file.
    fn kind(&mut self, path: &str) -> io::Result<Option<Kind>>;
    fn link(&mut self, path: &str) -> io::Result<Vec<u8>>;
    /// Each name, and whether it is a folder's.
    fn list(&mut self, path: &str) -> io::Result<Vec<(Vec<u8>, bool)>>;
    /// Zero at the file's end.
    fn read(&mut self, path: &str, at: u64, buffer: &mut [u8]) -> io::Result<usize>;
}

/// Runs a reader. Those trust some numbers in a file system, and may panic if it is damaged.
pub(super) fn guarded<T>(read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(failed("it is damaged")))
}

pub(super) fn ext4(window: Window) -> io::Result<Box<dyn Reader>> {
    Ok(Box::new(Ext4::load(Box::new(window)).map_err(failed)?))
}

pub(super) fn xfs(window: Window) -> io::Result<Box<dyn Reader>> {
    let size = window.size();
    Ok(Box::new(Xfs::open(window, size).map_err(failed)?))
}

/// At its default subvolume, or at its top level.
pub(super) fn btrfs(window: Window, top_level: bool) -> io::Result<Box<dyn Reader>> {
    let size = window.size();
    let opened = match top_level {
        true => Btrfs::open_subvol_id(window, size, TOP_LEVEL),
        false => Btrfs::open(window, size),
    };
    Ok(Box::new(opened.map_err(failed)?))
}

fn failed(error: impl Display) -> io::Error {
    io::Error::other(error.to_string())
}

fn kind(is_folder: bool, is_link: bool) -> Option<Kind> {
    Some(match (is_folder, is_link) {
        (true, _) => Kind::Folder,
        (_, true) => Kind::Link,
        _ => Kind::Other,
    })
}

impl ext4_view::Ext4Read for Window {
    fn read(&mut self, at: u64, buffer: &mut [u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(self.fill(at, buffer)?)
    }
}

impl Reader for Ext4 {
    fn kind(&mut self, path: &str) -> io::Result<Option<Kind>> {
        match self.symlink_metadata(path) {
            Err(Ext4Error::NotFound) => Ok(None),
            found => (found.map(|it| kind(it.is_dir(), it.is_symlink()))).map_err(failed),
        }
    }

    fn link(&mut self, path: &str) -> io::Result<Vec<u8>> {
        Ok(self.read_link(path).map_err(failed)?.as_ref().to_vec())
    }

    fn list(&mut self, path: &str) -> io::Result<Vec<(Vec<u8>, bool)>> {
        let entries = self.read_dir(path).map_err(failed)?.take(ENTRIES + 1);
        let named = entries.map(|entry| {
            let entry = entry?;
            let is_folder = entry.file_type()?.is_dir();
            Ok((entry.file_name().as_ref().to_vec(), is_folder))
        });
        named.collect::<Result<_, Ext4Error>>().map_err(failed)
    }

    fn read(&mut self, path: &str, at: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.open(path).map_err(failed)?;
        file.seek_to(at).map_err(failed)?;
        file.read_bytes(buffer).map_err(failed)
    }
}

impl lamxfs::BlockRead for Window {
    type Error = io::Error;

    fn read_at(&mut self, at: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.fill(at, buffer)
    }
}

fn in_xfs(path: &str) -> lamxfs::Path<'_> {
    lamxfs::Path::new(path.as_bytes())
}

impl Reader for Xfs<Window> {
    fn kind(&mut self, path: &str) -> io::Result<Option<Kind>> {
        match self.resolve(in_xfs(path)).and_then(|it| self.metadata(&it)) {
            Err(lamxfs::Error::NotFound { .. }) => Ok(None),
            found => (found.map(|it| kind(it.is_dir(), it.is_symlink()))).map_err(failed),
        }
    }

    fn link(&mut self, path: &str) -> io::Result<Vec<u8>> {
        self.read_link(in_xfs(path)).map_err(failed)
    }

    fn list(&mut self, path: &str) -> io::Result<Vec<(Vec<u8>, bool)>> {
        let entries = self.read_dir(in_xfs(path)).map_err(failed)?.into_iter();
        let named = entries.map(|it| (it.name, it.kind == lamxfs::EntryKind::Directory));
        Ok(named.collect())
    }

    fn read(&mut self, path: &str, at: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let inode = self.resolve(in_xfs(path)).map_err(failed)?;
        self.read_file_at(&inode, at, buffer).map_err(failed)
    }
}

impl lambutter::BlockRead for Window {
    type Error = io::Error;

    fn read_at(&mut self, at: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.fill(at, buffer)
    }
}

fn in_btrfs(path: &str) -> io::Result<lambutter::Path<'_>> {
    lambutter::Path::new(path.as_bytes()).ok_or(io::ErrorKind::InvalidFilename.into())
}

impl Reader for Btrfs<Window> {
    fn kind(&mut self, path: &str) -> io::Result<Option<Kind>> {
        match self
            .resolve(in_btrfs(path)?)
            .and_then(|it| self.metadata(&it))
        {
            Err(lambutter::Error::NotFound) => Ok(None),
            found => (found.map(|it| kind(it.is_dir(), it.is_symlink()))).map_err(failed),
        }
    }

    fn link(&mut self, path: &str) -> io::Result<Vec<u8>> {
        self.read_link(in_btrfs(path)?).map_err(failed)
    }

    fn list(&mut self, path: &str) -> io::Result<Vec<(Vec<u8>, bool)>> {
        let entries = self.read_dir(in_btrfs(path)?).map_err(failed)?.into_iter();
        Ok((entries.map(|it| (it.name, it.kind_byte == BTRFS_FOLDER))).collect())
    }

    fn read(&mut self, path: &str, at: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let inode = self.resolve(in_btrfs(path)?).map_err(failed)?;
        self.read_file_at(&inode, at, buffer).map_err(failed)
    }
}
