//! The mark by which one installation is told from another of the same image: the
//! id of its attempt, in the unused bytes at the end of the disk's first MiB.
//!
//! Other installers leave those bytes alone. So the stamp also names the first
//! partition, and counts no more once the disk has been partitioned anew.

use super::{END_BYTES, Partition, Role, Scheme, Table, is_zero};
use rackd_model::Id;
use std::{fs::File, os::unix::fs::FileExt};

const MAGIC: &[u8; 16] = b"rackd-install-1\n";
const START: u64 = END_BYTES - 48;

pub fn stamp_of(disk: &File) -> Option<Id> {
    let mut head = vec![0; END_BYTES as usize];
    disk.read_exact_at(&mut head, 0).ok()?;
    read(&head)
}

fn read(head: &[u8]) -> Option<Id> {
    let (id, first) = head[START as usize..].strip_prefix(MAGIC)?.split_at(16);
    // A job that was cut off in its last write has left a stamp, and no table yet.
    let is_kept = |table: Table| table.partitions.iter().any(|it| name(it) == first);
    let id = Id(id.try_into().ok()?);
    Table::parse(head).map_or(true, is_kept).then_some(id)
}

/// An image that uses those bytes gets none. It then has a file system in its first
/// MiB, whose changes tell installations apart as well.
pub(super) fn put(head: &mut [u8], partitions: &[Partition], id: Id) {
    let covers = |it: &Partition| it.role != Role::BiosBoot && it.bytes.contains(&START);
    let place = &mut head[START as usize..END_BYTES as usize];
    let is_free = !partitions.iter().any(covers) && (is_zero(place) || place.starts_with(MAGIC));
    if let Some(first) = partitions.first().filter(|_| is_free) {
        place.copy_from_slice(&[*MAGIC, id.0, name(first)].concat());
    }
}

/// What stays when a system grows the partition, or gives its GPT another disk GUID.
fn name(partition: &Partition) -> [u8; 16] {
    match partition.scheme {
        Scheme::Gpt { guid, .. } => guid,
        Scheme::Mbr { signature } => {
            let signature = u128::from(u32::from_be_bytes(signature));
            (signature << 64 | u128::from(partition.bytes.start)).to_be_bytes()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    #[test]
    fn a_stamp_outlasts_growing_and_not_a_new_table() {
        for label in ["gpt", "dos"] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let disk = file.as_file();
            disk.set_len(16 << 20).unwrap();
            let sfdisk = |flags: &str, script: &str| {
                let line = format!("printf '{script}' | sfdisk -q {flags} \"$0\"");
                let mut shell = Command::new("sh");
                let ended = shell.args(["-c", &line]).arg(file.path()).status();
                assert!(ended.unwrap().success(), "it needs fdisk");
            };
            let partition = || sfdisk("", &format!("label: {label}\n1MiB,4MiB\n"));
            partition();
            let (mut head, id) = (vec![0; END_BYTES as usize], Id::random());
            disk.read_exact_at(&mut head, 0).unwrap();
            let table = Table::parse(&head).unwrap();
            put(&mut head, &table.partitions, id);
            disk.write_all_at(&head, 0).unwrap();

            sfdisk("-N 1", ",8MiB\n");
            sfdisk("--append", ",2MiB\n");
            assert_eq!(stamp_of(disk), Some(id), "{label}");
            partition();
            assert_eq!(stamp_of(disk), None, "{label}");
        }
    }
}
