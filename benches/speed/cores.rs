//! Keeps servers on one core and their load on another, and reads what a
//! server has used.

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};
use std::{fs, sync::LazyLock, time::Duration};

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
    let (before, mut only) = (sched_getaffinity(THIS_THREAD).unwrap(), CpuSet::new());
    only.set(CORES[core as usize]).unwrap();
    sched_setaffinity(THIS_THREAD, &only).unwrap();
    let result = work();
    sched_setaffinity(THIS_THREAD, &before).unwrap();
    result
}

/// User and system time of the living processes in the group that `leader` leads.
pub fn cpu_time(leader: u32) -> Duration {
    let ticks = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.parse::<u32>().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let number = |field: usize| fields[field].parse::<u32>().ok();
        (number(2)? == leader).then_some(number(11)? + number(12)?)
    };
    let processes = fs::read_dir("/proc").unwrap().flatten();
    TICK * processes.filter_map(ticks).sum::<u32>()
}

/// Resident memory that no file backs, in megabytes.
pub fn anonymous_megabytes(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|it| it.strip_prefix("RssAnon:"));
    let kibibytes = line.unwrap().trim_end_matches("kB").trim();
    kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6
}
