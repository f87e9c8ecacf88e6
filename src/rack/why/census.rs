//! Judges every machine that is booting, and counts those with the same verdict.

use super::{
    Case, Diagnostics, UNEXPLAINED,
    boots::{self, Phase},
    judge,
};
use crate::timeline::{Step, Told};
use rackd_model::{DhcpMode, Mac, State, Time};
use rackd_net::dhcp::{ClientKind, Outcome};
use rackd_protocol::api::{BootGroup, BootingMachine, Verdict};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// How long a machine counts after its last step. It is well over the longest
/// timeouts of `why`, so that one which stops is seen to have stopped.
const LATELY: Duration = Duration::from_secs(30 * 60);

impl Diagnostics {
    /// Each group has all its machines as `examples`.
    pub(crate) fn census(&self) -> Vec<BootGroup> {
        let now = Time::now();
        let (missing, interfaces) = (self.cache.missing(), self.network.status());
        let link = self.uplink.state().link;
        let mut groups = BTreeMap::new();
        let booting = self.booting(now - LATELY);
        let firewall = (!booting.is_empty()).then(|| self.firewall.boot_ports());
        let horizon = self.timelines.horizon();
        let alarming = self.consoles.alarming();
        for mac in booting {
            // A writer that waits for the view holds up DHCP, so it is taken briefly.
            let view = self.ledger.view();
            let node = view.nodes.by_mac(mac).map(AsRef::as_ref);
            let macs: Vec<Mac> = node.map_or_else(|| vec![mac], |node| node.macs().collect());
            let failure = macs.iter().find_map(|mac| self.timelines.failure(*mac));
            let entries = self.timelines.of(macs.iter().copied());
            let case = Case {
                macs: &macs,
                entries: &entries,
                node,
                failure: failure.as_ref(),
                view: &view,
                missing: &missing,
                link,
                interfaces: &interfaces,
                similar: &[],
                firewall: firewall.as_deref().unwrap_or_default(),
                console: (node.and_then(|it| alarming.get(&it.id))).map_or(&[], Vec::as_slice),
                presence: None,
                horizon,
                started: self.timelines.started,
                now,
            };
            if went_to_peer(&case) {
                continue;
            }
            let found = judge(&case);
            if found.verdict(now) != Verdict::Healthy && is_at_rest(&case, found.code) {
                continue;
            }
            let kept = node.and_then(|node| node.explanation.as_deref());
            let (stage, code) = match kept.filter(|_| found.code == UNEXPLAINED) {
                Some(kept) => (kept.stage.parse().unwrap_or(found.stage), &*kept.code),
                None => (found.stage, found.code),
            };
            let verdict = found.verdict(now);
            let group = groups.entry((stage, verdict, code.to_owned()));
            let group = group.or_insert_with(|| BootGroup {
                stage,
                verdict,
                code: code.to_owned(),
                machines: 0,
                examples: Vec::new(),
                cause: found.cause.clone(),
            });
            group.machines += 1;
            let (node, cause) = (node.map(|node| node.name.clone()), Some(found.cause));
            group.examples.push(BootingMachine { mac, node, cause });
        }
        groups.into_values().collect()
    }

    /// One MAC for each machine that took a step of a boot after a time, or should.
    fn booting(&self, after: Time) -> BTreeSet<Mac> {
        let is_boot = |step: &Step| boots::phase(step) > Phase::Idle;
        let mut heard = self.timelines.heard(|_| true);
        heard.retain(|(mac, _)| self.timelines.saw(*mac, after, is_boot));
        let view = self.ledger.view();
        let boot_nic = |(mac, _)| view.nodes.by_mac(mac).map_or(mac, |node| node.spec.mac);
        let awaited = view.nodes.iter().filter(|node| {
            matches!(
                node.state,
                State::Inspecting | State::Deploying | State::Releasing
            ) && node.rack.as_ref() == Some(&view.rack)
        });
        (heard.into_iter().map(boot_nic))
            .chain(awaited.map(|node| node.spec.mac))
            .collect()
    }
}

/// A node that was released or switched off, and has nothing to do, is not booting.
fn is_at_rest(case: &Case<'_>, code: &str) -> bool {
    let was_deployed = || {
        let boots = boots::split(case.entries);
        boots::latest(&boots).is_some_and(|boot| matches!(boot.told(), Some(Told::Deploy { .. })))
    };
    matches!(case.state(), Some(State::Declared | State::Ready))
        && (matches!(code, "deployment_ended" | "agent_silent") || was_deployed())
}

/// Both racks of a pair hear a machine's DHCP, and the one that it chose counts it.
fn went_to_peer(case: &Case<'_>) -> bool {
    let boots = boots::split(case.entries);
    let Some(boot) = boots::latest(&boots).filter(|boot| boot.phase < Phase::Script) else {
        return false;
    };
    let last = boot.dhcp().find(|(_, it)| it.kind != ClientKind::Os);
    last.is_some_and(|(_, report)| match report.outcome {
        Outcome::LeftToPeer { .. } => true,
        Outcome::ProxyObserved { ip, .. } => {
            (case.view.subnet_of(ip)).is_some_and(|(_, subnet)| subnet.dhcp == DhcpMode::Serve)
        }
        _ => false,
    })
}
