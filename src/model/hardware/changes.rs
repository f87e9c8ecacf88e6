//! What has changed in a node's hardware. The node keeps the inventory from before the
//! change, so a part that comes back is no change any more.

use crate::{BinaryBytes, Inventory, Node, Time};
use std::{collections::BTreeMap, time::Duration};

/// A part that turns up this soon after a report was only slow to start.
const LATE: Duration = Duration::from_secs(120);
/// A shelf that is unplugged takes a hundred disks along.
const LISTED: usize = 16;

/// To the nearest, since what a kernel can use differs a little from boot to boot.
pub(super) fn gibibytes(bytes: u64) -> u64 {
    bytes.saturating_add(1 << 29) >> 30
}

/// How many there are of each part, by its description.
fn parts(found: &Inventory, (slots, cards): (bool, bool)) -> BTreeMap<String, usize> {
    let fixed = found.disks.iter().filter(|it| !it.removable);
    let disks = fixed.map(|disk| {
        let size = BinaryBytes(disk.size_bytes);
        match disk.own_serial() {
            Some(serial) => format!("the disk {serial} ({size})"),
            None => format!("a disk of {size}"),
        }
    });
    let built_in = found.nics.iter().filter(|it| !it.usb);
    let mut all = Vec::from_iter(disks.chain(built_in.map(|it| format!("the NIC {}", it.mac))));
    for modules in found.memory_modules.iter().filter(|_| slots) {
        let size = BinaryBytes(modules.size_bytes);
        let each = modules.slots.iter();
        all.extend(each.map(|slot| format!("the module of {size} in {slot}")));
    }
    for devices in found.pci.iter().filter(|_| cards) {
        // Addresses shift when another card is added.
        let part = format!("a PCI device ({}, {})", devices.kind, devices.id);
        all.extend(devices.addresses.iter().map(|_| part.clone()));
    }
    let mut counts = BTreeMap::new();
    for part in all {
        *counts.entry(part).or_default() += 1;
    }
    counts
}

/// The values that are known, by what they are of.
fn values(found: &Inventory) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    let mut note = |what: &str, value: Option<String>| {
        all.extend(value.map(|value| (what.to_owned(), value)));
    };
    let (cpu, memory) = (&found.cpu, gibibytes(found.memory_bytes));
    note("its memory", Some(format!("{memory} GiB")));
    note("its processor", Some(cpu.model.clone()));
    note("its count of threads", Some(cpu.threads.to_string()));
    note("its BIOS", found.bios.as_ref().map(ToString::to_string));
    let bmc = found.bmc.as_ref().and_then(|it| it.firmware.clone());
    note("its BMC's firmware", bmc);
    for disk in found.disks.iter().filter(|it| !it.removable) {
        if let Some(serial) = disk.own_serial() {
            let what = format!("the firmware of the disk {serial}");
            note(&what, disk.firmware.clone());
        }
    }
    for nic in found.nics.iter().filter(|it| !it.usb) {
        let mac = nic.mac;
        note(&format!("the firmware of {mac}"), nic.firmware.clone());
        let port = nic.lldp.as_ref().map(ToString::to_string);
        note(&format!("the far end of {mac}"), port);
    }
    all
}

/// What is gone or different, and what is new.
fn compare(before: &Inventory, after: &Inventory) -> (Vec<String>, Vec<String>) {
    // An older agent lists neither.
    let both = |listed: fn(&Inventory) -> bool| listed(before) && listed(after);
    let listed = (
        both(|it| !it.memory_modules.is_empty()),
        both(|it| !it.pci.is_empty()),
    );
    let (had, has) = (parts(before, listed), parts(after, listed));
    let beyond = |more: &BTreeMap<String, usize>, less: &BTreeMap<String, usize>, word: &str| {
        let each = more.iter().filter_map(|(part, count)| {
            match count.saturating_sub(less.get(part).copied().unwrap_or(0)) {
                0 => None,
                1 => Some(format!("{part} is {word}")),
                times => Some(format!("{part} is {word} ({times} of them)")),
            }
        });
        Vec::from_iter(each)
    };
    let now = values(after);
    let differing = values(before).into_iter().filter_map(|(what, was)| {
        let is = now.get(&what).filter(|is| **is != was)?;
        Some(format!("{what} was {was}, and is {is}"))
    });
    let other = differing.chain(beyond(&had, &has, "gone")).collect();
    (other, beyond(&has, &had, "new"))
}

impl Node {
    /// Call it before `report` replaces the inventory.
    pub(crate) fn note_changes(&mut self, report: &Inventory, at: Time) {
        let follows = self.is_accepted() && !self.is_unverified();
        let earlier = self.hardware_before.take();
        let is_late = earlier.is_none() && self.enlisted.is_some_and(|it| at.since(it) < LATE);
        let before = earlier.or_else(|| self.inventory.clone());
        self.hardware_before = before.filter(|_| follows).filter(|before| {
            let (other, new) = compare(before, report);
            !(other.is_empty() && (is_late || new.is_empty()))
        });
    }

    /// A clause for each, until an operator clears them.
    pub fn hardware_changes(&self) -> Vec<String> {
        let (Some(before), Some(after)) = (&self.hardware_before, &self.inventory) else {
            return Vec::new();
        };
        let (mut all, new) = compare(before, after);
        all.extend(new);
        if all.len() > LISTED {
            let more = all.split_off(LISTED - 1).len();
            all.push(format!("{more} more changes"));
        }
        all
    }
}
