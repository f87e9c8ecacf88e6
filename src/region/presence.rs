//! Which racks are connected, and the waits that depend on it.
//! Nothing here is truth: losing it costs only a reconnection.

mod others;

use super::{relay::Note, store::Effects};
use futures_util::future::join_all;
use parking_lot::Mutex;
use rackd_model::{Id, Name, Time};
use rackd_protocol::{
    api::{Error, PowerReport, Transfer},
    link::rack::{Answer, Heartbeat, Question},
};
use std::{collections::HashMap, sync::OnceLock, time::Duration};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};

/// A rack that takes longer to apply a change is named as away. It is longer
/// than the link takes to notice that it is dead.
const ACKNOWLEDGE: Duration = Duration::from_secs(30);
/// How long a change also waits for its files to reach a rack. Small ones make
/// it; for the rest, the client shows progress.
const FILES: Duration = Duration::from_secs(3);
/// `doctor` spends a few seconds listening for other DHCP servers.
const ANSWER: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(crate) struct Presence {
    racks: Mutex<HashMap<Name, watch::Sender<Line>>>,
    answers: Mutex<HashMap<(Name, Id), oneshot::Sender<Answer>>>,
    /// Set where there can be other processes.
    notes: OnceLock<mpsc::Sender<Note>>,
    /// Questions that were passed on to them.
    awaited: Mutex<HashMap<Id, oneshot::Sender<Result<Answer, Error>>>>,
}

/// The line to one rack.
#[derive(Default)]
pub(crate) struct Line {
    connections: usize,
    /// The other processes that it is connected to, the latest last.
    elsewhere: Vec<Id>,
    /// Whether `heard` came over one of this process's connections.
    heard_here: bool,
    /// The revision that somebody is waiting for the rack to have.
    wanted: u64,
    /// Counts the commits that concerned the rack.
    wakes: u64,
    pub heard: Option<(Time, Heartbeat)>,
    pub questions: Vec<(Id, Question)>,
}

/// Keeps a rack counted as connected.
pub(crate) struct Connection<'a>(&'a Presence, Name);

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.0.alter(&self.1, |line| line.connections -= 1);
    }
}

impl Line {
    pub(crate) fn connected(&self) -> bool {
        self.connections > 0 || !self.elsewhere.is_empty()
    }

    /// How often the rack was woken, and the revision that it should have.
    pub(crate) fn woken(&self) -> (u64, u64) {
        (self.wakes, self.wanted)
    }

    fn serves(&self, revision: u64) -> bool {
        let have = self.heartbeat().and_then(|it| it.have);
        have.is_some_and(|have| have.revision >= revision)
    }

    fn cannot_store(&self, revision: u64) -> bool {
        let unstored = self.heartbeat().and_then(|it| it.unstored);
        self.connected() && unstored.is_some_and(|it| it.revision >= revision)
    }

    pub(crate) fn transfer(&self) -> Transfer {
        self.heartbeat().map(|it| it.transfer).unwrap_or_default()
    }

    pub(crate) fn heartbeat(&self) -> Option<&Heartbeat> {
        self.heard.as_ref().map(|(_, heartbeat)| heartbeat)
    }
}

impl Presence {
    pub(crate) fn line(&self, rack: &Name) -> watch::Sender<Line> {
        self.racks.lock().entry(rack.clone()).or_default().clone()
    }

    pub(crate) fn connect(&self, rack: &Name) -> Connection<'_> {
        self.alter(rack, |line| line.connections += 1);
        Connection(self, rack.clone())
    }

    pub(crate) fn hear(&self, rack: &Name, now: Time, heartbeat: Heartbeat) {
        self.alter(rack, |line| {
            (line.heard, line.heard_here) = (Some((now, heartbeat)), true);
        });
    }

    /// Changes what this process knows first hand, and tells the others.
    fn alter(&self, rack: &Name, change: impl FnOnce(&mut Line)) {
        self.line(rack).send_modify(|line| {
            change(line);
            self.tell(line.note(rack));
        });
    }

    pub(crate) fn wake(&self, effects: &Effects) {
        for rack in &effects.racks {
            self.line(rack).send_modify(|line| {
                line.wanted = line.wanted.max(effects.revision);
                line.wakes += 1;
            });
        }
    }

    /// Waits for the racks that a change concerns, and returns those that do not
    /// serve it, and those of them that cannot store it.
    pub(crate) async fn settle(
        &self,
        effects: &Effects,
        with_files: bool,
    ) -> (Vec<Name>, Vec<Name>) {
        let revision = effects.revision;
        let away = async |rack: &Name| {
            let mut line = self.line(rack).subscribe();
            let settled = |line: &Line| {
                !line.connected() || line.serves(revision) || line.cannot_store(revision)
            };
            // Running out of time is one of the answers: the line is read again below.
            drop(timeout(ACKNOWLEDGE, line.wait_for(settled)).await);
            if with_files {
                let fetched = |line: &Line| !line.connected() || line.transfer().files == 0;
                drop(timeout(FILES, line.wait_for(fetched)).await);
            }
            let line = line.borrow();
            (!line.connected() || !line.serves(revision)).then(|| rack.clone())
        };
        let away = join_all(effects.racks.iter().map(away)).await;
        let away: Vec<Name> = away.into_iter().flatten().collect();
        let is_full = |rack: &&Name| self.line(rack).borrow().cannot_store(revision);
        let full = away.iter().filter(is_full).cloned().collect();
        (away, full)
    }

    pub(crate) async fn ask(&self, rack: &Name, question: Question) -> Result<Answer, Error> {
        let holder = self.line(rack).borrow().holder();
        match holder {
            Some(process) => self.ask_through(process, rack, question).await,
            None => self.ask_here(rack, question).await,
        }
    }

    pub(crate) async fn ask_here(&self, rack: &Name, question: Question) -> Result<Answer, Error> {
        let (line, id, limit) = (self.line(rack), Id::random(), time_limit(&question));
        if line.borrow().connections == 0 {
            return Err(away(rack));
        }
        let (sender, receiver) = oneshot::channel();
        {
            // Those who asked and went away left their entries behind.
            let mut answers = self.answers.lock();
            answers.retain(|_, waiting| !waiting.is_closed());
            line.send_modify(|line| {
                line.questions
                    .retain(|(id, _)| answers.contains_key(&(rack.clone(), *id)));
                line.questions.push((id, question));
            });
            answers.insert((rack.clone(), id), sender);
        }
        let mut line = line.subscribe();
        let answer = tokio::select! {
            answer = timeout(limit, receiver) => answer.ok().and_then(Result::ok),
            _ = line.wait_for(|line| line.connections == 0) => None,
        };
        match answer.ok_or_else(|| away(rack))? {
            Answer::Refused(reason) => Err(Error::unavailable(format!(
                "rack {rack} did not answer: {reason}"
            ))),
            answer => Ok(answer),
        }
    }

    pub(crate) fn answer(&self, rack: &Name, id: Id, answer: Answer) {
        if let Some(waiting) = self.answers.lock().remove(&(rack.clone(), id)) {
            // Whoever asked may have gone.
            drop(waiting.send(answer));
        }
    }
}

fn away(rack: &Name) -> Error {
    Error::unavailable(format!(
        "rack {rack} is away; run the same command on that rack's own socket, where it works without the region"
    ))
}

fn time_limit(question: &Question) -> Duration {
    match question {
        Question::Power { .. } => PowerReport::WITHIN,
        _ => ANSWER,
    }
}
