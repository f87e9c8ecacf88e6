//! Looks inside a disk image. Nothing is mounted, and nothing in it is run.
//! A part that cannot be read leaves what it might have told unknown.

mod esp;
mod initramfs;
mod kernels;
mod readers;
mod system;
mod tree;
mod volume;
mod window;

use super::{END_BYTES, Role, Table};
use anyhow::Result;
use esp::Esp;
use kernels::Kernels;
use rackd_model::{Arch, Contents, Firmware, printable};
use readers::guarded;
use std::{
    fmt::Display,
    io::{Read, Seek},
};
use system::System;
use volume::{Format, Volume};
use window::Window;

#[derive(Debug, thiserror::Error)]
#[error("it is for {0}: give an image for amd64 or arm64")]
pub struct ForeignArch(String);

#[derive(Debug)]
pub struct Found {
    pub arch: Option<Arch>,
    pub contents: Contents,
}

/// What could not be read.
#[derive(Default)]
struct Notes(Vec<String>);

impl Notes {
    fn add(&mut self, part: &str, why: impl Display) {
        if self.0.len() < Contents::LISTED {
            (self.0).push(printable(&format!("{part}: {why}"), Contents::TEXT_CHARS));
        }
    }

    fn keep<T>(&mut self, part: &str, read: Result<T, impl Display>) -> Option<T> {
        read.map_err(|why| self.add(part, why)).ok()
    }
}

/// Fails only for a disk with no partition table, or of another architecture.
pub fn inspect(disk: impl Read + Seek + 'static, size_bytes: u64) -> Result<Found> {
    let (disk, mut notes) = (Window::whole(disk, size_bytes), Notes::default());
    let table = Table::parse(&disk.head(END_BYTES)?)?;
    let partitions = table.all_partitions(&mut disk.clone());
    let volumes = Volume::find_all(&disk, &partitions, &mut notes);

    let (mut system, mut all_trees) = (System::default(), Vec::new());
    for volume in &volumes {
        let trees = guarded(|| volume.trees());
        all_trees.extend(trees.iter().flatten().cloned());
        let read = trees.and_then(|trees| trees.iter().try_for_each(|it| system.consider(it)));
        notes.keep(&volume.name, read);
    }
    let all_read = notes.0.is_empty();
    let cloud_init = notes.keep("/etc", system.cloud_init(&volumes, all_read));
    let kernels = system.programs.as_ref().map(Kernels::read);
    let kernels = kernels.and_then(|read| notes.keep("kernel modules", read));
    let kernels = kernels.unwrap_or_default();

    let mut esps = Vec::new();
    for volume in (volumes.iter()).filter(|it| it.is_esp && it.format == Format::Fat) {
        let esp = guarded(|| Esp::read(volume.window.clone()));
        esps.extend(notes.keep(&volume.name, esp));
    }
    // An ESP that could not be read may hold a loader.
    let empty = esps.iter().filter(|it| !it.has_program).count();
    let uefi = partitions.iter().filter(|it| it.role == Role::Esp).count() > empty;
    let mut loaders: Vec<_> = esps.into_iter().flat_map(|it| it.loaders).collect();

    let of_loaders = loaders.first().map(|(arch, _)| *arch);
    let of_loaders = of_loaders.filter(|arch| loaders.iter().all(|it| it.0 == *arch));
    let machine = notes.keep("programs", system.machine()).flatten();
    let arch = machine.map(arch).transpose()?.flatten().or(of_loaders);
    loaders.retain(|it| arch.is_none_or(|arch| it.0 == arch));
    loaders.truncate(Contents::LISTED);
    let bios = table.has_boot_code && arch != Some(Arch::Arm64);
    let modes = [
        bios.then_some(Firmware::Bios),
        uefi.then_some(Firmware::Uefi),
    ];

    let contents = Contents {
        ignition: system.ignition(&volumes, cloud_init.flatten(), all_read),
        os: system.name,
        boot_modes: Some(modes.into_iter().flatten().collect()),
        sector_bytes: Some(table.sector_bytes as u32),
        cloud_init: cloud_init.flatten(),
        assembles: initramfs::assembles(&all_trees, &kernels.versions),
        kernels: kernels.versions,
        drivers: kernels.drivers,
        loaders: loaders.into_iter().map(|(_, loader)| loader).collect(),
        unread: notes.0,
    };
    Ok(Found { arch, contents })
}

/// 32-bit programs say nothing: their kernel may have 64 bits.
pub fn arch(elf_machine: u16) -> Result<Option<Arch>, ForeignArch> {
    Err(ForeignArch(match elf_machine {
        62 => return Ok(Some(Arch::Amd64)),
        183 => return Ok(Some(Arch::Arm64)),
        3 | 40 => return Ok(None),
        21 => "ppc64".to_owned(),
        22 => "s390x".to_owned(),
        243 => "riscv64".to_owned(),
        other => format!("ELF machine {other}"),
    }))
}
