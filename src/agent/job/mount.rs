//! Loop devices and mounts, none of which outlives its last open file.

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use std::{
    ffi::CString,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

/// The longest record in the kernel's log.
const RECORD_BYTES: usize = 8192;

/// From `linux/loop.h`.
const LOOP_CONFIGURE: libc::Ioctl = 0x4c0a;
const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4c82;
const LO_FLAGS_AUTOCLEAR: u32 = 4;
const LO_FLAGS_DIRECT_IO: u32 = 16;
/// Another process may take a free loop device first.
const ATTACH_TRIES: u32 = 16;

/// `struct loop_config`, with the fields that stay zero run together.
#[repr(C)]
struct LoopConfig {
    fd: u32,
    block_size: u32,
    unused: [u64; 3],
    offset: u64,
    size_limit: u64,
    also_unused: [u32; 3],
    flags: u32,
    rest: [u64; 30],
}

const _: () = assert!(size_of::<LoopConfig>() == 304);

/// A loop device over `file`. It lasts until it is closed and unmounted.
pub(super) fn attach(file: &File, sector_bytes: u64) -> io::Result<(PathBuf, File)> {
    configure(file, 0..0, sector_bytes, 0)
}

/// The same over a part of a disk, which stands in for a partition that no table has yet.
pub(super) fn attach_part(
    disk: &File,
    bytes: Range<u64>,
    sector_bytes: u64,
) -> io::Result<(PathBuf, File)> {
    configure(disk, bytes, sector_bytes, LO_FLAGS_DIRECT_IO)
}

/// Empty `bytes` reach to the end.
fn configure(
    file: &File,
    bytes: Range<u64>,
    sector_bytes: u64,
    flags: u32,
) -> io::Result<(PathBuf, File)> {
    let control = File::open("/dev/loop-control")?;
    let config = LoopConfig {
        fd: file.as_raw_fd().unsigned_abs(),
        block_size: sector_bytes as u32,
        unused: [0; 3],
        offset: bytes.start,
        size_limit: bytes.end - bytes.start,
        also_unused: [0; 3],
        flags: LO_FLAGS_AUTOCLEAR | flags,
        rest: [0; 30],
    };
    for _ in 0..ATTACH_TRIES {
        // SAFETY: the request takes no argument.
        let number = unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE) };
        if number < 0 {
            return Err(io::Error::last_os_error());
        }
        let node = PathBuf::from(format!("/dev/loop{number}"));
        let file = File::options().read(true).write(true).open(&node)?;
        // SAFETY: the request reads a `struct loop_config`.
        if unsafe { libc::ioctl(file.as_raw_fd(), LOOP_CONFIGURE, &raw const config) } == 0 {
            return Ok((node, file));
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::ResourceBusy {
            return Err(error);
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}

/// Gives the calling thread a mount namespace of its own.
pub(crate) fn isolate() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS).context("cannot make a mount namespace")?;
    let (none, private) = (Path::new("none"), libc::MS_REC | libc::MS_PRIVATE);
    mount(none, Path::new("/"), "", private, "").context("cannot make mounts private")
}

/// The file system stays mounted for as long as what `open` opened in it.
pub(crate) fn with_mount<T>(
    source: &Path,
    kind: &str,
    flags: libc::c_ulong,
    options: &str,
    open: impl FnOnce(&Path) -> Result<T>,
) -> Result<T> {
    let flags = flags | libc::MS_NODEV | libc::MS_NOSUID | libc::MS_NOEXEC | libc::MS_NOATIME;
    let (point, log) = (tempfile::tempdir()?, kernel_log());
    if let Err(error) = mount(source, point.path(), kind, flags, options) {
        let complaint = log.ok().and_then(|log| complaint(log, source));
        return Err(complaint.map_or(error, io::Error::other).into());
    }
    let point = point.keep();
    let opened = open(&point);
    detach(&point)?;
    std::fs::remove_dir(point)?;
    opened
}

/// Unmounts all that is mounted at and under `point`, as soon as nothing uses it.
pub(super) fn detach(point: &Path) -> io::Result<()> {
    let target = CString::new(point.as_os_str().as_bytes())?;
    // SAFETY: the string outlives the call.
    unsafe { libc::umount2(target.as_ptr(), libc::MNT_DETACH) };
    Ok(())
}

/// What the kernel logs from now on.
fn kernel_log() -> io::Result<File> {
    let mut options = File::options();
    let mut log = (options.read(true).custom_flags(libc::O_NONBLOCK)).open("/dev/kmsg")?;
    log.seek(SeekFrom::End(0))?;
    Ok(log)
}

/// Its first warning about a device. A failed mount itself says only "Invalid argument".
fn complaint(mut log: File, device: &Path) -> Option<String> {
    let name = device.file_name()?.to_str()?;
    let (mut record, marks) = (
        [0; RECORD_BYTES],
        [")", " "].map(|it| format!("{name}{it}")),
    );
    loop {
        let length = log.read(&mut record).ok()?;
        let record = String::from_utf8_lossy(&record[..length]);
        let (fields, text) = record.lines().next()?.split_once(';')?;
        let level: libc::c_int = fields.split(',').next()?.parse().ok()?;
        if level <= libc::LOG_WARNING && marks.iter().any(|mark| text.contains(mark)) {
            return Some(format!("the agent's kernel says \"{text}\""));
        }
    }
}

pub(super) fn mount(
    source: &Path,
    target: &Path,
    kind: &str,
    flags: libc::c_ulong,
    options: &str,
) -> io::Result<()> {
    let path = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let (source, target) = (path(source)?, path(target)?);
    let (kind, options) = (CString::new(kind)?, CString::new(options)?);
    let data = options.as_ptr().cast();
    // SAFETY: the four strings outlive the call.
    match unsafe { libc::mount(source.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, data) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
