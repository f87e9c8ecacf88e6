//! Which nodes a command is for: those named, or those that selectors match.

use super::{
    failure::Usage,
    output::{note, some_of},
};
use anyhow::{Result, bail};
use itertools::Itertools;
use rackd_client::{Client, NodeRef};
use rackd_model::{Name, NotYours, State, Where};
use rackd_protocol::api::{Error, NodeFilter, NodeView, Selection, Versions};

/// A node must meet every selector given.
#[derive(clap::Args, Default)]
pub struct Selectors {
    /// Select the nodes of this role
    #[arg(long)]
    pub role: Option<Name>,
    /// Select the nodes that have this tag; repeat to ask for several
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<String>,
    /// Select the nodes of this rack
    #[arg(long)]
    pub rack: Option<Name>,
    /// Select by hardware and fields, like 'memory>=256GiB' or zone=a; repeat to ask for several
    #[arg(long = "where", value_name = "EXPR")]
    pub conditions: Vec<Where>,
    /// Select the nodes that are allocated to this owner; any NODE that is named must be
    #[arg(long, value_name = "NAME")]
    pub owner: Option<Name>,
    /// Select the nodes that are allocated under this key
    #[arg(long)]
    pub key: Option<Name>,
    /// Select every node
    #[arg(long)]
    pub all: bool,
}

impl Selectors {
    /// Whether any is given that could leave a node out, but for `--owner`.
    pub(crate) fn narrow(&self) -> bool {
        let names = [&self.role, &self.rack, &self.key];
        names.iter().any(|it| it.is_some()) || !self.tags.is_empty() || !self.conditions.is_empty()
    }

    pub fn list(&self, client: &Client, state: Option<State>) -> Result<Vec<NodeView>> {
        let filter = NodeFilter {
            state,
            ..NodeFilter::default()
        };
        self.list_among(client, filter)
    }

    pub(crate) fn list_among(&self, client: &Client, others: NodeFilter) -> Result<Vec<NodeView>> {
        let mut nodes = client.nodes(&NodeFilter {
            role: self.role.clone(),
            tag: self.tags.first().cloned(),
            rack: self.rack.clone(),
            owner: self.owner.clone(),
            key: self.key.clone(),
            conditions: Where::all(&self.conditions),
            ..others
        })?;
        nodes.retain(|node| self.tags.iter().all(|tag| node.tags.contains(tag)));
        Ok(nodes)
    }

    fn spelled(&self) -> String {
        let mut flags = Vec::from_iter(self.all.then(|| "--all".to_owned()));
        flags.extend(self.role.iter().map(|role| format!("--role {role}")));
        flags.extend(self.tags.iter().map(|tag| format!("--tag {tag:?}")));
        flags.extend(self.rack.iter().map(|rack| format!("--rack {rack}")));
        flags.extend(self.conditions.iter().map(|it| format!("--where '{it}'")));
        flags.extend(self.owner.iter().map(|owner| format!("--owner {owner}")));
        flags.extend(self.key.iter().map(|key| format!("--key {key}")));
        flags.join(" ")
    }
}

/// The nodes that selectors choose from. A node that is named is never passed
/// over, so that the daemon can say why the command does not fit it.
#[derive(Clone, Copy)]
pub enum Among {
    Every,
    Waiting,
    Accepted,
    /// Accepted, with a BMC whose address its machine has reported.
    ReportingBmc,
    /// Accepted, and not protected.
    Unprotected,
    /// Accepted and not protected, with no deployment and no job but an inspection.
    Idle,
    /// Accepted, and not `deployed`.
    Unfinished,
    /// Deployed by rackd or deploying, and not protected.
    Redeployable,
}

impl Among {
    fn admits(self, node: &NodeView) -> bool {
        let state = node.state;
        let accepted = state.is_accepted();
        match self {
            Self::Every => true,
            Self::Waiting => state == State::New,
            Self::Accepted => accepted,
            Self::ReportingBmc => {
                let reported = || node.inventory.as_ref()?.bmc.as_ref()?.ip;
                accepted && reported().is_some()
            }
            Self::Unprotected => accepted && !node.protected,
            Self::Idle => {
                let free = state == State::Inspecting || !state.is_in_service();
                accepted && free && node.deployment.is_none() && !node.protected
            }
            Self::Unfinished => accepted && !matches!(state, State::Deployed | State::Rescue),
            Self::Redeployable => {
                let runs = matches!(state, State::Deployed | State::Deploying);
                runs && node.deployment.is_some() && !node.protected
            }
        }
    }

    /// Whether it is for a command that would take a machine from its owner.
    fn disrupts(self) -> bool {
        matches!(self, Self::Unprotected | Self::Idle | Self::Redeployable)
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Every => "node",
            Self::Waiting => "waiting machine",
            Self::Accepted => "accepted node",
            Self::ReportingBmc => "accepted node that has reported a BMC",
            Self::Unprotected => "accepted node that is not protected",
            Self::Idle => "accepted node that is idle and not protected",
            Self::Unfinished => "node that can be aborted",
            Self::Redeployable => "deployed node that is not protected",
        }
    }
}

#[derive(clap::Args)]
pub struct Chosen {
    /// A node's name, or any of its MACs
    #[arg(value_name = "NODE")]
    pub nodes: Vec<NodeRef>,
    #[command(flatten)]
    pub selectors: Selectors,
    /// Go on only if the one NODE still has this version, from `node show --json`
    #[arg(long, value_name = "VERSION", requires = "nodes", value_parser = version)]
    pub if_version: Option<String>,
}

impl Chosen {
    /// Whether it names nodes, rather than selecting them.
    pub(crate) fn is_named(&self) -> Result<bool> {
        let by_owner = self.nodes.is_empty() && self.selectors.owner.is_some();
        let selects = self.selectors.all || self.selectors.narrow() || by_owner;
        match (self.nodes.is_empty(), selects) {
            (true, false) => bail!(Usage::new(
                "name a node, or select some with --role, --tag, --rack, --where, --owner or --all"
            )),
            (false, true) => bail!(Usage::new(format!(
                "name nodes or select them, not both: leave out the names or {}",
                self.selectors.spelled()
            ))),
            (unnamed, _) => Ok(!unnamed),
        }
    }

    /// The nodes as they are now, each once. There is at least one.
    pub fn views(&self, client: &Client, among: Among) -> Result<Vec<NodeView>> {
        if self.is_named()? {
            let found = self.nodes.iter().map(|node| client.node(node));
            let nodes = found.process_results(|all| all.unique_by(|it| it.id).collect_vec())?;
            nodes.iter().try_for_each(|node| self.check_owner(node))?;
            match (&self.if_version, &nodes[..]) {
                (Some(seen), [node]) if *seen != node.version => bail!(Error::conflict(format!(
                    "{} has changed since that version, and is {}; nothing was done",
                    node.name, node.state
                ))),
                (Some(_), [_, _, ..]) => bail!(Usage::new("--if-version is for one node")),
                _ => return Ok(nodes),
            }
        }
        let state = matches!(among, Among::Waiting).then_some(State::New);
        let matched = self.selectors.list(client, state)?.into_iter();
        let for_owner = self.selectors.owner.is_some() || self.selectors.key.is_some();
        let is_anothers = |n: &NodeView| n.allocation.is_some() && among.disrupts() && !for_owner;
        let (nodes, others): (Vec<_>, Vec<_>) =
            matched.partition(|n| among.admits(n) && !is_anothers(n));
        if !others.is_empty() {
            let others = others.iter().map(|n| {
                let protected = if n.protected { ", protected" } else { "" };
                let owner =
                    (n.allocation.as_ref()).map(|it| format!(", allocated to {}", it.owner));
                let owner = owner.unwrap_or_default();
                format!("{} ({}{protected}{owner})", n.name, n.state)
            });
            note(format_args!("Passing over {}.", some_of(others)));
        }
        if nodes.is_empty() {
            let free = match others.iter().any(is_anothers) {
                true => " or allocated (--owner takes an owner's)",
                false => "",
            };
            bail!(Error::not_found(format!(
                "{} matches no {}{free}: see `rackctl node list`",
                self.selectors.spelled(),
                among.noun()
            )));
        }
        Ok(nodes)
    }

    fn check_owner(&self, node: &NodeView) -> Result<(), Error> {
        let has = node.allocation.as_ref().map(|it| &it.owner);
        let mut given = self.selectors.owner.iter();
        let checked = given.try_for_each(|it| NotYours::check(&node.name, has, Some(it)));
        checked.map_err(Error::conflict)
    }

    /// Like [`Self::views`], without looking up those that are named.
    pub(crate) fn refs(&self, client: &Client, among: Among) -> Result<Vec<NodeRef>> {
        if self.is_named()? && self.if_version.is_none() && self.selectors.owner.is_none() {
            return Ok(self.nodes.clone());
        }
        Ok(refs(&self.views(client, among)?))
    }

    /// For a command that does not ask.
    pub(crate) fn selection(&self, client: &Client, among: Among) -> Result<Selection> {
        let nodes = self.refs(client, among)?;
        let names = nodes.iter().map(NodeRef::to_string);
        Ok(Selection {
            if_version: names.zip(self.if_version.clone()).collect(),
            ..selection(&nodes)
        })
    }

    /// As [`Self::as_seen`], for what would hurt an owner. A node that a selector found free
    /// must not have been allocated since.
    pub(crate) fn as_found(&self, nodes: &[NodeView], asked: bool) -> Selection {
        self.as_seen(nodes, asked || self.nodes.is_empty())
    }

    /// These of its nodes, as they were seen by an operator who was `asked`.
    pub(crate) fn as_seen(&self, nodes: &[NodeView], asked: bool) -> Selection {
        let seen = nodes.iter().filter(|_| asked || self.if_version.is_some());
        let seen = seen.map(|node| (NodeRef::from(node).to_string(), node.version.clone()));
        Selection {
            if_version: seen.collect(),
            ..selection(&refs(nodes))
        }
    }
}

pub(crate) fn refs(nodes: &[NodeView]) -> Vec<NodeRef> {
    nodes.iter().map(NodeRef::from).collect()
}

pub(crate) fn selection(nodes: &[NodeRef]) -> Selection {
    Selection {
        nodes: nodes.iter().map(NodeRef::to_string).collect(),
        if_version: Versions::new(),
    }
}

/// An empty variable, or jq's `null`, is a slip and no change of the node.
pub(super) fn version(text: &str) -> anyhow::Result<String> {
    let found = text.contains('.').then(|| text.to_owned());
    found.ok_or_else(|| {
        anyhow::anyhow!("give the `version` that `rackctl node show NODE --json` prints")
    })
}
