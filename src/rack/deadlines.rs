//! Fails jobs that stall, with the cause that `why` gives, and steps whose machine goes silent.

use crate::{activity::Activity, cache::Cache, ledger::Ledger, peer::Peers, why::Diagnostics};
use itertools::Itertools;
use rackd_model::{FactKind, Id, Name, Node, Profile, Span, State, StepOutcome};
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

const INTERVAL: Duration = Duration::from_secs(1);
/// The step that explains a failure enters the timeline just after the fact.
const LOOKS: u8 = 5;
/// How long after a step's timeout its agent has to say so.
const STEP_GRACE: Duration = Duration::from_secs(60);

/// By attempt and name.
type StepClocks = HashMap<(Id, Name), Instant>;

pub(crate) struct Deadlines {
    pub ledger: Arc<Ledger>,
    pub cache: Arc<Cache>,
    pub activity: Arc<Activity>,
    pub peers: Arc<Peers>,
    pub diagnostics: Arc<Diagnostics>,
}

impl Deadlines {
    /// Time counts from when this process first saw the job, on a clock that
    /// cannot be set, so neither a region's wrong clock nor a rack that was down
    /// fails one. It starts again while the job's files arrive or its disk is written.
    pub(super) async fn run(self: Arc<Self>) {
        let mut clocks: HashMap<Id, Instant> = HashMap::new();
        let (mut tries, mut durable) = (HashMap::<Id, u8>::new(), 0);
        let mut steps = HashMap::new();
        loop {
            tokio::time::sleep(INTERVAL).await;
            steps = self.watch_steps(&steps);
            // Only a fact can fail a node in a way that its timeline explains.
            let before = std::mem::replace(&mut durable, self.ledger.progress().borrow().durable);
            if before != durable || tries.values().any(|tried| *tried < LOOKS) {
                tries = self.explain_failures(&tries);
            }
            let with_job = |node: &Arc<Node>| Some((node.job()?, node.clone()));
            let jobs: Vec<(Id, Arc<Node>)> = {
                let view = self.ledger.view();
                // Of two racks that serve a node, only its own keeps the time.
                let own = |(_, node): &(Id, Arc<Node>)| view.site.peer_of(node) != Some(&view.rack);
                view.nodes.busy().filter_map(with_job).filter(own).collect()
            };
            let (missing, before) = (self.cache.missing(), std::mem::take(&mut clocks));
            let worked = self
                .activity
                .progress(&jobs.iter().map(|(_, node)| node.id).collect());
            for (job, node) in jobs {
                let needs = |blob| {
                    node.deployment
                        .iter()
                        .flat_map(|it| it.blobs())
                        .contains(&blob)
                };
                let progressed = missing
                    .iter()
                    .filter(|(blob, _)| needs(*blob))
                    .filter_map(|(_, arrival)| arrival.progressed)
                    .chain(worked.get(&node.id).copied())
                    .chain(node.steps.running.as_ref().map(|_| Instant::now()));
                let began = before.get(&job).copied().unwrap_or_else(Instant::now);
                let started = progressed.fold(began, Instant::max);
                clocks.insert(job, started);
                let profile = node.deployment.as_ref().map(|it| &it.profile);
                let timeout = profile.map_or(Profile::DEFAULT_TIMEOUT, |it| it.timeout);
                if started.elapsed() >= timeout.0 && !self.peers.saw_end(job) {
                    self.give_up(&node, job, timeout);
                }
            }
        }
    }

    /// Ends the steps that are no longer wanted, or whose machine has gone. It takes and
    /// returns when each that runs was first seen.
    fn watch_steps(&self, before: &StepClocks) -> StepClocks {
        let (mut clocks, mut facts) = (StepClocks::new(), Vec::new());
        let view = self.ledger.view();
        for node in view.nodes.busy() {
            let Some(step) = node
                .steps
                .running
                .as_ref()
                .filter(|it| it.rack == view.rack)
            else {
                continue;
            };
            let key = (step.attempt, step.name.clone());
            let began = before.get(&key).copied().unwrap_or_else(Instant::now);
            clocks.insert(key, began);
            // An agent that still speaks may be stuck on a dying disk.
            let grace = STEP_GRACE
                * if self.activity.is_in_agent(node.id) {
                    10
                } else {
                    1
                };
            if !node.wants_step(&view.site, step.job, &step.name) {
                facts.push((node.id, step.ended(None)));
            } else if began.elapsed() > step.timeout.0 + grace {
                let detail = "the machine hung or went silent while it ran".to_owned();
                facts.push((node.id, step.ended(Some((StepOutcome::Failed, detail)))));
                let cause = format!("The machine hung or went silent in the step {}.", step.name);
                facts.extend(
                    node.job()
                        .map(|job| (node.id, FactKind::Failed { job, cause })),
                );
            }
        }
        drop(view);
        facts
            .into_iter()
            .for_each(|(node, what)| self.ledger.note(node, what));
        clocks
    }

    /// Returns how often each unexplained failure has been looked at.
    fn explain_failures(&self, tries: &HashMap<Id, u8>) -> HashMap<Id, u8> {
        let unexplained = |node: &&Arc<Node>| node.cause.is_some() && node.explanation.is_none();
        let view = self.ledger.view();
        let nodes: Vec<_> = view.nodes.iter().filter(unexplained).cloned().collect();
        drop(view);
        let look = |node: &Arc<Node>| {
            let tried = tries.get(&node.id).copied().unwrap_or(0);
            if tried < LOOKS {
                self.diagnostics.keep_explanation(node);
            }
            (node.id, tried.saturating_add(1))
        };
        nodes.iter().map(look).collect()
    }

    fn give_up(&self, node: &Node, job: Id, timeout: Span) {
        let found = self.diagnostics.post_mortem(node);
        let goal = match node.state {
            State::Releasing => "erased",
            State::Inspecting => "inspected",
            _ => "deployed",
        };
        let cause = format!(
            "Not {goal} within {timeout}, at stage {}: {}",
            found.stage, found.cause
        );
        tracing::warn!("{} failed: {cause}", node.name);
        self.ledger.note(node.id, FactKind::Failed { job, cause });
        // At once, since a restart loses what was found.
        let failed = self.ledger.view().nodes.get(node.id).cloned();
        if let Some(failed) = failed {
            self.diagnostics.keep_explanation(&failed);
        }
    }
}
