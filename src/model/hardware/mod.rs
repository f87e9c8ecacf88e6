//! The parts of an inventory that no job depends on, and that tell a sound machine
//! from a faulty or miscabled one. None of them drifts as a temperature would.

mod changes;
mod odd;
#[cfg(test)]
mod tests;

pub use odd::{Oddity, OddityKind, oddities};

use super::{Inventory, Mac, printable, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{fmt, net::Ipv4Addr};

/// Of a version, a part number, a switch's name or a port's.
const TEXT_CHARS: usize = 80;
/// Of a slot's name or a PCI address.
const PLACE_CHARS: usize = 40;
/// Kinds of memory module, and kinds of PCI device.
const KINDS: usize = 64;
/// Memory modules, and PCI devices: a board with 16 sockets has as many slots.
const PLACES: usize = 256;

/// Memory modules that are alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MemoryModules {
    /// Of each one.
    pub size_bytes: u64,
    /// Such as `DDR5`.
    pub kind: Option<String>,
    /// What they run at, in megatransfers a second.
    pub speed_mts: Option<u32>,
    pub vendor: Option<String>,
    pub part: Option<String>,
    /// One for each module.
    pub slots: Vec<String>,
}

word_enum!(PciKind, "a kind of PCI device" {
    Gpu = "gpu",
    /// The console's graphics, such as a BMC's.
    Display = "display",
    Network = "network",
    Storage = "storage",
    Accelerator = "accelerator",
    /// CXL memory.
    Memory = "memory",
});

/// PCI devices that are alike. The board's bridges and helpers are left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PciDevices {
    pub kind: PciKind,
    /// The vendor's number and the device's, like `10de:2330`.
    pub id: String,
    /// Null unless it is a well-known one.
    pub vendor: Option<String>,
    /// One for each device, like `0000:3b:00.0`.
    pub addresses: Vec<String>,
}

/// The board's firmware, BIOS or UEFI.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bios {
    pub version: String,
    /// Like `2024-03-15`.
    pub date: Option<String>,
}

/// What a BMC tells the machine that it is in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bmc {
    /// Null while it has none.
    pub ip: Option<Ipv4Addr>,
    pub mac: Option<Mac>,
    /// It takes its address by DHCP.
    pub dhcp: bool,
    pub firmware: Option<String>,
}

word_enum!(DiskState, "a disk's health" {
    Good = "good",
    /// It has lost data, has bad sectors, or is worn out.
    Warning = "warning",
    /// The drive itself expects to fail.
    Failing = "failing",
});

/// What a drive says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DiskHealth {
    pub state: DiskState,
    /// Null if it is good.
    pub reason: Option<String>,
    /// How much of its rated life an SSD has used. It can pass 100.
    pub used_percent: Option<u8>,
}

/// The far end of a NIC's cable, as LLDP last told it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SwitchPort {
    /// Its name, or else its chassis id.
    pub switch: String,
    pub port: String,
    /// The port's.
    pub description: Option<String>,
    /// That of untagged frames.
    pub vlan: Option<u16>,
}

impl PciDevices {
    /// Such as `NVIDIA 10de:2330`.
    pub fn name(&self) -> String {
        match &self.vendor {
            Some(vendor) => format!("{vendor} {}", self.id),
            None => self.id.clone(),
        }
    }
}

impl fmt::Display for Bios {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.version)?;
        self.date.iter().try_for_each(|it| write!(f, " of {it}"))
    }
}

impl fmt::Display for SwitchPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.switch, self.port)?;
        self.vlan.iter().try_for_each(|it| write!(f, ", VLAN {it}"))
    }
}

/// Keeps the first [`PLACES`] of all the groups' places, and the groups that still have one.
fn bound<T>(groups: &mut Vec<T>, places: fn(&mut T) -> &mut Vec<String>) {
    groups.truncate(KINDS);
    let mut room = PLACES;
    groups.retain_mut(|group| {
        let places = places(group);
        let kept = places.iter().take(room);
        *places = kept.map(|it| printable(it, PLACE_CHARS)).collect();
        room -= places.len();
        !places.is_empty()
    });
    groups.shrink_to_fit();
}

impl Inventory {
    pub fn gpus(&self) -> impl Iterator<Item = &PciDevices> {
        self.pci.iter().filter(|it| it.kind == PciKind::Gpu)
    }

    /// For [`Self::checked`].
    pub(crate) fn bound_parts(&mut self) {
        bound(&mut self.memory_modules, |it| &mut it.slots);
        bound(&mut self.pci, |it| &mut it.addresses);
        let mut texts: Vec<&mut String> = Vec::new();
        for it in &mut self.memory_modules {
            texts.extend(it.kind.iter_mut().chain(&mut it.vendor).chain(&mut it.part));
        }
        for it in &mut self.pci {
            texts.extend(it.vendor.iter_mut().chain([&mut it.id]));
        }
        if let Some(Bios { version, date }) = self.bios.as_deref_mut() {
            texts.extend(date.iter_mut().chain([version]));
        }
        if let Some(bmc) = self.bmc.as_deref_mut() {
            bmc.ip.take_if(|ip| ip.is_unspecified());
            bmc.mac.take_if(|mac| !mac.is_unicast());
            texts.extend(&mut bmc.firmware);
        }
        for disk in &mut self.disks {
            texts.extend(&mut disk.firmware);
            texts.extend(disk.health.iter_mut().flat_map(|it| &mut it.reason));
        }
        for nic in &mut self.nics {
            texts.extend(&mut nic.firmware);
            if let Some(it) = nic.lldp.as_deref_mut() {
                it.vlan.take_if(|vlan| !(1..=4094).contains(&*vlan));
                texts.extend([&mut it.switch, &mut it.port]);
                texts.extend(&mut it.description);
            }
        }
        for text in texts {
            *text = printable(text, TEXT_CHARS);
        }
    }

    /// What it takes to remember, counted in NICs.
    pub(crate) fn weight(&self) -> usize {
        let slots = self.memory_modules.iter().map(|it| it.slots.len());
        let places = slots.chain(self.pci.iter().map(|it| it.addresses.len()));
        let parts: usize = places.map(|count| count + 4).sum();
        self.nics.len() + self.disks.len() + parts / 8
    }

    /// A switch speaks only every 30 s or so, and a boot may be over by then. So what
    /// was `known` of a cable stands until another switch is heard on it. So does a
    /// disk's health, which is not always asked for.
    pub fn keep_unheard(&mut self, known: &Self) {
        for disk in self.disks.iter_mut().filter(|it| it.health.is_none()) {
            let mut same = known
                .disks
                .iter()
                .filter(|it| it.serial.is_some() && it.serial == disk.serial);
            disk.health = same.find_map(|it| it.health.clone());
        }
        for nic in self.nics.iter_mut().filter(|it| it.lldp.is_none()) {
            let same = known.nics.iter().find(|it| it.mac == nic.mac);
            nic.lldp = same.and_then(|it| it.lldp.clone());
        }
    }
}
