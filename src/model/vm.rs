//! The VMs that `node compose` makes.

use super::{
    DhcpMode, Digest, Driver, Host, Mac, Name, NodeSpec, Problem, Site, Size, keys, power::need,
    word_enum,
};
use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// Proxmox has 16 virtio disks, and as many fit beside the NICs in libvirt.
const DISKS: usize = 16;
/// Proxmox has no more.
const NICS: usize = 32;
/// Proxmox takes no less.
const LEAST_MEMORY: Size = Size(16 * MIB);

word_enum!(VmFirmware, "a VM's firmware" {
    Bios = "bios",
    /// UEFI, with Secure Boot off.
    Uefi = "uefi",
    /// UEFI, with Secure Boot on and Microsoft's keys.
    SecureBoot = "secure-boot" | "secure_boot",
});

/// Makes a node a VM. A node and its role may each leave keys to the other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("x-file" = {
    "stand_in": {},
    "fix": r#"write it like vm = { host = "kvm0", cpus = 2, memory = "4GiB" }"#,
}))]
#[derive(Display)]
// As the site file writes it.
#[display("{}", keys::in_one_line(self))]
pub struct VmKeys {
    /// The hypervisor that it runs on.
    pub host: Option<Name>,
    /// Its virtual CPUs.
    pub cpus: Option<u16>,
    /// Its memory, in whole MiB.
    pub memory: Option<Size>,
    /// The sizes of up to 16 disks, in whole MiB, or whole GiB on Proxmox.
    pub disks: Option<Vec<Size>>,
    /// Whether it gets a TPM 2.0. By default it does, unless its libvirt host has no swtpm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpm: Option<bool>,
    /// By default, `bios` on libvirt and Proxmox, and `uefi` on Incus and LXD.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware: Option<VmFirmware>,
    /// Whether it can run VMs of its own. By default it can if its host allows that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nested: Option<bool>,
}

/// A VM's host and sizes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Vm {
    pub host: Name,
    pub cpus: u16,
    pub memory: Size,
    pub disks: Vec<Size>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tpm: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firmware: Option<VmFirmware>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nested: Option<bool>,
}

/// All that a hypervisor is told to make.
#[derive(Clone, Debug)]
pub struct Blueprint {
    pub vm: Vm,
    pub host: Host,
    /// Each NIC and the host's name for its network, the boot NIC first.
    pub nics: Vec<(Mac, String)>,
}

impl VmKeys {
    /// What is wrong with the keys that are set. Paths start at this table.
    pub fn faults(&self, site: &Site) -> Vec<Problem> {
        let mut faults = Vec::new();
        let mut fault = |key, message: String, fix: &str| {
            faults.push(Problem::new(&[key], message, fix));
        };
        let host = self.host.as_ref().map(|name| (name, site.hosts.get(name)));
        if let Some((name, None)) = host {
            let fix = format!("add [host.{name}] to the site file");
            fault("host", format!("there is no host {name}"), &fix);
        }
        if self.cpus == Some(0) {
            fault("cpus", "a VM needs a CPU".into(), "give it at least 1");
        }
        if let Some(size) = self.memory
            && (size < LEAST_MEMORY || !size.0.is_multiple_of(MIB))
        {
            let fix = format!("write whole MiB or GiB, at least {LEAST_MEMORY}");
            fault("memory", format!("no VM can have exactly {size}"), &fix);
        }
        let (unit, units) = match host {
            Some((_, Some(host))) if host.driver == Driver::Proxmox => (GIB, "GiB, for Proxmox"),
            _ => (MIB, "MiB or GiB"),
        };
        let disks = self.disks.as_deref().unwrap_or_default();
        if disks.len() > DISKS {
            let message = format!("it has {} disks, and the limit is {DISKS}", disks.len());
            fault("disks", message, "remove some");
        }
        let odd = |size: &&Size| size.0 == 0 || !size.0.is_multiple_of(unit);
        if let Some(size) = disks.iter().find(odd) {
            let message = format!("no disk can have exactly {size}");
            fault("disks", message, &format!("write whole {units}"));
        }
        faults
    }

    pub fn complete(&self) -> Result<Vm, Problem> {
        Ok(Vm {
            host: need("host", &self.host, "\"NAME\", from a [host.NAME]")?.clone(),
            cpus: *need("cpus", &self.cpus, "2")?,
            memory: *need("memory", &self.memory, "\"4GiB\"")?,
            disks: self.disks.clone().unwrap_or_default(),
            tpm: self.tpm,
            firmware: self.firmware,
            nested: self.nested,
        })
    }
}

impl Mac {
    /// The address of a VM's NIC that was given none: locally administered,
    /// and the same whenever `name` is.
    pub fn derived(name: &str) -> Self {
        let [a, b, c, d, e, ..] = Digest::of(name.to_ascii_lowercase().as_bytes()).0;
        Self([0x52, a, b, c, d, e])
    }
}

impl Site {
    /// A node's `vm` table, filled in from its role's.
    pub fn vm_keys(&self, spec: &NodeSpec) -> Option<VmKeys> {
        let role = self.role_of(spec).and_then(|role| role.vm.clone());
        match (spec.vm.as_deref().cloned(), role) {
            (Some(own), Some(role)) => Some(VmKeys {
                host: own.host.or(role.host),
                cpus: own.cpus.or(role.cpus),
                memory: own.memory.or(role.memory),
                disks: own.disks.or(role.disks),
                tpm: own.tpm.or(role.tpm),
                firmware: own.firmware.or(role.firmware),
                nested: own.nested.or(role.nested),
            }),
            // A node with a BMC of its own is not one of its role's VMs.
            (None, _) if spec.power.is_some() => None,
            (own, role) => own.or(role),
        }
    }

    pub(crate) fn host_of(&self, spec: &NodeSpec) -> Option<&Host> {
        self.hosts.get(&self.vm_keys(spec)?.host?)
    }

    /// Whether the node is a VM whose firmware starts only signed loaders.
    pub(crate) fn is_secure_boot_vm(&self, spec: &NodeSpec) -> bool {
        (self.vm_keys(spec)).is_some_and(|vm| vm.firmware == Some(VmFirmware::SecureBoot))
    }

    /// A driver or key in a node's `power`, `vm` or host that a rack knows only if its
    /// heartbeat has `vm_settings`.
    pub fn newer_vm_setting(&self, spec: &NodeSpec) -> Option<&'static str> {
        if (self.power_keys(spec)).is_some_and(|it| it.make_user.is_some()) {
            return Some("power.make_user");
        }
        let driver = self.control(spec)?.driver();
        let (vm, host) = (self.vm_keys(spec).unwrap_or_default(), self.host_of(spec));
        let newer = [
            (driver.as_str(), driver.is_incus_or_lxd()),
            ("power.boot", self.network_boot(spec).is_some()),
            ("vm.firmware", vm.firmware.is_some()),
            ("vm.nested", vm.nested.is_some()),
            ("vm.tpm", vm.tpm.is_some()),
            ("a host's ca", host.is_some_and(|it| it.ca.is_some())),
            (
                "a host's capacity",
                host.is_some_and(|it| it.capacity.is_some()),
            ),
        ];
        Some(newer.into_iter().find(|(_, used)| *used)?.0)
    }

    /// What to make for a node that is a VM. Paths start at its `vm` table.
    pub fn blueprint(&self, spec: &NodeSpec) -> Option<Result<Blueprint, Vec<Problem>>> {
        let keys = self.vm_keys(spec)?;
        let faults = keys.faults(self);
        Some(match faults.is_empty() {
            true => self.draw(spec, &keys).map_err(|problem| vec![problem]),
            false => Err(faults),
        })
    }

    fn draw(&self, spec: &NodeSpec, keys: &VmKeys) -> Result<Blueprint, Problem> {
        let vm = keys.complete()?;
        let (name, host) = (&vm.host, self.hosts[&vm.host].clone());
        if host.driver.is_incus_or_lxd() && vm.disks.is_empty() {
            let message = format!("a VM on {} needs a disk", host.driver);
            return Err(Problem::new(&["disks"], message, "add disks = [\"8GiB\"]"));
        }
        let fault = |message: String, fix: String| Problem::new(&["host"], message, fix);
        let boots = |subnet: &&Name| {
            let subnet = self.subnets.get(*subnet);
            subnet.is_some_and(|it| it.dhcp != DhcpMode::Off && it.racks.contains(&host.rack))
        };
        let booting: Vec<_> = host.networks.keys().filter(boots).collect();
        let boot = match (spec.ip.and_then(|ip| self.subnet_of(ip)), &booting[..]) {
            (Some((subnet, _)), _) => subnet,
            (None, [only]) => *only,
            (None, all) => {
                let (count, rack) = (all.len(), &host.rack);
                return Err(fault(
                    format!("host {name} has {count} networks that rack {rack} boots nodes on"),
                    "give the node an ip, which tells its boot network".to_owned(),
                ));
            }
        };
        let serving = &self.subnets[boot].racks;
        let shared = |rack: &&Name| serving.contains(rack) && serving.contains(&host.rack);
        let mut racks = serving
            .iter()
            .chain(&spec.rack)
            .filter(|rack| !shared(rack));
        if let Some(other) = racks.find(|rack| **rack != host.rack) {
            return Err(fault(
                format!(
                    "host {name} is on rack {}, and the node on {other}",
                    host.rack
                ),
                "choose a host of the node's rack".to_owned(),
            ));
        }
        let nic = |(subnet, mac): (&Name, Mac)| match host.networks.get(subnet) {
            Some(network) => Ok((mac, network.clone())),
            None => Err(fault(
                format!("host {name} has no network for subnet {subnet}"),
                format!("add {subnet} = \"BRIDGE\" to the networks of [host.{name}]"),
            )),
        };
        // A NIC that planes share is plugged into the network of the first.
        let mut wiring = vec![(boot, spec.mac)];
        for (name, plane) in &spec.nic {
            let subnet = if self.is_boot_link(name, plane) {
                boot
            } else {
                name
            };
            for mac in plane.nics() {
                if wiring.iter().all(|(_, known)| *known != mac) {
                    wiring.push((subnet, mac));
                }
            }
        }
        if wiring.len() > NICS {
            let message = format!("the VM has {} NICs, and the limit is {NICS}", wiring.len());
            return Err(fault(
                message,
                "let planes share one, with VLANs".to_owned(),
            ));
        }
        let nics = wiring.into_iter().map(nic).collect::<Result<_, _>>()?;
        Ok(Blueprint { vm, host, nics })
    }
}
