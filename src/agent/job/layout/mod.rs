//! Installs an image by a layout. `docs/how-to/layouts.md` tells the whole way.
//!
//! Each of the image's partitions is copied whole onto its new device, with its UUID
//! and its label, so the image's own signed loader still finds what it looks for.

mod build;
mod geometry;
mod ignition;
mod system;
#[cfg(test)]
mod tests;

use super::{
    Done,
    chroot::{self, Chroot},
    fetch::{self, Download},
    install::{self, unwritten},
    seed::Files,
};
use anyhow::{Context, Result, bail, ensure};
use build::Builder;
use geometry::{Content, Geometry};
use rackd_disk::{self as disk, Device, Draft, Meter, NewTable, Role};
use rackd_model::{Id, Inventory};
use rackd_protocol::link::agent::LayoutJob;
use std::path::Path;

/// GRUB's core takes well under 1 MiB.
const BIOS_BOOT_BYTES: u64 = 64 << 20;

/// `devices` are the disks of the job's volumes, in their order, and `left` those that it only clears.
pub(super) fn run(
    job: &LayoutJob,
    attempt: Id,
    (devices, left): (&[Device<'_>], &[Device<'_>]),
    machine: &Inventory,
) -> Result<Done> {
    let meter = devices.first().context("the layout has no disk")?.meter;
    let install = &job.install;
    let data = || Download::new(&install.data_url, install.image.data.size, meter);
    let opened = install::open(install, data().piecemeal(), meter, machine);
    let (mut draft, seed) = opened.map_err(unwritten)?;
    if let Some(Files::Ignition(wrapper)) = &seed {
        return ignition::install(
            job,
            attempt,
            (draft, data()),
            wrapper,
            (devices, left),
            machine,
        );
    }

    let prepare = || {
        ensure!(
            devices[..job.volumes[0].disks.len()]
                .iter()
                .all(|it| it.sector_bytes == draft.table.sector_bytes),
            "the image is made for sectors of {} bytes, and a disk of the root has others",
            draft.table.sector_bytes
        );
        let (tools, table) = (tools(job, meter)?, draft.table.clone());
        let sizes: Vec<u64> = devices.iter().map(|it| it.size_bytes).collect();
        // New packages and a new initramfs stay in memory until they are written.
        draft.change_limit = draft.change_limit.max(machine.memory_bytes / 2);
        let adapted = install::configure(install, &mut draft, seed, meter, machine, |volumes| {
            let system = system::System::open(volumes, meter)?;
            let geometry = Geometry::new(&table, system.shape(), &job.volumes, &sizes)?;
            build::load_modules(&tools, &geometry)?;
            let sealed = system.adapt(job, &geometry)?;
            Ok((geometry, sealed))
        })?;
        Ok((tools, adapted, boot_code(&mut draft)?))
    };
    let (tools, ((geometry, sealed), loader, mut done), code) = prepare().map_err(unwritten)?;
    let tables = devices
        .iter()
        .zip(&geometry.disks)
        .enumerate()
        .map(|(at, (device, new))| {
            let is_root = at < job.volumes[0].disks.len();
            NewTable::new(device, new, if is_root { &code } else { &[] }, attempt)
        });
    let tables = tables.collect::<Result<Vec<_>>>().map_err(unwritten)?;

    meter.begin("clearing the disks", 0)?;
    left.iter().try_for_each(|it| disk::clear(it, []))?;
    for (device, new) in devices.iter().zip(&geometry.disks) {
        disk::clear(device, new.iter().map(|it| it.bytes.clone()))?;
    }
    let mut builder = Builder::new(&tools, devices, sealed.as_ref());
    let mut root = None;
    for stack in geometry.stacks.iter().filter(|it| !it.exists) {
        let Some(path) = builder.stack(stack)? else {
            continue;
        };
        match (&stack.content, &root) {
            (Content::Image(bytes), _) => {
                meter.begin(
                    format!("writing {}", stack.title()),
                    bytes.end - bytes.start,
                )?;
                draft.copy(bytes.clone(), data(), &Device::open(&path, meter)?)?;
            }
            (Content::Boot, Some(root)) => builder.boot(stack, &path, Path::new(root))?,
            (Content::Boot, None) => bail!("/boot comes before the root"),
            (Content::Empty, _) => builder.filesystem(stack, &path)?,
        }
        root = root.or(Some(path));
    }
    builder.take_apart()?;
    NewTable::write_all(&tables)?;

    if let Some(loader) = loader {
        let copies = tables[..job.volumes[0].disks.len()]
            .iter()
            .flat_map(|it| &it.partitions);
        let copies: Vec<_> = copies
            .filter(|it| it.number == loader.partition.number)
            .collect();
        done.register(&loader, install, &copies, devices[0].sector_bytes);
    }
    Ok(done)
}

fn tools<'a>(job: &LayoutJob, meter: &'a Meter) -> Result<Chroot<'a>> {
    meter.begin("fetching the disk tools", 0)?;
    let bytes = fetch::checked(&job.tools_url, "the disk tools", job.tools, meter)?;
    Chroot::of_tools(&bytes, meter)
}

/// What a BIOS starts, each piece with its offset. One names the next by its sector.
fn boot_code(draft: &mut Draft<Download<'_>>) -> Result<Vec<(u64, Vec<u8>)>> {
    let partitions = draft
        .table
        .partitions
        .iter()
        .filter(|it| it.role == Role::BiosBoot);
    let mut pieces: Vec<_> = partitions.map(|it| it.bytes.clone()).collect();
    pieces.push(0..draft.table.sector_bytes);
    let read = |bytes: std::ops::Range<u64>| {
        ensure!(
            bytes.end - bytes.start <= BIOS_BOOT_BYTES,
            "the image's BIOS boot partition is too large"
        );
        Ok((bytes.start, draft.get(bytes)?))
    };
    pieces.into_iter().map(read).collect()
}
