//! Nodes as operators see them, and the requests that change them.

use crate::model::{
    DiskHints, Erase, Evidence, Id, Inventory, Label, Mac, Name, Node, NodeSpec, Origin, Site,
    State, Time,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeView {
    pub id: Id,
    pub name: Label,
    pub state: State,
    /// Why it is `failed`.
    pub cause: Option<String>,
    /// The boot NIC first.
    pub macs: Vec<Mac>,
    /// Its own address, the one that it keeps while deployed, or else the one
    /// that it last spoke from.
    pub ip: Option<Ipv4Addr>,
    /// Whether an operator chose `ip`.
    pub fixed_ip: bool,
    /// Its further networks, by subnet.
    #[serde(default)]
    pub nic: std::collections::BTreeMap<Name, crate::model::PlaneView>,
    pub role: Option<Name>,
    pub rack: Option<Name>,
    /// The rack that stands in for `rack`, on a subnet that two share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<Name>,
    pub zone: Option<Name>,
    pub tags: BTreeSet<String>,
    #[serde(default)]
    pub cluster: Option<Label>,
    #[serde(default)]
    pub cluster_role: Option<Name>,
    /// What `node deploy` uses when given none: its own, its cluster role's or its role's.
    pub profile: Option<Name>,
    pub secure_boot: Option<bool>,
    /// What switches its power.
    pub power_driver: Option<crate::model::Driver>,
    /// What `node compose` makes for it.
    pub vm: Option<crate::model::Vm>,
    pub owner: Origin,
    pub enlisted: Option<Time>,
    pub inventory: Option<Arc<Inventory>>,
    pub deployment: Option<DeploymentView>,
    pub protected: bool,
    /// Its leave to write to disks, while it has one.
    pub grant: Option<GrantView>,
    /// It is `ready` because its erase was stopped, not because it finished.
    #[serde(default)]
    pub erase_aborted: bool,
    /// Where its rack and the region decided differently.
    #[serde(default)]
    pub conflicts: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantView {
    /// One line for each disk.
    pub destroys: Vec<String>,
    pub expires: Time,
    pub attempts: usize,
}

/// For each node, the `destroys` that a dry run showed.
pub type Destroys = BTreeMap<Label, Vec<String>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeploymentView {
    pub id: Id,
    pub profile: Name,
    pub started: Time,
    /// What made the node `deployed`.
    pub evidence: Option<Evidence>,
    pub warnings: Vec<String>,
    /// The SSH host keys that its OS reported.
    #[serde(default)]
    pub host_keys: Vec<crate::model::HostKey>,
}

impl NodeView {
    pub fn new(node: &Node, site: &Site) -> Self {
        // While it is deploying, the OS may yet get another address than the agent had.
        let seen = node.seen_ip.filter(|_| node.state != State::Deploying);
        Self {
            id: node.id,
            name: node.name.clone(),
            state: node.state,
            cause: node.cause.clone(),
            macs: node.macs().collect(),
            ip: node.reserved_ip().or(seen),
            fixed_ip: node.spec.ip.is_some(),
            nic: node.planes(site).collect(),
            role: node.spec.role.clone(),
            rack: node.rack.clone(),
            peer: node.rack.as_ref().and(site.peer_of(node)).cloned(),
            zone: node.spec.zone.clone(),
            tags: node.spec.tags.clone(),
            cluster: node.membership.as_ref().map(|it| it.cluster.clone()),
            cluster_role: node.membership.as_ref().map(|it| it.role.clone()),
            profile: site.profile_for(node).cloned(),
            secure_boot: node.spec.secure_boot,
            power_driver: site.control(&node.spec).map(|control| control.driver()),
            vm: site.vm_keys(&node.spec).and_then(|vm| vm.complete().ok()),
            owner: node.origin,
            protected: node.is_protected(),
            grant: node.grant.as_ref().map(|grant| GrantView {
                destroys: node.destroys(),
                expires: grant.expires,
                attempts: grant.attempts.len(),
            }),
            erase_aborted: node.erase_aborted && node.state == State::Ready,
            conflicts: node.conflicts.clone(),
            enlisted: node.enlisted,
            inventory: node.inventory.clone(),
            deployment: node.deployment.as_ref().map(|deployment| DeploymentView {
                id: deployment.id,
                profile: deployment.profile_name.clone(),
                started: deployment.started,
                evidence: deployment.evidence,
                warnings: deployment.warnings.clone(),
                host_keys: deployment.host_keys.clone(),
            }),
        }
    }
}

/// The query of the node list. A node must meet every condition given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeFilter {
    pub state: Option<State>,
    pub role: Option<Name>,
    pub tag: Option<String>,
    pub rack: Option<Name>,
}

impl NodeFilter {
    pub fn admits(&self, node: &Node) -> bool {
        self.state.is_none_or(|state| state == node.state)
            && (self.role.is_none() || self.role == node.spec.role)
            && (self.rack.is_none() || self.rack == node.rack)
            && self
                .tag
                .as_ref()
                .is_none_or(|tag| node.spec.tags.contains(tag))
    }
}

/// The nodes that an action is for, by name or MAC. It is all or nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accept {
    pub nodes: Vec<String>,
    /// Like `ip`, only for a single node.
    pub name: Option<Label>,
    pub role: Option<Name>,
    pub ip: Option<Ipv4Addr>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deploy {
    pub nodes: Vec<String>,
    pub profile: Option<Name>,
    /// Lets a machine that was never seen lose a disk that is not blank.
    #[serde(default)]
    pub overwrite: bool,
    #[serde(default)]
    pub dry_run: bool,
    /// Refuse to destroy anything else than this.
    pub if_destroys: Option<Destroys>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub nodes: Vec<String>,
    pub erase: Option<Erase>,
    /// Every fixed disk, not only the one that it was installed on.
    #[serde(default)]
    pub all_disks: bool,
    #[serde(default)]
    pub dry_run: bool,
    pub if_destroys: Option<Destroys>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rescue {
    pub nodes: Vec<String>,
    /// Beside the site's.
    #[serde(default)]
    pub ssh_keys: Vec<String>,
    /// Ends the rescue instead.
    #[serde(default)]
    pub exit: bool,
}

/// Absent fields stay as they are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SetNodes {
    pub nodes: Vec<String>,
    pub name: Option<Label>,
    pub ip: Option<Ipv4Addr>,
    pub rack: Option<Name>,
    pub role: Option<Name>,
    pub zone: Option<Name>,
    pub profile: Option<Name>,
    pub secure_boot: Option<bool>,
    pub protected: Option<bool>,
    pub disk: Option<DiskHints>,
    pub add_tags: BTreeSet<String>,
    pub remove_tags: BTreeSet<String>,
    /// Any of `ip`, `rack`, `role`, `zone`, `profile`, `secure_boot`, `protected` and `disk`.
    pub unset: BTreeSet<String>,
    /// Drops the inventory, so that a replaced board can enlist as this node.
    pub forget_hardware: bool,
}

/// Declares nodes, or updates those that have the same MAC.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declare {
    pub nodes: Vec<DeclaredNode>,
    #[serde(default)]
    pub dry_run: bool,
}

/// A problem with one is reported under the path `nodes`, its index, the key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeclaredNode {
    /// A new node without one is named after its MAC.
    pub name: Option<Label>,
    /// What it leaves out stays as it is on a node that exists.
    pub spec: NodeSpec,
    /// It is in service, as for `node adopt`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopt: bool,
    /// Sets the secret that its `power` names, which takes the role `admin`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_secret: Option<crate::model::Secret>,
}

impl DeclaredNode {
    pub fn new(name: Option<Label>, spec: NodeSpec) -> Self {
        Self {
            name,
            spec,
            adopt: false,
            power_secret: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Declared {
    /// Each node as it is, or would be, afterwards, in the order given.
    pub nodes: Vec<NodeView>,
    pub created: usize,
    pub updated: usize,
}
