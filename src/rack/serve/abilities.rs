//! An agent is given no job of which it would do only a part, and is held to the
//! record that a secure erase must leave.

use rackd_model::{Covers, Erase, Erasure, Grant, Task, Time};
use rackd_protocol::link::agent::{Ability, Job};

#[derive(Debug, thiserror::Error)]
#[error(
    "its agent is too old to {0}; run `rackctl image build enlist`, restart the machine, \
     and give the command again"
)]
pub(super) struct TooOld(pub &'static str);

pub(super) fn check(job: &Job, can: &[Ability]) -> Result<(), TooOld> {
    let (needed, words) = match job {
        // An agent that runs steps can do all the rest.
        Job::Install(install) if install.steps.is_some() => (Ability::Steps, "run steps"),
        Job::Layout(job) if job.install.steps.is_some() => (Ability::Steps, "run steps"),
        Job::Install(install) if !install.cmdline.is_empty() => {
            (Ability::Cmdline, "set kernel arguments")
        }
        Job::Erase {
            how: Erase::Secure, ..
        } => (Ability::SecureErase, "erase securely"),
        Job::Layout(_) => (Ability::Layout, "make a layout"),
        _ => return Ok(()),
    };
    can.contains(&needed).then_some(()).ok_or(TooOld(words))
}

/// What is kept of the records that an agent `told`. `None` if the grant is for a
/// secure erase, and they are not one for each disk.
pub(super) fn erasures(grant: &Grant, told: Vec<Erasure>, now: Time) -> Option<Vec<Erasure>> {
    let (Task::Erase(Erase::Secure), Covers::Disks(disks)) = (&grant.task, &grant.covers) else {
        return Some(Vec::new());
    };
    // The machine's clock may be wrong.
    let kept = |it: Erasure| Erasure {
        finished: now,
        ..it.checked()
    };
    (told.len() == disks.len()).then(|| told.into_iter().map(kept).collect())
}
