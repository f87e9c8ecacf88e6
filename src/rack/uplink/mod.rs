//! The rack's end of the link: one connection, opened again whenever it breaks,
//! at the first of the region's addresses that works, with a loop for each concern.

mod connection;
mod download;
mod identity;
mod meeting;
mod recall;
mod sounding;

pub use connection::{Connection, RegionUrl};
pub use download::Throttle;
pub use sounding::Sounding;

use super::Rack;
use crate::{
    api::{self, Code, Link},
    link::rack::{ANSWER, FACTS, HEARTBEAT, Heartbeat, News, POLL, clock_lead},
    model::Time,
    storage::Blobs,
    sync::lock,
};
use anyhow::{Context, Result};
use connection::Purpose;
use download::{Route, Source};
use identity::Identity;
use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tokio::{
    io::DuplexStream,
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// The pause after every address has failed doubles between these.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
/// Progress is told no more often than this.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// The pause before a change that could not be stored is asked for again.
const STORE_PAUSE: Duration = Duration::from_secs(2);
/// An earlier address is gone back to once it has passed this many tests in a
/// row, so that a leg that flaps is left alone.
const RETURN_TESTS: u32 = 3;
const TEST_INTERVAL: Duration = Duration::from_secs(10);
const PIPE_BYTES: usize = 64 << 10;

/// A region in the same process.
pub struct OwnRegion {
    /// Its files, which the rack links to instead of copying.
    pub blobs: Blobs,
    /// Serves the link on one end of a pipe.
    pub accept: Box<dyn Fn(DuplexStream) + Send + Sync>,
}

pub struct Uplink {
    own: Option<OwnRegion>,
    state: watch::Sender<LinkState>,
    route: watch::Sender<Option<Route>>,
    /// Why the last change from the region could not be stored.
    unstored: Mutex<Option<String>>,
    /// Each answer in the making holds a receiver.
    answering: watch::Sender<()>,
}

#[derive(Clone, Debug)]
pub struct LinkState {
    pub link: Link,
    pub error: Option<String>,
    /// As of the last heartbeat.
    pub path: Option<Path>,
}

#[derive(Clone, Debug)]
pub struct Path {
    pub round_trip: Duration,
    /// How far this rack's clock is ahead of the region's.
    pub clock_lead_millis: i64,
    /// `None` for a region in the same process.
    pub mtu: Option<u32>,
    pub url: Option<String>,
}

impl Uplink {
    pub fn new(own: Option<OwnRegion>) -> Self {
        Self {
            own,
            route: watch::Sender::new(None),
            unstored: Mutex::default(),
            answering: watch::Sender::new(()),
            state: watch::Sender::new(LinkState {
                link: Link::Down,
                error: None,
                path: None,
            }),
        }
    }

    pub fn state(&self) -> LinkState {
        self.state.borrow().clone()
    }

    /// Ends once the link has come up or failed for the first time.
    pub async fn tried(&self) {
        // The sender is `self`, so the wait cannot fail.
        let _ = self
            .state
            .subscribe()
            .wait_for(|state| state.link == Link::Up || state.error.is_some())
            .await;
    }
}

impl Rack {
    pub(super) async fn keep_linked(self: Arc<Self>) {
        let mut pause = FIRST_PAUSE;
        let urls: Vec<Option<&RegionUrl>> = match self.uplink.own {
            Some(_) => vec![None],
            None => self.settings.regions.iter().map(Some).collect(),
        };
        let mut refused = vec![false; urls.len()];
        'round: loop {
            let mut errors = Vec::new();
            for (url, refused) in urls.iter().zip(&mut refused) {
                let outcome = self.link(*url, *refused).await;
                self.uplink.route.send_replace(None);
                *refused = outcome.as_ref().is_err_and(is_refusal);
                let Err(error) = outcome else {
                    continue 'round;
                };
                if self.uplink.state().link == Link::Up {
                    pause = FIRST_PAUSE;
                }
                errors.push(url.map_or(format!("{error:#}"), |url| format!("{url}: {error:#}")));
                let joined =
                    self.uplink.own.is_some() || matches!(self.identity().await, Ok(Some(_)));
                self.uplink.state.send_modify(|state| {
                    if state.link == Link::Up
                        || (errors.len() == urls.len() && state.error != Some(errors.join("; ")))
                    {
                        tracing::warn!("no link to the region: {}", errors.join("; "));
                    }
                    (state.link, state.path) =
                        (if joined { Link::Down } else { Link::Joining }, None);
                    if errors.len() == urls.len() || state.error.is_none() {
                        state.error = Some(errors.join("; "));
                    }
                });
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Runs one connection until it fails, or a better one can be had. After a region
    /// has `refused` the rack's certificate, a new token in the file makes it join again.
    async fn link(self: &Arc<Self>, url: Option<&RegionUrl>, refused: bool) -> Result<()> {
        let (region, to) = match (url, &self.uplink.own) {
            (Some(url), _) => {
                let identity = match self.identity().await? {
                    None => self.join(url, self.unspent_token(None)?).await?,
                    Some(known) => match refused.then(|| self.unspent_token(Some(&known))) {
                        Some(Ok(token)) => self.join(url, token).await?,
                        _ => known,
                    },
                };
                let region = self.dial_as(url, &identity, Purpose::Calls).await?;
                (region, Source::Remote(url.clone(), identity))
            }
            (None, own) => {
                let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
                (own.as_ref().context("the rack has no region")?.accept)(theirs);
                let region = Connection::over(ours, Purpose::Calls).await?;
                (region.clone(), Source::Own(region))
            }
        };
        let route = Route {
            to,
            ended: CancellationToken::new(),
        };
        let _ending = route.ended.clone().drop_guard();
        let outdone = async {
            // Only a connection that works is worth fetching beside, or improving on.
            let mut state = self.uplink.state.subscribe();
            while state.changed().await.is_ok() && state.borrow().path.is_none() {}
            self.uplink.route.send_replace(Some(route.clone()));
            let Source::Remote(url, identity) = &route.to else {
                return std::future::pending().await;
            };
            tokio::select! {
                () = self.until_renewed(&region, identity) => {}
                () = self.until_mended(url, identity) => {}
            }
            // A power cycle must not be left halfway.
            self.uplink.answering.closed().await;
        };
        tokio::select! {
            failed = self.keep_listening(&region) => failed,
            failed = self.keep_sending(&region) => failed,
            failed = self.keep_beating(&region, url) => failed,
            failed = self.keep_meeting(&region) => failed,
            failed = self.keep_names(&region) => failed,
            () = outdone => Ok(()),
        }
    }

    /// Ends when an address before `url` works again.
    async fn until_mended(&self, url: &RegionUrl, identity: &Identity) {
        let earlier = self.settings.regions.iter().take_while(|it| *it != url);
        let mut passed: Vec<_> = earlier.map(|url| (url, 0)).collect();
        loop {
            sleep(TEST_INTERVAL).await;
            for (url, passed) in &mut passed {
                let test = timeout(TEST_INTERVAL, sounding::echo(url, identity.authority, None));
                let works = matches!(test.await, Ok(Ok(())));
                *passed = if works { *passed + 1 } else { 0 };
                if *passed == RETURN_TESTS {
                    return tracing::info!("going back to {url}");
                }
            }
        }
    }

    /// Takes updates and questions.
    async fn keep_listening(self: &Arc<Self>, region: &Connection) -> Result<()> {
        let (mut answering, mut told) = (JoinSet::new(), None);
        loop {
            let poll = self.ledger.progress().borrow().poll;
            let mut unstored = None;
            let mut news: News = region.call(POLL, &poll).await?;
            let update = self.unless_ahead(region, poll.have, &mut news, &mut told);
            if let Some(update) = update.await? {
                let rack = self.clone();
                let stock = move |view: &_, update: &crate::link::rack::Update| match update.catalog
                {
                    Some(_) => {
                        rack.cache.review(view);
                        rack.review_services(view);
                    }
                    None => rack.cache.provide_for(view, &update.nodes),
                };
                let rack = self.clone();
                let is_whole = move |image: &_| rack.cache.is_whole(image);
                let stored = self.ledger.apply(update, is_whole, stock).await;
                unstored = stored
                    .err()
                    .map(|error| format!("cannot store what the region sent: {error:#}"));
                let before = std::mem::replace(&mut *lock(&self.uplink.unstored), unstored.clone());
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

    pub(super) fn disk_error(&self) -> Option<String> {
        let unwritten = self.ledger.progress().borrow().failure.clone();
        let unwritten = unwritten.map(|error| format!("cannot store facts: {error}"));
        unwritten.or_else(|| lock(&self.uplink.unstored).clone())
    }

    /// Sends facts in order. They stay in the outbox until an update shows them.
    async fn keep_sending(&self, region: &Connection) -> Result<()> {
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
    async fn keep_beating(&self, region: &Connection, url: Option<&RegionUrl>) -> Result<()> {
        let (mut progress, mut files) = (self.ledger.progress(), self.cache.changes());
        loop {
            let have = progress.borrow_and_update().poll.have;
            files.mark_unchanged();
            let (backlog, transfer) = (self.ledger.backlog(), self.cache.transfer());
            let heartbeat = Heartbeat {
                version: env!("CARGO_PKG_VERSION").to_owned(),
                have,
                backlog,
                transfer,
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
                moved = async { progress.wait_for(|now| now.poll.have != have).await.map(drop) } => moved?,
                progressed = progressed => progressed?,
                () = sleep(HEARTBEAT_INTERVAL) => {}
            }
        }
    }
}

/// Whether the other end is no longer the region that gave the rack its certificate.
fn is_refusal(error: &anyhow::Error) -> bool {
    let tls = error
        .downcast_ref::<std::io::Error>()
        .and_then(|error| error.get_ref()?.downcast_ref::<rustls::Error>());
    matches!(tls, Some(rustls::Error::InvalidCertificate(_)))
        || error
            .downcast_ref::<api::Error>()
            .is_some_and(|error| error.code == Code::Unauthorized)
}
