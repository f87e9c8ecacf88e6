//! The cards and controllers on the PCI bus.

use super::sysfs::{names, text};
use rackd_model::{PciDevices, PciKind};
use std::path::Path;

/// The whole list of names is larger than the drivers that a machine loads.
const VENDORS: [(u32, &str); 22] = [
    (0x1000, "Broadcom"),
    (0x1002, "AMD"),
    (0x1022, "AMD"),
    (0x102b, "Matrox"),
    (0x1077, "QLogic"),
    (0x10de, "NVIDIA"),
    (0x10df, "Emulex"),
    (0x10ec, "Realtek"),
    (0x10ee, "Xilinx"),
    (0x1344, "Micron"),
    (0x1425, "Chelsio"),
    (0x144d, "Samsung"),
    (0x14e4, "Broadcom"),
    (0x15b3, "Mellanox"),
    (0x1924, "Solarflare"),
    (0x1a03, "ASPEED"),
    (0x1af4, "Red Hat"),
    (0x1b36, "Red Hat"),
    (0x1b4b, "Marvell"),
    (0x1e0f, "Kioxia"),
    (0x8086, "Intel"),
    (0x9005, "Adaptec"),
];
/// Other vendors' graphics, in a server, are the BMC's or a hypervisor's.
const GPU_VENDORS: [u32; 3] = [0x1002, 0x10de, 0x8086];

/// By the class and the subclass.
fn kind(class: u32, vendor: u32) -> Option<PciKind> {
    Some(match (class >> 16, (class >> 8) & 0xff) {
        (0x03, _) if GPU_VENDORS.contains(&vendor) => PciKind::Gpu,
        (0x03, _) => PciKind::Display,
        // AMD's Instinct cards, which have no display.
        (0x12, _) if vendor == 0x1002 => PciKind::Gpu,
        (0x12, _) | (0x0b, 0x40) => PciKind::Accelerator,
        // With Fibre Channel, and with InfiniBand.
        (0x01, _) | (0x0c, 0x04) => PciKind::Storage,
        (0x02, _) | (0x0c, 0x06) => PciKind::Network,
        (0x05, 0x02) => PciKind::Memory,
        _ => return None,
    })
}

pub(super) fn devices(root: &Path) -> Vec<PciDevices> {
    let folder = root.join("sys/bus/pci/devices");
    let read = |address: &str| {
        let place = folder.join(address);
        let hex =
            |name: &str| u32::from_str_radix(text(place.join(name))?.strip_prefix("0x")?, 16).ok();
        let vendor = hex("vendor").filter(|_| !place.join("physfn").exists())?;
        let known = VENDORS.iter().find(|it| it.0 == vendor);
        Some(PciDevices {
            kind: kind(hex("class")?, vendor)?,
            id: format!("{vendor:04x}:{:04x}", hex("device")?),
            vendor: known.map(|it| it.1.to_owned()),
            addresses: vec![address.to_owned()],
        })
    };
    let mut all: Vec<PciDevices> = Vec::new();
    for new in names(&folder).iter().filter_map(|address| read(address)) {
        let alike = |it: &&mut PciDevices| (it.kind, &it.id) == (new.kind, &new.id);
        match all.iter_mut().find(alike) {
            Some(same) => same.addresses.extend(new.addresses),
            None => all.push(new),
        }
    }
    // So that no GPU is lost to the limit on the list.
    all.sort_by_key(|it| it.kind);
    all
}
