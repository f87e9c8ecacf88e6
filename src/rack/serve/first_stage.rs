//! Gives a machine an initrd with only its boot NIC's driver, where that NIC is known and the
//! enlist image has one for it. Any other machine gets all drivers at once.

use super::{BootService, script::Asking};
use crate::activity::BootFlag;
use rackd_model::{Blob, BootPath, Dialect, Digest, Image, Name, Node, Payload, View};

/// iPXE's number for PCI, with which a NIC's bus id begins.
const PCI: &str = "01";

impl BootService {
    /// What stands in for the first initrd of `image` in this machine's script.
    pub(super) fn first_stage(
        &self,
        image: &Image,
        asking: Asking,
        node: Option<&Node>,
    ) -> Option<BootPath> {
        let (mac, all) = (asking.mac, all_drivers(image)?);
        if asking.size_only {
            return None;
        }
        // Its last one never led to a report, perhaps for lack of a driver.
        if self.activity.take(mac, BootFlag::InFirstStage) {
            self.activity.set(mac, BootFlag::NeedsAllDrivers);
        }
        if self.activity.has(mac, BootFlag::NeedsAllDrivers) {
            return None;
        }
        let path = match asking.dialect {
            Dialect::Ipxe => BootPath::FirstStage {
                instead_of: all.sha256,
                nic: "${nic}".to_owned(),
            },
            // GRUB cannot tell which NIC it has, but the machine may have enlisted before.
            Dialect::Grub => {
                let nics = &node?.inventory.as_ref()?.nics;
                let nic = nics.iter().find(|it| it.mac == mac && !it.usb)?;
                let name = format!("first-{}", nic.driver.as_ref()?.replace('_', "-"));
                BootPath::Public {
                    sha256: image.files.get(name.as_str())?.sha256,
                    part: Name::fixed("initrd0"),
                }
            }
        };
        self.activity.set(mac, BootFlag::InFirstStage);
        Some(path)
    }

    /// The file of a [`BootPath::FirstStage`].
    pub(super) fn first_stage_for(&self, view: &View, all: Digest, nic: &str) -> Option<Blob> {
        let images = view.images.values().chain(view.replaced.values());
        let whole = images.filter(|it| it.is_basic() && self.cache.lacking(it.blobs()).is_none());
        let mut staged = whole.filter_map(|it| Some((it, all_drivers(it)?)));
        let (image, all) = staged.find(|(_, blob)| blob.sha256 == all)?;
        let small = || {
            let table = self.cached(*image.files.get(Image::FIRST_STAGES)?).ok()?;
            let id = nic.strip_prefix(PCI)?;
            let mut lines = str::from_utf8(&table).ok()?.lines();
            let name = lines.find_map(|line| line.strip_prefix(id)?.strip_prefix(' '))?;
            image.files.get(name).copied()
        };
        Some(small().unwrap_or(all))
    }
}

/// `None` for an image that has no first stages.
fn all_drivers(image: &Image) -> Option<Blob> {
    match &image.payload {
        Payload::Kernel { initrds, .. } if image.files.contains_key(Image::FIRST_STAGES) => {
            initrds.first().copied()
        }
        _ => None,
    }
}
