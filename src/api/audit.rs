//! The audit log: who changed what.

use crate::model::{Label, Name, Time};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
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
    pub node: Option<Label>,
    pub rack: Option<Name>,
    pub message: String,
}

/// The query of the audit log, which runs from new to old.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuditFilter {
    /// Like `token ci`, or `ci` for both a user and a token of that name.
    pub actor: Option<String>,
    /// Like `node.deleted`, or `node` for all that begin so.
    pub kind: Option<String>,
    /// A name or a MAC. A node that is gone is found by the name that it had.
    pub node: Option<String>,
    pub since: Option<Time>,
}
