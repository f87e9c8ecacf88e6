//! The `rackctl node` commands that may destroy something, or restart a machine.

use super::{
    output::{Context, count, note, settled, some_of},
    own_config::OwnConfigArgs,
    select::{Among, Chosen, refs, selection},
    watch::{Wait, jobs_of, poll},
};
use anyhow::{Context as _, Result, bail};
use itertools::Itertools;
use rackd_client::Client;
use rackd_model::{Erase, Name, Span, State, printable};
use rackd_protocol::api::{Changed, Deploy, Destroys, Error, NodeView, Release, Rescue, Selection};
use std::{collections::HashSet, path::PathBuf};

/// Twice a profile's default timeout, so that a stalled node fails first and
/// says why.
pub const WAIT: Span = Span::seconds(60 * 60);

#[derive(clap::Args)]
pub(crate) struct Waiting {
    /// Show each node's progress until all are done
    #[arg(long)]
    wait: bool,
    /// How long to wait; the work goes on after it [default: 1h]
    #[arg(long, requires = "wait")]
    timeout: Option<Span>,
}

impl Waiting {
    pub(crate) fn until(
        &self,
        client: &Client,
        nodes: Vec<NodeView>,
        state: State,
    ) -> Result<Vec<NodeView>> {
        if !self.wait {
            return Ok(nodes);
        }
        Wait {
            nodes: refs(&nodes),
            state,
            timeout: self.timeout.unwrap_or(WAIT),
            jobs: jobs_of(&nodes),
        }
        .run(client, &mut || Ok(()))
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl node deploy web-1 --profile live --wait
  rackctl node deploy --role worker --yes
  rackctl node deploy --owner ci --user-data user-data.yaml --var build=812")]
pub(crate) struct DeployArgs {
    #[command(flatten)]
    chosen: Chosen,
    /// Instead of each node's own profile, or its role's
    #[arg(long)]
    profile: Option<Name>,
    #[command(flatten)]
    own: OwnConfigArgs,
    /// Write over a disk that is not blank, and that rackd did not install the node on
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl DeployArgs {
    pub(crate) fn run(self, context: &Context) -> Result<Vec<NodeView>> {
        let client = &context.client()?;
        let own = self.own.read()?;
        let nodes = self.chosen.views(client, Among::Unprotected)?;
        let request = |nodes: &[NodeView], dry_run| Deploy {
            nodes: selection(&refs(nodes)).nodes,
            profile: self.profile.clone(),
            overwrite: self.overwrite,
            owner: self.chosen.selectors.owner.clone(),
            dry_run,
            ..own.clone()
        };
        let planned = client.deploy(&request(&nodes, true))?.result;
        // A dry run gives any other node a deployment of its own.
        let running: HashSet<_> = (nodes.iter().filter_map(|it| it.deployment.as_ref()))
            .map(|deployment| deployment.id)
            .collect();
        let is_busy = |node: &NodeView| node.deployment.iter().all(|it| running.contains(&it.id));
        let (busy, idle): (Vec<_>, Vec<_>) = planned.into_iter().partition(is_busy);
        let ids: HashSet<_> = idle.iter().map(|node| node.id).collect();
        if !busy.is_empty() {
            let told = busy.iter().map(|node| match &node.deployment {
                Some(deployment) => {
                    format!("{} ({} with {})", node.name, node.state, deployment.profile)
                }
                None => format!("{} ({})", node.name, node.state),
            });
            note(format_args!(
                "Left alone: {}. To deploy again, first abort or release, or use `node redeploy`.",
                some_of(told)
            ));
        }
        for node in &idle {
            for text in node.plane_warnings.iter().chain(&node.identity_warnings) {
                super::output::warn(format_args!("{}: {text}", node.name));
            }
        }
        let mut after = Vec::new();
        if !idle.is_empty() {
            let with = self.profile.as_ref().map(|name| format!(" with {name}"));
            let action = format!("deploy {}{}", named(&idle), with.unwrap_or_default());
            confirm_loss(context, &idle, &action)?;
            let asked = !context.yes || self.chosen.if_version.is_some();
            // One that was deploying when this began has been aborted since, and stays so.
            let must_be_as_seen = |node: &&NodeView| {
                ids.contains(&node.id) && (asked || node.state == State::Deploying)
            };
            let seen: Vec<_> = nodes.iter().filter(must_be_as_seen).cloned().collect();
            after = settled(client.deploy(&Deploy {
                if_version: self.chosen.as_seen(&seen, true).if_version,
                if_destroys: shown(&idle),
                ..request(&idle, false)
            })?);
        }
        after.extend(busy);
        self.waiting.until(client, after, State::Deployed)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl node release --tag stage=test --yes
  rackctl node release --owner ci --key build-812
  rackctl node release web-1 --erase quick --wait")]
pub(crate) struct ReleaseArgs {
    #[command(flatten)]
    chosen: Chosen,
    /// Erase the disk that it was installed on: quick clears the partition table and signatures, full zeroes all of it, secure has the drive erase itself
    #[arg(long, value_name = "quick|full|secure")]
    erase: Option<Erase>,
    /// Erase every fixed disk that no layout keeps
    #[arg(long, requires = "erase")]
    all_disks: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl ReleaseArgs {
    pub(crate) fn run(self, context: &Context) -> Result<Vec<NodeView>> {
        let client = &context.client()?;
        let nodes = self.chosen.views(client, Among::Unprotected)?;
        let owners = nodes.iter().filter_map(|node| node.allocation.as_ref());
        let owners = some_of(owners.map(|it| &it.owner).unique());
        let Selection { nodes, if_version } = self.chosen.as_found(&nodes, !context.yes);
        let request = Release {
            nodes,
            if_version,
            owner: self.chosen.selectors.owner.clone(),
            if_key: self.chosen.selectors.key.clone(),
            if_deployment: None,
            erase: self.erase,
            all_disks: self.all_disks,
            dry_run: true,
            if_destroys: None,
        };
        let planned = client.release(&request)?.result;
        let action = match owners.is_empty() {
            true => format!("release {}", named(&planned)),
            false => format!("release {}, allocated to {owners}", named(&planned)),
        };
        confirm_loss(context, &planned, &action)?;
        let after = settled(client.release(&Release {
            dry_run: false,
            if_destroys: shown(&planned),
            ..request
        })?);
        if self.erase.is_none() {
            return Ok(after);
        }
        let after = self.waiting.until(client, after, State::Ready)?;
        for node in after.iter().filter(|it| it.job.is_none()) {
            for erasure in &node.erasures {
                note(super::table::plain(&format!(
                    "{}: erased {erasure}.",
                    node.name
                )));
            }
        }
        Ok(after)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl node rescue web-1 --ssh-key ~/.ssh/id_ed25519.pub --wait
  rackctl node rescue web-1 --exit")]
pub(crate) struct RescueArgs {
    #[command(flatten)]
    chosen: Chosen,
    /// A public key to let in, beside the site's
    #[arg(long, value_name = "FILE", conflicts_with = "exit")]
    ssh_key: Vec<PathBuf>,
    /// End the rescue: the node is again what it was
    #[arg(long, conflicts_with = "wait")]
    exit: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl RescueArgs {
    pub(crate) fn run(self, context: &Context) -> Result<Vec<NodeView>> {
        let client = &context.client()?;
        let files = self.ssh_key.iter().map(|it| super::init::host::keys_in(it));
        let ssh_keys = files.flatten_ok().try_collect()?;
        let (among, direction) = match self.exit {
            true => (Among::Accepted, "out of"),
            false => (Among::Unprotected, "into"),
        };
        let nodes = self.chosen.views(client, among)?;
        context.confirm(&format!(
            "restart {} {direction} the rescue system",
            named(&nodes)
        ))?;
        let wanted = refs(&nodes);
        let Selection { nodes, if_version } = self.chosen.as_found(&nodes, !context.yes);
        let after = settled(client.rescue(&Rescue {
            nodes,
            if_version,
            ssh_keys,
            exit: self.exit,
        })?);
        if !self.waiting.wait {
            return Ok(after);
        }
        note("Waiting for the rescue system to start.");
        let up = poll(client, self.waiting.timeout.unwrap_or(WAIT), |client| {
            let nodes: Vec<_> = wanted.iter().map(|it| client.node(it)).try_collect()?;
            let system = |node: &NodeView| node.deployment.as_ref().map(|it| it.id);
            let ended =
                std::iter::zip(&nodes, &after).find(|(now, then)| system(now) != system(then));
            if let Some((node, _)) = ended {
                bail!(Error::conflict(format!(
                    "the rescue of {} has been ended",
                    node.name
                )));
            }
            let reported = |node: &NodeView| node.deployment.iter().any(|it| it.evidence.is_some());
            Ok(nodes.iter().all(reported).then_some(nodes))
        })?;
        up.context("the rescue system has not reported; `rackctl why NODE` tells how far it came")
    }
}

/// Names every disk at stake, however many, and then asks.
pub(crate) fn confirm_loss(context: &Context, planned: &[NodeView], action: &str) -> Result<()> {
    let losses = planned
        .iter()
        .flat_map(|node| destroys(node).iter().map(move |disk| (node, disk)));
    let losses: Vec<String> = losses
        .map(|(node, disk)| format!("  {}: {}", node.name, printable(disk, 400)))
        .collect();
    if !losses.is_empty() {
        note("This destroys all data on:");
        losses.iter().for_each(note);
    }
    let kept = planned.iter().flat_map(|node| {
        let disks = node.grant.iter().flat_map(|grant| &grant.keeps);
        disks.map(|disk| format!("  {}: {}", node.name, printable(disk, 400)))
    });
    let kept: Vec<String> = kept.collect();
    if !kept.is_empty() {
        note("It leaves alone:");
        kept.iter().for_each(note);
    }
    for node in planned {
        for warning in node.grant.iter().flat_map(|grant| &grant.warnings) {
            note(format!(
                "warning: {}: {}",
                node.name,
                printable(warning, 400)
            ));
        }
    }
    context.confirm(action)
}

fn destroys(node: &NodeView) -> &[String] {
    node.grant.as_ref().map_or(&[], |grant| &grant.destroys)
}

/// What was shown, so that the region refuses to destroy anything else.
pub fn shown(planned: &[NodeView]) -> Option<Destroys> {
    let losses = |node: &NodeView| (node.name.clone(), destroys(node).to_vec());
    Some(planned.iter().map(losses).collect())
}

/// For a change that takes a grant away, which holds only once the rack knows.
pub(crate) fn acknowledged<T>(changed: Changed<T>, what: &str) -> Result<T> {
    if !changed.racks_away.is_empty() && changed.racks_away == changed.racks_full {
        bail!(Error::unavailable(format!(
            "the {what} is recorded, and rack {} has stopped the job, but cannot write to its \
             disk and would forget that in a restart; free some space there, and run this again",
            some_of(&changed.racks_full)
        )));
    }
    if !changed.racks_away.is_empty() {
        bail!(Error::unavailable(format!(
            "the {what} is recorded, but rack {} is away, and goes on with any deployment \
             or erase that it has; run this again once the rack is back",
            some_of(&changed.racks_away)
        )));
    }
    Ok(changed.result)
}

/// The same for nodes, whose peers hold no grant and so need not know yet.
pub(crate) fn acknowledged_by_owners(
    mut changed: Changed<Vec<NodeView>>,
    what: &str,
) -> Result<Vec<NodeView>> {
    let peers: HashSet<_> = changed.result.iter().flat_map(|node| &node.peer).collect();
    let own: HashSet<_> = changed.result.iter().flat_map(|node| &node.rack).collect();
    let (racks_away, owners): (Vec<_>, Vec<_>) = changed
        .racks_away
        .into_iter()
        .partition(|rack| peers.contains(rack) && !own.contains(rack));
    super::output::settled(Changed {
        result: (),
        racks_away,
        racks_full: changed.racks_full.clone(),
    });
    changed.racks_full.retain(|rack| owners.contains(rack));
    changed.racks_away = owners;
    acknowledged(changed, what)
}

/// "web-1", or "2 nodes (web-1, web-2)".
pub(crate) fn named(nodes: &[NodeView]) -> String {
    let names = some_of(nodes.iter().map(|node| &node.name));
    match nodes.len() {
        1 => names,
        number => format!("{} ({names})", count(number, "node")),
    }
}
