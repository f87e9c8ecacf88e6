//! The file systems of a disk that has no partition table yet, each reached
//! through a loop device.

use super::tree::Tree;
use crate::disk::{Device, Meter, Partition, Scheme};
use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use std::{
    ffi::CString,
    fs::File,
    io,
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Path, PathBuf},
};

/// Reaches past the superblock of Btrfs, the furthest of those below.
const PROBE_BYTES: usize = 68 << 10;

/// Where a file system keeps its identity.
struct Layout {
    kind: &'static str,
    magic: (usize, &'static [u8]),
    uuid: usize,
    label: std::ops::Range<usize>,
}

const fn layout(
    kind: &'static str,
    magic: (usize, &'static [u8]),
    uuid: usize,
    label: std::ops::Range<usize>,
) -> Layout {
    Layout {
        kind,
        magic,
        uuid,
        label,
    }
}

/// The ext4 driver mounts ext2 and ext3 too. FAT has no UUID of this length, and
/// holds nothing that is looked for by one.
const LAYOUTS: [Layout; 5] = [
    layout("xfs", (0, b"XFSB"), 32, 108..120),
    layout("vfat", (82, b"FAT32"), 67, 71..82),
    layout("vfat", (54, b"FAT1"), 39, 43..54),
    layout("ext4", (1080, b"\x53\xef"), 1128, 1144..1160),
    layout("btrfs", (65600, b"_BHRfS_M"), 65568, 65835..66091),
];

/// From `linux/loop.h`.
const LOOP_CONFIGURE: libc::Ioctl = 0x4c0a;
const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4c82;
const LO_FLAGS_AUTOCLEAR: u32 = 4;
/// Another process may take a free loop device first.
const ATTACH_TRIES: u32 = 16;

/// `struct loop_config`, with the fields that stay zero run together.
#[repr(C)]
struct LoopConfig {
    fd: u32,
    block_size: u32,
    identity: [u64; 3],
    offset: u64,
    size_limit: u64,
    encryption: [u32; 3],
    flags: u32,
    rest: [u64; 30],
}

const _: () = assert!(size_of::<LoopConfig>() == 304);

pub struct Volume<'a> {
    pub partition: Partition,
    pub kind: &'static str,
    pub label: String,
    uuid: String,
    node: PathBuf,
    /// The loop device lasts until this is closed.
    _attached: File,
    meter: &'a Meter,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

impl<'a> Volume<'a> {
    /// Those with a known file system, the largest first. The calling thread gets
    /// a mount namespace of its own, so that no mount outlives it.
    pub fn open_all(device: &Device<'a>, partitions: &[Partition]) -> Result<Vec<Self>> {
        unshare(CloneFlags::CLONE_NEWNS).context("cannot make a mount namespace")?;
        let (none, private) = (Path::new("none"), libc::MS_REC | libc::MS_PRIVATE);
        mount(none, Path::new("/"), "", private, "").context("cannot make mounts private")?;
        let mut volumes = Vec::new();
        for partition in partitions {
            let length = (partition.bytes.end - partition.bytes.start).min(PROBE_BYTES as u64);
            let mut start = vec![0; PROBE_BYTES];
            let within = &mut start[..length as usize];
            device.file.read_exact_at(within, partition.bytes.start)?;
            let marked = |it: &&Layout| start[it.magic.0..].starts_with(it.magic.1);
            let Some(layout) = LAYOUTS.iter().find(marked) else {
                continue;
            };
            let label = String::from_utf8_lossy(&start[layout.label.clone()]);
            let (node, attached) = attach(device, partition).context("cannot get a loop device")?;
            volumes.push(Self {
                partition: partition.clone(),
                kind: layout.kind,
                label: label.split('\0').next().unwrap_or("").trim().to_owned(),
                uuid: hex::encode(&start[layout.uuid..][..16]),
                node,
                _attached: attached,
                meter: device.meter,
            });
        }
        volumes
            .sort_by_key(|it| std::cmp::Reverse(it.partition.bytes.end - it.partition.bytes.start));
        Ok(volumes)
    }

    /// Whether the first field of a line in fstab means this volume.
    pub fn is(&self, source: &str) -> bool {
        let Some((key, value)) = source.split_once('=') else {
            return false;
        };
        let value = value.trim_matches('"');
        let digits = value.replace('-', "").to_ascii_lowercase();
        match (key, &self.partition.scheme) {
            ("LABEL", _) => value == self.label,
            ("UUID", _) => digits == self.uuid,
            ("PARTLABEL", Scheme::Gpt { name, .. }) => value == name,
            ("PARTUUID", Scheme::Gpt { guid, .. }) => {
                // A GPT stores the first three groups little-endian.
                let mut guid = *guid;
                for group in [0..4, 4..6, 6..8] {
                    guid[group].reverse();
                }
                digits == hex::encode(guid)
            }
            ("PARTUUID", Scheme::Mbr { signature }) => {
                let (disk, number) = (u32::from_le_bytes(*signature), self.partition.number);
                digits == format!("{disk:08x}{number:02x}")
            }
            _ => false,
        }
    }

    /// It is unmounted when the tree is dropped.
    pub fn mount(&self, access: Access, options: &str) -> Result<Tree> {
        self.meter.check()?;
        let mut flags = libc::MS_NODEV | libc::MS_NOSUID | libc::MS_NOEXEC | libc::MS_NOATIME;
        if access == Access::Read {
            flags |= libc::MS_RDONLY;
        }
        let point = tempfile::tempdir()?;
        mount(&self.node, point.path(), self.kind, flags, options).with_context(|| {
            let (number, kind) = (self.partition.number, self.kind);
            format!("cannot mount the image's partition {number} ({kind})")
        })?;
        // Detached at once, it lasts as long as a file in it is open.
        let (tree, point) = (Tree::open(point.path()), point.keep());
        let target = CString::new(point.as_os_str().as_bytes())?;
        // SAFETY: the string outlives the call.
        unsafe { libc::umount2(target.as_ptr(), libc::MNT_DETACH) };
        std::fs::remove_dir(point)?;
        tree
    }
}

fn attach(device: &Device<'_>, partition: &Partition) -> io::Result<(PathBuf, File)> {
    let control = File::open("/dev/loop-control")?;
    let config = LoopConfig {
        fd: device.file.as_raw_fd().unsigned_abs(),
        block_size: device.sector_bytes as u32,
        identity: [0; 3],
        offset: partition.bytes.start,
        size_limit: partition.bytes.end - partition.bytes.start,
        encryption: [0; 3],
        flags: LO_FLAGS_AUTOCLEAR,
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

pub fn mount(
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
