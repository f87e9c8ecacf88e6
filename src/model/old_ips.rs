//! An address is taken for as long as a machine may be using it, whatever the site
//! now wants.
//!
//! A lease guards an address that came by DHCP. Those that a system has written down
//! go to `Node::old_ips` when they leave its settings, and stay until it has gone.

use super::{Id, Label, Name, Node, Refusal, Site};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

impl Node {
    /// The addresses that a system which it has started may have written down.
    /// Nothing is known of how an adopted one gets its own.
    pub(super) fn static_ips(&self) -> Vec<Ipv4Addr> {
        let started = (self.deployments()).any(|it| it.on_disk || it.boot.is_some());
        let planes = self.plane_ips().map(|(_, ip)| ip);
        let planes = planes.filter(|_| started || self.adopted);
        let own = self.reserved_ip().filter(|_| self.adopted);
        planes.chain(own).collect()
    }

    /// Call it after an edit has made this node of `before`.
    pub fn keep_addresses_of(&mut self, before: &Self) {
        if self.in_service() && self.reserved_ip().is_none() {
            self.held_ip = before.spec.ip;
        }
        let kept: Vec<_> = self.addresses().collect();
        let dropped = before.static_ips().into_iter();
        self.old_ips.extend(dropped.filter(|ip| !kept.contains(ip)));
    }

    /// The agent is running. Unless the node goes back to its system, that has gone.
    pub(super) fn left_its_system(&mut self) {
        if !self.adopted && self.deployments().all(|it| !it.on_disk) {
            self.old_ips.clear();
        }
    }

    /// What it holds a pool address for: its deployment, or else its adoption.
    pub fn tenure(&self) -> Option<Id> {
        let deployment = self.deployment.as_ref().map(|it| it.id);
        deployment.or(self.adopted.then_some(self.id))
    }

    /// The old addresses that its settings do not name.
    pub fn former_ips(&self) -> impl Iterator<Item = Ipv4Addr> {
        let current = |ip| self.reserved_ip() == Some(ip) || self.plane_ips().any(|it| it.1 == ip);
        self.old_ips.iter().copied().filter(move |ip| !current(*ip))
    }

    /// With the node, the record of its system's addresses would go.
    pub fn check_no_old_ips(&self) -> Result<(), Refusal> {
        let refuse = |ip: &Ipv4Addr| Err(Refusal::OldAddress(self.name.clone(), *ip));
        self.old_ips.first().map_or(Ok(()), refuse)
    }

    /// Why no other node can have `ip`, and how to free it, if that is an old address.
    pub fn old_ip_refusal(&self, ip: Ipv4Addr) -> Option<(String, String)> {
        let name = &self.name;
        self.former_ips().any(|old| old == ip).then(|| {
            (
                format!("{name} had {ip}, and its system may still be using it"),
                format!(
                    "choose another address, or if it is not, run \
                     `rackctl node set {name} --unset old_ips`"
                ),
            )
        })
    }
}

/// An address that a node has left on a subnet which two racks share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vacated {
    pub node: Id,
    pub name: Label,
    pub revision: u64,
    /// The racks that may still be giving it to that node.
    pub unaware: BTreeSet<Name>,
}

/// The addresses that no node has, and that none may be given either.
#[derive(Default)]
pub struct Barred {
    pub racks: BTreeMap<Ipv4Addr, Name>,
    pub vacated: BTreeMap<Ipv4Addr, Vacated>,
    /// Those of the nodes that a plan is not shown, if it is to give out any.
    pub unseen: Vec<Ipv4Addr>,
}

impl Barred {
    /// Why `node` cannot be given `ip`, and what to do. `last` has it until this change.
    pub fn refusal(
        &self,
        site: &Site,
        (node, ip): (&Node, Ipv4Addr),
        last: Option<&Node>,
    ) -> Option<(String, String)> {
        if last.is_some_and(|last| last.id == node.id) {
            return None;
        }
        if let Some(rack) = self.racks.get(&ip) {
            let message = format!("{ip} is the address of rack {rack}");
            return Some((message, "choose another address".to_owned()));
        }
        let (name, subnet) = site.subnet_of(ip)?;
        subnet.split().filter(|split| split.is_pair())?;
        if let Some(last) = last {
            return Some((
                format!("{} has {ip}, and two racks share subnet {name}", last.name),
                format!(
                    "remove it from {} first, and assign it in a second change",
                    last.name
                ),
            ));
        }
        let left = self.vacated.get(&ip).filter(|it| it.node != node.id)?;
        let rack = subnet.racks.iter().find(|it| left.unaware.contains(*it))?;
        Some((
            format!("rack {rack} may still be giving {ip} to {}", left.name),
            format!(
                "choose another address, wait until that rack reaches the region and its \
                 peer, or take it out of subnet {name} if it is gone for good"
            ),
        ))
    }
}
