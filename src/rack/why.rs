//! Reads a machine's timeline.

use super::Rack;
use crate::{
    api::{Finding, Moment, Severity, Stage, Verdict, Why},
    model::Mac,
};
use std::sync::Arc;

impl Rack {
    pub(super) fn why(&self, macs: &[Mac]) -> Why {
        let node = macs
            .iter()
            .find_map(|mac| self.ledger.view().nodes.by_mac(*mac).cloned());
        let entries = self.timelines.of(macs.iter().copied());
        let moment = |entry: &super::timeline::Entry| Moment {
            time: entry.first,
            stage: entry.step.stage(),
            mac: entry.mac,
            detail: entry.step.to_string(),
            fault: false,
        };
        let timeline: Vec<Moment> = entries.iter().map(moment).collect();
        let last = timeline.last();
        Why {
            node: node.as_ref().map(|node| node.name.clone()),
            state: node.map(|node| node.state),
            macs: macs.to_vec(),
            rack: self.settings.name.clone(),
            verdict: Verdict::Booting,
            stage: last.map_or(Stage::Discover, |last| last.stage),
            code: last.map_or(Why::NEVER_HEARD, |_| "last_seen").to_owned(),
            cause: last.map_or(
                format!("Not heard since {}.", self.timelines.since),
                |last| last.detail.clone(),
            ),
            inferred: false,
            advice: String::new(),
            timeline,
        }
    }

    pub(super) async fn doctor(self: &Arc<Self>) -> Vec<Finding> {
        let path = self.uplink.state().path;
        let message = path.map(|path| {
            format!(
                "round trip {:?}, clock {} ms, MTU {:?}",
                path.round_trip, path.clock_lead_millis, path.mtu
            )
        });
        let rack = self.settings.name.clone();
        Vec::from_iter(message.map(|message| Finding {
            rack,
            check: "link".to_owned(),
            severity: Severity::Ok,
            message,
            fix: None,
        }))
    }
}
