//! The process's own figures, under the names that Prometheus's clients share.

use nix::sys::{
    resource::{Resource, UsageWho, getrlimit, getrusage},
    time::TimeValLike,
};
use rackd_metrics::Scrape;
use rackd_model::Time;
use std::fs;

pub(crate) fn measure(scrape: &mut Scrape<'_>, started: Time) {
    let version = [([env!("CARGO_PKG_VERSION").to_owned()], true)];
    let help = "The release that is running";
    scrape.gauges("rackd_build_info", help, ["version"], version);
    let help = "When the process started";
    scrape.gauge("process_start_time_seconds", help, started);
    if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
        let seconds = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
        scrape.counter("process_cpu_seconds_total", "Processor time used", seconds);
    }
    if let Some(bytes) = bytes_of("VmRSS:") {
        let help = "Memory in use, with the mapped pages of images";
        scrape.gauge("process_resident_memory_bytes", help, bytes);
    }
    if let Ok(open) = fs::read_dir("/proc/self/fd") {
        let help = "Open files and sockets";
        scrape.gauge("process_open_fds", help, open.count() as u64);
    }
    if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let help = "The limit on open files and sockets";
        scrape.gauge("process_max_fds", help, limit);
    }
}

/// A figure of memory from the kernel's account of this process.
pub(super) fn bytes_of(label: &str) -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let mut after = status.split_once(label)?.1.split_whitespace();
    Some(after.next()?.parse::<u64>().ok()? << 10)
}
