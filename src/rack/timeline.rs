//! What the rack saw each MAC do. Every packet and request ends in one [`Step`],
//! and this is the one place that turns it into a log line and a timeline entry.
//!
//! Timelines are telemetry: bounded, and lost when the rack restarts.

use super::why::Diagnosis;
use crate::{
    api::{Stage, Transfer},
    boot::{
        Part,
        next::{Lack, Reason},
    },
    dhcp::{self, Outcome},
    http::Sent,
    model::{Dialect, Mac, Name, Node, Time, limits},
    sync::lock,
    tftp::{self, Ending},
};
use std::{
    collections::{HashMap, VecDeque},
    fmt,
    sync::Mutex,
};

/// Four whole boots, which is what it takes to show a loop.
const ENTRIES: usize = 128;
/// MACs that are no accepted node's; the oldest makes way.
const STRANGERS: usize = limits::RACK_WAITING;
/// A stranger gets one boot's worth once there are this many of them.
const CROWD: usize = 1000;
const CROWDED_ENTRIES: usize = 24;
/// Doubling would leave nearly half of a one-boot timeline unused.
const GROWTH: usize = 6;
/// Beyond this many a second, lines are logged at debug level.
const LOG_RATE: u32 = 50;

/// Something that a machine fetched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    Loader(Name),
    /// The file that GRUB reads before its script.
    GrubEntry,
    Kernel,
    Initrd(Name),
    /// Another file of an image.
    ImageFile(Name),
    Config(Part),
    /// Any other path, whether or not the operator's folder has it.
    Other(String),
}

/// What a script told the machine to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Told {
    Enlist,
    Deploy {
        profile: Name,
    },
    LocalDisk(Reason),
    Hold(Lack),
    /// Wait for an image to reach the rack.
    Await {
        image: Name,
        transfer: Transfer,
    },
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Dhcp(Box<dhcp::Report>),
    /// A transfer of a loader or a part of an image began.
    Asked(Item),
    Tftp(Item, tftp::Transfer),
    Http(Item, Sent),
    /// An HTTP HEAD.
    Sized(Item),
    NotFound(Item),
    Refused(Item, String),
    Script(Dialect, Told),
    Enlisted,
    EnlistRefused(String),
    /// It was refused because it joins two nodes, or contradicts one.
    EnlistConflict(String),
    /// What the agent was last told.
    Agent {
        message: String,
        rebooting: bool,
    },
    /// What the agent is doing under a grant.
    Working(String),
    WorkFailed(String),
    /// A stage of the OS's start ended; `finished` if it was the last.
    Reported {
        stage: String,
        finished: bool,
    },
    OsFailed(String),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub mac: Mac,
    /// When the step first and last happened, and how often in a row.
    pub first: Time,
    pub last: Time,
    pub count: u32,
    pub step: Step,
}

pub struct Timelines {
    /// Nothing before this is known.
    pub since: Time,
    lines: Mutex<Lines>,
    /// A second, and the lines logged in it.
    logged: Mutex<(u64, u32)>,
}

#[derive(Default)]
struct Lines {
    by_mac: HashMap<Mac, Line>,
    strangers: VecDeque<Mac>,
}

#[derive(Default)]
struct Line {
    accepted: bool,
    entries: VecDeque<Entry>,
    /// Kept apart, so that the boots that follow a failure cannot push it out.
    failure: Option<Box<Diagnosis>>,
}

impl Timelines {
    pub fn new(since: Time) -> Self {
        Self {
            since,
            lines: Mutex::default(),
            logged: Mutex::default(),
        }
    }

    pub fn add(&self, mac: Mac, node: Option<&Node>, at: Time, step: Step) {
        match node {
            Some(node) => self.log(format_args!("{} ({mac}): {step}", node.name)),
            None => self.log(format_args!("{mac}: {step}")),
        }
        let accepted = node.is_some_and(Node::is_accepted);
        let lines = &mut *lock(&self.lines);
        if !accepted && !lines.by_mac.contains_key(&mac) {
            lines.strangers.push_back(mac);
            if lines.strangers.len() > STRANGERS
                && let Some(oldest) = lines.strangers.pop_front()
                && lines.by_mac.get(&oldest).is_some_and(|line| !line.accepted)
            {
                lines.by_mac.remove(&oldest);
            }
        }
        let room = if accepted || lines.strangers.len() < CROWD {
            ENTRIES
        } else {
            CROWDED_ENTRIES
        };
        let line = lines.by_mac.entry(mac).or_default();
        line.accepted |= accepted;
        let entries = &mut line.entries;
        if let Some(same) = entries.back_mut().filter(|last| step.repeats(&last.step)) {
            (same.last, same.count, same.step) = (at, same.count.saturating_add(1), step);
            return;
        }
        entries.drain(..entries.len().saturating_sub(room - 1));
        if entries.len() == entries.capacity() {
            entries.reserve_exact(GROWTH);
        }
        // TFTP tells of an abandoned transfer only once its resends are used up.
        let place = entries
            .iter()
            .rposition(|entry| entry.first <= at)
            .map_or(0, |before| before + 1);
        entries.insert(
            place,
            Entry {
                mac,
                first: at,
                last: at,
                count: 1,
                step,
            },
        );
    }

    /// For what belongs to no machine, too.
    pub fn log(&self, line: fmt::Arguments<'_>) {
        let second = Time::now().0 / 1000;
        let count = {
            let mut logged = lock(&self.logged);
            *logged = (
                second,
                if logged.0 == second {
                    logged.1.saturating_add(1)
                } else {
                    1
                },
            );
            logged.1
        };
        match count {
            ..LOG_RATE => tracing::info!("{line}"),
            LOG_RATE => tracing::info!("{line} (and more this second, which `rackctl why` has)"),
            _ => tracing::debug!("{line}"),
        }
    }

    /// What all of a machine's NICs did, oldest first.
    pub fn of(&self, macs: impl IntoIterator<Item = Mac>) -> Vec<Entry> {
        let lines = lock(&self.lines);
        let known = macs.into_iter().filter_map(|mac| lines.by_mac.get(&mac));
        let mut entries: Vec<Entry> = known
            .flat_map(|line| line.entries.iter().cloned())
            .collect();
        entries.sort_by_key(|entry| entry.first);
        entries
    }

    /// The MACs that `wanted` picks, and when each was last heard.
    pub fn heard(&self, wanted: impl Fn(Mac) -> bool) -> Vec<(Mac, Time)> {
        // DHCP waits for the lock, so the picking is done without it.
        let mut macs: Vec<Mac> = lock(&self.lines).by_mac.keys().copied().collect();
        macs.retain(|mac| wanted(*mac));
        let lines = lock(&self.lines);
        let last = |mac| Some((mac, lines.by_mac.get(&mac)?.entries.back()?.last));
        macs.into_iter().filter_map(last).collect()
    }

    /// Keeps why the deployment of the node with this boot NIC failed.
    pub fn keep_failure(&self, mac: Mac, failure: Diagnosis) {
        let mut lines = lock(&self.lines);
        let line = lines.by_mac.entry(mac).or_default();
        (line.accepted, line.failure) = (true, Some(Box::new(failure)));
    }

    pub fn failure(&self, mac: Mac) -> Option<Diagnosis> {
        let lines = lock(&self.lines);
        lines.by_mac.get(&mac)?.failure.as_deref().cloned()
    }

    /// Whether a MAC did something of a kind after a time.
    pub fn saw(&self, mac: Mac, after: Time, kind: impl Fn(&Step) -> bool) -> bool {
        let lines = lock(&self.lines);
        lines.by_mac.get(&mac).is_some_and(|line| {
            line.entries
                .iter()
                .any(|entry| entry.last > after && kind(&entry.step))
        })
    }
}

impl Item {
    /// What a script that could not be made is called, as an [`Item::Other`].
    pub const SCRIPT: &str = "its script";

    pub fn stage(&self) -> Stage {
        match self {
            Self::Loader(_) | Self::Other(_) => Stage::Loader,
            Self::GrubEntry => Stage::Script,
            Self::Kernel => Stage::Kernel,
            Self::Initrd(_) | Self::ImageFile(_) => Stage::Initrd,
            Self::Config(Part::Report) => Stage::Report,
            Self::Config(_) => Stage::Configuration,
        }
    }
}

impl Step {
    pub fn stage(&self) -> Stage {
        match self {
            Self::Dhcp(report) => match report.outcome {
                Outcome::Offered { .. }
                | Outcome::ProxyOffered { .. }
                | Outcome::ChoseOther { .. } => Stage::Offer,
                Outcome::Acked { .. }
                | Outcome::ProxyAcked { .. }
                | Outcome::ProxyObserved { .. }
                | Outcome::Nak { .. }
                | Outcome::Declined { .. }
                | Outcome::Released { .. }
                | Outcome::NotStored { .. } => Stage::Lease,
                _ => Stage::Discover,
            },
            Self::Asked(item)
            | Self::Tftp(item, _)
            | Self::Http(item, _)
            | Self::Sized(item)
            | Self::NotFound(item)
            | Self::Refused(item, _) => item.stage(),
            Self::Script(..) => Stage::Script,
            Self::Working(_)
            | Self::WorkFailed(_)
            | Self::Enlisted
            | Self::EnlistRefused(_)
            | Self::EnlistConflict(_)
            | Self::Agent { .. } => Stage::Agent,
            Self::Reported { .. } | Self::OsFailed(_) => Stage::Report,
        }
    }

    /// Whether it says nothing new. Renewals and a loader that waits for its
    /// image would otherwise push the boot out of the timeline.
    fn repeats(&self, earlier: &Self) -> bool {
        let renewed = |report: &dhcp::Report| match report.outcome {
            Outcome::Acked { ip, renewal, .. } => renewal.then_some((ip, report.kind)),
            _ => None,
        };
        match (self, earlier) {
            (Self::Dhcp(new), Self::Dhcp(old)) if renewed(new).is_some() => {
                renewed(new) == renewed(old)
            }
            (
                Self::Script(_, Told::Await { image: new, .. }),
                Self::Script(_, Told::Await { image: old, .. }),
            ) => new == old,
            _ => self == earlier,
        }
    }

    pub fn is_os_dhcp(&self) -> bool {
        matches!(self, Self::Dhcp(report) if report.kind == dhcp::ClientKind::Os)
    }

    /// The item, if the machine now has all of it.
    pub fn delivered(&self) -> Option<&Item> {
        match self {
            Self::Tftp(item, transfer) if transfer.ending == Ending::Complete => Some(item),
            Self::Http(item, sent) if sent.reached == sent.size => Some(item),
            _ => None,
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loader(name) | Self::Initrd(name) | Self::ImageFile(name) => name.fmt(f),
            Self::GrubEntry => f.write_str("grub.cfg"),
            Self::Kernel => f.write_str("the kernel"),
            Self::Config(part) => part.fmt(f),
            Self::Other(path) => path.fmt(f),
        }
    }
}

/// Also the line on the machine's own screen.
impl fmt::Display for Told {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Enlist => f.write_str("booting the agent"),
            Self::Deploy { profile } => write!(f, "booting the profile {profile}"),
            Self::LocalDisk(reason) => write!(f, "booting its own disk: {reason}"),
            Self::Hold(lack) => write!(f, "waiting: {lack}"),
            Self::Await { image, transfer } => write!(
                f,
                "waiting for the image {image} to reach this rack ({transfer})"
            ),
            Self::Refused(reason) => write!(f, "refused: {reason}"),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dhcp(report) => {
                write!(f, "{}", report.kind)?;
                report
                    .subnet
                    .iter()
                    .try_for_each(|subnet| write!(f, " on {subnet}"))?;
                report
                    .relay
                    .iter()
                    .try_for_each(|relay| write!(f, " through {relay}"))?;
                write!(f, ": {}", report.outcome)
            }
            Self::Asked(item) => write!(f, "asked for {item}"),
            Self::Tftp(item, transfer) => write!(f, "{item} by TFTP: {transfer}"),
            Self::Http(item, sent) if sent.reached == sent.end => {
                write!(f, "{item} by HTTP: sent {} bytes", sent.reached)
            }
            Self::Http(item, sent) => write!(
                f,
                "{item} by HTTP: broke off at {} of {} bytes",
                sent.reached, sent.size
            ),
            Self::Sized(item) => write!(f, "{item} by HTTP: told the size"),
            Self::NotFound(item) => write!(f, "looked for {item}, which is not here"),
            Self::Refused(item, reason) => write!(f, "{item} was refused: {reason}"),
            Self::Script(dialect, told) => write!(f, "{dialect} script: {told}"),
            Self::Enlisted => f.write_str("the agent enlisted"),
            Self::EnlistRefused(reason) | Self::EnlistConflict(reason) => {
                write!(f, "the agent was refused: {reason}")
            }
            Self::Agent { message, .. } => write!(f, "told the agent: {message}"),
            Self::Reported { stage, .. } => write!(f, "the OS reported: {stage}"),
            Self::OsFailed(failure) => failure.fmt(f),
            Self::Working(doing) => write!(f, "the agent's job: {doing}"),
            Self::WorkFailed(cause) => write!(f, "the agent's job failed: {cause}"),
        }
    }
}
