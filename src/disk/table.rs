//! A disk's partition table, GPT or MBR, as read from its first MiB.

use super::{field, index::SECTOR_BYTES, is_zero};
use anyhow::{Context, Result, anyhow, ensure};
use gptman::{GPTHeader, GPTPartitionEntry};
use std::{
    io::{self, Cursor, Read, Seek, SeekFrom, Write},
    ops::Range,
};

pub(super) const BOOT_CODE_BYTES: usize = 440;
pub(super) const MBR_ENTRIES: [usize; 4] = [446, 462, 478, 494];
pub(super) const MBR_SIGNATURE: [u8; 2] = [0x55, 0xaa];
/// MBR partition types: the one that stands for a GPT, and an EFI system partition.
pub(super) const PROTECTIVE: u8 = 0xee;
pub(super) const MBR_ESP: u8 = 0xef;
/// A chain of logical partitions may loop.
const LOGICAL_PARTITIONS: u32 = 128;

/// gptman panics on any other size.
const GPT_ENTRY_BYTES: u32 = 128;
/// Thirty-two times the usual number. The backup must fit in the last MiB.
const GPT_ENTRIES: u32 = 4096;
pub(super) const GPT_ESP: [u8; 16] =
    *b"\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b";
const GPT_BIOS_BOOT: [u8; 16] = *b"Hah!IdontNeedEFI";
/// More than any disk has, and few enough that no sum of bytes overflows.
const SECTORS: u64 = 1 << 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Esp,
    BiosBoot,
    /// It holds an MBR's logical partitions.
    Extended,
    Other,
}

/// How firmware and fstab name a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scheme {
    Gpt { guid: [u8; 16], name: String },
    Mbr { signature: [u8; 4] },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub number: u32,
    pub bytes: Range<u64>,
    pub role: Role,
    pub scheme: Scheme,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub sector_bytes: u64,
    pub has_boot_code: bool,
    /// Without an MBR's logical ones: see [`Self::all_partitions`].
    pub partitions: Vec<Partition>,
    pub(super) gpt: Option<(GPTHeader, Vec<GPTPartitionEntry>)>,
}

impl Table {
    pub fn parse(head: &[u8]) -> Result<Self> {
        let missing = "it has no partition table: use an image of a whole disk, \
                       in qcow2 or raw, plain or in gzip, xz or zstd";
        let entries = mbr_entries(head).context(missing)?;
        let mut table = Self {
            sector_bytes: SECTOR_BYTES,
            has_boot_code: !is_zero(&head[..BOOT_CODE_BYTES]),
            partitions: Vec::new(),
            gpt: None,
        };
        if entries.iter().any(|entry| entry.kind == PROTECTIVE) {
            table.read_gpt(head).context("its GPT is damaged")?;
        } else {
            let scheme = Scheme::Mbr {
                signature: field(head, BOOT_CODE_BYTES),
            };
            let numbered = entries.iter().zip(1..);
            let used = numbered.filter_map(|(entry, number)| entry.partition(number, 0, &scheme));
            table.partitions = used.collect();
        }
        ensure!(!table.partitions.is_empty(), missing);
        Ok(table)
    }

    fn read_gpt(&mut self, head: &[u8]) -> Result<()> {
        let marked = |at: &u64| {
            let rest = head.get(*at as usize..);
            rest.is_some_and(|rest| rest.starts_with(b"EFI PART"))
        };
        let sector = [512, 4096].into_iter().find(marked);
        let sector = sector.context("it has no header")?;
        let mut reader = Cursor::new(head);
        reader.set_position(sector);
        let header = GPTHeader::read_from(&mut reader)?;
        ensure!(
            header.is_primary()
                && header.size_of_partition_entry == GPT_ENTRY_BYTES
                && header.number_of_partition_entries <= GPT_ENTRIES
                && (2..SECTORS).contains(&header.partition_entry_lba)
                && header.backup_lba < SECTORS,
            "its header has impossible values"
        );
        let entries = header.read_partitions(&mut reader, sector)?;
        for (entry, number) in entries.iter().zip(1..).filter(|(it, _)| it.is_used()) {
            ensure!(
                (entry.starting_lba..SECTORS).contains(&entry.ending_lba),
                "partition {number} has impossible bounds"
            );
            self.partitions.push(Partition {
                number,
                bytes: entry.starting_lba * sector..(entry.ending_lba + 1) * sector,
                role: match entry.partition_type_guid {
                    GPT_ESP => Role::Esp,
                    GPT_BIOS_BOOT => Role::BiosBoot,
                    _ => Role::Other,
                },
                scheme: Scheme::Gpt {
                    guid: entry.unique_partition_guid,
                    name: entry.partition_name.to_string(),
                },
            });
        }
        (self.sector_bytes, self.gpt) = (sector, Some((header, entries)));
        Ok(())
    }

    /// With the logical partitions, whose tables lie further into `disk`.
    pub fn all_partitions(&self, disk: &mut (impl Read + Seek)) -> Vec<Partition> {
        let mut all = self.partitions.clone();
        let Some(outer) = self.partitions.iter().find(|it| it.role == Role::Extended) else {
            return all;
        };
        let (mut at, mut sector) = (outer.bytes.start, [0; SECTOR_BYTES as usize]);
        for number in 5..5 + LOGICAL_PARTITIONS {
            let sought = disk.seek(SeekFrom::Start(at));
            let read = sought.and_then(|_| disk.read_exact(&mut sector)).ok();
            let Some([this, next, ..]) = read.and_then(|()| mbr_entries(&sector)) else {
                break;
            };
            let logical = this.partition(number, at, &outer.scheme);
            all.extend(logical.filter(|it| it.bytes.end <= outer.bytes.end));
            match next.partition(number, outer.bytes.start, &outer.scheme) {
                Some(link) if link.bytes.start > at => at = link.bytes.start,
                _ => break,
            }
        }
        all
    }

    fn partitions_end(&self) -> u64 {
        let ends = self.partitions.iter().map(|it| it.bytes.end);
        ends.max().unwrap_or(0)
    }

    /// The backup GPT's entries and header.
    fn backup_bytes(&self) -> u64 {
        self.gpt.as_ref().map_or(0, |(_, entries)| {
            let bytes = entries.len() as u64 * u64::from(GPT_ENTRY_BYTES);
            bytes.next_multiple_of(self.sector_bytes) + self.sector_bytes
        })
    }

    /// The least disk that holds the partitions and a backup GPT.
    pub fn needed_bytes(&self) -> u64 {
        self.partitions_end() + self.backup_bytes()
    }

    /// Where the image has its backup GPT, unless that claims a partition's bytes.
    pub(super) fn old_backup(&self) -> Option<Range<u64>> {
        let end = (self.gpt.as_ref()?.0.backup_lba + 1) * self.sector_bytes;
        (end >= self.needed_bytes()).then(|| end - self.backup_bytes()..end)
    }

    /// Makes the GPT in `head` span a disk of `disk_bytes`, which is at least
    /// [`Self::needed_bytes`], and puts its backup at the end of `tail`.
    pub(super) fn stretch(&self, head: &mut [u8], tail: &mut [u8], disk_bytes: u64) -> Result<()> {
        let Some((header, entries)) = &self.gpt else {
            return Ok(());
        };
        let sector = self.sector_bytes;
        let last = disk_bytes / sector - 1;
        let backup_entries = (disk_bytes - self.backup_bytes()) / sector;
        let mut primary = GPTHeader {
            backup_lba: last,
            last_usable_lba: backup_entries - 1,
            ..header.clone()
        };
        let mut backup = GPTHeader {
            primary_lba: last,
            backup_lba: 1,
            partition_entry_lba: backup_entries,
            ..primary.clone()
        };
        primary.write_into(&mut Cursor::new(&mut *head), sector, entries)?;
        let start = disk_bytes - tail.len() as u64;
        tail[(backup_entries * sector - start) as usize..].fill(0);
        backup.write_into(&mut Tail(start, Cursor::new(tail)), sector, entries)?;

        // A hybrid MBR, like Flatcar's, describes real partitions and stays as it is.
        let mbr = mbr_entries(head).ok_or_else(|| anyhow!("the GPT has overwritten its MBR"))?;
        let mut used = mbr.iter().zip(MBR_ENTRIES).filter(|(it, _)| it.kind != 0);
        if let (Some((_, at)), None) = (used.next(), used.next()) {
            let sectors = u32::try_from(last).unwrap_or(u32::MAX);
            head[at + 12..][..4].copy_from_slice(&sectors.to_le_bytes());
        }
        Ok(())
    }
}

struct MbrEntry {
    kind: u8,
    first: u64,
    sectors: u64,
}

/// A file system's boot sector has the same signature, and code in these bytes.
fn mbr_entries(sector: &[u8]) -> Option<[MbrEntry; 4]> {
    let number = |at| u64::from(u32::from_le_bytes(field(sector, at)));
    let valid = sector.get(510..512) == Some(&MBR_SIGNATURE)
        && MBR_ENTRIES.iter().all(|at| matches!(sector[*at], 0 | 0x80));
    valid.then(|| {
        MBR_ENTRIES.map(|at| MbrEntry {
            kind: sector[at + 4],
            first: number(at + 8),
            sectors: number(at + 12),
        })
    })
}

impl MbrEntry {
    /// `base` is the byte from which the entry counts.
    fn partition(&self, number: u32, base: u64, scheme: &Scheme) -> Option<Partition> {
        let start = base + self.first * SECTOR_BYTES;
        (self.kind != 0 && self.first != 0 && self.sectors != 0).then(|| Partition {
            number,
            bytes: start..start + self.sectors * SECTOR_BYTES,
            role: match self.kind {
                MBR_ESP => Role::Esp,
                0x05 | 0x0f | 0x85 => Role::Extended,
                _ => Role::Other,
            },
            scheme: scheme.clone(),
        })
    }
}

/// A disk's last bytes in memory, and the offset of the first of them.
struct Tail<'a>(u64, Cursor<&'a mut [u8]>);

impl Write for Tail<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Tail<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let to = match to {
            SeekFrom::Start(at) => {
                SeekFrom::Start(at.checked_sub(self.0).ok_or(io::ErrorKind::InvalidInput)?)
            }
            relative => relative,
        };
        Ok(self.0 + self.1.seek(to)?)
    }
}
