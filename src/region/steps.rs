//! Inspecting nodes, overruling their steps, and the events of both.

use super::{
    commands::each,
    old_racks,
    store::{self, Tx},
};
use itertools::Itertools;
use rackd_command::{self as command, DeployError};
use rackd_model::{Node, StepOutcome};
use rackd_protocol::api::{Error, Inspect, NodeView, Overrule};

pub(crate) fn inspect(tx: &mut Tx<'_>, request: &Inspect) -> Result<Vec<NodeView>, Error> {
    let catalog = tx.catalog()?;
    each(
        tx,
        &request.nodes,
        "inspecting",
        request.dry_run,
        |tx, site, node| {
            command::inspect::inspect(&catalog, tx.now, node, request)?;
            let refusal = |rack| {
                command::Error::Inspect(node.name.clone(), DeployError::NoInspections(rack).into())
            };
            old_racks::of(tx, site, node)?.map_or(Ok(()), |rack| Err(refusal(rack).into()))
        },
    )
}

pub(crate) fn overrule(tx: &mut Tx<'_>, request: &Overrule) -> Result<Vec<NodeView>, Error> {
    each(tx, &request.nodes, "overruled", false, |tx, site, node| {
        Ok(node.overrule(site, &request.steps, tx.now)?)
    })
}

/// What the event of a command adds about the node's steps.
pub(crate) fn told(before: &Node, node: &Node) -> String {
    let started = (node.steps.inspection.iter()).filter(|_| before.job() != node.job());
    let changed = node.steps.results.iter();
    let changed = changed.filter(|(name, now)| before.steps.results.get(*name) != Some(now));
    let names = started
        .flat_map(|it| &it.steps)
        .chain(changed.map(|(name, _)| name))
        .join(", ");
    if names.is_empty() {
        names
    } else {
        format!(" (steps: {names})")
    }
}

/// Makes the events of a rack's fact that has ended a step or an inspection.
pub(crate) fn tell(tx: &mut Tx<'_>, before: &Node, node: &Node) -> Result<(), store::Error> {
    let name = &node.name;
    for (step, now) in &node.steps.results {
        if before.steps.results.get(step) != Some(now) && now.outcome != StepOutcome::Overruled {
            let message = format!("{name} {} the step {step}: {}", now.outcome, now.detail);
            tx.node_event(&format!("node.step_{}", now.outcome), node, message)?;
        }
    }
    if node.steps.inspected != before.steps.inspected {
        tx.node_event("node.inspected", node, format!("{name} is inspected"))?;
    }
    match &node.cause {
        // A script that waits for a deployment hears of its end as of any other.
        Some(cause) if before.cause.is_none() && node.steps.cause().as_ref() == Some(cause) => {
            tx.node_event("node.failed", node, format!("{name} failed: {cause}"))
        }
        _ => Ok(()),
    }
}
