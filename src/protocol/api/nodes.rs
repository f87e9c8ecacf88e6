//! Nodes as operators see them.

use rackd_model::{
    Erasure, Evidence, Id, Image, Inventory, Label, Mac, Name, Node, Origin, Outdated, Site, State,
    Time, Var,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

/// A machine, and how far it has come.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeView {
    /// It stays the same through renames.
    pub id: Id,
    /// For `if_version`. It changes with its settings, its state and its job.
    #[serde(default)]
    pub version: String,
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
    /// Addresses that its system may still be using, and that no other node is given.
    #[serde(default)]
    pub old_ips: BTreeSet<Ipv4Addr>,
    /// Its planes and its role's, by subnet. `boot` is the link that it boots from.
    #[serde(default)]
    pub nic: std::collections::BTreeMap<Name, rackd_model::PlaneView>,
    /// A sentence for each plane that lacks a NIC or an address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plane_warnings: Vec<String>,
    pub role: Option<Name>,
    pub rack: Option<Name>,
    /// The rack that stands in for `rack`, on a subnet that two share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<Name>,
    pub zone: Option<Name>,
    pub tags: BTreeSet<String>,
    /// The cluster that it is a member of.
    #[serde(default)]
    pub cluster: Option<Label>,
    #[serde(default)]
    pub cluster_role: Option<Name>,
    /// What `node deploy` uses when given none: its own, its cluster role's or its role's.
    pub profile: Option<Name>,
    /// What a disk image gets with that profile: its own, its role's or the profile's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Name>,
    /// Its own setting, if it overrides its role's and its subnet's.
    pub secure_boot: Option<bool>,
    /// Its own, its role's or its subnet's. Absent for `auto`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<rackd_model::Identity>,
    /// The TPM that its machine must prove: the declared one, or the one that it enlisted with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tpm: Option<rackd_model::Digest>,
    /// A sentence each if a MAC alone earns its secrets, if its rack is sent none, and if its
    /// machine has shown another TPM than the declared one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub identity_warnings: Vec<String>,
    /// What switches its power.
    pub power_driver: Option<rackd_model::Driver>,
    /// How its BMC boots it from the network, if its `power` or its role's says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_boot: Option<rackd_model::NetworkBoot>,
    /// There if its `power` has the driver `redfish` or `ipmi`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bmc: Option<super::BmcView>,
    /// What `node compose` makes for it.
    pub vm: Option<rackd_model::Vm>,
    /// Who decides its name and settings. For who has the use of it, see `allocation`.
    pub owner: Origin,
    /// Whom it is set aside for, until a release has finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocation: Option<super::Allocation>,
    /// When its agent last reported the hardware.
    pub enlisted: Option<Time>,
    /// Null until it has enlisted.
    pub inventory: Option<Arc<Inventory>>,
    /// How its hardware differs from what it was, until `hardware_changes` is unset.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hardware_changes: Vec<String>,
    pub deployment: Option<DeploymentView>,
    /// It cannot be deployed, released, deleted or pruned.
    pub protected: bool,
    /// Its permission to write to disks, while it has one.
    pub grant: Option<GrantView>,
    /// The deployment, the erase or the inspection that is under way.
    #[serde(default)]
    pub job: Option<Id>,
    /// The `job` of the last erase that finished.
    #[serde(default)]
    pub erased: Option<Id>,
    /// It is `ready` because its erase was stopped, not because it finished.
    #[serde(default)]
    pub erase_aborted: bool,
    /// A sentence for each matter that its rack and the region decided differently, until
    /// it is settled.
    #[serde(default)]
    pub conflicts: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role_description: Option<String>,
    /// Its role's and its own. Templates see its deployment's `vars` over them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, Var>,
    /// Its role's and its own kernel arguments, which follow its profile's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cmdline: Option<String>,
    /// How what it runs differs from the site. It is there when a node that rackd has
    /// deployed is listed or shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outdated: Option<Outdated>,
    /// What a secure erase did to each disk, until they are next written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub erasures: Vec<Erasure>,
    /// How each step last ended on it, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub steps: BTreeMap<Name, rackd_model::StepResult>,
    /// The steps of its enlistment or its inspection that have yet to end, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub due_steps: Vec<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running_step: Option<Name>,
    /// The `job` of the last inspection that finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inspected: Option<Id>,
}

/// Permission to write to a node's disks.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GrantView {
    /// One line for each disk.
    pub destroys: Vec<String>,
    /// One line for each disk that a layout keeps or preserves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keeps: Vec<String>,
    /// One line for each hint in a layout's `keep` that matches no disk.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    pub expires: Time,
    /// How often the writing has been started, of three times at most.
    pub attempts: usize,
}

/// The `version` that the author of a change saw, by the node's name or MAC.
pub type Versions = BTreeMap<String, String>;

/// For each node, the `destroys` that a dry run showed.
pub type Destroys = BTreeMap<Label, Vec<String>>;

/// What a node was deployed with.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeploymentView {
    pub id: Id,
    pub profile: Name,
    pub started: Time,
    /// What made the node `deployed`.
    pub evidence: Option<Evidence>,
    /// What went wrong in the OS during its latest boot.
    pub warnings: Vec<String>,
    /// The SSH host keys that its OS reported.
    #[serde(default)]
    pub host_keys: Vec<rackd_model::HostKey>,
    /// Of the `user_data` that it was given, which is itself never shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_data_sha256: Option<rackd_model::Digest>,
    /// The `vars` that it was given.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, Var>,
}

pub(super) fn shown_ip(node: &Node) -> Option<Ipv4Addr> {
    // While it is deploying, the OS may yet get another address than the agent had.
    let seen = node.seen_ip.filter(|_| node.state != State::Deploying);
    node.reserved_ip().or(seen)
}

fn identity_warnings(node: &Node, site: &Site) -> Vec<String> {
    let exposure = site.exposure(node, &BTreeMap::new());
    let exposure = exposure.map(|it| format!("{}; {}", it.message("this node"), it.fix()));
    [exposure, node.rack_doubt(), node.tpm_mismatch()]
        .into_iter()
        .flatten()
        .collect()
}

impl NodeView {
    /// With `outdated`.
    pub fn compared(node: &Node, site: &Site, images: &BTreeMap<Name, Image>) -> Self {
        Self {
            outdated: node.outdated(site, images),
            ..Self::new(node, site)
        }
    }

    /// Empty too where nothing is known.
    pub fn differences(&self) -> &[rackd_model::plan::Field] {
        self.outdated.as_ref().map_or(&[], |it| &it.differences)
    }

    pub fn new(node: &Node, site: &Site) -> Self {
        Self {
            id: node.id,
            version: node.version(),
            name: node.name.clone(),
            state: node.state,
            cause: node.cause.clone(),
            macs: node.macs().collect(),
            ip: shown_ip(node),
            fixed_ip: node.spec.ip.is_some(),
            old_ips: node.former_ips().collect(),
            job: node.job(),
            erased: node.erased,
            plane_warnings: node.plane_warnings(site),
            nic: node.planes(site).collect(),
            role: node.spec.role.clone(),
            rack: node.rack.clone(),
            peer: node.rack.as_ref().and(site.peer_of(node)).cloned(),
            zone: node.spec.zone.clone(),
            tags: node.spec.tags.clone(),
            cluster: node.membership.as_ref().map(|it| it.cluster.clone()),
            cluster_role: node.membership.as_ref().map(|it| it.role.clone()),
            profile: site.profile_for(node).cloned(),
            layout: (site.layout_for(&node.spec, site.default_profile(node)))
                .map(|it| it.0.clone()),
            secure_boot: node.spec.secure_boot,
            identity: Some(site.identity(node)).filter(|it| *it != rackd_model::Identity::Auto),
            tpm: node.tpm(),
            identity_warnings: identity_warnings(node, site),
            power_boot: site.network_boot(&node.spec),
            power_driver: site.control_of(node).ok().map(|it| it.driver()),
            bmc: super::BmcView::of(node, site),
            vm: site.vm_keys(&node.spec).and_then(|vm| vm.complete().ok()),
            owner: node.origin,
            allocation: super::Allocation::of(node),
            protected: node.is_protected(),
            grant: node.grant.as_ref().map(|grant| GrantView {
                destroys: node.destroys(),
                keeps: node.spares(site),
                warnings: node.grant_warnings(site),
                expires: grant.expires,
                attempts: grant.attempts.len(),
            }),
            erase_aborted: node.erase_aborted && node.state == State::Ready,
            conflicts: node.conflicts.clone(),
            description: node.spec.description.clone(),
            role_description: site
                .role_of(&node.spec)
                .and_then(|it| it.description.clone()),
            vars: site.vars_of(&node.spec),
            cmdline: site.cmdline_of(&node.spec),
            outdated: None,
            erasures: node.erasures.clone(),
            steps: node.steps.results.clone(),
            due_steps: (node.due_steps(site).into_iter())
                .flat_map(|it| it.1)
                .cloned()
                .collect(),
            running_step: node.steps.running.as_ref().map(|it| it.name.clone()),
            inspected: node.steps.inspected,
            enlisted: node.enlisted,
            inventory: node.inventory.clone(),
            hardware_changes: node.hardware_changes(),
            deployment: node.deployment.as_ref().map(|deployment| DeploymentView {
                id: deployment.id,
                profile: deployment.profile_name.clone(),
                started: deployment.started,
                evidence: deployment.evidence,
                warnings: deployment.warnings.clone(),
                host_keys: deployment.host_keys.clone(),
                user_data_sha256: deployment.user_data_sha256(),
                vars: deployment.own.vars.clone(),
            }),
        }
    }
}
