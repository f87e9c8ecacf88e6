//! How far a cluster has come, worked out from its nodes and one small record.

use crate::store::{Tx, tables};
use rackd_model::{Cluster, ClusterStage, Id, Label, Name, Node, Site, State, membership};
use rackd_protocol::api::{
    ClusterNode, ClusterState, ClusterView, Error, NodeView, StageState, StageView,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const VERSION: u32 = 1;

/// What the nodes themselves cannot tell.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    version: u32,
    /// The deployments whose stage has passed.
    pub ready: BTreeSet<Id>,
    /// The roles whose work is done.
    pub released: BTreeSet<Name>,
    /// The nodes that were released, and may still be running.
    pub stopping: BTreeSet<Id>,
    /// Why the last attempt to stop some of those failed.
    #[serde(default)]
    pub unstopped: BTreeMap<Id, String>,
}

pub(crate) struct Rollout {
    pub name: Label,
    pub site: Site,
    pub cluster: Cluster,
    /// By name.
    pub nodes: Vec<Node>,
    /// Those of `progress`. Once released, a node may have left the cluster.
    pub stopping: Vec<Node>,
    pub progress: Progress,
}

/// What a stage passes for. An adopted node has no deployment.
pub(crate) fn run_of(node: &Node) -> Id {
    node.deployments().last().map_or(node.id, |it| it.id)
}

fn key(name: &Label) -> String {
    format!("cluster/{name}")
}

impl Rollout {
    pub(crate) fn read(tx: &Tx<'_>, name: &Label) -> Result<Self, Error> {
        Self::within(tx, tx.site()?, name)
    }

    pub(crate) fn within(tx: &Tx<'_>, site: Site, name: &Label) -> Result<Self, Error> {
        let cluster = site.clusters.get(name).cloned().ok_or_else(|| {
            Error::not_found(format!(
                "the site has no cluster {name}; see `rackctl cluster list`"
            ))
        })?;
        let members = site.members.get(name).into_iter().flatten();
        let nodes = members.filter_map(|it| tx.node_by_mac(it.mac).transpose());
        let nodes = nodes.collect::<Result<Vec<_>, _>>()?;
        let mut progress: Progress = tx.get(tables::CLUSTERS, &key(name))?.unwrap_or_default();
        if progress.version > VERSION {
            let message = format!("a newer rackd has worked on cluster {name}; upgrade this one");
            return Err(Error::conflict(message));
        }
        let serving = nodes.iter().filter(|node| node.in_service());
        let runs: BTreeSet<Id> = serving.map(run_of).collect();
        progress.ready.retain(|run| runs.contains(run));
        let stopping = progress.stopping.iter();
        let stopping = stopping.filter_map(|id| tx.node(*id).transpose());
        let mut stopping = stopping.collect::<Result<Vec<_>, _>>()?;
        stopping.retain(|node| !node.in_service() && !node.is_protected());
        stopping.sort_by(|a, b| a.name.cmp(&b.name));
        progress.stopping = stopping.iter().map(|node| node.id).collect();
        (progress.unstopped).retain(|id, _| progress.stopping.contains(id));
        // With all its nodes released by hand, a cluster starts from the beginning.
        if progress.ready.is_empty() {
            progress.released.clear();
        }
        Ok(Self {
            name: name.clone(),
            site,
            cluster,
            nodes,
            stopping,
            progress,
        })
    }

    pub(crate) fn save(&mut self, tx: &mut Tx<'_>) -> Result<(), Error> {
        self.progress.version = VERSION;
        match self.progress.ready.is_empty() && self.progress.stopping.is_empty() {
            true => Ok(tx.delete(tables::CLUSTERS, &key(&self.name))?),
            false => Ok(tx.put(tables::CLUSTERS, &key(&self.name), &self.progress)?),
        }
    }

    fn is_released(&self, node: &Node) -> bool {
        self.progress.released.iter().any(|role| node.sits_as(role))
    }

    fn is_ready(&self, node: &Node) -> bool {
        self.progress.ready.contains(&run_of(node))
    }

    /// The nodes that have one of `roles`, and are still needed.
    pub(crate) fn holders(&self, roles: &[Name]) -> Vec<&Node> {
        let holds = |node: &&Node| roles.iter().any(|role| node.sits_as(role));
        let holders = self.nodes.iter().filter(holds);
        holders.filter(|node| !self.is_released(node)).collect()
    }

    fn state_of(&self, stage: &ClusterStage, due: bool, unfilled: &[Name]) -> StageState {
        let released = |roles: &[Name]| roles.iter().all(|it| self.progress.released.contains(it));
        let nodes = self.holders(&stage.roles);
        let open: Vec<_> = nodes.iter().filter(|node| !self.is_ready(node)).collect();
        let any = |state| open.iter().any(|node| node.state == state);
        let mut deployments = open.iter().filter_map(|node| node.deployment.as_ref());
        let idle = |node: &&&Node| !matches!(node.state, State::Deploying | State::Deployed);
        if released(&stage.roles) {
            StageState::Released
        } else if any(State::Failed) || deployments.any(|it| !it.warnings.is_empty()) {
            StageState::Failed
        } else if open.iter().any(idle) || (nodes.is_empty() && !due) {
            StageState::Pending
        } else if any(State::Deploying) {
            StageState::Deploying
        } else if stage.roles.iter().any(|role| unfilled.contains(role)) {
            StageState::Pending
        } else if open.is_empty() && released(&stage.release) {
            StageState::Ready
        } else {
            StageState::Checking
        }
    }

    pub(crate) fn view(&self) -> ClusterView {
        let Self { name, site, .. } = self;
        let review = membership::review(site, name, &self.cluster, &Vec::from_iter(&self.nodes));
        let mut stages: Vec<StageView> = Vec::new();
        for stage in self.cluster.steps() {
            let due = stages.iter().all(|it| it.state.is_done());
            stages.push(StageView {
                state: self.state_of(&stage, due, &review.unfilled),
                roles: stage.roles,
                ready: stage.ready,
                release: stage.release,
                timeout: stage.timeout,
                checks: Vec::new(),
            });
        }
        let problems = review.problems.iter().map(ToString::to_string);
        let problems: Vec<_> = problems.chain(review.missing).collect();
        let serving = self.nodes.iter().any(Node::in_service);
        let unstopped = self.stopping.iter().filter_map(|node| {
            let error = self.progress.unstopped.get(&node.id)?;
            Some(format!(
                "{} is released, but not stopped: {error}",
                node.name
            ))
        });
        let unstopped: Vec<_> = unstopped.collect();
        let stuck = !serving && !unstopped.is_empty();
        let state = if stuck || stages.iter().any(|it| it.state == StageState::Failed) {
            ClusterState::Failed
        } else if !serving && self.stopping.is_empty() {
            ClusterState::Down
        } else if serving && stages.iter().all(|it| it.state.is_done()) {
            ClusterState::Up
        } else {
            ClusterState::Partial
        };
        let nodes = self.nodes.iter().filter_map(|node| {
            let view = NodeView::new(node, site);
            let warning = view.deployment.and_then(|mut it| it.warnings.pop());
            Some(ClusterNode {
                name: view.name,
                version: view.version,
                cluster_role: view.cluster_role?,
                state: view.state,
                cause: view.cause.or(warning),
                ip: view.ip,
                zone: view.zone,
                vm: view.vm,
                ready: self.is_ready(node),
                released: self.is_released(node),
            })
        });
        ClusterView {
            name: name.clone(),
            state,
            domain: site.cluster_domain(name),
            api_vip: self.cluster.api_vip,
            ingress_vip: self.cluster.ingress_vip,
            tags: self.cluster.tags.clone(),
            stages,
            nodes: nodes.collect(),
            problems,
            warnings: [unstopped, review.warnings].concat(),
        }
    }
}
