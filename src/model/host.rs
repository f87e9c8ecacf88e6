//! The hypervisors on which VMs are composed, and how each is reached.

use super::{
    CaFile, Control, Driver, Fingerprint, LibvirtUri, Name, PowerKeys, Problem, SecretRef, Server,
    Size,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A hypervisor on which VMs are composed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Host {
    /// `libvirt`, `proxmox`, `incus` or `lxd`.
    #[schemars(extend("x-file" = {
        "required": r#""libvirt", "proxmox", "incus" or "lxd""#,
        "stand_in": "libvirt",
    }))]
    pub driver: Driver,
    /// The rack that reaches it, and that its VMs belong to.
    #[schemars(extend("x-file" = {
        "required": r#""NAME", the rack that reaches it"#,
        "stand_in": "unread",
    }))]
    pub rack: Name,
    /// Like `qemu+ssh://ops@10.12.0.2/system` or `https://10.12.0.2:8006`.
    #[schemars(extend("x-file" = { "required": r#""qemu+ssh://ops@10.12.0.2/system""# }))]
    pub address: String,
    /// What the host calls the network or bridge of each subnet.
    #[schemars(extend("x-file" = {
        "required": r#"{ SUBNET = "BRIDGE" }"#,
        "fix": r#"write it like networks = { SUBNET = "BRIDGE" }"#,
    }))]
    pub networks: BTreeMap<Name, String>,
    /// The pool for its VMs' disks, by default `default`. For Proxmox, a storage, and required.
    pub storage: Option<String>,
    /// The member of the cluster to make VMs on. Proxmox needs it, and so does a cluster of
    /// Incus or LXD.
    pub node: Option<String>,
    /// For Proxmox: the secret that holds the API token.
    pub token: Option<SecretRef>,
    /// The only certificate to accept. Not for libvirt.
    pub fingerprint: Option<Fingerprint>,
    /// A PEM file of the only CAs to trust, in place of a `fingerprint`. Not for libvirt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<CaFile>,
    /// For Incus and LXD: the secret that holds the client certificate and its key, as PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<SecretRef>,
    /// For Incus and LXD: the project to make VMs in. By default, `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// What all its VMs may have together, whoever made them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Capacity>,
}

/// What all of a host's VMs may have together, whether they are on or off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("x-file" = {
    "fix": r#"write it like capacity = { cpus = 128, memory = "240GiB" }"#,
}))]
pub struct Capacity {
    /// Virtual CPUs. By default, 4 for each of the host's threads.
    pub cpus: Option<u32>,
    /// Memory. By default, the host's.
    pub memory: Option<Size>,
    /// The full sizes of their disks in the host's `storage`. By default, its size.
    pub storage: Option<Size>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hypervisor {
    Libvirt(LibvirtUri),
    Proxmox { server: Server, token: Name },
    Incus(IncusHost),
}

/// A project on a server of Incus or LXD.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IncusHost {
    pub driver: Driver,
    pub server: Server,
    pub certificate: Name,
    pub project: String,
    /// In a cluster, the member that VMs are made on.
    pub member: Option<String>,
}

impl Hypervisor {
    pub fn secret(&self) -> Option<&Name> {
        match self {
            Self::Libvirt(_) => None,
            Self::Proxmox { token, .. } => Some(token),
            Self::Incus(host) => Some(&host.certificate),
        }
    }
}

impl Host {
    /// How to reach it. A problem's path starts at this table.
    pub fn hypervisor(&self) -> Result<Hypervisor, Vec<Problem>> {
        let keys = PowerKeys {
            driver: Some(self.driver),
            address: Some(self.address.clone()),
            token: self.token.clone(),
            fingerprint: self.fingerprint,
            certificate: self.certificate.clone(),
            project: self.project.clone(),
            ..PowerKeys::default()
        };
        let makes_vms = Driver::HYPERVISORS.contains(&self.driver);
        let Some(Control::Guest { mut on, .. }) = makes_vms.then(|| keys.control()).transpose()?
        else {
            let message = format!("{} cannot make VMs", self.driver);
            let fix = "use libvirt, proxmox, incus or lxd";
            return Err(vec![Problem::new(&["driver"], message, fix)]);
        };
        let server = match &mut on {
            Hypervisor::Libvirt(_) => None,
            Hypervisor::Proxmox { server, .. } => Some(server),
            Hypervisor::Incus(host) => {
                host.member.clone_from(&self.node);
                Some(&mut host.server)
            }
        };
        let (message, fix) = match server {
            _ if self.ca.is_none() => return Ok(on),
            None => ("libvirt takes no ca", "remove it"),
            Some(server) if !server.address.tls => (
                "an http:// address shows no certificate",
                "use https://, or remove the ca",
            ),
            Some(_) if self.fingerprint.is_some() => (
                "ca has no effect beside a fingerprint",
                "remove one of them",
            ),
            Some(server) => {
                server.ca.clone_from(&self.ca);
                return Ok(on);
            }
        };
        Err(vec![Problem::new(&["ca"], message, fix)])
    }
}
