//! Names the machines that have failed steps, and those that have yet to run some.

use super::Check;
use itertools::{Either, Itertools};
use rackd_model::{State, View, plan::some};

/// Further failures are counted.
const LISTED: usize = 100;

pub(super) fn check(view: &View) -> Check {
    let mut check = Check::new("steps");
    let own = (view.nodes.iter()).filter(|it| it.rack.iter().all(|rack| *rack == view.rack));
    let own = own.filter(|it| it.state != State::Rejected);
    let own = own.sorted_by_key(|it| &it.name).collect_vec();
    let mut failed = own
        .iter()
        .filter_map(|node| Some((node, node.steps.cause()?)));
    for (node, cause) in failed.by_ref().take(LISTED) {
        let name = &node.name;
        let way = match node.steps.failed().all(|it| view.site.step(it.0).is_some()) {
            true => format!("mend it and run `rackctl node inspect {name}`, or"),
            false => "a step that the site no longer has cannot pass, so".to_owned(),
        };
        let fix =
            format!("read `rackctl node logs {name}`; {way} run `rackctl node overrule {name}`");
        check.warn(format!("{name}: {cause}"), fix);
    }
    if let more @ 1.. = failed.count() {
        let fix = "run `rackctl node list --state failed`";
        check.warn(format!("{more} more nodes have failed steps"), fix);
    }
    let waiting = own.iter().filter(|it| it.due_steps(&view.site).is_some());
    let (due, unseen): (Vec<_>, Vec<_>) = waiting.partition_map(|it| match it.enlisted {
        Some(_) => Either::Left(&it.name),
        None => Either::Right(&it.name),
    });
    if let Some(first) = unseen.first() {
        let message = format!(
            "no step has run on {}, which never enlisted",
            some("node", &unseen)
        );
        check.warn(
            message,
            format!("power each on, or ask `rackctl why {first}`"),
        );
    }
    if !due.is_empty() {
        let fix = "wait for those that run the agent; `rackctl node inspect` starts the others";
        check.warn(
            format!("steps have yet to end on {}", some("node", &due)),
            fix,
        );
    }
    check.or_ok("no node has failed a step, or has one to run")
}
