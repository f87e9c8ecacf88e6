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

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn names_are_tidied_or_refused() {
        for name in ["a/b", "/a/b", "//a//b/", "\\a\\b", "./a/./b"] {
            assert_eq!(tidy(name).as_deref(), Some("a/b"), "{name}");
        }
        for name in [
            "",
            "/",
            "..",
            "a/../b",
            "a\\..\\b",
            "a\0",
            "a\nb",
            &"a".repeat(1025),
        ] {
            assert_eq!(tidy(name), None, "{name}");
        }
    }

    #[test]
    fn only_regular_files_inside_the_folder_open() {
        let dir = tempfile::tempdir().unwrap();
        let (folder, outside) = (dir.path().join("files"), dir.path().join("files-private"));
        fs::create_dir_all(folder.join("sub")).unwrap();
        fs::write(folder.join("sub/a"), "abc").unwrap();
        fs::write(&outside, "secret").unwrap();
        symlink("sub/a", folder.join("relative")).unwrap();
        symlink(folder.join("sub"), folder.join("absolute")).unwrap();
        symlink(&outside, folder.join("out")).unwrap();
        symlink("..", folder.join("up")).unwrap();
        nix::unistd::mkfifo(&folder.join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();

        let open = |name| {
            let (file, length) = open_beneath(&folder, name)?;
            Ok((io::read_to_string(file).unwrap(), length))
        };
        for name in ["/sub/a", "relative", "absolute/a"] {
            assert_eq!(open(name), Ok(("abc".into(), 3)), "{name}");
        }
        for name in ["out", "up/files-private", "../files-private"] {
            assert_eq!(open(name), Err(Refusal::Denied), "{name}");
        }
        for name in ["none", "sub", "fifo", "sub/a/b", outside.to_str().unwrap()] {
            assert_eq!(open(name), Err(Refusal::NotFound), "{name}");
        }
    }
}
