//! The answers of `why`, `doctor` and `lease list`.

use rackd_model::{Label, Mac, Name, State, Time, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;

word_enum!(
    /// The steps of a boot, in order.
    Stage, "a boot stage" {
    Discover = "discover",
    Offer = "offer",
    Lease = "lease",
    Loader = "loader",
    Script = "script",
    Kernel = "kernel",
    Initrd = "initrd",
    Agent = "agent",
    Configuration = "configuration",
    Report = "report",
});

word_enum!(Verdict, "a verdict" {
    Healthy = "healthy",
    /// Under way, and not yet late.
    Booting = "booting",
    Stopped = "stopped",
});

/// One row of a timeline: something that the rack saw.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Moment {
    pub time: Time,
    pub stage: Stage,
    pub mac: Mac,
    pub detail: String,
    /// Something went wrong here.
    pub fault: bool,
}

/// One of the causes that fit what the rack saw.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    /// A word that scripts can match, such as `switch_port`.
    pub code: String,
    pub cause: String,
    /// How to tell it from the others.
    pub check: String,
    pub fix: String,
}

/// How a machine's latest boot went.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Why {
    /// Null for a MAC that never became a node, like `state`.
    pub node: Option<Label>,
    pub state: Option<State>,
    pub macs: Vec<Mac>,
    pub rack: Name,
    pub verdict: Verdict,
    /// Where the boot stopped, or how far it has come.
    pub stage: Stage,
    /// A word for the cause that scripts can match, such as `pool_exhausted`.
    pub code: String,
    /// The likeliest cause, in one sentence.
    pub cause: String,
    /// False where the rack saw the cause itself.
    pub inferred: bool,
    pub advice: String,
    /// Where several causes fit: those that are not ruled out, the likeliest first.
    #[serde(default)]
    pub causes: Vec<Cause>,
    /// A sentence for each matter that its rack and the region decided differently, until
    /// it is settled.
    #[serde(default)]
    pub conflicts: Vec<String>,
    /// The lines of its serial console that show the cause, or else the last before a silence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub console: Vec<String>,
    pub timeline: Vec<Moment>,
}

impl Why {
    /// The `code` of a machine that the rack knows nothing of.
    pub const NEVER_HEARD: &str = "never_heard";
    /// The same, where the rack may have known of it once.
    pub const TIMELINE_LOST: &str = "timeline_lost";
}

/// The query of `doctor`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RackFilter {
    /// Check only this rack.
    pub rack: Option<Name>,
}

word_enum!(Severity, "a severity" {
    Ok = "ok",
    Warning = "warning",
    Error = "error",
});

/// What one check of one rack found.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub rack: Name,
    /// Which check it comes from, such as `interfaces` or `clock`.
    pub check: String,
    pub severity: Severity,
    pub message: String,
    /// Null only where all is well.
    pub fix: Option<String>,
}

/// What the racks' checks found.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Doctor {
    pub findings: Vec<Finding>,
}

/// An address that a rack has leased.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Lease {
    /// For InfiniBand, which has no MAC, the client id.
    pub mac: String,
    pub ip: Ipv4Addr,
    pub expires: Time,
    pub node: Option<Label>,
    /// The reservation that has its MAC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reservation: Option<Label>,
    pub subnet: Option<Name>,
    pub rack: Name,
}
