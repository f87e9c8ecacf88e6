//! A tired operator: lines that are swapped, missing or repeated, variables that are
//! empty, commands that are sent twice, and disks and NICs that move.

use super::{
    checks::Checked,
    machines::Drive,
    world::{MACHINES, World},
};
use rackd_model::{Declaration, Erase, Id, Label, NodeSpec};
use rackd_protocol::api::{Apply, Declare, DeclaredNode, Release, SetNodes};
use rackd_region::AtRegion;
use rand::RngExt;
use std::mem::swap;

impl World {
    pub(crate) fn slip(&mut self, machine: usize) -> Checked {
        if self.region.is_none() {
            return Ok(());
        }
        self.count("slips");
        let command = match self.rng.random_range(0..6) {
            0 => match self.last_command.clone() {
                Some((machine, again)) => return self.tell_region(machine, again),
                None => return Ok(()),
            },
            1 => self.with_empty_variable(),
            2 | 3 => {
                let lines = self.lines_with_a_slip().into_iter();
                AtRegion::Declare(Declare {
                    nodes: lines
                        .map(|(name, spec)| DeclaredNode::new(Some(name), spec))
                        .collect(),
                    dry_run: false,
                    if_version: Default::default(),
                })
            }
            _ => AtRegion::Apply(Box::new(Apply {
                declaration: Declaration {
                    site: self.site.clone(),
                    nodes: self.lines_with_a_slip().into_iter().collect(),
                },
                prune: self.one_in(2),
                take_over: false,
                if_revision: None,
            })),
        };
        self.tell_region(machine, command)
    }

    fn with_empty_variable(&mut self) -> AtRegion {
        let nodes = vec![String::new(); self.rng.random_range(0..2)];
        match self.one_in(2) {
            true => AtRegion::Set(SetNodes {
                nodes,
                protected: Some(false),
                ..SetNodes::default()
            }),
            false => AtRegion::Release(Release {
                nodes,
                erase: Some(Erase::Quick),
                ..Release::default()
            }),
        }
    }

    /// Two nodes as they stand, and then spoilt. No line says `protected = false`.
    fn lines_with_a_slip(&mut self) -> Vec<(Label, NodeSpec)> {
        let first = self.rng.random_range(0..MACHINES);
        let nodes =
            [first, (first + 1) % MACHINES].map(|it| self.region().node(self.machines[it].mac));
        let [Some(mut one), Some(mut other)] = nodes else {
            return Vec::new();
        };
        match self.rng.random_range(0..7) {
            0 => swap(&mut one.spec.mac, &mut other.spec.mac),
            1 => swap(&mut one.spec.ip, &mut other.spec.ip),
            2 => one.spec.mac = other.spec.mac,
            3 => one.spec.ip = other.spec.ip,
            4 => one.spec = NodeSpec::new(one.spec.mac),
            5 => one.name = "typo".parse().unwrap(),
            _ => one = other.clone(),
        }
        let line = |node: rackd_model::Node| {
            let protected = node.spec.protected.filter(|it| *it);
            (
                node.name,
                NodeSpec {
                    protected,
                    ..node.spec
                },
            )
        };
        vec![line(one), line(other)]
    }

    /// The machines that it concerns are switched off for it.
    pub(crate) fn move_hardware(&mut self, machine: usize) {
        let other = (machine + self.rng.random_range(1..MACHINES)) % MACHINES;
        let (roll, used) = (self.rng.random_range(0..8), self.one_in(2));
        let [one, two] = self.machines.get_disjoint_mut([machine, other]).unwrap();
        let what = match roll {
            0 | 1 => {
                swap(&mut one.drive, &mut two.drive);
                two.working = None;
                if roll == 0 {
                    swap(&mut one.board, &mut two.board);
                }
                format!("swaps its {} with machine {other}", ["NIC", "disk"][roll])
            }
            2 | 3 => {
                one.drive = Drive::new(Id::random().to_string(), used.then(Id::random));
                "gets another disk".to_owned()
            }
            _ => {
                one.drive = Drive::new(one.drive.serial.clone(), Some(Id::random()));
                "is installed by hand".to_owned()
            }
        };
        one.working = None;
        self.say(format!("machine {machine} {what}"));
        self.count("disks changed");
    }
}
