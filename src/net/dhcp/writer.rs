//! Group commit: one flush makes durable every lease that was granted during
//! the flush before it.

use super::{Write, store::Store};
use parking_lot::{Condvar, Mutex, MutexGuard};
use rackd_metrics::Timings;
use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

/// ACKs waiting for the disk. Behind more than this, a client would have asked
/// again before its turn came.
pub(crate) const MAX_WAITING: usize = 8192;
/// The part of that which only accepted nodes may use.
pub(crate) const KEPT_FOR_NODES: usize = 2048;
/// The pause after a failed commit, so that a full disk costs little.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How long an idle writer sleeps between signs of life.
const IDLE: Duration = Duration::from_secs(1);

/// `T` is whatever waits for a commit.
pub(crate) struct Queue<T> {
    state: Mutex<State<T>>,
    work: Condvar,
    pub flushes: Timings,
    pub failures: AtomicU64,
}

struct State<T> {
    /// Only the latest for each address, so the lease table bounds it.
    writes: BTreeMap<Ipv4Addr, Write>,
    waiting: Vec<T>,
    closed: bool,
    /// The commits begun, and the number of the last that succeeded.
    rounds: (u64, u64),
}

impl<T> Queue<T> {
    pub(super) fn new() -> Self {
        let state = State {
            writes: BTreeMap::new(),
            waiting: Vec::new(),
            closed: false,
            rounds: (0, 0),
        };
        Self {
            state: Mutex::new(state),
            work: Condvar::new(),
            flushes: Timings::default(),
            failures: AtomicU64::new(0),
        }
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock()
    }

    pub(super) fn write(&self, writes: Vec<Write>) {
        if !writes.is_empty() {
            self.state()
                .writes
                .extend(writes.into_iter().map(|it| (it.ip(), it)));
            self.work.notify_one();
        }
    }

    /// Queues `writes` in any case, and gives `waiter` back if there is no room.
    pub(crate) fn write_then(&self, writes: Vec<Write>, waiter: T, unknown: bool) -> Option<T> {
        let mut state = self.state();
        state
            .writes
            .extend(writes.into_iter().map(|it| (it.ip(), it)));
        if state.waiting.len() + usize::from(unknown) * KEPT_FOR_NODES >= MAX_WAITING {
            return Some(waiter);
        }
        state.waiting.push(waiter);
        // Each call is a system call, and an earlier waiter has made it.
        let first = state.waiting.len() == 1;
        drop(state);
        if first {
            self.work.notify_one();
        }
        None
    }

    /// Tells, each time it is called, whether all that was queued until now is durable.
    pub(super) fn flush(&self) -> impl Fn() -> bool {
        let state = self.state();
        let round = state.rounds.0 + u64::from(!state.writes.is_empty());
        move || self.state().rounds.1 >= round
    }

    pub(super) fn close(&self) {
        self.state().closed = true;
        self.work.notify_one();
    }

    /// Waits a while for work, commits it and tells each waiter how that went.
    /// Returns false once the queue is closed and drained.
    pub(crate) fn commit_next(
        &self,
        store: &mut Store,
        mut finish: impl FnMut(T, Result<(), &rusqlite::Error>),
    ) -> bool {
        let idle = |it: &mut State<T>| it.writes.is_empty() && it.waiting.is_empty() && !it.closed;
        let mut state = self.state();
        self.work.wait_while_for(&mut state, idle, IDLE);
        let mut writes = std::mem::take(&mut state.writes);
        let (waiting, closed) = (std::mem::take(&mut state.waiting), state.closed);
        state.rounds.0 += 1;
        let round = state.rounds.0;
        drop(state);

        let result = if writes.is_empty() {
            Ok(())
        } else {
            let stored = self.flushes.time(|| store.commit(writes.values()));
            (self.failures).fetch_add(stored.is_err().into(), Ordering::Relaxed);
            stored
        };
        for waiter in waiting {
            finish(waiter, result.as_ref().copied());
        }
        if result.is_ok() {
            self.state().rounds.1 = round;
        } else if !closed {
            // They are tried again, so the file catches up when there is room.
            let mut state = self.state();
            writes.append(&mut state.writes);
            state.writes = writes;
            drop(state);
            std::thread::sleep(RETRY_PAUSE);
        }
        !closed
    }
}
