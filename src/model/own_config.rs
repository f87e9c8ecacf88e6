//! What one deployment is given beside its profile: user-data and variables.

use super::{Blob, ConfigFile, ConfigKind, Deployment, Digest, Profile, Secret, Var};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// It travels in the node's record, so a rack can take it with the region away, and it
/// is gone with the deployment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnConfig {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data: Option<Secret>,
    /// They replace the node's and its role's by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, Var>,
}

impl OwnConfig {
    pub fn is_empty(&self) -> bool {
        self.user_data.is_none() && self.vars.is_empty()
    }

    /// With the user-data and the variables of `old`, where it has none.
    pub fn or(&self, old: &Self) -> Self {
        let vars = if self.vars.is_empty() { old } else { self };
        Self {
            user_data: self.user_data.clone().or_else(|| old.user_data.clone()),
            vars: vars.vars.clone(),
        }
    }

    /// The profile with the user-data for its file: no template, and so with no secret.
    pub fn applied_to(&self, profile: &Profile) -> Profile {
        let own = self.user_data.as_ref().map(|text| ConfigFile {
            kind: (profile.config_kind()).unwrap_or_else(|| ConfigKind::guess(text.expose())),
            path: "user-data".to_owned(),
            content: Blob::of(text.expose().as_bytes()),
            secrets: Default::default(),
            includes: Default::default(),
        });
        let mut profile = profile.clone();
        profile.config = own.or(profile.config);
        profile
    }
}

impl ConfigKind {
    /// Ignition is JSON, and none of cloud-init's formats begins like it.
    pub fn guess(text: &str) -> Self {
        match text.trim_start().starts_with('{') {
            true => Self::Ignition,
            false => Self::CloudInit,
        }
    }
}

impl Deployment {
    /// All that is ever shown of its own user-data.
    pub fn user_data_sha256(&self) -> Option<Digest> {
        let file = self
            .own
            .user_data
            .as_ref()
            .and(self.profile.config.as_ref());
        file.map(|file| file.content.sha256)
    }
}
