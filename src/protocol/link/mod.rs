//! The internal protocols: rack to region, and agent to rack. Each carries its
//! version in its paths, since racks and images upgrade at different times.

pub mod agent;
pub mod agent_tls;
pub mod bmc;
pub mod delta;
pub mod kexec;
pub mod peer;
pub mod power;
pub mod probe;
pub mod rack;
pub mod services;
pub mod steps;
pub mod trust;

use std::time::Duration;

/// Both ends ping a quiet link this often, and give it up after the timeout,
/// so that a path that died silently is noticed within 15 s.
pub const PING_INTERVAL: Duration = Duration::from_secs(4);
pub const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// What may wait in the kernel, and again in TLS. It cannot be overtaken, so on a
/// slow link more would make pings late, and the link seem dead.
pub const UNSENT_BYTES: u32 = 16 << 10;
