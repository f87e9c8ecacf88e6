//! The limits that the manual states. Past one comes a refusal that names it.

const MIB: usize = 1 << 20;

/// Nodes that one region holds, accepted or waiting.
pub const REGION_NODES: usize = 200_000;
/// Nodes that one rack holds, accepted or waiting.
pub const RACK_NODES: usize = 40_000;
/// Machines waiting for a decision on one rack. It is less than
/// [`RACK_NODES`] so that unknown machines never crowd out a declared node.
pub const RACK_WAITING: usize = 20_000;
/// Facts that a rack keeps for a region that is away.
pub const OUTBOX_FACTS: usize = 1_100_000;
/// The part of the outbox that machines nobody has accepted may fill.
pub const OUTBOX_UNKNOWN_FACTS: usize = 1_000_000;
/// A site file or a node table.
pub const SITE_BYTES: usize = 64 * MIB;
/// A profile's configuration file, before and after rendering.
pub const CONFIG_BYTES: usize = 16 * MIB;
/// A profile's `network_config`, of which each deployed node keeps a copy.
pub const NETWORK_CONFIG_BYTES: usize = 32 << 10;
/// A deployment's own user-data, which is kept in its node's record. OpenStack and
/// Azure allow as much.
pub const USER_DATA_BYTES: usize = 64 << 10;
/// The files that one template includes, which together may be as large as it.
pub const INCLUDES: usize = 64;
/// An inventory as the agent sends it.
pub const REPORT_BYTES: usize = MIB;
/// One secret: room for a certificate chain or a pull secret.
pub const SECRET_BYTES: usize = MIB;
/// NICs and disks in one inventory: a full SAS shelf chain fits.
pub const NICS: usize = 256;
pub const DISKS: usize = 1024;
/// Planes on one node: a hypervisor may carry a VLAN for each of many tenants.
pub const PLANES: usize = 64;
/// NICs in one bond: the most that switches aggregate.
pub(crate) const BOND_NICS: usize = 16;
/// Nodes in one cluster: the most that Kubernetes supports.
pub const CLUSTER_NODES: usize = 5000;
/// Nodes in one allocation: enough for the largest cluster.
pub const ALLOCATION_NODES: usize = CLUSTER_NODES;
/// Tags on one node.
pub const TAGS: usize = 64;
/// A profile's own kernel arguments. x86 takes 2,047 bytes in all, and rackd
/// needs the rest for the arguments that it adds.
pub const CMDLINE_BYTES: usize = 1024;
/// Steps in one site. Each node keeps a result of each.
pub const STEPS: usize = 64;
