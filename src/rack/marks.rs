//! Short-lived notes about machines that decisions depend on. They are kept
//! apart from the timelines, which a stranger can push entries out of.

use crate::{
    model::{Id, Mac, limits},
    sync::lock,
};
use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, Hash},
    sync::Mutex,
    time::{Duration, Instant},
};

/// A real machine reports a few times in a boot, as its disks appear.
const REPORTS: u32 = 100;
const REPORT_PERIOD: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mark {
    /// A deployed node's firmware has asked for DHCP, and has not had its script.
    Starting,
    /// It has an OS, and was told to restart into it after enlisting.
    Homeward,
    /// The same, after an enlistment that was a conflict.
    TurnedAway,
}

#[derive(Default)]
pub struct Marks {
    marked: Mutex<HashMap<Mark, HashSet<Mac>>>,
    jobs: Mutex<HashMap<Id, (u64, Instant)>>,
    /// When the period began, and each node's reports in it.
    reports: Mutex<(Option<Instant>, HashMap<Id, u32>)>,
}

impl Marks {
    pub fn set(&self, mac: Mac, mark: Mark) {
        let mut marked = lock(&self.marked);
        let macs = marked.entry(mark).or_default();
        // Forgetting costs a machine one more boot.
        if macs.len() >= limits::RACK_NODES {
            macs.clear();
        }
        macs.insert(mac);
    }

    /// Removes a mark, and tells whether it was there.
    pub fn take(&self, mac: Mac, mark: Mark) -> bool {
        lock(&self.marked)
            .get_mut(&mark)
            .is_some_and(|macs| macs.remove(&mac))
    }

    /// Notes where a node's job stands. Saying the same again is no progress.
    pub fn worked(&self, node: Id, stand: impl Hash) {
        let mut jobs = lock(&self.jobs);
        let stand = jobs.hasher().hash_one(stand);
        if jobs.get(&node).is_none_or(|(before, _)| *before != stand) {
            jobs.insert(node, (stand, Instant::now()));
        }
    }

    /// When each of the `busy` nodes last made progress. The others are forgotten.
    pub fn progress(&self, busy: &HashSet<Id>) -> HashMap<Id, Instant> {
        let mut jobs = lock(&self.jobs);
        jobs.retain(|node, _| busy.contains(node));
        jobs.iter()
            .map(|(node, (_, when))| (*node, *when))
            .collect()
    }

    /// Counts a report about a node, and tells whether it is one too many.
    pub fn reports_too_often(&self, node: Id) -> bool {
        let (began, counts) = &mut *lock(&self.reports);
        if began.is_none_or(|began| began.elapsed() >= REPORT_PERIOD) {
            (*began, *counts) = (Some(Instant::now()), HashMap::new());
        }
        let count = counts.entry(node).or_default();
        *count = count.saturating_add(1);
        *count > REPORTS
    }
}
