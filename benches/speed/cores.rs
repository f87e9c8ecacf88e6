//! Keeps servers on one core and their load on another, and reads what a
//! server has used.

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    sys::{
        resource::{UsageWho, getrusage},
        time::TimeValLike,
    },
    unistd::Pid,
};
use std::{fs, path::Path, sync::LazyLock, time::Duration};

/// The unit of times in `/proc`, on every architecture that rackd runs on.
const TICK: Duration = Duration::from_millis(10);
const THIS_THREAD: Pid = Pid::from_raw(0);

/// The first and the last that this process may use. Neighbouring numbers are
/// often two threads of one core.
static CORES: LazyLock<[usize; 2]> = LazyLock::new(|| {
    let allowed = sched_getaffinity(THIS_THREAD).unwrap();
    let mut cores = (0..CpuSet::count()).filter(|core| allowed.is_set(*core).unwrap());
    let (first, last) = (cores.next(), cores.next_back());
    [first.unwrap(), last.expect("the benchmark needs two cores")]
});

#[derive(Clone, Copy)]
pub enum Core {
    Server,
    Load,
}

/// Runs `work` on one core. The threads and programs that it starts stay there.
pub fn on<T>(core: Core, work: impl FnOnce() -> T) -> T {
    on_these(&[CORES[core as usize]], work)
}

pub fn on_both<T>(work: impl FnOnce() -> T) -> T {
    on_these(&*CORES, work)
}

fn on_these<T>(cores: &[usize], work: impl FnOnce() -> T) -> T {
    let (before, mut only) = (sched_getaffinity(THIS_THREAD).unwrap(), CpuSet::new());
    cores.iter().for_each(|core| only.set(*core).unwrap());
    sched_setaffinity(THIS_THREAD, &only).unwrap();
    let result = work();
    sched_setaffinity(THIS_THREAD, &before).unwrap();
    result
}

/// These fields of a process's `stat`, counted as in proc(5).
fn stat<const N: usize>(pid: u32, fields: [usize; N]) -> Option<[u32; N]> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let from_third: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
    let numbers = fields.map(|field| from_third[field - 3].parse::<u32>());
    Vec::from_iter(numbers.into_iter().flatten())
        .try_into()
        .ok()
}

/// User and system time of the living processes in the group that `leader` leads.
pub fn cpu_time(leader: u32) -> Duration {
    let ticks = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let [group, user, system] = stat(pid, [5, 14, 15])?;
        (group == leader).then_some(user + system)
    };
    let processes = fs::read_dir("/proc").unwrap().flatten();
    TICK * processes.filter_map(ticks).sum::<u32>()
}

/// The CPU time of a process's children that have ended, to the tick.
pub fn reaped_time(pid: u32) -> Duration {
    TICK * stat(pid, [16, 17]).map_or(0, |[user, system]| user + system)
}

/// The CPU time of one process, to the nanosecond. It is none if that has ended.
pub fn exact_time(pid: u32) -> Duration {
    let (mut clock, mut time) = (
        0,
        libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        },
    );
    // SAFETY: each call writes only to the value that it is pointed at.
    unsafe {
        if libc::clock_getcpuclockid(pid.cast_signed(), &raw mut clock) == 0 {
            libc::clock_gettime(clock, &raw mut time);
        }
    }
    Duration::new(time.tv_sec.unsigned_abs(), time.tv_nsec as u32)
}

/// The CPU time of the programs that this one has run to their end.
pub fn children_time() -> Duration {
    let used = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    Duration::from_micros(
        (used.user_time() + used.system_time())
            .num_microseconds()
            .unsigned_abs(),
    )
}

/// The processes whose working directory is under `folder`.
pub fn working_in(folder: &Path) -> Vec<u32> {
    let pid = |entry: fs::DirEntry| -> Option<u32> {
        let inside = fs::read_link(entry.path().join("cwd"))
            .ok()?
            .starts_with(folder);
        entry.file_name().to_str()?.parse().ok().filter(|_| inside)
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(pid)
        .collect()
}

/// Resident memory that no file backs, in megabytes.
pub fn anonymous_megabytes(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|it| it.strip_prefix("RssAnon:"));
    let kibibytes = line.unwrap().trim_end_matches("kB").trim();
    kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6
}
