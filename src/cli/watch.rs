//! Waits for nodes, showing how far each one's boot has come.

use super::{
    describe::warnings,
    output::{count, some_of},
    progress::{Board, Row},
};
use anyhow::{Result, bail};
use itertools::Itertools;
use rackd_client as client;
use rackd_client::{Client, NodeRef};
use rackd_model::{Id, Problem, Span, State};
use rackd_protocol::api::{Code, Error, NodeFilter, NodeView, Verdict, Why};
use std::{
    collections::HashMap,
    thread::sleep,
    time::{Duration, Instant},
};

/// Quick enough to feel live.
const POLL_EVERY: Duration = Duration::from_millis(500);
/// A wait keeps the daemon busy for at most one part in this many.
const REST_FACTOR: u32 = 4;
/// How far a silent daemon can hold a wait past its timeout.
const GRACE: Duration = Duration::from_secs(5);
/// More nodes than this are read from the list, not one by one.
const LOOKUPS: usize = 16;
/// Nodes whose stage is asked for in one round: about a screenful.
const EXPLAINED: usize = 32;

/// Calls `look` until it gives a value, or `None` after `timeout`. A daemon
/// that has answered once may restart meanwhile.
pub fn poll<T>(
    client: &Client,
    timeout: Span,
    mut look: impl FnMut(&Client) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let deadline = Instant::now() + timeout.0;
    let left = || deadline.saturating_duration_since(Instant::now());
    let mut answered = false;
    loop {
        let began = Instant::now();
        match look(&client.with_timeout(left() + GRACE)) {
            Ok(None) => answered = true,
            Err(error) if answered && is_away(&error) && !left().is_zero() => {}
            ended => return ended,
        }
        if left().is_zero() {
            return Ok(None);
        }
        sleep(POLL_EVERY.max(began.elapsed() * REST_FACTOR).min(left()));
    }
}

fn is_away(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<Error>();
    error.is_some_and(|error| error.code == Code::Unavailable)
}

pub struct Wait {
    /// A MAC that is no node's yet is waited for; an unknown name is an error.
    pub nodes: Vec<NodeRef>,
    pub state: State,
    pub timeout: Span,
    /// The deployment or the erase that each must finish, by the node's id. A state
    /// alone could also be reached by an abort, or by somebody else's job.
    pub jobs: Option<HashMap<Id, Id>>,
}

/// A node that is waited for, and what is known of it.
type Seen<'a> = (&'a NodeRef, Option<NodeView>);

impl Wait {
    /// The nodes once all are in the state. It fails as soon as one fails, and
    /// at the end if one is deployed with warnings. `check` runs in each round,
    /// and ends the wait by failing.
    pub fn run(
        &self,
        client: &Client,
        check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<NodeView>> {
        let nodes = count(self.nodes.len(), "node");
        let mut board = Board::new(&format!("Waiting for {nodes} to be {}", self.state));
        let mut seen = Vec::new();
        let arrived = poll(client, self.timeout, |client| {
            check()?;
            seen = self.look(client)?;
            board.show(self.rows(client, &seen));
            self.check_hope(client, &seen)?;
            Ok(seen.iter().all(|it| self.has_arrived(it)).then_some(()))
        })?;
        if arrived.is_none() {
            let late: Vec<_> = seen.iter().filter(|it| !self.has_arrived(it)).collect();
            let message = format!(
                "timed out after {} waiting for {} to be {}",
                self.timeout,
                some_of(late.iter().map(|it| name(it))),
                self.state
            );
            bail!(explained(&client.with_timeout(GRACE), message, &late));
        }

        let nodes = seen.into_iter().filter_map(|(_, node)| node);
        let nodes: Vec<_> = nodes.unique_by(|node| node.id).collect();
        if self.state == State::Deployed {
            check_warnings(&nodes)?;
        }
        Ok(nodes)
    }

    fn has_arrived(&self, (_, node): &Seen) -> bool {
        node.as_ref()
            .is_some_and(|node| match (self.job(node), self.state) {
                (Some(job), State::Ready) => [node.erased, node.inspected].contains(&Some(job)),
                (None, State::Ready) => node.state == State::Ready && node.due_steps.is_empty(),
                _ => node.state == self.state,
            })
    }

    fn job(&self, node: &NodeView) -> Option<Id> {
        self.jobs.as_ref()?.get(&node.id).copied()
    }

    /// Whether its job has been taken from it.
    fn was_stopped(&self, (_, node): &Seen) -> bool {
        let has_job = |node: &NodeView| {
            let deployment = node.deployment.as_ref().map(|it| it.id);
            self.job(node).is_some_and(|job| {
                [node.job, deployment, node.erased, node.inspected].contains(&Some(job))
            })
        };
        self.jobs.is_some() && !node.as_ref().is_some_and(has_job)
    }

    fn look(&self, client: &Client) -> client::Result<Vec<Seen<'_>>> {
        let one = |wanted: &NodeRef| match client.node(wanted) {
            Err(error) if error.code == Code::NotFound && wanted.mac().is_some() => Ok(None),
            found => found.map(Some),
        };
        if self.nodes.len() <= LOOKUPS {
            return self.nodes.iter().map(|it| Ok((it, one(it)?))).collect();
        }
        let all = client.nodes(&NodeFilter::default())?;
        let by_name: HashMap<_, _> = all.iter().map(|it| (it.name.as_str(), it)).collect();
        let macs = all
            .iter()
            .flat_map(|it| it.macs.iter().map(move |mac| (*mac, it)));
        let by_mac: HashMap<_, _> = macs.collect();
        let find = |wanted: &NodeRef| match (by_name.get(wanted.as_str()), wanted.mac()) {
            (Some(&node), _) => Ok(Some(node.clone())),
            (None, Some(mac)) => Ok(by_mac.get(&mac).map(|&node| node.clone())),
            (None, None) => one(wanted),
        };
        self.nodes.iter().map(|it| Ok((it, find(it)?))).collect()
    }

    /// Those that are still under way come first.
    fn rows(&self, client: &Client, seen: &[Seen]) -> Vec<Row> {
        let (done, pending): (Vec<_>, Vec<_>) = seen.iter().partition(|it| self.has_arrived(it));
        let mut whys = diagnoses(&client.with_timeout(GRACE), &pending).into_iter();
        let row = |it: &Seen| {
            let state = it.1.as_ref().map_or("unknown", |node| node.state.as_str());
            let (step, detail) = match whys.next().flatten() {
                None => (state.to_owned(), String::new()),
                Some(why) => match (why.verdict, why.timeline.last()) {
                    (_, None) => (format!("{state}, not heard from"), String::new()),
                    (Verdict::Stopped, _) => {
                        (format!("{state}, stopped at {}", why.stage), why.cause)
                    }
                    (_, Some(last)) => (format!("{state}, at {}", why.stage), last.detail.clone()),
                },
            };
            Row {
                name: name(it),
                step,
                detail,
            }
        };
        pending.into_iter().chain(done).map(row).collect()
    }

    /// Fails if a node will not arrive without an operator's help.
    fn check_hope(&self, client: &Client, seen: &[Seen]) -> Result<()> {
        let state = |it: &Seen| it.1.as_ref().map(|node| node.state);
        let failed = |it: &&Seen| state(it) == Some(State::Failed) && !self.has_arrived(it);
        let failed: Vec<_> = seen.iter().filter(failed).collect();
        if !failed.is_empty() {
            let message = format!("{} failed", some_of(failed.iter().map(|it| name(it))));
            bail!(explained(&client.with_timeout(GRACE), message, &failed));
        }
        if let Some(it) = seen.iter().find(|it| self.was_stopped(it)) {
            let stopped = match self.state {
                State::Ready => format!("the erase or inspection of {} did not finish", name(it)),
                _ => format!("{} is no longer being deployed", name(it)),
            };
            let message = format!("{stopped}: `rackctl events` shows who stopped it");
            bail!(Error::conflict(message));
        }
        Ok(())
    }
}

/// For [`Wait::jobs`], from the answer to an order.
pub fn jobs_of(nodes: &[NodeView]) -> Option<HashMap<Id, Id>> {
    let job = |it: &NodeView| Some((it.id, it.job.or_else(|| Some(it.deployment.as_ref()?.id))?));
    Some(nodes.iter().filter_map(job).collect())
}

fn name((wanted, node): &Seen) -> String {
    node.as_ref()
        .map_or(wanted.to_string(), |node| node.name.to_string())
}

/// What the racks say of the first few. A rack that is away says nothing, and
/// the round ends there, since each further question might wait as long.
fn diagnoses(client: &Client, nodes: &[&Seen]) -> Vec<Option<Why>> {
    let asked = nodes.iter().take(EXPLAINED).map(|it| client.why(it.0));
    let answers = asked.map_while(|answer| match answer {
        Err(error) if error.code == Code::Unavailable => None,
        answer => Some(answer.ok()),
    });
    answers.collect()
}

/// An error that gives each node's cause and advice.
fn explained(client: &Client, message: String, nodes: &[&Seen]) -> Error {
    let mut whys = diagnoses(client, nodes).into_iter();
    let problems = nodes.iter().take(EXPLAINED).map(|it| {
        let (name, node, why) = (name(it), it.1.as_ref(), whys.next().flatten());
        let state = node.map_or("not a node".into(), |node| node.state.to_string());
        let cause = node.and_then(|node| node.cause.as_ref());
        let cause = match (cause, &why) {
            (Some(cause), _) => cause.clone(),
            (None, Some(why)) => format!("it is {state}, at stage {}: {}", why.stage, why.cause),
            (None, None) => format!("it is {state}, and no rack can say more now"),
        };
        let advice = why
            .map(|why| why.advice)
            .filter(|advice| !advice.is_empty());
        let advice = advice.unwrap_or_else(|| format!("see `rackctl why {name}`"));
        Problem::new(&["node", &name], cause.trim_end_matches('.'), advice)
    });
    Error {
        problems: problems.collect(),
        ..Error::conflict(message)
    }
}

fn check_warnings(nodes: &[NodeView]) -> Result<()> {
    let warned: Vec<_> = nodes.iter().filter(|it| !warnings(it).is_empty()).collect();
    if warned.is_empty() {
        return Ok(());
    }
    let problems = warned.iter().flat_map(|node| {
        let fix = format!(
            "see `rackctl node logs {0}` and `rackctl why {0}`",
            node.name
        );
        let problem = move |text| Problem::new(&["node", node.name.as_str()], text, &fix);
        warnings(node).iter().map(problem)
    });
    let names = some_of(warned.iter().map(|node| &node.name));
    bail!(Error {
        problems: problems.collect(),
        ..Error::conflict(format!("deployed with warnings: {names}"))
    })
}
