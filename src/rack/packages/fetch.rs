//! Brings one file from the region to the cache, while any number of nodes
//! read along. No node's pace holds the link.

use super::{Packages, cache::Tag};
use crate::uplink::{Connection, Route};
use anyhow::{Context, Result, bail};
use http_body_util::BodyExt;
use rackd_model::{Digest, Mirror};
use rackd_protocol::link::services::{MIRROR_STATUS, PACKAGE, PackageWanted, UNFRAMED, Validators};
use std::{
    fs::File,
    sync::{Arc, Weak},
    time::Duration,
};
use tokio::{
    sync::{Mutex, watch},
    task::block_in_place,
    time::{sleep, timeout},
};

/// Files wanted at one time, with those that wait for a turn.
const FLIGHTS: usize = 1024;
/// Longer than the region waits for a mirror, so that its reason arrives.
const SILENCE: Duration = Duration::from_secs(90);
/// How long a connection waits for the next file, which apt asks for at once.
const LINGER: Duration = Duration::from_secs(2);
/// A fetch that no node waits for is given up once it has stood still this long.
const STALL: Duration = Duration::from_secs(10);

/// The paced connection that all packages take, so that no order is behind their bytes.
pub(super) type Shared = Mutex<Weak<(Connection, Route)>>;

#[derive(Clone)]
pub(crate) enum Flight {
    Asking,
    Arriving(Arrival),
    Missing,
    /// The cache's copy is the mirror's.
    Unchanged,
    Failed(String),
}

#[derive(Clone)]
pub(super) struct Arrival {
    pub file: Arc<File>,
    pub size: Option<u64>,
    pub modified: Option<String>,
    pub written: u64,
    pub whole: bool,
}

impl Packages {
    /// Starts fetching a file, unless that is under way.
    pub(super) fn flight(
        self: &Arc<Self>,
        key: Digest,
        file: Mirror,
        wanted: PackageWanted,
    ) -> watch::Receiver<Flight> {
        let mut flights = self.flights.lock();
        if let Some(flight) = flights.get(&key) {
            return flight.clone();
        }
        if flights.len() >= FLIGHTS {
            let reason = format!("{FLIGHTS} files are on their way already");
            return watch::channel(Flight::Failed(reason)).1;
        }
        let (tell, flight) = watch::channel(Flight::Asking);
        flights.insert(key, flight.clone());
        let this = self.clone();
        tokio::spawn(async move {
            let mut used = None;
            let ending = tokio::select! {
                ending = this.fetch_package(&file, &wanted, &tell, &mut used) => ending,
                () = until_abandoned(&tell) => Ok(Flight::Failed("the mirror is silent".to_owned())),
            };
            // Whoever has heard the end and asks again must start afresh.
            this.flights.lock().remove(&key);
            tell.send_replace(ending.unwrap_or_else(|error| Flight::Failed(format!("{error:#}"))));
            drop(tell);
            sleep(LINGER).await;
            drop(used);
        });
        flight
    }

    async fn fetch_package(
        &self,
        file: &Mirror,
        wanted: &PackageWanted,
        tell: &watch::Sender<Flight>,
        used: &mut Option<Arc<(Connection, Route)>>,
    ) -> Result<Flight> {
        let _turn = self.turns.acquire(file.origin()).await;
        let route = self.uplink.route().context("the region is away")?;
        let fetch = async {
            let (region, _) = &**used.insert(self.connection_for_packages(&route).await?);
            self.receive_package(region, file, wanted, tell).await
        };
        let ending = route.ended.run_until_cancelled(fetch).await;
        ending.context("the link went down")?
    }

    async fn connection_for_packages(&self, route: &Route) -> Result<Arc<(Connection, Route)>> {
        let mut shared = self.connection.lock().await;
        let works = |it: &Arc<(Connection, Route)>| it.0.is_open() && !it.1.ended.is_cancelled();
        if let Some(open) = shared.upgrade().filter(works) {
            return Ok(open);
        }
        let open = Arc::new((self.uplink.dial_for_files(route).await?, route.clone()));
        *shared = Arc::downgrade(&open);
        Ok(open)
    }

    async fn receive_package(
        &self,
        region: &Connection,
        file: &Mirror,
        wanted: &PackageWanted,
        tell: &watch::Sender<Flight>,
    ) -> Result<Flight> {
        let key = Digest::of(wanted.url.as_bytes());
        let answer = timeout(SILENCE, region.open(PACKAGE, wanted)).await;
        let (head, mut body) = answer.context("the region stayed silent")??.into_parts();
        self.silent.lock().remove(&file.origin());
        let header = |name: &str| Some(head.headers.get(name)?.to_str().ok()?.to_owned());
        match header(MIRROR_STATUS).as_deref() {
            Some("200") => {}
            Some("304") => return Ok(Flight::Unchanged),
            Some("404" | "410") => {
                let tag = Tag {
                    missing: true,
                    ..Tag::default()
                };
                block_in_place(|| self.cache.begin(None)?.finish(key, &tag))?;
                return Ok(Flight::Missing);
            }
            other => bail!("the mirror answered {}", other.unwrap_or_default()),
        }
        let validators = Validators {
            etag: header("etag"),
            modified: header("last-modified"),
        };
        let size = header("content-length").and_then(|text| text.parse().ok());
        let mut draft = block_in_place(|| self.cache.begin(size))?;
        let mut arrival = Arrival {
            file: Arc::new(draft.reader()?),
            size,
            modified: validators.modified.clone(),
            written: 0,
            whole: false,
        };
        let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
        while let Some(frame) = timeout(SILENCE, body.frame()).await? {
            let bytes = frame?.into_data().unwrap_or_default();
            arrival.written = block_in_place(|| draft.write(&bytes))?;
            hash.update(&bytes);
            self.uplink.throttle.pay(bytes.len()).await;
            // The last piece waits until the file is in the cache.
            if Some(arrival.written) != size {
                tell.send_replace(Flight::Arriving(arrival.clone()));
            }
        }
        anyhow::ensure!(
            size.is_none_or(|size| size == arrival.written),
            "the file was cut short"
        );
        let named = file.named_digest();
        anyhow::ensure!(
            named.is_none_or(|named| named == hash.finish().into()),
            "the mirror's file does not have the SHA-256 in its name"
        );
        if named.is_some() || header(UNFRAMED).is_none() {
            let tag = Tag {
                missing: false,
                validators,
                whole: true,
            };
            block_in_place(|| draft.finish(key, &tag))?;
        }
        Ok(Flight::Arriving(Arrival {
            whole: true,
            ..arrival
        }))
    }
}

async fn until_abandoned(tell: &watch::Sender<Flight>) {
    let mut own = tell.subscribe();
    // The other listener is the list of flights.
    while timeout(STALL, own.changed()).await.is_ok() || tell.receiver_count() > 2 {}
}
