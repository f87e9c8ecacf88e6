//! The name that udev gives a disk in `/dev/disk/by-path`. The agent has no udev, so it
//! follows the same rules, for disks behind PCI: virtio, NVMe, ATA, SAS and plain SCSI.

use super::sysfs::{names, number, text};
use std::path::Path;

/// None for a disk that is attached in any other way.
pub(super) fn of(root: &Path, disk: &Path) -> Option<String> {
    // A namespace with several paths belongs to a subsystem, which links to its controllers.
    let device = disk.join("device");
    let controller = names(&device)
        .into_iter()
        .find(|it| numbered(it, "nvme").is_some());
    let device = device
        .join(controller.unwrap_or_default())
        .canonicalize()
        .ok()?;
    let steps: Vec<&str> = device.iter().filter_map(|it| it.to_str()).collect();
    let is_pci = |step: &str| step.matches(':').count() == 2 && step.contains('.');
    // A bridge is left out, but not a controller with a PCI domain behind it, like VMD.
    let ends = steps
        .windows(2)
        .filter(|it| is_pci(it[0]) && !is_pci(it[1]));
    let mut parts: Vec<String> = ends.map(|it| format!("pci-{}", it[0])).collect();
    let below = &steps[steps.iter().rposition(|it| is_pci(it))? + 1..];
    match *below.last()? {
        last if numbered(last, "virtio").is_some() => {}
        last if numbered(last, "nvme").is_some() => {
            parts.push(format!("nvme-{}", text(disk.join("nsid"))?));
        }
        _ => parts.push(scsi(&root.join("sys/class"), &device, below)?),
    }
    Some(parts.join("-"))
}

/// `steps` lead from the controller to the `device`.
fn scsi(class: &Path, device: &Path, steps: &[&str]) -> Option<String> {
    let [host, bus, target, lun] = steps.last()?.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    let named = |prefix: &str| steps.iter().rev().find(|it| it.starts_with(prefix));
    if let Some(port) = steps.iter().find(|it| numbered(it, "ata").is_some()) {
        let port = text(class.join(format!("ata_port/{port}/port_no")))?;
        return Some(match bus {
            "0" => format!("ata-{port}.{target}"),
            _ => format!("ata-{port}.{bus}.0"),
        });
    }
    if let Some(end) = named("end_device-") {
        let phy = text(class.join(format!("sas_device/{end}/phy_identifier")))?;
        let expander = match named("expander-") {
            Some(it) => format!(
                "exp{}-",
                text(class.join(format!("sas_device/{it}/sas_address")))?
            ),
            None => String::new(),
        };
        let port = class.join(format!("sas_port/{}/num_phys", named("port-")?));
        return (number(port) == Some(1)).then(|| format!("sas-{expander}phy{phy}-lun-{lun}"));
    }
    if ["usb", "rport-", "session"]
        .iter()
        .any(|it| named(it).is_some())
    {
        return None;
    }
    // Hosts are numbered as they are found, so only the order within a controller counts.
    let own = device
        .ancestors()
        .find(|it| it.ends_with(format!("host{host}")))?;
    let hosts = names(own.parent()?);
    let first = hosts.iter().filter_map(|it| numbered(it, "host")).min()?;
    let host = host.parse::<u32>().ok()?.checked_sub(first)?;
    Some(format!("scsi-{host}:{bus}:{target}:{lun}"))
}

fn numbered(name: &str, prefix: &str) -> Option<u32> {
    name.strip_prefix(prefix)?.parse().ok()
}
