//! Tells from a partition table whether firmware would find something to start,
//! and whether Talos would find itself installed.

use std::io::{Read, Seek, SeekFrom};

const MBR_BYTES: usize = 512;
const BOOT_CODE_BYTES: usize = 440;
const MBR_ENTRIES: std::ops::Range<usize> = 446..510;
const MBR_SIGNATURE: [u8; 2] = [0x55, 0xaa];
/// MBR partition types: the one that stands for a GPT, and an EFI system partition.
const PROTECTIVE: u8 = 0xee;
const MBR_ESP: u8 = 0xef;

const GPT_HEADER_BYTES: usize = 92;
/// Sixty-four times the usual table. A damaged header may claim any size.
const GPT_TABLE_BYTES: usize = 1 << 20;
/// C12A7328-F81F-11D2-BA4B-00A0C93EC93B, as a GPT stores it.
const GPT_ESP: [u8; 16] = *b"\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b";
const GPT_FIRST_BLOCK: usize = 32;
const GPT_LAST_BLOCK: usize = 40;
const GPT_NAME: std::ops::Range<usize> = 56..128;
/// Talos passes over a partition named META that has another size.
const TALOS_META_BYTES: u64 = 1 << 20;

/// Whether it has an EFI system partition, or boot code and a partition.
pub fn bootable(disk: &mut (impl Read + Seek), block_bytes: u64) -> bool {
    let Some(mbr) = read(disk, 0, MBR_BYTES).filter(|mbr| mbr.ends_with(&MBR_SIGNATURE)) else {
        return false;
    };
    let has_code = mbr[..BOOT_CODE_BYTES].iter().any(|byte| *byte != 0);
    let starts = |entry: &Vec<u8>| has_code || entry.starts_with(&GPT_ESP);
    mbr[MBR_ENTRIES].chunks(16).any(|entry| match entry[4] {
        0 => false,
        MBR_ESP => true,
        PROTECTIVE => gpt_entries(disk, block_bytes).is_some_and(|used| used.iter().any(starts)),
        _ => has_code,
    })
}

/// Talos looks on every disk for its configuration (STATE), its `/var` (EPHEMERAL)
/// and the sign that it is installed (META).
pub fn has_talos(disk: &mut (impl Read + Seek), block_bytes: u64) -> bool {
    let entries = gpt_entries(disk, block_bytes).unwrap_or_default();
    let is_talos = |entry: &Vec<u8>| {
        let units = entry.get(GPT_NAME)?.chunks(2);
        let units = units.map(|it| u16::from_le_bytes([it[0], it[1]]));
        let name: Vec<u16> = units.take_while(|unit| *unit != 0).collect();
        let block = |at: usize| entry[at..].first_chunk().copied().map(u64::from_le_bytes);
        Some(match &*String::from_utf16_lossy(&name) {
            "STATE" | "EPHEMERAL" => true,
            "META" => {
                let span = block(GPT_LAST_BLOCK)?.checked_sub(block(GPT_FIRST_BLOCK)?)?;
                span.checked_add(1)?.checked_mul(block_bytes)? == TALOS_META_BYTES
            }
            _ => false,
        })
    };
    entries.iter().any(|entry| is_talos(entry) == Some(true))
}

/// The entries of the primary GPT that are in use.
fn gpt_entries(disk: &mut (impl Read + Seek), block_bytes: u64) -> Option<Vec<Vec<u8>>> {
    let header = read(disk, block_bytes, GPT_HEADER_BYTES)?;
    header.strip_prefix(b"EFI PART")?;
    let first_block = u64::from_le_bytes(*header[72..].first_chunk()?);
    let entries = u32::from_le_bytes(*header[80..].first_chunk()?) as usize;
    let entry_bytes = u32::from_le_bytes(*header[84..].first_chunk()?) as usize;
    let length = entries.saturating_mul(entry_bytes).min(GPT_TABLE_BYTES);
    let table = read(disk, first_block.checked_mul(block_bytes)?, length)?;
    let is_used = |entry: &&[u8]| entry.first_chunk().is_some_and(|kind| *kind != [0; 16]);
    let used = table.chunks(entry_bytes.max(1)).filter(is_used);
    Some(used.map(<[u8]>::to_vec).collect())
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
