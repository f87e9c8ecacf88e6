//! Gives addresses to planes that name none. Only the region does, since it alone
//! knows every node.

use crate::{Label, Name, Node, Pool, Problem, Site, plan::some};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::Ipv4Addr,
};

/// It gives the lowest free address first, so `apply` gives what `plan` showed.
pub struct Allocator {
    taken: HashSet<Ipv4Addr>,
    /// By subnet: no address below this one is free.
    searched: HashMap<Name, Ipv4Addr>,
    unserved: BTreeMap<Name, Vec<Label>>,
}

impl Allocator {
    /// `taken` are the addresses of all nodes and racks.
    pub fn new(taken: impl IntoIterator<Item = Ipv4Addr>) -> Self {
        Self {
            taken: taken.into_iter().collect(),
            searched: HashMap::new(),
            unserved: BTreeMap::new(),
        }
    }

    pub fn serve(&mut self, site: &Site, node: &mut Node) {
        self.taken.extend(node.addresses());
        for (name, subnet) in node.awaiting_addresses(site) {
            let is_usable = |ip: &Ipv4Addr| {
                site.reservations.by_ip(*ip).is_none() && !subnet.is_infrastructure(*ip)
            };
            // After a slip such as a mistyped role, its system still has the one that it had.
            let in_pool = |ip: &Ipv4Addr| subnet.pool.is_some_and(|it| it.contains(*ip));
            let own = node.former_ips().filter(in_pool).find(is_usable);
            if let Some(ip) = own {
                node.allocated.insert(name, ip);
                continue;
            }
            let from = self.searched.entry(name.clone());
            let from = from.or_insert(Ipv4Addr::UNSPECIFIED);
            let rest = subnet
                .pool
                .and_then(|it| it.within(Pool::new(*from, Ipv4Addr::BROADCAST)));
            let mut rest = rest.into_iter().flat_map(Pool::addresses);
            let found = rest.find(|ip| !self.taken.contains(ip) && is_usable(ip));
            *from = found.unwrap_or(Ipv4Addr::BROADCAST);
            self.taken.extend(found);
            match found {
                Some(ip) => drop(node.allocated.insert(name, ip)),
                None => (self.unserved.entry(name).or_default()).push(node.name.clone()),
            }
        }
    }

    /// One for each pool that has run out since the last call.
    pub fn shortages(&mut self) -> Vec<Problem> {
        let problem = |(name, nodes): (Name, Vec<_>)| {
            let nodes = some("node", &nodes);
            Problem::new(
                &["subnet", name.as_str(), "pool"],
                format!("the pool of subnet {name} has no address left for {nodes}"),
                "widen the pool, or give those planes an ip outside it",
            )
        };
        let unserved = std::mem::take(&mut self.unserved);
        unserved.into_iter().map(problem).collect()
    }
}
