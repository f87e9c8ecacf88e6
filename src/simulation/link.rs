//! The network between the racks' own link loops and the region's own routes.
//!
//! Both ends are futures that only this file polls, so the seed decides their
//! order, and their timers never run. A request may be lost, or arrive twice, or
//! long after the rack has hung up and sent others.

use super::{
    checks::{Check, Checked},
    hooks,
    world::World,
};
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use rackd_model::Time;
use rackd_protocol::{
    api::Error,
    link::rack::{FACTS, Facts, Poll},
};
use rackd_rack::Wire;
use rand::RngExt;
use std::sync::Arc;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Far more messages than it takes to bring a rack up to date.
const ROUND: usize = 100;

pub(crate) struct Connection {
    loops: BoxFuture<'static, ()>,
    sent: UnboundedReceiver<Message>,
    /// Requests that the region has begun to answer.
    held: Vec<(Message, BoxFuture<'static, Result<Bytes, Error>>)>,
}

#[derive(Clone)]
pub(crate) struct Message {
    pub rack: usize,
    path: &'static str,
    body: Bytes,
    is_answer: bool,
    /// The call fails once no copy of this is left.
    caller: UnboundedSender<Bytes>,
}

impl World {
    pub(crate) fn hang_up(&mut self, rack: usize) {
        self.racks[rack].connection = None;
    }

    /// The region has crashed. Its answers are still on their way.
    pub(crate) fn drop_requests(&mut self) {
        self.network.retain(|it| it.is_answer);
        for connection in self.racks.iter_mut().flat_map(|it| &mut it.connection) {
            connection.held.clear();
        }
    }

    pub(crate) async fn run_link(&mut self, rack: usize) -> Checked {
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
            self.run_ends(rack)?;
            self.deliver_one(rack).await?;
        }
        Ok(())
    }

    /// A wire with no delay, for the calls that a rack makes by a timer.
    fn direct(&self, rack: usize) -> Option<Wire> {
        let end = &self.racks[rack];
        let (region, name) = (self.region.clone().filter(|_| !end.cut)?, end.name.clone());
        Some(Wire(Arc::new(move |path, body| {
            region.serve(&name, path, body)
        })))
    }

    pub(crate) async fn meet(&mut self, rack: usize) {
        if let (Some(process), Some(wire)) = (&self.racks[rack].process, self.direct(rack)) {
            process.meet(wire).await;
            self.say(format!("dc{rack} is introduced"));
        }
    }

    /// Each rack of a pair asks the other for its leases.
    pub(crate) async fn run_peers(&mut self) {
        for (asker, peer) in [(0, 1), (1, 0)] {
            let reached = !self.peers_cut && !self.one_in(10);
            let (name, other) = (&self.racks[peer].name, &self.racks[peer].process);
            if let Some(process) = &self.racks[asker].process {
                let heard = process.copy(name, other.as_ref().filter(|_| reached)).await;
                if let Some(wire) = self.direct(asker) {
                    process.beat(wire).await;
                }
                self.say(format!("dc{asker} hears dc{peer}: {heard}"));
                self.count(if heard {
                    "peer exchanges"
                } else {
                    "peer silences"
                });
            }
        }
    }

    /// One round on a sound link. It tells whether anything was new.
    pub(crate) async fn exchange(&mut self, rack: usize) -> Checked<bool> {
        self.flush(rack).await;
        for delivered in 0..ROUND {
            self.run_ends(rack)?;
            let Some(place) = self.network.iter().position(|it| it.rack == rack) else {
                return Ok(delivered > 0);
            };
            let message = self.network.remove(place);
            self.deliver(message).await?;
        }
        Ok(true)
    }

    /// Lets both ends of a rack's link run as far as they can, connecting if need be.
    fn run_ends(&mut self, rack: usize) -> Checked {
        let end = &mut self.racks[rack];
        let Some(process) = end.process.as_ref().filter(|_| !end.cut) else {
            return Ok(());
        };
        let connection = end.connection.get_or_insert_with(|| {
            let (wire, sent) = wire(rack);
            let (loops, held) = (process.replicate(wire), Vec::new());
            Connection { loops, sent, held }
        });
        let ended = (&mut connection.loops).now_or_never().is_some();
        // Nobody is told of the facts that an update makes the rack record.
        hooks::witnessed();
        while let Ok(message) = connection.sent.try_recv() {
            self.network.push(message);
        }
        if ended {
            self.say(format!("dc{rack}'s connection breaks"));
            self.hang_up(rack);
            return Ok(());
        }
        for (request, answer) in std::mem::take(&mut connection.held) {
            self.run_route(request, answer)?;
        }
        Ok(())
    }

    pub(crate) async fn deliver_one(&mut self, rack: usize) -> Checked {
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
        if (message.path, message.is_answer) == (FACTS, false) && self.one_in(3) {
            return self.deliver_part(message).await;
        }
        self.deliver(message).await
    }

    /// A batch may end anywhere, as a long outbox's do. Here the start of one
    /// arrives alone, and the whole stays on its way.
    async fn deliver_part(&mut self, whole: Message) -> Checked {
        let mut batch: Facts = serde_json::from_slice(&whole.body).unwrap();
        (batch.facts).truncate(self.rng.random_range(1..=batch.facts.len()));
        let part = Message {
            body: serde_json::to_vec(&batch).unwrap().into(),
            caller: unbounded_channel().0,
            ..whole
        };
        self.network.push(whole);
        self.deliver(part).await
    }

    async fn deliver(&mut self, message: Message) -> Checked {
        let (rack, path) = (message.rack, message.path);
        if message.is_answer {
            return self.take_answer(message).await;
        }
        let Some(region) = &self.region else {
            return Ok(());
        };
        let immortal = self.immortal_grants(path);
        let body = self.plant_in_request(path, message.body.to_vec());
        let answer = region.serve(&self.racks[rack].name, path, body);
        self.say(format!("the region gets {path} from dc{rack}"));
        self.run_route(message, answer)?;
        self.revive(immortal);
        Ok(())
    }

    /// Sends the answer to a request if it is ready, and else holds the request.
    fn run_route(
        &mut self,
        request: Message,
        mut answer: BoxFuture<'static, Result<Bytes, Error>>,
    ) -> Checked {
        let (rack, path) = (request.rack, request.path);
        let answered = (&mut answer).now_or_never();
        for sequence in hooks::witnessed() {
            self.say(format!("the region applies fact {sequence} of dc{rack}"));
            self.count("facts");
            self.book.note_applied((rack, sequence))?;
        }
        match (answered, &mut self.racks[rack].connection) {
            (Some(Err(error)), _) => {
                let check = match path {
                    FACTS => Check::NoFactLost,
                    _ => Check::Agreement,
                };
                return check.fail(format!("the region refuses {path}: {error}"));
            }
            _ if request.caller.is_closed() => {}
            (Some(Ok(body)), _) => self.network.push(Message {
                body: self.plant_in_answer(path, body),
                is_answer: true,
                ..request
            }),
            (None, connection) => connection.as_mut().unwrap().held.push((request, answer)),
        }
        Ok(())
    }

    async fn take_answer(
        &mut self,
        Message {
            rack, body, caller, ..
        }: Message,
    ) -> Checked {
        if caller.send(body).is_err() {
            return Ok(());
        }
        let process = self.racks[rack].process.clone().unwrap();
        let state = |poll: Poll| (poll.have, poll.applied, poll.first);
        let before = state(process.poll());
        self.run_ends(rack)?;
        let now = state(process.poll());
        let ((Some(position), applied, _), true) = (now, now != before) else {
            return Ok(());
        };
        let (revision, nodes) = (position.revision, process.nodes());
        let nodes = Vec::from_iter(nodes.iter().map(|it| format!("{} {}", it.name, it.state)));
        self.say(format!(
            "dc{rack} has revision {revision}, with facts up to {applied}: {nodes:?}"
        ));
        let answering = self.machines.iter().filter_map(|it| {
            let lease = it.lease.filter(|lease| lease.until > Time::now())?;
            Some((lease.ip, it.mac))
        });
        process.follow_update(&Vec::from_iter(answering)).await;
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
        Ok(())
    }
}

/// A rack's end of a new connection, and what it sends.
fn wire(rack: usize) -> (Wire, UnboundedReceiver<Message>) {
    let (network, sent) = unbounded_channel();
    let call = move |path, body: Vec<u8>| {
        let (caller, mut answers) = unbounded_channel();
        let (body, is_answer) = (body.into(), false);
        drop(network.send(Message {
            rack,
            path,
            body,
            is_answer,
            caller,
        }));
        let broken = || Error::unavailable("the connection broke");
        async move { answers.recv().await.ok_or_else(broken) }.boxed()
    };
    (Wire(Arc::new(call)), sent)
}
