//! Short-lived notes about machines that decisions depend on. They are kept
//! apart from the timelines, which a stranger can push entries out of.

use crate::{
    model::{Id, Mac, limits},
    sync::lock,
};
use std::{
    collections::{HashMap, HashSet},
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
