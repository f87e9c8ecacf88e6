//! Recognises a disk by its first MiB, where the partition table is.

use rackd_model::Digest;
use std::ops::Range;

const MBR_ENTRIES: Range<usize> = 446..510;
const GPT_ENTRY: usize = 128;
const GPT_ENTRIES: usize = 128;

/// Leaves out where partitions end, and the checksums over that, since an OS
/// grows its root at its first boot and must still be the same disk afterwards.
pub(crate) fn of(head: &[u8]) -> Digest {
    let mut kept = head.to_vec();
    let mut clear = |start: usize, field: Range<usize>| {
        if let Some(bytes) = kept.get_mut(start + field.start..start + field.end) {
            bytes.fill(0);
        }
    };
    if head.get(510..512) == Some(&[0x55, 0xaa]) {
        for entry in MBR_ENTRIES.step_by(16) {
            // Both positions in cylinders, which tools rewrite, and the length.
            [1..4, 5..8, 12..16]
                .into_iter()
                .for_each(|field| clear(entry, field));
        }
    }
    for sector in [512, 4096]
        .into_iter()
        .filter(|at| head.get(*at..at + 8) == Some(b"EFI PART"))
    {
        // The header's checksum, the backup's place, the usable range, and the entries' checksum.
        [16..20, 32..56, 88..92]
            .into_iter()
            .for_each(|field| clear(sector, field));
        (0..GPT_ENTRIES).for_each(|entry| clear(2 * sector + entry * GPT_ENTRY, 40..48));
    }
    Digest::of(&kept)
}
