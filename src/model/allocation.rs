//! A node that is set aside for one owner, and the rules that keep others off it.
//!
//! An owner is a name that callers choose. It guards against mistakes and races,
//! and proves nothing. It has no bearing on a node's [`Origin`](super::Origin).

use super::{Digest, Id, Label, Name, Node, State};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocationRecord {
    pub owner: Name,
    pub key: Option<Name>,
    /// Of what was asked for, which a repeat with the same key must match.
    pub request: Digest,
}

/// Why a node is not the caller's to take, deploy or release.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotYours {
    #[error("{0} is allocated to {1}; to act for that owner, add --owner {1}")]
    OwnerUnnamed(Label, Name),
    #[error("{0} is allocated to {1}, not to {2}")]
    OtherOwner(Label, Name, Name),
    #[error("{0} is not allocated to {1}, or to anybody; see `rackctl node allocate`")]
    NoOwner(Label, Name),
    #[error("{0} is not allocated under the key {1}")]
    OtherKey(Label, Name),
    #[error("{0} does not have the deployment {1}")]
    OtherDeployment(Label, Id),
    #[error("{0} is allocated to {1}; release it first")]
    Allocated(Label, Name),
}

impl NotYours {
    /// The caller must name a node's owner if it has one, and none if it has none.
    pub fn check(node: &Label, owner: Option<&Name>, caller: Option<&Name>) -> Result<(), Self> {
        let node = node.clone();
        match (owner.cloned(), caller.cloned()) {
            (Some(owner), None) => Err(Self::OwnerUnnamed(node, owner)),
            (None, Some(caller)) => Err(Self::NoOwner(node, caller)),
            (Some(owner), Some(caller)) if owner != caller => {
                Err(Self::OtherOwner(node, owner, caller))
            }
            _ => Ok(()),
        }
    }
}

/// Why a node cannot be allocated.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Unavailable {
    #[display("allocated to {_0}")]
    Allocated(Name),
    #[display("{_0}")]
    State(State),
    #[display("protected")]
    Protected,
    #[display("in cluster {_0}")]
    Member(Label),
    #[display("waiting for the step {_0}")]
    Untested(Name),
    #[display("in conflict")]
    Conflict,
}

impl Node {
    pub fn allocated_to(&self) -> Option<&Name> {
        self.allocation.as_ref().map(|it| &it.owner)
    }

    pub fn allocation_key(&self) -> Option<&Name> {
        self.allocation.as_ref()?.key.as_ref()
    }

    /// A machine that was never seen may not exist, so it is taken only if it is `named`.
    pub fn unavailable(&self, named: bool) -> Option<Unavailable> {
        if let Some(owner) = self.allocated_to() {
            Some(Unavailable::Allocated(owner.clone()))
        } else if self.state != State::Ready && !(named && self.state == State::Declared) {
            Some(Unavailable::State(self.state))
        } else if self.is_protected() {
            Some(Unavailable::Protected)
        } else if let Some(membership) = &self.membership {
            Some(Unavailable::Member(membership.cluster.clone()))
        } else {
            // Its rack may be installing it.
            (!self.conflicts.is_empty()).then_some(Unavailable::Conflict)
        }
    }

    /// The same for a node that nobody has named, which must have run its steps too.
    pub fn unavailable_in(&self, site: &super::Site) -> Option<Unavailable> {
        let untested = || {
            Some(Unavailable::Untested(
                (*self.due_steps(site)?.1.first()?).clone(),
            ))
        };
        self.unavailable(false).or_else(untested)
    }

    pub fn check_owner(&self, caller: Option<&Name>) -> Result<(), NotYours> {
        NotYours::check(&self.name, self.allocated_to(), caller)
    }

    pub(super) fn check_unallocated(&self) -> Result<(), NotYours> {
        match self.allocated_to() {
            Some(owner) => Err(NotYours::Allocated(self.name.clone(), owner.clone())),
            None => Ok(()),
        }
    }
}
