//! What passes over an open link: updates down, facts up, and heartbeats.

use super::{Connection, Path, RegionUrl};
use crate::Rack;
use anyhow::Result;
use rackd_model::{FactKind, Id, Time};
use rackd_protocol::{
    api::Link,
    link::rack::{ANSWER, FACTS, HEARTBEAT, Heartbeat, News, POLL, clock_lead},
};
use std::{
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
/// Progress is told no more often than this.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// The pause before a change that could not be stored is asked for again.
const STORE_PAUSE: Duration = Duration::from_secs(2);

impl Rack {
    /// Takes updates and questions.
    pub(super) async fn keep_listening(self: &Arc<Self>, region: &Connection) -> Result<()> {
        let (mut answering, mut told) = (JoinSet::new(), None);
        loop {
            let poll = self.ledger.progress().borrow().poll;
            let mut unstored = None;
            let mut news: News = region.call(POLL, &poll).await?;
            let update = self.unless_ahead(region, poll.have, &mut news, &mut told);
            if let Some(update) = update.await? {
                let rack = self.clone();
                let inputs =
                    move |view: &_, update: &rackd_protocol::link::rack::Update| match update
                        .catalog
                    {
                        Some(_) => {
                            rack.cache.review(view);
                            rack.review_services(view);
                        }
                        None => rack.cache.provide_for(view, &update.nodes),
                    };
                let rack = self.clone();
                let is_whole = move |image: &_| rack.cache.is_whole(image);
                let adopted = update.nodes.iter().filter(|node| node.adopted);
                let adopted: Vec<_> = adopted.map(|node| node.id).collect();
                let stored = self.ledger.apply(update, is_whole, inputs).await;
                adopted.into_iter().for_each(|node| self.hold_lease(node));
                unstored = stored
                    .err()
                    .map(|error| format!("cannot store what the region sent: {error:#}"));
                let before = std::mem::replace(&mut *self.uplink.unstored.lock(), unstored.clone());
                if let Some(error) = unstored.as_ref().filter(|_| unstored != before) {
                    tracing::error!("{error}");
                }
            }
            while answering.try_join_next().is_some() {}
            for (id, question) in news.questions {
                let (rack, region) = (self.clone(), region.clone());
                let busy = self.uplink.answering.subscribe();
                answering.spawn(async move {
                    let _busy = busy;
                    region
                        .call::<()>(ANSWER, &(id, rack.answer(question).await))
                        .await
                });
            }
            // The link stays up, so that facts and questions still get through.
            if unstored.is_some() {
                sleep(STORE_PAUSE).await;
            }
        }
    }

    /// Has an adopted node keep the pool address that it is using.
    fn hold_lease(&self, id: Id) {
        let node = self.ledger.view().nodes.get(id).cloned();
        let Some(node) = node.filter(|node| node.reserved_ip().is_none()) else {
            return;
        };
        let leased = self.dhcp.leases().address_of(node.spec.mac, Time::now());
        if let Some((deployment, ip)) = node.tenure().zip(leased) {
            (self.ledger).note(id, FactKind::Addressed { deployment, ip });
        }
    }

    pub(crate) fn disk_error(&self) -> Option<String> {
        let unwritten = self.ledger.progress().borrow().failure.clone();
        let unwritten = unwritten.map(|error| format!("cannot store facts: {error}"));
        unwritten.or_else(|| self.uplink.unstored.lock().clone())
    }

    /// Sends facts in order. They stay in the outbox until an update shows them.
    pub(super) async fn keep_sending(&self, region: &Connection) -> Result<()> {
        let (mut progress, mut sent) = (self.ledger.progress(), 0);
        loop {
            let durable = progress.wait_for(|now| now.durable > sent).await?.durable;
            let batch = self.ledger.batch(sent).await?;
            sent = match batch.facts.last() {
                Some((last, _)) => region.call::<u64>(FACTS, &batch).await.map(|_| *last)?,
                None => durable,
            };
        }
    }

    /// Tells the region what the rack is serving: at once when that changes.
    pub(super) async fn keep_beating(
        &self,
        region: &Connection,
        url: Option<&RegionUrl>,
    ) -> Result<()> {
        let (mut progress, mut files) = (self.ledger.progress(), self.cache.changes());
        loop {
            let now = progress.borrow_and_update().clone();
            let (have, unstored) = (now.poll.have, now.unstored);
            files.mark_unchanged();
            let (backlog, transfer) = (self.ledger.backlog(), self.cache.transfer());
            let heartbeat = Heartbeat {
                version: env!("CARGO_PKG_VERSION").to_owned(),
                have,
                backlog,
                transfer,
                unstored,
                alone: self.is_alone(),
            };
            let began = Instant::now();
            let theirs: Time = region.call(HEARTBEAT, &heartbeat).await?;
            let (received, round_trip) = (Time::now(), began.elapsed());
            self.ledger.clock.heard(theirs, round_trip);
            if self.uplink.own.is_none() {
                self.services.heard_region(theirs, round_trip);
            }
            let path = Path {
                round_trip,
                clock_lead_millis: clock_lead(received - round_trip, theirs, received),
                url: url.map(RegionUrl::to_string),
                mtu: region.path_mtu(),
            };
            self.uplink.state.send_modify(|state| {
                state.path = Some(path);
                if have.is_some() && state.link != Link::Up {
                    tracing::info!("the link to the region is up");
                    (state.link, state.error) = (Link::Up, None);
                }
            });
            let progressed = async {
                files.changed().await?;
                let finished = async {
                    while self.cache.transfer().files > 0 && files.changed().await.is_ok() {}
                };
                // Either the end of the transfer or the interval ends the wait.
                let _ = timeout(PROGRESS_INTERVAL, finished).await;
                anyhow::Ok(())
            };
            tokio::select! {
                moved = async { progress.wait_for(|now| (now.poll.have, now.unstored) != (have, unstored)).await.map(drop) } => moved?,
                progressed = progressed => progressed?,
                () = sleep(HEARTBEAT_INTERVAL) => {}
            }
        }
    }
}
