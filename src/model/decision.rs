//! What an operator decided at a rack's own socket, and how that meets what the
//! region decided meanwhile. `docs/how-to/outages.md` has the whole table.
//!
//! A conflict never starts a write. It stops whichever grants have not begun,
//! and stays on the node until an operator has answered it.

use super::{
    Deployment, Fact, FactKind, Grant, Id, Label, Name, Node, NodeSpec, Origin, State, printable,
};
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;

/// The latest that a node shows; the events have them all.
const CONFLICTS: usize = 8;
/// Longer than any user's name.
const USER_CHARS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RackDecision {
    Accept {
        from: Naming,
        to: Naming,
        /// The operator knew that it had been rejected.
        rejected: bool,
    },
    Deploy(Box<Order>),
    Abort {
        job: Id,
    },
}

/// What `enlist accept` can give a machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Naming {
    pub name: Label,
    pub role: Option<Name>,
    pub ip: Option<Ipv4Addr>,
}

/// A deployment that was made at a rack, and the node as its operator knew it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub deployment: Deployment,
    pub grant: Option<Grant>,
    pub name: Label,
    pub spec: NodeSpec,
    pub conflicts: Vec<String>,
    /// Whom it was allocated to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Name>,
}

impl Naming {
    pub fn of(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            role: node.spec.role.clone(),
            ip: node.spec.ip,
        }
    }

    pub fn give(&self, node: &mut Node) {
        node.name = self.name.clone();
        (node.spec.role, node.spec.ip) = (self.role.clone(), self.ip);
    }
}

impl std::fmt::Display for Naming {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.name)?;
        if let Some(role) = &self.role {
            write!(f, ", role {role}")?;
        }
        self.ip.map_or(Ok(()), |ip| write!(f, ", at {ip}"))
    }
}

impl Order {
    fn is(&self, job: Id) -> bool {
        self.deployment.id == job || self.grant.as_ref().is_some_and(|grant| grant.id == job)
    }

    /// Whether it redeploys the very system that the node runs.
    fn replaces(&self, node: &Node) -> bool {
        let runs = node.deployment.as_ref().map(|it| it.id);
        node.state == State::Deployed && runs.is_some() && runs == self.deployment.replaces
    }

    /// What its operator did not know about the node, if that matters.
    fn objection(&self, fact: &Fact, node: &Node) -> Option<String> {
        let (then, now) = (&self.spec, &node.spec);
        Some(if !node.is_accepted() {
            format!("the region has it as {}", node.state)
        } else if node.is_protected() {
            "the region has protected it".to_owned()
        } else if let Some((step, _)) = node.steps.failed().next() {
            format!("it has failed the step {step}")
        } else if node.in_service() && !self.replaces(node) {
            let with = (node.deployment.as_ref()).map(|it| format!(" with {}", it.profile_name));
            let with = with.unwrap_or_default();
            format!("the region had it {}{with}", node.state)
        } else if node.allocated_to() != self.owner.as_ref() {
            match node.allocated_to() {
                Some(owner) => format!("the region has allocated it to {owner}"),
                None => "the region has released it".to_owned(),
            }
        } else if node.id != fact.node || node.macs().all(|mac| mac != then.mac) {
            format!("the region has declared it anew, as {}", node.name)
        } else if (&node.name, &now.role, now.ip) != (&self.name, &then.role, then.ip) {
            let was = &self.name;
            format!("it was {was} there, and is {}", Naming::of(node))
        } else if (&now.disk, &now.profile) != (&then.disk, &then.profile) {
            "the region has changed its profile or its disk hints".to_owned()
        } else if now.layout != then.layout {
            "the region has changed its layout".to_owned()
        } else if (node.conflicts.iter()).any(|conflict| !self.conflicts.contains(conflict)) {
            "an earlier conflict is not settled".to_owned()
        } else {
            return None;
        })
    }

    /// Of two racks on a subnet, the one that took the order has the node from now on.
    fn start(self, node: &mut Node, rack: &Name) {
        if self.replaces(node) {
            node.old_ips.extend(node.static_ips());
            node.adopted = false;
        }
        // Where it had begun before the conflict was known, the machine is not that owner's.
        (node.allocation).take_if(|it| Some(&it.owner) != self.owner.as_ref());
        node.rack = Some(rack.clone());
        (node.state, node.cause, node.steps.inspection) = (State::Deploying, None, None);
        let unseen = |grant: &Grant| grant.covers == super::Covers::Blank;
        node.unconfirmed |= self.grant.as_ref().is_some_and(unseen);
        node.deployment = Some(Box::new(self.deployment));
        node.take_grant(self.grant);
    }
}

impl Fact {
    /// Who made the decision, as events name them.
    pub fn operator(&self, rack: &Name) -> Option<String> {
        let FactKind::Decided { user, .. } = &self.what else {
            return None;
        };
        let user = printable(user, USER_CHARS);
        Some(format!("user {user} at rack {rack}"))
    }

    /// Who did what and when, as a conflict begins.
    pub fn deed(&self, rack: &Name) -> String {
        let who = self.operator(rack).unwrap_or(format!("rack {rack}"));
        let what = match &self.what {
            FactKind::Decided { decision, .. } => match decision {
                RackDecision::Accept { to, .. } => format!("accepted it as {to}"),
                RackDecision::Deploy(order) => {
                    format!("deployed it with {}", order.deployment.profile_name)
                }
                RackDecision::Abort { .. } => "aborted it".to_owned(),
            },
            FactKind::Booted { .. } => "booted it".to_owned(),
            FactKind::Spent { .. } => "finished writing to it".to_owned(),
            _ => "began writing to it".to_owned(),
        };
        format!("on {}, {who} {what}", self.at)
    }

    pub(super) fn decide(&self, decision: &RackDecision, node: &mut Node, rack: &Name) {
        let objection = match decision {
            RackDecision::Accept { from, to, rejected } => {
                let waited = !node.is_accepted();
                let objection = accept(node, from, to, *rejected);
                node.accepted_at_rack |= waited && node.is_accepted();
                objection
            }
            // A restored region may have taken it back from the rack before the fact came.
            RackDecision::Deploy(order)
                if node.deployments().any(|it| it.id == order.deployment.id) =>
            {
                None
            }
            RackDecision::Deploy(order) => match order.objection(self, node) {
                Some(objection) => {
                    let stopped = node.stop_for_conflict();
                    node.contested = Some(order.clone());
                    let which = if stopped { "both are" } else { "that is" };
                    Some(format!("{objection}; {which} stopped"))
                }
                None => {
                    node.settle();
                    order.clone().start(node, rack);
                    node.wake = Some(order.deployment.id);
                    None
                }
            },
            RackDecision::Abort { job } if node.job() == Some(*job) => return node.rest(),
            RackDecision::Abort { job } => match node.contested.take_if(|order| order.is(*job)) {
                Some(_) => None,
                None => (node.job()).map(|_| "the region has given it another job".to_owned()),
            },
        };
        if let Some(objection) = objection {
            node.conflict(format!("{}, but {objection}", self.deed(rack)));
        }
    }

    /// Takes account of work that the rack did for an order or a grant that the
    /// node does not have. A disk that was written stays written, whoever was right.
    pub(super) fn catch_up(&self, node: &mut Node, rack: &Name) {
        let replaced = (node.contested.as_ref()).is_some_and(|order| order.replaces(node));
        let idle = node.is_accepted() && (!node.in_service() || replaced);
        let free = idle && !node.is_protected();
        let (job, may_go_on) = match self.what {
            FactKind::Attempted { grant, .. } => (grant, free),
            FactKind::Booted { deployment, .. } => (deployment, free),
            FactKind::Spent { grant, .. } => (grant, idle),
            FactKind::Failed { job, .. } => {
                return drop(node.contested.take_if(|order| order.is(job)));
            }
            _ => return,
        };
        let its_own = |order: &Order| order.grant.as_ref().is_none_or(|it| it.rack == *rack);
        let contested = node
            .contested
            .take_if(|order| order.is(job) && its_own(order));
        let outcome = match (contested, &self.what) {
            (Some(mut order), what) => {
                if let (Some(grant), FactKind::Attempted { attempt, disks, .. }) =
                    (&mut order.grant, what)
                {
                    grant.inspected = true;
                    // Where it goes on, the fact itself notes the attempt.
                    if !may_go_on {
                        grant.attempt(*attempt, disks);
                    }
                }
                if may_go_on {
                    order.start(node, rack);
                    node.wake = None;
                    "of the conflict, so that deployment stands"
                } else {
                    node.contested = Some(order);
                    "of the conflict"
                }
            }
            (None, FactKind::Attempted { .. })
                if node.grant.as_ref().is_none_or(|open| open.id != job) =>
            {
                match node.grant.is_some() && node.stop_for_conflict() {
                    true => "that the grant was taken back; the later grant is void",
                    false => "that the grant was taken back",
                }
            }
            _ => return,
        };
        node.conflict(format!("{} before it heard {outcome}", self.deed(rack)));
    }
}

/// Takes each value that the region has left alone, and tells of the others.
fn accept(node: &mut Node, from: &Naming, to: &Naming, rejected: bool) -> Option<String> {
    fn merge<T: Clone + PartialEq>(now: &mut T, from: &T, to: &T, open: bool) -> bool {
        if open && now == from {
            *now = to.clone();
        }
        from == to || now == to
    }
    if node.state == State::Rejected && !rejected {
        return Some("the region has rejected it".to_owned());
    }
    let open = !node.is_accepted() && node.origin == Origin::Commands;
    let agreed = merge(&mut node.name, &from.name, &to.name, open)
        & merge(&mut node.spec.role, &from.role, &to.role, open)
        & merge(&mut node.spec.ip, &from.ip, &to.ip, open);
    node.accept();
    (!agreed).then(|| format!("the region has made it {}", Naming::of(node)))
}

impl Node {
    pub fn conflict(&mut self, conflict: String) {
        if !self.conflicts.contains(&conflict) {
            let excess = self.conflicts.len().saturating_sub(CONFLICTS - 1);
            self.conflicts.drain(..excess);
            self.conflicts.push(conflict);
        }
    }

    /// An operator has decided anew, with the conflicts there to read.
    pub fn settle(&mut self) {
        (self.conflicts, self.contested) = (Vec::new(), None);
    }

    /// Fails a job that was ordered in ignorance of what a rack did, if it has one.
    pub fn stop_for_conflict(&mut self) -> bool {
        let written = self.deployment.as_ref().is_some_and(|it| it.on_disk);
        let stops = self.job().is_some() && !written;
        if stops {
            self.fail(
                "It was stopped, since a rack had meanwhile begun another job on it. \
                 If its OS is installed, run `rackctl node adopt`.",
            );
        }
        stops
    }
}
