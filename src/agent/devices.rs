//! Loads drivers, and notices disks and NICs as they come and go.

use super::{console::Console, inventory};
use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::{
    os::fd::AsFd,
    path::Path,
    time::{Duration, Instant},
};
use tokio::process::Command;

/// The image's script that loads the drivers of new devices.
pub(crate) const LOAD_DRIVERS: &str = "/sbin/load-drivers";

/// How often to look while waiting for hardware.
pub(crate) const LOOK_EVERY: Duration = Duration::from_millis(500);
/// USB storage waits a second before it scans, so stillness must last longer.
const STILLNESS: Duration = Duration::from_secs(2);
/// A device that flaps must not keep the machine from enlisting.
const SETTLE_LIMIT: Duration = Duration::from_secs(60);

/// The names of the disks and NICs that are present.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Devices {
    disks: Vec<String>,
    pub nics: Vec<String>,
}

impl Devices {
    /// Gives new devices their drivers, and lists what there is then.
    pub(crate) async fn scan() -> Result<Self> {
        Command::new(LOAD_DRIVERS)
            .status()
            .await
            .with_context(|| format!("cannot run {LOAD_DRIVERS}"))?;
        let root = Path::new("/");
        let devices = Self {
            disks: inventory::disk_names(root),
            nics: inventory::nic_names(root),
        };
        for nic in &devices.nics {
            // A NIC tells its link only when up. One that fails to start shows none.
            if !inventory::is_up(root, nic) {
                let mut ip = Command::new("ip");
                let up = ip.args(["link", "set", "dev", nic, "up"]).status();
                up.await.context("cannot run ip")?;
            }
        }
        Ok(devices)
    }
}

/// Blocks until there is something to read, but no longer than `limit`.
pub(crate) fn is_readable(source: &impl AsFd, limit: Duration) -> bool {
    let mut watched = [PollFd::new(source.as_fd(), PollFlags::POLLIN)];
    let limit = PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX);
    poll(&mut watched, limit).is_ok_and(|ready| ready > 0)
}

/// Waits until devices stop appearing. One that comes later still is reported then.
pub(crate) async fn settle(console: &mut Console) -> Result<()> {
    console.say("looking for disks and NICs");
    let start = Instant::now();
    let (mut seen, mut since) = (Devices::scan().await?, Instant::now());
    while inventory::disks_may_be_late(Path::new("/"))
        && since.elapsed() < STILLNESS
        && start.elapsed() < SETTLE_LIMIT
    {
        tokio::time::sleep(LOOK_EVERY).await;
        let present = Devices::scan().await?;
        if present != seen {
            (seen, since) = (present, Instant::now());
        }
    }
    Ok(())
}
