//! How full the pools are. It is counted from a copy, since DHCP waits while the
//! leases are held, and a rack may have a thousand pools.

use super::Leases;
use crate::dhcp::assign::infrastructure;
use rackd_model::{Name, Subnet, Time, View};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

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

/// The addresses that are in force at one moment, and whether each was declined.
pub struct Taken(Vec<(Ipv4Addr, bool)>);

pub struct Usage {
    rack: Name,
    taken: BTreeMap<Ipv4Addr, bool>,
    reserved: BTreeSet<Ipv4Addr>,
}

impl Leases {
    pub fn taken(&self, now: Time) -> Taken {
        let live = self.slots.values().filter(|slot| slot.live);
        let leases = live.filter_map(|slot| slot.lease.as_ref().filter(|it| it.expires > now));
        Taken(leases.map(|it| (it.ip, it.declined)).collect())
    }
}

impl Usage {
    pub fn new(Taken(taken): Taken, view: &View) -> Self {
        let reserved = view.nodes.iter().filter_map(|node| node.reserved_ip());
        Self {
            rack: view.rack.clone(),
            taken: taken.into_iter().collect(),
            reserved: reserved.collect(),
        }
    }

    /// `None` for a subnet with no pool. `own` are the rack's addresses.
    pub fn of(&self, subnet: &Subnet, own: &[Ipv4Addr]) -> Option<PoolUse> {
        let pool = subnet.part(&self.rack)?;
        let taken = self.taken.range(pool.first..);
        let (mut leased, mut declined) = (0, 0);
        for (_, is_declined) in taken.take_while(|(ip, _)| pool.contains(**ip)) {
            match is_declined {
                true => declined += 1,
                false => leased += 1,
            }
        }
        let of_nodes = self.reserved.range(pool.first..).copied();
        let reserved: BTreeSet<Ipv4Addr> = (of_nodes.take_while(|ip| pool.contains(*ip)))
            .chain(infrastructure(subnet, own))
            .filter(|ip| pool.contains(*ip) && !self.taken.contains_key(ip))
            .collect();
        let (size, reserved) = (pool.size(), reserved.len() as u64);
        Some(PoolUse {
            size,
            leased,
            declined,
            reserved,
            free: size - leased - declined - reserved,
        })
    }
}
