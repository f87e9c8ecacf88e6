//! Reads the kernel's attribute files. One that is absent, unreadable or blank
//! means that the device does not tell, which is never an error.

use std::{fs, path::Path, str::FromStr};

pub(super) fn text(path: impl AsRef<Path>) -> Option<String> {
    unpadded(&fs::read(path).ok()?)
}

pub(super) fn number<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.parse().ok()
}

pub(super) fn flag(path: impl AsRef<Path>) -> bool {
    number(path) == Some(1)
}

/// Devices pad their strings with spaces or zeros, at either end.
pub(crate) fn unpadded(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
    (!text.is_empty()).then(|| text.to_owned())
}

/// A folder's entries, with `sdz` before `sdaa` and `eth2` before `eth10`.
pub(super) fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort_by_cached_key(|name| (name.len(), name.clone()));
    names
}

/// The last part of a symbolic link's target.
pub(crate) fn link_name(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_str()?.to_owned())
}
