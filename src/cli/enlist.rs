//! `rackctl enlist`: how racks and machines come to be known.

use super::{
    describe, import, invite,
    output::{Context, count, settled},
    progress::{Board, Row},
    select::{Among, Chosen, Selectors, refs, selection},
    table::cell,
    watch::poll,
};
use anyhow::Result;
use rackd_client::{Client, NodeRef};
use rackd_model::{Label, Mac, Name, NodeSpec, Span, State, Where};
use rackd_protocol::api::{Accept, Declare, DeclaredNode, Error, NodeFilter, NodeView};
use std::net::Ipv4Addr;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a one-use token with which a rack joins this region, or cloud-init that uses one
    Rack(invite::Args),
    /// List the machines that wait for a decision
    #[command(after_help = "Example:\n  rackctl enlist list")]
    List {
        /// List those that were rejected instead
        #[arg(long)]
        rejected: bool,
    },
    /// Accept machines, so that they can be deployed
    Accept(AcceptArgs),
    /// Reject waiting machines; racks then ignore them
    #[command(after_help = "Example:\n  rackctl enlist reject 52:54:00:12:00:09")]
    Reject(Chosen),
    /// Declare one node, whether or not it has ever booted
    Add(AddArgs),
    /// Declare a table of nodes, all or none; importing twice changes nothing
    Import(import::Args),
    /// Wait until enough machines have enlisted, accepted or not
    #[command(after_help = "Example:\n  rackctl enlist wait --count 6 --timeout 20m")]
    Wait {
        /// How many must have sent an inventory; rejected ones do not count
        #[arg(long, value_name = "N")]
        count: usize,
        /// How long to wait
        #[arg(long, default_value = "10m")]
        timeout: Span,
    },
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let client = &context.client()?;
        let nodes = match self {
            Self::Rack(args) => return args.run(context, client),
            Self::List { rejected } => {
                let state = if rejected {
                    State::Rejected
                } else {
                    State::New
                };
                let nodes = Selectors::default().list(client, Some(state))?;
                return context.show(&nodes[..], describe::machines);
            }
            Self::Wait { count, timeout } => {
                return context.show(&wait(client, count, timeout)?[..], describe::machines);
            }
            Self::Import(args) => return args.run(context),
            Self::Accept(args) => args.run(client)?,
            Self::Reject(chosen) => {
                settled(client.reject(&chosen.selection(client, Among::Waiting)?)?)
            }
            Self::Add(args) => args.run(client)?,
        };
        context.show(&nodes[..], |nodes| match nodes {
            [] => "No machine is waiting.".to_owned(),
            nodes => describe::nodes(nodes),
        })
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl enlist accept 52:54:00:12:00:01 --name web-1 --ip 10.12.0.11
  rackctl enlist accept --all --role worker")]
pub(crate) struct AcceptArgs {
    /// A machine's name, or any of its MACs
    #[arg(value_name = "NODE", required_unless_present_any = ["all", "rack", "tags", "conditions"])]
    nodes: Vec<NodeRef>,
    /// Select every waiting machine; it is fine if there is none
    #[arg(long)]
    all: bool,
    /// Select the machines that wait on this rack
    #[arg(long)]
    rack: Option<Name>,
    /// Select the waiting machines that have this tag
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Select the waiting machines by their hardware, like 'memory>=256GiB'; repeat to ask for several
    #[arg(long = "where", value_name = "EXPR")]
    conditions: Vec<Where>,
    /// The name to give, for one machine
    #[arg(long)]
    name: Option<Label>,
    /// The role to give
    #[arg(long)]
    role: Option<Name>,
    /// The fixed address to give, for one machine
    #[arg(long)]
    ip: Option<Ipv4Addr>,
}

impl AcceptArgs {
    fn run(self, client: &Client) -> Result<Vec<NodeView>> {
        let chosen = Chosen {
            nodes: self.nodes,
            selectors: Selectors {
                tags: self.tags,
                rack: self.rack,
                conditions: self.conditions,
                all: self.all,
                ..Selectors::default()
            },
            if_version: None,
        };
        let nodes = if chosen.is_named()? || chosen.selectors.narrow() {
            chosen.refs(client, Among::Waiting)?
        } else {
            refs(&chosen.selectors.list(client, Some(State::New))?)
        };
        if nodes.is_empty() {
            return Ok(Vec::new());
        }
        Ok(settled(client.accept(&Accept {
            nodes: selection(&nodes).nodes,
            name: self.name,
            role: self.role,
            ip: self.ip,
            ..Accept::default()
        })?))
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  rackctl enlist add --mac 52:54:00:12:00:01 --name web-1 --ip 10.12.0.11 --role worker")]
pub(crate) struct AddArgs {
    /// The MAC of its boot NIC
    #[arg(long)]
    mac: Mac,
    /// Its host name
    #[arg(long)]
    name: Label,
    /// Its fixed address, whose subnet tells its rack
    #[arg(long)]
    ip: Option<Ipv4Addr>,
    /// Its role
    #[arg(long)]
    role: Option<Name>,
    /// Its zone
    #[arg(long)]
    zone: Option<Name>,
    /// A tag; repeat for several
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// What `node deploy` uses when given no profile
    #[arg(long)]
    profile: Option<Name>,
    /// Its rack, where it has no address
    #[arg(long)]
    rack: Option<Name>,
}

impl AddArgs {
    fn run(self, client: &Client) -> Result<Vec<NodeView>> {
        let spec = NodeSpec {
            ip: self.ip,
            rack: self.rack,
            role: self.role,
            zone: self.zone,
            tags: self.tags.into_iter().collect(),
            profile: self.profile,
            ..NodeSpec::new(self.mac)
        };
        let request = Declare {
            nodes: vec![DeclaredNode::new(Some(self.name), spec)],
            ..Declare::default()
        };
        let changed = client.declare(&request).map_err(|mut error| {
            if error.problems.is_empty() {
                return error;
            }
            // The path is `nodes`, 0 and a key, which is the flag's name.
            for problem in &mut error.problems {
                problem.path = problem.path.iter().skip(2).cloned().collect();
            }
            error.problems.into()
        })?;
        Ok(settled(changed).nodes)
    }
}

fn wait(client: &Client, wanted: usize, timeout: Span) -> Result<Vec<NodeView>> {
    let mut board = Board::new(&format!(
        "Waiting for {} to enlist",
        count(wanted, "machine")
    ));
    let mut so_far = 0;
    let found = poll(client, timeout, |client| {
        let mut nodes = client.nodes(&NodeFilter::default())?;
        nodes.retain(|node| node.inventory.is_some() && node.state != State::Rejected);
        so_far = nodes.len();
        let latest = nodes.iter().max_by_key(|node| node.enlisted);
        board.show(vec![Row {
            name: "enlisted".to_owned(),
            step: format!("{so_far} of {wanted}"),
            detail: cell(latest.map(|node| format!("latest: {}", node.name))),
        }]);
        Ok((so_far >= wanted).then_some(nodes))
    })?;
    Ok(found.ok_or_else(|| {
        Error::conflict(format!(
            "timed out after {timeout} with {so_far} of {wanted} enlisted: \
             run `rackctl doctor`, and `rackctl why MAC` for a machine that is missing"
        ))
    })?)
}
