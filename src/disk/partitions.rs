//! Tells from a partition table whether firmware would find something to start,
//! and whether Talos would find itself installed.
//!
//! Unlike [`Table`](super::Table), it checks no checksum: a disk whose primary
//! GPT is damaged may still boot from the backup, and must not pass for a data disk.

use super::{
    field, is_zero,
    table::{BOOT_CODE_BYTES, GPT_ESP, MBR_ENTRIES, MBR_ESP, MBR_SIGNATURE, PROTECTIVE},
};
use gptman::GPTPartitionEntry;
use rackd_model::VolumeMark;
use std::io::{Read, Seek, SeekFrom, repeat};

const MBR_BYTES: usize = 512;
const GPT_HEADER_BYTES: usize = 92;
/// Sixty-four times the usual table. A damaged header may claim any size.
const GPT_TABLE_BYTES: usize = 1 << 20;
/// Talos passes over a partition named META that has another size.
const TALOS_META_BYTES: u64 = 1 << 20;

/// Whether it has an EFI system partition, or boot code and a partition.
pub fn bootable(disk: &mut (impl Read + Seek), block_bytes: u64) -> bool {
    let Some(mbr) = read(disk, 0, MBR_BYTES).filter(|mbr| mbr.ends_with(&MBR_SIGNATURE)) else {
        return false;
    };
    let has_code = !is_zero(&mbr[..BOOT_CODE_BYTES]);
    let starts = |entry: &GPTPartitionEntry| has_code || entry.partition_type_guid == GPT_ESP;
    MBR_ENTRIES.iter().any(|at| match mbr[at + 4] {
        0 => false,
        MBR_ESP => true,
        PROTECTIVE => gpt_entries(disk, block_bytes).is_some_and(|used| used.iter().any(starts)),
        _ => has_code,
    })
}

/// Talos looks on every disk for its configuration (STATE), its `/var` (EPHEMERAL)
/// and the sign that it is installed (META).
pub fn has_talos(disk: &mut (impl Read + Seek), block_bytes: u64) -> bool {
    let bytes = |entry: &GPTPartitionEntry| {
        let span = entry.ending_lba.checked_sub(entry.starting_lba)?;
        span.checked_add(1)?.checked_mul(block_bytes)
    };
    let entries = gpt_entries(disk, block_bytes).unwrap_or_default();
    (entries.iter()).any(|entry| match entry.partition_name.as_str() {
        "STATE" | "EPHEMERAL" => true,
        "META" => bytes(entry) == Some(TALOS_META_BYTES),
        _ => false,
    })
}

/// The volumes that a layout made on it.
pub fn volumes_on(disk: &mut (impl Read + Seek), block_bytes: u64) -> Vec<VolumeMark> {
    let names = partition_names(disk, block_bytes);
    names.iter().flat_map(|it| it.parse()).collect()
}

/// Those in its GPT, if it has one.
pub fn partition_names(disk: &mut (impl Read + Seek), block_bytes: u64) -> Vec<String> {
    let entries = gpt_entries(disk, block_bytes).unwrap_or_default();
    Vec::from_iter(
        entries
            .iter()
            .map(|it| it.partition_name.as_str().to_owned()),
    )
}

/// The entries of the primary GPT that are in use.
fn gpt_entries(disk: &mut (impl Read + Seek), block_bytes: u64) -> Option<Vec<GPTPartitionEntry>> {
    let header = read(disk, block_bytes, GPT_HEADER_BYTES)?;
    header.strip_prefix(b"EFI PART")?;
    let offset = u64::from_le_bytes(field(&header, 72)).checked_mul(block_bytes)?;
    let [count, size] = [80, 84].map(|at| u32::from_le_bytes(field(&header, at)) as usize);
    let table = read(
        disk,
        offset,
        count.saturating_mul(size).min(GPT_TABLE_BYTES),
    )?;
    let is_used = |entry: &&[u8]| entry.get(..16).is_some_and(|kind| !is_zero(kind));
    // gptman reads past an entry's end.
    let parse = |entry: &[u8]| GPTPartitionEntry::read_from(&mut entry.chain(repeat(0))).ok();
    table
        .chunks(size.max(1))
        .filter(is_used)
        .map(parse)
        .collect()
}

fn read(disk: &mut (impl Read + Seek), offset: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    disk.seek(SeekFrom::Start(offset)).ok()?;
    disk.read_exact(&mut bytes).ok()?;
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::io::Cursor;

    const LINUX: u8 = 0x83;
    const GPT_LAST_BLOCK: usize = 40;
    const GPT_DATA: [u8; 16] = [7; 16];

    fn mbr(code: bool, kind: u8) -> Vec<u8> {
        let mut disk = vec![0; 32 << 10];
        (disk[0], disk[446 + 16 + 4]) = (if code { 0xeb } else { 0 }, kind);
        disk[510..512].copy_from_slice(&MBR_SIGNATURE);
        disk
    }

    /// Its one partition is the fifteenth, where cloud images have their ESP.
    fn gpt(code: bool, kind: [u8; 16], block: usize) -> Vec<u8> {
        let mut disk = mbr(code, PROTECTIVE);
        disk[block..][..8].copy_from_slice(b"EFI PART");
        (disk[block + 72], disk[block + 80], disk[block + 84]) = (2, 128, 128);
        disk[2 * block + 14 * 128..][..16].copy_from_slice(&kind);
        disk
    }

    #[test]
    fn a_system_disk_differs_from_a_data_disk() {
        for (what, disk, block, expected) in [
            ("blank", vec![0; 4096], 512, false),
            ("tiny", vec![0xff; 100], 512, false),
            ("BIOS system", mbr(true, LINUX), 512, true),
            ("MBR data", mbr(false, LINUX), 512, false),
            ("code left behind", mbr(true, 0), 512, false),
            ("ESP in an MBR", mbr(false, MBR_ESP), 512, true),
            ("UEFI system", gpt(false, GPT_ESP, 512), 512, true),
            ("4K blocks", gpt(false, GPT_ESP, 4096), 4096, true),
            ("BIOS system on GPT", gpt(true, GPT_DATA, 512), 512, true),
            ("GPT data", gpt(false, GPT_DATA, 512), 512, false),
            ("emptied GPT", gpt(true, [0; 16], 512), 512, false),
        ] {
            assert_eq!(bootable(&mut Cursor::new(disk), block), expected, "{what}");
        }
    }

    #[test]
    fn talos_is_known_by_the_exact_name_of_a_partition_in_use() {
        for (name, kind, last_block, expected) in [
            ("STATE", GPT_DATA, 9, true),
            ("EPHEMERAL", GPT_DATA, 9, true),
            ("META", GPT_DATA, 255, true),
            ("META", GPT_DATA, 9, false),
            ("METADATA", GPT_DATA, 255, false),
            ("state", GPT_DATA, 9, false),
            ("STATE", [0; 16], 9, false),
        ] {
            let mut disk = gpt(false, kind, 4096);
            disk[2 * 4096 + 14 * 128 + GPT_LAST_BLOCK] = last_block;
            for (at, byte) in (2 * 4096 + 14 * 128 + 56..).step_by(2).zip(name.bytes()) {
                disk[at] = byte;
            }
            assert_eq!(has_talos(&mut Cursor::new(disk), 4096), expected, "{name}");
        }
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(256))]

        #[test]
        fn no_damage_to_its_header_makes_a_data_disk_bootable(
            damage in prop::collection::vec((584..600usize, any::<u8>()), 1..6),
        ) {
            let mut disk = gpt(false, GPT_DATA, 512);
            for (at, byte) in damage {
                disk[at] = byte;
            }
            prop_assert!(!bootable(&mut Cursor::new(disk), 512));
        }
    }
}
