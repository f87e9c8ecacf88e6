//! Which of a node's disks rackd installed it on. Only that one, and a blank one,
//! may be written without being asked for by name.

use super::{Disk, DiskId, Inventory, Node};
use itertools::Itertools;
use std::sync::Arc;

impl Node {
    /// As last reported.
    pub fn disks(&self) -> &[Disk] {
        self.inventory.as_ref().map_or(&[], |it| &it.disks)
    }

    /// Writing changed the disk, so it is named anew from the agent's last report.
    pub(super) fn note_image_on(&mut self, id: &DiskId) {
        let disks = self.disks();
        self.system_disk = id.locate(disks).map(|disk| DiskId::of(disk, disks));
    }

    /// An installer reports no disks, so what they hold is not known any more.
    pub(super) fn note_installer(&mut self) {
        let Some(inventory) = &mut self.inventory else {
            return;
        };
        let disks = &mut Arc::make_mut(inventory).disks;
        for disk in disks.iter_mut().filter(|disk| !disk.removable) {
            (disk.installer_ran, disk.blank) = (true, false);
        }
        self.system_disk = only(disks.iter().filter(|disk| disk.installer_ran), disks);
    }

    /// The first report after an installer shows which disk it chose.
    pub(super) fn learn_installer_disk(&mut self, report: &Inventory) {
        let before = self.disks();
        if !before.iter().any(|disk| disk.installer_ran) {
            return;
        }
        let offered = before.iter().filter(|disk| disk.installer_ran);
        let written = offered.filter_map(|was| {
            let now = DiskId::of(was, before).locate(&report.disks)?;
            let chosen = now.fingerprint != was.fingerprint || self.system_disk.is_some();
            (now.bootable && chosen).then_some(now)
        });
        self.system_disk = only(written, &report.disks);
    }
}

fn only<'a>(some: impl Iterator<Item = &'a Disk>, all: &[Disk]) -> Option<DiskId> {
    Some(DiskId::of(some.exactly_one().ok()?, all))
}
