//! Tries the nodes' BMCs, as many as it has time for, and switches nothing.

use super::{Check, Doctor};
use futures_util::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use rackd_model::{Driver, Id, Label, Node, Span};
use rackd_power::Errand;
use rackd_protocol::{api::PowerFault, link::power::Order};
use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::Duration,
};
use tokio::time::{Instant, timeout_at};

/// Each is a connection or an `ipmitool`.
const AT_ONCE: usize = 128;
/// No BMC is begun after this, so that each has 8 s or more.
const LAST_START: Duration = Duration::from_secs(6);
/// The region waits 20 s for all of `doctor`.
const LIMIT: Duration = Duration::from_secs(14);
/// Of one kind of failure, this many get a finding each.
const IN_FULL: usize = 5;
/// In one finding.
const NAMES: usize = 20;

#[derive(Default)]
pub(crate) struct Tried {
    /// When each node's BMC was last tried. Those that have waited longest go first.
    last: Mutex<HashMap<Id, Instant>>,
    /// Runs take turns, so that together they keep to [`AT_ONCE`].
    turn: tokio::sync::Mutex<()>,
}

type Queue = Mutex<VecDeque<(Id, Label)>>;
type Outcome = (Label, Option<(PowerFault, String)>);

impl Doctor {
    pub(super) async fn try_bmcs(&self) -> Check {
        let began = Instant::now();
        let _turn = timeout_at(began + LAST_START, self.tried.turn.lock()).await;
        let queue = Mutex::new(self.nodes_with_bmcs());
        let mut workers = Vec::new();
        for _ in 0..AT_ONCE {
            workers.push(self.work_through(&queue, began));
        }
        let outcomes = join_all(workers).await.concat();
        let left = queue.into_inner().into_iter().map(|(_, name)| name);
        judge(outcomes, left.collect())
    }

    fn nodes_with_bmcs(&self) -> VecDeque<(Id, Label)> {
        let view = self.ledger.view();
        let has_bmc = |node: &Node| {
            let driver = view.site.power_keys(&node.spec).and_then(|it| it.driver);
            matches!(driver, Some(Driver::Redfish | Driver::Ipmi))
                && view.site.serves(&view.rack, node)
        };
        let mut last = self.tried.last.lock();
        last.retain(|id, _| view.nodes.get(*id).is_some());
        let nodes = view.nodes.iter().filter(|node| has_bmc(node));
        nodes
            .map(|node| (node.id, node.name.clone()))
            .sorted_by_cached_key(|(id, name)| (last.get(id).copied(), name.clone()))
            .collect()
    }

    async fn work_through(&self, queue: &Queue, began: Instant) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        while began.elapsed() < LAST_START {
            let Some((node, name)) = queue.lock().pop_front() else {
                break;
            };
            self.tried.last.lock().insert(node, began);
            outcomes.push((name, self.try_bmc(node, began + LIMIT).await));
        }
        outcomes
    }

    /// What went wrong, if anything.
    async fn try_bmc(&self, node: Id, deadline: Instant) -> Option<(PowerFault, String)> {
        let (media, errand) = (&self.power.media, Some(Errand::Check));
        let job = media.job(&self.ledger.view(), node, Order::Status, errand);
        let (controller, began) = (self.power.controller.clone(), Instant::now());
        // In a task of its own, since a TLS handshake takes some work.
        let check = timeout_at(deadline, async move { controller.check(job?).await });
        match tokio::spawn(check).await {
            Ok(Ok(result)) => result.err().map(|error| (error.code, error.message)),
            _ => {
                let waited = Span::rounded(began.elapsed());
                let message = format!("its BMC had not answered everything after {waited}");
                Some((PowerFault::Timeout, message))
            }
        }
    }
}

fn names(all: &[Label]) -> String {
    let shown = all.iter().take(NAMES).join(", ");
    match all.len().saturating_sub(NAMES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// They are warnings, since the rack and its other nodes work without a BMC.
fn judge(mut outcomes: Vec<Outcome>, mut left: Vec<Label>) -> Check {
    let (mut check, all) = (Check::new("bmc"), outcomes.len() + left.len());
    let (mut well, mut failures) = (0, BTreeMap::<_, Vec<_>>::new());
    outcomes.sort();
    left.sort();
    for (name, failure) in outcomes {
        match failure {
            Some((code, message)) => failures.entry(code).or_default().push((name, message)),
            None => well += 1,
        }
    }
    if well > 0 {
        check.ok(format!(
            "{well} of {all} BMCs answered, and took their logins"
        ));
    }
    for (code, mut nodes) in failures {
        let fix = |node: &str| match code {
            PowerFault::Denied => format!(
                "correct the user or the secret; if you change the BMC instead, run \
                 `rackctl node power status {node}`"
            ),
            PowerFault::Timeout => {
                format!("run `rackctl node power status {node}`, which waits longer")
            }
            _ => format!("correct that, and run `rackctl node power status {node}`"),
        };
        let rest = nodes.split_off(nodes.len().min(IN_FULL));
        for (name, message) in nodes {
            check.warn(format!("{name}: {message}"), fix(name.as_str()));
        }
        let rest = rest.into_iter().map(|(name, _)| name).collect_vec();
        if !rest.is_empty() {
            let message = format!("these BMCs also failed as {code}: {}", names(&rest));
            check.warn(message, fix("NODE"));
        }
    }
    if !left.is_empty() {
        let (count, names) = (left.len(), names(&left));
        check.warn(
            format!("{count} of {all} BMCs were not tried, for lack of time: {names}"),
            "run `rackctl doctor` again, which tries them first, or \
             `rackctl node power status --all`",
        );
    }
    check
}
