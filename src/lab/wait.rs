//! Waiting for a condition, with a limit.

use anyhow::{Result, ensure};
use rackd_model::Span;
use std::{
    thread,
    time::{Duration, Instant},
};

/// Most conditions hold almost at once.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
/// A probe may start a program, and must leave the processor to the VMs.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Calls `probe` until it gives a value or an error. `what` follows "waiting for".
pub fn wait_for<T>(
    what: &str,
    limit: Duration,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        let waited = started.elapsed();
        ensure!(
            waited < limit,
            "gave up after {} of waiting for {what}",
            Span(limit)
        );
        thread::sleep((waited / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE));
    }
}
