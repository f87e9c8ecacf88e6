//! Bounds the open HTTP connections, keeping room for accepted nodes.

use crate::{model::limits, sync::lock};
use nix::sys::resource::{Resource, getrlimit};
use std::{
    collections::HashMap,
    net::Ipv4Addr,
    sync::{LazyLock, Mutex},
};

/// A machine needs one or two; this leaves room for a mirror or a load test.
const PER_ADDRESS: usize = 256;
/// Descriptors kept for TFTP's transfers, the databases and the link.
const OTHER_DESCRIPTORS: usize = 5000;

/// Descriptors belong to the process, so there is one gate for all listeners.
static GATE: LazyLock<Mutex<Gate>> = LazyLock::new(|| {
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft as usize);
    let most = descriptors
        .saturating_sub(OTHER_DESCRIPTORS)
        .max(descriptors / 2)
        .min(limits::RACK_NODES);
    Mutex::new(Gate {
        most,
        open: 0,
        by_address: HashMap::new(),
    })
});

struct Gate {
    most: usize,
    open: usize,
    by_address: HashMap<Ipv4Addr, usize>,
}

/// A connection's place, given back when dropped.
pub struct Pass(Ipv4Addr);

pub fn admit(ip: Ipv4Addr, accepted: bool) -> Option<Pass> {
    let mut gate = lock(&GATE);
    let room = if accepted {
        gate.most
    } else {
        gate.most / 4 * 3
    };
    if gate.open >= room || gate.by_address.get(&ip) >= Some(&PER_ADDRESS) {
        return None;
    }
    gate.open += 1;
    *gate.by_address.entry(ip).or_default() += 1;
    Some(Pass(ip))
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut gate = lock(&GATE);
        gate.open -= 1;
        match gate.by_address.get_mut(&self.0) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(gate.by_address.remove(&self.0)),
        }
    }
}
