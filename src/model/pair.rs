//! Two racks on one subnet: how they divide its pool, and which nodes they share.
//!
//! A node has one rack, `Node::rack`, which holds its grant, wakes it and keeps
//! its deadline. The subnet's other rack is the node's peer: it knows the node
//! and boots it, and writes nothing.

use super::{DhcpMode, Name, Node, Pool, Site, Subnet, Time};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;

/// All that decides which rack gives out which addresses of a subnet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    pub cidr: Ipv4Net,
    /// Sorted.
    pub racks: Vec<Name>,
    pub pool: Option<Pool>,
}

impl Split {
    pub fn is_pair(&self) -> bool {
        self.racks.len() == 2
    }

    pub fn overlaps(&self, other: Ipv4Net) -> bool {
        self.cidr.contains(&other) || other.contains(&self.cidr)
    }

    /// The addresses that `rack` gives out.
    pub fn part(&self, rack: &Name) -> Option<Pool> {
        part(&self.racks, self.pool?, rack)
    }
}

/// The name that sorts first has the lower half of each range.
fn part(racks: &[Name], pool: Pool, rack: &Name) -> Option<Pool> {
    let Some(peer) = other(racks, rack) else {
        return racks.contains(rack).then_some(pool);
    };
    pool.half(rack < peer)
}

fn other<'a>(racks: &'a [Name], rack: &Name) -> Option<&'a Name> {
    match racks {
        [one, other] | [other, one] if one == rack => Some(other),
        _ => None,
    }
}

impl Subnet {
    /// The rack that boots this subnet's machines together with `rack`.
    pub fn peer_of(&self, rack: &Name) -> Option<&Name> {
        other(&self.racks, rack).filter(|_| self.dhcp != DhcpMode::Off)
    }

    /// The addresses that `rack` gives out: the pool, or its half of it.
    pub fn part(&self, rack: &Name) -> Option<Pool> {
        part(&self.racks, self.pool?, rack)
    }

    /// `None` where no machine is booted.
    pub fn split(&self) -> Option<Split> {
        let mut racks = self.racks.clone();
        racks.sort();
        let (cidr, pool) = (self.cidr, self.pool);
        (self.dhcp != DhcpMode::Off).then_some(Split { cidr, racks, pool })
    }
}

impl Site {
    /// The racks that share a subnet with `rack`.
    pub fn peers_of<'a>(&'a self, rack: &'a Name) -> impl Iterator<Item = &'a Name> {
        self.subnets.peers_of(rack)
    }

    /// The rack that stands in for a node's own. A node whose subnet is not
    /// known has one only if that rack is on every subnet that it could be on.
    pub fn peer_of(&self, node: &Node) -> Option<&Name> {
        let own = self.rack_of(node)?;
        if let Some(ip) = node.known_ip() {
            return self.subnet_of(ip)?.1.peer_of(own);
        }
        self.subnets.only_peer(own)
    }

    /// Whether `rack` is the node's own or its peer.
    pub fn serves(&self, rack: &Name, node: &Node) -> bool {
        self.rack_of(node) == Some(rack) || self.peer_of(node) == Some(rack)
    }

    /// The rack that serves a node together with `rack`.
    pub fn other_rack<'a>(&'a self, rack: &Name, node: &'a Node) -> Option<&'a Name> {
        let (peer, own) = (self.peer_of(node)?, self.rack_of(node)?);
        match (own == rack, peer == rack) {
            (true, _) => Some(peer),
            (_, true) => Some(own),
            _ => None,
        }
    }
}

impl Node {
    /// An address that tells which subnet it boots on.
    pub fn known_ip(&self) -> Option<Ipv4Addr> {
        self.reserved_ip().or(self.seen_ip)
    }

    /// When its deployment or its erase was ordered.
    pub fn ordered(&self) -> Option<Time> {
        match (&self.deployment, &self.grant) {
            (Some(deployment), _) => Some(deployment.started),
            (None, grant) => Some(grant.as_ref()?.expires - super::grant::LIFE),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Id, Mac, NodeSpec, Origin};

    fn subnet(racks: &[&'static str], third: u8, pool: &str) -> Subnet {
        let racks = racks.iter().map(|name| Name::fixed(name)).collect();
        let cidr = format!("10.0.{third}.0/24").parse().unwrap();
        Subnet {
            pool: pool.parse().ok(),
            ..Subnet::new(racks, cidr, DhcpMode::Serve)
        }
    }

    #[test]
    fn the_halves_do_not_depend_on_the_order_of_the_list() {
        for racks in [["a", "b"], ["b", "a"]] {
            let halves = |pool| {
                let subnet = subnet(&racks, 0, pool);
                ["a", "b", "c"].map(|rack| subnet.part(&Name::fixed(rack)))
            };
            let pool = |text: &str| text.parse().ok();
            assert_eq!(
                halves("10.0.0.10-10.0.0.14"),
                [
                    pool("10.0.0.10-10.0.0.12"),
                    pool("10.0.0.13-10.0.0.14"),
                    None
                ]
            );
            assert_eq!(
                halves("10.0.0.10-10.0.0.10"),
                [pool("10.0.0.10-10.0.0.10"), None, None]
            );
        }
    }

    #[test]
    fn a_peer_serves_only_the_nodes_of_the_shared_subnet() {
        let (a, b) = (Name::fixed("a"), Name::fixed("b"));
        let mut site = Site::default();
        site.subnets.insert(a.clone(), subnet(&["b", "a"], 0, ""));
        let node = |site: &Site, ip: &str| {
            let spec = NodeSpec {
                ip: ip.parse().ok(),
                rack: Some(Name::fixed("a")),
                ..NodeSpec::new(Mac([2, 0, 0, 0, 0, 1]))
            };
            Node::declared(Id::random(), "n".parse().unwrap(), spec, Origin::File, site)
        };
        assert!(site.serves(&b, &node(&site, "")));
        site.subnets.insert(b.clone(), subnet(&["a"], 1, ""));
        assert!(!site.serves(&b, &node(&site, "")));
        assert!(!site.serves(&b, &node(&site, "10.0.1.5")));

        let mut shared = node(&site, "10.0.0.5");
        assert_eq!(site.other_rack(&b, &shared), Some(&a));
        // One that went to the peer stays there, whatever else is edited.
        shared.rack = Some(b.clone());
        shared.place(&site);
        assert_eq!((&shared.rack, site.peer_of(&shared)), (&Some(b), Some(&a)));
    }
}
