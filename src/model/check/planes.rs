//! The rules for a node's `nic.*`.

use super::{Table, host_fault};
use crate::{
    DhcpMode, ETHERNET_MTU, Label, Mac, Name, NodeSpec, Plane, Problem, Site, Subnet, limits,
};
use std::{
    collections::{BTreeMap, HashMap},
    ops::RangeInclusive,
};

/// 802.1Q keeps 0 and 4095 for itself.
pub(super) const VLAN_IDS: RangeInclusive<u16> = 1..=4094;

pub(super) fn check(site: &Site, spec: &NodeSpec, table: &mut Table) {
    if spec.nic.len() > limits::PLANES {
        let (count, limit) = (spec.nic.len(), limits::PLANES);
        let message = format!("it has {count} planes, and the limit is {limit}");
        return table.fault(&["nic"], message, "remove some");
    }
    let boot = spec.ip.and_then(|ip| site.subnet_of(ip));
    let mut sound = Vec::new();
    for (name, plane) in &spec.nic {
        let keys = ["nic", name.as_str()];
        let Some(subnet) = site.subnets.get(name) else {
            let fix = format!("name a plane after its subnet, or add [subnet.{name}]");
            table.fault(&keys, format!("the site has no subnet {name}"), fix);
            continue;
        };
        if boot.is_some_and(|(boot, _)| boot == name) {
            let message = format!("the node's own ip is already in subnet {name}");
            let fix = "remove this plane: mac and ip describe the network that it boots from";
            table.fault(&keys, message, fix);
            continue;
        }
        if let Some((message, fix)) = address(name, subnet, plane) {
            table.fault(&["nic", name.as_str(), "ip"], message, fix);
        }
        match shape(plane) {
            Some((key, message, fix)) => table.fault(&["nic", name.as_str(), key], message, fix),
            None => sound.push((name, plane, subnet)),
        }
    }
    for (index, this) in sound.iter().enumerate() {
        let fault = sound[..index]
            .iter()
            .find_map(|earlier| sharing(*earlier, *this))
            .or_else(|| on_boot_nic(spec.mac, boot.map(|(_, subnet)| subnet), *this));
        if let Some((message, fix)) = fault {
            table.fault(&["nic", this.0.as_str()], message, fix);
        }
    }
}

/// What is wrong with a plane's own keys, and which key.
fn shape(plane: &Plane) -> Option<(&'static str, String, String)> {
    let fault = |key, message: &str, fix: &str| Some((key, message.to_owned(), fix.to_owned()));
    let (nics, listed) = (plane.nics(), plane.macs.len());
    let choose = "write mac for one NIC, or macs and bond for several";
    if nics.is_empty() {
        fault("mac", "mac is missing", choose)
    } else if plane.mac.is_some() && (listed > 0 || plane.bond.is_some()) {
        fault("mac", "mac cannot stand beside macs or bond", choose)
    } else if listed > 0 && plane.bond.is_none() {
        let fix = "add bond = \"802.3ad\" or \"active-backup\", as the switch is set up";
        fault("macs", "the bond has no mode", fix)
    } else if listed > nics.len() {
        fault("macs", "a MAC is listed twice", "list each NIC once")
    } else if listed == 1 || listed > limits::BOND_NICS {
        let fix = format!("list 2 to {} NICs", limits::BOND_NICS);
        fault("macs", &format!("a bond cannot be made of {listed}"), &fix)
    } else if let Some(mac) = nics.iter().find(|mac| !mac.is_unicast()) {
        let message = format!("no NIC has the address {mac}: it is zero or multicast");
        let key = if listed > 0 { "macs" } else { "mac" };
        fault(key, &message, "use the NIC's own address")
    } else if let Some(id) = plane.vlan.filter(|id| id > VLAN_IDS.end()) {
        let fix = "use 1 to 4094, or 0 for untagged";
        fault("vlan", &format!("{id} is not a VLAN id"), fix)
    } else {
        None
    }
}

/// A plane keeps out of a pool that DHCP leases from. The region cannot see a
/// rack's leases, and that rack may not know the node.
fn address(name: &Name, subnet: &Subnet, plane: &Plane) -> Option<(String, String)> {
    let Some(ip) = plane.ip else {
        return match (subnet.dhcp, subnet.pool) {
            (DhcpMode::Off, Some(_)) => None,
            (DhcpMode::Off, None) => Some((
                format!("subnet {name} has no pool to allocate an address from"),
                "give the plane an ip, or the subnet a pool".to_owned(),
            )),
            _ => Some((
                format!("DHCP leases the addresses of subnet {name}, so none is allocated"),
                "give the plane an ip that DHCP does not lease".to_owned(),
            )),
        };
    };
    let leased = subnet.pool.filter(|_| subnet.dhcp == DhcpMode::Serve);
    if subnet.gateway == Some(ip) {
        let message = format!("{ip} is the gateway of subnet {name}");
        Some((message, "give the plane another address".to_owned()))
    } else if let Some(pool) = leased.filter(|pool| pool.contains(ip)) {
        let message = format!("DHCP may lease {ip} to another machine");
        Some((message, format!("use an address outside the pool {pool}")))
    } else {
        host_fault(subnet.cidr, ip)
    }
}

type Placed<'a> = (&'a Name, &'a Plane, &'a Subnet);

fn mtu(subnet: &Subnet) -> u16 {
    subnet.mtu.unwrap_or(ETHERNET_MTU)
}

/// Why two planes cannot have the NICs that they have in common.
fn sharing(first: Placed, second: Placed) -> Option<(String, String)> {
    let ((a, one, one_subnet), (b, other, other_subnet)) = (first, second);
    let shared = *one.nics().intersection(&other.nics()).next()?;
    if (one.nics(), one.bond) != (other.nics(), other.bond) {
        let message = format!("{a} and {b} both use {shared}, but not as the same bond");
        return Some((message, "give both the same macs and bond".to_owned()));
    }
    let (untagged, tagged) = match (one.tag(one_subnet), other.tag(other_subnet)) {
        (x, y) if x == y => {
            let how = x.map_or("untagged".to_owned(), |id| format!("VLAN {id}"));
            let message = format!("{a} and {b} are both {how} on {shared}");
            return Some((message, "give each a vlan or a NIC of its own".to_owned()));
        }
        (None, _) => (first, second),
        (_, None) => (second, first),
        _ => return None,
    };
    too_wide(tagged, &format!("subnet {}", untagged.0), mtu(untagged.2))
}

/// The network that a node boots from is untagged on the boot NIC's link.
fn on_boot_nic(mac: Mac, boot: Option<&Subnet>, this: Placed) -> Option<(String, String)> {
    let (name, plane, subnet) = this;
    if !plane.nics().contains(&mac) {
        return None;
    }
    if plane.tag(subnet).is_none() {
        let message = format!("{name} is untagged on {mac}, like the network that it boots from");
        return Some((message, "give it a vlan, or another NIC".to_owned()));
    }
    match boot {
        Some(boot) => too_wide(this, "the subnet that it boots from", mtu(boot)),
        None => too_wide(this, "a boot NIC with no ip", ETHERNET_MTU).map(|(message, _)| {
            let fix = "give the node an ip in a subnet with that mtu, or use another NIC";
            (message, fix.to_owned())
        }),
    }
}

/// A VLAN's frames must fit its parent, whose MTU is the untagged network's.
fn too_wide((name, _, subnet): Placed, parent: &str, room: u16) -> Option<(String, String)> {
    let needed = mtu(subnet);
    (needed > room).then(|| {
        let message =
            format!("{name} has an MTU of {needed}, on a link where {parent} has only {room}");
        let fix = "give the untagged subnet at least that mtu, or use another NIC";
        (message, fix.to_owned())
    })
}

/// The MACs and addresses of planes that another declared node has too.
pub(super) fn duplicates(nodes: &BTreeMap<Label, NodeSpec>) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut macs: HashMap<_, _> = nodes.iter().map(|(name, spec)| (spec.mac, name)).collect();
    let fixed = nodes
        .iter()
        .filter_map(|(name, spec)| Some((spec.ip?, name)));
    let mut ips: HashMap<_, _> = fixed.collect();
    for (name, spec) in nodes {
        for (subnet, plane) in &spec.nic {
            let path = ["node", name.as_str(), "nic", subnet.as_str()];
            for mac in plane.nics() {
                let first = *macs.entry(mac).or_insert(name);
                if first != name {
                    let message = format!("duplicate MAC: {first} and {name} both have {mac}");
                    problems.push(Problem::new(&path, message, "correct one of them"));
                }
            }
            let Some(ip) = plane.ip else { continue };
            let first = *ips.entry(ip).or_insert(name);
            if first != name {
                let message = format!("duplicate address: {first} and {name} both have {ip}");
                let fix = "give each node an address of its own";
                problems.push(Problem::new(&path, message, fix));
            }
        }
    }
    problems
}
