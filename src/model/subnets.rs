//! A site's subnets by name, which also finds one by address or by rack without a scan.

use super::{DhcpMode, Name, Shared, Subnet};
use ipnet::Ipv4Net;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, btree_map},
    net::Ipv4Addr,
    ops::{Deref, DerefMut},
    sync::{Arc, OnceLock},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Subnets {
    by_name: Shared<BTreeMap<Name, Subnet>>,
    /// Made when it is first needed, and dropped at any change.
    #[serde(skip)]
    index: OnceLock<Arc<Index>>,
}

#[derive(Debug, Default)]
struct Index {
    by_address: Vec<(Ipv4Net, Name)>,
    by_rack: HashMap<Name, OfRack>,
    /// The first that has a rack.
    served: Option<Name>,
    /// How many boot machines.
    booting: usize,
    only_rack: Option<Name>,
}

#[derive(Debug, Default)]
struct OfRack {
    subnets: Vec<Name>,
    booting: usize,
    /// How many of those it shares, and with whom.
    shared: usize,
    peers: BTreeSet<Name>,
}

impl Index {
    fn of(subnets: &BTreeMap<Name, Subnet>) -> Self {
        let mut index = Self::default();
        for (name, subnet) in subnets {
            let boots = usize::from(subnet.dhcp != DhcpMode::Off);
            index.by_address.push((subnet.cidr.trunc(), name.clone()));
            index.booting += boots;
            for rack in subnet.racks.iter().unique() {
                index.served.get_or_insert_with(|| name.clone());
                let of_rack = index.by_rack.entry(rack.clone()).or_default();
                of_rack.subnets.push(name.clone());
                of_rack.booting += boots;
                if let Some(peer) = subnet.peer_of(rack) {
                    of_rack.shared += 1;
                    of_rack.peers.insert(peer.clone());
                }
            }
        }
        index.by_address.sort();
        (index.by_address).dedup_by(|(next, _), (kept, _)| kept.contains(&*next));
        let booting = || index.by_rack.iter().filter(|(_, it)| it.booting > 0);
        let alike = booting().all(|(_, it)| it.booting == index.booting);
        index.only_rack = booting()
            .map(|(rack, _)| rack)
            .min()
            .filter(|_| alike)
            .cloned();
        index
    }
}

impl Subnets {
    /// Of subnets that overlap, as in a site that is not yet checked, the widest.
    pub fn holding(&self, ip: Ipv4Addr) -> Option<(&Name, &Subnet)> {
        let sorted = &self.index().by_address;
        let after = sorted.partition_point(|(cidr, _)| cidr.addr() <= ip);
        let (_, name) = sorted[..after]
            .last()
            .filter(|(cidr, _)| cidr.contains(&ip))?;
        self.by_name.get_key_value(name)
    }

    /// Those of `rack`, by name.
    pub fn of_rack<'a>(
        &'a self,
        rack: &Name,
    ) -> impl Iterator<Item = (&'a Name, &'a Subnet)> + use<'a> {
        let names = self
            .index()
            .by_rack
            .get(rack)
            .into_iter()
            .flat_map(|it| &it.subnets);
        names.filter_map(|name| self.by_name.get_key_value(name))
    }

    /// The first that has a rack.
    pub fn first_served(&self) -> Option<&Subnet> {
        self.by_name.get(self.index().served.as_ref()?)
    }

    /// Whether machines boot on any.
    pub fn any_boots(&self) -> bool {
        self.index().booting > 0
    }

    /// Whether machines boot on some, and `rack` is on all of those.
    pub(crate) fn all_boot_from(&self, rack: &Name) -> bool {
        let index = self.index();
        self.any_boots() && (index.by_rack.get(rack)).is_some_and(|it| it.booting == index.booting)
    }

    /// The rack for a node that nothing places: the only one that boots
    /// machines, or the first of the only pair.
    pub(crate) fn only_rack(&self) -> Option<&Name> {
        self.index().only_rack.as_ref()
    }

    pub(crate) fn peers_of<'a>(&'a self, rack: &Name) -> impl Iterator<Item = &'a Name> + use<'a> {
        self.index()
            .by_rack
            .get(rack)
            .into_iter()
            .flat_map(|it| &it.peers)
    }

    /// The rack that is beside `rack` wherever that boots machines.
    pub(crate) fn only_peer(&self, rack: &Name) -> Option<&Name> {
        let it = self.index().by_rack.get(rack)?;
        (it.peers.first()).filter(|_| it.peers.len() == 1 && it.shared == it.booting)
    }

    /// For what is worked out from them all.
    pub fn table(&self) -> &Shared<BTreeMap<Name, Subnet>> {
        &self.by_name
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| self.by_name.derived(Index::of))
    }
}

impl Deref for Subnets {
    type Target = BTreeMap<Name, Subnet>;

    fn deref(&self) -> &Self::Target {
        &self.by_name
    }
}

impl DerefMut for Subnets {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.index.take();
        &mut self.by_name
    }
}

impl PartialEq for Subnets {
    fn eq(&self, other: &Self) -> bool {
        self.by_name == other.by_name
    }
}

impl Eq for Subnets {}

impl<T: Into<BTreeMap<Name, Subnet>>> From<T> for Subnets {
    fn from(by_name: T) -> Self {
        Self {
            by_name: Shared::from(Into::<BTreeMap<Name, Subnet>>::into(by_name)),
            index: OnceLock::new(),
        }
    }
}

impl<'a> IntoIterator for &'a Subnets {
    type Item = (&'a Name, &'a Subnet);
    type IntoIter = btree_map::Iter<'a, Name, Subnet>;

    fn into_iter(self) -> Self::IntoIter {
        self.by_name.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn the_index_agrees_with_a_scan_after_every_change() {
        let (mut random, mut subnets) = (StdRng::seed_from_u64(4632), Subnets::default());
        for _ in 0..300 {
            let name: Name = format!("s{}", random.random_range(0..8)).parse().unwrap();
            let ip = Ipv4Addr::new(10, 0, 0, random.random());
            let cidr = Ipv4Net::new(ip, random.random_range(25..=32))
                .unwrap()
                .trunc();
            subnets.insert(name, Subnet::new(Vec::new(), cidr, DhcpMode::Off));
            for ip in (0..=255).map(|last| Ipv4Addr::new(10, 0, 0, last)) {
                let holding = subnets.iter().filter(|(_, it)| it.cidr.contains(&ip));
                let widest = holding.min_by_key(|(_, it)| it.cidr.prefix_len());
                assert_eq!(subnets.holding(ip), widest);
            }
        }
    }

    #[test]
    fn what_it_knows_of_racks_agrees_with_a_scan() {
        let (mut random, mut subnets) = (StdRng::seed_from_u64(21), Subnets::default());
        let all = ["a", "b", "c"].map(Name::fixed);
        for _ in 0..500 {
            let racks = all.iter().filter(|_| random.random_bool(0.6)).take(2);
            let racks: Vec<_> = racks.cloned().collect();
            let dhcp = match racks.is_empty() || random.random_bool(0.3) {
                true => DhcpMode::Off,
                false => DhcpMode::Serve,
            };
            let subnet = Subnet::new(racks, "10.0.0.0/24".parse().unwrap(), dhcp);
            subnets.insert(all[random.random_range(0..3)].clone(), subnet);

            let booting = || subnets.values().filter(|it| it.dhcp != DhcpMode::Off);
            let only = booting().map(|it| &it.racks).all_equal_value().ok();
            assert_eq!(subnets.only_rack(), only.map(|racks| &racks[0]));
            for rack in &all {
                let own = subnets.iter().filter(|(_, it)| it.racks.contains(rack));
                assert!(subnets.of_rack(rack).eq(own));
                let own = booting().filter(|it| it.racks.contains(rack));
                let peer = own.map(|it| it.peer_of(rack)).all_equal_value();
                assert_eq!(subnets.only_peer(rack), peer.ok().flatten());
                let everywhere = booting()
                    .map(|it| it.racks.contains(rack))
                    .all_equal_value();
                assert_eq!(subnets.all_boot_from(rack), everywhere.unwrap_or(false));
            }
        }
    }
}
