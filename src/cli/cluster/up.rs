//! `rackctl cluster up`. The region keeps all that has been done, so this can
//! stop at any point and run again.

use super::asked;
use crate::{
    diagnose::story,
    life::{confirm_loss, named, shown},
    output::{Context, count, note, settled, some_of},
    power::compose_all,
    progress::{Board, Row},
    table::joined,
    watch::{Wait, jobs_of, poll},
};
use anyhow::{Result, bail};
use rackd_client::{Client, NodeRef};
use rackd_model::{Label, Problem, Span, State, Time};
use rackd_protocol::api::{
    Advance, ClusterNode, ClusterView, Deploy, Destroys, Error, StageState, Verdict,
};
use std::{num::NonZeroU16, time::Instant};

#[derive(clap::Args)]
pub(crate) struct Args {
    name: Label,
    /// How long to wait for each stage, instead of its own timeout
    #[arg(long)]
    timeout: Option<Span>,
    /// Write over a disk that is not blank, and that rackd did not install the node on
    #[arg(long)]
    overwrite: bool,
}

fn needs_deploying(node: &ClusterNode) -> bool {
    !(node.released || node.ready || matches!(node.state, State::Deploying | State::Deployed))
}

/// The nodes that a stage has yet to pass for.
fn open(cluster: &ClusterView, at: usize) -> impl Iterator<Item = &ClusterNode> {
    let roles = &cluster.stages[at].roles;
    let nodes = cluster.nodes.iter();
    nodes.filter(|it| roles.contains(&it.cluster_role) && !it.released && !it.ready)
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Result<ClusterView> {
        let client = &context.client()?;
        let mut cluster = self.sound(client.cluster(&self.name, false)?)?;
        let agreed = self.prepare(context, client, &cluster)?;
        let (total, mut warnings) = (cluster.stages.len(), Vec::new());
        for at in 0..total {
            let stage = &cluster.stages[at];
            let roles = joined(&stage.roles, ", ");
            let title = format!("Stage {} of {total} ({roles})", at + 1);
            if stage.state.is_done() {
                note(format_args!("{title} is {} already.", stage.state));
                continue;
            }
            note(format_args!("{title}:"));
            let passed = self.stage(client, &cluster, at, &agreed);
            cluster = self.sound(passed.inspect_err(|error| explain(client, error))?)?;
            if cluster.stages.len() != total {
                bail!(self.changed());
            }
            note(format_args!("{title} is ready."));
            warnings.append(&mut cluster.warnings);
        }
        if !cluster.stages.iter().all(|it| it.state.is_done()) {
            bail!(self.changed());
        }
        cluster.warnings.append(&mut warnings);
        cluster.warnings.sort();
        cluster.warnings.dedup();
        Ok(cluster)
    }

    fn sound(&self, cluster: ClusterView) -> Result<ClusterView> {
        if !cluster.problems.is_empty() {
            let (name, problems) = (&self.name, joined(&cluster.problems, "\n  "));
            bail!(Error::conflict(format!(
                "cluster {name} cannot come up:\n  {problems}"
            )));
        }
        Ok(cluster)
    }

    fn changed(&self) -> Error {
        Error::conflict(format!(
            "cluster {} was changed meanwhile: `rackctl events` shows how; run this again to go on",
            self.name
        ))
    }

    fn request<'a>(&self, nodes: impl Iterator<Item = &'a ClusterNode>) -> Deploy {
        Deploy {
            nodes: nodes.map(|node| node.name.to_string()).collect(),
            overwrite: self.overwrite,
            ..Deploy::default()
        }
    }

    /// Tries every deployment before any starts, asks once, and composes the VMs.
    fn prepare(
        &self,
        context: &Context,
        client: &Client,
        cluster: &ClusterView,
    ) -> Result<Destroys> {
        let due = || cluster.nodes.iter().filter(|node| needs_deploying(node));
        if due().next().is_none() {
            return Ok(Destroys::new());
        }
        let trial = Deploy {
            dry_run: true,
            ..self.request(due())
        };
        let planned = client.deploy(&trial)?.result;
        let action = format!("deploy {} for cluster {}", named(&planned), self.name);
        confirm_loss(context, &planned, &action)?;
        let vms = planned.iter().filter(|node| node.vm.is_some());
        let reports = compose_all(client, &Vec::from_iter(vms.cloned()))?;
        let made = reports.iter().filter(|it| it.changed).map(|it| &it.name);
        let made: Vec<_> = made.collect();
        if !made.is_empty() {
            let number = count(made.len(), "VM");
            note(format_args!("Composed {number}: {}.", some_of(made)));
        }
        let failures = reports.iter().filter_map(|it| {
            let fix = "fix that, and run this again";
            let path = ["node", it.name.as_str()];
            Some(Problem::new(&path, it.error.clone()?, fix))
        });
        let problems: Vec<_> = failures.collect();
        if !problems.is_empty() {
            let number = count(problems.len(), "VM");
            bail!(Error {
                problems,
                ..Error::conflict(format!(
                    "{number} could not be composed, so nothing was deployed"
                ))
            });
        }
        Ok(shown(&planned).unwrap_or_default())
    }

    fn stage(
        &self,
        client: &Client,
        cluster: &ClusterView,
        at: usize,
        agreed: &Destroys,
    ) -> Result<ClusterView> {
        let began = Instant::now();
        let limit = self.timeout.unwrap_or(cluster.stages[at].timeout);
        let due = || open(cluster, at).filter(|node| needs_deploying(node));
        if due().any(|node| !agreed.contains_key(&node.name)) {
            bail!(self.changed());
        }
        let mut nodes = Vec::new();
        if due().next().is_some() {
            nodes = settled(client.deploy(&Deploy {
                if_destroys: Some(agreed.clone()),
                ..self.request(due())
            })?);
        }
        for node in open(cluster, at).filter(|node| !needs_deploying(node)) {
            nodes.push(client.node(&NodeRef::from(&node.name))?);
        }
        // An adopted node has no job to wait for.
        nodes.retain(|node| node.state != State::Deployed || node.deployment.is_some());
        let wait = Wait {
            nodes: nodes.iter().map(NodeRef::from).collect(),
            state: State::Deployed,
            timeout: limit,
            jobs: jobs_of(&nodes),
        };
        wait.run(client, &mut || Ok(()))?;

        let (mut board, mut checks) = (Board::new("Waiting for its checks"), Vec::new());
        let left = Span::rounded(limit.0.saturating_sub(began.elapsed()));
        let stage = u16::try_from(at + 1).ok().and_then(NonZeroU16::new);
        let passed = poll(client, left, |client| {
            let cluster = client.advance_cluster(&self.name, &Advance { stage })?;
            let Some(stage) = cluster.stages.get(at) else {
                bail!(self.changed());
            };
            checks.clone_from(&stage.checks);
            checks.sort_by_key(|it| it.error.is_none());
            let rows = checks.iter().map(|it| Row {
                name: format!("{} on {}", it.check, asked(it)),
                step: it.error.as_ref().map_or("passes", |_| "not yet").to_owned(),
                detail: it.error.clone().unwrap_or_default(),
            });
            board.show(rows.collect());
            let regressed = cluster.stages[..at].iter().any(|it| !it.state.is_done());
            match stage.state {
                StageState::Checking if !regressed => Ok(None),
                StageState::Ready | StageState::Released => Ok(Some(cluster)),
                _ => bail!(self.changed()),
            }
        })?;
        passed.ok_or_else(|| {
            // Any of the stage's nodes might have answered at a virtual address.
            let first = open(cluster, at).next().map(|node| &node.name);
            let problems = checks.iter().filter_map(|it| {
                let node = it.node.as_ref().or(first)?.as_str();
                let fix = "fix the service on the node, and run this again to go on";
                Some(Problem::new(&["node", node], super::failure(it)?, fix))
            });
            let stage = at + 1;
            let message = format!("timed out after {limit} waiting for stage {stage} to be ready");
            anyhow::Error::from(Error {
                problems: problems.collect(),
                ..Error::conflict(message)
            })
        })
    }
}

/// Prints `why` for the node that holds things up: of those that an error
/// names, the first whose boot has stopped.
fn explain(client: &Client, error: &anyhow::Error) {
    /// Each is a question to a rack.
    const ASKED: usize = 8;
    let problems = error.downcast_ref::<Error>().into_iter();
    let nodes = (problems.flat_map(|it| &it.problems))
        .filter_map(|it| it.path.get(1)?.parse::<NodeRef>().ok());
    let whys = nodes.take(ASKED).map_while(|node| client.why(&node).ok());
    if let Some(why) = whys.min_by_key(|why| why.verdict != Verdict::Stopped) {
        note(format_args!("\n{}", story(&why, Time::now())));
    }
}
