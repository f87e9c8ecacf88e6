//! The rack's end of the link: one connection, opened again whenever it breaks,
//! at the first of the region's addresses that works, with a loop for each concern.

mod connection;
mod download;
mod identity;
mod meeting;
mod mtu_probe;
mod resync;
mod reuse;
mod traffic;

pub(crate) use connection::Connection;
pub use connection::RegionUrl;
pub(crate) use download::Route;
pub(crate) use mtu_probe::MtuProbe;
pub(crate) use traffic::Replicator;
pub(crate) use traffic::Transport;

use crate::{Settings, ledger::Ledger};
use anyhow::{Context, Result};
use connection::Purpose;
use download::{Source, Throttle};
use identity::Identity;
use parking_lot::Mutex;
use rackd_protocol::api::{self, Code, Link};
use rackd_storage::Blobs;
use std::{sync::Arc, time::Duration};
use tokio::{
    io::DuplexStream,
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// The pause after every address has failed doubles between these.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// An earlier address is gone back to once it has passed this many tests in a
/// row, so that an interface that flaps is left alone.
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

/// The connection and its state. What passes over it is the [`Replicator`]'s.
pub(crate) struct Uplink {
    settings: Arc<Settings>,
    ledger: Arc<Ledger>,
    pub throttle: Throttle,
    own: Option<OwnRegion>,
    state: watch::Sender<LinkState>,
    route: watch::Sender<Option<Route>>,
    /// Why the last change from the region could not be stored.
    unstored: Mutex<Option<String>>,
    /// Each answer in the making holds a receiver.
    answering: watch::Sender<()>,
}

#[derive(Clone, Debug)]
pub(crate) struct LinkState {
    pub link: Link,
    pub error: Option<String>,
    /// As of the last heartbeat.
    pub path: Option<Path>,
}

#[derive(Clone, Debug)]
pub(crate) struct Path {
    pub round_trip: Duration,
    /// How far this rack's clock is ahead of the region's.
    pub clock_lead_millis: i64,
    /// `None` for a region in the same process.
    pub mtu: Option<u32>,
    pub url: Option<String>,
}

impl Uplink {
    pub(crate) fn new(
        settings: Arc<Settings>,
        ledger: Arc<Ledger>,
        own: Option<OwnRegion>,
    ) -> Self {
        Self {
            throttle: Throttle::new(settings.image_rate),
            settings,
            ledger,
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

    pub(crate) fn state(&self) -> LinkState {
        self.state.borrow().clone()
    }

    pub(crate) fn disk_error(&self) -> Option<String> {
        let unwritten = self.ledger.progress().borrow().failure.clone();
        let unwritten = unwritten.map(|error| format!("cannot store facts: {error}"));
        unwritten.or_else(|| self.unstored.lock().clone())
    }

    /// Ends once the region has answered a poll, or cannot be reached.
    pub(crate) async fn first_contact(&self) {
        // `self` keeps both senders, so the waits cannot fail.
        let tried = |state: &LinkState| state.link == Link::Up || state.error.is_some();
        let _ = self.state.subscribe().wait_for(tried).await;
        if self.state().error.is_none() {
            let _ = self.ledger.progress().wait_for(|now| !now.poll.first).await;
        }
    }

    pub(super) async fn keep_linked(self: Arc<Self>, replicator: Arc<Replicator>) {
        let mut pause = FIRST_PAUSE;
        let urls: Vec<Option<&RegionUrl>> = match self.own {
            Some(_) => vec![None],
            None => self.settings.regions.iter().map(Some).collect(),
        };
        let mut refused = vec![false; urls.len()];
        'round: loop {
            let mut errors = Vec::new();
            for (url, refused) in urls.iter().zip(&mut refused) {
                let outcome = self.link(&replicator, *url, *refused).await;
                self.route.send_replace(None);
                *refused = outcome.as_ref().is_err_and(is_refusal);
                let Err(error) = outcome else {
                    continue 'round;
                };
                if self.state().link == Link::Up {
                    pause = FIRST_PAUSE;
                }
                errors.push(url.map_or(format!("{error:#}"), |url| format!("{url}: {error:#}")));
                let joined = self.own.is_some() || matches!(self.identity().await, Ok(Some(_)));
                self.state.send_modify(|state| {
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
    async fn link(
        &self,
        replicator: &Arc<Replicator>,
        url: Option<&RegionUrl>,
        refused: bool,
    ) -> Result<()> {
        let (region, to) = match (url, &self.own) {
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
            let mut state = self.state.subscribe();
            while state.changed().await.is_ok() && state.borrow().path.is_none() {}
            self.route.send_replace(Some(route.clone()));
            let Source::Remote(url, identity) = &route.to else {
                return std::future::pending().await;
            };
            tokio::select! {
                () = self.until_renewed(&region, identity) => {}
                () = self.until_mended(url, identity) => {}
            }
            // A power cycle must not be left halfway.
            self.answering.closed().await;
        };
        tokio::select! {
            failed = replicator.run(&region, url) => failed,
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
                let echo = mtu_probe::echo(url, identity.authority, None);
                let works = matches!(timeout(TEST_INTERVAL, echo).await, Ok(Ok(())));
                *passed = if works { *passed + 1 } else { 0 };
                if *passed == RETURN_TESTS {
                    return tracing::info!("going back to {url}");
                }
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
