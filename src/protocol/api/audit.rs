//! The audit log: who changed what.

use rackd_model::{Id, Label, Name, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A change that a person made.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    /// Counts from 1, without gaps.
    pub id: u64,
    pub time: Time,
    /// `user NAME` on a socket, `token NAME` over HTTPS, or a rack that joins.
    pub actor: String,
    /// The rack on whose word the entry stands, if the region did not see the actor.
    pub via: Option<Name>,
    /// Such as `node.deleted`.
    pub kind: String,
    /// The name that the node had then.
    pub node: Option<Label>,
    /// The node's `id`, which tells it from a later one of that name.
    #[serde(default)]
    pub node_id: Option<Id>,
    pub rack: Option<Name>,
    pub message: String,
}

/// The query of the audit log, which runs from new to old.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditFilter {
    /// Like `token ci`, or `ci` for both a user and a token of that name.
    #[schemars(length(min = 1))]
    pub actor: Option<String>,
    /// Like `node.deleted`, or `node` for all that begin so.
    #[schemars(length(min = 1))]
    pub kind: Option<String>,
    /// A name or a MAC. A node that is gone is found by the name that it had.
    #[schemars(length(min = 1))]
    pub node: Option<String>,
    /// Only those from this time on.
    pub since: Option<Time>,
}
