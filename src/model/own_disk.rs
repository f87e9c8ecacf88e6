//! When a machine is only sent on to the OS that it has.

use super::{Inventory, Node, State};
use derive_more::Display;

/// Why a machine boots its own disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, serde::Serialize, serde::Deserialize)]
pub enum DiskReason {
    #[display("this subnet ignores unknown machines")]
    Unknown,
    #[display("an operator rejected this machine")]
    Rejected,
    /// It has enlisted, has an OS, and nobody has accepted it.
    #[display("it has an OS and has not been accepted")]
    Unaccepted,
    #[display("its OS is there")]
    Deployed,
    /// It has an OS, and has just failed to enlist.
    #[display("it has an OS, and its enlistment was a conflict")]
    Conflict,
    /// DHCP sent it there, and the node changed a moment later.
    #[display("it got its lease just before the node changed")]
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
