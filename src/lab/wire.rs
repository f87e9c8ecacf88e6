//! A long, slow or lossy link between two switches. Not every kernel has netem,
//! so a process of the lab's own carries the frames from one tap to another.

use super::{Cable, Programs, Switch, output, tool};
use anyhow::{Context, Result};
use derive_more::Display;
use rackd_model::{Problem, Rate, Span, serde_as_text};
use serde::{Deserialize, Serialize};
use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::AsRawFd,
    process::Command,
    str::FromStr,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

/// Frames under way in one direction: a gigabit for 200 ms. Later ones are dropped.
const FRAMES: usize = 16_384;
const FRAME_BYTES: usize = 9300;
/// How long a link with a rate lets frames queue, like a cheap router.
const QUEUE: &str = "500ms";

/// The share of frames that vanish, written like `0.5%`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Display)]
#[display("{_0}%")]
pub struct Loss(f64);

impl FromStr for Loss {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let number = text.strip_suffix('%').and_then(|it| it.trim().parse().ok());
        let fix = "write a percentage from 0% to 30%, like \"0.5%\"";
        number
            .filter(|percent| (0.0..=30.0).contains(percent))
            .map(Self)
            .ok_or_else(|| Problem::invalid(text, "a loss", fix))
    }
}

serde_as_text!(Loss);

/// What a link does to each direction.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Quality {
    pub delay: Span,
    pub loss: Loss,
    pub rate: Option<Rate>,
}

/// All that a later command needs to cut a link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wire {
    namespace: String,
    port: String,
    bridge: String,
}

impl Wire {
    pub(crate) fn lay(
        name: &str,
        ends: [&Switch; 2],
        quality: Quality,
        by: &Programs,
    ) -> Result<Self> {
        let (taps, wires) = ([ends[0].tap()?, ends[1].tap()?], &ends[0].wires);
        let mut command = wires.command(&by.rackctl)?;
        command.args(["lab", "relay", taps[0].port(), taps[1].port()]);
        command.args([quality.delay.to_string(), quality.loss.to_string()]);
        wires.spawn(&format!("link.{name}"), &mut command)?;
        for tap in &taps {
            tap.wait_until_forwarding()?;
            quality.rate.map_or(Ok(()), |rate| tap.limit_rate(rate))?;
        }
        Ok(Self {
            namespace: wires.namespace().to_owned(),
            port: taps[0].port().to_owned(),
            bridge: ends[0].bridge.clone(),
        })
    }

    /// Drops every frame, and tells neither end.
    pub fn cut(&self) -> Result<()> {
        self.ip(&["set", &self.port, "nomaster"]).map(drop)
    }

    pub fn mend(&self) -> Result<()> {
        self.ip(&["set", &self.port, "master", &self.bridge])
            .map(drop)
    }

    /// As the kernel has it.
    pub fn is_whole(&self) -> bool {
        self.ip(&["show", &self.port])
            .is_ok_and(|link| link.contains(" master ") && link.contains("LOWER_UP"))
    }

    fn ip(&self, words: &[&str]) -> Result<String> {
        let mut command = Command::new(tool("ip")?);
        command.args(["-netns", &self.namespace, "link"]);
        output(command.args(words))
    }
}

impl Cable {
    /// Slows the frames that leave the switch here.
    pub fn limit_rate(&self, rate: Rate) -> Result<()> {
        let (port, bits, burst) = (self.port(), rate.bits(), (rate.bytes() / 100).max(4000));
        let words =
            format!("qdisc replace dev {port} root tbf rate {bits} burst {burst} latency {QUEUE}");
        let words: Vec<&str> = words.split(' ').collect();
        self.wires().run("tc", &words).map(drop)
    }
}

/// Carries frames both ways until a tap goes away.
pub fn relay(taps: [&str; 2], delay: Duration, loss: Loss) -> Result<()> {
    let open = |name| attach(name).with_context(|| format!("cannot open the tap {name}"));
    let (one, other) = (open(taps[0])?, open(taps[1])?);
    let (failed, failure) = mpsc::channel();
    for (mut from, mut to) in [(one.try_clone()?, other.try_clone()?), (other, one)] {
        let (send, queue) = mpsc::sync_channel::<(Instant, Vec<u8>)>(FRAMES);
        let failed = failed.clone();
        thread::spawn(move || {
            let mut frame = [0; FRAME_BYTES];
            loop {
                match from.read(&mut frame) {
                    Ok(_) if rand::random_bool(loss.0 / 100.0) => {}
                    Ok(size) => drop(send.try_send((Instant::now() + delay, frame[..size].into()))),
                    Err(error) => return failed.send(error),
                }
            }
        });
        thread::spawn(move || {
            for (due, frame) in queue {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                // A frame that the switch does not take is lost, as on any wire.
                drop(to.write_all(&frame));
            }
        });
    }
    Err(failure.recv()?).context("cannot read from a tap")
}

fn attach(name: &str) -> io::Result<File> {
    // For a name that is not there, the kernel would make a tap.
    nix::net::if_::if_nametoindex(name)?;
    let file = File::options()
        .read(true)
        .write(true)
        .open("/dev/net/tun")?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_flags: (libc::IFF_TAP | libc::IFF_NO_PI) as libc::c_short,
        },
    };
    for (to, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *to = byte as libc::c_char;
    }
    // SAFETY: TUNSETIFF reads and writes one `ifreq`, which outlives the call.
    match unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &mut request) } {
        0 => Ok(file),
        _ => Err(io::Error::last_os_error()),
    }
}
