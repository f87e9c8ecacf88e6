//! Leave to write to a machine's disks, once.
//!
//! Only an operator's command makes a grant, and [`Grant::permit`] is the only
//! way from a grant to a write.

use super::{Disk, DiskHints, DiskId, Erase, Id, Name, Time, disk::list};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Power may fail twice in the middle; a third time is a fault to look at.
pub const ATTEMPTS: usize = 3;
/// Covers a night in which the machine or its rack was off. A profile with a
/// longer timeout gets that instead.
pub(super) const LIFE: Duration = Duration::from_secs(86_400);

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
    /// A vendor's installer is served, and may write wherever it likes.
    Installer,
    Erase(Erase),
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
        let (Task::Install(_), Covers::Disks(ids)) = (&self.task, &self.covers) else {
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
    ) -> Result<Vec<&'a Disk>, String> {
        if *rack != self.rack {
            return Err(format!(
                "the grant to write is for rack {}, and the machine is on rack {rack}",
                self.rack
            ));
        }
        if now >= self.expires {
            return Err(format!("the grant to write expired at {}", self.expires));
        }
        if self.attempts.last() != Some(&attempt)
            && (self.attempts.len() >= ATTEMPTS || self.attempts.contains(&attempt))
        {
            return Err(format!(
                "it was started {ATTEMPTS} times and never finished; the machine keeps losing power or restarting"
            ));
        }
        let find = |id: &DiskId| {
            let own = || id.locate(disks).filter(|it| it.is_left_by(&self.attempts));
            id.find(disks).or_else(own)
        };
        let named = |ids: &[DiskId]| -> Result<Vec<&'a Disk>, String> {
            let find = |id: &DiskId| {
                find(id).ok_or_else(|| {
                    format!(
                        "{id} is gone or has changed since it was shown; the machine has {}",
                        list(disks)
                    )
                })
            };
            ids.iter().map(find).collect()
        };
        let chosen = match (&self.task, &self.covers) {
            (Task::Installer, covers) if *covers != Covers::Any && !self.inspected => {
                return Err("the agent has not looked at the disks".to_owned());
            }
            (Task::Installer, covers) => {
                if let Covers::Disks(ids) = covers {
                    named(ids)?;
                }
                let fixed: Vec<&Disk> = disks.iter().filter(|disk| !disk.removable).collect();
                if fixed.is_empty() && *covers != Covers::Any {
                    return Err("the agent found no fixed disk, so it cannot tell what the installer would destroy; if this is the right machine, deploy it with --overwrite".to_owned());
                }
                fixed
            }
            (_, Covers::Disks(ids)) => return named(ids),
            (Task::Install(hints), _) => vec![hints.choose(disks, needed)?],
            (Task::Erase(_), _) => return Err("the grant to erase names no disk".to_owned()),
        };
        let covered = |disk: &Disk| match &self.covers {
            Covers::Disks(ids) => disk.blank || ids.iter().any(|id| find(id) == Some(disk)),
            Covers::Blank => disk.blank,
            Covers::Any => true,
        };
        match chosen.iter().find(|disk| !covered(disk)) {
            None => Ok(chosen),
            Some(disk) => Err(format!(
                "{disk} is not blank, and was not known when the deployment was ordered; if this is the right machine, deploy it again with --overwrite"
            )),
        }
    }

    /// What will be destroyed, one line for each disk, given those last reported.
    pub fn destroys(&self, disks: &[Disk]) -> Vec<String> {
        let which = if self.task == Task::Installer {
            "every disk"
        } else {
            "the disk that fits the hints"
        };
        match &self.covers {
            Covers::Disks(ids) => ids
                .iter()
                .map(|id| {
                    id.locate(disks)
                        .map_or(id.to_string(), |disk| format!("{disk}, when last seen"))
                })
                .collect(),
            Covers::Blank => vec![format!("{which}, and only if blank")],
            Covers::Any => vec![format!("{which}, whatever it holds")],
        }
    }
}
