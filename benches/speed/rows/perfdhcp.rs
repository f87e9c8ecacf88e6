//! The highest rate of new leases that perfdhcp gets from a server.

use super::dhcp::{MACHINES, fresh};
use crate::{
    harness::ADMIN_IP,
    peers::Server,
    rig::{RELAY_IP, Rig},
};
use nix::sys::socket::{setsockopt, sockopt};
use socket2::SockRef;
use std::{
    fs,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

/// How long perfdhcp keeps up one rate.
const TRIAL_SECONDS: f64 = 1.5;
const TRIALS: u32 = 5;

#[derive(Clone, Copy)]
pub struct Trial {
    pub per_second: f64,
    /// The share of machines that had no lease when the last one began.
    dropped: f64,
    /// How much of its core the server used, in percent. Far below 100, the
    /// limit is perfdhcp's.
    pub busy: f64,
}

/// The best trial with under 1% dropped, from a search that starts at `estimate`.
pub fn best(rig: &Rig, server: Server, estimate: f64) -> Trial {
    let (mut asked, mut passed, mut failed) = (estimate, None::<f64>, None::<f64>);
    let mut best = None::<Trial>;
    for trials in 1..=4 * TRIALS {
        let trial = try_rate(rig, server, asked);
        // Asking perfdhcp for more than it can send only makes it slower.
        if trial.dropped >= 0.01 || trial.per_second < 0.9 * asked {
            failed = Some(asked);
        } else {
            passed = Some(asked);
        }
        if trial.dropped < 0.01 {
            best = best
                .filter(|it| it.per_second > trial.per_second)
                .or(Some(trial));
        }
        if let Some(best) = best.filter(|_| trials >= TRIALS) {
            return best;
        }
        asked = match (passed, failed) {
            (Some(passed), Some(failed)) => passed.midpoint(failed),
            (Some(_), None) => asked * 1.2,
            (None, _) => trial.per_second.clamp(asked * 0.6, asked * 0.85),
        };
    }
    panic!("{server} drops 1% at every rate");
}

/// How many machines perfdhcp starts each second, when it is `asked` for more.
pub fn ceiling(rig: &Rig, asked: f64) -> f64 {
    let trial = try_rate(rig, Server::Rackd, asked);
    trial.per_second / (1.0 - trial.dropped)
}

fn try_rate(rig: &Rig, server: Server, asked: f64) -> Trial {
    let running = fresh(rig, server);
    // It may send a few more than it is told, and a MAC that came twice would look like a fault.
    let count = (MACHINES - 1000).min((asked * TRIAL_SECONDS) as u32);
    let arguments =
        format!("-4 -g single -u -l {RELAY_IP} -R {MACHINES} -n {count} -r {asked:.0} {ADMIN_IP}");
    let mut command = rig.load.command("perfdhcp").unwrap();
    command.args(arguments.split(' ')).stdout(Stdio::piped());
    // It exits with 3 if one packet is unanswered, so its status says little.
    let (output, cpu) = running.cost_of(|| {
        let child = command.spawn().unwrap();
        widen_socket(child.id());
        child.wait_with_output().unwrap()
    });
    let report = String::from_utf8_lossy(&output.stdout);
    // Most are given twice: for DISCOVER and OFFER, then for REQUEST and ACK.
    let figures = |key: &str| -> Vec<f64> {
        let lines = report.lines().filter_map(|line| line.strip_prefix(key));
        let found: Vec<f64> = lines
            .map(|rest| rest.split(' ').next().unwrap().parse().unwrap())
            .collect();
        assert!(!found.is_empty(), "no {key:?} in:\n{report}");
        found
    };
    for fault in ["non unique addresses: ", "rejected leases: "] {
        assert!(figures(fault).iter().all(|it| *it == 0.0), "{report}");
    }
    let (per_second, leased) = (figures("Rate: ")[0], figures("received packets: ")[1]);
    let dropped = 1.0 - leased / figures("sent packets: ")[0];
    let busy = 100.0 * cpu.as_secs_f64() * per_second / leased;
    eprintln!(
        "{server}: perfdhcp asked {asked:.0}/s, got {per_second:.0}/s, dropped {:.2}%; server {busy:.0}% busy",
        dropped * 100.0
    );
    Trial {
        per_second,
        dropped,
        busy,
    }
}

/// perfdhcp has no option for its socket's buffer, and blames the server for
/// the replies that overflow it. So the buffer is set from outside.
fn widen_socket(pid: u32) {
    let take = |number: i32| {
        // SAFETY: neither call takes a pointer, and each gives a new descriptor or -1.
        unsafe {
            let own = |fd: libc::c_long| (fd >= 0).then(|| OwnedFd::from_raw_fd(fd as i32));
            let process = own(libc::syscall(libc::SYS_pidfd_open, pid, 0))?;
            own(libc::syscall(
                libc::SYS_pidfd_getfd,
                process.as_raw_fd(),
                number,
                0,
            ))
        }
    };
    let is_relay = |fd: &OwnedFd| {
        let address = SockRef::from(fd).local_addr();
        address.is_ok_and(|it| it.as_socket() == Some((RELAY_IP, 67).into()))
    };
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(1) {
        let open = fs::read_dir(format!("/proc/{pid}/fd"))
            .into_iter()
            .flatten();
        let numbers = open.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        if let Some(socket) = numbers.filter_map(take).find(is_relay) {
            return setsockopt(&socket, sockopt::RcvBufForce, &(4 << 20)).unwrap();
        }
        thread::sleep(Duration::from_millis(2));
    }
    eprintln!("perfdhcp keeps its small buffer, so it may drop replies itself");
}
