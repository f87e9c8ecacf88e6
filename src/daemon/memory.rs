//! Gives back to the system what a boot storm or a large import has freed. The
//! C library would keep all that lies below something still in use.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(1);
/// A change of less is not worth the pause that trimming costs other threads.
const WORTH_KIB: u64 = 4 << 10;
/// Work may free its memory a while after it has stopped taking more.
const TRIMS: [u32; 5] = [1, 3, 9, 27, 81];

/// Trims the heap after it has grown, when it has been at rest for [`TRIMS`] intervals.
pub async fn keep_trimming() {
    let (mut level, mut resting) = (0, u32::MAX);
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(now) = anonymous_kib() else { continue };
        (level, resting) = match now >= level + WORTH_KIB {
            true => (now, 0),
            false => (level.min(now), resting.saturating_add(1)),
        };
        if TRIMS.contains(&resting) {
            tokio::task::block_in_place(trim);
        }
    }
}

fn anonymous_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|it| it.strip_prefix("RssAnon:"))?;
    line.trim_end_matches("kB").trim().parse().ok()
}

fn trim() {
    // SAFETY: it takes no pointer, and locks what it works on.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
