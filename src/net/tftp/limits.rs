//! How many transfers may be open, over all of the rack's addresses.

use parking_lot::Mutex;
use std::{collections::HashMap, net::Ipv4Addr, sync::Arc};

/// A thousand machines that boot together, each with a size probe lingering.
pub(crate) const MAX_OPEN: usize = 2048;
/// The part of that which unknown machines may fill.
const MAX_UNKNOWNS: usize = 1536;
/// One address may stand for many machines, so it can have up to this many.
/// Once this many are open in all, it gets only its share.
const CROWDED: usize = 1024;
/// A loader's files, and the probes for them.
const SHARE: usize = 16;

#[derive(Default)]
pub(crate) struct Limits(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    open: usize,
    unknowns: usize,
    by_client: HashMap<Ipv4Addr, usize>,
}

/// Room for one transfer, given back on drop.
pub(super) struct Permit {
    limits: Arc<Limits>,
    client: Ipv4Addr,
    known: bool,
}

impl Limits {
    pub(super) fn admit(self: &Arc<Self>, client: Ipv4Addr, known: bool) -> Option<Permit> {
        let mut counts = self.0.lock();
        let own = counts.by_client.get(&client).copied().unwrap_or(0);
        if counts.open >= MAX_OPEN
            || (!known && counts.unknowns >= MAX_UNKNOWNS)
            || (counts.open >= CROWDED && own >= SHARE)
        {
            return None;
        }
        counts.open += 1;
        counts.unknowns += usize::from(!known);
        counts.by_client.insert(client, own + 1);
        let limits = self.clone();
        Some(Permit {
            limits,
            client,
            known,
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = self.limits.0.lock();
        counts.open -= 1;
        counts.unknowns -= usize::from(!self.known);
        if let Some(own @ 2..) = counts.by_client.remove(&self.client) {
            counts.by_client.insert(self.client, own - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flood(limits: &Arc<Limits>, known: bool, client: impl Fn(u32) -> u32) -> Vec<Permit> {
        let clients = (0..5000).map(|n| Ipv4Addr::from_bits(client(n)));
        clients.filter_map(|ip| limits.admit(ip, known)).collect()
    }

    #[test]
    fn unknown_machines_leave_room_for_known_nodes() {
        let limits = Arc::default();
        let unknowns = flood(&limits, false, |n| n);
        let nodes = flood(&limits, true, |n| n + 10_000);
        assert_eq!((unknowns.len(), nodes.len()), (1536, 512));
        drop((unknowns, nodes));
        assert!(limits.0.lock().by_client.is_empty());
        assert_eq!(flood(&limits, true, |n| n).len(), 2048);
    }

    #[test]
    fn one_client_leaves_room_for_others() {
        let limits = Arc::default();
        let greedy = flood(&limits, true, |_| 1);
        assert_eq!(greedy.len(), 1024);
        assert_eq!(flood(&limits, false, |_| 2).len(), 16);
    }
}
