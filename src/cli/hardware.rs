//! A machine's parts and its BMC, for `node show`.

use super::table::{cell, joined};
use indicatif::HumanBytes;
use rackd_model::{Disk, DiskHealth, Inventory, Nic, PciKind};
use rackd_protocol::api::{BmcView, NodeView};

/// Its driver and, for a BMC, how that is reached.
pub(crate) fn power(node: &NodeView) -> String {
    let reached = |bmc: &BmcView| {
        let whence = cell(bmc.reported.then_some(" (as its machine reported)"));
        let parts = [
            cell(bmc.address.as_ref().map(|it| format!("{it}{whence}"))),
            cell(bmc.user.as_ref().map(|it| format!("user {it}"))),
            cell(bmc.secret.as_ref().map(|it| format!("secret {it}"))),
        ];
        joined(parts, ", ")
    };
    let bmc = cell(node.bmc.as_ref().map(reached));
    joined([cell(node.power_driver), bmc], ", ")
}

fn firmware(version: Option<&String>) -> String {
    cell(version.map(|it| format!("firmware {it}")))
}

pub(crate) fn parts(found: &Inventory) -> Vec<(&'static str, String)> {
    let mut pairs = Vec::new();
    for modules in &found.memory_modules {
        let parts = [
            format!(
                "{} x {}",
                modules.slots.len(),
                HumanBytes(modules.size_bytes)
            ),
            cell(modules.kind.as_ref()),
            cell(modules.speed_mts.map(|it| format!("{it} MT/s"))),
            joined(modules.vendor.iter().chain(&modules.part), " "),
            format!("in {}", joined(&modules.slots, ", ")),
        ];
        pairs.push(("modules", joined(parts, ", ")));
    }
    pairs.push(("bios", cell(found.bios.as_ref())));
    if let Some(bmc) = &found.bmc {
        let parts = [
            (bmc.ip).map_or_else(|| "no address".to_owned(), |it| it.to_string()),
            cell(bmc.dhcp.then_some("by DHCP")),
            cell(bmc.mac),
            firmware(bmc.firmware.as_ref()),
        ];
        pairs.push(("bmc", joined(parts, ", ")));
    }
    for devices in &found.pci {
        let (count, at) = (devices.addresses.len(), joined(&devices.addresses, ", "));
        pairs.push(match devices.kind {
            PciKind::Gpu => ("gpu", format!("{count} x {}, at {at}", devices.name())),
            kind => (
                "pci",
                format!("{count} x {}, {kind}, at {at}", devices.name()),
            ),
        });
    }
    pairs
}

pub(crate) fn of_disk(disk: &Disk) -> String {
    let health = |it: &DiskHealth| {
        let reason = cell(it.reason.as_ref().map(|it| format!(" ({it})")));
        let used = cell(it.used_percent.map(|it| format!(", {it}% worn")));
        format!("health {}{reason}{used}", it.state)
    };
    let physical = (disk.physical_sector_bytes).filter(|it| Some(*it) != disk.sector_bytes);
    let parts = [
        cell(physical.map(|it| format!("{it}-byte physical sectors"))),
        firmware(disk.firmware.as_ref()),
        cell(disk.health.as_deref().map(health)),
    ];
    joined(parts, ", ")
}

pub(crate) fn of_nic(nic: &Nic) -> String {
    let far = nic.lldp.as_ref().map(|far| {
        let description = cell(far.description.as_ref().map(|it| format!(" ({it})")));
        format!("switch {far}{description}")
    });
    joined([firmware(nic.firmware.as_ref()), cell(far)], ", ")
}
