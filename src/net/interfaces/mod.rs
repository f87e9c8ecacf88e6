//! The host's network interfaces: which there are, which of them the operator
//! means, and who else is on them.

mod neighbour;
mod ports;
mod selector;
mod watcher;

pub use neighbour::neighbour;
pub use ports::{Program, Transport, port_holder};
pub use selector::{Selector, select};
pub use watcher::{list, watch};

use ipnet::Ipv4Net;
pub(crate) use ports::bind_failure;
use rackd_model::Mac;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interface {
    pub index: u32,
    pub name: String,
    /// `None` on a link that is not Ethernet.
    pub mac: Option<Mac>,
    pub mtu: u32,
    /// Switched on, and with a carrier.
    pub up: bool,
    /// The primary address first.
    pub addresses: Vec<Ipv4Net>,
    /// The MAC that the NIC was made with, which a bond overwrites.
    pub permanent_mac: Option<Mac>,
    /// The bridge or bond that it is a port of.
    pub master: Option<u32>,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Nic,
    /// A bridge or a bond, which takes its MAC from one of its ports.
    Aggregate,
    /// A VLAN or the like: another network, under the MAC of the link below.
    Stacked,
}
