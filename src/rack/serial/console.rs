//! One node's console: who is at it, its recent output, and how its connection stands.

use super::{filter::Filtered, recording::Recording, screen::Screen};
use itertools::Itertools;
use rackd_model::Id;
use rackd_power::{SerialError, SerialFault};
use rackd_protocol::api::{ConsoleExchange, ConsoleOutput, ConsoleState};
use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::sync::{Notify, mpsc, watch};

/// For a newcomer, and for a reader that falls behind: ten seconds of a real port.
const BACKLOG_BYTES: usize = 128 << 10;
/// What a piece of the backlog costs beside its text.
const PIECE_BYTES: usize = 32;
/// A BMC keeps a session whose connection broke for about a minute.
const OWN_SESSION: Duration = Duration::from_secs(90);
pub(super) const NO_SESSION: &str = "the rack has no such session: it was closed, \
    or not heard for a minute, or the rack has restarted";

#[derive(PartialEq, Eq)]
enum Phase {
    /// It has had no exchange. Nothing is done for it yet, so that it is audited first.
    Opened,
    /// Any failure ends it.
    Joined,
    /// It has been connected, or found its VM off, so it waits out a failure that may pass.
    Served,
    Ended(String),
}

struct Session {
    actor: String,
    force: bool,
    phase: Phase,
    heard: Instant,
    sequence: Option<u64>,
    /// With the number of the first change that it has not drawn.
    screen: Option<(Screen, u64)>,
}

impl Session {
    fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Joined | Phase::Served)
    }
}

pub(super) struct Console {
    pub recording: Option<Recording>,
    /// Whether a task looks after its connection.
    pub held: bool,
    /// Cuts that task's pause short.
    pub retry: Arc<Notify>,
    /// The number that the next change gets, be it output, a state or a person.
    pub next: watch::Sender<u64>,
    sessions: HashMap<Id, Session>,
    backlog: VecDeque<(u64, String)>,
    backlog_bytes: usize,
    /// The number of the last piece that has left the backlog.
    dropped: u64,
    /// Set while it is connected.
    keys: Option<mpsc::Sender<String>>,
    /// Why it is not, after a failure.
    trouble: Option<String>,
    /// The next connection is to end anybody else's.
    force: bool,
    /// When its last connection broke.
    broke: Option<Instant>,
}

impl Default for Console {
    fn default() -> Self {
        Self {
            recording: None,
            held: false,
            retry: Arc::default(),
            next: watch::Sender::new(1),
            sessions: HashMap::new(),
            backlog: VecDeque::new(),
            backlog_bytes: 0,
            dropped: 0,
            keys: None,
            trouble: None,
            force: false,
            broke: None,
        }
    }
}

impl Console {
    pub(super) fn sessions(&self) -> usize {
        self.sessions.len()
    }

    pub(super) fn is_watched(&self) -> bool {
        self.sessions.values().any(Session::is_live)
    }

    pub(super) fn is_recorded(&self) -> bool {
        self.recording.as_ref().is_some_and(|it| !it.over)
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.is_recorded() || self.is_watched()
    }

    /// Whether a pause before the next try makes sense.
    pub(super) fn may_pause(&self) -> bool {
        self.is_wanted() && !self.force
    }

    fn changed(&self) {
        self.next.send_modify(|next| *next += 1);
    }

    pub(super) fn open(&mut self, actor: String, force: bool, now: Instant) -> Id {
        // What an earlier visit saw is not for this one.
        if !self.is_wanted() {
            (self.backlog, self.backlog_bytes) = (VecDeque::new(), 0);
        }
        let session = Session {
            actor,
            force,
            phase: Phase::Opened,
            heard: now,
            sequence: None,
            screen: None,
        };
        let id = Id::random();
        self.sessions.insert(id, session);
        id
    }

    /// The first half of an exchange. Says whether its input was passed on, or is `None`
    /// if the actor has no such session.
    pub(super) fn hear(
        &mut self,
        actor: &str,
        sent: &ConsoleExchange,
        now: Instant,
    ) -> Option<bool> {
        let session = self.sessions.get_mut(&sent.session);
        let session = session.filter(|it| it.actor == actor)?;
        session.heard = now;
        let joins = session.phase == Phase::Opened && !sent.close;
        if joins {
            // The rack's own working connection is in nobody's way.
            if session.force && self.keys.is_none() {
                (self.force, self.keys) = (true, None);
            }
            session.phase = match self.keys {
                Some(_) => Phase::Served,
                None => Phase::Joined,
            };
        }
        let repeated = sent.sequence.is_some() && sent.sequence <= session.sequence;
        let keys = self.keys.as_ref().filter(|_| session.is_live());
        let typed = !sent.input.is_empty()
            && (repeated || keys.is_some_and(|keys| keys.try_send(sent.input.clone()).is_ok()));
        if typed {
            session.sequence = session.sequence.max(sent.sequence);
        }
        if sent.close {
            self.sessions.remove(&sent.session);
            self.changed();
        } else if joins {
            self.trouble = None;
            self.retry.notify_waiters();
            self.changed();
        }
        Some(typed)
    }

    /// The second half, after any wait.
    pub(super) fn answer(&mut self, sent: &ConsoleExchange) -> ConsoleOutput {
        let others = (self.sessions.iter()).filter(|(id, it)| **id != sent.session && it.is_live());
        let others = others.map(|(_, it)| it.actor.clone()).sorted().collect();
        let (next, recorded) = (*self.next.borrow(), self.is_recorded());
        let Some(session) = self.sessions.get_mut(&sent.session) else {
            return ConsoleOutput::ended(NO_SESSION);
        };
        let (state, message) = match (&session.phase, &self.keys, &self.trouble) {
            (Phase::Ended(reason), ..) => (ConsoleState::Ended, reason.clone()),
            (_, Some(_), _) => (ConsoleState::Connected, String::new()),
            (_, None, Some(trouble)) => (ConsoleState::Waiting, trouble.clone()),
            (_, None, None) => (ConsoleState::Connecting, String::new()),
        };
        let since = |first: u64| -> String {
            let pieces = self.backlog.iter().filter(|(number, _)| *number >= first);
            pieces.map(|(_, text)| text.as_str()).collect()
        };
        let mut output = ConsoleOutput {
            state,
            next,
            others,
            recorded,
            ..ConsoleOutput::ended(message)
        };
        match sent.after {
            Some(after) if after != next && sent.screen => {
                let (screen, drawn) = session.screen.get_or_insert_with(|| (Screen::new(), 0));
                output.screen = Some(screen.draw(&since(std::mem::replace(drawn, next))));
            }
            Some(after) => {
                output.text = since(after);
                output.skipped = (1..=self.dropped).contains(&after);
            }
            None => {}
        }
        output
    }

    /// Forgets the sessions that have gone silent.
    pub(super) fn expire(&mut self, now: Instant) {
        let before = self.sessions.len();
        (self.sessions).retain(|_, it| now.duration_since(it.heard) < ConsoleExchange::IDLE);
        if self.sessions.len() != before {
            self.changed();
        }
    }

    /// Whether to connect, and if so whether by force. If not, its task must end.
    pub(super) fn begin(&mut self) -> Option<bool> {
        self.held = self.is_wanted();
        let force = std::mem::take(&mut self.force) && self.is_watched();
        self.held.then_some(force)
    }

    /// It shares a connection that is open already.
    pub(super) fn record(&mut self, mut recording: Recording) {
        if self.keys.is_some() {
            recording.connected();
        }
        self.recording = Some(recording);
        self.changed();
    }

    pub(super) fn connected(&mut self, keys: mpsc::Sender<String>) {
        // Somebody who came meanwhile needs no force after all.
        (self.keys, self.trouble, self.force) = (Some(keys), None, false);
        for session in self.sessions.values_mut().filter(|it| it.is_live()) {
            session.phase = Phase::Served;
        }
        self.recording.iter_mut().for_each(Recording::connected);
        self.changed();
    }

    /// Whether to stay connected, to a device that is `still_its_own` or not.
    pub(super) fn stays(&mut self, still_its_own: bool) -> bool {
        let stays = still_its_own && self.is_wanted() && !self.force;
        if !stays {
            self.keys = None;
            self.changed();
        }
        stays
    }

    pub(super) fn printed(&mut self, text: Filtered, now: Instant) {
        if let Some(recording) = &mut self.recording {
            recording.add(&text.plain, now);
        }
        if text.drawn.is_empty() {
            return;
        }
        self.backlog_bytes += text.drawn.len() + PIECE_BYTES;
        self.backlog.push_back((*self.next.borrow(), text.drawn));
        while self.backlog_bytes > BACKLOG_BYTES
            && let Some((number, text)) = self.backlog.pop_front()
        {
            self.backlog_bytes -= text.len() + PIECE_BYTES;
            self.dropped = number;
        }
        self.changed();
    }

    pub(super) fn failed(&mut self, error: &SerialError, now: Instant) {
        if self.keys.take().is_some() {
            self.broke = Some(now);
        }
        let is_own = self
            .broke
            .is_some_and(|it| now.duration_since(it) < OWN_SESSION);
        // Somebody has asked for force since this try began.
        if self.force {
            return;
        }
        for session in self.sessions.values_mut().filter(|it| it.is_live()) {
            session.phase = match (error.fault, &session.phase) {
                (SerialFault::Off, _) | (SerialFault::Passing, Phase::Served) => Phase::Served,
                (SerialFault::Busy, Phase::Served) if is_own => Phase::Served,
                _ => Phase::Ended(error.message.clone()),
            };
        }
        // An operator's tries come far more often, and must not use up the recording's.
        let counts = !self.is_watched() || error.fault != SerialFault::Passing;
        if let Some(recording) = self.recording.as_mut().filter(|_| counts) {
            recording.failed(error);
        }
        self.trouble = Some(error.message.clone());
        self.changed();
    }

    /// Ends every session.
    pub(super) fn end(&mut self, reason: &str) {
        for session in self.sessions.values_mut() {
            session.phase = Phase::Ended(reason.to_owned());
        }
        self.retry.notify_waiters();
        self.changed();
    }
}

#[cfg(test)]
mod tests {
    use super::{super::TerminalFilter, *};

    #[test]
    fn input_is_typed_once_output_is_bounded_and_a_silent_session_ends() {
        let (mut console, now) = (Console::default(), Instant::now());
        let sent = ConsoleExchange {
            input: "ls\r".to_owned(),
            sequence: Some(1),
            after: Some(1),
            ..ConsoleExchange::new(console.open("ann".to_owned(), false, now))
        };
        assert_eq!(console.begin(), None);
        assert_eq!(console.hear("bob", &sent, now), None);
        assert_eq!(console.hear("ann", &sent, now), Some(false));
        assert_eq!(console.begin(), Some(false));
        let (keys, mut typed) = mpsc::channel(8);
        console.connected(keys);
        for _ in 0..2 {
            assert_eq!(console.hear("ann", &sent, now), Some(true));
        }
        assert_eq!(typed.try_recv().unwrap(), "ls\r");
        assert!(typed.try_recv().is_err());

        for _ in 0..200 {
            console.printed(TerminalFilter::default().feed(&[b'x'; 1000]), now);
        }
        let output = console.answer(&sent);
        assert!(output.skipped && (100_000..=BACKLOG_BYTES).contains(&output.text.len()));
        console.expire(now + ConsoleExchange::IDLE);
        assert!(!console.stays(true));
        assert_eq!(console.answer(&sent).state, ConsoleState::Ended);
    }
}
