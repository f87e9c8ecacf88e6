//! The site, secrets, tokens and events.

use rackd_model::{
    ApiParts, Blob, Declaration, Id, Label, Mac, Name, STATE_EVENT, Secret, Span, State, Time,
    word_enum,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The answer to every change, sent once each connected rack that the change
/// concerns is serving it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Changed<T> {
    pub result: T,
    /// The racks that it concerns and that have not acknowledged it.
    pub racks_away: Vec<Name>,
    /// Those of them that are connected, and cannot write to their disks. They have
    /// stopped any job that the change takes back.
    #[serde(default)]
    pub racks_full: Vec<Name>,
}

impl<T> Changed<T> {
    /// For a change that no other rack must hear of.
    pub fn here(result: T) -> Self {
        Self {
            result,
            racks_away: Vec::new(),
            racks_full: Vec::new(),
        }
    }
}

/// An image, as it is listed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImageView {
    #[serde(flatten)]
    pub image: rackd_model::Image,
    /// For `if_version`.
    #[serde(default)]
    pub version: String,
}

/// The condition on a removal.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct IfVersion {
    /// Refuse unless it still has this `version`.
    pub if_version: Option<String>,
}

/// A site to plan or to apply.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    pub declaration: Declaration,
    /// Remove what a site file once declared and this one leaves out.
    #[serde(default)]
    pub prune: bool,
    /// Make the file the owner of what it lists and the API owns. Without it, that must be
    /// listed unchanged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub take_over: bool,
    /// Refuse unless the site is still at this revision, as a plan gave it.
    pub if_revision: Option<u64>,
}

/// The site as it is now.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LiveSite {
    /// Counts operators' changes.
    pub revision: u64,
    /// With every accepted node, whoever owns it.
    pub declaration: Declaration,
    /// The parts of its `site` that the API owns.
    #[serde(default, skip_serializing_if = "ApiParts::is_empty")]
    pub api_parts: ApiParts,
}

/// A secret's new value.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetSecret {
    /// Up to 1 MiB of text.
    #[schemars(length(min = 1))]
    pub value: Secret,
    /// Refuse unless it still has this `version`. With `absent`, refuse if it exists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub if_version: Option<String>,
}

/// A secret, without its value.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretInfo {
    pub name: Name,
    pub updated: Time,
    /// For `if_version`. It tells nothing of the value.
    #[serde(default)]
    pub version: String,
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

/// A token to make.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub role: TokenRole,
    /// Who or what it is for; events name it.
    pub name: Option<Name>,
    /// Without it, the token lasts until it is revoked.
    pub expires_in: Option<Span>,
    /// For an `operator`: it changes only nodes that have this tag, and nothing else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
}

/// A token, without the text that proves it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenInfo {
    pub id: Id,
    pub name: Option<Name>,
    pub role: TokenRole,
    pub created: Time,
    pub expires: Option<Time>,
    /// It changes only nodes that have this tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
}

/// A token that was just made.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewToken {
    /// Shown this once; the region keeps only its hash.
    pub token: Secret,
    #[serde(flatten)]
    pub info: TokenInfo,
}

/// What a join token brings with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Invite {
    /// An uploaded Debian package, which the token's holder may fetch until it joins.
    pub package: Option<Blob>,
    /// Give the rack's last token again while it is good. That is a conflict if it was made
    /// without this, since the region then keeps only its hash.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reuse: bool,
}

/// Lets one rack join, once.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JoinToken {
    pub rack: Name,
    /// For the rack's `join_token_file`.
    pub token: Secret,
    pub expires: Time,
}

/// Something that happened.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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
    /// The node's boot NIC, which outlasts a change of name.
    #[serde(default)]
    pub mac: Option<Mac>,
    /// The state that the node left; null if it is new, or its state has not changed.
    #[serde(default)]
    pub from: Option<State>,
    /// The state that it entered; null if it is gone, or its state has not changed.
    #[serde(default)]
    pub to: Option<State>,
}

/// The query of the event list, which runs from old to new. Its cursor is the
/// `id` of the last event seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventFilter {
    /// Only those of the node with this name or MAC.
    pub node: Option<String>,
    /// Only this kind, like `node.failed`, or all that begin with a word, like `node`.
    /// `node.state` picks every change of a node's state, whatever its kind.
    pub kind: Option<Name>,
    /// Only those of this rack and its nodes.
    pub rack: Option<Name>,
    /// Only those from this time on.
    pub since: Option<Time>,
    /// Without a cursor, start this many of them before the end.
    pub last: Option<u32>,
    /// Hold an empty answer for up to 25 s, until there is an event.
    pub wait: bool,
}

impl EventFilter {
    /// Its `node` aside, which takes looking up.
    pub fn admits(&self, event: &Event) -> bool {
        let begins = |kind: &Name| {
            let rest = event.kind.strip_prefix(kind.as_str());
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
                || (kind.as_str() == STATE_EVENT && event.from != event.to)
        };
        self.kind.iter().all(begins)
            && super::meets(&self.rack, event.rack.as_ref())
            && self.since.is_none_or(|since| since <= event.time)
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StreamQuery {
    /// Only those of the node that has this name or MAC now, also once it is renamed.
    pub node: Option<String>,
    /// Only this kind, like `node.failed`, or all that begin with a word, like `node`.
    /// `node.state` picks every change of a node's state, whatever its kind.
    pub kind: Option<Name>,
    /// Only those of this rack and its nodes.
    pub rack: Option<Name>,
    /// Start after the event with this id. `Last-Event-ID` overrides it.
    pub cursor: Option<u64>,
    /// With neither of those, start this many events before the end.
    pub last: u32,
}

/// The region's certificate authority.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ca {
    /// Its certificate.
    pub pem: String,
}
