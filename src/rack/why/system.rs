//! Judges a boot whose kernel runs: the agent, or an OS and its configuration.

use super::{
    Case,
    boots::{Boot, Phase},
    diagnosis::{Diagnosis, KERNEL_TIMEOUT, LOADER_TIMEOUT, PACKET_TIMEOUT, SLOW_TIMEOUT},
    disks, identity, loading, transfers,
};
use crate::timeline::{Entry, Item, Step, Told};
use rackd_boot::Part;
use rackd_model::{ConfigKind, Evidence, State};
use rackd_protocol::{api::Stage, link::agent::POLL_HOLD};
use std::time::Duration;

/// A waiting agent is heard once in each hold; this allows for two lost polls.
const AGENT_TIMEOUT: Duration = POLL_HOLD.saturating_mul(3);

pub(crate) fn judge(case: &Case<'_>, boot: &Boot<'_>) -> Diagnosis {
    // After a kexec, the agent and the OS speak in one boot.
    let is_os = |entry: &&Entry| matches!(entry.step, Step::Reported { .. } | Step::OsFailed(_));
    let agent = boot
        .of(Phase::Contact)
        .take_while(|it| !is_os(it))
        .find_map(|it| agent(case, it));
    agent.unwrap_or_else(|| os(case, boot))
}

/// `None` for an entry that is not the agent's.
fn agent(case: &Case<'_>, entry: &Entry) -> Option<Diagnosis> {
    let found = match &entry.step {
        Step::EnlistRefused(reason) => enlist_refused("enlist_refused", reason)
            .advise("Declare the machine, or make room by deleting waiting ones, and restart it."),
        Step::EnlistConflict(reason) => {
            enlist_refused("enlist_conflict", reason).advise(identity::conflict_advice(case))
        }
        Step::Unproved(reason) => identity::unproved(*reason),
        Step::Kexec(step) => identity::kexec(case, entry, step),
        Step::Impostor(cause) => identity::impostor(cause),
        Step::Agent {
            rebooting: true, ..
        } => restarting(case, entry),
        Step::Working(doing) => disks::job(case, entry, doing),
        Step::WorkFailed(cause) => disks::failed(entry, cause),
        Step::Enlisted | Step::Agent { .. } => waiting(case, entry),
        _ => return None,
    };
    Some(found.at(entry))
}

fn enlist_refused(code: &'static str, reason: &str) -> Diagnosis {
    let cause = format!("The agent's enlistment was refused: {reason}");
    Diagnosis::seen(Stage::Agent, code, cause)
}

fn restarting(case: &Case<'_>, entry: &Entry) -> Diagnosis {
    if case
        .deployment()
        .is_some_and(|deployment| deployment.on_disk)
    {
        return disks::handed_over(case, entry);
    }
    if case.deployment().is_none() {
        return Diagnosis::healthy(
            Stage::Agent,
            "the agent enlisted, and restarted the machine",
        );
    }
    Diagnosis::inferred(
        Stage::Discover,
        "not_restarted",
        "The agent was told to restart it, and its firmware has not been heard since",
    )
    .advise("Put the network first in its boot order, and restart it.")
    .after(entry, SLOW_TIMEOUT)
}

fn waiting(case: &Case<'_>, entry: &Entry) -> Diagnosis {
    let name = case.name();
    if case.now.since(entry.last.max(case.started)) > AGENT_TIMEOUT {
        let cause = format!(
            "The agent has been silent since {}, so the machine is probably off or unplugged",
            entry.last
        );
        return Diagnosis::inferred(Stage::Agent, "agent_silent", cause)
            .advise("Start it from the network when it is needed.");
    }
    let Some(node) = case.node else {
        let cause = "The agent runs, and its node has been deleted";
        return Diagnosis::seen(Stage::Agent, "node_deleted", cause)
            .advise("Restart the machine to enlist it again.");
    };
    if node.due_steps(&case.view.site).is_some() {
        let cause = "Steps are due, and the agent has begun none";
        return Diagnosis::seen(Stage::Agent, "steps_not_begun", cause)
            .advise(format!(
                "Read `rackctl node logs {name}`. If the agent is too old for steps, run `rackctl \
                 image build enlist`, and restart the machine."
            ))
            .due(entry.first + PACKET_TIMEOUT);
    }
    if let Some(deployment) = case.deployment() {
        let arch = node.inventory.as_ref().map(|it| it.arch);
        if let Some(arch) = arch.filter(|arch| deployment.image(*arch).is_none()) {
            return loading::wrong_architecture(case, Stage::Agent, arch);
        }
        return transfers::awaited_deployment(case, Stage::Agent).unwrap_or_else(|| {
            let cause = "The agent has not collected its order, so the machine is probably off or \
                         unplugged";
            Diagnosis::inferred(Stage::Agent, "agent_silent", cause)
                .advise("Start it from the network.")
                .due(entry.last + AGENT_TIMEOUT)
        });
    }
    if node.state == State::Releasing {
        return disks::working(entry, "being ordered to erase");
    }
    let (awaited, command) = match node.state {
        State::New => ("accepted", "enlist accept"),
        _ => ("deployed", "node deploy"),
    };
    let state = format!("the agent enlisted, and waits for the machine to be {awaited}");
    Diagnosis::healthy(Stage::Agent, &state).advise(format!("Run `rackctl {command} {name}`."))
}

fn os(case: &Case<'_>, boot: &Boot<'_>) -> Diagnosis {
    let steps = || boot.of(Phase::Contact);
    // A module's failure comes before that of its stage, and says more.
    let failures = steps().filter_map(|entry| match &entry.step {
        Step::OsFailed(failure) => Some(os_failed(case, failure).at(entry)),
        _ => None,
    });
    if let Some(first) = failures.last() {
        return first;
    }
    let progress = steps().find(|entry| {
        matches!(entry.step, Step::Reported { .. }) || entry.step.delivered().is_some()
    });
    let refusal = steps().find_map(|entry| match &entry.step {
        Step::Refused(item, reason) => Some((entry, item, reason)),
        _ => None,
    });
    let refusal = refusal.filter(|(entry, ..)| progress.is_none_or(|it| it.last <= entry.last));
    let finished = steps().any(|it| matches!(it.step, Step::Reported { finished: true, .. }));
    let done = match (finished, case.deployment()) {
        (true, Some(_)) => Some(deployed(case, Some(Stage::Report))),
        (true, None) => Some(released(case, Stage::Report)),
        (false, _) => None,
    };
    match (done, refusal) {
        (Some(done), Some((_, item, reason))) if *item != Item::Config(Part::Report) => {
            done.and(&format!("a later request for {item} was refused: {reason}"))
        }
        (Some(done), _) => done,
        (None, Some((entry, item, reason))) => {
            let awaited = transfers::awaited(case, item);
            awaited.map_or_else(|| refused(entry, reason), |it| it.at(entry))
        }
        (None, None) => match progress {
            Some(entry) => {
                without_report(case, boot, entry).unwrap_or_else(|| unreported(case, boot, entry))
            }
            None => match transfers::last_file(case, boot, Phase::Contact) {
                Some(Err(fault)) if fault.code != "transfer_abandoned" => fault,
                _ => silent(case, boot, boot.furthest()).due(boot.furthest().last + PACKET_TIMEOUT),
            },
        },
    }
}

pub(super) fn refused(entry: &Entry, reason: &str) -> Diagnosis {
    let item = transfers::item(&entry.step);
    let what = match item {
        Some(Item::Config(Part::Report)) => "Its report was refused",
        _ => "Its configuration was refused",
    };
    Diagnosis::seen(
        entry.step.stage(),
        "configuration_refused",
        format!("{what}: {reason}"),
    )
    .advise(
        "A configuration is served during one boot of a deployment, and only to the node's own \
         address. Restart the node from the network for a new URL, and check that its OS asks \
         from its boot NIC.",
    )
    .at(entry)
}

fn os_failed(case: &Case<'_>, failure: &str) -> Diagnosis {
    let cause = format!("The OS reported an error: {failure}");
    Diagnosis::seen(Stage::Report, "cloud_init_error", cause).advise(match case.config_kind() {
        Some(ConfigKind::Ignition | ConfigKind::Other) => {
            "Read the node's journal. Correct what the cause names, and release and deploy the node.".to_owned()
        }
        _ => format!(
            "Read `rackctl node logs {}`, or /var/log/cloud-init.log on the node. Correct that \
             module's part of the user-data, apply the site, and release and deploy the node.",
            case.name()
        ),
    })
}

fn unreported(case: &Case<'_>, boot: &Boot<'_>, entry: &Entry) -> Diagnosis {
    let found = |cause: &str| Diagnosis::inferred(Stage::Report, "no_report", cause);
    let applying = found(
        "It fetched its configuration and has not reported, so the OS probably stopped while \
         applying it",
    );
    let has = |part| {
        let mut delivered = boot.entries.iter().filter_map(|it| it.step.delivered());
        delivered.any(|item| *item == Item::Config(part))
    };
    let found = match (&entry.step, case.config_kind()) {
        (Step::Reported { stage, .. }, _) => found(&format!(
            "cloud-init finished its stage {stage} and has not reported since, so a later module \
             probably hangs"
        ))
        .advise("Read its console, or run `cloud-init status --long` on it."),
        _ if has(Part::Ignition) && !has(Part::UserIgnition) => {
            return spec_refused(boot).after(entry, LOADER_TIMEOUT);
        }
        (_, Some(ConfigKind::Ignition)) => applying.advise(
            "Read its console: Ignition stops in an emergency shell when a disk, file or URL of \
             the config fails. If the OS is up, read `journalctl -u rackd-report` on it.",
        ),
        (_, Some(ConfigKind::Other)) => applying.advise(
            "Read its console. If nothing in the configuration posts to the report URL, set \
             `deployed_when` in the profile.",
        ),
        _ => applying.advise(
            "Read its console. If the user-data turns vendor-data off, or the OS cannot report, \
             set `deployed_when` in the profile.",
        ),
    };
    found.after(entry, SLOW_TIMEOUT)
}

/// Ignition asks for the user's file as soon as it has read the wrapper. All of
/// that is rackd's own, but for the spec version.
fn spec_refused(boot: &Boot<'_>) -> Diagnosis {
    let spec = boot.of(Phase::Contact).find_map(|entry| match &entry.step {
        Step::IgnitionSpec(spec) => Some(spec.as_str()),
        _ => None,
    });
    let cause = format!(
        "Ignition fetched rackd's wrapper and never the profile's own file, so it probably does \
         not take {}",
        spec.map_or("that file's spec".to_owned(), |spec| format!("spec {spec}"))
    );
    let fix = match spec.is_some_and(|spec| spec.starts_with("2.")) {
        true => {
            "Convert the config to spec 3, the only one that Fedora CoreOS and current RHCOS take"
        }
        false => "Lower `ignition.version` to a spec that the image's Ignition knows",
    };
    Diagnosis::inferred(Stage::Configuration, "no_report", cause).advise(format!(
        "Look for \"unsupported config version\" on its console. {fix}, apply the site, and \
         deploy the node again."
    ))
}

/// The program that should read its configuration.
pub(super) fn configurer(case: &Case<'_>) -> &'static str {
    match case.config_kind() {
        Some(ConfigKind::CloudInit) => "cloud-init",
        Some(ConfigKind::Ignition) => "Ignition",
        _ => "what the profile's configuration needs",
    }
}

/// The kernel has a network, and nothing has come of it.
pub(super) fn silent(case: &Case<'_>, boot: &Boot<'_>, entry: &Entry) -> Diagnosis {
    let found = match boot.told() {
        Some(Told::Enlist) => Diagnosis::inferred(
            Stage::Agent,
            "agent_not_started",
            "The kernel runs and has a network, and then silence: the agent never enlisted",
        )
        .advise(
            "Read its console, where the agent says what it is trying. Run `rackctl image build \
             enlist` if the image is older than the rack.",
        ),
        _ => Diagnosis::inferred(
            Stage::Configuration,
            "configuration_not_requested",
            "The kernel runs and has a network, and then silence: it never asked for its \
             configuration",
        )
        .advise(format!(
            "Read its console. Check that the image has {}, and that the `cmdline` lets it find \
             its root.",
            configurer(case)
        )),
    };
    found.after(entry, KERNEL_TIMEOUT)
}

/// For a boot that is over with no report: its profile asks for none, or its
/// deployment has ended. `entry` is the furthest that it came.
pub(crate) fn without_report(case: &Case<'_>, boot: &Boot<'_>, entry: &Entry) -> Option<Diagnosis> {
    let stage = entry.step.stage();
    let Some(deployment) = case.deployment() else {
        return matches!(boot.told(), Some(Told::Deploy { .. })).then(|| released(case, stage));
    };
    let enough = match deployment.profile.evidence() {
        Evidence::Report | Evidence::Written => false,
        Evidence::Config => boot.phase == Phase::Contact,
        Evidence::Kernel => true,
    };
    (enough && case.state() == Some(State::Deployed)).then(|| deployed(case, Some(stage)))
}

/// A deployed node, whose warnings outlive its timeline. `stage` is how far its
/// boot was seen to come.
pub(super) fn deployed(case: &Case<'_>, stage: Option<Stage>) -> Diagnosis {
    let deployment = case.deployment();
    if let Some(warning) = deployment.and_then(|it| it.warnings.first()) {
        return os_failed(case, warning);
    }
    let (shown, state) = match deployment.and_then(|it| it.evidence) {
        Some(Evidence::Kernel) => (
            Stage::Initrd,
            "it fetched its kernel, which is all that its profile asks",
        ),
        Some(Evidence::Config) => (
            Stage::Configuration,
            "it fetched its configuration, which is all that its profile asks",
        ),
        Some(Evidence::Written) => (
            Stage::Agent,
            "its image was written, which is all that its profile asks",
        ),
        _ if deployment.is_none() => (Stage::Report, "it was adopted with the OS that it has"),
        _ => (Stage::Report, "its OS came up, and reported no error"),
    };
    Diagnosis::healthy(stage.unwrap_or(shown), state)
}

pub(super) fn released(case: &Case<'_>, stage: Stage) -> Diagnosis {
    let cause = "Its last boot was for a deployment that has since been released or aborted";
    Diagnosis::seen(stage, "deployment_ended", cause).advise(format!(
        "Restart it from the network to boot the agent, or run `rackctl node deploy {}` first.",
        case.name()
    ))
}
