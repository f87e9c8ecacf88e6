//! Names the machines that have failed steps, and those that have yet to run some.

use super::Check;
use itertools::Itertools;
use rackd_model::{State, View, plan::some};

/// Further failures are counted.
const LISTED: usize = 100;

pub(super) fn check(view: &View) -> Check {
    let mut check = Check::new("steps");
    let own = view
        .nodes
        .iter()
        .filter(|it| it.rack.as_ref() == Some(&view.rack));
    let own = own.filter(|it| it.state != State::Rejected);
    let own = own.sorted_by_key(|it| &it.name).collect_vec();
    let mut failed = own
        .iter()
        .filter_map(|node| Some((&node.name, node.steps.cause()?)));
    for (name, cause) in failed.by_ref().take(LISTED) {
        let fix = format!(
            "read `rackctl node logs {name}`; mend it and run `rackctl node inspect {name}`, or run \
             `rackctl node overrule {name}`"
        );
        check.warn(format!("{name}: {cause}"), fix);
    }
    if let more @ 1.. = failed.count() {
        let fix = "run `rackctl node list --state failed`";
        check.warn(format!("{more} more nodes have failed steps"), fix);
    }
    let due = own
        .iter()
        .filter(|it| it.enlisted.is_some() && it.due_steps(&view.site).is_some());
    let due = due.map(|it| &it.name).collect_vec();
    if !due.is_empty() {
        let fix = "wait for those that run the agent; `rackctl node inspect` starts the others";
        check.warn(
            format!("steps have yet to end on {}", some("node", &due)),
            fix,
        );
    }
    check.or_ok("no node has failed a step, or has one to run")
}
