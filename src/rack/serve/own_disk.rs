//! Keeps shim from a machine that is only going to its own disk.
//!
//! shim leaves its revocation level in the machine's NVRAM, which can lock out
//! an older OS, and GRUB cannot hand back to the firmware's boot order. So the
//! firmware's request for a loader fails, and it goes on to its next entry.

use super::{BootService, Visitor};
use crate::{
    activity::BootFlag,
    peer::Writer,
    timeline::{Step, Told},
};
use rackd_boot::{
    next::{self, Reason},
    script::Action,
};
use rackd_model::{BootPath, Dialect, Loader, Mac, Time};
use std::time::Duration;

/// A slow server's self-test.
const RESTART: Duration = Duration::from_secs(15 * 60);

impl BootService {
    /// Why a request for `path` must fail, if it must.
    pub(super) fn withholds(&self, visitor: &Visitor, path: &BootPath) -> Option<Reason> {
        let is_shim =
            |name: &str| matches!(name.parse(), Ok(Loader::ShimAmd64 | Loader::ShimArm64));
        match path {
            BootPath::OwnDisk => Some(self.disk_reason(visitor).unwrap_or(Reason::Overtaken)),
            // DHCP knows nothing of conflicts, and another server may have named it.
            BootPath::Loader(name) if is_shim(name.as_str()) => self.disk_reason(visitor),
            _ => None,
        }
    }

    fn disk_reason(&self, visitor: &Visitor) -> Option<Reason> {
        let (mac, node) = (visitor.mac?, visitor.node.as_deref());
        if self.take_conflict(mac, node.is_some()) {
            self.activity.begin_disk_boot(mac);
        }
        if self.activity.is_booting_disk(mac) {
            return Some(Reason::Conflict);
        }
        let view = self.ledger.view();
        let (_, subnet) = view.subnet_of(visitor.ip)?;
        let ours = node.is_none_or(|node| matches!(self.peers.writer(&view, node), Writer::Here));
        next::disk_reason(subnet, node).filter(|_| ours)
    }

    /// Whether its last enlistment was a conflict, which the region may have
    /// found only later. Each conflict sends it to its disk once.
    pub(super) fn take_conflict(&self, mac: Mac, is_node: bool) -> bool {
        (self.activity.take(mac, BootFlag::ReturningToDisk) && !is_node)
            | self.activity.take(mac, BootFlag::Rejected)
    }

    /// How a loader that is already running gets to the disk.
    pub(super) fn way_to_disk(&self, mac: Mac, dialect: Dialect) -> Action {
        let since = Time(Time::now().0.saturating_sub(RESTART.as_millis() as u64));
        let saw = |kind: fn(&Step) -> bool| self.timelines.saw(mac, since, kind);
        // A GRUB that comes from another server would restart for ever.
        let in_vain = || {
            saw(|step| matches!(step, Step::Script(Dialect::Grub, Told::LocalDisk(_))))
                && !saw(|step| matches!(step, Step::NoLoader(_)))
        };
        match dialect {
            Dialect::Grub if !in_vain() => Action::RestartToDisk,
            _ => Action::LocalDisk,
        }
    }
}
