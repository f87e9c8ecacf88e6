//! Moves one webhook's place on: reads it, delivers what follows, and stores it.
//! The place is not remembered in between, since the database may go back in time.

use super::{
    Attempt, Edition, Failure, Place, RECORD, Setting, Tx, events_after, message::Message,
    new_settings, places, post::Receiver, tables,
};
use crate::Region;
use rackd_model::{Name, Time};
use rackd_protocol::api::{Error, Event};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{task::block_in_place, time::sleep};

/// Events read at once.
const BATCH: usize = 1000;
/// The place is stored this often, so a crash repeats no more than this took to send.
const ROUND: Duration = Duration::from_secs(1);
/// The pause after a failure doubles between these.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// The most that `Retry-After` is granted.
const LONGEST_ASKED: Duration = Duration::from_secs(3600);
/// Before the database is tried again.
pub(super) const RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Dispatcher {
    region: Arc<Region>,
    name: Name,
    /// The edition of the site that `known` is from.
    seen: Option<Edition>,
    known: Option<Known>,
    /// In a row.
    failures: u32,
    /// The last event that was offered while an earlier one stood rejected.
    offered: u64,
    /// Such an event that the receiver took. So it works, and an earlier event that it
    /// still rejects is given up. One that rejects everything thus loses nothing.
    taken: u64,
}

struct Known {
    setting: Setting,
    /// The error is why nothing can be sent.
    receiver: anyhow::Result<Receiver>,
}

/// What the next round waits for.
pub(super) enum Wait {
    Nothing,
    Events,
    Pause(Duration),
    EventsOrPause(Duration),
    Operator,
}

impl Dispatcher {
    pub(super) fn new(region: Arc<Region>, name: Name) -> Self {
        Self {
            region,
            name,
            seen: None,
            known: None,
            failures: 0,
            offered: 0,
            taken: 0,
        }
    }

    /// The setting is read with the events, so none is sent by an outdated one.
    async fn read(&mut self) -> Result<(Place, Vec<Event>), Error> {
        let (name, mut seen) = (self.name.clone(), self.seen);
        let read = move |tx: &Tx<'_>| {
            let setting = new_settings(tx, &mut seen)?.and_then(|mut all| all.remove(&name));
            let place = places(tx)?.remove(&name).ok_or_else(removed)?;
            Ok((seen, setting, events_after(tx, place.done, BATCH)?, place))
        };
        let (seen, setting, events, place) = self.region.read(read).await?;
        if std::mem::replace(&mut self.seen, seen) != seen {
            (self.offered, self.taken) = (0, 0);
        }
        let known = self.known.as_ref().map(|it| &it.setting);
        if let Some(setting) = setting.filter(|it| Some(it) != known) {
            let receiver = block_in_place(|| Receiver::new(&setting));
            (self.known, self.failures) = (Some(Known { setting, receiver }), 0);
        }
        Ok((place, events))
    }

    pub(super) async fn round(&mut self) -> Result<Wait, Error> {
        let (before, events) = self.read().await?;
        let mut place = before.clone();
        let attempt = self.deliver(&events, &mut place).await?;
        let more = events.len() == BATCH || events.iter().any(|it| it.id > place.done);
        if place.done != before.done {
            self.failures = 0;
        }
        let (error, wait) = match attempt {
            Attempt::Delivered if more => (None, Wait::Nothing),
            Attempt::Delivered => (None, Wait::Events),
            Attempt::Stopped(error) => (Some(error), Wait::Operator),
            Attempt::Rejected(error) => {
                let pause = pause(self.failures, Duration::ZERO);
                self.failures = self.failures.saturating_add(1);
                (Some(error), self.offer_later(place.done, pause).await?)
            }
            Attempt::Failed { error, asked } => {
                let pause = pause(self.failures, asked);
                self.failures = self.failures.saturating_add(1);
                (Some(error), Wait::Pause(pause))
            }
        };
        let now = Time::now();
        let earlier = place.failure.take();
        place.failure = error.map(|error| Failure {
            since: earlier.map_or(now, |it| it.since),
            error,
            retry: match wait {
                Wait::Pause(pause) | Wait::EventsOrPause(pause) => Some(now + pause),
                Wait::Nothing | Wait::Events => Some(now),
                Wait::Operator => None,
            },
        });
        if place != before {
            self.log(&before, &place);
            let passed = events.iter().find(|event| event.id == place.done);
            let passed = passed.map(|event| event.time);
            self.store(before.done, place, passed).await;
        }
        Ok(wait)
    }

    /// Returns the attempt that failed, if one did.
    async fn deliver(&self, events: &[Event], place: &mut Place) -> Result<Attempt, Error> {
        let known = self.known.as_ref().ok_or_else(removed)?;
        let (hook, receiver) = match &known.receiver {
            Ok(receiver) => (&known.setting.hook, receiver),
            Err(reason) => return Ok(Attempt::Stopped(reason.to_string())),
        };
        let started = Instant::now();
        for event in events.iter().take_while(|_| started.elapsed() < ROUND) {
            let lost = event.id - 1 - place.done;
            let wanted = hook.wants(&event.kind, event.from != event.to);
            let loss = (lost > 0).then(|| Message::of_loss(place.done, event));
            let own = (wanted && event.id != self.taken).then(|| Message::of(event));
            for (message, done, lost) in [(loss, event.id - 1, lost), (own, event.id, 0)] {
                if let Some(message) = message {
                    match self.post(receiver, message).await {
                        Attempt::Delivered => place.delivered = Some(Time::now()),
                        Attempt::Rejected(error) if event.id <= self.taken => {
                            let (name, id) = (&self.name, event.id);
                            tracing::warn!("webhook {name} does not get event {id}: {error}");
                            place.lost += u64::from(done == id);
                        }
                        failed => return Ok(failed),
                    }
                    place.failure = None;
                }
                (place.done, place.lost) = (done, place.lost + lost);
            }
        }
        Ok(Attempt::Delivered)
    }

    /// Offers what follows a rejected message, each event once.
    async fn offer_later(&mut self, done: u64, pause: Duration) -> Result<Wait, Error> {
        let after = self.offered.max(done + 1);
        let events = self.region.read(move |tx| events_after(tx, after, BATCH));
        let (events, started) = (events.await?, Instant::now());
        let known = self.known.as_ref().ok_or_else(removed)?;
        let receiver = known.receiver.as_ref().map_err(Error::internal)?;
        for event in &events {
            if started.elapsed() > ROUND {
                return Ok(Wait::Nothing);
            }
            if (known.setting.hook).wants(&event.kind, event.from != event.to) {
                match self.post(receiver, Message::of(event)).await {
                    Attempt::Rejected(_) => {}
                    Attempt::Delivered => {
                        (self.offered, self.taken) = (event.id, event.id);
                        return Ok(Wait::Nothing);
                    }
                    Attempt::Failed { asked, .. } => {
                        return Ok(Wait::Pause(pause.max(asked.min(LONGEST_ASKED))));
                    }
                    Attempt::Stopped(_) => return Ok(Wait::Pause(pause)),
                }
            }
            self.offered = event.id;
        }
        Ok(match events.len() {
            BATCH => Wait::Nothing,
            _ => Wait::EventsOrPause(pause),
        })
    }

    async fn post(&self, receiver: &Receiver, message: Message) -> Attempt {
        let attempt = receiver.post(&message).await;
        self.region.attempts.count(&attempt);
        attempt
    }

    fn log(&self, before: &Place, after: &Place) {
        let name = &self.name;
        if after.lost > before.lost {
            let lost = after.lost - before.lost;
            tracing::warn!("webhook {name} lost {lost} events");
        }
        match [before, after].map(|place| place.failure.as_ref().map(|it| &it.error)) {
            [old, Some(new)] if old != Some(new) => tracing::warn!("webhook {name}: {new}"),
            [Some(_), None] => tracing::info!("webhook {name} has stopped failing"),
            _ => {}
        }
    }

    /// It insists, or a full disk would have the same events sent for ever. The
    /// place is dropped if it has moved `from` where it was, or if the event that
    /// it `passed` last, known by its time, has been undone.
    async fn store(&self, from: u64, place: Place, passed: Option<Time>) {
        loop {
            let (name, place) = (self.name.clone(), place.clone());
            let store = move |tx: &mut Tx<'_>| {
                let mut places = places(tx)?;
                let undone = match passed {
                    Some(time) => (events_after(tx, place.done - 1, 1)?.pop())
                        .is_none_or(|event| event.id == place.done && event.time != time),
                    None => place.done > tx.last_event(),
                };
                match places.get_mut(&name) {
                    Some(stored) if stored.done == from && !undone => *stored = place,
                    _ => return Ok(()),
                }
                Ok(tx.put(tables::WEBHOOKS, RECORD, &places)?)
            };
            match self.region.write("region".to_owned(), store).await {
                Ok(_) => return,
                Err(error) => tracing::debug!("webhook {}: {error}", self.name),
            }
            sleep(RETRY).await;
        }
    }
}

fn removed() -> Error {
    Error::not_found("it has been removed")
}

/// A quarter of it is left to chance, so that senders do not fall into step.
fn pause(failures: u32, asked: Duration) -> Duration {
    let doubled = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(failures));
    let own = doubled.min(LONGEST_PAUSE);
    (own.mul_f64(rand::random_range(0.75..=1.0))).max(asked.min(LONGEST_ASKED))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_to_its_limit_and_a_receiver_may_lengthen_it() {
        for (failures, asked, least, most) in [
            (0, 0, 0.75, 1.0),
            (3, 2, 6.0, 8.0),
            (u32::MAX, 0, 225.0, 300.0),
            (0, 90, 90.0, 90.0),
            (0, u64::MAX, 3600.0, 3600.0),
        ] {
            let pause = pause(failures, Duration::from_secs(asked)).as_secs_f64();
            assert!((least..=most).contains(&pause), "{failures}: {pause}");
        }
    }
}
