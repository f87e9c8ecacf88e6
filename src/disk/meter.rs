//! What a job's thread shares with the one that talks to the rack: how far it
//! has come, and whether it may go on.

use crate::sync::lock;
use anyhow::{Result, bail};
use std::sync::Mutex;

#[derive(Default)]
pub struct Meter(Mutex<State>);

#[derive(Default)]
struct State {
    doing: String,
    done_bytes: u64,
    total_bytes: u64,
    stopped: Option<String>,
}

impl Meter {
    /// Starts a step. `total_bytes` is 0 for one that has no measure.
    pub fn begin(&self, doing: impl Into<String>, total_bytes: u64) -> Result<()> {
        {
            let mut state = lock(&self.0);
            (state.doing, state.done_bytes, state.total_bytes) = (doing.into(), 0, total_bytes);
        }
        self.check()
    }

    pub fn advance(&self, bytes: u64) {
        lock(&self.0).done_bytes += bytes;
    }

    /// The step, and its bytes done and in all.
    pub fn read(&self) -> (String, u64, u64) {
        let state = lock(&self.0);
        let done_bytes = state.done_bytes.min(state.total_bytes);
        (state.doing.clone(), done_bytes, state.total_bytes)
    }

    pub fn stop(&self, reason: &str) {
        lock(&self.0).stopped = Some(reason.to_owned());
    }

    /// Comes before every write.
    pub fn check(&self) -> Result<()> {
        match &lock(&self.0).stopped {
            Some(reason) => bail!("stopped, as {reason}"),
            None => Ok(()),
        }
    }
}
