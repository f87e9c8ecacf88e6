//! A layout for an Ignition system. The image goes on the first disk as it is, and the
//! layout into the config's `storage`, from which Ignition makes it at the first boot.

pub(super) mod checks;

use super::{
    super::{
        Done,
        fetch::Download,
        install::{self, unwritten},
        seed::Files,
    },
    geometry::{MIB, Stack},
};
use anyhow::{Context, Result, ensure};
use rackd_disk::{Device, Draft, Partition, Role, Scheme, Table};
use rackd_model::{Disk, Encrypt, Id, Inventory};
use rackd_protocol::link::agent::{LayoutJob, VolumeJob};
use serde_json::{Value, json};
use std::path::Path;

const MOUNT_UNIT: &str = include_str!("volume.mount");
pub(super) const FORGET_KEYS: &str = include_str!("ignition/forget-keys.sh");
const FORGET_KEYS_UNIT: &str = include_str!("ignition/forget-keys.service");
/// Fedora CoreOS and its kin know the partitions that they must refill by these types.
const BIOS_BOOT: &str = "21686148-6449-6E6F-744E-656564454649";
const ESP: &str = "C12A7328-F81F-11D2-BA4B-00A0C93EC93B";
/// The name of the disk that such a system has started from.
const BOOT_DISK: &str = "/dev/disk/by-id/coreos-boot-disk";

pub(super) fn install(
    job: &LayoutJob,
    attempt: Id,
    (mut draft, data): (Draft<Download<'_>>, Download<'_>),
    wrapper: &[u8],
    (devices, left): (&[Device<'_>], &[Device<'_>]),
    machine: &Inventory,
) -> Result<Done> {
    let (first, install) = (&devices[0], &job.install);
    let prepare = || {
        ensure!(
            !job.volumes.iter().any(needs_tpm) || Path::new("/dev/tpmrm0").exists(),
            "the layout has encrypt = \"tpm\", and the machine shows no TPM 2.0: turn it on in the firmware"
        );
        let config = with_layout(
            serde_json::from_slice(wrapper)?,
            &draft.table,
            &job.volumes,
            &machine.disks,
        )?;
        checks::other_disks(job, &draft.table, &machine.disks)?;
        let seed = Some(Files::Ignition(format!("{config:#}\n").into()));
        let ((), loader, done) =
            install::configure(install, &mut draft, seed, first.meter, machine, |_| Ok(()))?;
        Ok((draft.fit(first)?, loader, done))
    };
    let (mut image, loader, mut done) = prepare().map_err(unwritten)?;
    first.meter.begin("clearing the disks", 0)?;
    left.iter()
        .chain(devices)
        .try_for_each(|it| rackd_disk::clear(it, []))?;
    image.stamp(attempt);
    image.write(data)?;
    if let Some(loader) = loader {
        done.register(&loader, install, &[&loader.partition], first.sector_bytes);
    }
    Ok(done)
}

/// Adds to the lists of a config.
struct Config(Value);

impl Config {
    fn add(&mut self, section: &str, list: &str, item: Value) {
        match &mut self.0[section][list] {
            Value::Array(items) => items.push(item),
            absent => *absent = json!([item]),
        }
    }

    /// Gives the array, or the one member.
    fn array(
        &mut self,
        name: &str,
        level: Option<u8>,
        members: Vec<String>,
        options: &[&str],
    ) -> String {
        let Some(level) = level else {
            return members.concat();
        };
        let mut array =
            json!({ "name": name, "level": format!("raid{level}"), "devices": members });
        if !options.is_empty() {
            array["options"] = json!(options);
        }
        self.add("storage", "raid", array);
        format!("/dev/md/{name}")
    }

    /// Gives the device that lies on `device`.
    fn luks(&mut self, volume: &VolumeJob, device: String) -> String {
        let (Some(encrypt), name) = (&volume.spec.encrypt, &volume.mark.volume) else {
            return device;
        };
        let mut luks = json!({
            "name": name, "device": device, "label": format!("luks-{name}"),
            "uuid": volume.mark.uuid("luks"), "wipeVolume": true,
            "keyFile": { "source": data_url(volume.key.as_ref().map_or("", |it| it.expose())) },
        });
        if encrypt.secret().is_none() {
            luks["clevis"] = json!({ "tpm2": true });
        }
        self.add("storage", "luks", luks);
        format!("/dev/mapper/{name}")
    }

    fn filesystem(&mut self, device: &str, format: &str, label: &str, uuid: Option<String>) {
        let mut new =
            json!({ "device": device, "format": format, "label": label, "wipeFilesystem": true });
        if let Some(uuid) = uuid {
            new["uuid"] = json!(uuid);
        }
        self.add("storage", "filesystems", new);
    }

    /// Gives every disk the image's partitions, each labelled with the disk's number.
    fn mirror(&mut self, root: &VolumeJob, table: &Table, partitions: &mut [Vec<Value>]) -> String {
        // Another disk may have the same labels.
        let by_guid = |label: &str| format!("/dev/disk/by-partuuid/{}", root.mark.uuid(label));
        let mut image = Vec::from_iter(&table.partitions);
        image.sort_by_key(|it| it.number);
        for (disk, partitions) in (1..).zip(partitions.iter_mut()) {
            for old in &image {
                let (stem, kind) = match old.role {
                    Role::BiosBoot => ("bios", Some(BIOS_BOOT)),
                    Role::Esp => ("esp", Some(ESP)),
                    _ => (name_of(old), None),
                };
                let label = format!("{stem}-{disk}");
                let size = match stem {
                    "root" => size_mib(root),
                    _ => (old.bytes.end - old.bytes.start).div_ceil(MIB),
                };
                let mut new = json!({ "label": label, "guid": root.mark.uuid(&label), "number": old.number, "sizeMiB": size });
                if let Some(kind) = kind {
                    new["typeGuid"] = json!(kind);
                }
                partitions.push(new);
                if old.role == Role::Esp {
                    self.filesystem(&by_guid(&label), "vfat", &label, None);
                }
            }
        }
        let members = |stem| {
            Vec::from_iter((1..=partitions.len()).map(|it| by_guid(&format!("{stem}-{it}"))))
        };
        let boot = self.array("md-boot", Some(1), members("boot"), &["--metadata=1.0"]);
        self.filesystem(&boot, "ext4", "boot", None);
        self.array("md-root", Some(1), members("root"), &[])
    }

    /// The node reports that it is up only once this config can no longer be read from its disk.
    fn forget_keys(&mut self) {
        let contents = json!({ "source": data_url(FORGET_KEYS) });
        let script =
            json!({ "path": "/etc/rackd-forget-keys", "mode": 0o644, "contents": contents });
        self.add("storage", "files", script);
        let name = "rackd-forget-keys.service";
        let unit = json!({ "name": name, "enabled": true, "contents": FORGET_KEYS_UNIT });
        self.add("systemd", "units", unit);
    }

    /// Ignition mounts nothing for good, and knows nothing of a volume that it did not make.
    fn mount(&mut self, volume: &VolumeJob) {
        let (name, mut crypttab) = (&volume.mark.volume, None);
        if volume.exists && volume.spec.encrypt.is_some() {
            let mut file = "none".to_owned();
            if let Some(key) = &volume.key {
                file = format!("/etc/luks/{name}");
                let contents = json!({ "source": data_url(key.expose()) });
                self.add(
                    "storage",
                    "files",
                    json!({ "path": file, "mode": 0o600, "contents": contents }),
                );
            }
            crypttab = Some(format!(
                "{name} UUID={} {file} luks,nofail\n",
                volume.mark.uuid("luks")
            ));
        }
        if let Some(line) = crypttab {
            let files = self.0["storage"]["files"]
                .as_array_mut()
                .into_iter()
                .flatten();
            let mut lists = files
                .filter(|it| it["path"] == "/etc/crypttab")
                .flat_map(|it| it["append"].as_array_mut());
            let line = json!({ "source": data_url(&line) });
            match lists.next() {
                Some(lines) => lines.push(line),
                None => self.add(
                    "storage",
                    "files",
                    json!({ "path": "/etc/crypttab", "mode": 0o600, "append": [line] }),
                ),
            }
        }
        if let (Some(point), Some(kind)) = (&volume.spec.mount, volume.spec.filesystem()) {
            let name = format!(
                "{}.mount",
                point[1..].replace('-', r"\x2d").replace('/', "-")
            );
            let unit = MOUNT_UNIT
                .replace("@UUID@", &volume.mark.uuid("fs"))
                .replace("@WHERE@", point);
            let contents = unit.replace("@TYPE@", kind.as_str());
            self.add(
                "systemd",
                "units",
                json!({ "name": name, "enabled": true, "contents": contents }),
            );
        }
    }
}

fn name_of(partition: &Partition) -> &str {
    match &partition.scheme {
        Scheme::Gpt { name, .. } => name,
        Scheme::Mbr { .. } => "",
    }
}

/// The root of Fedora CoreOS and its kin, which alone let Ignition move it.
fn movable_root(table: &Table) -> Option<&Partition> {
    let named = |name| table.partitions.iter().find(|it| name_of(it) == name);
    named("boot").and(named("root"))
}

fn is_changed(root: &VolumeJob) -> bool {
    root.spec.raid.is_some() || root.spec.size.is_some() || root.spec.encrypt.is_some()
}

fn needs_tpm(volume: &VolumeJob) -> bool {
    volume.spec.encrypt == Some(Encrypt::TPM)
}

fn data_url(text: &str) -> String {
    text.bytes()
        .fold("data:,".to_owned(), |url, byte| format!("{url}%{byte:02X}"))
}

/// Of each of its partitions, with 0 for all that is left.
fn size_mib_on(volume: &VolumeJob, disks: usize) -> u64 {
    let bytes = |size: rackd_model::Size| Stack::new(volume).member_bytes(size.0, disks);
    volume.spec.size.map_or(0, bytes) / MIB
}

fn size_mib(volume: &VolumeJob) -> u64 {
    size_mib_on(volume, volume.disks.len())
}

/// A name that means this disk in the next boot too, which `/dev/sda` need not.
/// Some cheap disks all have the same WWN.
fn lasting_name(disk: &Disk, all: &[Disk]) -> Result<String> {
    let unique = |name: fn(&Disk) -> &Option<String>| {
        let is_shared = all
            .iter()
            .any(|it| it.path != disk.path && name(it) == name(disk));
        name(disk).as_ref().filter(|_| !is_shared)
    };
    let by_wwn = unique(|it| &it.wwn).map(|wwn| match wwn.starts_with("0x") {
        true => format!("/dev/disk/by-id/wwn-{wwn}"),
        false => format!("/dev/disk/by-id/nvme-{wwn}"),
    });
    let by_path = unique(|it| &it.by_path).map(|it| format!("/dev/disk/by-path/{it}"));
    by_wwn.or(by_path).with_context(|| {
        format!("{disk} has no WWN or path of its own by which Ignition could find it")
    })
}

pub(super) fn with_layout(
    wrapper: Value,
    table: &Table,
    volumes: &[VolumeJob],
    machine: &[Disk],
) -> Result<Value> {
    let version = wrapper["ignition"]["version"].as_str().unwrap_or_default();
    let minor = version
        .strip_prefix("3.")
        .and_then(|it| it.split('.').next()?.parse::<u32>().ok());
    ensure!(
        minor >= Some(2),
        "a layout needs an Ignition config of spec 3.2.0 or later, and this is {version}"
    );
    let (mut config, root) = (Config(wrapper), &volumes[0]);
    let (is_changed, old_root) = (is_changed(root), movable_root(table));
    checks::mounts(table, volumes)?;
    ensure!(
        !is_changed || old_root.is_some(),
        "only an image with partitions named boot and root, like Fedora CoreOS, lets Ignition move its root: \
         remove the root's raid, size and encrypt"
    );
    ensure!(
        old_root.is_some() || !volumes.iter().any(needs_tpm),
        "this image would keep the recovery key readable on its disk: \
         remove encrypt = \"tpm\", or use one with partitions named boot and root, like Fedora CoreOS"
    );
    let mut shared = vec![Vec::new(); root.disks.len()];
    if let Some(old) = old_root.filter(|_| is_changed) {
        let least = (old.bytes.end - old.bytes.start) / MIB;
        ensure!(
            size_mib(root) == 0 || size_mib(root) >= least,
            "the image's root takes {least} MiB, which is more than the root's size"
        );
        checks::room(table, old, volumes)?;
        let device = match root.spec.raid {
            Some(_) => config.mirror(root, table, &mut shared),
            None => {
                shared[0].push(json!({ "label": "root", "number": old.number, "sizeMiB": size_mib(root), "resize": true }));
                "/dev/disk/by-partlabel/root".to_owned()
            }
        };
        // Also for a size alone: the system grows a root that was not made anew.
        let device = config.luks(root, device);
        config.filesystem(&device, "xfs", "root", None);
    }
    let mut data = Vec::from_iter(&volumes[1..]);
    data.sort_by_key(|it| it.spec.size.is_none());
    for volume in data {
        config.mount(volume);
        if volume.exists {
            continue;
        }
        let count = match volume.disks.len() {
            0 => shared.len(),
            own => own,
        };
        let guids = (0..count).map(|at| volume.mark.uuid(&format!("member {at}")));
        let members = (guids
            .clone()
            .map(|it| format!("/dev/disk/by-partuuid/{it}")))
        .collect();
        let size = size_mib_on(volume, count);
        let new = guids.map(|it| json!({ "label": volume.mark, "guid": it, "sizeMiB": size }));
        if volume.disks.is_empty() {
            (shared.iter_mut().zip(new)).for_each(|(partitions, new)| partitions.push(new));
        } else {
            for (disk, new) in volume.disks.iter().zip(new) {
                let device = lasting_name(disk, machine)?;
                let disk = json!({ "device": device, "wipeTable": true, "partitions": [new] });
                config.add("storage", "disks", disk);
            }
        }
        let name = volume.mark.volume.as_str();
        let device = config.array(name, volume.spec.raid, members, &[]);
        let device = config.luks(volume, device);
        if let Some(kind) = volume.spec.filesystem() {
            config.filesystem(&device, kind.as_str(), name, Some(volume.mark.uuid("fs")));
        }
    }
    for (disk, partitions) in root.disks.iter().zip(shared).filter(|it| !it.1.is_empty()) {
        let is_mirror = root.spec.raid.is_some();
        let device = if is_mirror {
            lasting_name(disk, machine)?
        } else {
            BOOT_DISK.to_owned()
        };
        config.add(
            "storage",
            "disks",
            json!({ "device": device, "wipeTable": is_mirror, "partitions": partitions }),
        );
    }
    if old_root.is_some() && volumes.iter().any(|it| it.key.is_some()) {
        config.forget_keys();
    }
    Ok(config.0)
}
