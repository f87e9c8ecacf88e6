//! Finds a boot loop: the one cause that no single boot shows.

use super::{
    Case,
    boots::{Boot, Phase},
    diagnosis::{Diagnosis, Outlook},
};
use crate::timeline::{Step, Told};
use rackd_boot::next::Reason;
use rackd_model::{Dialect, Evidence};
use rackd_protocol::api::Stage;
use std::time::Duration;

/// Boots further apart than a slow server's self-test are separate events.
const GAP: Duration = Duration::from_secs(15 * 60);
/// Two may be an operator's impatience.
const FAILED_BOOTS: usize = 3;
/// Boots that each come up may be an operator's work, so it takes more of them.
const GOOD_BOOTS: usize = 4;

/// Replaces what was `found` in the latest boot, if a loop explains more.
pub(crate) fn judge(case: &Case<'_>, boots: &[Boot<'_>], found: Diagnosis) -> Diagnosis {
    // What the rack saw go wrong is the reason for the loop.
    if found.outlook == Outlook::Stopped || found.code == "image_pending" {
        return found;
    }
    let run = run(case, boots);
    let failed = run.iter().take_while(|boot| !came_up(case, boot)).count();
    // The latest may simply not have come up yet.
    let earlier = run.iter().skip(failed).take_while(|it| came_up(case, it));
    let good = if failed > 1 {
        0
    } else {
        failed + earlier.count()
    };
    let going_on = run
        .first()
        .is_some_and(|it| case.now.since(it.started()) <= GAP);
    let (count, cause, advice) = match run.first().and_then(|boot| boot.told()) {
        Some(Told::LocalDisk(Reason::Unaccepted)) if run.len() >= FAILED_BOOTS && going_on => (
            run.len(),
            "was sent to its own disk each time, which probably does not boot",
            "Repair the system on its disk, or accept the machine and deploy it.",
        ),
        Some(Told::LocalDisk(Reason::Deployed))
            if failed >= FAILED_BOOTS && case.state() == Some(rackd_model::State::Deploying) =>
        {
            (
                failed,
                "was sent to its own disk each time, which probably does not boot",
                "Check that the image boots under this firmware mode, and that the disk comes after the network in the boot order.",
            )
        }
        Some(Told::Enlist | Told::Deploy { .. }) if failed >= FAILED_BOOTS => (
            failed,
            "started over each time before it came up, as after a kernel panic or a watchdog's \
             reset",
            "Read its console, with `console=` and `panic=0` in the profile's `cmdline`. Check \
             that the image suits the machine, and that it has enough memory.",
        ),
        Some(Told::Enlist | Told::Deploy { .. }) if good >= GOOD_BOOTS && going_on => (
            good,
            "restarted each time soon after it came up",
            "A system in RAM applies its configuration at every boot: take any reboot out of it. \
             Check for a watchdog, too.",
        ),
        _ => return loader_loop(boots, found),
    };
    let (latest, furthest) = (run[0], run[..count].iter().map(|it| it.furthest()));
    let stage = furthest.map(|entry| entry.step.stage()).max();
    let cause = format!("It is in a boot loop: it has booted {count} times in a row, and {cause}");
    Diagnosis::inferred(stage.unwrap_or(Stage::Script), "boot_loop", cause)
        .advise(advice)
        .at(latest.furthest())
}

/// The latest boots that were all told the same, the newest first.
fn run<'b, 'a>(case: &Case<'_>, boots: &'b [Boot<'a>]) -> Vec<&'b Boot<'a>> {
    let began = case.deployment().map(|deployment| deployment.started);
    let mut next = boots.last().map(Boot::started);
    let mut run: Vec<&Boot<'_>> = Vec::new();
    for boot in boots.iter().rev() {
        let Some((script, dialect, told)) = boot.script() else {
            continue;
        };
        // An iPXE that may not start the kernel hands over to GRUB, with no restart.
        let later = run.last().map(|it| &it.entries[0].step);
        if dialect == Some(Dialect::Ipxe) && matches!(later, Some(Step::Script(Dialect::Grub, _))) {
            next = Some(boot.started());
            continue;
        }
        if next.is_some_and(|next| next.since(boot.started()) > GAP)
            || began.is_some_and(|began| script.last < began)
            || run.first().is_some_and(|it| it.told() != Some(told))
        {
            break;
        }
        next = Some(boot.started());
        // On its way to the disk, firmware tries each of its network entries once.
        let passing = matches!(told, Told::LocalDisk(_));
        if !passing || run.first().is_none_or(|it| it.way_in() == boot.way_in()) {
            run.push(boot);
        }
    }
    run
}

/// Whether a boot got as far as the rack can expect to see.
fn came_up(case: &Case<'_>, boot: &Boot<'_>) -> bool {
    let is_end =
        |step: &Step| matches!(step, Step::Enlisted | Step::Reported { finished: true, .. });
    boot.entries.iter().any(|entry| is_end(&entry.step))
        || match case.deployment().map(|it| it.profile.evidence()) {
            Some(Evidence::Kernel) => boot.phase >= Phase::Image,
            Some(Evidence::Config) => boot.phase == Phase::Contact,
            Some(Evidence::Report | Evidence::Written) | None => false,
        }
}

/// Firmware that fetches its loader again and again keeps the cause of one try.
fn loader_loop(boots: &[Boot<'_>], found: Diagnosis) -> Diagnosis {
    let same = |boot: &&Boot<'_>| boot.phase == Phase::Loader;
    let tries = boots.iter().rev().take_while(same).count();
    if tries < FAILED_BOOTS || found.code != "loader_never_ran" {
        return found;
    }
    Diagnosis {
        outlook: Outlook::Stopped,
        ..found.and(&format!("it has tried {tries} times, in a loop"))
    }
}
