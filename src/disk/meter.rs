//! What a job's thread shares with the one that talks to the rack: how far it
//! has come, and whether it may go on.

use anyhow::{Result, bail};
use parking_lot::Mutex;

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
            let mut state = self.0.lock();
            (state.doing, state.done_bytes, state.total_bytes) = (doing.into(), 0, total_bytes);
        }
        self.check()
    }

    pub fn advance(&self, bytes: u64) {
        self.0.lock().done_bytes += bytes;
    }

    /// The step, and its bytes done and in all.
    pub fn read(&self) -> (String, u64, u64) {
        let state = self.0.lock();
        let done_bytes = state.done_bytes.min(state.total_bytes);
        (state.doing.clone(), done_bytes, state.total_bytes)
    }

    pub fn stop(&self, reason: &str) {
        self.0.lock().stopped = Some(reason.to_owned());
    }

    /// Comes before every write.
    pub fn check(&self) -> Result<()> {
        match &self.0.lock().stopped {
            Some(reason) => bail!("stopped, as {reason}"),
            None => Ok(()),
        }
    }
}
