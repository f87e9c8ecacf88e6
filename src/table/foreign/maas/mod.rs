//! What `maas PROFILE machines read` prints. That names only each machine's kind
//! of power; the settings are in what `machines power-parameters` prints.

mod planes;

use super::{
    Place,
    collector::{Collector, Machine, quote},
    json::{Json, Raw, list, object},
};
use planes::Interface;
use rackd_model::{DiskHints, Driver, Firmware, PowerKeys, Privilege, Problem, Secret, SecretRef};
use serde::Deserialize;
use std::collections::HashMap;

const PROXMOX_PORT: u16 = 8006;
const LXD_PORT: u16 = 8443;

#[derive(Default)]
pub(super) struct Export {
    machines: Vec<(Place, Entry)>,
    /// By system id.
    power: HashMap<String, Power>,
    power_file: Option<Place>,
}

#[derive(Deserialize)]
struct Entry {
    system_id: String,
    hostname: String,
    status_name: String,
    boot_interface: Option<Interface>,
    boot_disk: Option<Disk>,
    #[serde(default)]
    interface_set: Vec<Interface>,
    #[serde(default)]
    tag_names: Vec<String>,
    zone: Option<Named>,
    pool: Option<Named>,
    owner: Option<String>,
    power_type: Option<String>,
    power_parameters: Option<Power>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Disk {
    serial: Option<String>,
    /// Such as `/dev/disk/by-id/wwn-0x5000…`.
    id_path: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Power {
    power_address: Option<String>,
    power_user: Option<String>,
    power_pass: Option<String>,
    power_id: Option<String>,
    node_id: Option<String>,
    k_g: Option<String>,
    power_driver: Option<String>,
    power_boot_type: Option<String>,
    cipher_suite_id: Option<String>,
    privilege_level: Option<String>,
    /// A list, or in some releases its text.
    workaround_flags: serde_json::Value,
    power_token_name: Option<String>,
    power_token_secret: Option<String>,
    power_vm_name: Option<String>,
    instance_name: Option<String>,
    project: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl Export {
    /// Whether the file is one of MAAS's two.
    pub(super) fn read<'a>(&mut self, json: &Json<'a>, root: Raw<'a>) -> Result<bool, Problem> {
        let has = |part: &Raw<'a>, wanted: fn(&str) -> bool| {
            object(part).is_some_and(|keys| keys.keys().any(|key| wanted(key)))
        };
        let entries = list(root).unwrap_or(vec![root]);
        if entries
            .first()
            .is_some_and(|first| has(first, |key| key == "system_id"))
        {
            for entry in entries {
                let read = json.read(entry, "a machine of MAAS")?;
                self.machines.push((json.place(entry), read));
            }
            return Ok(true);
        }
        let by_id = object(root).unwrap_or_default();
        if !by_id
            .values()
            .any(|it| has(it, |key| key.starts_with("power_")))
        {
            return Ok(false);
        }
        self.power_file = Some(json.place(root));
        for (id, settings) in by_id.into_iter().filter(|(_, it)| object(it).is_some()) {
            self.power
                .insert(id, json.read(settings, "a machine's power settings")?);
        }
        Ok(true)
    }

    pub(super) fn finish(mut self, collector: &mut Collector) {
        if let Some(place) = self.power_file.filter(|_| self.machines.is_empty()) {
            let fix = "give the output of `maas PROFILE machines read` in the same command";
            return collector.mistake(place, "these power settings have no machines", fix);
        }
        if !self.machines.is_empty() {
            collector.omit("MAAS's storage layouts and inventories".to_owned());
        }
        if self.machines.iter().any(|(_, it)| it.boot_disk.is_some()) {
            let note = "each node's `disk` is MAAS's boot disk, which a deployment writes over";
            collector.notes.push(note.to_owned());
        }
        for (place, mut entry) in self.machines {
            let power = self.power.remove(&entry.system_id);
            let power = power.or(entry.power_parameters.take());
            if let Some(mut machine) = entry.machine(place, collector) {
                switch(&mut machine, entry.power_type.as_deref(), power);
                collector.add(machine);
            }
        }
    }
}

impl Entry {
    fn machine(&self, place: Place, collector: &mut Collector) -> Option<Machine> {
        let physical = || self.interface_set.iter().find(|it| it.kind == "physical");
        let boot = self.boot_interface.as_ref().or_else(physical);
        let Some((boot, mac)) = boot.and_then(|it| Some((it, it.mac_address.as_ref()?))) else {
            collector.skip(place, &self.hostname, "MAAS knows no MAC of it");
            return None;
        };
        let mut machine = Machine::new(place, Some(&self.hostname), collector.mac(place, mac)?);
        planes::connect(&mut machine, boot, &self.interface_set, collector.site);
        let chosen = |named: &'_ Option<Named>| {
            let name = named.as_ref().map(|it| it.name.clone());
            name.filter(|name| name != "default")
        };
        machine.row.spec.zone = chosen(&self.zone).and_then(|zone| machine.group("zone", &zone));
        self.tag_names.iter().for_each(|tag| machine.tag(tag));
        for (key, value) in [("pool", chosen(&self.pool)), ("owner", self.owner.clone())] {
            value.inspect(|value| machine.tag(&format!("{key}={value}")));
        }
        // A machine in or near rescue mode has its OS on its disk too.
        let status = self.status_name.to_lowercase();
        machine.row.adopt = status == "deployed" || status.contains("rescue");
        if !machine.row.adopt && status != "ready" {
            let status = quote(&self.status_name);
            machine.drop(format!(
                "the status {status}; it is only declared, without its boot disk"
            ));
        } else if let Some(disk) = &self.boot_disk {
            // A hint lets a deployment overwrite the disk, so it must be free or protected.
            machine.row.spec.disk = disk.hints().map(Box::new);
            if machine.row.spec.disk.is_none() {
                machine.drop("the boot disk, of which MAAS knows no serial number or WWN");
            }
        }
        Some(machine)
    }
}

impl Disk {
    fn hints(&self) -> Option<DiskHints> {
        let serial = self
            .serial
            .as_deref()
            .map(str::trim)
            .filter(|it| !it.is_empty());
        let wwn = self.id_path.as_deref().and_then(|path| {
            let id = path.rsplit('/').next()?;
            id.strip_prefix("wwn-")
                .or(id.strip_prefix("nvme-").filter(|it| it.starts_with("eui.")))
        });
        // Behind a RAID controller, several disks may report one serial number.
        let hints = DiskHints {
            wwn: wwn.map(str::to_owned),
            serial: serial.filter(|_| wwn.is_none()).map(str::to_owned),
            ..DiskHints::default()
        };
        (serial.or(wwn).is_some() && hints.fault().is_none()).then_some(hints)
    }
}

fn switch(machine: &mut Machine, kind: Option<&str>, settings: Option<Power>) {
    let driver = match kind.unwrap_or_default() {
        "" => return,
        "manual" => Driver::Manual,
        "ipmi" => Driver::Ipmi,
        "redfish" => Driver::Redfish,
        "virsh" => Driver::Libvirt,
        "proxmox" => Driver::Proxmox,
        "lxd" => Driver::Lxd,
        other => {
            return machine.drop(format!(
                "power by {}: rackd has no such driver",
                quote(other)
            ));
        }
    };
    let Some(settings) = settings.or((driver == Driver::Manual).then(Power::default)) else {
        return machine.drop(
            "power; give the output of `maas PROFILE machines power-parameters` as a further file",
        );
    };
    let Some(secret) = crate::bmc::secret_of(&machine.row) else {
        return;
    };
    let (keys, value) = settings.keys(driver, secret, machine);
    match keys.control().map_err(|faults| faults.into_iter().next()) {
        Err(fault) => {
            let reason = fault.map(|fault| fault.message).unwrap_or_default();
            machine.drop(format!("power by {driver}: {reason}"));
        }
        Ok(_) => {
            machine.row.spec.power = Some(Box::new(keys));
            machine.row.power_secret = value.map(Secret::new);
        }
    }
}

impl Power {
    fn ipmi(&self, machine: &mut Machine) -> PowerKeys {
        if self.power_driver.as_deref() == Some("LAN") {
            machine.drop("IPMI 1.5; rackd speaks only 2.0");
        }
        // MAAS sets this one on every machine, and ipmitool needs no such flag.
        let flags = self
            .workaround_flags
            .to_string()
            .replace("opensesspriv", "");
        if flags != "null" && flags.contains(char::is_alphabetic) {
            machine.drop("FreeIPMI's workaround flags");
        }
        let privilege = self
            .privilege_level
            .as_deref()
            .and_then(|it| it.parse().ok());
        PowerKeys {
            firmware: match self.power_boot_type.as_deref() {
                Some("efi") => Some(Firmware::Uefi),
                Some("legacy") => Some(Firmware::Bios),
                _ => None,
            },
            cipher_suite: self
                .cipher_suite_id
                .as_deref()
                .and_then(|it| it.parse().ok()),
            // That is MAAS's default, so its user may have no more.
            privilege: privilege.or(Some(Privilege::Operator)),
            ..PowerKeys::default()
        }
    }

    /// The node's `power` table, and the value of the secret that it names.
    fn keys(
        self,
        driver: Driver,
        secret: SecretRef,
        machine: &mut Machine,
    ) -> (PowerKeys, Option<String>) {
        let set = |value: Option<String>| value.filter(|text| !text.is_empty());
        let mut keys = match driver {
            Driver::Ipmi => self.ipmi(machine),
            _ => PowerKeys::default(),
        };
        keys.driver = Some(driver);
        let (address, user) = (set(self.power_address), set(self.power_user));
        let password = set(self.power_pass);
        let url = |address: &str| match address.contains("://") {
            true => address.trim_end_matches('/').to_owned(),
            false => format!("https://{}", address.trim_end_matches('/')),
        };
        let with_port = |url: String, port: u16| match url.matches(':').count() {
            1 => format!("{url}:{port}"),
            _ => url,
        };
        let value = match driver {
            Driver::Ipmi | Driver::Redfish => {
                if set(self.k_g).is_some() {
                    machine.drop("the BMC's K_g key");
                }
                let system = set(self.node_id).map(|id| format!("/redfish/v1/Systems/{id}"));
                keys.address = match driver {
                    Driver::Redfish => address.map(|it| url(&it) + &system.unwrap_or_default()),
                    _ => address,
                };
                (keys.user, keys.password) = (user, password.as_ref().map(|_| secret));
                password
            }
            Driver::Libvirt => {
                if password.is_some() {
                    machine.drop("the hypervisor's password; give the rack an SSH key");
                }
                (keys.address, keys.name) = (address, set(self.power_id));
                None
            }
            Driver::Proxmox => {
                let id = set(self.power_token_name).map(|name| match name.contains('!') {
                    true => name,
                    false => format!("{}!{name}", user.unwrap_or_default()),
                });
                let token = id.zip(set(self.power_token_secret));
                keys.address = address.map(|it| with_port(url(&it), PROXMOX_PORT));
                (keys.name, keys.token) = (set(self.power_vm_name), token.as_ref().map(|_| secret));
                token.map(|(id, value)| format!("{id}={value}"))
            }
            Driver::Incus | Driver::Lxd => {
                let pair = set(self.certificate).zip(set(self.key));
                keys.address = address.map(|it| with_port(url(&it), LXD_PORT));
                (keys.name, keys.project) = (set(self.instance_name), set(self.project));
                keys.certificate = pair.as_ref().map(|_| secret);
                pair.map(|(certificate, key)| format!("{certificate}\n{key}"))
            }
            Driver::Webhook | Driver::Manual => None,
        };
        (keys, value)
    }
}
