//! Fetches the files that the rack lacks, resuming after a break. They travel on
//! connections of their own, so that no order or fact is ever behind their bytes.

use super::{
    Uplink,
    connection::{Connection, Purpose, RegionUrl},
    identity::Identity,
    reuse,
};
use crate::{cache::SMALL, upkeep::Upkeep};
use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use rackd_model::{Blob, Rate};
use rackd_protocol::link::rack::BLOBS;
use rackd_storage::Intake;
use std::{
    io::ErrorKind,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{task::block_in_place, time::timeout};
use tokio_util::sync::CancellationToken;

/// How long a file that could not be fetched or stored is left alone.
const RETRY: Duration = Duration::from_secs(5);
/// The most of a transfer that a crash makes the rack fetch twice.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// Time that a capped transfer may make up for, since timers run late.
const SLACK: Duration = Duration::from_millis(50);

/// The way that the link takes now.
#[derive(Clone)]
pub(crate) struct Route {
    pub to: Source,
    pub ended: CancellationToken,
}

#[derive(Clone)]
pub(crate) enum Source {
    /// A region in this process has no link to share.
    Own(Connection),
    Remote(RegionUrl, Identity),
}

/// `image_rate`, for all transfers together.
pub(crate) struct Throttle {
    rate: Option<Rate>,
    paid_until: Mutex<Instant>,
}

impl Throttle {
    pub(crate) fn new(rate: Option<Rate>) -> Self {
        Self {
            rate,
            paid_until: Mutex::new(Instant::now()),
        }
    }

    pub(crate) async fn pay(&self, bytes: usize) {
        let Some(rate) = self.rate else { return };
        let cost = Duration::from_secs_f64(bytes as f64 / rate.bytes() as f64);
        let until = {
            let mut paid = self.paid_until.lock();
            *paid = (*paid + SLACK).max(Instant::now()) - SLACK + cost;
            *paid
        };
        tokio::time::sleep_until(until.into()).await;
    }
}

/// Fetches one file at a time.
struct Lane<'a> {
    uplink: &'a Uplink,
    upkeep: &'a Upkeep,
    route: &'a Route,
    /// Open only while there is something to fetch.
    connection: Option<Connection>,
}

impl Uplink {
    /// `None` while the link is down.
    pub(crate) fn route(&self) -> Option<Route> {
        let route = self.route.borrow().clone();
        route.filter(|route| !route.ended.is_cancelled())
    }

    pub(crate) async fn dial_for_files(&self, route: &Route) -> Result<Connection> {
        match &route.to {
            Source::Own(link) => Ok(link.clone()),
            Source::Remote(url, identity) => {
                self.dial_as(url, identity, Purpose::Files(self.throttle.rate))
                    .await
            }
        }
    }

    /// Small files travel beside the larger ones, so that a new configuration
    /// never waits behind a disk image.
    pub(crate) async fn keep_fetching(self: Arc<Self>, upkeep: Arc<Upkeep>) {
        let mut routes = self.route.subscribe();
        loop {
            let route = routes.borrow_and_update().clone();
            if let Some(route) = &route {
                let lane = || Lane {
                    uplink: &self,
                    upkeep: &upkeep,
                    route,
                    connection: None,
                };
                tokio::join!(
                    lane().run(|blob| blob.size <= SMALL),
                    lane().run(|blob| blob.size > SMALL)
                );
            }
            drop(route);
            // The sender is in `self`, so the wait cannot fail.
            let _ = routes.changed().await;
        }
    }
}

impl Lane<'_> {
    /// Fetches the files that `mine` picks, smallest first, until the route ends.
    async fn run(mut self, mine: fn(Blob) -> bool) {
        let (cache, ended) = (&self.upkeep.cache, &self.route.ended);
        let mut changes = cache.changes();
        while !ended.is_cancelled() {
            changes.mark_unchanged();
            let due = cache.missing().into_iter().filter(|(blob, arrival)| {
                let rested = |(when, _): &(Instant, _)| when.elapsed() >= RETRY;
                // A disk image's index tells which of its frames need not come.
                let indexed = || {
                    cache
                        .disks(*blob)
                        .is_none_or(|(it, _)| cache.blobs.has(it.index))
                };
                // A file that is here is being checked.
                mine(*blob)
                    && indexed()
                    && arrival.failure.as_ref().is_none_or(rested)
                    && !cache.blobs.has(*blob)
            });
            let Some((blob, arrival)) = due.min_by_key(|(blob, _)| blob.size) else {
                self.connection = None;
                // A change, the time for a retry or the end of the route ends the wait.
                let _ = (ended.run_until_cancelled(timeout(RETRY, changes.changed()))).await;
                continue;
            };
            match self.download(blob, arrival.garbled).await {
                Ok(()) => self.upkeep.arrived(blob),
                Err(_) if ended.is_cancelled() => {}
                Err(error) => {
                    self.connection = None;
                    let garbled = (error.downcast_ref::<std::io::Error>())
                        .is_some_and(|error| error.kind() == ErrorKind::InvalidData);
                    let error = format!("{error:#}");
                    if arrival.failure.is_none_or(|(_, before)| before != error) {
                        tracing::warn!("cannot fetch {}: {error}", blob.sha256);
                    }
                    cache.arriving(blob, |arrival| {
                        (arrival.failure, arrival.garbled) =
                            (Some((Instant::now(), error)), garbled);
                    });
                }
            }
        }
    }

    async fn download(&mut self, blob: Blob, garbled: bool) -> Result<()> {
        let blobs = &self.upkeep.cache.blobs;
        if let Some(own) = &self.uplink.own
            && block_in_place(|| blobs.link_from(&own.blobs, blob.sha256)).is_ok()
        {
            return Ok(());
        }
        let mut intake = blobs.resume(blob.sha256).await?;
        if intake.size() < blob.size {
            block_in_place(|| self.upkeep.make_room(blob.size - intake.size()))?;
            let ended = &self.route.ended;
            let received = ended.run_until_cancelled(self.receive(blob, garbled, &mut intake));
            let received = received.await.context("the link went down");
            intake.flush().await?;
            received??;
        }
        intake.finish(Some(blob)).await?;
        Ok(())
    }

    /// Of a disk image, only the frames that no other one here has.
    async fn receive(&mut self, blob: Blob, garbled: bool, intake: &mut Intake) -> Result<()> {
        let cache = &self.upkeep.cache;
        let disks = cache.disks(blob).filter(|_| !garbled);
        let held =
            disks.map(|(new, others)| block_in_place(|| reuse::held(&cache.blobs, new, &others)));
        for frame in held.into_iter().flatten() {
            self.receive_until(blob, frame.position.min(blob.size), garbled, intake)
                .await?;
            // An earlier attempt may have come past it.
            if intake.size() == frame.position && frame.end() <= blob.size {
                intake.write(&frame.bytes).await?;
                self.progressed(blob, intake);
            }
        }
        self.receive_until(blob, blob.size, garbled, intake).await
    }

    async fn receive_until(
        &mut self,
        blob: Blob,
        end: u64,
        garbled: bool,
        intake: &mut Intake,
    ) -> Result<()> {
        if intake.size() >= end {
            return Ok(());
        }
        let region = match self.connection.take() {
            Some(open) => open,
            None => self.uplink.dial_for_files(self.route).await?,
        };
        let path = format!("{BLOBS}/{}", blob.sha256);
        let region = self.connection.insert(region);
        let mut body = region.fetch(&path, intake.size()..end, garbled).await?;
        let mut flushed = Instant::now();
        while let Some(frame) = body.frame().await {
            let bytes = frame?.into_data().unwrap_or_default();
            intake.write(&bytes).await?;
            ensure!(
                intake.size() <= end,
                "the region sent more than was asked for"
            );
            if flushed.elapsed() >= FLUSH_INTERVAL {
                intake.flush().await?;
                flushed = Instant::now();
            }
            self.progressed(blob, intake);
            self.uplink.throttle.pay(bytes.len()).await;
        }
        Ok(())
    }

    fn progressed(&self, blob: Blob, intake: &Intake) {
        self.upkeep.cache.arriving(blob, |arrival| {
            (arrival.received, arrival.progressed) = (intake.size(), Some(Instant::now()));
            arrival.failure = None;
        });
    }
}
