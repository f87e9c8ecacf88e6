//! A GPT for a disk that a layout partitions. It is made before the first write, and
//! written after the last, so a disk that is half laid out is blank.

use super::{
    Device, END_BYTES, Partition, Table,
    table::{BOOT_CODE_BYTES, MBR_ENTRIES, MBR_SIGNATURE, PROTECTIVE},
};
use anyhow::{Result, ensure};
use gptman::{GPTHeader, GPTPartitionEntry};
use rackd_model::Id;
use std::ops::Range;

const ENTRIES: u32 = 128;
const ENTRY_BYTES: u32 = 128;

/// A GPT's type GUID and attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartitionType([u8; 16], u64);

impl PartitionType {
    pub const LINUX: Self = Self::of(0x0fc63daf_8483_4772_8e79_3d69d8477de4);
    pub const RAID: Self = Self::of(0xa19d880f_05fc_4d3b_a006_743f0f84911e);
    pub const LUKS: Self = Self::of(0xca7d7ccb_63ed_4c53_861c_1742536059cc);
    pub const LVM: Self = Self::of(0xe6d6d379_f507_44c2_a23c_238f2a3df928);

    /// A GPT stores the first three groups little-endian.
    const fn of(guid: u128) -> Self {
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = guid.to_be_bytes();
        Self([d, c, b, a, f, e, h, g, i, j, k, l, m, n, o, p], 0)
    }
}

impl Table {
    /// None for an MBR.
    pub fn type_of(&self, partition: &Partition) -> Option<PartitionType> {
        let entry = self.gpt.as_ref()?.1.get(partition.number as usize - 1)?;
        Some(PartitionType(
            entry.partition_type_guid,
            entry.attribute_bits,
        ))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewPartition {
    pub number: u32,
    pub bytes: Range<u64>,
    pub kind: PartitionType,
    pub name: String,
}

pub struct NewTable<'a> {
    device: &'a Device<'a>,
    head: Vec<u8>,
    tail: Vec<u8>,
    /// Boot code that lies beyond the first MiB, by its offset.
    beyond: Vec<(u64, &'a [u8])>,
    /// Each has a GUID of its own.
    pub partitions: Vec<Partition>,
}

impl<'a> NewTable<'a> {
    /// `code` is what a BIOS starts, each piece with its offset. It only reads.
    pub fn new(
        device: &'a Device<'a>,
        new: &[NewPartition],
        code: &'a [(u64, Vec<u8>)],
        attempt: Id,
    ) -> Result<Self> {
        let (sector, path) = (device.sector_bytes, &device.path);
        let first_usable_lba = 2 + u64::from(ENTRIES * ENTRY_BYTES) / sector;
        let usable = first_usable_lba * sector..device.size_bytes.saturating_sub(END_BYTES);
        let mut entries = vec![GPTPartitionEntry::empty(); ENTRIES as usize];
        for NewPartition {
            number,
            bytes,
            kind,
            name,
        } in new
        {
            ensure!(
                (1..=ENTRIES).contains(number)
                    && usable.contains(&bytes.start)
                    && bytes.end <= usable.end,
                "partition {number} does not fit on {path}"
            );
            entries[*number as usize - 1] = GPTPartitionEntry {
                partition_type_guid: kind.0,
                unique_partition_guid: guid(),
                starting_lba: bytes.start / sector,
                ending_lba: bytes.end / sector - 1,
                attribute_bits: kind.1,
                partition_name: name.as_str().into(),
            };
        }
        // `stretch` fills in the rest.
        let header = GPTHeader {
            signature: *b"EFI PART",
            revision: [0, 0, 1, 0],
            header_size: 92,
            crc32_checksum: 0,
            reserved: [0; 4],
            primary_lba: 1,
            backup_lba: 0,
            first_usable_lba,
            last_usable_lba: 0,
            disk_guid: guid(),
            partition_entry_lba: 2,
            number_of_partition_entries: ENTRIES,
            size_of_partition_entry: ENTRY_BYTES,
            partition_entry_array_crc32: 0,
        };
        let (mut head, mut tail) = (vec![0; END_BYTES as usize], vec![0; END_BYTES as usize]);
        let mut beyond = Vec::new();
        for (offset, bytes) in code {
            let within = bytes.len().min(END_BYTES.saturating_sub(*offset) as usize);
            if within > 0 {
                head[*offset as usize..][..within].copy_from_slice(&bytes[..within]);
            }
            beyond.push((offset + within as u64, &bytes[within..]));
        }
        head[BOOT_CODE_BYTES..sector as usize].fill(0);
        let protective = [0, 0, 2, 0, PROTECTIVE, 0xff, 0xff, 0xff, 1];
        head[MBR_ENTRIES[0]..][..protective.len()].copy_from_slice(&protective);
        head[510..512].copy_from_slice(&MBR_SIGNATURE);
        let table = Table {
            sector_bytes: sector,
            has_boot_code: !code.is_empty(),
            partitions: Vec::new(),
            gpt: Some((header, entries)),
        };
        table.stretch(&mut head, &mut tail, device.size_bytes)?;
        let partitions = Table::parse(&head)?.partitions;
        super::stamp::put(&mut head, &partitions, attempt);
        Ok(Self {
            device,
            head,
            tail,
            beyond,
            partitions,
        })
    }

    /// No disk gets its first sector, without which nothing reads the rest, until all
    /// have everything else. The first in the list is the very last to.
    pub fn write_all(tables: &[Self]) -> Result<()> {
        for Self {
            device,
            head,
            tail,
            beyond,
            ..
        } in tables
        {
            (beyond.iter()).try_for_each(|(offset, bytes)| device.write(*offset, bytes))?;
            device.write(device.tail().start, tail)?;
            device.write(device.sector_bytes, &head[device.sector_bytes as usize..])?;
            device.flush()?;
        }
        for Self { device, head, .. } in tables.iter().rev() {
            device.write(0, &head[..device.sector_bytes as usize])?;
            device.flush()?;
        }
        Ok(())
    }
}

/// Of version 4, in a GPT's order of bytes.
fn guid() -> [u8; 16] {
    let mut bytes = Id::random().0;
    (bytes[7], bytes[8]) = (bytes[7] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    bytes
}
