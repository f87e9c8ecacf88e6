//! Bounds a listener's open connections, in all and for each address.

use parking_lot::Mutex;
use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

/// A machine needs one or two; this leaves room for a mirror, a load test, or
/// many clients behind one translated address.
const PER_ADDRESS: usize = 256;

/// Far more addresses than racks and operators have.
const VOUCHED: usize = 1 << 16;

#[derive(Clone, Default)]
pub struct ConnectionLimit(Arc<Mutex<Open>>);

#[derive(Default)]
struct Open {
    all: usize,
    by_address: HashMap<IpAddr, usize>,
    vouched: HashSet<IpAddr>,
}

/// A connection's place, given back when dropped.
pub struct Permit(ConnectionLimit, IpAddr);

impl ConnectionLimit {
    /// Whether a connection from this address has ever proved itself.
    pub fn knows(&self, ip: IpAddr) -> bool {
        self.0.lock().vouched.contains(&ip)
    }

    /// Admits a connection while fewer than `room` are open.
    pub fn admit(&self, ip: IpAddr, room: usize) -> Option<Permit> {
        let mut open = self.0.lock();
        if open.all >= room || open.by_address.get(&ip) >= Some(&PER_ADDRESS) {
            return None;
        }
        open.all += 1;
        *open.by_address.entry(ip).or_default() += 1;
        Some(Permit(self.clone(), ip))
    }
}

impl Permit {
    /// Notes that the connection has proved itself.
    pub fn vouch(&self) {
        let vouched = &mut self.0.0.lock().vouched;
        if vouched.len() < VOUCHED {
            vouched.insert(self.1);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut open = self.0.0.lock();
        open.all -= 1;
        match open.by_address.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(open.by_address.remove(&self.1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_every_place() {
        let (connection_limit, one, other) = (
            ConnectionLimit::default(),
            [10, 0, 0, 1].into(),
            [10, 0, 0, 2].into(),
        );
        let mut passes: Vec<Permit> = (0..300)
            .filter_map(|_| connection_limit.admit(one, 257))
            .collect();
        assert_eq!(passes.len(), PER_ADDRESS);
        passes.extend(connection_limit.admit(other, 257));
        assert!(passes.len() == 257 && connection_limit.admit(other, 257).is_none());
        passes.swap_remove(0);
        assert!(connection_limit.admit(one, 257).is_some());
    }
}
