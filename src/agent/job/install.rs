//! The steps of an installation. The image is configured as a draft in memory, so
//! all that makes it unfit shows before the first write.

use super::{
    Done, cmdline,
    fetch::{self, Download},
    kexec,
    seed::Files,
    uefi::Loader,
    volume::{self, Volumes},
};
use anyhow::{Context, Result, anyhow, ensure};
use rackd_disk::{Device, Draft, Index, Meter, Partition, Role, Table};
use rackd_model::{Blob, Firmware, Id, Inventory};
use rackd_protocol::link::agent::Install;

pub(super) fn run(
    install: &Install,
    attempt: Id,
    device: &Device<'_>,
    machine: &Inventory,
) -> Result<Done> {
    let data = || Download::new(&install.data_url, install.image.data.size, device.meter);
    let prepare = || {
        let (mut draft, seed) = open(install, data().piecemeal(), device.meter, machine)?;
        let ((), loader, done) =
            configure(install, &mut draft, seed, device.meter, machine, |_| Ok(()))?;
        Ok((draft.fit(device)?, loader, done))
    };
    let (mut image, loader, mut done) = prepare().map_err(unwritten)?;
    image.stamp(attempt);
    image.write(data())?;
    if let Some(loader) = loader {
        done.register(&loader, install, &[&loader.partition], device.sector_bytes);
    }
    Ok(done)
}

pub(super) fn unwritten(error: anyhow::Error) -> anyhow::Error {
    anyhow!("{error:#}. Nothing was written")
}

impl Done {
    /// Firmware mostly finds a disk's default loader by itself, so a failure is a warning.
    pub(super) fn register(
        &mut self,
        loader: &Loader,
        install: &Install,
        copies: &[&Partition],
        sector_bytes: u64,
    ) {
        let added = loader.register(&install.label, copies, sector_bytes);
        if let Err(error) = added.context("no UEFI boot entry was added") {
            self.warnings.push(format!("{error:#}"));
        }
    }
}

pub(super) fn open<'a>(
    install: &Install,
    data: Download<'a>,
    meter: &Meter,
    machine: &Inventory,
) -> Result<(Draft<Download<'a>>, Option<Files>)> {
    let index = fetch::whole(&install.index_url, "the index", Index::MAX_BYTES, meter)?;
    ensure!(
        Blob::of(&index) == install.image.index,
        "the image's index fails its SHA-256 check"
    );
    let seed = install.seed.as_ref();
    let seed = seed.map(|seed| Files::fetch(seed, meter)).transpose()?;
    let draft = Draft::open(Index::decode(&{ index })?, data)?;
    suits(&draft.table, machine.firmware)?;
    Ok((draft, seed))
}

/// `adapt` makes any further changes, before the kernel is loaded.
pub(super) fn configure<T: Send>(
    install: &Install,
    draft: &mut Draft<Download<'_>>,
    seed: Option<Files>,
    meter: &Meter,
    machine: &Inventory,
    adapt: impl FnOnce(&Volumes<'_>) -> Result<T> + Send,
) -> Result<(T, Option<Loader>, Done)> {
    meter.begin("configuring the system", 0)?;
    let mut done = Done::default();
    let (adapted, loader) = volume::open_all(draft, meter, |volumes| {
        let uefi = machine.firmware == Firmware::Uefi;
        let loader = uefi.then(|| Loader::find(&volumes.found, machine.arch));
        let loader = loader.transpose()?;
        if let Some(seed) = &seed {
            seed.place(volumes)?;
        }
        if !install.cmdline.is_empty() {
            cmdline::add(&install.cmdline, volumes).context("its cmdline cannot be set")?;
        }
        let adapted = adapt(volumes)?;
        if install.kexec {
            load_kernel(volumes, meter, &mut done)?;
        }
        Ok((adapted, loader))
    })?;
    Ok((adapted, loader, done))
}

fn load_kernel(volumes: &Volumes<'_>, meter: &Meter, done: &mut Done) -> Result<()> {
    meter.begin("loading the kernel", 0)?;
    match kexec::load(&volumes.found) {
        Ok(()) => done.kernel_loaded = true,
        Err(error) => done.warnings.push(format!(
            "kexec is not possible, so the machine restarts through its firmware: {error:#}"
        )),
    }
    Ok(())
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
         change the firmware's mode, or the image"
    );
    Ok(())
}
