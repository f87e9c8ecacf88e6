//! The requests that run steps on nodes, and that overrule them.

use super::{Destroys, Versions};
use rackd_model::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Nodes whose inventory is to be taken again.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Inspect {
    /// Names or MACs.
    pub nodes: Vec<String>,
    /// Refuse unless these nodes still have these versions.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub if_version: Versions,
    /// The steps to run, in this order. By default, those that the site has for an inspection,
    /// and those that the node has failed and that write to no disk.
    #[serde(default)]
    pub steps: Vec<Name>,
    /// Whom the nodes are allocated to. It is required for those that are, and refused
    /// for the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Name>,
    /// Lets a step write over a disk that is not blank, and that rackd did not install on.
    #[serde(default)]
    pub overwrite: bool,
    /// Change nothing, and answer with the nodes as they would be, each with
    /// `grant.destroys` if a step writes.
    #[serde(default)]
    pub dry_run: bool,
    /// Those lists from a dry run, by node name. The request is refused if it would now
    /// destroy anything else.
    pub if_destroys: Option<Destroys>,
}

/// Nodes that may go on in spite of their steps.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Overrule {
    /// Names or MACs.
    pub nodes: Vec<String>,
    /// Refuse unless these nodes still have these versions.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub if_version: Versions,
    /// By default, all that have failed. One that has yet to run at enlistment is skipped.
    #[serde(default)]
    pub steps: Vec<Name>,
}
