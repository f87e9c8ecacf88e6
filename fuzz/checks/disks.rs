//! What is read from disks, images and firmware.

use rackd_agent::{
    inventory::smbios::Smbios,
    job::{menu, tree::Tree, uefi::LoadOption},
};
use rackd_disk::{Index, Input, Table, bootable, contents::inspect, convert, lvm::volumes};
use rackd_model::sbat;
use std::{
    io::{Cursor, sink},
    ops::Range,
    os::unix::fs::FileExt,
};

/// Raw or qcow2, plain or compressed. Whatever is packed, an agent must take.
pub fn disk_image(bytes: &[u8]) -> bool {
    let input = Input {
        stream: Box::new(bytes),
        file: None,
        scratch: &std::env::temp_dir(),
    };
    let check = |index: Index| assert_eq!(Index::decode(&index.encode()).unwrap(), index);
    convert(input, &mut sink()).map(check).is_ok()
}

/// A disk that is mostly zeros: pieces of 64 bytes, each after its number.
/// Whatever is found in it, a region must take.
pub fn disk_contents(bytes: &[u8]) -> bool {
    let disk = tempfile::tempfile().unwrap();
    for piece in bytes.chunks_exact(3 + 64) {
        let number = u32::from_le_bytes([piece[0], piece[1], piece[2], 0]);
        (disk.write_all_at(&piece[3..], u64::from(number) * 64)).unwrap();
    }
    disk.set_len(1 << 30).unwrap();
    inspect(disk, 1 << 30).is_ok_and(|found| {
        assert!(found.contents.is_sound());
        !found.contents.kernels.is_empty() || !found.contents.loaders.is_empty()
    })
}

pub fn disk_index(bytes: &[u8]) -> bool {
    let check = |index: Index| {
        assert_eq!(index.encode(), bytes);
        let mut end = 0;
        for chunk in &index.chunks {
            assert!(end <= chunk.offset && chunk.end() <= index.size_bytes);
            end = chunk.end();
        }
    };
    Index::decode(bytes).map(check).is_ok()
}

pub fn partitions(bytes: &[u8]) -> bool {
    for block_bytes in [512, 4096] {
        bootable(&mut Cursor::new(bytes), block_bytes);
    }
    let check = |table: Table| {
        for partition in table.all_partitions(&mut Cursor::new(bytes)) {
            assert!(partition.bytes.start < partition.bytes.end);
            assert!(partition.bytes.end <= table.needed_bytes());
        }
    };
    Table::parse(bytes).map(check).is_ok()
}

/// LVM's text, in a physical volume whose checksums are right.
pub fn lvm(text: &[u8]) -> bool {
    const AREA: usize = 4096;
    const PARTITION: Range<u64> = 0..1 << 30;
    let checksum = |bytes: &[u8]| {
        let mut hasher = crc32fast::Hasher::new_with_initial(!0xf597_a6cf);
        hasher.update(bytes);
        (!hasher.finalize()).to_le_bytes()
    };
    let mut disk = [&[0; AREA + 512], text].concat();
    let mut put = |at: usize, bytes: &[u8]| disk[at..][..bytes.len()].copy_from_slice(bytes);
    put(0, b"LABELONE");
    put(20, b" \0\0\0LVM2 001aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa");
    put(88, &AREA.to_le_bytes());
    put(AREA + 4, b" LVM2 x[5A%r0N*>");
    for (at, number) in [(32, 512 + text.len()), (40, 512), (48, text.len())] {
        put(AREA + at, &number.to_le_bytes());
    }
    put(AREA + 56, &checksum(text));
    for (at, end) in [(16, 512), (AREA, AREA + 512)] {
        let sum = checksum(&disk[at + 4..end]);
        disk[at..][..4].copy_from_slice(&sum);
    }
    let found = volumes(&mut Cursor::new(disk), [PARTITION]).unwrap_or_default();
    let pieces = Vec::from_iter(found.into_iter().flat_map(|it| it.pieces).flatten());
    assert!((pieces.iter()).all(|it| it.start < it.end && it.end <= PARTITION.end));
    !pieces.is_empty()
}

pub fn smbios(bytes: &[u8]) -> bool {
    let table = Smbios::parse(bytes);
    assert!(table.memory_modules().iter().all(|it| it.size_bytes > 0));
    table.processor().is_some() & table.memory_bytes().is_some()
}

/// A program: the agent, or a loader with its SBAT lines.
pub fn elf(bytes: &[u8]) -> bool {
    let lists = [sbat::parse(bytes), sbat::of_loader(bytes)];
    assert!((lists.iter().flatten()).all(|(name, _)| !name.contains(char::is_control)));
    rackd_recipes::elf::parse(bytes).is_some()
}

pub fn uefi(bytes: &[u8]) -> bool {
    let check = |option: LoadOption| {
        let again = LoadOption::decode(&option.encode()).unwrap();
        assert_eq!(again.encode(), option.encode());
        option.has(&[[3, 11]])
    };
    LoadOption::decode(bytes).is_some_and(check)
}

/// Up to three files, parted by NUL.
pub fn boot_menu(bytes: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let tree = Tree::open(folder.path()).unwrap();
    let paths = ["/grub/grub.cfg", "/grub/grubenv", "/loader/entries/a.conf"];
    for (path, content) in paths.into_iter().zip(bytes.split(|byte| *byte == 0)) {
        tree.write(path, content, false).unwrap();
    }
    matches!(menu::default_entry(&tree), Ok(Some(_)))
}
