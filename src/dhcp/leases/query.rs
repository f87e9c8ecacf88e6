//! What the rest of the rack may ask about leases.

use super::{Lease, Leases};
use crate::{
    dhcp::{Client, assign::infrastructure},
    model::{Mac, Subnet, Time, View},
};
use std::{collections::HashSet, net::Ipv4Addr};

/// How one pool is used. The last four add up to `size`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolUse {
    pub size: u64,
    pub leased: u64,
    /// In quarantine after a client found them in use.
    pub declined: u64,
    /// Not leased now, but a node's, the rack's or a router's.
    pub reserved: u64,
    pub free: u64,
}

impl Leases {
    /// The live lease on `ip`.
    pub fn lease(&self, ip: Ipv4Addr, now: Time) -> Option<&Lease> {
        self.in_force(ip)
            .filter(|lease| !lease.declined && lease.expires > now)
    }

    /// The MAC that has a live lease on `ip`.
    pub fn holder(&self, ip: Ipv4Addr, now: Time) -> Option<Mac> {
        self.lease(ip, now)?.client.mac()
    }

    /// The address leased to `mac`; of several, the one that lasts longest.
    pub fn address_of(&self, mac: Mac, now: Time) -> Option<Ipv4Addr> {
        self.leases_of(&Client::Mac(mac))
            .filter_map(|lease| self.lease(lease.ip, now))
            .max_by_key(|lease| (lease.expires, lease.ip))
            .map(|lease| lease.ip)
    }

    /// On a proxy subnet, the MAC that last asked the other server for `ip`.
    pub fn observed_holder(&self, ip: Ipv4Addr) -> Option<Mac> {
        self.observed.holder(ip)
    }

    /// Every live lease, by address.
    pub fn list(&self, now: Time) -> Vec<Lease> {
        let live = self.live.iter().filter_map(|(_, ip)| self.lease(*ip, now));
        let mut leases: Vec<Lease> = live.cloned().collect();
        leases.sort_unstable_by_key(|lease| lease.ip);
        leases
    }

    /// `None` for a subnet with no pool. `own` are the rack's addresses. This
    /// visits every lease and node, so it is not for the packet path.
    pub fn pool_use(
        &self,
        view: &View,
        subnet: &Subnet,
        own: &[Ipv4Addr],
        now: Time,
    ) -> Option<PoolUse> {
        let pool = subnet.part(&view.rack)?;
        let in_force = |ip| self.in_force(ip).filter(|lease| lease.expires > now);
        let mut usage = PoolUse {
            size: pool.size(),
            ..PoolUse::default()
        };
        for (_, ip) in self.live.iter().filter(|(_, ip)| pool.contains(*ip)) {
            match in_force(*ip) {
                Some(lease) if lease.declined => usage.declined += 1,
                Some(_) => usage.leased += 1,
                None => {}
            }
        }
        let of_nodes = view.nodes.iter().filter_map(|node| node.reserved_ip());
        let reserved: HashSet<Ipv4Addr> = of_nodes
            .chain(infrastructure(subnet, own))
            .filter(|ip| pool.contains(*ip) && in_force(*ip).is_none())
            .collect();
        usage.reserved = reserved.len() as u64;
        usage.free = usage.size - usage.leased - usage.declined - usage.reserved;
        Some(usage)
    }
}
