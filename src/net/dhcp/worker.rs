//! A thread that repeats one step, and notes when it last finished one.

use parking_lot::Mutex;
use std::{
    io,
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// A thread that shows no life for this long is stuck. A slow disk can take
/// many seconds over one flush.
const STUCK: Duration = Duration::from_secs(30);
/// The shortest turn on a processor that Linux grants.
const TURN: Duration = Duration::from_micros(100);

pub(super) struct Worker {
    name: &'static str,
    thread: Option<JoinHandle<()>>,
    alive: Arc<Mutex<Instant>>,
}

impl Worker {
    pub(super) fn spawn(
        name: &'static str,
        mut step: impl FnMut() -> bool + Send + 'static,
    ) -> io::Result<Self> {
        let alive = Arc::new(Mutex::new(Instant::now()));
        let theirs = alive.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            ask_for_short_turns();
            while step() {
                *theirs.lock() = Instant::now();
            }
        })?;
        let thread = Some(thread);
        Ok(Self {
            name,
            thread,
            alive,
        })
    }

    pub(super) fn fault(&self) -> Option<String> {
        let (name, silent) = (self.name, self.alive.lock().elapsed());
        if self.thread.as_ref().is_none_or(JoinHandle::is_finished) {
            return Some(format!("the {name} thread has died"));
        }
        let seconds = silent.as_secs();
        (silent > STUCK).then(|| format!("the {name} thread has been stuck for {seconds} s"))
    }

    /// Does not wait for a thread that is stuck, so that the process can exit.
    pub(super) fn join(&mut self) {
        if self.fault().is_none()
            && let Some(thread) = self.thread.take()
        {
            let _ = thread.join();
        }
    }
}

/// A thread with short turns gets no more of a processor than others, but gets
/// it sooner, so a reply need not wait for a thread that is sending an image.
/// It needs no privilege. Linux before 6.12 ignores it, and a sandbox may refuse.
fn ask_for_short_turns() {
    const THIS_THREAD: libc::c_long = 0;
    const NO_FLAGS: libc::c_long = 0;
    let size = size_of::<libc::sched_attr>();
    // SAFETY: the structure holds only numbers, and outlives both calls, which
    // keep within the size that they are told.
    unsafe {
        let mut now: libc::sched_attr = std::mem::zeroed();
        let read = libc::syscall(
            libc::SYS_sched_getattr,
            THIS_THREAD,
            &raw mut now,
            size,
            NO_FLAGS,
        );
        // Any other policy is the operator's choice.
        if read == 0 && now.sched_policy == libc::SCHED_OTHER as u32 {
            now.sched_runtime = TURN.as_nanos() as u64;
            libc::syscall(
                libc::SYS_sched_setattr,
                THIS_THREAD,
                &raw const now,
                NO_FLAGS,
            );
        }
    }
}
