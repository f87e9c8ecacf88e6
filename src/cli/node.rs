//! `rackctl node`: a node's life cycle.

use super::{
    describe,
    life::{DeployArgs, ReleaseArgs, RescueArgs, acknowledged_by_owners, named},
    node_set,
    output::{Context, settled},
    select::{Among, Chosen, Selectors},
    watch::Wait,
};
use anyhow::Result;
use rackd_client::{Client, NodeRef};
use rackd_model::{Label, Name, Span, State};
use rackd_protocol::api::{NodeFilter, NodeView, Search};
use std::net::Ipv4Addr;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List nodes
    #[command(after_help = "Examples:
  rackctl node list --state failed
  rackctl node list --outdated
  rackctl node list --where 'memory>=256GiB' --where 'disk.model=MZ7*'
  rackctl node list --search 'dell 3c:ec'
  rackctl node list --role worker --json")]
    List(ListArgs),
    /// Show one node, with its hardware
    #[command(after_help = "Examples:
  rackctl node show web-1
  rackctl node show 52:54:00:12:00:01 --json")]
    Show {
        /// A node's name, or any of its MACs
        node: NodeRef,
    },
    /// Change a node's name, address, role, tags and the like
    Set(Box<node_set::Args>),
    /// Wait until nodes are in a state; exit 1 if one fails, is late or has warnings
    #[command(after_help = "Examples:
  rackctl node wait --role worker --state deployed --timeout 30m
  rackctl node wait 52:54:00:12:00:01 --state new")]
    Wait {
        #[command(flatten)]
        chosen: Chosen,
        /// One of declared, new, rejected, ready, inspecting, deploying, deployed, releasing, rescue and failed
        #[arg(long, default_value = "deployed")]
        state: State,
        /// How long to wait
        #[arg(long, default_value = "10m")]
        timeout: Span,
    },
    /// Show what a node's agent and steps printed, and the output of a first boot that failed
    Logs(super::logs::Args),
    /// Take idle nodes' inventory again, and run steps on them; with --wait, exit 1 if one fails
    Inspect(super::inspect::InspectArgs),
    /// Let nodes be deployed and allocated although they have failed steps
    Overrule(super::inspect::OverruleArgs),
    /// Take ready nodes for one owner, all or none, until they are released
    Allocate(super::allocate::Args),
    /// Give nodes an OS; one that has it already is left alone
    Deploy(DeployArgs),
    /// Deploy nodes again, a few at a time, until one fails; selectors take only outdated ones
    Redeploy(super::redeploy::Args),
    /// Stop deployments, erases and inspections that have not finished; exit 1 until their racks know
    #[command(after_help = "Example:\n  rackctl node abort web-1")]
    Abort(Chosen),
    /// Take back nodes' deployments and allocations, and erase their disks if asked
    Release(ReleaseArgs),
    /// Mark machines that are in service as deployed and protected, writing nothing
    #[command(after_help = "Example:\n  rackctl node adopt db-1")]
    Adopt(Chosen),
    /// Boot a system from RAM with SSH, leaving the disks alone
    Rescue(RescueArgs),
    /// Show the keys that open a node's encrypted volumes without its TPM; admins only, and audited
    #[command(after_help = "Example:\n  rackctl node recovery-keys web-1")]
    RecoveryKeys {
        /// A node's name, or any of its MACs; for a deleted node, its boot MAC
        node: NodeRef,
    },
    /// Switch nodes on and off, and see which they are
    #[command(subcommand, after_help = "Example:\n  rackctl node power cycle web-1")]
    Power(super::power::Command),
    /// Attach to a node's serial console; operators only, and audited
    Console(super::serial::Args),
    /// Make nodes' VMs, powered off and ready to boot from the network
    #[command(after_help = "Example:\n  rackctl node compose --role control")]
    Compose(Chosen),
    /// Destroy the VMs that `compose` made, with their disks
    #[command(after_help = "Example:\n  rackctl node decompose control-01")]
    Decompose(Chosen),
    /// Forget nodes; a machine enlists as new when it next boots
    #[command(after_help = "Example:\n  rackctl node delete web-1")]
    Delete(Chosen),
}

#[derive(clap::Args)]
pub(crate) struct ListArgs {
    /// Only those in this state: declared, new, rejected, ready, inspecting, deploying, deployed, releasing, rescue or failed
    #[arg(long)]
    state: Option<State>,
    /// Only those in this zone
    #[arg(long)]
    zone: Option<Name>,
    /// Only those that are deployed with this profile, or would be
    #[arg(long)]
    profile: Option<Name>,
    /// Only those in this cluster
    #[arg(long)]
    cluster: Option<Label>,
    /// Only those with this address, on any network
    #[arg(long)]
    ip: Option<Ipv4Addr>,
    /// Only those with each of these words in their name, MACs, addresses, role, zone, rack, tags or board
    #[arg(long, value_name = "WORDS")]
    search: Option<Search>,
    /// Only those that run an older profile, image, name or network than the site has, with what differs
    #[arg(long)]
    outdated: bool,
    #[command(flatten)]
    selectors: Selectors,
}

impl ListArgs {
    fn run(self, client: &Client) -> Result<Vec<NodeView>> {
        let filter = NodeFilter {
            state: self.state,
            zone: self.zone,
            profile: self.profile,
            cluster: self.cluster,
            ip: self.ip,
            q: self.search,
            outdated: self.outdated.then_some(true),
            ..NodeFilter::default()
        };
        self.selectors.list_among(client, filter)
    }
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let client = &context.client()?;
        let nodes = match self {
            Self::List(args) if args.outdated => {
                return context.show(&args.run(client)?[..], describe::outdated);
            }
            Self::List(args) => args.run(client)?,
            Self::Show { node } => return context.show(&client.node(&node)?, describe::node),
            Self::Set(args) => args.run(client)?,
            Self::Wait {
                chosen,
                state,
                timeout,
            } => {
                let among = match state {
                    State::New | State::Rejected => Among::Every,
                    _ => Among::Accepted,
                };
                let nodes = chosen.refs(client, among)?;
                Wait {
                    nodes,
                    state,
                    timeout,
                    jobs: None,
                }
                .run(client, &mut || Ok(()))?
            }
            Self::Logs(args) => return args.run(context),
            Self::Inspect(args) => return args.run(context),
            Self::Overrule(args) => return args.run(context),
            Self::Allocate(args) => args.run(client)?,
            Self::Deploy(args) => args.run(context)?,
            Self::Redeploy(args) => args.run(context)?,
            Self::Abort(chosen) => acknowledged_by_owners(
                client.abort(&chosen.selection(client, Among::Unfinished)?)?,
                "abort",
            )?,
            Self::Release(args) => args.run(context)?,
            Self::Adopt(chosen) => acknowledged_by_owners(
                client.adopt(&chosen.selection(client, Among::Accepted)?)?,
                "protection",
            )?,
            Self::Rescue(args) => args.run(context)?,
            Self::RecoveryKeys { node } => {
                return context.show(&client.recovery_keys(&node)?, describe::recovery_keys);
            }
            Self::Power(command) => return command.run(context),
            Self::Console(args) => return args.run(context),
            Self::Compose(chosen) => return super::power::compose(&chosen, context),
            Self::Decompose(chosen) => return super::power::decompose(&chosen, context),
            Self::Delete(chosen) => {
                let nodes = chosen.views(client, Among::Every)?;
                context.confirm(&format!("delete {}", named(&nodes)))?;
                let gone = settled(client.delete(&chosen.as_seen(&nodes, !context.yes))?);
                return context.show(&gone[..], |gone| format!("Deleted {}.", named(gone)));
            }
        };
        context.show(&nodes[..], describe::nodes)
    }
}
