//! A node's further networks, beside the one that it boots from. A plane is a
//! static address in one subnet, on a NIC or a bond, with or without a VLAN tag.

use super::{Mac, Name, Node, NodeSpec, Subnet, keys, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, fmt, net::Ipv4Addr};

/// What a subnet with no `mtu` is taken to have.
pub const ETHERNET_MTU: u16 = 1500;

word_enum!(
    /// A bond's mode, as Linux, netplan, systemd and NetworkManager all spell it.
    Bond, "a bond mode" {
    Lacp = "802.3ad",
    ActiveBackup = "active-backup",
    RoundRobin = "balance-rr",
    Xor = "balance-xor",
    Tlb = "balance-tlb",
    Alb = "balance-alb",
    Broadcast = "broadcast",
});

/// A node's place on a further network. It has `mac`, or else `macs` and `bond`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Plane {
    /// Its NIC, which may be the boot NIC or another plane's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<Mac>,
    /// The 2 to 16 NICs of a bond.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub macs: Vec<Mac>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bond: Option<Bond>,
    /// Overrides the subnet's `vlan`; 0 means untagged.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-file" = { "fix": "write a VLAN id without quotes, like 30" }))]
    pub vlan: Option<u16>,
    /// Its address. Without one, the region allocates it from the subnet's pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<Ipv4Addr>,
}

impl Plane {
    /// The NICs under it. Planes with the same ones share a link.
    pub fn nics(&self) -> BTreeSet<Mac> {
        self.mac.iter().chain(&self.macs).copied().collect()
    }

    /// The VLAN id that its frames carry.
    pub fn tag(&self, subnet: &Subnet) -> Option<u16> {
        self.vlan.or(subnet.vlan).filter(|id| *id != 0)
    }
}

/// As the site file writes it.
impl fmt::Display for Plane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&keys::in_one_line(self))
    }
}

/// A node's place on a further network, as it takes effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlaneView {
    pub ip: Ipv4Addr,
    /// Whether an operator chose `ip`.
    pub fixed_ip: bool,
    pub macs: BTreeSet<Mac>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bond: Option<Bond>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
}

impl fmt::Display for PlaneView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.fixed_ip { "fixed" } else { "allocated" };
        write!(f, "{} ({kind}) on ", self.ip)?;
        if let Some(id) = self.vlan {
            write!(f, "VLAN {id} of ")?;
        }
        if let Some(mode) = self.bond {
            write!(f, "the {mode} bond of ")?;
        }
        let macs: Vec<_> = self.macs.iter().map(Mac::to_string).collect();
        f.write_str(&macs.join(", "))
    }
}

impl super::Inventory {
    /// Those of `macs` that none of its NICs has.
    pub fn lacks(&self, macs: impl IntoIterator<Item = Mac>) -> Vec<Mac> {
        let absent = |mac: &Mac| self.nics.iter().all(|nic| nic.mac != *mac);
        macs.into_iter().filter(absent).collect()
    }
}

impl NodeSpec {
    pub fn plane_macs(&self) -> BTreeSet<Mac> {
        self.nic.values().flat_map(Plane::nics).collect()
    }
}

impl Node {
    /// The address of each plane, declared or allocated.
    pub fn plane_ips(&self) -> impl Iterator<Item = (&Name, Ipv4Addr)> {
        self.spec.nic.iter().filter_map(|(name, plane)| {
            Some((name, plane.ip.or(self.allocated.get(name).copied())?))
        })
    }

    /// Every address that no other machine may have.
    pub fn addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.reserved_ip().into_iter().chain(self.further_ips())
    }

    /// Those but its reserved one, each once.
    pub fn further_ips(&self) -> BTreeSet<Ipv4Addr> {
        let planes = self.plane_ips().map(|(_, ip)| ip);
        let old = self.old_ips.iter().copied();
        let old = old.filter(|ip| Some(*ip) != self.reserved_ip());
        planes.chain(old).collect()
    }

    /// Its planes, in the order of their subnets' names.
    pub fn planes(&self, site: &super::Site) -> impl Iterator<Item = (Name, PlaneView)> {
        self.plane_ips().filter_map(|(name, ip)| {
            let plane = &self.spec.nic[name];
            let view = PlaneView {
                ip,
                fixed_ip: plane.ip.is_some(),
                macs: plane.nics(),
                bond: plane.bond,
                vlan: plane.tag(site.subnets.get(name)?),
            };
            Some((name.clone(), view))
        })
    }
}
