//! The racks that are connected to other processes of the region.

use super::{ANSWER, Line, Presence, away, time_limit};
use crate::relay::Note;
use rackd_model::{Id, Name, Time};
use rackd_protocol::{
    api::Error,
    link::rack::{Answer, Heartbeat, Question},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};

impl Line {
    /// The other process to ask, unless this one is the better way to the rack.
    pub(super) fn holder(&self) -> Option<Id> {
        let here = self.connections > 0 && self.heard_here;
        self.elsewhere.last().copied().filter(|_| !here)
    }

    pub(super) fn note(&self, rack: &Name) -> Note {
        Note::Line {
            rack: rack.clone(),
            connected: self.connections > 0,
            heard: self.heard.clone().filter(|_| self.heard_here),
        }
    }
}

impl Presence {
    /// From now on, the other processes are told through `notes`.
    pub(crate) fn share(&self, notes: mpsc::Sender<Note>) {
        self.notes.get_or_init(|| notes);
    }

    pub(crate) fn tell(&self, note: Note) {
        // The queue fills only while the database is away, and then all is told anew.
        if let Some(notes) = self.notes.get() {
            drop(notes.try_send(note));
        }
    }

    fn lines(&self) -> Vec<(Name, watch::Sender<Line>)> {
        self.racks.lock().clone().into_iter().collect()
    }

    pub(crate) fn tell_lines(&self) {
        for (rack, line) in self.lines() {
            let line = line.borrow();
            if line.connections > 0 {
                self.tell(line.note(&rack));
            }
        }
    }

    /// Makes every poll look again, since a change may have gone unheard.
    pub(crate) fn wake_all(&self) {
        for (_, line) in self.lines() {
            line.send_modify(|line| line.wakes += 1);
        }
    }

    pub(crate) fn held_by(
        &self,
        process: Id,
        rack: &Name,
        holds: bool,
        heard: Option<(Time, Heartbeat)>,
    ) {
        self.line(rack).send_modify(|line| {
            line.elsewhere.retain(|other| *other != process);
            if holds {
                line.elsewhere.push(process);
                if heard.is_some() {
                    (line.heard, line.heard_here) = (heard, false);
                }
            }
        });
    }

    pub(crate) fn forget(&self, process: Id) {
        for (rack, _) in self.lines() {
            self.held_by(process, &rack, false, None);
        }
    }

    /// A question goes to one process only, since an order must not be given twice.
    pub(super) async fn ask_through(
        &self,
        process: Id,
        rack: &Name,
        question: Question,
    ) -> Result<Answer, Error> {
        let (id, limit) = (Id::random(), time_limit(&question) + ANSWER);
        let (sender, receiver) = oneshot::channel();
        {
            let mut waiting = self.awaited.lock();
            waiting.retain(|_, asker| !asker.is_closed());
            waiting.insert(id, sender);
        }
        self.tell(Note::Ask {
            process,
            id,
            rack: rack.clone(),
            question,
        });
        let mut line = self.line(rack).subscribe();
        let answer = tokio::select! {
            biased;
            answer = timeout(limit, receiver) => answer.ok().and_then(Result::ok),
            _ = line.wait_for(|line| !line.elsewhere.contains(&process)) => None,
        };
        answer.unwrap_or_else(|| Err(away(rack)))
    }

    pub(crate) fn relayed(&self, id: Id, answer: Result<Answer, Error>) {
        if let Some(asker) = self.awaited.lock().remove(&id) {
            // Whoever asked may have gone.
            drop(asker.send(answer));
        }
    }
}
