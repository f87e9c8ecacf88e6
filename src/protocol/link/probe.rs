//! A check of readiness, which a rack makes since only it reaches its nodes.

use rackd_model::Readiness;
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub ip: Ipv4Addr,
    pub check: Readiness,
}

impl Probe {
    /// In one question. A rack makes them all at once, each with a socket.
    pub const BATCH: usize = 256;
}
