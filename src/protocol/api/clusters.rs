//! Clusters as operators see them, and the requests that bring them up and down.

use rackd_model::{Label, Name, Readiness, Span, State, Vm, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

word_enum!(ClusterState, "a cluster state" {
    /// None of its nodes is in service, or waits to be stopped.
    Down = "down",
    /// It is on its way up or down.
    Partial = "partial",
    /// A stage has failed, or a take-down could not stop a node.
    Failed = "failed",
    Up = "up",
});

word_enum!(StageState, "a stage state" {
    /// One of its nodes has no deployment, or the site lacks a node that it needs.
    Pending = "pending",
    Deploying = "deploying",
    /// Its nodes are deployed, and its checks have not passed yet.
    Checking = "checking",
    Failed = "failed",
    Ready = "ready",
    /// A later stage has let its nodes go.
    Released = "released",
});

impl StageState {
    pub fn is_done(self) -> bool {
        matches!(self, Self::Ready | Self::Released)
    }
}

/// A cluster, with its stages and nodes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterView {
    pub name: Label,
    pub state: ClusterState,
    /// Its name under the site's domain.
    pub domain: Option<String>,
    pub api_vip: Option<Ipv4Addr>,
    pub ingress_vip: Option<Ipv4Addr>,
    pub tags: BTreeSet<String>,
    pub stages: Vec<StageView>,
    pub nodes: Vec<ClusterNode>,
    /// Each keeps it from coming up.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

/// One stage of a cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StageView {
    pub roles: Vec<Name>,
    pub state: StageState,
    /// The checks that it must pass.
    pub ready: Vec<Readiness>,
    /// The cluster roles that are released once it is ready.
    pub release: Vec<Name>,
    pub timeout: Span,
    /// What its checks found, if this request made them.
    pub checks: Vec<Checked>,
}

/// What one check found.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Checked {
    pub check: Readiness,
    /// Null for a virtual address.
    pub node: Option<Label>,
    pub ip: Option<Ipv4Addr>,
    /// Null if it passed.
    pub error: Option<String>,
}

/// A member of a cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterNode {
    pub name: Label,
    /// For `if_version`.
    #[serde(default)]
    pub version: String,
    pub cluster_role: Name,
    pub state: State,
    pub cause: Option<String>,
    pub ip: Option<Ipv4Addr>,
    pub zone: Option<Name>,
    pub vm: Option<Vm>,
    /// Its stage has passed with the deployment that it has.
    pub ready: bool,
    /// Its work is done, and `cluster up` leaves it alone.
    pub released: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterFilter {
    /// Only those with this tag.
    pub tag: Option<String>,
    /// Only those in this state.
    pub state: Option<ClusterState>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterQuery {
    /// Has the racks make the checks of each stage whose nodes are deployed.
    pub check: bool,
}

/// Which stage to pass.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Advance {
    /// Counts from 1. If it is done already, nothing is changed; if an earlier one is
    /// not, that is a conflict. By default, the first that is not done.
    pub stage: Option<std::num::NonZeroU16>,
}

/// How to take a cluster down.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TakeDown {
    /// Change nothing, and answer with what would be destroyed.
    pub dry_run: bool,
    /// The `destroys` of a dry run. The request is refused if it would now destroy anything
    /// else.
    pub if_destroys: Option<super::Destroys>,
}

/// What taking a cluster down destroys.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TakenDown {
    /// For each node that loses something, what that is.
    pub destroys: super::Destroys,
    pub warnings: Vec<String>,
}

/// The text of each file, by its name.
pub type Rendered = BTreeMap<String, String>;
