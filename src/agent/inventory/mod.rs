//! Reads a machine's hardware from `/sys`, `/proc` and the disks' ends.
//!
//! Every function takes the root of those trees, so that tests can lay out a
//! machine in a folder. Nothing here opens anything for writing.

mod by_path;
mod disks;
pub mod lldp;
mod modules;
mod nics;
mod pci;
pub mod smbios;
mod sysfs;
#[cfg(test)]
mod tests;

pub(crate) use disks::{disk_names, disks_may_be_late};
pub use nics::nics;
pub(crate) use nics::{has_link, index, is_up, nic_names};

use anyhow::{Result, anyhow};
use rackd_model::{Bios, Cpu, Firmware, Inventory, Mac, System, sbat};
use smbios::Smbios;
use std::{collections::BTreeSet, fs, path::Path};
use sysfs::{names, text};

const SECURE_BOOT: &str =
    "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
/// shim's copy of the level in NVRAM, which is there only if shim started this kernel.
const SBAT_LEVEL: &str =
    "sys/firmware/efi/efivars/SbatLevelRT-605dab50-e046-4300-abb6-3dd810dd8b23";

/// `boot` is the MAC of the NIC that the machine booted from.
pub fn take(root: &Path, boot: Mac) -> Result<Inventory> {
    read(root, boot, true)
}

/// Without the disks' health: a question that hangs has the kernel reset the controller.
pub(crate) fn for_job(mac: Mac) -> Result<Inventory> {
    read(Path::new("/"), mac, false)
}

fn read(root: &Path, boot: Mac, with_health: bool) -> Result<Inventory> {
    let table = fs::read(root.join("sys/firmware/dmi/tables/DMI")).unwrap_or_default();
    let smbios = Smbios::parse(&table);
    let identity = |name: &str| text(root.join("sys/class/dmi/id").join(name));
    let level = fs::read(root.join(SBAT_LEVEL)).unwrap_or_default();
    let mut inventory = Inventory {
        arch: std::env::consts::ARCH.parse()?,
        firmware: if root.join("sys/firmware/efi").exists() {
            Firmware::Uefi
        } else {
            Firmware::Bios
        },
        // Four bytes of attributes come before the value.
        secure_boot: fs::read(root.join(SECURE_BOOT)).is_ok_and(|bytes| bytes.get(4) == Some(&1)),
        sbat_level: sbat::parse(level.get(4..).unwrap_or_default()),
        cpu: cpu(root, &smbios),
        // The rack writes down what was proved.
        tpm: None,
        // A table that lists less than the kernel uses is incomplete.
        memory_bytes: usable_memory(root).max(smbios.memory_bytes().unwrap_or(0)),
        memory_modules: smbios.memory_modules(),
        pci: pci::devices(root),
        bios: identity("bios_version").map(|version| {
            let date = identity("bios_date").and_then(|it| iso_date(&it));
            Box::new(Bios { version, date })
        }),
        bmc: None,
        disks: disks::disks(root, with_health),
        nics: nics(root, boot),
        system: System {
            vendor: identity("sys_vendor"),
            product: identity("product_name"),
            serial: identity("product_serial"),
            uuid: identity("product_uuid"),
        },
    };
    super::watch::add_to(&mut inventory);
    inventory.checked().map_err(|limit| anyhow!(limit))
}

/// SMBIOS writes `03/15/2024`.
fn iso_date(text: &str) -> Option<String> {
    let [month, day, year] = <[&str; 3]>::try_from(Vec::from_iter(text.split('/'))).ok()?;
    (year.len() == 4).then(|| format!("{year}-{month:0>2}-{day:0>2}"))
}

fn cpu(root: &Path, smbios: &Smbios) -> Cpu {
    let folder = root.join("sys/devices/system/cpu");
    let topology = |file: &str| -> Vec<String> {
        let read = |cpu: String| text(folder.join(cpu).join("topology").join(file));
        names(&folder).into_iter().filter_map(read).collect()
    };
    let distinct = |values: &[String]| values.iter().collect::<BTreeSet<_>>().len() as u32;
    let siblings = topology("thread_siblings_list");
    Cpu {
        // An arm64 kernel names no model.
        model: field(root, "proc/cpuinfo", "model name")
            .or_else(|| smbios.processor())
            .unwrap_or_else(|| "unknown".to_owned()),
        sockets: distinct(&topology("physical_package_id")),
        cores: distinct(&siblings),
        threads: siblings.len() as u32,
    }
}

fn usable_memory(root: &Path) -> u64 {
    let total = field(root, "proc/meminfo", "MemTotal");
    let kib = total.and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    kib.unwrap_or(0).saturating_mul(1024)
}

/// The first value of `name` in a file of `name: value` lines.
fn field(root: &Path, file: &str, name: &str) -> Option<String> {
    let contents = text(root.join(file))?;
    let mut pairs = contents.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = pairs.find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}
