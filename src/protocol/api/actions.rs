//! The requests that change nodes.

use super::{Destroys, NodeView, Versions};
use rackd_model::{DiskHints, Erase, Id, Label, Name, NodeSpec, Var};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

/// The nodes that an action is for, by name or MAC. It is all or nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// Names or MACs.
    pub nodes: Vec<String>,
    /// Refuse unless these nodes still have these versions.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub if_version: Versions,
}

/// Machines to accept, and what to give them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Accept {
    /// Names or MACs.
    pub nodes: Vec<String>,
    /// Refuse unless these nodes still have these versions.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub if_version: Versions,
    /// A new name, for a single node.
    pub name: Option<Label>,
    /// A role for all of them.
    pub role: Option<Name>,
    /// A fixed address, for a single node.
    pub ip: Option<Ipv4Addr>,
}

/// Nodes to deploy.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Deploy {
    /// Names or MACs.
    pub nodes: Vec<String>,
    /// Refuse unless these nodes still have these versions.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub if_version: Versions,
    /// By default each node's own, its cluster role's or its role's.
    pub profile: Option<Name>,
    /// Whom the nodes are allocated to. It is required for those that are, and refused
    /// for the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Name>,
    /// Up to 64 KiB that replace the profile's file, and are served as they are. A node
    /// that is deployed with other user-data is a conflict, unless it is redeployed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_data: Option<rackd_model::Secret>,
    /// Values for the profile's templates, as `node.vars`, over the node's own. Other
    /// `vars` than a deployed node has are a conflict too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, Var>,
    /// Lets it write over a disk that is not blank, and that rackd did not install it on.
    #[serde(default)]
    pub overwrite: bool,
    /// Deploy nodes again that are deployed, in place of leaving them alone. Each keeps
    /// its address, a profile that was chosen for it, and its `user_data` and `vars`
    /// unless others are given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redeploy: Option<Redeploy>,
    /// Change nothing, and answer with the nodes as they would be, each with
    /// `grant.destroys`.
    #[serde(default)]
    pub dry_run: bool,
    /// Those lists from a dry run, by node name. The request is refused if it would now
    /// destroy anything else.
    pub if_destroys: Option<Destroys>,
}

rackd_model::word_enum!(
    /// Which deployed nodes are deployed again.
    Redeploy, "a choice of nodes" {
    /// Those that are outdated, or differ from the profile, user-data or vars given. Asking twice is safe.
    Outdated = "outdated",
    All = "all",
});

/// Nodes to take out of service, and to free for other owners.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Release {
    /// Names or MACs.
    pub nodes: Vec<String>,
    /// Refuse unless these nodes still have these versions.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub if_version: Versions,
    /// Refuse unless they are allocated to this owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Name>,
    /// Refuse unless they are allocated under this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub if_key: Option<Name>,
    /// Refuse unless they have the deployment with this `id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub if_deployment: Option<Id>,
    /// Without it, their disks stay as they are.
    pub erase: Option<Erase>,
    /// Erase every fixed disk that no layout keeps, not only those that it was installed on.
    #[serde(default)]
    pub all_disks: bool,
    /// Change nothing, and answer with the nodes as they would be, each with
    /// `grant.destroys`.
    #[serde(default)]
    pub dry_run: bool,
    /// Those lists from a dry run, by node name. The request is refused if it would now
    /// destroy anything else.
    pub if_destroys: Option<Destroys>,
}

/// Nodes to boot into the rescue system.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rescue {
    /// Names or MACs.
    pub nodes: Vec<String>,
    /// Refuse unless these nodes still have these versions.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub if_version: Versions,
    /// Public keys that may log in, beside the site's.
    #[serde(default)]
    pub ssh_keys: Vec<String>,
    /// Ends the rescue instead.
    #[serde(default)]
    pub exit: bool,
}

/// New settings for nodes. Those that are absent stay as they are.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SetNodes {
    /// Names or MACs.
    pub nodes: Vec<String>,
    /// Refuse unless these nodes still have these versions.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub if_version: Versions,
    /// A new name, for a single node.
    pub name: Option<Label>,
    /// A fixed address, for a single node.
    pub ip: Option<Ipv4Addr>,
    pub rack: Option<Name>,
    pub role: Option<Name>,
    pub zone: Option<Name>,
    pub profile: Option<Name>,
    pub secure_boot: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<rackd_model::Identity>,
    /// The SHA-256 of its TPM's ECC endorsement key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpm: Option<rackd_model::Digest>,
    /// True refuses deploying, releasing, deleting and pruning, and takes back a grant.
    pub protected: Option<bool>,
    pub disk: Option<DiskHints>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cmdline: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Each key is added to its `power`, or replaces the one there. Another `driver`
    /// replaces them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power: Option<rackd_model::PowerKeys>,
    /// Vouches for the BMC address that each machine last reported.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub accept_bmc: bool,
    /// Has the agent make the BMC's user again, with a new password, when it next runs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub remake_bmc_user: bool,
    /// Each is added, or replaces the one of its name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, Var>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub remove_vars: BTreeSet<String>,
    pub add_tags: BTreeSet<String>,
    pub remove_tags: BTreeSet<String>,
    /// Settings to remove.
    #[schemars(extend("items" = { "type": "string", "enum": (SetNodes::UNSETTABLE) }))]
    pub unset: BTreeSet<String>,
    /// Drops the inventory, so that a replaced board can enlist as this node.
    pub forget_hardware: bool,
}

impl SetNodes {
    pub const UNSETTABLE: [&str; 16] = [
        "ip",
        "rack",
        "role",
        "zone",
        "profile",
        "secure_boot",
        "identity",
        "tpm",
        "protected",
        "disk",
        "layout",
        "cmdline",
        "description",
        "power",
        "old_ips",
        "hardware_changes",
    ];
}

/// Declares nodes, or updates those that have the same MAC.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Declare {
    pub nodes: Vec<DeclaredNode>,
    /// Refuse unless these nodes still have these versions.
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    pub if_version: Versions,
    /// Change nothing, and answer with the nodes as they would be.
    #[serde(default)]
    pub dry_run: bool,
}

/// A node to declare. A problem with it has the path `nodes`, its index, the key.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeclaredNode {
    /// A new node without one is named after its MAC.
    pub name: Option<Label>,
    /// What it leaves out stays as it is on a node that exists.
    pub spec: NodeSpec,
    /// It is in service already: mark it as deployed and protected.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopt: bool,
    /// Further addresses that its system has, which no other node may be given.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub old_ips: BTreeSet<Ipv4Addr>,
    /// The value for the secret that its `power` names. This needs the role `admin`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_secret: Option<rackd_model::Secret>,
}

impl DeclaredNode {
    pub fn new(name: Option<Label>, spec: NodeSpec) -> Self {
        Self {
            name,
            spec,
            adopt: false,
            old_ips: BTreeSet::new(),
            power_secret: None,
        }
    }
}

/// What came of declaring nodes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Declared {
    /// Each node as it is, or would be, afterwards, in the order given.
    pub nodes: Vec<NodeView>,
    /// How many are new.
    pub created: usize,
    /// How many existed, and changed.
    pub updated: usize,
}
