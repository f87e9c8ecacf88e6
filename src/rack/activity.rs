//! Short-lived notes about machines that decisions depend on. They are kept
//! apart from the timelines, which an unknown machine can push entries out of.

use parking_lot::Mutex;
use rackd_model::{Digest, Id, Mac, RecoveryKey, limits};
use rackd_protocol::link::agent::POLL_HOLD;
use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, Hash},
    time::{Duration, Instant},
};

/// A real machine reports a few times in a boot, as its disks appear.
const REPORTS: u32 = 100;
const REPORT_PERIOD: Duration = Duration::from_secs(600);
/// A waiting agent is heard once in each hold.
const AGENT_SILENCE: Duration = POLL_HOLD.saturating_add(Duration::from_secs(10));
/// Firmware may try PXE and HTTP boot in turn, and wait a minute for IPv6 after each.
const FIRMWARE_ROUND: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum BootFlag {
    /// A deployed node's firmware has asked for DHCP, and has not had its script.
    Starting,
    /// It has an OS, and was told to restart into it after enlisting.
    ReturningToDisk,
    /// The same, after an enlistment that was a conflict.
    Rejected,
    /// Other hardware has enlisted with this NIC of an accepted node. Whoever
    /// has the MAC gets only the agent, until an enlistment from it fits.
    Suspect,
    /// The system that its loader started has asked for its secrets, so the next
    /// script is for another boot, however soon.
    Configured,
    /// It was sent a first stage, and has not reported since.
    InFirstStage,
    /// It came back from one without a report.
    NeedsAllDrivers,
    /// What its agent said of steps when it last enlisted.
    RunsSteps,
    OldAgent,
}

/// Each has a count of its own, so that a neighbour's conflicts cannot use up
/// the node's reports.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Report {
    Inventory,
    Conflict,
    Step,
}

type Counts = HashMap<(Id, Report), u32>;

/// The recovery keys of an attempt that is under way, for a claim that is sent again.
pub(crate) struct Escrowed {
    /// The attempt, and the TLS key of the agent that made it.
    pub claim: (Id, Option<Digest>),
    pub keys: Vec<RecoveryKey>,
}

#[derive(Default)]
pub(crate) struct Activity {
    /// By node.
    pub escrowed: Mutex<HashMap<Id, Escrowed>>,
    flags: Mutex<HashMap<BootFlag, HashSet<Mac>>>,
    /// Since when each machine's firmware is on its way to the disk after a conflict.
    booting_disk: Mutex<HashMap<Mac, Instant>>,
    jobs: Mutex<HashMap<Id, (u64, Instant)>>,
    /// When the period began, and each node's reports in it.
    reports: Mutex<(Option<Instant>, Counts)>,
    /// When each node's agent last spoke.
    agents: Mutex<HashMap<Id, Instant>>,
    /// When the agent that has each node's job last reported on it.
    claimants: Mutex<HashMap<Id, Instant>>,
}

impl Activity {
    pub(crate) fn set(&self, mac: Mac, flag: BootFlag) {
        let mut flags = self.flags.lock();
        let macs = flags.entry(flag).or_default();
        // Forgetting costs a machine one more boot.
        if macs.len() >= limits::RACK_NODES {
            macs.clear();
        }
        macs.insert(mac);
    }

    /// Removes a mark, and tells whether it was there.
    pub(crate) fn take(&self, mac: Mac, flag: BootFlag) -> bool {
        self.flags.lock().entry(flag).or_default().remove(&mac)
    }

    pub(crate) fn has(&self, mac: Mac, flag: BootFlag) -> bool {
        self.flags.lock().entry(flag).or_default().contains(&mac)
    }

    pub(crate) fn begin_disk_boot(&self, mac: Mac) {
        let mut booting_disk = self.booting_disk.lock();
        booting_disk.retain(|_, since| since.elapsed() < FIRMWARE_ROUND);
        if booting_disk.len() < limits::RACK_NODES {
            booting_disk.insert(mac, Instant::now());
        }
    }

    pub(crate) fn is_booting_disk(&self, mac: Mac) -> bool {
        let since = self.booting_disk.lock().get(&mac).copied();
        since.is_some_and(|since| since.elapsed() < FIRMWARE_ROUND)
    }

    pub(crate) fn agent_spoke(&self, node: Id) {
        let mut agents = self.agents.lock();
        // Deleted nodes would stay for ever.
        if agents.len() >= 2 * limits::RACK_NODES {
            agents.retain(|_, spoke| spoke.elapsed() < AGENT_SILENCE);
        }
        agents.insert(node, Instant::now());
    }

    pub(crate) fn agent_left(&self, node: Id) {
        self.agents.lock().remove(&node);
    }

    /// A waiting agent is told of a change at once, so it has spoken since.
    pub(crate) fn is_in_agent(&self, node: Id) -> bool {
        let spoke = self.agents.lock().get(&node).copied();
        spoke.is_some_and(|spoke| spoke.elapsed() < AGENT_SILENCE)
    }

    /// Notes where a node's job stands. Saying the same again is no progress.
    pub(crate) fn worked(&self, node: Id, state: impl Hash) {
        self.claimants.lock().insert(node, Instant::now());
        let mut jobs = self.jobs.lock();
        let state = jobs.hasher().hash_one(state);
        if jobs.get(&node).is_none_or(|(before, _)| *before != state) {
            jobs.insert(node, (state, Instant::now()));
        }
    }

    pub(crate) fn worked_within(&self, node: Id, span: Duration) -> bool {
        let spoke = self.claimants.lock().get(&node).copied();
        spoke.is_some_and(|spoke| spoke.elapsed() < span)
    }

    /// When each of the `busy` nodes last made progress. The others are forgotten.
    pub(crate) fn progress(&self, busy: &HashSet<Id>) -> HashMap<Id, Instant> {
        self.claimants.lock().retain(|node, _| busy.contains(node));
        let mut jobs = self.jobs.lock();
        jobs.retain(|node, _| busy.contains(node));
        jobs.iter()
            .map(|(node, (_, when))| (*node, *when))
            .collect()
    }

    /// Counts a report about a node, and tells whether it is one too many.
    pub(crate) fn reports_too_often(&self, node: Id, report: Report) -> bool {
        let (began, counts) = &mut *self.reports.lock();
        if began.is_none_or(|began| began.elapsed() >= REPORT_PERIOD) {
            (*began, *counts) = (Some(Instant::now()), HashMap::new());
        }
        let count = counts.entry((node, report)).or_default();
        *count = count.saturating_add(1);
        *count > REPORTS
    }
}
