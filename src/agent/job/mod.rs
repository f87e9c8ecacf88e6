//! Claims a grant, carries out the job, and reports on it. No other part of the
//! agent opens a disk for writing, and this one only with the rack's job in hand.

mod chroot;
mod cmdline;
mod fetch;
mod fuse;
mod install;
mod kexec;
mod layout;
pub mod menu;
mod mount;
mod seed;
mod start;
pub(crate) mod steps;
#[cfg(test)]
pub(crate) mod tests;
pub mod tree;
pub mod uefi;
mod volume;

pub use fetch::Download;
pub(crate) use start::start;

use super::{
    backlog,
    client::{Failure, Rack},
    console::Console,
    inventory,
};
use anyhow::{Result, anyhow, ensure};
use rackd_disk as disk;
use rackd_disk::{Device, Meter};
use rackd_model::{Disk, Erase, Erasure, Id, Inventory, Mac, Time, When};
use rackd_protocol::link::agent::{
    Ability, Attempt, CLAIM_PATH, Claim, FINISH_PATH, Finish, Job, LayoutJob, Orders,
    PROGRESS_PATH, Progress,
};
use rackd_protocol::link::steps::StepJobs;
use serde::{Serialize, de::DeserializeOwned};
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::{sync::oneshot, time::sleep};

/// Also how long a job may go on after the rack has withdrawn it.
const REPORT_EVERY: Duration = Duration::from_secs(2);
/// The wait for a rack that is away. Few machines are in a job at one time.
const RETRY_EVERY: Duration = Duration::from_secs(3);

/// What a job that succeeded leaves behind.
#[derive(Debug, Default)]
struct Done {
    warnings: Vec<String>,
    erasures: Vec<Erasure>,
    kernel_loaded: bool,
}

pub struct Ending {
    pub answer: Result<Orders, Failure>,
    /// The installed system's kernel waits for a jump.
    pub kernel_loaded: bool,
}

/// Makes one attempt at `grant`.
pub async fn work(rack: &Rack, mac: Mac, grant: Id, console: &mut Console) -> Result<Ending> {
    let look = move || inventory::for_job(mac);
    let id = Id::random();
    let attempt = Attempt { mac, grant, id };
    let act = move |job, meter: &Meter| carry_out(job, id, look, meter);
    converse(rack, attempt, look, act, &mut |line| console.say(line)).await
}

/// `look` takes an inventory, and `act` does the job on a thread of its own.
async fn converse(
    rack: &Rack,
    attempt: Attempt,
    look: impl Fn() -> Result<Inventory>,
    act: impl FnOnce(Job, &Meter) -> Result<Done> + Send + 'static,
    say: &mut dyn FnMut(&str),
) -> Result<Ending> {
    let claim = || {
        look().map(|inventory| Claim {
            attempt,
            inventory,
            can: Ability::ALL.to_vec(),
        })
    };
    let job: Job = match insist(rack, CLAIM_PATH, claim, say).await? {
        Ok(job) => job,
        Err(refusal) => {
            return Ok(Ending {
                answer: Err(refusal),
                kernel_loaded: false,
            });
        }
    };

    let meter = Arc::new(Meter::default());
    meter.begin("preparing", 0)?;
    let result = async {
        let (mut job, to) = (job, (rack, attempt));
        let (around, disks) = parts(&mut job);
        let around = steps::fetch_all(around).await.map_err(install::unwritten)?;
        steps::run(to, around.as_ref(), &[When::BeforeInstall], disks, say).await?;
        let (mut written, shared) = (job.clone(), Arc::clone(&meter));
        let done = tokio::select! {
            result = on_thread(move || act(job, &shared)) => result?,
            never = report(rack, attempt, &meter, say) => match never {},
        };
        let disks = parts(&mut written).1;
        steps::run(to, around.as_ref(), &[When::AfterInstall], disks, say).await?;
        anyhow::Ok(done)
    };
    let result = result.await;

    let failure = result.as_ref().err().map(|error| format!("{error:#}"));
    let done = result.unwrap_or_default();
    for warning in &done.warnings {
        say(&format!("warning: {warning}"));
    }
    say(failure.as_deref().unwrap_or("the job is done"));
    let finish = || {
        Ok(Finish {
            attempt,
            failure: failure.clone(),
            warnings: done.warnings.clone(),
            erasures: done.erasures.clone(),
            inventory: look()?,
        })
    };
    Ok(Ending {
        answer: insist(rack, FINISH_PATH, finish, say).await?,
        kernel_loaded: done.kernel_loaded && meter.check().is_ok(),
    })
}

/// The steps that run around a job, and the disks that it writes.
fn parts(job: &mut Job) -> (Option<StepJobs>, Vec<&mut Disk>) {
    match job {
        Job::Install(install) => (install.steps.clone(), vec![&mut install.disk]),
        Job::Layout(job) => {
            let LayoutJob {
                install,
                volumes,
                cleared,
                ..
            } = &mut **job;
            let disks = volumes.iter_mut().flat_map(|it| &mut it.disks);
            (install.steps.clone(), disks.chain(cleared).collect())
        }
        Job::Erase { .. } => (None, Vec::new()),
    }
}

/// The thread is the work's own, so it may change its namespaces. It starts at once.
fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let (sender, result) = oneshot::channel();
    let started = std::thread::Builder::new().spawn(move || drop(sender.send(work())));
    async move {
        started?;
        result
            .await
            .unwrap_or_else(|_| Err(anyhow!("the agent crashed")))
    }
}

/// Asks until the rack says yes or no.
async fn insist<M: Serialize, A: DeserializeOwned>(
    rack: &Rack,
    path: &str,
    message: impl Fn() -> Result<M>,
    say: &mut dyn FnMut(&str),
) -> Result<Result<A, Failure>> {
    loop {
        match rack.post(path, &message()?).await {
            Err(Failure::Unavailable(reason)) => say(&format!("{reason}; trying again")),
            answer => return Ok(answer),
        }
        sleep(RETRY_EVERY).await;
    }
}

/// A rack that is away has withdrawn nothing, so only a refusal stops the job.
async fn report(
    rack: &Rack,
    attempt: Attempt,
    meter: &Meter,
    say: &mut dyn FnMut(&str),
) -> Infallible {
    let mut said = String::new();
    loop {
        let (doing, done_bytes, total_bytes) = meter.read();
        let line = match (done_bytes * 10).checked_div(total_bytes) {
            Some(tenths) => format!("{doing}, {}%", tenths * 10),
            None => doing.clone(),
        };
        if line != said {
            say(&line);
            said = line;
        }
        let progress = Progress {
            attempt,
            doing,
            done_bytes,
            total_bytes,
        };
        if let Err(Failure::Refused(reason)) = rack.send(PROGRESS_PATH, &progress).await {
            meter.stop(&reason);
            return std::future::pending().await;
        }
        backlog::send(rack, attempt.mac).await;
        sleep(REPORT_EVERY).await;
    }
}

fn carry_out(
    job: Job,
    attempt: Id,
    look: impl Fn() -> Result<Inventory>,
    meter: &Meter,
) -> Result<Done> {
    match job {
        Job::Install(install) => {
            let device = Device::open(&install.disk.path, meter)?;
            let machine = look()?;
            recognise(&device, &install.disk, &machine)?;
            install::run(&install, attempt, &device, &machine)
        }
        Job::Layout(job) => {
            let disks = || (job.volumes.iter().flat_map(|it| &it.disks)).chain(&job.cleared);
            let devices = disks().map(|disk| Device::open(&disk.path, meter));
            let devices = devices.collect::<Result<Vec<_>>>()?;
            let machine = look()?;
            for (device, disk) in devices.iter().zip(disks()) {
                recognise(device, disk, &machine)?;
            }
            let devices = devices.split_at(devices.len() - job.cleared.len());
            layout::run(&job, attempt, devices, &machine)
        }
        Job::Erase { disks, how } => {
            let devices = disks.iter().map(|disk| Device::open(&disk.path, meter));
            let devices = devices.collect::<Result<Vec<_>>>()?;
            let machine = look()?;
            for (device, disk) in devices.iter().zip(&disks) {
                recognise(device, disk, &machine)?;
            }
            if how == Erase::Secure {
                return erase_securely(&devices, &disks, meter);
            }
            for device in &devices {
                disk::erase(device, how)?;
            }
            Ok(Done::default())
        }
    }
}

fn erase_securely(devices: &[Device<'_>], disks: &[Disk], meter: &Meter) -> Result<Done> {
    let record = |(disk::Erased { method, check }, disk): (_, &Disk)| Erasure {
        drive: disk.identity(),
        method,
        check,
        finished: Time::now(),
    };
    let erased = disk::erase_securely(devices, meter)?;
    Ok(Done {
        erasures: erased.into_iter().zip(disks).map(record).collect(),
        ..Done::default()
    })
}

/// The kernel gives no other disk the name of one that is open, so an inventory
/// taken since then describes this very device.
fn recognise(device: &Device<'_>, claimed: &Disk, machine: &Inventory) -> Result<()> {
    let content = disk::glance(&device.file, device.size_bytes);
    // An older rack gives a disk back without the fields that it does not know.
    let is_claimed = |disk: &Disk| {
        (&disk.path, &disk.model, &disk.serial, &disk.wwn)
            == (&claimed.path, &claimed.model, &claimed.serial, &claimed.wwn)
    };
    ensure!(
        machine.disks.iter().any(is_claimed)
            && device.size_bytes == claimed.size_bytes
            && content == (claimed.blank, claimed.fingerprint),
        "{claimed} has changed since the rack chose it. Nothing was written"
    );
    Ok(())
}
