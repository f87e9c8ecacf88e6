//! Tells when the wall clock was set. Clients count their leases in elapsed
//! time, so a step forward would otherwise free addresses that are in use.

use rackd_model::Time;
use std::time::{Instant, SystemTime};

/// Smaller steps are left to add up: a client renews long before its last seconds.
const STEP_MILLIS: u64 = 2000;

pub(super) struct Clock {
    started: Instant,
    /// What the wall clock would have said at `started`, as it is set now.
    origin: i64,
}

impl Clock {
    pub(super) fn new() -> Self {
        Self {
            started: Instant::now(),
            origin: Time::from(SystemTime::now()).0.cast_signed(),
        }
    }

    /// The time, and by how many milliseconds it was stepped since the last call.
    pub(super) fn read(&mut self) -> (Time, Option<i64>) {
        let sample = || {
            let elapsed = self.started.elapsed().as_millis() as i64;
            let now = Time::now();
            (now, now.0.cast_signed() - elapsed - self.origin)
        };
        let is_step = |step: i64| step.unsigned_abs() >= STEP_MILLIS;
        let (mut now, mut step) = sample();
        if is_step(step) {
            // The thread may only have been held up between the two readings.
            (now, step) = sample();
        }
        if !is_step(step) {
            return (now, None);
        }
        self.origin += step;
        (now, Some(step))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_told_once() {
        let mut clock = Clock::new();
        clock.origin -= 86_400_000;
        let step = clock.read().1.unwrap();
        assert!(step.abs_diff(86_400_000) < STEP_MILLIS, "{step}");
        assert_eq!(clock.read().1, None);
    }
}
