//! A site's subnets by name, which also finds one by address without a scan.

use super::{Name, Subnet};
use ipnet::Ipv4Net;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, btree_map},
    net::Ipv4Addr,
    ops::{Deref, DerefMut},
    sync::OnceLock,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Subnets {
    by_name: BTreeMap<Name, Subnet>,
    /// Made when it is first needed, and dropped at any change.
    #[serde(skip)]
    by_address: OnceLock<Box<[(Ipv4Net, Name)]>>,
}

impl Subnets {
    /// Of subnets that overlap, as in a site that is not yet checked, the widest.
    pub fn holding(&self, ip: Ipv4Addr) -> Option<(&Name, &Subnet)> {
        let sorted = self.by_address.get_or_init(|| {
            let named = self.by_name.iter();
            let named = named.map(|(name, it)| (it.cidr.trunc(), name.clone()));
            let mut all: Vec<_> = named.sorted().collect();
            all.dedup_by(|(next, _), (kept, _)| kept.contains(&*next));
            all.into()
        });
        let after = sorted.partition_point(|(cidr, _)| cidr.addr() <= ip);
        let (_, name) = sorted[..after]
            .last()
            .filter(|(cidr, _)| cidr.contains(&ip))?;
        self.by_name.get_key_value(name)
    }

    pub fn into_values(self) -> impl Iterator<Item = Subnet> {
        self.by_name.into_values()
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
        self.by_address.take();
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
            by_name: by_name.into(),
            by_address: OnceLock::new(),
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
    use crate::DhcpMode;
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
}
