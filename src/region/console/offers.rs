//! Which actions fit a node, and why the others do not. Each is tried on a copy
//! of the node, so the page repeats none of the rules.

use rackd_model::{Label, Node, Origin, Refusal, State};
use rackd_protocol::link::power::Order;
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;

/// Stands for the node's name, so that nodes which are alike share their reasons.
const ANY_NODE: &str = "any-node";

#[derive(Clone, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub(super) struct Offers {
    /// Why each action that does not fit is refused. `{node}` stands for its name.
    refused: BTreeMap<&'static str, String>,
    /// Protecting it would stop its install or its erase.
    protecting_stops_job: bool,
}

/// The API takes the first four and does nothing, so that asking twice is safe.
#[derive(Debug, thiserror::Error)]
enum Unfit {
    #[error("{ANY_NODE} is {0} already")]
    Already(&'static str),
    #[error("{ANY_NODE} has no deployment or erase under way")]
    NoJob,
    #[error("{ANY_NODE} is not in rescue")]
    NoRescue,
    #[error("{ANY_NODE} is only declared, so there is nothing to release")]
    NothingToRelease,
    #[error("{ANY_NODE} runs no deployment of rackd's")]
    NotDeployed,
    #[error("{ANY_NODE} has failed no step")]
    NoFailure,
    #[error(transparent)]
    Refused(#[from] Refusal),
}

type Rule = fn(&Node) -> Result<(), Unfit>;

const RULES: [(&str, Rule); 15] = [
    ("accept", |node| {
        unless(node.is_accepted(), Unfit::Already("accepted"))
    }),
    ("reject", |node| {
        node.clone().reject()?;
        unless(node.state == State::Rejected, Unfit::Already("rejected"))
    }),
    ("deploy", |node| {
        let busy = Refusal::InService(node.name.clone(), node.state);
        unless(!node.wants_deployment()?, busy.into())
    }),
    ("redeploy", |node| {
        node.clone().vacate()?;
        let runs = node.state == State::Deployed && node.deployment.is_some();
        unless(!runs, Unfit::NotDeployed)
    }),
    ("abort", |node| {
        node.clone().abort()?;
        unless(node.job().is_none(), Unfit::NoJob)
    }),
    ("release", |node| {
        node.clone().release(None)?;
        node.check_idle()?;
        let idle = node.state == State::Declared && node.allocation.is_none();
        unless(idle, Unfit::NothingToRelease)
    }),
    // For a selection. A protected node is switched from its own page.
    ("power", |node| {
        Ok(node.check_accepted().and(node.check_unprotected())?)
    }),
    ("rescue", |node| {
        Ok(node.check_accepted().and(node.check_idle())?)
    }),
    ("end_rescue", |node| {
        unless(node.state != State::Rescue, Unfit::NoRescue)
    }),
    ("adopt", |node| {
        node.clone().adopt_again()?;
        let done = node.state == State::Deployed && node.is_protected();
        unless(done, Unfit::Already("deployed and protected"))
    }),
    ("set", |node| {
        node.check_accepted()?;
        let in_file = Refusal::ChangeInFile(node.name.clone());
        unless(node.origin == Origin::File, in_file.into())
    }),
    ("inspect", |node| Ok(node.check_inspectable()?)),
    ("overrule", |node| {
        unless(node.steps.failed().next().is_none(), Unfit::NoFailure)
    }),
    ("delete", |node| Ok(node.check_deletable()?)),
    ("decompose", |node| Ok(Order::Decompose.fits(node)?)),
];

fn unless(unfit: bool, reason: Unfit) -> Result<(), Unfit> {
    if unfit { Err(reason) } else { Ok(()) }
}

impl Offers {
    pub(super) fn of(node: &Node) -> Self {
        let mut node = node.clone();
        node.name = ANY_NODE.parse::<Label>().unwrap_or(node.name);
        let refused = RULES.iter().filter_map(|(action, rule)| {
            let reason = rule(&node).err()?.to_string();
            Some((*action, reason.replace(ANY_NODE, "{node}")))
        });
        let (refused, job) = (refused.collect(), node.job());
        node.spec.protected = Some(true);
        node.honour_protection();
        Self {
            refused,
            protecting_stops_job: node.job() != job,
        }
    }
}
