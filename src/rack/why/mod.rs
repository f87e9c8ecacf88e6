//! `rackctl why`: reads a machine's timeline, and says where its boot stopped.
//!
//! [`explain`] is a pure function of a [`Case`]. It cuts the timeline into boots
//! (`boots`), takes the one that matters, and hands it to the judge of the
//! furthest phase that it reached: `address`, `loading` or `system`. A new kind
//! of step needs a phase in `boots`, and an arm in that phase's judge. Where
//! several causes fit, a judge lists them as suspects, the likeliest first.

mod address;
mod boots;
mod census;
mod console;
mod diagnosis;
mod disks;
mod exchange;
mod identity;
mod loading;
mod loops;
mod presence;
mod reservation;
mod rows;
mod silence;
mod steps;
mod suspects;
mod system;
#[cfg(test)]
mod tests;
mod transfers;

pub(crate) use console::is_alarming;
pub(crate) use diagnosis::Diagnosis;

use super::{
    cache::{Arrival, Cache},
    doctor::{Firewall, Tested},
    ledger::Ledger,
    network::Network,
    serial::Consoles,
    timeline::{Entry, Horizon, Kexec, Step, Timelines, Told},
    uplink::Uplink,
    wake::NOT_POWERED,
};
use boots::{Boot, Phase};
use diagnosis::Outlook;
use presence::Presence;
use rackd_model::{
    Blob, ConfigKind, Deployment, Explanation, FactKind, Mac, Node, State, Time, View,
};
use rackd_net::dhcp;
use rackd_protocol::api::{InterfaceStatus, Link, LogLine, Stage, Verdict, Why};
use std::sync::Arc;
use tokio::task::block_in_place;

/// The code of a failure that the timeline does not explain.
const UNEXPLAINED: &str = "deployment_failed";

/// All that is known about one machine.
struct Case<'a> {
    macs: &'a [Mac],
    /// Oldest first.
    entries: &'a [Entry],
    node: Option<&'a Node>,
    /// What was found when its deployment ran out of time.
    failure: Option<&'a Diagnosis>,
    view: &'a View,
    /// The files that the rack needs and lacks.
    missing: &'a [(Blob, Arrival)],
    link: Link,
    interfaces: &'a [InterfaceStatus],
    /// For a machine with no entries: other MACs like its own, and when each was heard.
    similar: &'a [(Mac, Time)],
    firewall: &'a [Tested],
    /// What its serial console has shown, if it is deploying.
    console: &'a [LogLine],
    /// Whether it answers, if it is deployed and looks healthy.
    presence: Option<Presence>,
    horizon: Horizon,
    /// When rackd started.
    started: Time,
    now: Time,
}

impl Case<'_> {
    fn state(&self) -> Option<State> {
        self.node.map(|node| node.state)
    }

    fn deployment(&self) -> Option<&Deployment> {
        self.node?.deployment.as_deref()
    }

    fn config_kind(&self) -> Option<ConfigKind> {
        Some(self.deployment()?.profile.config.as_ref()?.kind)
    }

    /// What to call it in a command.
    fn name(&self) -> String {
        let name = self.node.map(|node| node.name.to_string());
        name.or_else(|| Some(self.macs.first()?.to_string()))
            .unwrap_or_default()
    }
}

/// Gathers a [`Case`] from the parts that know of a machine.
pub(crate) struct Diagnostics {
    pub ledger: Arc<Ledger>,
    pub cache: Arc<Cache>,
    pub dhcp: Arc<dhcp::Server>,
    pub timelines: Arc<Timelines>,
    pub network: Arc<Network>,
    pub uplink: Arc<Uplink>,
    pub firewall: Arc<Firewall>,
    pub consoles: Arc<Consoles>,
}

impl Diagnostics {
    pub(super) async fn why(&self, macs: &[Mac]) -> Why {
        let why = block_in_place(|| self.answer(macs, None));
        if (why.state, why.verdict) != (Some(State::Deployed), Verdict::Healthy) {
            return why;
        }
        let ip = {
            let view = self.ledger.view();
            let node = macs.iter().find_map(|mac| view.nodes.by_mac(*mac));
            node.and_then(|node| node.reserved_ip().or(node.seen_ip))
        };
        let presence = match ip {
            Some(ip) => presence::ask(ip).await,
            None => Presence::Unknown,
        };
        let presence = match presence {
            Presence::Answers(ip, Some(mac)) if !macs.contains(&mac) && self.has_booted(mac) => {
                Presence::OtherMachine(ip, mac)
            }
            other => other,
        };
        block_in_place(|| self.answer(macs, Some(presence)))
    }

    /// A bond or a bridge has no firmware.
    fn has_booted(&self, mac: Mac) -> bool {
        let entries = self.timelines.of([mac]);
        let boots = boots::split(&entries);
        boots.iter().any(|boot| boot.phase != Phase::Idle)
    }

    fn answer(&self, macs: &[Mac], presence: Option<Presence>) -> Why {
        self.study(macs, presence, |case| {
            let mut why = explain(case);
            let kept = case.node.and_then(|node| node.explanation.as_deref());
            if let Some(kept) = kept.filter(|_| why.code == UNEXPLAINED).cloned() {
                why.stage = kept.stage.parse().unwrap_or(why.stage);
                (why.code, why.advice, why.inferred) = (kept.code, kept.advice, kept.inferred);
                why.console = kept.console;
            }
            why
        })
    }

    /// Puts on a failed node what its timeline says, since that may be lost.
    pub(super) fn keep_explanation(&self, node: &Node) {
        let why = self.study(&node.macs().collect::<Vec<_>>(), None, explain);
        if let Some(cause) = node.cause.clone().filter(|_| why.code != UNEXPLAINED) {
            let explanation = Box::new(Explanation {
                stage: why.stage.to_string(),
                code: why.code,
                advice: why.advice,
                inferred: why.inferred,
                console: why.console,
            });
            self.ledger
                .note(node.id, FactKind::Explained { cause, explanation });
        }
    }

    /// Why a deployment has not finished, now that its time is up. Its timeline keeps that.
    pub(super) fn post_mortem(&self, node: &Node) -> Diagnosis {
        let found = self.study(&node.macs().collect::<Vec<_>>(), None, post_mortem);
        self.timelines.keep_failure(node.spec.mac, found.clone());
        found
    }

    fn study<T>(&self, macs: &[Mac], presence: Option<Presence>, judge: fn(&Case<'_>) -> T) -> T {
        let entries = self.timelines.of(macs.iter().copied());
        let similar = match entries.is_empty() {
            true => self.timelines.heard(|other| silence::is_like(macs, other)),
            false => Vec::new(),
        };
        let failure = macs.iter().find_map(|mac| self.timelines.failure(*mac));
        let mut horizon = self.timelines.horizon();
        // A crash loses the journal's last seconds, but no lease.
        let leased = |mac: &Mac| self.dhcp.leases().address_of(*mac, Time::now()).is_some();
        if entries.is_empty() && macs.iter().any(leased) {
            let since = horizon.since.max(self.timelines.started);
            horizon = Horizon { since, lost: true };
        }
        let (missing, interfaces) = (self.cache.missing(), self.network.status());
        let (link, firewall) = (self.uplink.state().link, self.firewall.boot_ports());
        let deploying = {
            let view = self.ledger.view();
            let node = macs.iter().find_map(|mac| view.nodes.by_mac(*mac));
            node.filter(|it| it.state == State::Deploying)
                .map(|it| it.id)
        };
        let console = deploying.map_or_else(Vec::new, |node| self.consoles.lines(node));
        let view = self.ledger.view();
        let node = macs.iter().find_map(|mac| view.nodes.by_mac(*mac));
        judge(&Case {
            macs,
            entries: &entries,
            node: node.map(AsRef::as_ref),
            failure: failure.as_ref(),
            view: &view,
            missing: &missing,
            link,
            interfaces: &interfaces,
            similar: &similar,
            firewall: &firewall,
            console: &console,
            presence,
            horizon,
            started: self.timelines.started,
            now: Time::now(),
        })
    }
}

fn judge(case: &Case<'_>) -> Diagnosis {
    if let Some(found) = steps::judge(case) {
        return found;
    }
    match case.node.and_then(|node| node.cause.as_deref()) {
        Some(cause) => failed(case, cause),
        None => {
            reservation::judge(case).unwrap_or_else(|| diagnose(case, &boots::split(case.entries)))
        }
    }
}

fn explain(case: &Case<'_>) -> Why {
    let found = judge(case);
    let verdict = found.verdict(case.now);
    let at_fault = found.evidence.as_ref();
    let timeline = rows::of(
        case.entries,
        at_fault.filter(|_| verdict == Verdict::Stopped),
    );
    let advice = match verdict {
        Verdict::Booting => format!("It may still be under way, so wait first. {}", found.advice),
        _ => found.advice,
    };
    Why {
        node: case.node.map(|node| node.name.clone()),
        state: case.state(),
        macs: case.macs.to_vec(),
        rack: case.view.rack.clone(),
        verdict,
        stage: found.stage,
        code: found.code.to_owned(),
        cause: found.cause,
        inferred: found.inferred,
        advice,
        causes: found.suspects.into_iter().map(Into::into).collect(),
        conflicts: case
            .node
            .map(|node| node.conflicts.clone())
            .unwrap_or_default(),
        console: found.console,
        timeline,
    }
}

/// Firmware that fails tries again, and a deadline may fall early in such a try.
/// The try before it then tells more.
fn post_mortem(case: &Case<'_>) -> Diagnosis {
    let boots = boots::split(case.entries);
    let found = diagnose(case, &boots);
    let began = case.deployment().map(|deployment| deployment.started);
    match &boots[..] {
        [.., before, last]
            if found.verdict(case.now) == Verdict::Booting
                && last.phase < before.phase
                && began.is_some_and(|began| before.started() >= began) =>
        {
            let earlier = diagnose(case, &boots[..boots.len() - 1]);
            match earlier.outlook {
                Outlook::Healthy => found,
                _ => earlier,
            }
        }
        _ => found,
    }
}

fn diagnose(case: &Case<'_>, boots: &[Boot<'_>]) -> Diagnosis {
    let boot = boots::latest(boots);
    let mut found = last_boot(case, boots, boot);
    if found.outlook == Outlook::Healthy {
        found = presence::judge(case, boot, found);
    }
    let found = suspects::own_faults(case, boot, found).concluded();
    console::judge(case, boots, boot, found)
}

fn last_boot(case: &Case<'_>, boots: &[Boot<'_>], boot: Option<&Boot<'_>>) -> Diagnosis {
    if let Some(waiting) = disks::job_not_begun(case, boot) {
        return waiting;
    }
    let Some(boot) = boot else {
        return silence::judge(case);
    };
    if case.state() == Some(State::Rejected) {
        return address::rejected(case).at(boot.last());
    }
    if predates_deployment(case, boot) {
        return silence::not_restarted(case);
    }
    let found = match boot.phase {
        Phase::Idle | Phase::Firmware => address::judge(case, boot),
        Phase::Loader => loading::loader(case, boot),
        Phase::LoaderRunning => loading::running(case, boot),
        Phase::Script => loading::script(case, boot),
        Phase::Image => loading::image(case, boot),
        Phase::Contact => system::judge(case, boot),
    };
    let earlier = found.is_silence().then(|| {
        let failed_try = || {
            let outlook = found.outlook;
            failed_loader(case, boots, boot).map(|earlier| Diagnosis { outlook, ..earlier })
        };
        transfers::first_failure(case, boot).or_else(failed_try)
    });
    loops::judge(case, boots, earlier.flatten().unwrap_or(found))
}

/// Firmware whose loader has failed goes on to its next way to boot. That the
/// next one leads nowhere says little.
fn failed_loader(case: &Case<'_>, boots: &[Boot<'_>], boot: &Boot<'_>) -> Option<Diagnosis> {
    let mut earlier = boots.iter().filter(|it| it.started() < boot.started());
    let before = earlier.rfind(|it| it.mac == boot.mac)?;
    let is_next = (before.phase, boot.phase) == (Phase::Loader, Phase::Firmware)
        && boot.started().since(before.furthest().last) <= boots::ONE_ROUND;
    is_next.then(|| loading::loader(case, before))
}

/// Whether the node is to be deployed, and this boot ended before that was asked.
fn predates_deployment(case: &Case<'_>, boot: &Boot<'_>) -> bool {
    let unbooted = case.deployment().is_some_and(|it| it.boot.is_none());
    unbooted && matches!(boot.told(), Some(Told::Deploy { .. } | Told::LocalDisk(_)))
}

/// A failed node boots the agent, which must not hide what it failed with.
fn failed(case: &Case<'_>, cause: &str) -> Diagnosis {
    let timed_out = case.failure.filter(|found| cause.ends_with(&found.cause));
    let refused = || {
        let mut entries = case.entries.iter().rev();
        entries.find_map(|entry| match &entry.step {
            Step::Refused(_, reason) if reason == cause => Some(
                system::refused(entry, reason).advise("Correct that file, and apply the site."),
            ),
            Step::Script(_, Told::Refused(reason)) if reason == cause => Some(
                loading::script_refused(entry, reason)
                    .advise("Correct the profile's `cmdline`, and apply the site."),
            ),
            Step::Kexec(Kexec::Failed(reason)) if reason == cause => {
                Some(identity::kexec_failed(reason).at(entry))
            }
            Step::Impostor(reason) if reason == cause => Some(identity::impostor(reason).at(entry)),
            Step::WorkFailed(reason) if reason == cause => Some(disks::failed(entry, reason)),
            _ => None,
        })
    };
    let found = timed_out.cloned().or_else(refused).unwrap_or_else(|| {
        if cause.starts_with(NOT_POWERED) {
            return Diagnosis::seen(Stage::Discover, "power_failed", cause).advise(format!(
                "Correct its `power` settings or its BMC, until `rackctl node power status {}` \
                 works.",
                case.name()
            ));
        }
        let boots = boots::split(case.entries);
        let reached = boots::latest(&boots).map(|boot| boot.furthest().step.stage());
        Diagnosis::inferred(reached.unwrap_or(Stage::Discover), UNEXPLAINED, cause)
            .advise("Correct what the cause names; the rack's timeline tells no more.")
    });
    Diagnosis {
        cause: diagnosis::sentence(cause),
        advice: format!(
            "{} Then run `rackctl node deploy {}` again, or repeat the erase or the inspection if that is what failed.",
            found.advice,
            case.name()
        ),
        outlook: Outlook::Stopped,
        ..found
    }
}
