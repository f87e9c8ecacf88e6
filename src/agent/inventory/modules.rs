//! The kernel modules without which a system could not reach a NIC or a disk.

use super::sysfs::{link_name, names};
use std::path::Path;

/// They serve every disk of their kind, whatever its controller.
const UPPER_LAYERS: [&str; 2] = ["sd", "mmcblk"];
/// Buses that hide their devices from a kernel without these drivers.
const CARRIERS: [&str; 3] = ["vmd", "virtio_pci", "virtio_mmio"];

/// The module of the nearest driver at or above `device`, then those of its
/// carriers. A driver that is built into this kernel may name no module.
pub(super) fn of(device: &Path) -> Vec<String> {
    // A namespace with several paths belongs to a subsystem, which links to its controllers.
    let is_controller = |name: &String| {
        let number = name.strip_prefix("nvme");
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let controller = names(device).into_iter().find(is_controller);
    let Ok(device) = device.join(controller.unwrap_or_default()).canonicalize() else {
        return Vec::new();
    };
    let driven = device.ancestors().filter(|device| {
        link_name(device.join("driver")).is_some_and(|it| !UPPER_LAYERS.contains(&it.as_str()))
    });
    let mut modules = driven.map(|device| link_name(device.join("driver/module")));
    let own = modules.next().flatten();
    let carriers = (modules.flatten()).filter(|it| CARRIERS.contains(&it.as_str()));
    own.into_iter()
        .chain(carriers)
        .take(CARRIERS.len())
        .collect()
}
