//! Makes a Proxmox VM.

use super::{Config, Form, Proxmox, Result, mac_of, member, property};
use crate::{
    Done, driver,
    shape::{self, Shape},
};
use rackd_model::{Blueprint, Size, VmFirmware};
use rackd_protocol::api::Power;
use reqwest::Method;

/// The flag of a processor that may not run VMs.
const NO_NESTING: &str = "-nested-virt";

/// The host's `node` and `storage`, which the site's rules require.
pub(super) fn place(blueprint: &Blueprint) -> (&str, &str) {
    let host = &blueprint.host;
    let node = host.node.as_deref().unwrap_or_default();
    (node, host.storage.as_deref().unwrap_or_default())
}

impl Proxmox<'_> {
    pub(crate) async fn compose(&self, blueprint: &Blueprint) -> Result<Done> {
        if let Some((vm, config)) = self.own_vm(&self.list().await?).await? {
            self.shape(&config).check(blueprint)?;
            self.found.set(vm).ok();
            return driver::exists(self).await;
        }
        let (node, storage) = place(blueprint);
        let kvm = self.survey(blueprint).await?;
        self.check_nothing_left(node, storage).await?;
        let (path, mut form) = (member(node) + "/qemu", self.form(blueprint, storage, kvm));
        match self.task(node, Method::POST, &path, form.clone()).await {
            // Older releases let no token add this device.
            Err(error) if error.message.contains("only root can set 'rng0'") => {
                form.retain(|(key, _)| key != "rng0");
                self.task(node, Method::POST, &path, form).await?
            }
            result => result?,
        };
        Ok(Done::changed(Power::Off))
    }

    pub(super) fn is_own(&self, disk: &str) -> bool {
        property(disk, "serial")
            .is_some_and(|it| it.starts_with(&shape::serial_prefix(self.node.id)))
    }

    fn form(&self, blueprint: &Blueprint, storage: &str, kvm: bool) -> Form {
        let (id, vm) = (self.node.id, &blueprint.vm);
        let (mut form, mut order) = (Form::new(), "order=net0".to_owned());
        for (index, (mac, bridge)) in blueprint.nics.iter().enumerate() {
            let nic = format!("virtio={mac},bridge={bridge}");
            form.push((format!("net{index}"), nic));
        }
        for (index, size) in vm.disks.iter().enumerate() {
            let (gib, serial) = (size.0 >> 30, shape::serial_prefix(id));
            let disk = format!("{storage}:{gib},discard=on,serial={serial}{index}");
            form.push((format!("virtio{index}"), disk));
            order += &format!(";virtio{index}");
        }
        let firmware = vm.firmware.unwrap_or(VmFirmware::Bios);
        if firmware != VmFirmware::Bios {
            let keys = u8::from(firmware == VmFirmware::SecureBoot);
            let variables = format!("{storage}:1,efitype=4m,pre-enrolled-keys={keys}");
            form.push(("efidisk0".to_owned(), variables));
            form.push(("bios".to_owned(), "ovmf".to_owned()));
            // Only there can the firmware guard its keys from the system.
            form.push(("machine".to_owned(), "q35".to_owned()));
        }
        let cpu = match (kvm, vm.nested) {
            (true, Some(false)) => format!("host,flags={NO_NESTING}"),
            (true, _) => "host".to_owned(),
            (false, _) => "max".to_owned(),
        };
        let tpm = vm.tpm != Some(false);
        if tpm {
            form.push(("tpmstate0".to_owned(), format!("{storage}:1,version=v2.0")));
        }
        let options = [
            ("vmid", self.vmid().to_string()),
            ("name", self.node.name.to_string()),
            ("description", shape::description(id, firmware, tpm)),
            ("onboot", "1".into()),
            ("smbios1", format!("uuid={}", shape::uuid(id))),
            ("ostype", "l26".into()),
            ("kvm", u8::from(kvm).to_string()),
            ("cpu", cpu),
            ("cores", vm.cpus.to_string()),
            ("memory", (vm.memory.0 >> 20).to_string()),
            ("boot", order),
            ("serial0", "socket".into()),
            ("rng0", "source=/dev/urandom".into()),
        ];
        form.extend(options.map(|(key, value)| (key.to_owned(), value)));
        form
    }

    fn shape(&self, config: &Config) -> Shape {
        let count = |key| config.get(key).parse::<u64>().unwrap_or(1);
        let memory = config.get("memory");
        let memory = format!("{}MiB", property(memory, "current").unwrap_or(memory));
        let disks = config.disks().into_iter().filter(|(_, it)| self.is_own(it));
        // Sizes are like `32G`, in powers of two.
        let size = |(_, disk)| format!("{}iB", property(disk, "size")?).parse().ok();
        let nic = |(_, nic)| Some((mac_of(nic)?, property(nic, "bridge")?.to_owned()));
        let nics = config.numbered(&["net"]).into_iter();
        Shape {
            cpus: count("cores").saturating_mul(count("sockets")),
            memory: memory.parse().unwrap_or(Size(0)),
            disks: disks.filter_map(size).collect(),
            nics: nics.filter_map(nic).collect(),
            firmware: match property(config.get("efidisk0"), "pre-enrolled-keys") {
                _ if config.get("bios") != "ovmf" => VmFirmware::Bios,
                Some("1") => VmFirmware::SecureBoot,
                _ => VmFirmware::Uefi,
            },
            tpm: !config.get("tpmstate0").is_empty(),
            nested: !config.get("cpu").contains(NO_NESTING),
        }
    }
}
