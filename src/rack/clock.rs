//! The time by which a rack judges grants and dates facts: the region's, carried
//! on by a clock that cannot be set. So this host's own may be wrong, or jump.

use super::ledger::Ledger;
use parking_lot::Mutex;
use rackd_model::Time;
use serde::{Deserialize, Serialize};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

const RECORD: &str = "clock";
/// A host's clock that is this close is used as it is, so that facts keep their
/// order with the entries of a timeline.
const CLOSE_MILLIS: u64 = 2000;
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// The most that the time goes back by, after a restart with a clock that did.
const SAVE_INTERVAL: Duration = Duration::from_secs(600);

pub(crate) struct Clock(Mutex<(Time, Instant)>);

/// Both times at one moment.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Reading {
    host: Time,
    site: Time,
}

impl Default for Clock {
    fn default() -> Self {
        Self(Mutex::new((Time::now(), Instant::now())))
    }
}

impl Clock {
    pub(crate) fn now(&self) -> Time {
        self.read().site
    }

    pub(crate) fn set(&self, time: Time) {
        *self.0.lock() = (time, Instant::now());
    }

    /// The region read its clock at some moment of the round trip. A time that
    /// fits any such moment stands, so that a slow answer does not look like skew.
    pub(crate) fn heard(&self, theirs: Time, round_trip: Duration) {
        self.set(self.now().clamp(theirs, theirs + round_trip));
    }

    fn read(&self) -> Reading {
        let (time, at) = *self.0.lock();
        let (host, site) = (Time::now(), time + at.elapsed());
        let close = host.0.abs_diff(site.0) < CLOSE_MILLIS;
        let site = if close { host } else { site };
        Reading { host, site }
    }
}

impl Reading {
    fn lead(self) -> i64 {
        self.host.0.cast_signed() - self.site.0.cast_signed()
    }

    /// The time after a restart. The host's clock is either as wrong as it was, or
    /// was put right; the earlier of the two that is possible fails no grant falsely.
    fn resumed(self, host: Time) -> Time {
        let as_wrong = (host >= self.host).then(|| self.site + host.since(self.host));
        let right = (host >= self.site).then_some(host);
        as_wrong.into_iter().chain(right).min().unwrap_or(self.site)
    }
}

impl Ledger {
    pub(crate) async fn resume_clock(self: &Arc<Self>) -> anyhow::Result<()> {
        if let Some(last) = self.sealed::<Reading>(RECORD).await? {
            self.clock.set(last.resumed(Time::now()));
        }
        Ok(())
    }

    /// Stores how wrong the host's clock is, for a restart with the region away.
    pub(crate) async fn keep_clock(self: Arc<Self>) {
        let (mut lead, mut saved) = (0, None::<Instant>);
        loop {
            let now = self.clock.read();
            if now.lead().abs_diff(lead) >= CLOSE_MILLIS {
                (lead, saved) = (now.lead(), None);
                let Reading { host, site } = now;
                tracing::warn!("this host's clock says {host}; grants and events go by {site}");
            }
            // The ledger tells of a disk that fails.
            if saved.is_none_or(|at| at.elapsed() >= SAVE_INTERVAL)
                && self.seal(RECORD, now).await.is_ok()
            {
                saved = Some(Instant::now());
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_sets_the_clock_only_if_it_proves_it_wrong() {
        let (clock, slow) = (Clock::default(), Duration::from_secs(3600));
        clock.heard(Time::now() - slow / 10, slow);
        assert_eq!(clock.read().lead(), 0);
        clock.heard(Time::now() + slow, slow);
        assert!(clock.now() > Time::now() + slow / 2);
    }

    #[test]
    fn a_restart_keeps_the_time_whether_or_not_the_clock_was_put_right() {
        for (was, is, expected) in [
            (500, 510, 510),
            (900, 910, 510),
            (900, 510, 510),
            (100, 110, 510),
            (100, 510, 510),
            (500, 0, 500),
        ] {
            let (host, site) = (Time(was), Time(500));
            assert_eq!(Reading { host, site }.resumed(Time(is)), Time(expected));
        }
    }
}
