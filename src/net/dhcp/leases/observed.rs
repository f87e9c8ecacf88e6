//! The addresses that machines were seen to ask another server for. They are
//! claims, not leases: the other server's answer never passes through here.

use rackd_model::{Mac, limits};
use std::{
    collections::{BTreeMap, HashMap},
    net::Ipv4Addr,
};

/// Claims by machines that are not accepted nodes; the oldest makes way. A
/// node's MACs have one each, so theirs need no bound.
const MAX_UNKNOWNS: usize = limits::RACK_WAITING;

#[derive(Debug, Default)]
pub(crate) struct Observed {
    by_ip: HashMap<Ipv4Addr, (Mac, u64)>,
    by_mac: HashMap<Mac, Ipv4Addr>,
    unknowns: BTreeMap<u64, Ipv4Addr>,
    claims: u64,
}

impl Observed {
    pub(crate) fn holder(&self, ip: Ipv4Addr) -> Option<Mac> {
        self.by_ip.get(&ip).map(|(mac, _)| *mac)
    }

    fn address(&self, mac: Mac) -> Option<Ipv4Addr> {
        self.by_mac.get(&mac).copied()
    }

    /// The latest claim wins, for the address and for the MAC.
    pub(crate) fn claim(&mut self, ip: Ipv4Addr, mac: Mac, unknown: bool) {
        self.forget(ip);
        if let Some(earlier) = self.address(mac) {
            self.forget(earlier);
        }
        self.claims += 1;
        self.by_ip.insert(ip, (mac, self.claims));
        self.by_mac.insert(mac, ip);
        if unknown {
            self.unknowns.insert(self.claims, ip);
        }
        if self.unknowns.len() > MAX_UNKNOWNS
            && let Some((_, oldest)) = self.unknowns.pop_first()
        {
            self.forget(oldest);
        }
    }

    pub(crate) fn forget(&mut self, ip: Ipv4Addr) {
        if let Some((mac, claim)) = self.by_ip.remove(&ip) {
            self.by_mac.remove(&mac);
            self.unknowns.remove(&claim);
        }
    }
}
