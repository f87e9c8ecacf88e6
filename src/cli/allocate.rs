//! `rackctl node allocate`.

use super::{
    failure::Usage,
    output::{note, settled},
    select::selection,
};
use anyhow::Result;
use rackd_client::{Client, NodeRef};
use rackd_model::{Name, Problem, Where, check};
use rackd_protocol::api::{Allocate, NodeView, Spread};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl node allocate --count 3 --owner ci --where 'memory>=256GiB' --spread zone
  rackctl node allocate --owner ci --key build-812 --tag spare
  rackctl node allocate web-1 --owner ann")]
pub(crate) struct Args {
    /// Choose only among these, by name or MAC; they need not have booted yet
    #[arg(value_name = "NODE")]
    nodes: Vec<NodeRef>,
    /// Who takes them; `node deploy` then needs the same --owner
    #[arg(long, value_name = "NAME")]
    owner: Name,
    /// How many [default: all that are named, or else 1]
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// Makes it safe to repeat: the same command with this key gives the same nodes
    #[arg(long)]
    key: Option<Name>,
    /// Only nodes whose hardware and fields fit, like 'memory>=256GiB' or zone=a; repeat to ask for several
    #[arg(long = "where", value_name = "EXPR")]
    conditions: Vec<Where>,
    /// Only nodes of this role
    #[arg(long)]
    role: Option<Name>,
    /// Only nodes that have this tag; repeat to ask for several
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Only nodes of this rack
    #[arg(long)]
    rack: Option<Name>,
    /// Take them from as many zones or racks as can be, evenly
    #[arg(long, value_name = "zone|rack")]
    spread: Option<Spread>,
    /// Show the nodes that it would take, and take none
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(crate) fn run(self, client: &Client) -> Result<Vec<NodeView>> {
        let request = Allocate {
            conditions: self.all_conditions().map_err(Usage::of)?,
            nodes: selection(&self.nodes).nodes,
            owner: self.owner,
            count: self.count,
            key: self.key,
            spread: self.spread,
            dry_run: self.dry_run,
        };
        let nodes = settled(client.allocate(&request)?);
        if self.dry_run {
            note("This is a dry run, so nothing was allocated.");
        }
        Ok(nodes)
    }

    fn all_conditions(&self) -> Result<Vec<Where>, Problem> {
        self.tags.iter().try_for_each(|tag| check::tag(tag))?;
        let flags = (self.tags.iter().map(|tag| format!("tag= {tag}")))
            .chain(self.role.iter().map(|role| format!("role={role}")))
            .chain(self.rack.iter().map(|rack| format!("rack={rack}")));
        let given = self.conditions.iter().cloned().map(Ok);
        flags.map(|text| text.parse()).chain(given).collect()
    }
}
