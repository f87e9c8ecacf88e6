//! Judges an install or an erase, and the first boot from the disk.

use super::{
    Case,
    boots::{Boot, Phase},
    diagnosis::{Diagnosis, KERNEL_TIMEOUT, PACKET_TIMEOUT},
    system,
};
use crate::timeline::{Entry, Step, Told};
use rackd_model::State;
use rackd_protocol::api::Stage;

/// For a node that is to be erased or inspected, and has not started the agent since.
pub(super) fn job_not_begun(case: &Case<'_>, boot: Option<&Boot<'_>>) -> Option<Diagnosis> {
    let node = case.node?;
    let (job, untried) = match (node.state, &node.steps.inspection) {
        (State::Releasing, _) => ("erase", node.grant.as_ref()?.attempts.is_empty()),
        (_, Some(it)) => (
            "inspection",
            !it.steps.iter().any(|step| node.steps.has_run(step, it.id)),
        ),
        _ => return None,
    };
    // Any boot since the order would have been given the agent.
    let is_earlier = |boot: &Boot<'_>| match &boot.furthest().step {
        Step::Agent { rebooting, .. } => *rebooting,
        Step::Working(_) | Step::Reported { .. } | Step::OsFailed(_) => true,
        Step::Enlisted | Step::EnlistRefused(_) | Step::EnlistConflict(_) => false,
        _ => {
            boot.phase == Phase::Idle
                || matches!(boot.told(), Some(Told::Deploy { .. } | Told::LocalDisk(_)))
        }
    };
    if !untried || !boot.is_none_or(is_earlier) {
        return None;
    }
    let cause =
        format!("Its {job} has not begun, because it has not started from the network since");
    let found = Diagnosis::seen(Stage::Discover, "not_restarted", cause);
    Some(match case.view.site.power_keys(&node.spec) {
        Some(_) => found
            .advise("Check that its BMC restarted it, with the network first in its boot order.")
            .due(case.now + PACKET_TIMEOUT),
        None => found.advise(
            "It has no `power` driver, so restart it yourself, with the network first in its boot \
             order. Its disks keep their data until then.",
        ),
    })
}

/// For an agent whose last word was of a job, which may be over by now.
pub(super) fn job(case: &Case<'_>, entry: &Entry, doing: &str) -> Diagnosis {
    if case.deployment().is_some_and(|it| it.on_disk) {
        return handed_over(case, entry);
    }
    if case
        .node
        .is_some_and(|node| node.grant.is_some() || node.due_steps(&case.view.site).is_some())
    {
        return working(entry, doing);
    }
    let cause = format!(
        "Its job has been aborted or has ended, and does not begin again. The agent had come as \
         far as: {doing}"
    );
    Diagnosis::seen(Stage::Agent, "deployment_ended", cause).advise(format!(
        "An aborted job may leave a disk partly written. Run `rackctl node deploy {}` when it is \
         wanted.",
        case.name()
    ))
}

/// A working agent is heard every few seconds.
pub(super) fn working(entry: &Entry, doing: &str) -> Diagnosis {
    Diagnosis::inferred(
        Stage::Agent,
        "job_unfinished",
        format!("The agent's job has come as far as: {doing}"),
    )
    .advise("If the machine lost power, start it from the network: the job begins again by itself.")
    .after(entry, PACKET_TIMEOUT)
}

pub(super) fn failed(entry: &Entry, cause: &str) -> Diagnosis {
    Diagnosis::seen(Stage::Agent, "job_failed", cause)
        .advise("`rackctl node show` lists its disks. Correct the `disk` hints, the image or the hardware.")
        .at(entry)
}

/// For a machine that was sent on to the OS on its disk.
pub(crate) fn handed_over(case: &Case<'_>, entry: &Entry) -> Diagnosis {
    match (case.state(), case.deployment()) {
        (Some(State::Deploying), Some(_)) => Diagnosis::inferred(
            Stage::Report,
            "no_report",
            "It was sent to the OS on its disk, which has not reported, so that probably did not \
             boot or has no network",
        )
        .advise(format!(
            "Read its console. Check that the image boots under this firmware mode, that the disk \
             comes after the network in the boot order, and that the image has {}.",
            system::configurer(case)
        ))
        .after(entry, KERNEL_TIMEOUT),
        (_, Some(_)) => system::deployed(case, None),
        (Some(State::Deployed), None) => {
            Diagnosis::healthy(entry.step.stage(), "it was sent to the OS on its disk")
        }
        (_, None) => system::released(case, entry.step.stage()),
    }
}
