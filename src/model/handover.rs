//! Pool addresses whose leases the rack that is to give them out has no record of.

use super::{DhcpMode, Name, Pool, Site, Subnet, Time, View};
use ipnet::Ipv4Net;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, time::Duration};

/// A rack gives none of `pool` to a new client until it has looked who is using it,
/// or until those leases have run out. On its own links it also looks who is using the
/// fixed addresses of that subnet, since one may have passed to another node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Handover {
    pub pool: Pool,
    /// By the region's clock.
    pub until: Time,
    /// The rack that does know the leases, if any.
    pub from: Option<Name>,
    /// It holds back only clients on the rack's own link, where it can look.
    #[serde(default)]
    pub link_only: bool,
}

fn leasing(site: &Site) -> impl Iterator<Item = &Subnet> {
    let all = site.subnets.values();
    all.filter(|subnet| subnet.dhcp == DhcpMode::Serve)
}

impl Handover {
    fn new(pool: Pool, until: Time, from: Option<Name>) -> Self {
        Self {
            pool,
            until,
            from,
            link_only: false,
        }
    }

    /// What racks, or other DHCP servers, stop giving out when `new` replaces `old`.
    pub fn between(old: &Site, new: &Site, now: Time) -> Vec<Self> {
        let mut all = Vec::new();
        for was in leasing(old) {
            let parts = |rack| ranges(was, was.part(rack)).map(move |pool| (rack, pool));
            for (rack, pool) in was.racks.iter().flat_map(parts) {
                let keeps = |ip| {
                    new.subnet_of(ip)
                        .is_some_and(|it| it.1.racks.contains(rack))
                };
                if !(keeps(pool.first()) && keeps(pool.last())) {
                    let (until, from) = (now + was.lease.0, Some(rack.clone()));
                    all.push(Self::new(pool, until, from));
                }
            }
        }
        for (subnet, pool) in
            leasing(new).flat_map(|it| ranges(it, it.pool).map(move |pool| (it, pool)))
        {
            if (old.subnet_of(pool.first())).is_some_and(|(_, was)| was.dhcp == DhcpMode::Proxy) {
                all.push(Self::new(pool, now + subnet.lease.0, None));
            }
        }
        all
    }

    /// All that `rack` gives out, for `at_most` that long or else one lease.
    pub fn of_rack(site: &Site, rack: &Name, now: Time, at_most: Duration) -> Vec<Self> {
        let each = |subnet: &Subnet| {
            let until = now + subnet.lease.0.min(at_most);
            ranges(subnet, subnet.part(rack)).map(move |pool| Self::new(pool, until, None))
        };
        let own = site.subnets.of_rack(rack).map(|(_, subnet)| subnet);
        own.filter(|it| it.dhcp == DhcpMode::Serve)
            .flat_map(each)
            .collect()
    }

    /// What `new` adds to the pools of subnets on which the rack may not know every lease.
    pub fn of_wider_pools(view: &View, new: &Site) -> Vec<Self> {
        let scanned = view.unsure.iter().map(|(cidr, at)| ((*cidr, true), *at));
        let unknown = view.handovers.iter().filter(|it| it.from.is_none());
        let open = unknown.filter_map(|it| {
            let (_, subnet) = view.subnet_of(it.pool.first())?;
            Some(((subnet.cidr, it.link_only), it.until))
        });
        // Of each kind, the one that lasts longest is kept.
        let doubts = BTreeMap::from_iter(scanned.chain(open).sorted());
        let added = |((cidr, link_only), until): ((Ipv4Net, bool), Time)| {
            let old = view.subnet_of(cidr.network())?.1.pool;
            let part = new.subnet_of(cidr.network())?.1.part(&view.rack)?;
            let mut old = old.into_iter().flat_map(Pool::ranges).map(Pool::from);
            let ranges = old.try_fold(part, Pool::around)?.ranges();
            Some(ranges.map(move |it| Self {
                link_only,
                ..Self::new(it.into(), until, None)
            }))
        };
        doubts.into_iter().filter_map(added).flatten().collect()
    }

    /// The part of `pool` that lies outside it.
    pub fn leaves(&self, pool: Pool) -> Option<Pool> {
        pool.around(self.pool)
    }
}

/// A handover is of one range, so that a rack can scan all that it has of it. That of a subnet
/// with only fixed addresses names the first address, which no pool ever gives out.
fn ranges(subnet: &Subnet, part: Option<Pool>) -> impl Iterator<Item = Pool> + use<> {
    let first = subnet.cidr.network();
    let pool = part.or(subnet.pool.is_none().then(|| Pool::new(first, first)));
    pool.into_iter().flat_map(Pool::ranges).map(Pool::from)
}
