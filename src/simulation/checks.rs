//! What must hold, judged from what machines and operators were told, which
//! neither a rack nor the region can see.

use super::{machines::Drive, world::World};
use rackd_model::{Disk, Id, Node, Time};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Check {
    NoFactLost,
    NoFactTwice,
    NoAddressTwice,
    NoWriteWithoutGrant,
    NoGrantTwice,
    NoWriteInIgnorance,
    NoWriteUnshown,
    ProtectionKept,
    Agreement,
}

pub(crate) struct Violation {
    pub check: Check,
    detail: String,
}

pub(crate) type Checked<T = ()> = Result<T, Violation>;

impl Check {
    pub(crate) fn fail<T>(self, detail: String) -> Checked<T> {
        Err(Violation {
            check: self,
            detail,
        })
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken: {}", self.check, self.detail)
    }
}

/// A rack's index, and a fact's number. Numbers follow the clock, so those of a
/// rebuilt rack are new too.
pub(crate) type Numbered = (usize, u64);

#[derive(Default)]
pub(crate) struct Book {
    pub acknowledged: BTreeSet<Numbered>,
    /// In the region's present history.
    pub applied: BTreeSet<Numbered>,
    /// Applied in a history that a restore has thrown away.
    pub disowned: BTreeSet<Numbered>,
    pub grants: BTreeMap<Id, Granted>,
    pub writes: Vec<Write>,
}

pub(crate) struct Granted {
    pub machine: usize,
    pub rack: usize,
    /// For a grant of the region's, the facts that it had applied by then.
    pub knew: Option<BTreeSet<Numbered>>,
    /// The revision at which the region took it back.
    pub withdrawn: Option<u64>,
    /// An operator has been told that it is taken back.
    pub revoked: bool,
    pub spent: bool,
    /// The disk that its operator was shown, if the machine had been seen.
    pub shown: Option<Disk>,
    pub overwrite: bool,
}

pub(crate) struct Write {
    pub machine: usize,
    pub grant: Id,
    /// The fact that tells of it.
    pub fact: Numbered,
    /// That fact went with a disk or a restore, so nobody can know.
    pub forgotten: bool,
}

impl Book {
    pub(crate) fn note_applied(&mut self, fact: Numbered) -> Checked {
        let later = self.applied.range(fact..(fact.0 + 1, 0)).next();
        if let Some(later) = later {
            return Check::NoFactTwice.fail(format!("{fact:?} was applied after {later:?}"));
        }
        self.applied.insert(fact);
        Ok(())
    }

    pub(crate) fn spent(&self) -> usize {
        self.grants.values().filter(|it| it.spent).count()
    }

    /// The agent may write what is blank, what was shown, and its own job's remains.
    pub(crate) fn check_shown(&self, grant: Id, drive: &Drive) -> Checked {
        let (Some(granted), found) = (self.grants.get(&grant), drive.report()) else {
            return Ok(());
        };
        let allowed = match &granted.shown {
            _ if found.blank || drive.written_under == Some(grant) => true,
            None => granted.overwrite,
            // Nobody can be shown what an installer has left.
            Some(shown) if shown.installer_ran => shown.serial == found.serial,
            Some(shown) => (&shown.serial, shown.fingerprint) == (&found.serial, found.fingerprint),
        };
        match allowed {
            true => Ok(()),
            false => Check::NoWriteUnshown.fail(format!("{grant} wrote {found:?}")),
        }
    }

    /// A machine has been handed a job or an installer.
    pub(crate) fn note_write(
        &mut self,
        machine: usize,
        grant: Option<Id>,
        fact: Numbered,
    ) -> Checked {
        let known = grant.and_then(|id| Some((id, self.grants.get(&id)?)));
        let fits = |(_, it): &(Id, &Granted)| (it.machine, it.rack) == (machine, fact.0);
        let Some((grant, granted)) = known.filter(fits).filter(|(_, it)| !it.revoked) else {
            let detail = format!("machine {machine} was written under {grant:?}");
            return Check::NoWriteWithoutGrant.fail(detail);
        };
        if granted.spent {
            return Check::NoGrantTwice.fail(format!("{grant} was spent before"));
        }
        // Two racks that cannot hear each other cannot hold each other back.
        let earlier = self.writes.iter().filter(|it| {
            (it.machine, it.fact.0) == (machine, fact.0) && it.grant != grant && !it.forgotten
        });
        if let Some(knew) = &granted.knew {
            let (known, unknown): (Vec<_>, Vec<_>) =
                earlier.partition(|it| knew.contains(&it.fact));
            if let Some(write) =
                (unknown.iter()).find(|it| known.iter().all(|k| k.grant != it.grant))
            {
                let detail = format!("{grant} overwrote {}, unheard of", write.grant);
                return Check::NoWriteInIgnorance.fail(detail);
            }
        }
        self.writes.push(Write {
            machine,
            grant,
            fact,
            forgotten: false,
        });
        Ok(())
    }
}

impl World {
    pub(crate) fn check_addresses(&self) -> Checked {
        let mut holders = BTreeMap::new();
        for (number, machine) in self.machines.iter().enumerate() {
            let lease = machine.lease.filter(|lease| lease.until > Time::now());
            if let Some(other) = lease.and_then(|lease| holders.insert(lease.ip, number)) {
                return Check::NoAddressTwice.fail(format!("machines {other} and {number}"));
            }
        }
        for rack in self.racks.iter().filter_map(|it| it.process.as_ref()) {
            let mut reserved = BTreeSet::new();
            let mut ips = rack.nodes().into_iter().filter_map(|it| it.reserved_ip());
            if let Some(ip) = ips.find(|ip| !reserved.insert(*ip)) {
                return Check::NoAddressTwice.fail(format!("two nodes have {ip}"));
            }
        }
        Ok(())
    }

    /// Once everything is mended and quiet.
    pub(crate) fn check_end(&self) -> Checked {
        let book = &self.book;
        let mut lost = book.acknowledged.difference(&book.applied);
        if let Some(fact) = lost.find(|fact| !book.disowned.contains(fact)) {
            return Check::NoFactLost.fail(format!("{fact:?} was never applied"));
        }
        for rack in &self.racks {
            let process = rack.process.as_ref().unwrap();
            let mut replica = self.region().replica(&rack.name).nodes;
            replica.sort_by_key(|node| node.id);
            let held: Vec<Node> = process.nodes().iter().map(|it| Node::clone(it)).collect();
            if held != replica || process.backlog() != 0 {
                let only = |these: &[Node], those: &[Node]| {
                    let differing = these.iter().filter(|node| !those.contains(node));
                    serde_json::to_string(&Vec::from_iter(differing)).unwrap()
                };
                let (name, ours, theirs) =
                    (&rack.name, only(&held, &replica), only(&replica, &held));
                return Check::Agreement.fail(format!("{name} has {ours}, the region {theirs}"));
            }
            if !process.finds_every_node() {
                return Check::Agreement.fail(format!("{}'s indexes are wrong", rack.name));
            }
        }
        Ok(())
    }
}
