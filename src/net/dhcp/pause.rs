//! Time for which the server was down does not count against leases. A clock
//! that was set ahead meanwhile looks just the same, and would free addresses
//! that are in use; holding one for too long costs much less.

use super::{Lease, Write};
use rackd_model::Time;
use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

const FORMAT: &str = "1 ";
const NOTE_INTERVAL: Duration = Duration::from_secs(10);
/// A shorter gap is a restart, and clients renew long before their last minute.
const LEAST_PAUSE: Duration = Duration::from_secs(60);

/// A file beside the leases that says when the server last ran.
pub(crate) struct Pulse {
    path: PathBuf,
    noted: Option<Instant>,
}

impl Pulse {
    pub(super) fn beside(store: &Path) -> Self {
        Self {
            path: store.with_extension("pulse"),
            noted: None,
        }
    }

    pub(super) fn last(&self) -> Option<Time> {
        let text = fs::read_to_string(&self.path).ok()?;
        text.strip_prefix(FORMAT)?.trim().parse().ok()
    }

    /// Writes in place, which works on a full disk too. A note that is lost only
    /// makes the pause seem longer.
    pub(super) fn beat(&mut self) {
        if self.noted.is_none_or(|at| at.elapsed() >= NOTE_INTERVAL) {
            self.noted = Some(Instant::now());
            let (mut options, line) = (File::options(), format!("{FORMAT}{}\n", Time::now()));
            let file = options
                .write(true)
                .create(true)
                .truncate(false)
                .open(&self.path);
            drop(file.and_then(|file| file.write_all_at(line.as_bytes(), 0)));
        }
    }
}

/// When the server `stopped`, if that was more than a restart ago.
pub(super) fn paused(stopped: Option<Time>, now: Time) -> Option<Time> {
    stopped.filter(|stopped| now.since(*stopped) >= LEAST_PAUSE)
}

/// Gives each lease the time that it had left when the server `stopped`.
pub(super) fn resume(leases: &mut [Lease], stopped: Option<Time>, now: Time) -> Vec<Write> {
    let Some(stopped) = paused(stopped, now) else {
        return Vec::new();
    };
    let extend = |lease: &mut Lease| {
        let whole = Duration::from_secs(lease.seconds.into());
        lease.expires = now + lease.expires.since(stopped).min(whole);
        Write::Put(lease.clone())
    };
    let live = leases.iter_mut().filter(|lease| lease.expires > stopped);
    live.map(extend).collect()
}
