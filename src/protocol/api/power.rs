//! Power and VMs: what is asked, and what became of each node.

use super::Versions;
use rackd_model::{Label, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::time::Duration;

word_enum!(Power, "a power state" {
    On = "on",
    Off = "off",
    Unknown = "unknown",
});

word_enum!(Switch, "a power action" {
    On = "on",
    Off = "off",
    /// Off if it is on, and then on.
    Cycle = "cycle",
});

word_enum!(
    /// Why nothing, or not everything, was done.
    PowerFault, "a kind of failure" {
    Unreachable = "unreachable",
    /// The user, password or token was refused.
    Denied = "denied",
    /// The certificate or host key is not the expected one.
    Untrusted = "untrusted",
    Timeout = "timeout",
    /// The device answered, and would not or could not.
    Refused = "refused",
    /// A setting, a secret or a program is missing.
    Unconfigured = "unconfigured",
    /// Only a person can do it.
    Manual = "manual",
    RackAway = "rack_away",
});

/// Nodes whose power is to be switched.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetPower {
    /// Up to 64 names or MACs.
    pub nodes: Vec<String>,
    /// Refuse unless these nodes still have these versions.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub if_version: Versions,
    pub action: Switch,
    /// Makes the boot that follows a network boot.
    #[serde(default)]
    pub network: bool,
}

/// What became of one node. Each succeeds or fails by itself.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PowerReport {
    pub name: Label,
    pub power: Power,
    /// False where it was as wanted already, and after a failure.
    pub changed: bool,
    /// What went wrong and what to do, or null.
    pub error: Option<String>,
    pub code: Option<PowerFault>,
}

impl PowerReport {
    /// The nodes of one request, all of which a rack can work on at once.
    pub const NODES: usize = 64;
    /// A rack has answered for every node of a request by then.
    pub const WITHIN: Duration = Duration::from_secs(600);

    pub fn failed(name: Label, code: PowerFault, error: String) -> Self {
        Self {
            name,
            power: Power::Unknown,
            changed: false,
            error: Some(error),
            code: Some(code),
        }
    }
}
