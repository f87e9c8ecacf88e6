//! What passes over an open link: updates down, facts up, and heartbeats.

use super::{Connection, Path, RegionUrl, Uplink};
use crate::{
    cache::Cache,
    ledger::{Ledger, Progress},
    local::Queries,
    packages::Packages,
    peer::Peers,
    services::Services,
};
use anyhow::Result;
use futures_util::future::try_join;
use parking_lot::Mutex;
use rackd_model::{Digest, FactKind, Id, Time, View};
use rackd_net::dhcp;
use rackd_protocol::{
    api::Link,
    link::rack::{
        ANSWER, Catalog, FACTS, HEARTBEAT, Heartbeat, News, POLL, Question, Update, clock_lead,
    },
};
use serde::{Serialize, de::DeserializeOwned};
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

/// What carries calls to the region: a [`Connection`], or the simulation's wire.
pub(crate) trait Transport: Clone + Send + Sync + 'static {
    fn call<T: DeserializeOwned>(
        &self,
        path: &'static str,
        body: &(impl Serialize + Sync),
    ) -> impl Future<Output = Result<T>> + Send;
}

impl Transport for Connection {
    async fn call<T: DeserializeOwned>(
        &self,
        path: &'static str,
        body: &(impl Serialize + Sync),
    ) -> Result<T> {
        Connection::call(self, path, body).await
    }
}

/// Runs the link's loops, and passes what the region says to the part that it concerns.
pub(crate) struct Replicator {
    pub uplink: Arc<Uplink>,
    pub ledger: Arc<Ledger>,
    pub cache: Arc<Cache>,
    pub dhcp: Arc<dhcp::Server>,
    pub peers: Arc<Peers>,
    pub services: Arc<Services>,
    pub packages: Arc<Packages>,
    pub queries: Arc<Queries>,
    /// The catalog that the region last sent, to which it then sends only changes.
    pub edition: Mutex<Option<(Digest, Catalog)>>,
}

impl Replicator {
    /// Ends when the connection fails.
    pub(super) async fn run(
        self: &Arc<Self>,
        region: &Connection,
        url: Option<&RegionUrl>,
    ) -> Result<()> {
        tokio::select! {
            failed = self.replicate(region) => failed,
            failed = self.keep_beating(region, url) => failed,
            failed = self.keep_meeting(region) => failed,
            failed = self.services.keep_names(region) => failed,
        }
    }

    /// Updates down and facts up, until a call fails.
    pub(crate) async fn replicate(self: &Arc<Self>, region: &impl Transport) -> Result<()> {
        try_join(self.keep_listening(region), self.keep_sending(region))
            .await
            .map(drop)
    }

    /// Takes updates and questions.
    async fn keep_listening(self: &Arc<Self>, region: &impl Transport) -> Result<()> {
        let (mut answering, mut told) = (JoinSet::new(), None);
        loop {
            let mut poll = self.ledger.progress().borrow().poll;
            poll.edition = self.edition.lock().as_ref().map(|(digest, _)| *digest);
            let mut news: News = region.call(POLL, &poll).await?;
            self.complete(&mut news);
            let update = self.unless_ahead(region, poll.have, &mut news, &mut told);
            let stored = match update.await? {
                Some(update) => self.apply(update).await,
                None => true,
            };
            while answering.try_join_next().is_some() {}
            for (id, question) in news.questions {
                let (queries, region) = (self.queries.clone(), region.clone());
                // A console always has a question open, and its caller asks again.
                let is_console = matches!(question, Question::Console { .. });
                let busy = (!is_console).then(|| self.uplink.answering.subscribe());
                answering.spawn(async move {
                    let _busy = busy;
                    region
                        .call::<()>(ANSWER, &(id, queries.answer(question).await))
                        .await
                });
            }
            // The link stays up, so that facts and questions still get through.
            if !stored {
                sleep(STORE_PAUSE).await;
            }
        }
    }

    /// Gives the update its whole catalog. If that fails it is dropped, and so comes again whole.
    fn complete(&self, news: &mut News) {
        let (Some(digest), Some(update)) = (news.edition, &mut news.update) else {
            return;
        };
        let mut edition = self.edition.lock();
        if let Some(delta) = news.delta.take() {
            update.catalog = edition.as_ref().and_then(|(_, old)| old.changed_by(delta));
        }
        *edition = update.catalog.clone().map(|catalog| (digest, catalog));
        news.update.take_if(|_| edition.is_none());
    }

    /// Tells whether the update could be stored.
    async fn apply(self: &Arc<Self>, update: Update) -> bool {
        let (this, cache) = (self.clone(), self.cache.clone());
        let follow = move |view: &View, update: &Update| match update.catalog {
            Some(_) => {
                this.cache.review(view);
                this.services.review(view);
                this.packages.review(&view.site);
            }
            None => this.cache.provide_for(view, &update.nodes),
        };
        let adopted = update.nodes.iter().filter(|node| node.adopted);
        let adopted: Vec<_> = adopted.map(|node| node.id).collect();
        let is_whole = move |image: &_| cache.is_whole(image);
        let failure = self.ledger.apply(update, is_whole, follow).await.err();
        adopted.into_iter().for_each(|node| self.hold_lease(node));
        let failure = failure.map(|error| format!("cannot store what the region sent: {error:#}"));
        let before = std::mem::replace(&mut *self.uplink.unstored.lock(), failure.clone());
        if let Some(error) = failure.as_ref().filter(|_| failure != before) {
            tracing::error!("{error}");
        }
        failure.is_none()
    }

    /// Has an adopted node keep the pool address that it is using.
    fn hold_lease(&self, id: Id) {
        let node = self.ledger.view().nodes.get(id).cloned();
        let Some(node) = node.filter(|node| node.reserved_ip().is_none()) else {
            return;
        };
        let leased = self.dhcp.leases().address_of(node.spec.mac, Time::now());
        // The region may have given that address to another node since it was leased.
        let leased = leased.filter(|ip| self.ledger.view().owner_of(*ip).is_none());
        if let Some((deployment, ip)) = node.tenure().zip(leased) {
            (self.ledger).note(id, FactKind::Addressed { deployment, ip });
        }
    }

    /// Sends facts in order. They stay in the outbox until an update shows them.
    async fn keep_sending(&self, region: &impl Transport) -> Result<()> {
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

    /// Sends one heartbeat, and sets the clocks by the answer.
    pub(crate) async fn beat(&self, region: &impl Transport, now: &Progress) -> Result<Path> {
        let heartbeat = Heartbeat {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            have: now.poll.have,
            backlog: self.ledger.backlog(),
            transfer: self.cache.transfer(),
            unstored: now.unstored,
            alone: self.peers.is_alone(),
            vm_settings: true,
        };
        let began = Instant::now();
        let theirs: Time = region.call(HEARTBEAT, &heartbeat).await?;
        let (received, round_trip) = (Time::now(), began.elapsed());
        self.ledger.clock.heard(theirs, round_trip);
        if self.uplink.own.is_none() {
            self.services.time.heard_region(theirs, round_trip);
        }
        Ok(Path {
            round_trip,
            clock_lead_millis: clock_lead(received - round_trip, theirs, received),
            url: None,
            mtu: None,
        })
    }

    /// Tells the region what the rack is serving: at once when that changes.
    async fn keep_beating(&self, region: &Connection, url: Option<&RegionUrl>) -> Result<()> {
        let (mut progress, mut files) = (self.ledger.progress(), self.cache.changes());
        loop {
            let now = progress.borrow_and_update().clone();
            let (have, unstored) = (now.poll.have, now.unstored);
            files.mark_unchanged();
            let mut path = self.beat(region, &now).await?;
            (path.url, path.mtu) = (url.map(RegionUrl::to_string), region.path_mtu());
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
