//! The network between the racks and the region, and the loops at a rack's end.
//!
//! As on the real link, a rack has one poll and one batch of facts out at a
//! time, and takes only the answers to those. But a request may be lost, or
//! arrive twice, or long after the rack has hung up and sent others.

use super::{
    checks::{Check, Checked},
    hooks,
    world::World,
};
use rackd_model::{Fact, Id, Time};
use rackd_protocol::link::rack::{Facts, Poll, Position, Update};
use rand::RngExt;

#[derive(Default)]
pub struct Connection {
    polling: Option<Id>,
    sending: Option<Id>,
    sent: u64,
    /// The position that the region has been told the nodes of.
    told: Option<Position>,
}

#[derive(Clone)]
pub struct Message {
    pub rack: usize,
    request: Id,
    body: Body,
}

#[derive(Clone)]
enum Body {
    Poll(Poll),
    News(Option<Box<Update>>),
    Facts(Id, Vec<(u64, Fact)>),
    Taken(u64),
}

impl Message {
    pub fn is_answer(&self) -> bool {
        matches!(self.body, Body::News(_) | Body::Taken(_))
    }
}

impl World {
    pub fn hang_up(&mut self, rack: usize) {
        self.racks[rack].connection = Connection::default();
    }

    pub async fn run_link(&mut self, rack: usize) -> Checked {
        if self.racks[rack].cut || self.region.is_none() || self.one_in(8) {
            self.say(format!("dc{rack} hangs up"));
            self.hang_up(rack);
        }
        if self.one_in(2) {
            self.flush(rack).await;
        }
        if self.paired && self.one_in(2) {
            self.meet(rack).await;
        }
        for _ in 0..self.rng.random_range(1..8) {
            self.ask(rack).await;
            self.deliver_one(rack).await?;
        }
        Ok(())
    }

    pub async fn meet(&mut self, rack: usize) {
        let end = &self.racks[rack];
        if let (Some(process), Some(region), false) = (&end.process, &self.region, end.cut) {
            process.meet(|card| region.meet(&end.name, card)).await;
            self.say(format!("dc{rack} is introduced"));
        }
    }

    /// Each rack of a pair asks the other for its leases.
    pub async fn run_peers(&mut self) {
        for (asker, teller) in [(0, 1), (1, 0)] {
            let reached = !self.peers_cut && !self.one_in(10);
            let (name, other) = (&self.racks[teller].name, &self.racks[teller].process);
            if let Some(process) = &self.racks[asker].process {
                let heard = process.copy(name, other.as_ref().filter(|_| reached)).await;
                // As a heartbeat would.
                let have = process
                    .poll()
                    .have
                    .filter(|_| heard && !self.racks[asker].cut);
                if let (Some(region), Some(have)) = (&self.region, have) {
                    region.acknowledge(&self.racks[asker].name, have);
                }
                self.say(format!("dc{asker} hears dc{teller}: {heard}"));
                self.count(if heard {
                    "peer exchanges"
                } else {
                    "peer silences"
                });
            }
        }
    }

    /// One round on a sound link. It tells whether anything was new.
    pub async fn exchange(&mut self, rack: usize) -> Checked<bool> {
        self.flush(rack).await;
        self.ask(rack).await;
        let mut moved = false;
        while let Some(place) = self.network.iter().position(|it| it.rack == rack) {
            let message = self.network.remove(place);
            moved |= matches!(message.body, Body::Facts(..) | Body::News(Some(_)));
            self.deliver(message).await?;
        }
        Ok(moved)
    }

    async fn ask(&mut self, rack: usize) {
        let end = &mut self.racks[rack];
        let Some(process) = end.process.as_ref().filter(|_| !end.cut) else {
            return;
        };
        let mut send = |out: &mut Option<Id>, body| {
            let request = *out.insert(Id::random());
            self.network.push(Message {
                rack,
                request,
                body,
            });
        };
        if end.connection.polling.is_none() {
            send(&mut end.connection.polling, Body::Poll(process.poll()));
        }
        if end.connection.sending.is_none() {
            let mut batch = process.batch(end.connection.sent).await;
            // A batch may end anywhere, as a long outbox's do.
            batch.facts.truncate(self.rng.random_range(1..24));
            if !batch.facts.is_empty() {
                let body = Body::Facts(batch.incarnation, batch.facts);
                send(&mut end.connection.sending, body);
            }
        }
    }

    pub async fn deliver_one(&mut self, rack: usize) -> Checked {
        let places = (0..self.network.len()).filter(|place| self.network[*place].rack == rack);
        let places: Vec<usize> = places.collect();
        if places.is_empty() || self.racks[rack].cut {
            return Ok(());
        }
        let place = places[self.rng.random_range(0..places.len())];
        let message = self.network.remove(place);
        if self.one_in(12) {
            self.say(format!("a message is lost, so dc{rack} hangs up"));
            self.count("losses");
            self.hang_up(rack);
            return Ok(());
        }
        if self.one_in(10) {
            self.count("duplicates");
            self.network.push(message.clone());
        }
        self.deliver(message).await
    }

    async fn deliver(&mut self, message: Message) -> Checked {
        let Message {
            rack,
            request,
            body,
        } = message;
        let name = self.racks[rack].name.clone();
        let connection = &mut self.racks[rack].connection;
        let body = match (body, &self.region) {
            (Body::Poll(poll), Some(region)) => Body::News(region.poll(&name, poll).map(Box::new)),
            (Body::Facts(incarnation, facts), Some(region)) => {
                let (count, last) = (facts.len(), facts[facts.len() - 1].0);
                if let Err(error) = region.receive(&name, Facts { incarnation, facts }) {
                    return Check::NoFactLost.fail(format!("the region refuses a batch: {error}"));
                }
                self.say(format!(
                    "the region gets {count} facts of {name}, up to {last}"
                ));
                for sequence in hooks::witnessed() {
                    self.count("facts");
                    self.book.note_applied((rack, sequence))?;
                }
                Body::Taken(last)
            }
            (Body::Taken(last), _) if connection.sending == Some(request) => {
                (connection.sending, connection.sent) = (None, last);
                return Ok(());
            }
            (Body::News(update), _) if connection.polling == Some(request) => {
                connection.polling = None;
                if let Some(update) = update
                    && !self.resync(rack, &update).await?
                {
                    self.take_update(rack, *update).await;
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.network.push(Message {
            rack,
            request,
            body,
        });
        Ok(())
    }

    /// Before a whole replica replaces its own, a rack tells the region what differs.
    async fn resync(&mut self, rack: usize, update: &Update) -> Checked<bool> {
        let end = &mut self.racks[rack];
        let process = end.process.as_ref().unwrap();
        let untold = |have: &Position| update.whole && end.connection.told != Some(*have);
        let Some(have) = process.poll().have.filter(untold) else {
            return Ok(false);
        };
        if let Some(region) = &self.region {
            for resync in process.resyncs(have, update).await {
                if let Err(error) = region.resync(&end.name, resync) {
                    return Check::Agreement.fail(format!("the region refuses a resync: {error}"));
                }
            }
            end.connection.told = Some(have);
            self.say(format!("dc{rack} tells the region what differs"));
        }
        Ok(true)
    }

    async fn take_update(&mut self, rack: usize, update: Update) {
        let (position, applied) = (update.position, update.applied);
        let told = update
            .nodes
            .iter()
            .map(|it| format!("{} {}", it.name, it.state));
        let mut told: Vec<String> = told.collect();
        told.sort();
        let revision = position.revision;
        self.say(format!(
            "dc{rack} gets revision {revision}, with facts up to {applied}: {told:?}"
        ));
        let process = self.racks[rack].process.as_ref().unwrap();
        process.apply(update).await;
        let answering = self.machines.iter().filter_map(|it| {
            let lease = it.lease.filter(|lease| lease.until > Time::now())?;
            Some((lease.ip, it.mac))
        });
        process.take_over(&answering.collect::<Vec<_>>());
        // This is when `node abort` at the region would return.
        if self
            .region
            .as_ref()
            .is_some_and(|it| it.has_passed(position))
        {
            for grant in self.book.grants.values_mut().filter(|it| it.rack == rack) {
                grant.revoked |= grant.withdrawn.is_some_and(|at| at <= revision);
            }
        }
    }
}
