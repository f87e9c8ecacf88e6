//! A node's settings, apart from all that happens to it.

use super::{DiskHints, Mac, Name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

/// What an operator says about a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeSpec {
    /// The boot NIC. In a site file, a VM may leave it out.
    #[schemars(extend("x-file" = { "derived": "00:00:00:00:00:00" }))]
    pub mac: Mac,
    /// A fixed address in one of the subnets, which also tells the node's rack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ip: Option<Ipv4Addr>,
    /// Its further networks, by subnet. `nic.boot` bonds or bridges the one that it boots from.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-file" = {
        "fix": r#"write each like nic.storage = { mac = "52:54:00:12:04:01" }, named after its subnet"#,
    }))]
    pub nic: BTreeMap<Name, super::Plane>,
    /// With several racks and no `ip`, it is needed to deploy a node that was never seen,
    /// and for its rack to get its secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rack: Option<Name>,
    /// A name of your choice. The node takes that role's defaults.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Name>,
    /// Its failure domain, a name of your choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Name>,
    /// Up to 64 words with no space or comma, like `stage=prod`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(extend("x-file" = { "tags": true }))]
    pub tags: BTreeSet<String>,
    /// Overrides its role's profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Name>,
    /// Overrides its role's and its subnet's `secure_boot`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secure_boot: Option<bool>,
    /// Overrides its role's and its subnet's `identity`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<super::Identity>,
    /// The SHA-256 of its TPM's ECC endorsement key, so that no other machine can enlist as it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tpm: Option<super::Digest>,
    /// Which disk an image goes on. It replaces the `disk` or `layout` of its role and its profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk: Option<Box<DiskHints>>,
    /// How its disks are laid out, in place of `disk`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Name>,
    /// True refuses deploying, releasing, deleting and pruning it. False lifts the
    /// protection of an adopted node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protected: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power: Option<Box<super::PowerKeys>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<Box<super::VmKeys>>,
    /// Kernel arguments, as a one-line template. They follow its profile's and its role's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cmdline: Option<String>,
    /// Your own values, which templates see as `node.vars`. Each replaces its role's of that name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-file" = { "fix": r#"write it like { hugepages = 64 }"# }))]
    pub vars: BTreeMap<String, super::Var>,
    /// One line for people to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

impl NodeSpec {
    pub fn new(mac: Mac) -> Self {
        Self {
            mac,
            ip: None,
            nic: BTreeMap::new(),
            rack: None,
            role: None,
            zone: None,
            tags: BTreeSet::new(),
            profile: None,
            secure_boot: None,
            identity: None,
            tpm: None,
            disk: None,
            layout: None,
            protected: None,
            power: None,
            vm: None,
            cmdline: None,
            vars: BTreeMap::new(),
            description: None,
        }
    }
}
