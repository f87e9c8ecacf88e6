//! `rackctl node`: a node's life cycle.

use super::{
    describe, node_set,
    output::{Context, count, note, settled, some_of},
    select::{Among, Chosen, Selectors, refs, selection},
    watch::Wait,
};
use crate::{
    api::{Deploy, Error, NodeView},
    client::NodeRef,
    model::{Name, Span, State},
};
use anyhow::{Result, bail};

/// Twice a profile's default timeout, so that a stalled node fails first and
/// says why.
const DEPLOY_WAIT: Span = Span::seconds(60 * 60);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List nodes
    #[command(after_help = "Examples:
  rackctl node list --state failed
  rackctl node list --role worker --json")]
    List {
        /// Only those in this state: declared, new, rejected, ready, deploying, deployed or failed
        #[arg(long)]
        state: Option<State>,
        #[command(flatten)]
        selectors: Selectors,
    },
    /// Show one node, with its hardware
    #[command(after_help = "Examples:
  rackctl node show web-1
  rackctl node show 52:54:00:12:00:01 --json")]
    Show {
        /// A node's name, or any of its MACs
        node: NodeRef,
    },
    /// Change a node's name, address, role, tags and the like
    Set(node_set::Args),
    /// Wait until nodes are in a state; exit 1 if one fails, is late or has warnings
    #[command(after_help = "Examples:
  rackctl node wait --role worker --state deployed --timeout 30m
  rackctl node wait 52:54:00:12:00:01 --state new")]
    Wait {
        #[command(flatten)]
        chosen: Chosen,
        /// One of declared, new, rejected, ready, deploying, deployed and failed
        #[arg(long, default_value = "deployed")]
        state: State,
        /// How long to wait
        #[arg(long, default_value = "10m")]
        timeout: Span,
    },
    /// Give nodes an OS; one that already has a deployment is left alone
    Deploy(DeployArgs),
    /// Stop deployments that have not finished; exit 1 until their racks know
    #[command(after_help = "Example:\n  rackctl node abort web-1")]
    Abort(Chosen),
    /// Take back nodes' deployments, so that they are ready again
    #[command(after_help = "Example:\n  rackctl node release --tag stage=test --yes")]
    Release(Chosen),
    /// Switch nodes on and off, and see which they are
    #[command(subcommand, after_help = "Example:\n  rackctl node power cycle web-1")]
    Power(super::power::Command),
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

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = &context.client()?;
        let nodes = match self {
            Self::List { state, selectors } => selectors.list(client, state)?,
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
                    deploying: false,
                }
                .run(client, &mut || Ok(()))?
            }
            Self::Deploy(args) => args.run(context)?,
            Self::Abort(chosen) => {
                let changed = client.abort(&selection(&chosen.refs(client, Among::Unfinished)?))?;
                if !changed.racks_away.is_empty() {
                    bail!(Error::unavailable(format!(
                        "the abort is recorded, but rack {} is away and may go on deploying: \
                         power the machines off, or run this again once the rack is back",
                        some_of(&changed.racks_away)
                    )));
                }
                changed.result
            }
            Self::Release(chosen) => {
                let nodes = chosen.views(client, Among::Accepted)?;
                context.confirm(&format!("release {}", named(&nodes)))?;
                settled(client.release(&selection(&refs(&nodes)))?)
            }
            Self::Power(command) => return command.run(context),
            Self::Compose(chosen) => return super::power::compose(&chosen, context),
            Self::Decompose(chosen) => return super::power::decompose(&chosen, context),
            Self::Delete(chosen) => {
                let nodes = chosen.views(client, Among::Every)?;
                context.confirm(&format!("delete {}", named(&nodes)))?;
                let gone = settled(client.delete(&selection(&refs(&nodes)))?);
                return context.show(&gone[..], |gone| format!("Deleted {}.", named(gone)));
            }
        };
        context.show(&nodes[..], describe::nodes)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl node deploy web-1 --profile live --wait
  rackctl node deploy --role worker --yes")]
pub struct DeployArgs {
    #[command(flatten)]
    chosen: Chosen,
    /// Instead of each node's own profile, or its role's
    #[arg(long)]
    profile: Option<Name>,
    /// Show each node's boot until all are deployed
    #[arg(long)]
    wait: bool,
    /// How long to wait; the deployments go on after it [default: 1h]
    #[arg(long, requires = "wait")]
    timeout: Option<Span>,
}

impl DeployArgs {
    fn run(self, context: &Context) -> Result<Vec<NodeView>> {
        let client = &context.client()?;
        let nodes = self.chosen.views(client, Among::Accepted)?;
        let (busy, idle): (Vec<_>, Vec<_>) = nodes
            .iter()
            .cloned()
            .partition(|node| node.deployment.is_some());
        if !busy.is_empty() {
            let told = busy.iter().filter_map(|node| {
                let profile = &node.deployment.as_ref()?.profile;
                Some(format!("{} ({} with {profile})", node.name, node.state))
            });
            note(format_args!(
                "Left alone: {}. To deploy again, first abort or release.",
                some_of(told)
            ));
        }
        if !idle.is_empty() {
            let with = self.profile.as_ref().map(|name| format!(" with {name}"));
            context.confirm(&format!(
                "deploy {}{}",
                named(&idle),
                with.unwrap_or_default()
            ))?;
        }
        // Without --yes, only what the operator agreed to may be deployed.
        let asked = if context.yes { &nodes } else { &idle };
        let mut after = Vec::new();
        if !asked.is_empty() {
            after = settled(client.deploy(&Deploy {
                nodes: selection(&refs(asked)).nodes,
                profile: self.profile,
            })?);
        }
        if !context.yes {
            after.extend(busy);
        }
        if !self.wait {
            return Ok(after);
        }
        let wait = Wait {
            nodes: refs(&nodes),
            state: State::Deployed,
            timeout: self.timeout.unwrap_or(DEPLOY_WAIT),
            deploying: true,
        };
        wait.run(client, &mut || Ok(()))
    }
}

/// "web-1", or "2 nodes (web-1, web-2)".
fn named(nodes: &[NodeView]) -> String {
    let names = some_of(nodes.iter().map(|node| &node.name));
    match nodes.len() {
        1 => names,
        number => format!("{} ({names})", count(number, "node")),
    }
}
