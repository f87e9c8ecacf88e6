//! What the rest of the rack may ask about leases.

use super::{Lease, Leases};
use crate::dhcp::Client;
use itertools::Itertools;
use rackd_model::{Mac, Time};
use std::net::Ipv4Addr;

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
        live.cloned().sorted_unstable_by_key(|it| it.ip).collect()
    }
}
