//! The mark by which one installation is told from another of the same image: the
//! id of its attempt, in the unused bytes at the end of the disk's first MiB.

use super::{END_BYTES, Partition, Role, is_zero};
use crate::model::Id;
use std::{fs::File, ops::Range, os::unix::fs::FileExt};

const MAGIC: &[u8; 16] = b"rackd-install-1\n";
const PLACE: Range<u64> = END_BYTES - 32..END_BYTES;

pub fn stamp_of(disk: &File) -> Option<Id> {
    let mut bytes = [0; 32];
    disk.read_exact_at(&mut bytes, PLACE.start).ok()?;
    Some(Id(bytes.strip_prefix(MAGIC)?.try_into().ok()?))
}

/// An image that uses those bytes gets none. It then has a file system in its first
/// MiB, whose changes tell installations apart as well.
pub(super) fn put(head: &mut [u8], partitions: &[Partition], id: Id) {
    let covers = |it: &Partition| it.role != Role::BiosBoot && it.bytes.contains(&PLACE.start);
    let place = &mut head[PLACE.start as usize..PLACE.end as usize];
    if !partitions.iter().any(covers) && (is_zero(place) || place.starts_with(MAGIC)) {
        place.copy_from_slice(&[*MAGIC, id.0].concat());
    }
}
