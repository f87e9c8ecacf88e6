//! Names as clients send them, and files that stay inside one folder.

use super::Refusal;
use std::{
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::Path,
};

/// Above any path that fits in a TFTP request or a boot script's line.
const MAX_PATH: usize = 1024;

/// `path` with single forward slashes and none at either end. `None` if it is
/// empty or too long, or has `..` or a control character.
pub fn tidy(path: &str) -> Option<String> {
    if path.len() > MAX_PATH || path.contains(char::is_control) {
        return None;
    }
    let parts = path.split(['/', '\\']);
    let parts: Vec<&str> = parts.filter(|part| !matches!(*part, "" | ".")).collect();
    (!parts.is_empty() && !parts.contains(&"..")).then(|| parts.join("/"))
}

/// Opens the regular file `name` under `folder`, and tells its length. Symbolic
/// links are followed only if they end inside the folder.
pub fn open_beneath(folder: &Path, name: &str) -> Result<(File, u64), Refusal> {
    let name = tidy(name).ok_or(Refusal::Denied)?;
    open_inside(folder, &name).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Refusal::NotFound,
        io::ErrorKind::InvalidFilename => Refusal::NotFound,
        _ => Refusal::Denied,
    })
}

/// Pins the file, asks the kernel where that one is, and only then opens it, so
/// a link swapped meanwhile changes nothing. `openat2` would do as well, but
/// systemd's sandbox can block it.
fn open_inside(folder: &Path, name: &str) -> io::Result<(File, u64)> {
    let folder = folder.canonicalize()?;
    // `O_PATH` neither waits on a FIFO nor wakes a device.
    let mut options = File::options();
    let pinned = options
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(folder.join(name))?;
    let handle = format!("/proc/self/fd/{}", pinned.as_raw_fd());
    if !fs::read_link(&handle)?.starts_with(&folder) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let metadata = pinned.metadata()?;
    if !metadata.is_file() {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok((File::open(handle)?, metadata.len()))
}
