//! `rackctl node inspect` and `node overrule`.

use super::{
    life::{Waiting, confirm_loss, named, shown},
    output::{Context, note, settled},
    select::{Among, Chosen},
    table::{joined, table_of},
};
use anyhow::{Result, bail};
use rackd_model::{Name, Problem, State, StepOutcome, StepResult};
use rackd_protocol::api::{Error, Inspect, NodeView, Overrule, Selection};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl node inspect web-1 --wait
  rackctl node inspect --role worker --step memory --step disk-health --wait")]
pub(crate) struct InspectArgs {
    #[command(flatten)]
    chosen: Chosen,
    /// Run this step of the site's, or one of memory, cpu, disk-health, disk-read and link-speed [default: the site's for an inspection, and those that have failed]
    #[arg(long, value_delimiter = ',')]
    step: Vec<Name>,
    /// Let a step with writes_disks write over a disk that is not blank, and that rackd did not install the node on
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl InspectArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let client = &context.client()?;
        let found = self.chosen.views(client, Among::Idle)?;
        let Selection { nodes, if_version } = self.chosen.as_found(&found, !context.yes);
        let request = Inspect {
            nodes,
            if_version,
            steps: self.step,
            owner: self.chosen.selectors.owner.clone(),
            overwrite: self.overwrite,
            dry_run: true,
            if_destroys: None,
        };
        let planned = client.inspect(&request)?.result;
        if planned.iter().any(|node| node.grant.is_some()) {
            confirm_loss(context, &planned, &format!("inspect {}", named(&planned)))?;
        }
        let ordered = settled(client.inspect(&Inspect {
            dry_run: false,
            if_destroys: shown(&planned),
            ..request
        })?);
        let after = self.waiting.until(client, ordered, State::Ready)?;
        let problems = after
            .iter()
            .filter(|it| it.state == State::Failed)
            .flat_map(|node| {
                let name = node.name.as_str();
                with(node, StepOutcome::Failed).map(move |(step, result)| {
                    let fix = format!("see `rackctl node logs {name} --step {step}`");
                    Problem::new(
                        &["node", name],
                        format!("step {step}: {}", result.detail),
                        fix,
                    )
                })
            });
        let problems = Vec::from_iter(problems);
        if problems.is_empty() || !context.json {
            context.show(&after[..], results)?;
        }
        if !problems.is_empty() {
            bail!(Error {
                problems,
                ..Error::conflict("steps have failed")
            });
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl node overrule web-1
  rackctl node overrule --role worker --step link-speed")]
pub(crate) struct OverruleArgs {
    #[command(flatten)]
    chosen: Chosen,
    /// Only this step; one that has yet to run at enlistment is skipped [default: all that have failed]
    #[arg(long, value_delimiter = ',')]
    step: Vec<Name>,
}

impl OverruleArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let client = &context.client()?;
        let mut found = self.chosen.views(client, Among::Every)?;
        let is_meant = |name: &Name| self.step.is_empty() || self.step.contains(name);
        let mut lines = Vec::new();
        if !self.chosen.is_named()? {
            found.retain(|node| {
                with(node, StepOutcome::Failed).any(|(name, _)| is_meant(name))
                    || node.due_steps.iter().any(|it| self.step.contains(it))
            });
        }
        for node in &found {
            let failed = with(node, StepOutcome::Failed).filter(|(name, _)| is_meant(name));
            lines
                .extend(failed.map(|(step, it)| format!("  {}: {step}: {}", node.name, it.detail)));
        }
        if !lines.is_empty() {
            note("These failures will no longer keep a node from being deployed or allocated:");
            lines
                .iter()
                .for_each(|line| note(super::table::plain(line)));
            context.confirm(&format!("overrule them on {}", named(&found)))?;
        } else if self.step.is_empty() || found.is_empty() {
            note("No such step has failed, so there is nothing to overrule.");
        }
        let Selection { nodes, if_version } = self.chosen.as_seen(&found, true);
        let request = Overrule {
            nodes,
            if_version,
            steps: self.step,
        };
        context.show(&settled(client.overrule(&request)?)[..], results)
    }
}

fn with(node: &NodeView, outcome: StepOutcome) -> impl Iterator<Item = (&Name, &StepResult)> {
    node.steps
        .iter()
        .filter(move |(_, it)| it.outcome == outcome)
}

fn results(nodes: &[NodeView]) -> String {
    let names = |node: &NodeView, outcome| {
        let done = with(node, outcome).map(|(name, _)| name);
        joined(done.filter(|it| !node.due_steps.contains(it)), ", ")
    };
    table_of! { for node in nodes;
        "NAME" => node.name,
        "STATE" => node.state,
        "PASSED" => names(node, StepOutcome::Passed),
        "FAILED" => names(node, StepOutcome::Failed),
        "OVERRULED" => names(node, StepOutcome::Overruled),
        "TO RUN" => joined(&node.due_steps, ", "),
    }
}
