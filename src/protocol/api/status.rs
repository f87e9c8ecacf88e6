//! How a daemon and its racks are doing.

use ipnet::Ipv4Net;
use rackd_model::{Name, State, Time, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, net::SocketAddr};

/// How a daemon is doing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub version: String,
    /// `region`, `rack` or both.
    pub roles: Vec<String>,
    /// Null on a host that is only a rack.
    pub region: Option<RegionStatus>,
    /// Null on a host that is only a region.
    pub rack: Option<RackStatus>,
}

/// How a region is doing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RegionStatus {
    /// Counts operators' changes; `apply --if-revision` takes it.
    pub revision: u64,
    /// How many nodes are in each state.
    pub nodes: BTreeMap<State, u64>,
    pub racks: Vec<RackInfo>,
    /// The `listen` of the process that answers.
    #[serde(default)]
    pub listen: Option<SocketAddr>,
    /// One for each webhook of the site.
    #[serde(default)]
    pub webhooks: Vec<WebhookStatus>,
}

word_enum!(
    /// Whether a webhook's events get through.
    WebhookState, "a webhook's state" {
    Ok = "ok",
    /// The last attempt failed, and there will be another.
    Failing = "failing",
    /// It waits for an operator.
    Stopped = "stopped",
});

/// How far a webhook has come.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WebhookStatus {
    pub name: Name,
    pub state: WebhookState,
    /// Events that it has yet to be sent, or to pass over.
    pub backlog: u64,
    /// Events that were trimmed before it came to them.
    pub lost: u64,
    pub last_delivered: Option<Time>,
    /// Null while it is `ok`, like `failing_since`.
    pub error: Option<String>,
    pub failing_since: Option<Time>,
    /// Null unless it is `failing`.
    pub next_attempt: Option<Time>,
}

/// A rack as its region knows it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RackInfo {
    pub name: Name,
    pub connected: bool,
    pub joined: Time,
    /// Null for a certificate with no end, and for a rack in the region's process.
    #[serde(default)]
    pub certificate_expires: Option<Time>,
    pub last_seen: Option<Time>,
    pub version: Option<String>,
    /// Facts that it had yet to send when it last spoke. One that is away may have more.
    pub backlog: u64,
    pub transfer: Transfer,
}

/// The files that a rack needs and does not have whole. The bytes include those of files
/// that came with them and have arrived, so that progress only moves forward.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Transfer {
    pub files: u64,
    pub total_bytes: u64,
    pub received_bytes: u64,
    /// Those of `files` whose last attempt failed. `doctor` tells why.
    #[serde(default)]
    pub failed_files: u64,
}

impl std::fmt::Display for Transfer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let percent = (self.received_bytes * 100)
            .checked_div(self.total_bytes)
            .unwrap_or(0);
        write!(
            f,
            "{percent}% of {}",
            rackd_model::BinaryBytes(self.total_bytes)
        )
    }
}

word_enum!(Link, "a link state" {
    /// It has no certificate yet.
    Joining = "joining",
    Up = "up",
    Down = "down",
});

/// A rack as it knows itself.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RackStatus {
    pub name: Name,
    pub link: Link,
    /// Why the link is not up.
    pub link_error: Option<String>,
    /// The one of `regions` that the link uses.
    #[serde(default)]
    pub link_url: Option<String>,
    /// Why facts or the region's changes cannot be stored.
    #[serde(default)]
    pub disk_error: Option<String>,
    /// Facts that the region has not acknowledged.
    pub backlog: u64,
    pub nodes: u64,
    pub transfer: Transfer,
    pub interfaces: Vec<InterfaceStatus>,
}

/// One of a rack's admin interfaces.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InterfaceStatus {
    pub name: String,
    pub up: bool,
    pub mtu: u32,
    #[schemars(with = "Vec<rackd_model::schema::Cidr>")]
    pub addresses: Vec<Ipv4Net>,
    pub serving: bool,
    /// What keeps a service from listening there.
    pub errors: Vec<String>,
}
