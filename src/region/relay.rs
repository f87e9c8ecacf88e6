//! Makes several processes look like one region: each tells the others which
//! racks it holds, and passes questions on to them. Nothing here is truth, and
//! whatever is missed is made up for when the listener starts again.

use super::{
    Region,
    store::{Message, Rank, Store},
};
use rackd_model::{Digest, Id, Name, Time};
use rackd_protocol::{
    api::Error,
    link::rack::{Answer, Heartbeat, Question},
};
use serde::{Deserialize, Serialize};
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep, timeout},
};

const BEAT: Duration = Duration::from_secs(2);
/// A process that misses this many beats has died, and its racks are away.
const SILENCE: Duration = BEAT.saturating_mul(4);
const RETRY: Duration = Duration::from_millis(500);
/// For the others to say which racks they hold, before this process serves.
const INTRODUCTION: Duration = Duration::from_millis(300);
/// Unsent notes: a few for each rack of the largest estate.
const UNSENT: usize = 16_384;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Note {
    /// Asks for every line.
    Hello,
    Alive,
    Line {
        rack: Name,
        connected: bool,
        heard: Option<(Time, Heartbeat)>,
    },
    Ask {
        process: Id,
        id: Id,
        rack: Name,
        question: Question,
    },
    Answer(Id, Box<Result<Answer, Error>>),
    File(Digest),
    /// A change of this rank is waiting for its turn.
    MakeWay(Rank),
}

impl Region {
    /// Meets the other processes, if there can be any. What it returns keeps in
    /// touch with them, and never ends.
    pub async fn relay(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let mut tasks = tokio::task::JoinSet::new();
        if self.store.is_shared() {
            let (notes, unsent) = mpsc::channel(UNSENT);
            let listening = Arc::new(Notify::new());
            self.presence.share(notes);
            tasks.spawn(self.clone().keep_telling(unsent));
            tasks.spawn(self.clone().keep_hearing(listening.clone()));
            // A database that has gone away must not keep the process from starting.
            if self.store.is_usable() {
                drop(timeout(SILENCE, listening.notified()).await);
                sleep(INTRODUCTION).await;
            }
        }
        async move {
            if tasks.join_next().await.is_none() {
                std::future::pending().await
            }
        }
    }

    async fn keep_telling(self: Arc<Self>, mut unsent: mpsc::Receiver<Note>) {
        let mut beat = tokio::time::interval(BEAT);
        beat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let mut notes = Vec::new();
            tokio::select! {
                _ = unsent.recv_many(&mut notes, 256) => {}
                _ = beat.tick() => notes.push(Note::Alive),
            }
            let beats = matches!(notes[..], [Note::Alive]);
            let tell = move |store: &Store| {
                store.tell(notes)?;
                if beats { store.end_frozen() } else { Ok(()) }
            };
            if let Err(error) = self.with_store(tell).await {
                tracing::debug!("cannot tell the other processes: {error}");
            }
        }
    }

    async fn keep_hearing(self: Arc<Self>, listening: Arc<Notify>) {
        let mut failure = None;
        loop {
            let mut others = HashMap::new();
            let Err(error) = self.hear(&mut others, &listening, &mut failure).await;
            others.keys().for_each(|gone| self.presence.forget(*gone));
            if failure.as_ref() != Some(&error.message) {
                tracing::warn!("{error}; trying again");
                failure = Some(error.message);
            }
            sleep(RETRY).await;
        }
    }

    /// `others` has the time at which each process was last heard.
    async fn hear(
        self: &Arc<Self>,
        others: &mut HashMap<Id, Instant>,
        listening: &Notify,
        failure: &mut Option<String>,
    ) -> Result<std::convert::Infallible, Error> {
        let mut listener = self.with_store(|store| store.listen()).await?;
        if failure.take().is_some() {
            tracing::info!("the database is back");
        }
        self.presence.tell(Note::Hello);
        self.presence.tell_lines();
        self.presence.wake_all();
        self.events.send_replace(());
        listening.notify_one();
        loop {
            // This process's own beats come back too, so there is never a long silence.
            let payload = timeout(SILENCE, listener.payloads.recv()).await;
            let payload = payload.ok().flatten().ok_or_else(|| {
                Error::unavailable("the connection to the region's database broke")
            })?;
            let message = self.with_store(|store| store.message(payload)).await?;
            if let Some((from, message)) = message.filter(|(from, _)| *from != self.store.process) {
                if others.insert(from, Instant::now()).is_none() {
                    self.presence.tell(Note::Hello);
                }
                self.heed(from, message);
            }
            others
                .extract_if(|_, heard| heard.elapsed() > SILENCE)
                .for_each(|(gone, _)| self.presence.forget(gone));
        }
    }

    fn heed(self: &Arc<Self>, from: Id, message: Message<Note>) {
        let region = self.clone();
        match message {
            Message::Committed(effects) => self.spread(&effects),
            Message::Told(Note::Hello) => self.presence.tell_lines(),
            Message::Told(Note::Line {
                rack,
                connected,
                heard,
            }) => self.presence.held_by(from, &rack, connected, heard),
            Message::Told(Note::Ask {
                process,
                id,
                rack,
                question,
            }) if process == self.store.process => drop(tokio::spawn(async move {
                let answer = region.presence.ask_here(&rack, question).await;
                region.presence.tell(Note::Answer(id, Box::new(answer)));
            })),
            Message::Told(Note::Answer(id, answer)) => self.presence.relayed(id, *answer),
            Message::Told(Note::File(sha256)) => drop(tokio::spawn(async move {
                if let Err(error) = region.hold(sha256).await {
                    tracing::warn!("cannot copy {sha256} from the database: {error}");
                }
            })),
            Message::Told(Note::MakeWay(rank)) => {
                drop(tokio::task::spawn_blocking(move || {
                    region.store.make_way(rank)
                }));
            }
            Message::Told(Note::Alive | Note::Ask { .. }) => {}
        }
    }
}
