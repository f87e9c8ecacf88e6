//! When a machine is only sent on to the OS that it has.

use super::{Inventory, Node, State};
use std::fmt;

/// Why a machine boots its own disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum DiskReason {
    Unknown,
    Rejected,
    /// It has enlisted, has an OS, and nobody has accepted it.
    Unaccepted,
    Deployed,
    /// It has an OS, and has just failed to enlist.
    Conflict,
    /// DHCP sent it there, and the node changed a moment later.
    Overtaken,
}

impl Node {
    /// `None` if rackd has something else for it to boot, or to wait for.
    pub fn disk_reason(&self) -> Option<DiskReason> {
        let has_os = self.inventory.as_deref().is_some_and(Inventory::has_os);
        match (self.state, &self.deployment) {
            (State::Rejected, _) => Some(DiskReason::Rejected),
            (State::New, _) if has_os => Some(DiskReason::Unaccepted),
            (State::Deployed, None) => Some(DiskReason::Deployed),
            (_, Some(deployment)) if deployment.on_disk => Some(DiskReason::Deployed),
            _ => None,
        }
    }
}

impl fmt::Display for DiskReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unknown => "this subnet ignores unknown machines",
            Self::Rejected => "an operator rejected this machine",
            Self::Deployed => "its OS is there",
            Self::Conflict => "it has an OS, and its enlistment was a conflict",
            Self::Unaccepted => "it has an OS and has not been accepted",
            Self::Overtaken => "it got its lease just before the node changed",
        })
    }
}
