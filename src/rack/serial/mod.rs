//! Nodes' serial consoles. A BMC allows one session, so the rack holds one connection
//! for each node, which operators share with the recording of a deployment.
//!
//! A console's state is in `console`. Here are the sessions' calls, the task that holds
//! a connection while it is wanted, and the loop that starts and ends recordings.

mod console;
mod filter;
mod recording;
pub(crate) mod routes;
mod screen;

pub use filter::{Filtered, TerminalFilter};
pub(crate) use recording::NOTE;

use crate::{ledger::Ledger, logs::Logs};
use console::{Console, NO_SESSION};
use parking_lot::Mutex;
use rackd_model::{Id, Node, State};
use rackd_power::{Controller, Job, SerialError};
use rackd_protocol::{
    api::{ConsoleExchange, ConsoleOutput, ConsoleSession, Error, LogLine, LogSource},
    link::power::Order,
};
use recording::Recording;
use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};
use tokio::{
    task::block_in_place,
    time::{sleep, timeout},
};

/// Each is a process or a connection. Further deployments wait for a place.
const RECORDINGS: usize = 128;
const SESSIONS: usize = 64;
const SESSIONS_AT_A_NODE: usize = 8;
const INTERVAL: Duration = Duration::from_millis(500);
/// The pause after a failure, while an operator waits.
const SHORT_PAUSE: Duration = Duration::from_secs(2);
/// For a recording alone it doubles between these. Any news of the node ends it.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A VM can print far faster than a real port. This holds it to 200 kB/s.
const BYTE_TIME: Duration = Duration::from_micros(5);
/// Output is gathered for this long, so that it does not travel byte by byte.
const GATHERING: Duration = Duration::from_millis(10);
/// How long a rack that stops waits for BMCs to free their ports.
const STOPPING: Duration = Duration::from_secs(3);

pub(crate) struct Consoles {
    ledger: Arc<Ledger>,
    controller: Arc<Controller>,
    logs: Arc<Logs>,
    by_node: Mutex<HashMap<Id, Console>>,
    stopping: AtomicBool,
}

impl Consoles {
    pub(crate) fn new(ledger: Arc<Ledger>, controller: Arc<Controller>, logs: Arc<Logs>) -> Self {
        Self {
            ledger,
            controller,
            logs,
            by_node: Mutex::default(),
            stopping: AtomicBool::new(false),
        }
    }

    /// The settings that switching the node would use.
    fn job(&self, node: Id) -> Result<Job, rackd_power::Error> {
        let job = Job::new(&self.ledger.view(), node, Order::Status)?;
        job.check_console().map(|()| job)
    }

    fn with<T>(&self, node: Id, change: impl FnOnce(&mut Console) -> T) -> Option<T> {
        self.by_node.lock().get_mut(&node).map(change)
    }

    /// What has been recorded of a node's console, oldest first.
    pub(crate) fn lines(&self, node: Id) -> Vec<LogLine> {
        self.logs.lines(node, LogSource::Console)
    }

    /// The lines of those recordings in which `why` may find a cause. To read all would be slow.
    pub(crate) fn alarming(&self) -> HashMap<Id, Vec<LogLine>> {
        let is_alarming = |it: &Console| it.recording.as_ref().is_some_and(|it| it.alarming);
        let consoles = self.by_node.lock();
        let alarming = consoles.iter().filter(|(_, it)| is_alarming(it));
        let nodes: Vec<Id> = alarming.map(|(node, _)| *node).collect();
        drop(consoles);
        nodes.into_iter().map(|it| (it, self.lines(it))).collect()
    }

    pub(crate) fn open(
        &self,
        node: Id,
        actor: String,
        force: bool,
    ) -> Result<ConsoleSession, Error> {
        let rack = &self.ledger.rack;
        let name = self.ledger.view().nodes.get(node).map(|it| it.name.clone());
        let name = name.ok_or_else(|| Error::conflict(format!("rack {rack} has no such node")))?;
        let refusal = |why: String| Error::conflict(format!("cannot open {name}'s console: {why}"));
        let job = self.job(node).map_err(|error| refusal(error.message))?;
        if force {
            job.check_force().map_err(|error| refusal(error.message))?;
        }
        let mut consoles = self.by_node.lock();
        let full = |most: usize, place: &str| {
            refusal(format!(
                "{place} has {most} sessions, which is the limit; close one"
            ))
        };
        if consoles.values().map(Console::sessions).sum::<usize>() >= SESSIONS {
            return Err(full(SESSIONS, "its rack"));
        }
        let console = consoles.entry(node).or_default();
        if console.sessions() >= SESSIONS_AT_A_NODE {
            return Err(full(SESSIONS_AT_A_NODE, "it"));
        }
        Ok(ConsoleSession {
            session: console.open(actor, force, Instant::now()),
            node: name,
            node_id: node,
        })
    }

    pub(crate) async fn exchange(
        self: &Arc<Self>,
        node: Id,
        actor: &str,
        sent: &ConsoleExchange,
    ) -> ConsoleOutput {
        let heard = self.with(node, |console| {
            let typed = console.hear(actor, sent, Instant::now())?;
            self.hold_if_wanted(node, console);
            Some((typed, console.next.subscribe()))
        });
        let Some((typed, mut next)) = heard.flatten() else {
            return ConsoleOutput::ended(NO_SESSION);
        };
        if let Some(after) = sent.after.filter(|_| !sent.close) {
            drop(timeout(ConsoleExchange::HOLD, next.wait_for(|next| *next != after)).await);
        }
        let output = self.with(node, |console| console.answer(sent));
        let output = output.unwrap_or_else(|| ConsoleOutput::ended(NO_SESSION));
        ConsoleOutput { typed, ..output }
    }

    fn hold_if_wanted(self: &Arc<Self>, node: Id, console: &mut Console) {
        if console.is_wanted() && !std::mem::replace(&mut console.held, true) {
            tokio::spawn(self.clone().hold(node));
        }
    }

    /// Connects again and again, for as long as anybody wants the console.
    async fn hold(self: Arc<Self>, node: Id) {
        let mut pause = FIRST_PAUSE;
        let begin = |console: &mut Console| Some((console.begin()?, console.retry.clone()));
        while let Some((force, retry)) = self.with(node, begin).flatten() {
            let began = Instant::now();
            let Err(error) = self.connect(node, force).await else {
                continue;
            };
            if began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            let sooner = retry.notified();
            let wait = self.with(node, |console| {
                console.failed(&error, Instant::now());
                let wait = if console.is_watched() {
                    SHORT_PAUSE
                } else {
                    pause
                };
                console.may_pause().then_some(wait)
            });
            timeout(wait.flatten().unwrap_or_default(), sooner)
                .await
                .ok();
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// One connection, until it fails or is no longer the one that is wanted.
    async fn connect(&self, node: Id, force: bool) -> Result<(), SerialError> {
        let job = self.job(node)?;
        let mut port = self.controller.open_console(&job, force).await?;
        self.with(node, |console| console.connected(port.keys()));
        let (mut filter, mut looks) = (TerminalFilter::default(), tokio::time::interval(INTERVAL));
        loop {
            tokio::select! {
                bytes = port.read() => {
                    let Some(bytes) = bytes else {
                        return Err(port.close().await);
                    };
                    let text = filter.feed(&bytes);
                    self.with(node, |console| console.printed(text, Instant::now()));
                    sleep(GATHERING.max(BYTE_TIME * bytes.len() as u32)).await;
                }
                _ = looks.tick() => {
                    let same = self.job(node).is_ok_and(|now| now.has_device_of(&job));
                    if self.with(node, |console| console.stays(same)) != Some(true) {
                        port.close().await;
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Records the consoles of the nodes that are deploying, and ends silent sessions.
    pub(super) async fn run(self: Arc<Self>) {
        // Those that have no console, as they were when that was found.
        let mut lacking: HashMap<Id, Arc<Node>> = HashMap::new();
        loop {
            sleep(INTERVAL).await;
            let mut deploying: HashMap<Id, Arc<Node>> = {
                let view = self.ledger.view();
                let is_due = |node: &&Arc<Node>| {
                    node.state == State::Deploying && node.rack.as_ref() == Some(&view.rack)
                };
                let due = view.nodes.busy().filter(is_due);
                due.map(|node| (node.id, node.clone())).collect()
            };
            if self.stopping.load(Ordering::Relaxed) {
                deploying.clear();
            }
            lacking.retain(|id, then| deploying.get(id).is_some_and(|it| Arc::ptr_eq(it, then)));
            let mut places = RECORDINGS.saturating_sub(self.review(&mut deploying));
            for (id, node) in deploying {
                if places == 0 || lacking.contains_key(&id) {
                    continue;
                }
                match node.job().filter(|_| self.job(id).is_ok()) {
                    Some(job) => {
                        self.record(job, node);
                        places -= 1;
                    }
                    None => drop(lacking.insert(id, node)),
                }
            }
        }
    }

    /// Saves what was recorded. It takes the nodes that have a recording out of `deploying`,
    /// and counts the recordings that go on.
    fn review(&self, deploying: &mut HashMap<Id, Arc<Node>>) -> usize {
        let (now, mut lines) = (Instant::now(), Vec::new());
        let mut consoles = self.by_node.lock();
        consoles.retain(|id, console| {
            console.expire(now);
            let job = deploying.get(id).and_then(|node| node.job());
            if let Some(ended) = console.recording.take_if(|it| Some(it.job) != job) {
                lines.extend(ended.finish());
                console.retry.notify_waiters();
            }
            if let Some(recording) = &mut console.recording
                && let Some(node) = deploying.remove(id)
            {
                // Its machine may have started.
                if !Arc::ptr_eq(&node, &recording.node) {
                    console.retry.notify_waiters();
                }
                recording.node = node;
                recording.tick(now);
                lines.extend(recording.take());
            }
            console.held || console.recording.is_some() || console.sessions() > 0
        });
        let recorded = consoles.values().filter(|it| it.is_recorded()).count();
        drop(consoles);
        for (node, text) in lines {
            block_in_place(|| self.logs.append(&node, LogSource::Console, &text));
        }
        recorded
    }

    fn record(self: &Arc<Self>, job: Id, node: Arc<Node>) {
        let (id, mut consoles) = (node.id, self.by_node.lock());
        let console = consoles.entry(id).or_default();
        console.record(Recording::new(job, node, Instant::now()));
        self.hold_if_wanted(id, console);
    }

    /// Logs out everywhere. A BMC keeps the session of a program that is killed.
    pub(super) async fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.review(&mut HashMap::new());
        (self.by_node.lock().values_mut()).for_each(|it| it.end("its rack is stopping"));
        let is_held = || self.by_node.lock().values().any(|it| it.held);
        let closed = async {
            while is_held() {
                sleep(GATHERING).await;
            }
        };
        timeout(STOPPING, closed).await.ok();
    }
}
