//! Cuts a timeline into boots, and picks the one to judge.
//!
//! Steps are recorded by several threads, and a transfer's end may be recorded
//! after what followed it. So a boot is judged by the furthest phase that it
//! reached, never by its last entry.

use crate::timeline::{Entry, Item, Step, Told};
use rackd_model::{Dialect, Loader, Mac, Time};
use rackd_net::dhcp::{ClientKind, Outcome, Report};
use std::time::Duration;

/// Firmware that tries one NIC after another gets through them in this time.
pub(super) const ONE_ROUND: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    /// What shows no progress by itself: an OS's DHCP, or a miss of shim's.
    Idle,
    Firmware,
    Loader,
    /// iPXE speaks DHCP, or GRUB reads its first file.
    LoaderRunning,
    Script,
    /// The kernel and the other files of its image.
    Image,
    /// The agent or the OS has spoken to the rack.
    Contact,
}

/// One try at booting. It has at least one entry.
pub(super) struct Boot<'a> {
    /// The NIC that it began on.
    pub mac: Mac,
    pub phase: Phase,
    pub entries: Vec<&'a Entry>,
}

pub(crate) fn phase(step: &Step) -> Phase {
    match step {
        Step::Dhcp(report) => match report.kind {
            ClientKind::Os => Phase::Idle,
            ClientKind::Ipxe { capable: true, .. } | ClientKind::Grub => Phase::LoaderRunning,
            _ => Phase::Firmware,
        },
        // shim looks for optional files in the loaders' folder.
        Step::NotFound(Item::Loader(name)) if name.as_str().parse::<Loader>().is_err() => {
            Phase::Idle
        }
        Step::Asked(item)
        | Step::Tftp(item, _)
        | Step::Http(item, _)
        | Step::Sized(item)
        | Step::NotFound(item)
        | Step::Refused(item, _) => match item {
            Item::Other(_) => Phase::Idle,
            Item::Loader(_) => Phase::Loader,
            Item::GrubEntry => Phase::LoaderRunning,
            Item::Kernel | Item::Initrd(_) | Item::ImageFile(_) => Phase::Image,
            Item::Config(_) => Phase::Contact,
        },
        Step::Script(..) | Step::NoLoader(_) => Phase::Script,
        Step::Enlisted
        | Step::EnlistRefused(_)
        | Step::EnlistConflict(_)
        | Step::Unproved(_)
        | Step::Kexec(_)
        | Step::Impostor(_)
        | Step::Agent { .. }
        | Step::Working(_)
        | Step::WorkFailed(_)
        | Step::IgnitionSpec(_)
        | Step::Reported { .. }
        | Step::OsFailed(_) => Phase::Contact,
    }
}

/// Whether a report is of a packet that opens an exchange.
pub(crate) fn is_discover(report: &Report) -> bool {
    !matches!(
        report.outcome,
        Outcome::Acked { .. }
            | Outcome::ProxyAcked { .. }
            | Outcome::ProxyObserved { .. }
            | Outcome::ProxyIgnored
            | Outcome::Nak { .. }
            | Outcome::NoRecord { .. }
            | Outcome::NotStored { .. }
            | Outcome::ChoseOther { .. }
            | Outcome::Declined { .. }
            | Outcome::Released { .. }
            | Outcome::Informed { .. }
            | Outcome::Malformed(_)
    )
}

/// Whether `step` can only mean that the machine has started over.
fn starts_over(step: &Step, reached: Phase) -> bool {
    match step {
        Step::Dhcp(report) if report.kind != ClientKind::Os && is_discover(report) => {
            reached == Phase::Idle || reached > phase(step)
        }
        Step::Script(_, Told::Enlist | Told::Deploy { .. }) => reached > Phase::Script,
        _ => false,
    }
}

/// In the order in which they began.
pub(super) fn split(entries: &[Entry]) -> Vec<Boot<'_>> {
    let mut boots: Vec<Boot<'_>> = Vec::new();
    for entry in entries {
        let phase = phase(&entry.step);
        // Firmware stays on one NIC, but a kernel may use any.
        let any_nic = phase == Phase::Idle || phase >= Phase::Image;
        let mut earlier = boots.iter_mut().rev();
        let open =
            earlier.find(|boot| boot.mac == entry.mac || (any_nic && boot.phase >= Phase::Script));
        match open.filter(|boot| !starts_over(&entry.step, boot.phase)) {
            Some(boot) => {
                boot.phase = boot.phase.max(phase);
                boot.entries.push(entry);
            }
            None => boots.push(Boot {
                mac: entry.mac,
                phase,
                entries: vec![entry],
            }),
        }
    }
    boots
}

/// Of each NIC's last boot in the firmware's latest round, the one that tells most.
pub(super) fn latest<'b, 'a>(boots: &'b [Boot<'a>]) -> Option<&'b Boot<'a>> {
    let newest = boots.iter().rfind(|boot| boot.phase > Phase::Idle);
    let newest = newest.or(boots.last())?.started();
    let candidates = boots.iter().enumerate().filter(|(place, boot)| {
        boots[place + 1..].iter().all(|later| later.mac != boot.mac)
            && newest.since(boot.progressed()) <= ONE_ROUND
    });
    // Between NICs that both fetched something, the later one is what runs now.
    let rank = |(_, boot): &(usize, &Boot<'_>)| match boot.has_fetched() {
        true => (Phase::Contact, true),
        false => (boot.phase, boot.was_answered()),
    };
    candidates.max_by_key(rank).map(|(_, boot)| boot)
}

impl<'a> Boot<'a> {
    pub(super) fn started(&self) -> Time {
        self.entries[0].first
    }

    pub(super) fn last(&self) -> &'a Entry {
        self.entries[self.entries.len() - 1]
    }

    /// The entries of one phase, the latest first.
    pub(super) fn of(&self, wanted: Phase) -> impl Iterator<Item = &'a Entry> {
        let entries = self.entries.iter().rev().copied();
        entries.filter(move |entry| phase(&entry.step) == wanted)
    }

    /// The latest entry of its furthest phase.
    pub(crate) fn furthest(&self) -> &'a Entry {
        self.of(self.phase).next().unwrap_or(self.last())
    }

    /// Its DHCP exchanges, the latest first.
    pub(super) fn dhcp(&self) -> impl Iterator<Item = (&'a Entry, &'a Report)> {
        let entries = self.entries.iter().rev();
        entries.filter_map(|entry| match &entry.step {
            Step::Dhcp(report) => Some((*entry, &**report)),
            _ => None,
        })
    }

    /// Its last script. One that was refused yields to one that was given, since
    /// anybody can ask. Firmware that was refused a loader has no dialect.
    pub(super) fn script(&self) -> Option<(&'a Entry, Option<Dialect>, &'a Told)> {
        let scripts = self.entries.iter().filter_map(|entry| match &entry.step {
            Step::Script(dialect, told) => Some((*entry, Some(*dialect), told)),
            Step::NoLoader(told) => Some((*entry, None, told)),
            _ => None,
        });
        scripts.max_by_key(|(_, _, told)| matches!(told, Told::Enlist | Told::Deploy { .. }))
    }

    pub(super) fn told(&self) -> Option<&'a Told> {
        self.script().map(|(_, _, told)| told)
    }

    /// The entry of the firmware's boot order that it came from.
    pub(crate) fn way_in(&self) -> (Mac, Option<ClientKind>) {
        (self.mac, self.dhcp().last().map(|(_, report)| report.kind))
    }

    fn progressed(&self) -> Time {
        self.furthest().last
    }

    fn has_fetched(&self) -> bool {
        self.phase >= Phase::Script || self.of(Phase::Loader).next().is_some()
    }

    fn was_answered(&self) -> bool {
        self.dhcp().any(|(_, report)| {
            matches!(
                report.outcome,
                Outcome::Acked { .. } | Outcome::ProxyAcked { .. }
            )
        })
    }
}
