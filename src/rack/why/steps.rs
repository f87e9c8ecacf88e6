//! Judges a node by its steps, before its boot.

use super::{
    Case,
    diagnosis::{Diagnosis, Outlook, PACKET_TIMEOUT},
};
use crate::timeline::Step;
use rackd_model::State;
use rackd_protocol::api::Stage;

/// `None` if no step runs, and none has failed that keeps the node from going on.
pub(super) fn judge(case: &Case<'_>) -> Option<Diagnosis> {
    let (node, name) = (case.node?, case.name());
    let heard = (case.entries.iter()).rfind(|it| matches!(it.step, Step::Working(_)));
    if let Some(step) = node.steps.running.as_ref().filter(|_| node.cause.is_none()) {
        let cause = format!(
            "The agent has begun the step {}, which may take {}",
            step.name, step.timeout
        );
        let found = Diagnosis::seen(Stage::Agent, "step_running", cause).advise(format!(
            "`rackctl node logs {name} --follow` shows its output. If the machine has gone silent, \
             read its console: the step may have crashed it."
        ));
        return Some(found.due(heard.map_or(case.started, |it| it.last) + PACKET_TIMEOUT));
    }
    let (step, _) = node.steps.failed().next()?;
    (node.is_held_by_steps() || node.state == State::New).then_some(())?;
    let found = Diagnosis::seen(Stage::Agent, "step_failed", node.steps.cause()?).advise(format!(
        "Read `rackctl node logs {name} --step {step}`. Mend the machine and run `rackctl node \
         inspect {name}`, or let it go on with `rackctl node overrule {name}`."
    ));
    Some(Diagnosis {
        outlook: Outlook::Stopped,
        ..found
    })
}
