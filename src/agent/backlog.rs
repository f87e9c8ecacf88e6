//! What the agent and its steps have printed, until the rack has it.

use super::client::{Failure, Rack};
use rackd_model::{Mac, Name};
use rackd_protocol::link::steps::{LOG_PATH, Printed};
use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// The oldest lines make way beyond this, as they would at the rack.
const BYTES: usize = 128 << 10;
/// What a line costs beside its text.
const LINE_BYTES: usize = 32;

type Line = (Option<Name>, String);

struct Backlog {
    lines: VecDeque<Line>,
    bytes: usize,
    /// How many lines have left it.
    gone: usize,
}

fn backlog() -> MutexGuard<'static, Backlog> {
    static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog {
        lines: VecDeque::new(),
        bytes: 0,
        gone: 0,
    });
    BACKLOG.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Backlog {
    fn drop_while(&mut self, too_many: impl Fn(&Self) -> bool) {
        while too_many(self)
            && let Some((_, oldest)) = self.lines.pop_front()
        {
            self.bytes -= oldest.len() + LINE_BYTES;
            self.gone += 1;
        }
    }
}

/// With no `step`, it is the agent's own.
pub(crate) fn keep(step: Option<&Name>, line: &str) {
    let mut backlog = backlog();
    backlog.bytes += line.len() + LINE_BYTES;
    backlog.lines.push_back((step.cloned(), line.to_owned()));
    backlog.drop_while(|it| it.bytes > BYTES);
}

/// Lines that the rack refuses are dropped. Those that do not reach it wait for the next call.
pub(crate) async fn send(rack: &Rack, mac: Mac) {
    let (lines, end) = {
        let backlog = backlog();
        (
            Vec::from(backlog.lines.clone()),
            backlog.gone + backlog.lines.len(),
        )
    };
    if !lines.is_empty()
        && !matches!(
            rack.send(LOG_PATH, &Printed { mac, lines }).await,
            Err(Failure::Unavailable(_))
        )
    {
        backlog().drop_while(|it| it.gone < end);
    }
}
