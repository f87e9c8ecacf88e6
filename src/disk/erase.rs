//! Erases a disk, leaving it blank.

use super::{Device, END_BYTES, Table, erase_securely};
use anyhow::Result;
use rackd_model::Erase;
use std::ops::Range;

/// How far into a volume its signatures lie. The furthest is the second header
/// of LUKS2, at up to 4 MiB. RAID and ZFS keep more in the last MiB.
const SIGNATURE_BYTES: u64 = 5 << 20;

pub fn erase(device: &Device<'_>, how: Erase) -> Result<()> {
    let doing = format!("erasing {}", device.path);
    device.meter.begin(doing, device.size_bytes)?;
    let inside = device.inner(&(0..device.size_bytes));
    match how {
        Erase::Quick => {
            // While the table still says where they are, in case the power fails.
            clear_signatures(device)?;
            device.clear_ends()?;
            device.discard(inside)?;
        }
        Erase::Full => {
            device.clear_ends()?;
            device.zero(inside)?;
        }
        Erase::Secure => drop(erase_securely(std::slice::from_ref(device), device.meter)?),
    }
    device.flush()
}

/// Leaves the disk blank, with no signature where its old volumes were, or where the
/// `new` ones will be.
pub fn clear(device: &Device<'_>, new: impl IntoIterator<Item = Range<u64>>) -> Result<()> {
    clear_signatures(device)?;
    device.clear_ends()?;
    new.into_iter()
        .try_for_each(|volume| clear_volume(device, volume))?;
    device.flush()
}

fn clear_volume(device: &Device<'_>, volume: Range<u64>) -> Result<()> {
    let sector = device.sector_bytes;
    let start = volume.start - volume.start % sector;
    let end = volume.end.next_multiple_of(sector);
    device.zero(device.inner(&(start..end.min(start + SIGNATURE_BYTES))))?;
    device.zero(device.inner(&(start.max(end.saturating_sub(END_BYTES))..end)))
}

fn clear_signatures(device: &Device<'_>) -> Result<()> {
    let mut head = vec![0; device.head().end as usize];
    device.read(0, &mut head)?;
    let partitions =
        Table::parse(&head).map_or(Vec::new(), |it| it.all_partitions(&mut &device.file));
    // Logical partitions go before the extended one, whose start leads to them.
    let volumes = partitions.into_iter().rev().map(|it| it.bytes);
    for volume in volumes.chain(std::iter::once(0..device.size_bytes)) {
        clear_volume(device, volume)?;
    }
    device.flush()
}
