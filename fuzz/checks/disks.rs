//! What is read from disks, images and firmware.

use rackd_agent::{
    inventory::smbios::Smbios,
    job::{menu, tree::Tree, uefi::LoadOption},
};
use rackd_disk::{Index, Input, Table, bootable, contents::inspect, convert};
use std::{
    io::{Cursor, sink},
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

pub fn smbios(bytes: &[u8]) -> bool {
    let table = Smbios::parse(bytes);
    assert!(table.memory_modules().iter().all(|it| it.size_bytes > 0));
    table.processor().is_some() & table.memory_bytes().is_some()
}

pub fn elf(bytes: &[u8]) -> bool {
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
