//! Makes and removes a VM of Incus or LXD. Its first disk is its root, which goes with
//! it. The others are custom volumes, with the node's id in their names.

use super::{
    Error, Incus, MARK, Result,
    api::{Instance, Volume, bytes, encoded, is_false, is_true, key, with},
    mac_of,
    survey::Survey,
};
use crate::{
    Done, driver,
    shape::{self, Part, Shape},
};
use rackd_model::{Blueprint, Size, VmFirmware};
use rackd_protocol::api::Power;
use reqwest::Method;
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

const DEFAULT_POOL: &str = "default";
/// The name of the TPM that rackd gives a VM.
const TPM: &str = "rackdtpm";
/// That of the boot NIC. The disks follow, from the next below.
const FIRST_TO_BOOT: usize = 100;

fn pool(blueprint: &Blueprint) -> &str {
    blueprint.host.storage.as_deref().unwrap_or(DEFAULT_POOL)
}

fn volumes_path(pool: &str) -> String {
    format!("/storage-pools/{}/volumes/custom", encoded(pool))
}

/// The number that follows `prefix` in a name that rackd gave.
fn numbered(name: &str, prefix: &str) -> Option<usize> {
    name.strip_prefix(prefix)?.parse().ok()
}

impl Incus<'_> {
    pub(crate) async fn compose(&self, blueprint: &Blueprint) -> Result<Done> {
        let vm = self.own_vm().await?;
        let volumes = self.own_volumes(blueprint, vm.as_ref()).await?;
        if let Some(vm) = &vm {
            self.shape(vm, &volumes).check(blueprint)?;
            return driver::exists(self).await;
        }
        let survey = self.survey(blueprint, pool(blueprint)).await?;
        if let Some((_, volume)) = volumes.first() {
            let fix = "`rackctl node decompose` removes it";
            return Err(shape::left_over(&volume.name, fix));
        }
        if let Err(error) = self.make(blueprint, survey).await {
            // If this fails too, the next `compose` names what is left.
            self.decompose(blueprint).await.ok();
            return Err(error);
        }
        Ok(Done::changed(Power::Off))
    }

    pub(crate) async fn decompose(&self, blueprint: &Blueprint) -> Result<Done> {
        let vm = self.own_vm().await?;
        let volumes = self.own_volumes(blueprint, vm.as_ref()).await?;
        self.check_removable(vm.as_ref(), &volumes)?;
        if let Some(vm) = &vm {
            driver::stop(self).await?;
            self.change(Method::DELETE, &vm.path(), Value::Null).await?;
        }
        for (pool, volume) in &volumes {
            let mut path = format!("{}/{}", volumes_path(pool), encoded(&volume.name));
            if !matches!(&*volume.location, "" | "none") {
                path = with(&path, "target", &volume.location);
            }
            self.change(Method::DELETE, &path, Value::Null).await?;
        }
        Ok(Done {
            power: Power::Off,
            changed: vm.is_some() || !volumes.is_empty(),
        })
    }

    /// Finds what would stop the removal halfway, or lose somebody else's data,
    /// while the VM is still untouched.
    fn check_removable(&self, vm: Option<&Instance>, volumes: &[(String, Volume)]) -> Result<()> {
        let own = vm.map(|vm| format!("/1.0{}", vm.path()));
        for (_, volume) in volumes {
            let is_other = |user: &&String| user.split('?').next() != own.as_deref();
            if let Some(user) = volume.used_by.iter().find(is_other) {
                return Err(Error::refused(format!(
                    "its disk {} is attached to {}; detach it there first",
                    volume.name,
                    self.http.quote(user)
                )));
            }
        }
        let Some(vm) = vm else { return Ok(()) };
        if is_true(key(&vm.config, "security.protection.delete")) {
            let message = "its VM has security.protection.delete; unset that first";
            return Err(Error::refused(message));
        }
        let is_others = |disk| numbered(key(disk, "source"), &self.volume_prefix()).is_none();
        for (name, disk) in vm.devices_of("disk") {
            if is_true(key(disk, "dependent")) && is_others(disk) {
                return Err(Error::refused(format!(
                    "its VM has the dependent disk {}, which rackd did not make and which would \
                     go with it; detach it first",
                    self.http.quote(name)
                )));
            }
        }
        match vm.devices_of("tpm").iter().find(|(name, _)| *name != TPM) {
            Some((name, _)) => Err(Part::Tpm.added(&self.http.quote(name))),
            None => Ok(()),
        }
    }

    /// How the names of its disks start. The host makes a disk's serial number of
    /// `incus_` or `lxd_` and the name, and QEMU has room for 20 bytes.
    fn disk_prefix(&self) -> String {
        format!("{:.10}d", self.node.id)
    }

    fn volume_prefix(&self) -> String {
        format!("rackd-{}-", self.node.id)
    }

    /// Each with its pool. The host's `storage` may have changed since they were made.
    async fn own_volumes(
        &self,
        blueprint: &Blueprint,
        vm: Option<&Instance>,
    ) -> Result<Vec<(String, Volume)>> {
        let (prefix, mut pools) = (self.volume_prefix(), BTreeSet::from([pool(blueprint)]));
        for (_, disk) in vm.map(|vm| vm.devices_of("disk")).unwrap_or_default() {
            pools.extend(numbered(key(disk, "source"), &prefix).map(|_| key(disk, "pool")));
        }
        let mut own = Vec::new();
        for pool in pools {
            let mut all: Vec<Volume> = self.get(&(volumes_path(pool) + "?recursion=1")).await?;
            all.retain(|it| numbered(&it.name, &prefix).is_some());
            own.extend(all.into_iter().map(|it| (pool.to_owned(), it)));
        }
        Ok(own)
    }

    fn shape(&self, vm: &Instance, volumes: &[(String, Volume)]) -> Shape {
        let prefix = self.disk_prefix();
        let disks = vm
            .devices_of("disk")
            .into_iter()
            .filter_map(|(name, disk)| {
                let volume = (volumes.iter()).find(|(_, it)| it.name == key(disk, "source"));
                let size = key(volume.map_or(disk, |(_, it)| &it.config), "size");
                Some((numbered(name, &prefix)?, Size(bytes(size)?)))
            });
        let disks: BTreeSet<_> = disks.collect();
        let nics = vm.devices_of("nic").into_iter().filter_map(|(name, nic)| {
            let network = nic.get("network").or(nic.get("parent"))?;
            Some((mac_of(vm, name, nic)?, network.clone()))
        });
        let set = |name: &str| key(&vm.config, name);
        Shape {
            cpus: vm.cpus(),
            memory: Size(vm.memory(0)),
            disks: disks.into_iter().map(|(_, size)| size).collect(),
            nics: nics.collect(),
            firmware: match set("boot.mode") {
                "bios" => VmFirmware::Bios,
                "uefi-nosecureboot" => VmFirmware::Uefi,
                _ if is_true(set("security.csm")) => VmFirmware::Bios,
                _ if is_false(set("security.secureboot")) => VmFirmware::Uefi,
                _ => VmFirmware::SecureBoot,
            },
            tpm: !vm.devices_of("tpm").is_empty(),
            nested: !is_false(set("security.nesting")),
        }
    }

    async fn make(&self, blueprint: &Blueprint, survey: Survey) -> Result<()> {
        let (vm, pool, name) = (&blueprint.vm, pool(blueprint), self.node.name.as_str());
        let (description, mut devices) = (shape::mark(self.node.id), Map::new());
        for (index, size) in vm.disks.iter().enumerate() {
            let (size, priority) = (mebibytes(*size), (FIRST_TO_BOOT - 1 - index).to_string());
            let mut disk = json!({ "type": "disk", "pool": pool, "boot.priority": priority });
            if index == 0 {
                (disk["path"], disk["size"]) = (json!("/"), json!(size));
            } else {
                let source = format!("{}{index}", self.volume_prefix());
                let volume = json!({
                    "name": source,
                    "description": description,
                    "content_type": "block",
                    "config": { "size": size },
                });
                let path = self.on_member(&volumes_path(pool));
                self.change(Method::POST, &path, volume).await?;
                disk["source"] = json!(source);
            }
            devices.insert(format!("{}{index}", self.disk_prefix()), disk);
        }
        for (index, (mac, network)) in blueprint.nics.iter().enumerate() {
            let mut nic = match survey.managed[index] {
                true => json!({ "network": network }),
                false => json!({ "nictype": "bridged", "parent": network }),
            };
            (nic["type"], nic["hwaddr"]) = (json!("nic"), json!(mac));
            if index == 0 {
                nic["boot.priority"] = json!(FIRST_TO_BOOT.to_string());
            }
            // They are plugged in by the order of their names.
            devices.insert(format!("nic{index:02}"), nic);
        }
        if vm.tpm != Some(false) {
            devices.insert(TPM.to_owned(), json!({ "type": "tpm" }));
        }
        let mut config = survey.config;
        config.insert(MARK.to_owned(), self.mark(name));
        config.insert("limits.cpu".to_owned(), vm.cpus.to_string());
        config.insert("limits.memory".to_owned(), mebibytes(vm.memory));
        let instance = json!({
            "name": name,
            "type": "virtual-machine",
            "architecture": "x86_64",
            "description": description,
            "source": { "type": "none" },
            // The default profile would add a NIC and a disk of its own.
            "profiles": [],
            "config": config,
            "devices": devices,
        });
        let path = self.on_member("/instances");
        self.change(Method::POST, &path, instance).await
    }
}

fn mebibytes(size: Size) -> String {
    format!("{}MiB", size.0 >> 20)
}
