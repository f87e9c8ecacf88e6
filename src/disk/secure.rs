//! Has drives erase themselves, by NVMe's or ATA's own commands, and checks that they did.

pub(crate) mod ata;
pub(crate) mod nvme;
#[cfg(test)]
mod tests;

use super::{Device, Meter, is_zero};
use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use rackd_model::{EraseMethod, Id};
use std::{
    sync::mpsc::{RecvTimeoutError, channel},
    thread,
    time::{Duration, Instant},
};

/// The largest hard disks take a day and a half to overwrite themselves.
const ERASE_LIMIT: Duration = Duration::from_secs(48 * 3600);
/// For a command that only asks, or only starts the work.
const COMMAND_LIMIT: Duration = Duration::from_secs(60);
const POLL_EVERY: Duration = Duration::from_secs(1);
/// A rack gives up on a job that says nothing new for 30 minutes.
const TELL_EVERY_MINUTES: u64 = 10;
const MARKS: u64 = 256;
/// A whole number of sectors on any drive.
const MARK_BYTES: u64 = 4096;

trait Drive: Sync {
    /// The best that it offers now. It changes nothing.
    fn method(&self) -> Result<EraseMethod>;
    /// Returns once the drive says that it has finished.
    fn erase(&self, method: EraseMethod, meter: &Meter) -> Result<()>;
}

/// How a drive was erased, and what was seen afterwards.
#[derive(Debug)]
pub struct Erased {
    pub method: EraseMethod,
    pub check: String,
}

/// None is touched unless each can do it. They work at the same time, and end up blank.
pub fn erase_securely(devices: &[Device<'_>], meter: &Meter) -> Result<Vec<Erased>> {
    let drives = devices.iter().map(|device| -> Box<dyn Drive> {
        match nvme::open(&device.file) {
            Some(drive) => Box::new(drive),
            None => Box::new(ata::open(&device.file)),
        }
    });
    erase_all(&devices.iter().zip(drives).collect_vec(), meter)
}

fn erase_all(drives: &[(&Device<'_>, Box<dyn Drive + '_>)], meter: &Meter) -> Result<Vec<Erased>> {
    let method = |(device, drive): &(&Device<'_>, Box<dyn Drive + '_>)| {
        drive.method().map_err(|error| {
            anyhow!(
                "{} cannot erase itself: {error:#}. Nothing was written; \
                 `--erase full` writes zeros instead",
                device.path
            )
        })
    };
    let methods: Vec<_> = drives.iter().map(method).try_collect()?;
    let paths = drives.iter().map(|(device, _)| &device.path).join(", ");
    meter.begin(format!("securely erasing {paths}"), 0)?;
    thread::scope(|scope| {
        let (working, ended) = channel::<()>();
        let start = |((device, drive), method): (_, _)| {
            let working = working.clone();
            scope.spawn(move || {
                let _until_the_end = working;
                erase_one(device, drive, method)
            })
        };
        let pairs = drives.iter().map(|(device, drive)| (*device, &**drive));
        let threads = pairs.zip(methods).map(start).collect_vec();
        drop(working);
        let (pause, mut minutes) = (Duration::from_secs(60 * TELL_EVERY_MINUTES), 0);
        while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            minutes += TELL_EVERY_MINUTES;
            meter.begin(
                format!("for {minutes} minutes, securely erasing {paths}"),
                0,
            )?;
        }
        let results = threads.into_iter().map(|it| it.join());
        let results = results.map(|it| it.unwrap_or_else(|_| bail!("the agent crashed")));
        let (mut erased, mut done, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for (result, (device, _)) in results.zip(drives) {
            match result {
                Ok(it) => {
                    done.push(format!("{} ({})", device.path, it.method));
                    erased.push(it);
                }
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        ensure!(
            failures.is_empty(),
            "{}. Such a drive is partly overwritten. Erased: {}",
            failures.join("; "),
            if done.is_empty() {
                "none".to_owned()
            } else {
                done.join(", ")
            }
        );
        Ok(erased)
    })
}

/// Some drives report success and erase nothing. What a drive held proves little, as most
/// of it may be zeros, so marks are written first.
fn erase_one(device: &Device<'_>, drive: &dyn Drive, method: EraseMethod) -> Result<Erased> {
    let (path, places) = (&device.path, places(device));
    let mark = Id::random().0;
    let marked = mark.repeat(MARK_BYTES as usize / mark.len());
    for place in &places {
        device.write(*place, &marked)?;
    }
    device.flush()?;
    device.meter.check()?;
    (drive.erase(method, device.meter)).with_context(|| format!("{method} failed on {path}"))?;

    device.drop_cache()?;
    let (mut found, mut left, mut zero) = (vec![0; marked.len()], 0, 0);
    for place in &places {
        device.read(*place, &mut found)?;
        left += usize::from(found.chunks(mark.len()).contains(&&mark[..]));
        zero += usize::from(is_zero(&found));
    }
    let all = places.len();
    ensure!(
        left == 0,
        "{path} reported that {method} succeeded, but {left} of {all} marks written before it \
         can still be read: its data is not erased"
    );
    // A drive that changed its key now reads as noise.
    device.clear_ends()?;
    let check = format!(
        "the drive reported success, {all} marks written across it beforehand are gone, \
         and {zero} of their places read as zero"
    );
    Ok(Erased { method, check })
}

/// Evenly spread up to the last block. The first MiB is spared, as the disk is known by it.
fn places(device: &Device<'_>) -> Vec<u64> {
    let last = (device.size_bytes / MARK_BYTES).saturating_sub(1);
    let first = (device.head().end / MARK_BYTES).min(last);
    let place = |index| (first + (last - first) * index / (MARKS - 1)) * MARK_BYTES;
    (0..MARKS).map(place).dedup().collect()
}

/// Waits for work that a drive does in the background, and that nothing can stop.
fn wait(meter: &Meter, has_finished: impl Fn() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !has_finished()? {
        meter.check()?;
        let hours = ERASE_LIMIT.as_secs() / 3600;
        ensure!(
            began.elapsed() < ERASE_LIMIT,
            "it has not finished in {hours} hours"
        );
        thread::sleep(POLL_EVERY);
    }
    Ok(())
}
