//! What the agent finds in a machine. Anybody on the network may have written it, so
//! [`Inventory::checked`] stands between the wire and everything else.

use super::{
    Arch, Contents, Digest, Generations, Id, Mac, limits, placeholder::is_placeholder, printable,
    word_enum,
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use std::collections::HashSet;

/// SMBIOS strings and disk models are far shorter in practice.
const TEXT_CHARS: usize = 128;
/// A device has a driver, and at most a few buses with theirs.
const MODULES: usize = 4;

word_enum!(Firmware, "a firmware mode" {
    Bios = "bios",
    Uefi = "uefi",
});

/// The hardware that the agent found. Its text is the machine's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Inventory {
    pub arch: Arch,
    pub firmware: Firmware,
    pub secure_boot: bool,
    /// The least SBAT generation of each component that its shim would start.
    #[serde(default, skip_serializing_if = "Generations::is_empty")]
    pub sbat_level: Generations,
    pub cpu: Cpu,
    /// What is fitted, where SMBIOS tells; otherwise what the kernel can use.
    pub memory_bytes: u64,
    #[serde(deserialize_with = "fitted")]
    pub disks: Vec<Disk>,
    #[serde(deserialize_with = "fitted")]
    pub nics: Vec<Nic>,
    pub system: System,
    /// Absent if it enlisted before rackd asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tpm: Option<super::Tpm>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memory_modules: Vec<super::MemoryModules>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pci: Vec<super::PciDevices>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bios: Option<Box<super::Bios>>,
    /// Absent unless one answered by IPMI from inside the machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bmc: Option<Box<super::Bmc>>,
}

/// A list with no room to spare. A rack keeps every node's inventory, and JSON's lists
/// would each have room for at least four.
fn fitted<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Box::<[T]>::deserialize(from).map(Vec::from)
}

/// A machine's processors, counted over all sockets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cpu {
    pub model: String,
    pub sockets: u32,
    pub cores: u32,
    pub threads: u32,
}

/// One of a machine's disks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Disk {
    /// Such as `/dev/sda`; it may differ in the next boot.
    pub path: String,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub wwn: Option<String>,
    pub size_bytes: u64,
    pub rotational: bool,
    pub removable: bool,
    /// It has an EFI system partition, or boot code and a partition table.
    pub bootable: bool,
    /// It has a partition that Talos would take for its own, such as one named STATE.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub talos: bool,
    /// Its first and last MiB could be read, and hold only zeros.
    #[serde(default)]
    pub blank: bool,
    /// The SHA-256 of its first MiB, where the partition table is; absent if
    /// that could not be read.
    #[serde(default)]
    pub fingerprint: Option<Digest>,
    /// Tells one installation by rackd from every other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<Id>,
    /// A vendor's installer has been started since the agent looked at it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub installer_ran: bool,
    /// Its logical sector size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sector_bytes: Option<u32>,
    /// The kernel modules that drive its controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<String>,
    /// Its name in `/dev/disk/by-path`, which tells where it is plugged in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by_path: Option<String>,
    /// The volumes that a layout made on it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<super::VolumeMark>,
    /// The size of the sectors on its medium.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub physical_sector_bytes: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firmware: Option<String>,
    /// Absent if it does not tell, like most virtual disks and RAID volumes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<Box<super::DiskHealth>>,
}

/// One of a machine's network interfaces.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Nic {
    pub mac: Mac,
    pub name: String,
    pub driver: Option<String>,
    /// The kernel modules that drive it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<String>,
    /// Its PCI address, like `0000:3b:00.0`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pci: Option<String>,
    pub link: bool,
    /// It has no link, but was started too recently for that to mean anything.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub negotiating: bool,
    pub speed_mbps: Option<u32>,
    pub usb: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firmware: Option<String>,
    /// Absent until a switch has been heard on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lldp: Option<Box<super::SwitchPort>>,
}

/// The SMBIOS identity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct System {
    pub vendor: Option<String>,
    pub product: Option<String>,
    pub serial: Option<String>,
    pub uuid: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "an inventory holds at most {} NICs and {} disks",
    limits::NICS,
    limits::DISKS
)]
pub struct TooManyDevices;

impl Inventory {
    /// Bounds the lists, and makes every string short and printable.
    pub fn checked(mut self) -> Result<Self, TooManyDevices> {
        if self.nics.len() > limits::NICS || self.disks.len() > limits::DISKS {
            return Err(TooManyDevices);
        }
        let (system, mut texts) = (&mut self.system, vec![&mut self.cpu.model]);
        texts.extend(system.vendor.iter_mut().chain(&mut system.product));
        texts.extend(system.serial.iter_mut().chain(&mut system.uuid));
        for disk in &mut self.disks {
            disk.installer_ran = false;
            disk.volumes.truncate(super::Layout::VOLUMES + 1);
            texts.push(&mut disk.path);
            texts.extend(&mut disk.by_path);
            disk.modules.truncate(MODULES);
            texts.extend(&mut disk.modules);
            texts.extend((disk.model.iter_mut().chain(&mut disk.serial)).chain(&mut disk.wwn));
        }
        for nic in &mut self.nics {
            texts.push(&mut nic.name);
            texts.extend(nic.driver.iter_mut().chain(&mut nic.pci));
            nic.modules.truncate(MODULES);
            texts.extend(&mut nic.modules);
        }
        for text in texts {
            *text = printable(text, TEXT_CHARS);
        }
        self.bound_parts();
        let level = self.sbat_level.into_iter().take(Contents::LISTED);
        let level = level.map(|(name, least)| (printable(&name, Contents::NAME_CHARS), least));
        self.sbat_level = level.collect();
        Ok(self)
    }

    /// The MACs that identify the machine, `boot` first. USB NICs are left out,
    /// since many BMCs present one with the same address in every server,
    /// unless the machine booted from one and has no other.
    pub fn identity(&self, boot: Mac) -> Vec<Mac> {
        let mut macs: Vec<Mac> = self.built_in_macs().filter(|it| it.is_unicast()).collect();
        macs.sort_by_key(|mac| (*mac != boot, *mac));
        macs.dedup();
        if macs.is_empty() {
            macs.push(boot);
        }
        macs
    }

    /// Whether firmware would find something to start on a fixed disk.
    pub fn has_os(&self) -> bool {
        self.disks
            .iter()
            .any(|disk| disk.bootable && !disk.removable)
    }

    pub fn has_talos(&self) -> bool {
        self.disks.iter().any(|disk| disk.talos)
    }

    /// Whether its board has a TPM, or a serial number or UUID that a neighbour would not know.
    pub(crate) fn has_identity(&self) -> bool {
        let System { serial, uuid, .. } = &self.system;
        self.tpm_key().is_some() || serial.iter().chain(uuid).any(|text| !is_placeholder(text))
    }

    fn built_in_macs(&self) -> impl Iterator<Item = Mac> {
        self.nics.iter().filter(|nic| !nic.usb).map(|nic| nic.mac)
    }

    /// Why `report` cannot come from the machine that this inventory describes.
    /// Disks, memory and cards get swapped, so only the board's identity counts, if it has one.
    /// The sender hears the reason, so it gives away nothing that is known.
    pub(crate) fn contradiction(&self, report: &Self) -> Option<String> {
        if self.arch != report.arch {
            return Some(format!("it is {}, not {}", report.arch, self.arch));
        }
        if !self.has_identity() {
            return self.other_parts(report);
        }
        [
            ("serial number", &self.system.serial, &report.system.serial),
            ("UUID", &self.system.uuid, &report.system.uuid),
        ]
        .into_iter()
        .find_map(|(what, known, told)| {
            let known = known.as_deref().filter(|text| !is_placeholder(text))?;
            let told = told.as_deref().unwrap_or("missing");
            (!known.eq_ignore_ascii_case(told)).then(|| format!("its {what} is {told}"))
        })
    }

    /// A card takes its MAC along to another board, so the other parts must agree.
    fn other_parts(&self, report: &Self) -> Option<String> {
        let macs = |it: &Self| -> HashSet<Mac> { it.built_in_macs().collect() };
        let serials = |it: &Self| -> HashSet<String> {
            let own = it.disks.iter().filter_map(Disk::own_serial);
            own.cloned().collect()
        };
        let (known, told, disks) = (macs(self), macs(report), serials(self));
        let other_nics = !known.is_subset(&told) || (known != told && !disks.is_empty());
        let other = self.system.product != report.system.product
            || (other_nics && disks.is_disjoint(&serials(report)));
        other.then(|| {
            "the board has no serial number, and its model or its NICs and disks differ".to_owned()
        })
    }
}
