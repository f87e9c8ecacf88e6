//! Sets the machine's clocks before a job, so that the installed system starts
//! at the right time. A machine that only enlists keeps its own.

use super::{client::Rack, console::Console, is_enlist_image};
use anyhow::{Context, Result, ensure};
use rackd_model::Time;
use rackd_protocol::{
    link::agent::{Clock, TIME_PATH},
    ntp,
};
use std::{
    net::Ipv4Addr,
    time::{Duration, Instant, SystemTime},
};
use tokio::{net::UdpSocket, process::Command, time::timeout};

/// For each server. The rack's own time is there to fall back on.
const TIMEOUT: Duration = Duration::from_secs(2);
/// A hardware clock is set on a whole second.
const HARDWARE_TIMEOUT: Duration = Duration::from_secs(20);

/// A failure is only a warning: the job does not depend on it.
pub(crate) async fn correct(rack: &Rack, console: &mut Console) {
    let corrected = async {
        let before = Time::now();
        let (now, source) = learn(rack).await?;
        set_system(now)?;
        console.say(&format!(
            "set the clock from {before} to {}, by {source}",
            Time::now()
        ));
        let mut hwclock = Command::new("busybox");
        let done = hwclock
            .args(["hwclock", "-w", "-u"])
            .kill_on_drop(true)
            .output();
        let done = timeout(HARDWARE_TIMEOUT, done).await??;
        let said = String::from_utf8_lossy(&done.stderr);
        ensure!(
            done.status.success(),
            "the hardware clock refuses: {}",
            said.trim()
        );
        Ok(())
    };
    if let Err(error) = corrected.await {
        console.say(&format!("warning: cannot set the clock: {error:#}"));
    }
}

/// The time, and who told it.
async fn learn(rack: &Rack) -> Result<(SystemTime, String)> {
    let clock: Clock = rack
        .post(TIME_PATH, &())
        .await
        .ok()
        .context("the rack does not tell the time")?;
    let told = Instant::now();
    for server in clock.servers {
        if let Ok(Ok(now)) = timeout(TIMEOUT, ask(server)).await {
            return Ok((now, format!("the time server {server}")));
        }
    }
    let then = SystemTime::UNIX_EPOCH + Duration::from_millis(clock.now.0);
    Ok((then + told.elapsed(), "the rack".to_owned()))
}

async fn ask(server: Ipv4Addr) -> Result<SystemTime> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
    socket.connect((server, ntp::PORT)).await?;
    let (request, mut reply, asked) = (ntp::request(), [0; ntp::PACKET], Instant::now());
    socket.send(&request).await?;
    let length = socket.recv(&mut reply).await?;
    let sent = ntp::sent_at(&request, &reply[..length]).context("it has no time")?;
    Ok(sent + asked.elapsed() / 2)
}

/// The only place that sets a clock, so it checks for itself where it runs.
fn set_system(now: SystemTime) -> Result<()> {
    ensure!(is_enlist_image(), "this is not the enlist image");
    let since = now.duration_since(SystemTime::UNIX_EPOCH)?;
    let time = libc::timespec {
        tv_sec: since.as_secs().try_into()?,
        tv_nsec: since.subsec_nanos().into(),
    };
    // SAFETY: the call only reads `time`, which outlives it.
    let result = unsafe { libc::clock_settime(libc::CLOCK_REALTIME, &raw const time) };
    nix::errno::Errno::result(result)?;
    Ok(())
}
