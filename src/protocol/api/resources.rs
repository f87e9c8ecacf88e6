//! The site one thing at a time: each subnet, profile, node and so on is a resource.

use rackd_model::{
    Name, Origin,
    plan::{Kind, Plan},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// As an `if_version`, it asks that the image or the secret does not exist yet.
pub const ABSENT: &str = "absent";

/// What follows `/v1/site/` in the routes for a kind.
pub fn collection(kind: Kind) -> String {
    match kind {
        Kind::Site => "settings".to_owned(),
        kind => format!("{kind}s"),
    }
}

/// One thing of the site, with all that was written of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Resource")]
pub struct Resource<T> {
    /// It never changes. That of anything but a node is its name.
    pub id: String,
    pub name: Name,
    /// For `if_version`. It changes with the name, the spec and the owner.
    pub version: String,
    pub owner: Origin,
    pub spec: T,
}

/// Something to add to the site. The API then owns it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct Create<T> {
    pub name: Name,
    pub spec: T,
    /// Change nothing, and answer as if it had.
    #[serde(default)]
    pub dry_run: bool,
}

/// All that a resource is to be. The API then owns it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct Replace<T> {
    /// Only a node can be given another.
    pub name: Option<Name>,
    pub spec: T,
    /// Refuse unless it still has this `version`.
    pub if_version: Option<String>,
    /// Needed if a site file owns it.
    #[serde(default)]
    pub take_over: bool,
    /// Change nothing, and answer as if it had.
    #[serde(default)]
    pub dry_run: bool,
}

/// The terms on which a resource is deleted.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Remove {
    /// Refuse unless it still has this `version`.
    pub if_version: Option<String>,
    /// Change nothing, and answer as if it had.
    pub dry_run: bool,
}

/// What came of a change to one resource.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Edited<T> {
    /// As it is now, or as it was if it is deleted.
    pub resource: Resource<T>,
    /// All that changed with it. It has only the warnings that are new.
    pub plan: Plan,
}
