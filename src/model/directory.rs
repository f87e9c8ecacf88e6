//! The names and addresses of nodes, which every rack has for the whole site.

use super::{Id, Label, Name, Node, State};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeSet, HashMap},
    net::Ipv4Addr,
};

/// All that DNS needs of a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub name: Label,
    pub rack: Option<Name>,
    pub ip: Option<Ipv4Addr>,
    /// Whether `ip` is kept for it, and is not just where it was last seen.
    pub reserved: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub planes: Vec<Ipv4Addr>,
}

impl Listing {
    /// `None` for a node that has no place in DNS.
    pub fn of(node: &Node) -> Option<Self> {
        let listing = Self {
            name: node.name.clone(),
            rack: node.rack.clone(),
            ip: node.reserved_ip().or(node.seen_ip),
            reserved: node.reserved_ip().is_some(),
            planes: node.plane_ips().map(|(_, ip)| ip).collect(),
        };
        (node.state != State::Rejected && listing.addresses().next().is_some()).then_some(listing)
    }

    pub fn addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.ip.iter().chain(&self.planes).copied()
    }

    pub fn keeps(&self, ip: Ipv4Addr) -> bool {
        self.reserved || self.ip != Some(ip)
    }

    /// Those who keep an address sort before those who were only seen at it.
    fn claims(&self) -> impl Iterator<Item = (Ipv4Addr, bool, Option<Label>)> {
        self.addresses()
            .map(|ip| (ip, !self.keeps(ip), Some(self.name.clone())))
    }
}

#[derive(Default)]
pub struct Directory {
    names: HashMap<Id, Label>,
    by_name: HashMap<Label, (Id, Listing)>,
    by_ip: BTreeSet<(Ipv4Addr, bool, Option<Label>)>,
}

impl Directory {
    /// Changes may come in any order, as when two nodes swap names.
    pub fn set(&mut self, id: Id, listing: Option<Listing>) {
        let old = self.names.get(&id).cloned();
        for name in old.iter().chain(listing.as_ref().map(|it| &it.name)) {
            if let Some((id, gone)) = self.by_name.remove(name) {
                self.names.remove(&id);
                for claim in gone.claims() {
                    self.by_ip.remove(&claim);
                }
            }
        }
        if let Some(listing) = listing {
            self.names.insert(id, listing.name.clone());
            self.by_ip.extend(listing.claims());
            self.by_name.insert(listing.name.clone(), (id, listing));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Listing> {
        self.by_name.values().map(|(_, listing)| listing)
    }

    pub fn by_name(&self, name: &str) -> Option<&Listing> {
        Some(&self.by_name.get(name)?.1)
    }

    pub fn by_ip(&self, ip: Ipv4Addr) -> Option<&Listing> {
        let first = self.by_ip.range((ip, false, None)..).next();
        let (_, _, name) = first.filter(|(found, ..)| *found == ip)?;
        self.by_name(name.as_ref()?.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_swap_names_and_a_kept_address_beats_one_that_was_seen() {
        let ip = Ipv4Addr::new(10, 0, 0, 1);
        let listing = |name: &str, reserved| {
            Some(Listing {
                name: name.parse().unwrap(),
                rack: None,
                ip: Some(ip),
                reserved,
                planes: Vec::new(),
            })
        };
        let (mut all, one, two) = (Directory::default(), Id::random(), Id::random());
        let holder = |all: &Directory| all.by_ip(ip).map(|it| it.name.to_string());
        all.set(one, listing("a", false));
        all.set(two, listing("b", true));
        assert_eq!(holder(&all).unwrap(), "b");
        all.set(one, listing("b", false));
        all.set(two, listing("a", true));
        assert_eq!((holder(&all).unwrap(), all.iter().count()), ("a".into(), 2));
        all.set(two, None);
        assert_eq!(holder(&all).unwrap(), "b");
        all.set(one, None);
        assert_eq!(holder(&all), None);
    }
}
