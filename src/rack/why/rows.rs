//! Turns a timeline's entries into the rows that an operator reads.

use crate::timeline::{Entry, Step};
use rackd_net::dhcp::{Outcome, Report};
use rackd_protocol::api::{Moment, Stage};
use std::time::Duration;

/// Repeats that span more than this get a second row, at the time of the last.
const SAME_MOMENT: Duration = Duration::from_secs(1);

pub(super) fn of(entries: &[Entry], at_fault: Option<&Entry>) -> Vec<Moment> {
    let mut rows = Vec::new();
    for entry in entries {
        let fault = at_fault.is_some_and(|it| {
            (it.mac, it.first, &it.step) == (entry.mac, entry.first, &entry.step)
        });
        let row = |time, stage, detail, fault| Moment {
            time,
            stage,
            mac: entry.mac,
            detail,
            fault,
        };
        let (stage, count) = (entry.step.stage(), entry.count);
        let detail = match &entry.step {
            Step::Dhcp(report) if is_offer(report) => {
                rows.push(row(entry.first, Stage::Discover, discover(report), false));
                report.outcome.to_string()
            }
            step => step.to_string(),
        };
        let repeated = format!("{detail} ({count} times)");
        if entry.last.since(entry.first) > SAME_MOMENT {
            rows.push(row(entry.first, stage, detail, fault));
            rows.push(row(entry.last, stage, repeated, fault));
        } else {
            let detail = if count > 1 { repeated } else { detail };
            rows.push(row(entry.first, stage, detail, fault));
        }
    }
    rows.sort_by_key(|row| row.time);
    rows
}

fn is_offer(report: &Report) -> bool {
    matches!(
        report.outcome,
        Outcome::Offered { .. } | Outcome::ProxyOffered { .. }
    )
}

fn discover(report: &Report) -> String {
    let subnet = report.subnet.iter().map(|name| format!(" on {name}"));
    let relay = report.relay.iter().map(|relay| format!(" through {relay}"));
    let place: String = subnet.chain(relay).collect();
    format!("{} asked for an address{place}", report.kind)
}
