//! `rackctl node redeploy`: deploys nodes again, a few at a time.

use super::{
    describe,
    life::{WAIT, confirm_loss, named, shown},
    output::{Context, note, settled, some_of, warn},
    own_config::OwnConfigArgs,
    select::{Among, Chosen, refs, selection},
    table::plain,
    watch::{Wait, jobs_of},
};
use anyhow::{Result, bail};
use itertools::Itertools;
use rackd_client::{Client, NodeRef};
use rackd_model::{Name, Span, State};
use rackd_protocol::api::{Deploy, Error, NodeView, Redeploy};
use std::{collections::HashSet, num::NonZeroUsize};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl node redeploy web-1
  rackctl node redeploy --role worker --batch 3
  rackctl node redeploy --outdated --yes")]
pub(crate) struct Args {
    #[command(flatten)]
    chosen: Chosen,
    /// Only outdated nodes, even of those that are named; alone, all of them
    #[arg(long)]
    outdated: bool,
    /// Also the selected nodes that are up to date
    #[arg(long, conflicts_with = "outdated")]
    force: bool,
    /// How many at a time
    #[arg(long, value_name = "N", default_value = "1")]
    batch: NonZeroUsize,
    /// Instead of the profile that each has
    #[arg(long)]
    profile: Option<Name>,
    #[command(flatten)]
    own: OwnConfigArgs,
    /// What `own` says, read once.
    #[arg(skip)]
    base: Box<Deploy>,
    /// Write over a disk that is not blank, and that rackd did not install the node on
    #[arg(long)]
    overwrite: bool,
    /// How long to wait for each batch; its work goes on after that [default: 1h]
    #[arg(long)]
    timeout: Option<Span>,
}

impl Args {
    /// Gives the nodes that it has deployed.
    pub(crate) fn run(mut self, context: &Context) -> Result<Vec<NodeView>> {
        let client = &context.client()?;
        *self.base = self.own.read()?;
        self.chosen.selectors.all |= self.outdated && self.chosen.nodes.is_empty();
        let nodes = self.chosen.views(client, Among::Redeployable)?;
        let (busy, mut seen): (Vec<_>, Vec<_>) = nodes
            .into_iter()
            .partition(|it| it.state == State::Deploying);
        for node in &busy {
            let has = node.deployment.as_ref().map(|it| &it.profile);
            if let Some((has, _)) = has.zip(self.profile.as_ref()).filter(|(a, b)| a != b) {
                let name = &node.name;
                bail!(Error::conflict(format!(
                    "{name} is deploying {has}; abort that, or let it finish"
                )));
            }
        }
        if !busy.is_empty() && (self.base.user_data.is_some() || !self.base.vars.is_empty()) {
            // It refuses one that is deploying with others.
            client.deploy(&Deploy {
                dry_run: true,
                ..self.request(&busy)
            })?;
        }
        // Every node is tried first, so that a mistake shows before any is touched.
        let mut planned = match seen.is_empty() {
            true => Vec::new(),
            false => {
                client
                    .deploy(&Deploy {
                        dry_run: true,
                        ..self.request(&seen)
                    })?
                    .result
            }
        };
        let current = planned
            .extract_if(.., |it| it.state == State::Deployed)
            .collect_vec();
        let left_alone: HashSet<_> = current.iter().map(|it| it.id).collect();
        seen.retain(|node| !left_alone.contains(&node.id));
        let is_unknown =
            |it: &&NodeView| it.outdated.as_ref().is_some_and(|it| it.settings_unknown);
        let (unknown, current): (Vec<_>, Vec<_>) = current.iter().partition(is_unknown);
        for (nodes, words) in [
            (current, "Up to date, and left alone"),
            (
                unknown,
                "Left alone, though only their profiles and images can be compared (--force takes them)",
            ),
        ] {
            if !nodes.is_empty() {
                note(format_args!(
                    "{words}: {}.",
                    some_of(nodes.iter().map(|it| &it.name))
                ));
            }
        }
        if !planned.is_empty() {
            tell(&seen, &planned);
            let action = format!("redeploy {}, {} at a time", named(&planned), self.batch);
            confirm_loss(context, &planned, &action)?;
        }

        // They may be the last batch of a run that was interrupted.
        let mut done = self.wait(client, &busy).map_err(|it| stopped(it, &seen))?;
        if let Some(node) = done.iter().find(|it| !it.differences().is_empty()) {
            let message = format!(
                "{} began to deploy before the site changed, and is outdated; run this again",
                node.name
            );
            return Err(stopped(Error::conflict(message).into(), &seen));
        }
        let size = self.batch.get();
        for (index, (batch, plan)) in seen.chunks(size).zip(planned.chunks(size)).enumerate() {
            let waiting = &seen[index * size..];
            let started = self
                .start(client, batch, plan)
                .map_err(|it| stopped(it, waiting))?;
            let ended = self.wait(client, &started);
            done.extend(ended.map_err(|it| stopped(it, &waiting[batch.len()..]))?);
        }
        Ok(done)
    }

    fn request(&self, nodes: &[NodeView]) -> Deploy {
        let is_named = !self.chosen.nodes.is_empty();
        Deploy {
            nodes: selection(&refs(nodes)).nodes,
            profile: self.profile.clone(),
            overwrite: self.overwrite,
            redeploy: Some(match self.force || (is_named && !self.outdated) {
                true => Redeploy::All,
                false => Redeploy::Outdated,
            }),
            owner: self.chosen.selectors.owner.clone(),
            ..Deploy::clone(&self.base)
        }
    }

    /// Hours may have passed since the operator was shown these nodes, even with `--yes`.
    fn start(
        &self,
        client: &Client,
        seen: &[NodeView],
        planned: &[NodeView],
    ) -> Result<Vec<NodeView>> {
        let now: Vec<_> = seen
            .iter()
            .map(|it| client.node(&NodeRef::from(it)))
            .try_collect()?;
        let runs = |node: &NodeView| node.deployment.as_ref().map(|it| it.id);
        for (then, now) in seen.iter().zip(&now) {
            if (runs(then), &then.outdated) != (runs(now), &now.outdated) {
                bail!(Error::conflict(format!(
                    "{}, or what the site has for it, has changed since this command began; \
                     run it again",
                    then.name
                )));
            }
        }
        let checked = if self.chosen.if_version.is_some() {
            seen
        } else {
            &now
        };
        Ok(settled(client.deploy(&Deploy {
            if_version: self.chosen.as_seen(checked, true).if_version,
            if_destroys: shown(planned),
            ..self.request(seen)
        })?))
    }

    fn wait(&self, client: &Client, nodes: &[NodeView]) -> Result<Vec<NodeView>> {
        if nodes.is_empty() {
            return Ok(Vec::new());
        }
        let wait = Wait {
            nodes: refs(nodes),
            state: State::Deployed,
            timeout: self.timeout.unwrap_or(WAIT),
            jobs: jobs_of(nodes),
        };
        wait.run(client, &mut || Ok(()))
    }
}

/// What changes on each node, and what may go wrong.
fn tell(seen: &[NodeView], planned: &[NodeView]) {
    let changes = seen.iter().flat_map(|node| {
        let differences = node.differences().iter();
        differences.map(|it| (describe::difference(it), &node.name))
    });
    for (change, names) in changes.into_group_map().into_iter().sorted() {
        note(plain(&format!("{}: {change}", some_of(names))));
    }
    for node in planned {
        for text in &node.plane_warnings {
            warn(format_args!("{}: {text}", node.name));
        }
    }
    let by_hand = planned.iter().filter(|it| it.power_driver.is_none());
    let by_hand = some_of(by_hand.map(|it| &it.name));
    if !by_hand.is_empty() {
        warn(format_args!(
            "no power driver restarts {by_hand}; restart each by hand when its turn comes"
        ));
    }
}

fn stopped(error: anyhow::Error, untouched: &[NodeView]) -> anyhow::Error {
    match untouched {
        [] => error,
        _ => error.context(format!("stopped before {}", named(untouched))),
    }
}
