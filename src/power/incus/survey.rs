//! Finds out, before anything is made, whether Incus or LXD can hold a VM, and in
//! which words this release takes its settings.

use super::{
    Error, Incus, Result,
    api::{Instance, Keys, Volume, bytes, encoded, key},
};
use crate::{
    room::{Room, Taken, total},
    shape::cannot,
};
use rackd_model::{Blueprint, Size, Vm, VmFirmware};
use serde::Deserialize;

/// The size of a disk that was given none.
const USUAL_DISK: u64 = 10 << 30;
/// The extension with which `security.nesting` holds for VMs too.
const NESTING: &str = "projects_restricted_virtual_machines_nesting";

#[derive(Deserialize)]
struct Server {
    api_extensions: Vec<String>,
    environment: Environment,
}

#[derive(Deserialize)]
struct Environment {
    /// Those that work, like `lxc | qemu`.
    driver: String,
    kernel_architecture: String,
    server_clustered: bool,
}

#[derive(Deserialize)]
struct Resources {
    cpu: Amount,
    memory: Amount,
}

#[derive(Deserialize)]
struct Pool {
    space: Amount,
}

#[derive(Deserialize)]
struct Amount {
    total: u64,
    #[serde(default)]
    used: u64,
}

#[derive(Deserialize)]
struct Network {
    managed: bool,
    #[serde(rename = "type")]
    kind: String,
}

/// How the VM is to be made there.
pub(super) struct Survey {
    /// Its keys for the firmware and for nesting.
    pub config: Keys,
    /// For each NIC, whether the host manages its network, which is otherwise a bridge.
    pub managed: Vec<bool>,
}

impl Incus<'_> {
    pub(super) async fn survey(&self, blueprint: &Blueprint, pool: &str) -> Result<Survey> {
        let Server {
            api_extensions,
            environment,
        } = self.get(&self.on_member("")).await?;
        let name = &blueprint.vm.host;
        let unfit = |what: &str| Err(Error::unconfigured(format!("host {name} {what}")));
        if environment.server_clustered && self.host.member.is_none() {
            return unfit("is a cluster; set its node to the member that is to have the VMs");
        } else if !environment.server_clustered && self.host.member.is_some() {
            return unfit("is no cluster; remove its node");
        } else if !environment.driver.contains("qemu") {
            return unfit("cannot run VMs; it needs KVM, QEMU and OVMF, and its log says which");
        } else if environment.kernel_architecture != "x86_64" {
            return unfit("is no x86-64 machine, and rackd makes no other VMs");
        }
        let config = honour(&blueprint.vm, &api_extensions)?;
        self.room(pool).await?.check(blueprint)?;
        let mut managed = Vec::new();
        for (_, network) in &blueprint.nics {
            let path = self.on_member(&format!("/networks/{}", encoded(network)));
            match self.look_up::<Network>(&path).await? {
                Some(found) if found.managed || found.kind == "bridge" => {
                    managed.push(found.managed);
                }
                _ => {
                    let project = &self.host.project;
                    return unfit(&format!(
                        "has no network or bridge {network} that project {project} may use; \
                         correct its networks"
                    ));
                }
            }
        }
        Ok(Survey { config, managed })
    }

    async fn room(&self, pool: &str) -> Result<Room> {
        let path = format!("/storage-pools/{}", encoded(pool));
        let host: Resources = self.get(&self.on_member("/resources")).await?;
        let space = self.on_member(&format!("{path}/resources"));
        let Pool { space } = self.get(&space).await?;
        let mut vms: Vec<Instance> = self.everywhere("/instances?recursion=1").await?;
        let volumes = format!("{path}/volumes?recursion=1");
        let mut volumes: Vec<Volume> = self.everywhere(&volumes).await?;

        let is_here = |place: &str| self.host.member.as_deref().is_none_or(|it| it == place);
        vms.retain(|it| it.is_vm() && is_here(&it.location));
        volumes.retain(|it| it.kind == "custom" && it.content_type == "block");
        volumes.retain(|it| it.location.is_empty() || is_here(&it.location));
        let disks = vms.iter().flat_map(|it| it.devices_of("disk"));
        let roots = disks.map(|(_, disk)| disk);
        let roots = roots.filter(|it| key(it, "path") == "/" && key(it, "pool") == pool);
        let sized = roots.chain(volumes.iter().map(|it| &it.config));
        Ok(Room {
            cpus: host.cpu.total,
            memory: Size(host.memory.total),
            storage: Size(space.total),
            free_storage: Size(space.total.saturating_sub(space.used)),
            others: Taken {
                cpus: total(vms.iter().map(Instance::cpus)),
                memory: total(vms.iter().map(|it| it.memory(host.memory.total))),
                storage: total(sized.map(|it| bytes(key(it, "size")).unwrap_or(USUAL_DISK))),
            },
        })
    }
}

fn honour(vm: &Vm, extensions: &[String]) -> Result<Keys> {
    let has = |name: &str| extensions.iter().any(|it| it == name);
    let mut config = Keys::new();
    let mut set = |name: &str, value: &str| config.insert(name.to_owned(), value.to_owned());
    let firmware = vm.firmware.unwrap_or(VmFirmware::Uefi);
    match (has("instance_boot_mode"), firmware) {
        (true, VmFirmware::Bios) => set("boot.mode", "bios"),
        (true, VmFirmware::Uefi) => set("boot.mode", "uefi-nosecureboot"),
        (true, VmFirmware::SecureBoot) => set("boot.mode", "uefi-secureboot"),
        (false, VmFirmware::Bios) if !has("security_csm") => {
            let reason = "this release has only UEFI; use firmware = \"uefi\"";
            return Err(cannot("firmware = \"bios\"", reason));
        }
        (false, VmFirmware::Bios) => {
            set("security.csm", "true");
            set("security.secureboot", "false")
        }
        (false, VmFirmware::Uefi) => set("security.secureboot", "false"),
        (false, VmFirmware::SecureBoot) => set("security.secureboot", "true"),
    };
    match (has(NESTING), vm.nested) {
        (true, Some(nested)) => drop(set("security.nesting", &nested.to_string())),
        (false, Some(false)) => {
            let reason = "only Incus 7.3 and later can turn it off for one VM; leave the key out";
            return Err(cannot("nested = false", reason));
        }
        // A VM gets the host's processor as it is.
        _ => {}
    }
    if vm.tpm != Some(false) && !has("tpm_device_type") {
        let reason = "this release has none; set tpm = false";
        return Err(cannot("a TPM", reason));
    }
    Ok(config)
}
