//! Judges an install or an erase, and the first boot from the disk.

use super::{
    Case,
    diagnosis::{Diagnosis, KERNEL_TIMEOUT, PACKET_TIMEOUT},
    system,
};
use crate::timeline::Entry;
use rackd_model::State;
use rackd_protocol::api::Stage;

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
            "It was sent to the OS on its disk, which has not reported, so that probably did not boot or has no network",
        )
        .advise("Read its console. Check that the image boots under this firmware mode, that the disk comes after the network in the boot order, and that the image has cloud-init or Ignition.")
        .after(entry, KERNEL_TIMEOUT),
        (_, Some(_)) => system::deployed(case, None),
        (_, None) => Diagnosis::healthy(entry.step.stage(), "it was sent to the OS on its disk"),
    }
}
