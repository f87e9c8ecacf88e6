//! The image's file systems, on its partitions and its logical volumes.

use super::{Notes, readers, tree::Tree, window::Window};
use crate::{Partition, Role, Scheme, lvm};
use std::{cmp::Reverse, io, ops::Range};

/// More than any image has. Each may hold its reader's cache in memory.
const VOLUMES: usize = 32;
/// Reaches past the superblock of Btrfs, the furthest of those below.
const PROBE_BYTES: u64 = 68 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Fat,
    /// And ext2 and ext3.
    Ext4,
    Xfs,
    Btrfs,
}

/// Each format's mark with its place, then the places of its UUID and its label.
type Superblock = (Format, usize, &'static [u8], Range<usize>, Range<usize>);
const SUPERBLOCKS: [Superblock; 5] = [
    (Format::Xfs, 0, b"XFSB", 32..48, 108..120),
    (Format::Fat, 82, b"FAT32", 67..71, 71..82),
    (Format::Fat, 54, b"FAT1", 39..43, 43..54),
    (Format::Ext4, 1080, b"\x53\xef", 1128..1144, 1144..1160),
    (
        Format::Btrfs,
        65600,
        b"_BHRfS_M",
        65568..65584,
        65835..66091,
    ),
];

pub(super) struct Volume {
    /// Such as "partition 3".
    pub name: String,
    pub format: Format,
    pub label: String,
    pub is_esp: bool,
    pub window: Window,
    uuid: String,
    /// Its other names in fstab.
    aliases: Vec<String>,
}

impl Volume {
    /// Those of a known format, the largest first, as the agent takes them.
    pub(crate) fn find_all(
        disk: &Window,
        partitions: &[Partition],
        notes: &mut Notes,
    ) -> Vec<Self> {
        let mut places = Vec::new();
        for partition in partitions {
            let aliases = match &partition.scheme {
                Scheme::Gpt { name, .. } => vec![format!("PARTLABEL={name}")],
                Scheme::Mbr { .. } => Vec::new(),
            };
            let (name, bytes) = (format!("partition {}", partition.number), &partition.bytes);
            places.push((
                name,
                vec![bytes.clone()],
                aliases,
                partition.role == Role::Esp,
            ));
        }
        let bounds = partitions.iter().map(|it| it.bytes.clone());
        let logical = notes.keep("LVM", lvm::volumes(&mut disk.clone(), bounds));
        for volume in logical.into_iter().flatten() {
            let (name, paths) = (format!("volume {}", volume.name), volume.paths().into());
            if let Some(pieces) = notes.keep(&name, volume.pieces) {
                places.push((name, pieces, paths, false));
            }
        }
        let mut volumes = Vec::new();
        for (name, pieces, aliases, is_esp) in places {
            let window = disk.part(pieces);
            let Some(head) = notes.keep(&name, window.head(PROBE_BYTES)) else {
                continue;
            };
            let marked = |(_, at, mark, ..): &Superblock| head[*at..].starts_with(mark);
            let Some((format, _, _, uuid, label)) = SUPERBLOCKS.into_iter().find(marked) else {
                continue;
            };
            if volumes.len() == VOLUMES {
                notes.add(&name, format_args!("only {VOLUMES} file systems are read"));
                break;
            }
            let label = String::from_utf8_lossy(&head[label]);
            volumes.push(Self {
                name,
                format,
                label: label.split('\0').next().unwrap_or("").trim().to_owned(),
                is_esp,
                window,
                uuid: hex::encode(&head[uuid]),
                aliases,
            });
        }
        volumes.sort_by_key(|it| Reverse(it.window.size()));
        volumes
    }

    /// Whether the first field of a line in fstab may mean this volume. A
    /// partition's UUID is left to the agent.
    pub(crate) fn may_be(&self, source: &str) -> bool {
        let source = source.replace('"', "");
        match source.split_once('=') {
            Some(("LABEL", label)) => label == self.label,
            Some(("UUID", uuid)) => uuid.replace('-', "").eq_ignore_ascii_case(&self.uuid),
            Some(("PARTUUID", _)) => true,
            _ => self.aliases.contains(&source),
        }
    }

    /// Its top, and for Btrfs each folder at the top level too: a root may be
    /// a subvolume that is not the default.
    pub(crate) fn trees(&self) -> io::Result<Vec<Tree>> {
        let window = || self.window.clone();
        Ok(match self.format {
            Format::Fat => Vec::new(),
            Format::Ext4 => vec![Tree::new(readers::ext4(window())?)],
            Format::Xfs => vec![Tree::new(readers::xfs(window())?)],
            Format::Btrfs => {
                let default = Tree::new(readers::btrfs(window(), false)?);
                let top = Tree::new(readers::btrfs(window(), true)?).entries()?;
                let folders = top.into_iter().filter_map(|(_, folder)| folder);
                [default].into_iter().chain(folders).collect()
            }
        })
    }
}
