//! The steps of an installation. All that can be fetched or refused beforehand
//! is, so that such a failure costs the disk nothing.

use super::{
    Done,
    fetch::{self, Download},
    kexec,
    seed::Files,
    uefi,
    volume::Volume,
};
use crate::{
    disk::{Device, Index, Role, Table, Unpacker},
    link::agent::Install,
    model::{Blob, Firmware, Inventory},
};
use anyhow::{Context, Result, ensure};

pub fn run(install: &Install, device: &Device<'_>, machine: &Inventory) -> Result<Done> {
    let meter = device.meter;
    let index = fetch::whole(&install.index_url, "the index", Index::MAX_BYTES, meter)?;
    ensure!(
        Blob::of(&index) == install.image.index,
        "the image's index fails its SHA-256 check. Nothing was written"
    );
    let seed = install.seed.as_ref();
    let seed = seed.map(|seed| Files::fetch(seed, meter)).transpose()?;
    let data = Download::new(&install.data_url, install.image.data.size, meter);
    let image = Unpacker::open(Index::decode(&{ index })?, data)?;
    suits(&image.table, machine.firmware)?;

    let mut disk = image.write(device)?;
    meter.begin("configuring the system", 0)?;
    let mut done = Done::default();
    let loader = disk.edit(|partitions| {
        let volumes = Volume::open_all(device, partitions)?;
        if let Some(seed) = &seed {
            seed.place(&volumes)?;
        }
        if install.kexec {
            meter.begin("loading the kernel", 0)?;
            match kexec::load(&volumes) {
                Ok(()) => done.kernel_loaded = true,
                Err(error) => done.warnings.push(format!(
                    "kexec is not possible, so the machine restarts through its firmware: {error:#}"
                )),
            }
        }
        let uefi = machine.firmware == Firmware::Uefi;
        Ok(uefi.then(|| uefi::Loader::find(&volumes, machine.arch)))
    })?;
    disk.seal()?;

    // Firmware mostly finds a disk's default loader by itself.
    if let Some(loader) = loader {
        let added = loader.and_then(|it| it.register(&install.label, device.sector_bytes));
        if let Err(error) = added.context("no UEFI boot entry was added") {
            done.warnings.push(format!("{error:#}"));
        }
    }
    Ok(done)
}

fn suits(table: &Table, firmware: Firmware) -> Result<()> {
    let (suits, lack) = match firmware {
        Firmware::Bios => (table.has_boot_code, "boot code for BIOS"),
        Firmware::Uefi => (
            table.partitions.iter().any(|it| it.role == Role::Esp),
            "EFI system partition",
        ),
    };
    ensure!(
        suits,
        "this machine could not start the image, which has no {lack}: \
         change the firmware's mode, or the image. Nothing was written"
    );
    Ok(())
}
