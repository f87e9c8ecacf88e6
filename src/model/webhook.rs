//! A receiver of the region's events, and the kinds of event that there are.

use super::SecretRef;
use rustls_pki_types::{CertificateDer, pem::PemObject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A receiver to which the region POSTs its events, signed as in Standard Webhooks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// `https` or `http`, with no login and no query.
    #[schemars(pattern("^https?://[^@?]+$"))]
    #[schemars(extend("x-file" = { "required": r#""https://cmdb.example/hooks/rackd""# }))]
    pub url: String,
    /// Holds the key that messages are signed with: `whsec_` and 24 to 64 bytes in base64.
    #[schemars(extend("x-file" = {
        "required": r#"{ secret = "NAME" }"#,
        "stand_in": { "secret": "unread" },
    }))]
    pub secret: SecretRef,
    /// Kinds of event, or their first words. `node.state` picks every change of a node's
    /// state. Without it, the receiver gets every event.
    #[serde(default)]
    pub events: Vec<String>,
    /// A PEM file, trusted in place of the system's CAs.
    #[serde(default)]
    pub ca: Option<CaFile>,
}

/// A file of certificates, with its content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-file" = { "path_only": true }))]
pub struct CaFile {
    /// As the site file spells it.
    pub path: String,
    /// Certificates only, up to 32 KiB.
    #[schemars(extend("x-file" = { "default": "" }))]
    pub pem: String,
}

/// The kind of a change of state that no other event tells of. As a filter, it
/// picks every change of state.
pub const STATE_EVENT: &str = "node.state";
/// Every receiver is told, since what it heard before may have been undone.
pub const RESTORED_EVENT: &str = "region.restored";

/// What follows the dot, for each first word. A filter that names none of these
/// is refused, so a new kind must be added here.
const EVENT_KINDS: &[(&str, &str)] = &[
    ("backup", "started"),
    ("cluster", "cleared down ready rendered"),
    ("image", "added removed"),
    ("netbox", "allocated released written"),
    (
        "node",
        "aborted accepted adopted allocated booting changed composed conflict console declared \
         decomposed deleted deployed deploying enlisted erased exposed failed inspected inspecting \
         installed lost overruled power power_failed recalled recovery_keys_read rejected released \
         rescued state step_failed step_passed unrescued warning writing",
    ),
    (
        "rack",
        "connected disconnected invited joined removed renewed uninvited",
    ),
    ("region", "restored"),
    ("secret", "removed set"),
    ("site", "applied"),
    ("token", "created revoked"),
];

impl Webhook {
    /// How the text of a signing key starts.
    pub const KEY_PREFIX: &str = "whsec_";

    /// Everything that `events` may hold.
    pub fn filters() -> impl Iterator<Item = String> {
        EVENT_KINDS.iter().flat_map(|(group, kinds)| {
            let kinds = kinds.split(' ').map(move |kind| format!("{group}.{kind}"));
            std::iter::once((*group).to_owned()).chain(kinds)
        })
    }

    /// The nearest of [`Self::filters`], if `kind` is none of them.
    pub fn meant(kind: &str) -> Option<String> {
        let shown = super::printable(kind, 80).to_lowercase();
        let nearest = Self::filters().min_by_key(|it| strsim::damerau_levenshtein(&shown, it));
        nearest.filter(|it| it != kind)
    }

    pub fn knows(kind: &str) -> bool {
        let (group, word) = kind.split_once('.').unwrap_or_default();
        let mut all = EVENT_KINDS.iter();
        all.any(|(first, words)| *first == group && words.split(' ').any(|it| it == word))
    }

    pub fn wants(&self, kind: &str, changes_state: bool) -> bool {
        let group = kind.split_once('.').map_or(kind, |(group, _)| group);
        let picks = |it: &String| it == kind || it == group || (it == STATE_EVENT && changes_state);
        self.events.is_empty() || kind == RESTORED_EVENT || self.events.iter().any(picks)
    }
}

impl CaFile {
    /// A few CAs. It is stored with the site, which most requests read.
    pub const BYTES: usize = 32 << 10;

    /// `None` if it has none, or one that is cut short.
    pub fn certificates(&self) -> Option<Vec<CertificateDer<'static>>> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.pem.as_bytes()).collect();
        all.ok().filter(|all| !all.is_empty())
    }
}
