//! Recognising a disk in a later boot, and telling whether it still holds the same.

use super::{Digest, Disk, Id, Name, placeholder::is_placeholder};
use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

/// How a grant names a disk, with what the disk held at the time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum DiskId {
    #[display("the disk with the serial number {serial}")]
    Serial {
        serial: String,
        size_bytes: u64,
        #[serde(flatten)]
        content: Content,
    },
    /// For a disk whose serial number is missing, a placeholder, or another disk's too.
    #[display("the disk that was {path}")]
    Place {
        path: String,
        size_bytes: u64,
        #[serde(flatten)]
        content: Content,
    },
}

/// The fields of a [`Disk`] that tell what is on it, and what it is to hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Content {
    fingerprint: Option<Digest>,
    blank: bool,
    stamp: Option<Id>,
    installer_ran: bool,
    /// The volume that a layout gives it to.
    #[serde(skip_serializing_if = "Option::is_none")]
    becomes: Option<Name>,
}

impl Content {
    fn of(disk: &Disk) -> Self {
        Self {
            fingerprint: disk.fingerprint,
            blank: disk.blank,
            stamp: disk.stamp,
            installer_ran: disk.installer_ran,
            becomes: None,
        }
    }

    /// A system that rackd installed may rewrite its own table and boot code, so
    /// it is known by its stamp.
    fn is_on(&self, disk: &Disk) -> bool {
        match (self.blank, self.stamp) {
            (true, _) => disk.blank,
            (_, stamp) if stamp != disk.stamp => false,
            (_, Some(_)) if disk.bootable => true,
            _ => self.installer_ran || self.fingerprint == disk.fingerprint,
        }
    }
}

impl Disk {
    pub(crate) fn own_serial(&self) -> Option<&String> {
        self.serial
            .as_ref()
            .filter(|serial| !is_placeholder(serial))
    }

    /// Whether one of these attempts may have left it as it is. A job clears the
    /// first MiB before all else, and writes it last, with its stamp.
    pub(super) fn is_left_by(&self, attempts: &[Id]) -> bool {
        static CLEARED: LazyLock<Digest> = LazyLock::new(|| Digest::of(&vec![0; 1 << 20]));
        match self.stamp {
            Some(stamp) => attempts.contains(&stamp) && !self.bootable,
            None => !attempts.is_empty() && (self.blank || self.fingerprint == Some(*CLEARED)),
        }
    }
}

impl DiskId {
    pub fn of(disk: &Disk, all: &[Disk]) -> Self {
        let (size_bytes, content) = (disk.size_bytes, Content::of(disk));
        let unique = |serial: &&String| {
            let same = all.iter().filter(|it| it.serial.as_ref() == Some(serial));
            same.count() == 1
        };
        match disk.own_serial().filter(unique) {
            Some(serial) => Self::Serial {
                serial: serial.clone(),
                size_bytes,
                content,
            },
            None => Self::Place {
                path: disk.path.clone(),
                size_bytes,
                content,
            },
        }
    }

    fn content(&self) -> &Content {
        let (Self::Serial { content, .. } | Self::Place { content, .. }) = self;
        content
    }

    pub(crate) fn becoming(mut self, volume: &Name) -> Self {
        let (Self::Serial { content, .. } | Self::Place { content, .. }) = &mut self;
        content.becomes = Some(volume.clone());
        self
    }

    pub(crate) fn becomes(&self) -> Option<&Name> {
        self.content().becomes.as_ref()
    }

    /// Names the disks that these shares write, the root's first, and then those that are only `cleared`.
    pub fn of_shares(shares: &[super::Share], cleared: &[&Disk], all: &[Disk]) -> Vec<Self> {
        let written = shares.iter().filter(|it| it.existing.is_none());
        let each = written.flat_map(|it| it.disks.iter().map(|disk| (*disk, &it.volume)));
        each.map(|(disk, volume)| Self::of(disk, all).becoming(volume))
            .chain(cleared.iter().map(|disk| Self::of(disk, all)))
            .collect()
    }

    /// Whether nobody knew what the disk held.
    pub fn is_blind(&self) -> bool {
        self.content().installer_ran
    }

    pub(crate) fn was_blank(&self) -> bool {
        self.content().blank
    }

    /// The one disk that has this serial number or place, whatever it holds.
    pub fn locate<'a>(&self, disks: &'a [Disk]) -> Option<&'a Disk> {
        let named = disks.iter().filter(|disk| match self {
            Self::Serial {
                serial, size_bytes, ..
            } => disk.serial.as_ref() == Some(serial) && disk.size_bytes == *size_bytes,
            Self::Place {
                path, size_bytes, ..
            } => disk.path == *path && disk.size_bytes == *size_bytes,
        });
        named.exactly_one().ok()
    }

    /// That disk, if it holds what it did. A place says too little by itself, so
    /// there the content must also be readable, and may not have gone.
    pub fn find<'a>(&self, disks: &'a [Disk]) -> Option<&'a Disk> {
        self.locate(disks).filter(|disk| match self {
            Self::Serial { content, .. } => disk.blank || content.is_on(disk),
            Self::Place { content, .. } => disk.fingerprint.is_some() && content.is_on(disk),
        })
    }

    /// The same, for the disk that a system was installed on. With a serial number
    /// and no stamp, the system's own changes cannot be told from others.
    pub fn find_system<'a>(&self, disks: &'a [Disk]) -> Option<&'a Disk> {
        match self {
            Self::Serial {
                serial, content, ..
            } if content.stamp.is_none() => self.locate(disks).filter(|_| !is_placeholder(serial)),
            _ => self.find(disks),
        }
    }
}
