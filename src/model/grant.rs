//! Permission to write to a machine's disks, once.
//!
//! Only an operator's command makes a grant, and [`Grant::permit`] is the only
//! way from a grant to a write.

use super::{
    Disk, DiskChoiceError, DiskGuard, DiskHints, DiskId, Erase, Id, Layout, LayoutError, Name,
    Node, Time, disk::list,
};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Power may fail twice in the middle; a third time is a fault to look at.
pub const ATTEMPTS: usize = 3;
/// Covers a night in which the machine or its rack was off. A profile with a
/// longer timeout gets that instead.
pub(super) const LIFE: Duration = Duration::from_secs(86_400);
const LAST_SEEN: &str = ", when last seen";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub id: Id,
    pub rack: Name,
    pub expires: Time,
    pub task: Task,
    pub covers: Covers,
    pub attempts: Vec<Id>,
    /// The agent has reported the disks since the grant was made.
    pub inspected: bool,
    /// The installer is Talos, and the agent must first erase any old one. The
    /// first inventory that shows none ends this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub must_erase: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// The agent writes an image to one disk.
    Install(DiskHints),
    /// The agent lays out several disks, by the layout as it was then.
    Layout(Name, Box<Layout>),
    /// A vendor's installer is served, and may write wherever it likes.
    Installer,
    Erase(Erase),
    /// The steps of an inspection may write to the disks.
    Steps,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Covers {
    Disks(Vec<DiskId>),
    /// The machine was never seen, so its MAC may be a mistake.
    Blank,
    /// The operator said `--overwrite`, and no disk was known.
    Any,
}

/// Why a grant permits no write.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GrantError {
    #[error("the grant to write is for rack {granted}, and the machine is on rack {found}")]
    WrongRack { granted: Name, found: Name },
    #[error("the grant to write expired at {0}")]
    Expired(Time),
    #[error(
        "it was started {ATTEMPTS} times and never finished; the machine keeps losing power or restarting"
    )]
    TooManyAttempts,
    #[error("{} is gone or has changed since it was shown; the machine has {}", .0, list(.1))]
    DiskChanged(Box<DiskId>, Vec<Disk>),
    #[error("the agent has not looked at the disks")]
    NotInspected,
    #[error(
        "the agent found no fixed disk, so it cannot tell what the installer would destroy; \
         if this is the right machine, deploy it with --overwrite"
    )]
    NoFixedDisk,
    #[error(transparent)]
    Hints(#[from] DiskChoiceError),
    #[error(transparent)]
    Layout(#[from] LayoutError),
    #[error("the grant to erase names no disk")]
    NothingToErase,
    #[error(
        "{0} is not blank, and was not known when the deployment was ordered; \
         if this is the right machine, deploy it again with --overwrite"
    )]
    NotBlank(Box<Disk>),
}

impl Grant {
    pub fn new(rack: Name, now: Time, timeout: Duration, task: Task, covers: Covers) -> Self {
        let expires = now + LIFE.max(timeout);
        Self {
            id: Id::random(),
            rack,
            expires,
            task,
            covers,
            attempts: Vec::new(),
            inspected: false,
            must_erase: false,
        }
    }

    /// An installer cannot be held to a disk, so the agent must look first.
    pub fn needs_inspection(&self) -> bool {
        let matters = self.covers != Covers::Any || self.must_erase;
        self.task == Task::Installer && matters && !self.inspected
    }

    /// Whether the next step is the agent's, and not an installer's.
    pub fn needs_agent(&self) -> bool {
        self.task != Task::Installer || self.needs_inspection() || self.must_erase
    }

    /// Whether no look at the disks stands between it and the next write. Such a
    /// grant cannot tell that it has been used before.
    pub fn is_blind(&self) -> bool {
        self.inspected
            || match &self.covers {
                // An installer that keeps the partitions may leave the first MiB as it was.
                Covers::Disks(ids) if self.task == Task::Installer => {
                    !ids.iter().all(DiskId::was_blank)
                }
                Covers::Disks(ids) => ids.iter().any(DiskId::is_blind),
                Covers::Blank => false,
                Covers::Any => true,
            }
    }

    /// Whether the last attempt wrote the whole image, and only its report was lost.
    pub fn is_done(&self, disks: &[Disk]) -> bool {
        let (Task::Install(_) | Task::Layout(..), Covers::Disks(ids)) = (&self.task, &self.covers)
        else {
            return false;
        };
        let written = ids.first().and_then(|id| id.locate(disks));
        let stamp = written.filter(|disk| disk.bootable).and_then(|it| it.stamp);
        stamp.is_some() && stamp.as_ref() == self.attempts.last()
    }

    /// From its first attempt on, it covers these disks and no others.
    pub(super) fn attempt(&mut self, attempt: Id, disks: &[DiskId]) {
        self.attempts.push(attempt);
        if self.task != Task::Installer {
            self.covers = Covers::Disks(disks.to_vec());
        }
    }

    /// The disks that `attempt` may write, out of those that the machine has
    /// now, or why it may write none. `needed` is the size of the image.
    pub fn permit<'a>(
        &self,
        rack: &Name,
        now: Time,
        attempt: Id,
        disks: &'a [Disk],
        needed: u64,
        guard: &DiskGuard,
    ) -> Result<Vec<&'a Disk>, GrantError> {
        let chosen = self.covered(rack, now, attempt, disks, needed, guard)?;
        // The site may have come to keep a disk since the grant was made. A volume that
        // an unfinished attempt made is not yet one to preserve.
        let guard = self.guard(guard);
        let kept = |disk: &&Disk| match guard.keeps(disk)? {
            super::Kept::Preserved { .. } if self.has_stamped(disk) => None,
            why => Some(DiskChoiceError::Kept(Disk::clone(disk).into(), why)),
        };
        let installs = matches!(self.task, Task::Install(_) | Task::Layout(..));
        let old_root = (disks.iter()).find(|it| installs && it.is_root_beside(&chosen));
        let old_root = old_root.map(|it| DiskChoiceError::OldRoot(it.clone().into()));
        match chosen.iter().find_map(kept).or(old_root) {
            None => Ok(chosen),
            Some(why) => Err(why.into()),
        }
    }

    fn covered<'a>(
        &self,
        rack: &Name,
        now: Time,
        attempt: Id,
        disks: &'a [Disk],
        needed: u64,
        guard: &DiskGuard,
    ) -> Result<Vec<&'a Disk>, GrantError> {
        if *rack != self.rack {
            let (granted, found) = (self.rack.clone(), rack.clone());
            return Err(GrantError::WrongRack { granted, found });
        }
        if now >= self.expires {
            return Err(GrantError::Expired(self.expires));
        }
        if self.attempts.last() != Some(&attempt)
            && (self.attempts.len() >= ATTEMPTS || self.attempts.contains(&attempt))
        {
            return Err(GrantError::TooManyAttempts);
        }
        let find = |id: &DiskId| {
            let is_own = |it: &&Disk| it.is_left_by(&self.attempts) || self.has_stamped(it);
            let own = || id.locate(disks).filter(is_own);
            id.find(disks).or_else(own)
        };
        let named = |ids: &[DiskId]| -> Result<Vec<&'a Disk>, GrantError> {
            let changed = |id: &DiskId| GrantError::DiskChanged(id.clone().into(), disks.to_vec());
            ids.iter()
                .map(|id| find(id).ok_or_else(|| changed(id)))
                .collect()
        };
        let chosen = match (&self.task, &self.covers) {
            (Task::Installer, covers) if *covers != Covers::Any && !self.inspected => {
                return Err(GrantError::NotInspected);
            }
            (Task::Installer, covers) => {
                if let Covers::Disks(ids) = covers {
                    named(ids)?;
                }
                let fixed: Vec<&Disk> = disks.iter().filter(|disk| !disk.removable).collect();
                if fixed.is_empty() && *covers != Covers::Any {
                    return Err(GrantError::NoFixedDisk);
                }
                fixed
            }
            (_, Covers::Disks(ids)) => return named(ids),
            (Task::Install(hints), _) => vec![hints.choose(disks, needed, guard)?],
            (Task::Layout(..), _) => {
                let shares = self.shares(&[], disks, needed, guard)?.into_iter();
                let written = shares.filter(|it| it.existing.is_none());
                written.flat_map(|it| it.disks).collect()
            }
            (Task::Erase(_) | Task::Steps, _) => return Err(GrantError::NothingToErase),
        };
        let covered = |disk: &Disk| match &self.covers {
            Covers::Disks(ids) => disk.blank || ids.iter().any(|id| find(id) == Some(disk)),
            Covers::Blank => disk.blank,
            Covers::Any => true,
        };
        match chosen.iter().find(|disk| !covered(disk)) {
            None => Ok(chosen),
            Some(disk) => Err(GrantError::NotBlank(Disk::clone(disk).into())),
        }
    }
}

impl Node {
    /// What its grant may erase, one line for each disk.
    pub fn destroys(&self) -> Vec<String> {
        let Some(grant) = &self.grant else {
            return Vec::new();
        };
        let which = match grant.task {
            Task::Installer => "every disk",
            Task::Layout(..) => "each disk that the layout chooses",
            _ => "the disk that fits the hints",
        };
        let line = |id: &DiskId| {
            let fate = match (&grant.task, id.becomes()) {
                (Task::Layout(_, layout), Some(it)) => format!(", for {}", layout.describe(it)),
                (Task::Layout(..), None) => format!(", {}", Layout::CLEARED),
                _ => String::new(),
            };
            match (id.locate(self.disks()), self.enlisted) {
                (Some(disk), Some(seen)) => format!("{disk}{fate}{LAST_SEEN} at {seen}"),
                (Some(disk), None) => format!("{disk}{fate}"),
                (None, _) => format!("{id}{fate}"),
            }
        };
        match &grant.covers {
            Covers::Disks(ids) => ids.iter().map(line).collect(),
            Covers::Blank => vec![format!("{which}, and only if blank")],
            Covers::Any => vec![format!("{which}, whatever it holds")],
        }
    }

    /// Whether [`Self::destroys`] is as it was `shown`. The times do not count, since a
    /// machine that restarts reports the same disks again.
    pub fn destroys_as(&self, shown: &[String]) -> bool {
        fn disks(lines: &[String]) -> impl Iterator<Item = &str> {
            (lines.iter()).map(|line| line.rsplit_once(LAST_SEEN).map_or(&**line, |it| it.0))
        }
        disks(&self.destroys()).eq(disks(shown))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Label, Mac, NodeSpec, Origin, Refusal, Site, State};

    fn disk(serial: &str) -> Disk {
        Disk {
            serial: Some(serial.to_owned()),
            ..Disk::default()
        }
    }

    fn grant(task: Task, covers: Covers) -> Grant {
        Grant::new(Name::fixed("dc0"), Time(0), LIFE, task, covers)
    }

    fn erase(disks: &[Disk]) -> Grant {
        let named = Covers::Disks(vec![DiskId::of(&disks[0], disks)]);
        grant(Task::Erase(Erase::Quick), named)
    }

    #[test]
    fn a_grant_says_why_it_permits_no_write() {
        use GrantError::*;
        let disks = [disk("S45NNA0M")];
        let refusal = |grant: Grant, rack, now| {
            let (rack, guard) = (Name::fixed(rack), DiskGuard::default());
            let permitted = grant.permit(&rack, now, Id::random(), &disks, 0, &guard);
            permitted.unwrap_err()
        };
        let here = |grant| refusal(grant, "dc0", Time(0));
        assert!(matches!(
            refusal(erase(&disks), "dc1", Time(0)),
            WrongRack { .. }
        ));
        assert!(matches!(
            refusal(erase(&disks), "dc0", Time(0) + LIFE),
            Expired(_)
        ));
        assert!(matches!(here(erase(&[disk("S45NNA1M")])), DiskChanged(..)));
        assert_eq!(here(grant(Task::Installer, Covers::Blank)), NotInspected);
        let unseen = grant(Task::Install(DiskHints::default()), Covers::Blank);
        assert!(matches!(here(unseen), NotBlank(_)));
    }

    #[test]
    fn what_was_shown_holds_while_the_same_disks_are_reported() {
        let (spec, site) = (NodeSpec::new(Mac([2, 0, 0, 0, 0, 1])), Site::default());
        let name = Label::for_mac(spec.mac);
        let mut node = Node::declared(Id::random(), name.clone(), spec, Origin::File, &site);
        let report = |node: &mut Node, disk: Disk, at| {
            let inventory = crate::Inventory {
                arch: crate::Arch::Amd64,
                firmware: crate::Firmware::Uefi,
                secure_boot: false,
                sbat_level: Default::default(),
                cpu: Default::default(),
                memory_bytes: 0,
                disks: vec![disk],
                nics: Vec::new(),
                system: Default::default(),
                tpm: None,
                memory_modules: Vec::new(),
                pci: Vec::new(),
                bios: None,
                bmc: None,
            };
            (node.inventory, node.enlisted) = (Some(inventory.into()), Some(at));
        };
        report(&mut node, disk("S45NNA0M"), Time(0));
        node.release(Some(erase(node.disks()))).unwrap();
        assert_eq!(node.adopt(), Err(Refusal::Busy(name, State::Releasing)));
        let shown = node.destroys();
        assert!(shown[0].ends_with(&format!("when last seen at {}", Time(0))));
        report(&mut node, disk("S45NNA0M"), Time(60_000));
        assert!(node.destroys() != shown && node.destroys_as(&shown));
        report(&mut node, disk("S45NNA1M"), Time(60_000));
        assert!(!node.destroys_as(&shown));
    }
}
