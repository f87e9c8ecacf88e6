//! The file systems of an image, on its partitions and logical volumes. They are
//! mounted from the draft, so no disk is touched and LVM activates nothing.

pub(super) use super::mount::mount;
use super::{
    fuse::{self, Pieces},
    mount::{attach, with_mount},
    tree::Tree,
};
use anyhow::{Context, Result};
use rackd_disk::{Draft, Meter, Partition, Role, Scheme, lvm};
use std::{
    cmp::Reverse,
    fs::File,
    io::{Read, Seek},
    os::unix::fs::FileExt,
    path::PathBuf,
};

/// Each takes a loop device. Vendors' images have at most a dozen.
const VOLUMES: usize = 128;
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

pub struct Volume<'a> {
    /// For a logical volume, the one in which it starts.
    pub partition: Partition,
    pub kind: &'static str,
    pub label: String,
    pub(super) uuid: String,
    /// A logical volume's names under `/dev`.
    pub(super) paths: Vec<String>,
    pub(super) node: PathBuf,
    _attached: File,
    meter: &'a Meter,
}

pub(crate) struct Volumes<'a> {
    /// Those with a known file system, the largest first.
    pub found: Vec<Volume<'a>>,
    /// Why logical volumes are missing from them.
    pub unread: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Where a file system may lie.
struct Place {
    partition: Partition,
    paths: Vec<String>,
    pieces: Pieces,
}

/// Lets `work` mount the draft's file systems. What it changes is in the draft afterwards.
pub(crate) fn open_all<T: Send>(
    draft: &mut Draft<impl Read + Seek>,
    meter: &Meter,
    work: impl FnOnce(&Volumes<'_>) -> Result<T> + Send,
) -> Result<T> {
    let (mut places, unread) = places(draft)?;
    places.sort_by_key(|it| Reverse(fuse::size_bytes(&it.pieces)));
    places.truncate(VOLUMES);
    let sector_bytes = draft.table.sector_bytes;
    let files = places.iter().map(|it| it.pieces.clone()).collect();
    fuse::lend(draft, files, |files| {
        let mut found = Vec::new();
        for (place, file) in places.into_iter().zip(files) {
            found.extend(Volume::open(place, &file, sector_bytes, meter)?);
        }
        work(&Volumes { found, unread })
    })
}

/// Faults in LVM are only noted, as the seed may belong on a plain partition.
fn places(draft: &mut Draft<impl Read + Seek>) -> Result<(Vec<Place>, Vec<String>)> {
    let mut partitions = draft.table.clone().all_partitions(draft);
    partitions.retain(|it| matches!(it.role, Role::Esp | Role::Other));
    let plain = |partition: &Partition| Place {
        partition: partition.clone(),
        paths: Vec::new(),
        pieces: vec![partition.bytes.clone()],
    };
    let mut places: Vec<Place> = partitions.iter().map(plain).collect();
    let logical = match lvm::volumes(draft, partitions.iter().map(|it| it.bytes.clone())) {
        Ok(logical) => logical,
        Err(lvm::Error::Read(error)) => return Err(error.into()),
        Err(error) => return Ok((places, vec![error.to_string()])),
    };
    let mut unread = Vec::new();
    for volume in logical {
        let paths = volume.paths().to_vec();
        match volume.pieces {
            Ok(pieces) => {
                let start = pieces.first().map_or(0, |it| it.start);
                let partition = partitions.iter().find(|it| it.bytes.contains(&start));
                places.extend(partition.map(|it| Place {
                    partition: it.clone(),
                    paths,
                    pieces,
                }));
            }
            Err(why) => unread.push(format!("{} {why}", paths[0])),
        }
    }
    Ok((places, unread))
}

impl<'a> Volume<'a> {
    fn open(
        place: Place,
        file: &File,
        sector_bytes: u64,
        meter: &'a Meter,
    ) -> Result<Option<Self>> {
        let length = fuse::size_bytes(&place.pieces).min(PROBE_BYTES as u64);
        let mut start = vec![0; PROBE_BYTES];
        file.read_exact_at(&mut start[..length as usize], 0)?;
        let marked = |it: &&Layout| start[it.magic.0..].starts_with(it.magic.1);
        let Some(layout) = LAYOUTS.iter().find(marked) else {
            return Ok(None);
        };
        let label = String::from_utf8_lossy(&start[layout.label.clone()]);
        let (node, attached) = attach(file, sector_bytes).context("cannot get a loop device")?;
        Ok(Some(Self {
            partition: place.partition,
            kind: layout.kind,
            label: label.split('\0').next().unwrap_or("").trim().to_owned(),
            uuid: hex::encode(&start[layout.uuid..][..16]),
            paths: place.paths,
            node,
            _attached: attached,
            meter,
        }))
    }

    /// Whether the first field of a line in fstab means this volume.
    pub fn is(&self, source: &str) -> bool {
        let Some((key, value)) = source.split_once('=') else {
            return self.paths.iter().any(|path| path == source);
        };
        let value = value.trim_matches('"');
        let digits = value.replace('-', "").to_ascii_lowercase();
        match (key, &self.partition.scheme) {
            ("LABEL", _) => value == self.label,
            ("UUID", _) => digits == self.uuid,
            _ if !self.paths.is_empty() => false,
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
        let (flags, options) = match (access, self.kind) {
            (Access::Read, _) => (libc::MS_RDONLY, options.to_owned()),
            // Zeroing its inode tables would fill the memory, and the OS does it later.
            (Access::Write, "ext4") => (0, format!("noinit_itable,{options}")),
            (Access::Write, _) => (0, options.to_owned()),
        };
        with_mount(&self.node, self.kind, flags, &options, Tree::open).with_context(|| {
            let partition = format!("partition {}", self.partition.number);
            let name = self.paths.first().unwrap_or(&partition);
            format!("cannot mount the image's {name} ({})", self.kind)
        })
    }
}
