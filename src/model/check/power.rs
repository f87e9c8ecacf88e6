//! The rules for `[host.*]`, and for `power` and `vm` on roles and nodes.

use super::Table;
use crate::{Driver, NodeSpec, Problem, Site};

/// Longer than any hypervisor's own names for pools, bridges and members.
const NAME_BYTES: usize = 100;

pub(super) fn check(site: &Site, problems: &mut Vec<Problem>) {
    for (name, host) in &site.hosts {
        let mut table = Table {
            kind: "host",
            name: name.as_str(),
            problems,
        };
        table.adopt(&[], host.hypervisor().err().unwrap_or_default());
        for (key, value) in [("node", &host.node), ("storage", &host.storage)] {
            match (host.driver, value) {
                (Driver::Proxmox, None) => {
                    let fix = format!("add {key} = \"NAME\", as Proxmox calls it");
                    table.fault(&[key], format!("{key} is missing"), fix);
                }
                (Driver::Libvirt, Some(_)) if key == "node" => {
                    table.fault(&[key], "libvirt takes no node", "remove it");
                }
                (_, Some(name)) => foreign_name(&[key], name, &mut table),
                (_, None) => {}
            }
        }
        if let Some((message, fix)) = host.ca.as_ref().and_then(super::webhooks::unfit) {
            table.fault(&["ca"], message, fix);
        }
        for (subnet, network) in &host.networks {
            let keys = ["networks", subnet.as_str()];
            foreign_name(&keys, network, &mut table);
            if !site.subnets.contains_key(subnet) {
                let fix = format!("add [subnet.{subnet}] to the site file, or remove this");
                table.fault(&keys, format!("there is no subnet {subnet}"), fix);
            }
        }
    }
    for (name, role) in &site.roles {
        let mut table = Table {
            kind: "role",
            name: name.as_str(),
            problems,
        };
        if let Some(power) = &role.power {
            table.adopt(&["power"], power.faults());
        }
        if let Some(vm) = &role.vm {
            table.adopt(&["vm"], vm.faults(site));
        }
        if role.power.is_some() && role.vm.is_some() {
            both(&mut table);
        }
    }
}

pub(super) fn node(site: &Site, spec: &NodeSpec, table: &mut Table) {
    if spec.power.is_some() && spec.vm.is_some() {
        return both(table);
    }
    // A role's mistakes are told once, and not again for each of its nodes.
    let role = site.role_of(spec);
    let power = role.and_then(|role| role.power.as_ref());
    // A role may hold only the login, and have nodes that lack an address.
    if let Some(keys) = spec.power.as_ref().and_then(|_| site.power_keys(spec)) {
        let told = power.map(|keys| keys.faults()).unwrap_or_default();
        let mut faults = keys.lacks();
        faults.retain(|fault| !told.contains(fault));
        table.adopt(&["power"], faults);
    }
    let subnet = spec.ip.and_then(|ip| site.subnet_of(ip)).map(|(_, it)| it);
    let needs_tpm =
        spec.tpm.is_some() || site.identity_on(Some(spec), subnet) == crate::Identity::Tpm;
    if needs_tpm && site.vm_keys(spec).is_some_and(|vm| vm.tpm == Some(false)) {
        let message = "its VM gets no TPM, and its tpm or identity requires one";
        table.fault(&["vm"], message, "remove tpm = false from its vm");
    }
    if site.is_secure_boot_vm(spec) && site.own_secure_boot(spec) == Some(false) {
        let message = "its VM starts only signed loaders, and secure_boot = false gives it iPXE";
        let fix = "remove secure_boot = false, or use firmware = \"uefi\"";
        table.fault(&["vm"], message, fix);
    }
    if let Some(Err(mut faults)) = site.blueprint(spec) {
        let vm = role.and_then(|role| role.vm.as_ref());
        let told = vm.map(|keys| keys.faults(site)).unwrap_or_default();
        faults.retain(|fault| !told.contains(fault));
        table.adopt(&["vm"], faults);
    }
}

fn both(table: &mut Table) {
    let message = "a VM is powered by its host, so it takes no power";
    table.fault(&["power"], message, "remove power or vm");
}

/// A name that goes into a hypervisor's commands and option lists.
fn foreign_name(keys: &[&str], name: &str, table: &mut Table) {
    let fits = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.len() > NAME_BYTES
        || !name.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !name.chars().all(fits)
    {
        let fix = format!("use 1 to {NAME_BYTES} letters, digits, hyphens, underscores and dots");
        table.fault(keys, "this cannot be a name on a hypervisor", fix);
    }
}

impl Table<'_> {
    /// Takes problems whose paths start at `keys` of this table.
    fn adopt(&mut self, keys: &[&str], problems: Vec<Problem>) {
        for Problem {
            path, message, fix, ..
        } in problems
        {
            let below = path.iter().map(String::as_str);
            let path: Vec<_> = keys.iter().copied().chain(below).collect();
            self.fault(&path, message, fix);
        }
    }
}
