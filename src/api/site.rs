//! The site, secrets, tokens and events.

use crate::model::{Blob, Declaration, Id, Label, Name, Secret, Span, Time, word_enum};
use serde::{Deserialize, Serialize};

/// The answer to every change, sent once each connected rack that the change
/// concerns is serving it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Changed<T> {
    pub result: T,
    /// The racks that it concerns and that have not acknowledged it.
    pub racks_away: Vec<Name>,
}

/// The body of both `plan` and `apply`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    pub declaration: Declaration,
    #[serde(default)]
    pub prune: bool,
    pub if_revision: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LiveSite {
    pub revision: u64,
    /// With every accepted node, whoever owns it.
    pub declaration: Declaration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetSecret {
    pub value: Secret,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretInfo {
    pub name: Name,
    pub updated: Time,
}

word_enum!(
    /// Each role may do all that the one before it may.
    TokenRole, "a role" {
    /// Reads.
    Viewer = "viewer",
    /// Changes the site, nodes and images.
    Operator = "operator",
    /// Changes racks, secrets and tokens.
    Admin = "admin",
});

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub role: TokenRole,
    /// Who or what it is for; events name it.
    pub name: Option<Name>,
    pub expires_in: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenInfo {
    pub id: Id,
    pub name: Option<Name>,
    pub role: TokenRole,
    pub created: Time,
    pub expires: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewToken {
    /// Shown this once; the region keeps only its hash.
    pub token: Secret,
    #[serde(flatten)]
    pub info: TokenInfo,
}

/// What a join token brings with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Invite {
    /// An uploaded Debian package, which the token's holder may fetch until it joins.
    pub package: Option<Blob>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinToken {
    pub rack: Name,
    pub token: Secret,
    pub expires: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// Rises with each event.
    pub id: u64,
    pub time: Time,
    /// Such as `node.enlisted` or `site.applied`.
    pub kind: String,
    pub node: Option<Label>,
    pub rack: Option<Name>,
    /// The local user, token or rack that caused it.
    pub actor: String,
    pub message: String,
}

/// The query of the event list, which runs from old to new. Its cursor is the
/// `id` of the last event seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EventFilter {
    /// A name or a MAC.
    pub node: Option<String>,
    /// Start this many events before the end, instead of at a cursor.
    pub last: Option<u32>,
    /// Hold an empty answer for up to 25 s, until there is an event.
    pub wait: bool,
}
