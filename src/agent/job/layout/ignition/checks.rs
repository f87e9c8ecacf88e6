//! What would go wrong only at an Ignition system's first boot, when the disks are cleared.

use super::{
    super::geometry::{LEAST_BYTES, MIB, Stack},
    is_changed, movable_root, size_mib_on,
};
use anyhow::{Result, bail, ensure};
use rackd_disk::{END_BYTES, Partition, Table, partition_names};
use rackd_model::{BinaryBytes, Disk};
use rackd_protocol::link::agent::{LayoutJob, VolumeJob};
use std::fs::File;

/// Outside `/var`, such a system's folders are read-only, or links that systemd will not mount on.
pub(super) fn mounts(table: &Table, volumes: &[VolumeJob]) -> Result<()> {
    let mut points = volumes.iter().flat_map(|it| &it.spec.mount);
    match points.find(|it| !it.starts_with("/var/")) {
        Some(point) if movable_root(table).is_some() => {
            bail!("this image cannot mount a volume on {point}: use a folder under /var")
        }
        _ => Ok(()),
    }
}

/// Each of the root's disks holds the image's other partitions, the root, and the volumes beside it.
pub(super) fn room(table: &Table, old_root: &Partition, volumes: &[VolumeJob]) -> Result<()> {
    let (root, count) = (&volumes[0], volumes[0].disks.len());
    let length = |it: &Partition| (it.bytes.end - it.bytes.start).next_multiple_of(MIB);
    let others = table
        .partitions
        .iter()
        .filter(|it| it.number != old_root.number);
    let before = (END_BYTES + others.map(length).sum::<u64>()).max(old_root.bytes.start);
    let taken = |volume: &VolumeJob, least| match size_mib_on(volume, count) {
        0 => Stack::new(volume).member_bytes(least, count),
        size => size * MIB,
    };
    let beside = volumes[1..].iter().filter(|it| it.spec.disks.is_none());
    let beside: u64 = beside.map(|it| taken(it, LEAST_BYTES)).sum();
    let needed = before + taken(root, length(old_root)) + beside + END_BYTES;
    for disk in &root.disks {
        ensure!(
            needed <= disk.size_bytes,
            "with the image's other partitions, the layout needs {} of {disk}: \
             lower a size, or choose larger disks",
            BinaryBytes(needed)
        );
    }
    Ok(())
}

/// Reads the partitions' names on each disk that the job leaves alone.
pub(super) fn other_disks(job: &LayoutJob, table: &Table, machine: &[Disk]) -> Result<()> {
    let written = || (job.volumes.iter().flat_map(|it| &it.disks)).chain(&job.cleared);
    for disk in machine
        .iter()
        .filter(|disk| written().all(|it| it.path != disk.path))
    {
        // udev finds no names on a disk that cannot be opened either.
        if let Ok(mut file) = File::open(&disk.path) {
            let names = partition_names(&mut file, disk.sector_bytes.unwrap_or(512).into());
            names_on(disk, &names, table, &job.volumes[0])?;
        }
    }
    Ok(())
}

/// Ignition finds a root that stays in place by its name, and the system fills a mirror's
/// partitions by theirs. Either could write to another disk with the same.
pub(in super::super) fn names_on(
    disk: &Disk,
    names: &[String],
    table: &Table,
    root: &VolumeJob,
) -> Result<()> {
    let clashes = |name: &&String| match name.split_once('-') {
        Some(("bios" | "esp" | "boot" | "root", number)) => number.parse::<u16>().is_ok(),
        _ => *name == "root" && is_changed(root) && root.spec.raid.is_none(),
    };
    match names.iter().find(clashes) {
        Some(name) if movable_root(table).is_some() => bail!(
            "{disk} has a partition named {name}, which the new system could take for its own: \
             rename that partition, or erase or take out the disk"
        ),
        _ => Ok(()),
    }
}
