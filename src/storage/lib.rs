//! What both roles keep on disk in the same way: files by digest, versioned
//! SQLite databases, and sealed secrets.

pub mod archive;
mod blobs;
mod checks;
mod database;
pub mod encryption;
mod files;
mod inspect;
mod mappings;
mod vault;

pub use blobs::{Blobs, Intake};
pub use database::{check_pages, is_damage, open_database};
pub use files::{holds_data, read_bytes, read_text};
pub use inspect::{RETIRED, inspect_database};
pub use mappings::Mappings;
pub use vault::Vault;

use std::{
    fs::{DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

/// Makes a folder that only this user can enter.
pub fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Writes a file that only this user can read, whole or not at all.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}
