//! The machine's disks. Virtio, SCSI, SATA and NVMe each keep their identity in
//! a different place; the values are spelled as `lsblk` spells them.

use super::{
    by_path, modules,
    sysfs::{flag, names, number, text, unpadded},
};
use rackd_disk::{CommandSet, bootable, glance, has_talos, health, stamp_of, volumes_on};
use rackd_model::Disk;
use std::{
    fs::{self, File},
    path::Path,
    time::{Duration, Instant},
};

/// The unit of a disk's `size`, whatever its own block size.
const SECTOR_BYTES: u64 = 512;
/// The SCSI device type of an optical drive.
const OPTICAL: u32 = 5;
/// Where the ATA Information page holds the model: words 27 to 46 of the
/// IDENTIFY data, which starts at byte 60.
const ATA_MODEL: std::ops::Range<usize> = 114..154;
/// The eight characters before it are the firmware's version.
const ATA_FIRMWARE: std::ops::Range<usize> = 106..114;
/// Disks that are slow to tell their health must not hold up an inventory. After
/// this long, the rest are not asked.
const HEALTH_LIMIT: Duration = Duration::from_secs(30);

/// Block devices that are hardware, hold a medium and can take an OS.
pub(crate) fn disk_names(root: &Path) -> Vec<String> {
    let folder = root.join("sys/block");
    let mut names = names(&folder);
    names.retain(|name| {
        let disk = folder.join(name);
        disk.join("device").exists()
            // Each path to a multipath NVMe namespace is a hidden disk.
            && !flag(disk.join("hidden"))
            && number::<u64>(disk.join("size")).is_some_and(|sectors| sectors > 0)
            && number(disk.join("device/type")) != Some(OPTICAL)
            // An eMMC's boot areas pose as disks.
            && !name.contains("boot")
    });
    names
}

/// False only for a VM whose controllers all know their disks once their drivers have loaded.
pub(crate) fn disks_may_be_late(root: &Path) -> bool {
    let has = |folder: &str| !names(&root.join("sys").join(folder)).is_empty();
    let hosts = root.join("sys/class/scsi_host");
    let is_prompt = |host: &String| {
        let driver = text(hosts.join(host).join("proc_name")).unwrap_or_default();
        ["ahci", "ata_piix", "virtio_scsi"].contains(&driver.as_str())
    };
    let slow = ["bus/usb/devices", "bus/vmbus/devices", "bus/xen/devices"];
    let mut slow = slow.into_iter().chain(["class/nvme", "class/mmc_host"]);
    !has("bus/virtio/devices") || slow.any(has) || !names(&hosts).iter().all(is_prompt)
}

pub(super) fn disks(root: &Path, with_health: bool) -> Vec<Disk> {
    let began = Instant::now();
    let read = |name: String| {
        let disk = root.join("sys/block").join(&name);
        let block_bytes = number(disk.join("queue/logical_block_size")).unwrap_or(SECTOR_BYTES);
        let sectors: u64 = number(disk.join("size")).unwrap_or(0);
        let contents = File::open(root.join("dev").join(&name));
        let size_bytes = sectors.saturating_mul(SECTOR_BYTES);
        let seen = contents.as_ref().map(|file| glance(file, size_bytes));
        let (blank, fingerprint) = seen.unwrap_or((false, None));
        let asked =
            command_set(&name, &disk).filter(|_| with_health && began.elapsed() < HEALTH_LIMIT);
        let asked = contents.as_ref().ok().zip(asked);
        Disk {
            health: asked
                .and_then(|(file, set)| health(file, set))
                .map(Box::new),
            firmware: ata_text(&disk, ATA_FIRMWARE)
                .or_else(|| text(disk.join("device/firmware_rev")))
                .or_else(|| text(disk.join("device/rev"))),
            physical_sector_bytes: number(disk.join("queue/physical_block_size")),
            path: format!("/dev/{name}"),
            model: model(&disk),
            serial: serial(&disk),
            wwn: wwn(&disk),
            size_bytes,
            rotational: flag(disk.join("queue/rotational")),
            removable: flag(disk.join("removable")),
            blank,
            fingerprint,
            stamp: contents.as_ref().ok().and_then(stamp_of),
            installer_ran: false,
            talos: (contents.as_ref()).is_ok_and(|mut file| has_talos(&mut file, block_bytes)),
            sector_bytes: number(disk.join("queue/logical_block_size")),
            modules: modules::of(&disk.join("device")),
            by_path: by_path::of(root, &disk),
            volumes: (contents.as_ref())
                .map_or(Vec::new(), |mut it| volumes_on(&mut it, block_bytes)),
            bootable: contents.is_ok_and(|mut file| bootable(&mut file, block_bytes)),
        }
    };
    disk_names(root).into_iter().map(read).collect()
}

/// A USB bridge may hang at a command that it does not know, so it gets none.
fn command_set(name: &str, disk: &Path) -> Option<CommandSet> {
    let place = disk.join("device").canonicalize().ok()?;
    let is_usb = (place.iter()).any(|it| it.to_string_lossy().starts_with("usb"));
    match text(disk.join("device/vendor")).as_deref() {
        _ if name.starts_with("nvme") => Some(CommandSet::Nvme),
        _ if is_usb || !name.starts_with("sd") => None,
        Some("ATA") => Some(CommandSet::Ata),
        _ => Some(CommandSet::Scsi),
    }
}

/// SCSI cuts a SATA disk's model and firmware short. ATA swaps each two bytes.
fn ata_text(disk: &Path, place: std::ops::Range<usize>) -> Option<String> {
    let page = fs::read(disk.join("device/vpd_pg89")).ok()?;
    let words = page.get(place)?.chunks_exact(2);
    let swapped: Vec<_> = words.flat_map(|word| [word[1], word[0]]).collect();
    unpadded(&swapped)
}

fn model(disk: &Path) -> Option<String> {
    ata_text(disk, ATA_MODEL)
        .or_else(|| text(disk.join("device/model")))
        .or_else(|| text(disk.join("device/name")))
}

fn serial(disk: &Path) -> Option<String> {
    // The Unit Serial Number page: four bytes of header, then the text.
    let scsi = || unpadded(fs::read(disk.join("device/vpd_pg80")).ok()?.get(4..)?);
    text(disk.join("serial"))
        .or_else(|| text(disk.join("device/serial")))
        .or_else(scsi)
}

/// For a disk without a WWN the kernel makes an id of its model and serial,
/// which starts with `t10.` or `nvme.` and is left out.
fn wwn(disk: &Path) -> Option<String> {
    if let Some(id) = text(disk.join("wwid")) {
        return (!id.starts_with("nvme.")).then_some(id);
    }
    match text(disk.join("device/wwid"))?.split_once('.')? {
        ("naa" | "eui", digits) => Some(format!("0x{digits}")),
        _ => None,
    }
}
