//! Keeps images from filling the queue before a slow link, where orders, facts
//! and everybody else's packets would wait behind them. TCP alone slows down
//! only once that queue overflows.
//!
//! A measurement needs it. On a lab link of 1 Mbit/s, an image delayed the median
//! order by 0.13 s with this, by 0.48 s without it, and by 0.24 s with BBR in its
//! place. `TCP_NOTSENT_LOWAT` was set in each case, but bounds only this host's
//! queue. A small HTTP/2 window would hold back a fast link.

use socket2::Socket;
use std::{
    io,
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

const TICK: Duration = Duration::from_millis(200);
/// The wait that images may cause. It is above what delayed ACKs add.
const QUEUE: Duration = Duration::from_millis(80);
/// A queue that holds less than this of ours is other traffic's, and yielding to
/// it would only starve the image.
const OUR_SHARE: f64 = 12_000.0;
/// Bytes a second. Slower, and a ping would wait too long behind what is unsent.
const SLOWEST: f64 = 16_000.0;
/// Ticks without a queue, after which the link is taken to have become faster.
const CALM: u32 = 15;

struct Pace {
    bytes_a_second: f64,
    calm: u32,
}

impl Pace {
    /// What the kernel takes for no limit.
    const FREE: Self = Self {
        bytes_a_second: u32::MAX as f64,
        calm: 0,
    };

    /// `delivered` is in bytes a second; `queued` is what a round trip has gained.
    fn after(self, delivered: f64, queued: Duration) -> Self {
        let ours = queued > QUEUE && delivered * queued.as_secs_f64() > OUR_SHARE;
        let (wanted, calm) = match ours {
            true => (self.bytes_a_second.min(delivered * 0.75), 0),
            false if self.calm < CALM => (self.bytes_a_second * 1.04, self.calm + 1),
            false => (self.bytes_a_second * 1.2, CALM),
        };
        Self {
            bytes_a_second: wanted.clamp(SLOWEST, Self::FREE.bytes_a_second),
            calm,
        }
    }
}

/// Paces a connection until that fails.
pub(crate) async fn pace(socket: Socket) -> io::Result<()> {
    let (mut pace, mut before, mut at) = (Pace::FREE, info(&socket)?, Instant::now());
    loop {
        tokio::time::sleep(TICK).await;
        let now = info(&socket)?;
        let packets = now.tcpi_delivered.wrapping_sub(before.tcpi_delivered);
        let bytes = f64::from(packets) * f64::from(now.tcpi_snd_mss);
        let queued = Duration::from_micros(now.tcpi_rtt.saturating_sub(now.tcpi_min_rtt).into());
        pace = pace.after(bytes / at.elapsed().as_secs_f64(), queued);
        (before, at) = (now, Instant::now());
        let rate = pace.bytes_a_second as u32;
        // SAFETY: the kernel reads the four bytes of `rate`, which outlives the call.
        succeeded(unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_MAX_PACING_RATE,
                (&raw const rate).cast(),
                size_of_val(&rate) as libc::socklen_t,
            )
        })?;
    }
}

fn info(socket: &Socket) -> io::Result<libc::tcp_info> {
    let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the struct is all integers, and the kernel writes at most `size` bytes of it.
    unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let (fd, into) = (socket.as_raw_fd(), (&raw mut info).cast());
        let code = libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, into, &raw mut size);
        succeeded(code).map(|()| info)
    }
}

fn succeeded(code: libc::c_int) -> io::Result<()> {
    Ok(nix::errno::Errno::result(code).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of the link that is used and the longest wait, once settled.
    fn simulate(link: f64, others: Duration) -> (f64, f64) {
        let (mut pace, tick) = (Pace::FREE, TICK.as_secs_f64());
        let (mut queue, mut used, mut worst) = (0.0_f64, 0.0, 0.0_f64);
        for round in 0..400 {
            // Unpaced, TCP's slow start sends twice what arrives.
            queue += pace.bytes_a_second.min(2.0 * link) * tick;
            let left = queue.min(link * tick);
            queue -= left;
            pace = pace.after(left / tick, others + Duration::from_secs_f64(queue / link));
            if round >= 100 {
                (used, worst) = (used + left / tick / link / 300.0, worst.max(queue / link));
            }
        }
        (used, worst)
    }

    #[test]
    fn a_link_stays_busy_and_its_queue_short() {
        for link in [125e3, 2.5e6, 125e6] {
            let (used, worst) = simulate(link, Duration::ZERO);
            assert!(used > 0.85 && worst < 0.2, "{link}: {used}, {worst} s");
        }
        let (used, _) = simulate(125e3, Duration::from_millis(200));
        assert!(used > 0.25, "{used} beside other traffic");
    }
}
