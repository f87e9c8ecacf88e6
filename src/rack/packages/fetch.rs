//! Brings one file from the region to the shelf, while any number of nodes
//! read along. No node's pace holds the link.

use super::shelf::Tag;
use crate::{
    link::services::{MIRROR_STATUS, PACKAGE, PackageWanted, Validators},
    model::Digest,
    rack::{Rack, uplink::Connection},
    sync::lock,
};
use anyhow::{Context, Result, bail};
use http_body_util::BodyExt;
use std::{
    fs::File,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{sync::watch, task::block_in_place, time::timeout};

/// Files wanted at one time, with those that wait for a turn.
const FLIGHTS: usize = 1024;
/// Longer than the region waits for a mirror, so that its reason arrives.
const SILENCE: Duration = Duration::from_secs(90);
/// How long a connection waits for the next file, which apt asks for at once.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub enum Flight {
    Asking,
    Arriving(Arrival),
    Missing,
    /// The shelf's copy is the mirror's.
    Unchanged,
    Failed(String),
}

#[derive(Clone)]
pub struct Arrival {
    pub file: Arc<File>,
    pub size: Option<u64>,
    pub modified: Option<String>,
    pub written: u64,
    pub whole: bool,
}

impl Rack {
    /// Starts fetching a file, unless that is under way.
    pub(super) fn flight(
        self: &Arc<Self>,
        key: Digest,
        wanted: PackageWanted,
    ) -> watch::Receiver<Flight> {
        let mut flights = lock(&self.packages.flights);
        if let Some(flight) = flights.get(&key) {
            return flight.clone();
        }
        if flights.len() >= FLIGHTS {
            return watch::channel(Flight::Failed(format!(
                "{FLIGHTS} files are on their way already"
            )))
            .1;
        }
        let (tell, flight) = watch::channel(Flight::Asking);
        flights.insert(key, flight.clone());
        let rack = self.clone();
        tokio::spawn(async move {
            let ending = rack.fetch_package(key, &wanted, &tell).await;
            // Whoever has heard the end and asks again must start afresh.
            lock(&rack.packages.flights).remove(&key);
            tell.send_replace(ending.unwrap_or_else(|error| Flight::Failed(format!("{error:#}"))));
            drop(tell);
            tokio::time::sleep(LINGER).await;
            lock(&rack.packages.idle).retain(|(_, since)| since.elapsed() < LINGER);
        });
        flight
    }

    async fn fetch_package(
        &self,
        key: Digest,
        wanted: &PackageWanted,
        tell: &watch::Sender<Flight>,
    ) -> Result<Flight> {
        let _turn = self.packages.turns.acquire().await?;
        let route = self.route().context("the region is away")?;
        let fetch = async {
            let idle = lock(&self.packages.idle).pop();
            let region = match idle {
                Some((open, _)) => open,
                None => self.dial_for_files(&route).await?,
            };
            let ending = self.receive_package(&region, key, wanted, tell).await?;
            lock(&self.packages.idle).push((region, Instant::now()));
            Ok(ending)
        };
        let ending = route.ended.run_until_cancelled(fetch).await;
        ending.context("the link went down")?
    }

    async fn receive_package(
        &self,
        region: &Connection,
        key: Digest,
        wanted: &PackageWanted,
        tell: &watch::Sender<Flight>,
    ) -> Result<Flight> {
        let answer = timeout(SILENCE, region.open(PACKAGE, wanted)).await;
        let (head, mut body) = answer.context("the region stayed silent")??.into_parts();
        let header = |name: &str| Some(head.headers.get(name)?.to_str().ok()?.to_owned());
        match header(MIRROR_STATUS).as_deref() {
            Some("200") => {}
            Some("304") => return Ok(Flight::Unchanged),
            Some("404" | "410") => {
                let tag = Tag {
                    missing: true,
                    ..Tag::default()
                };
                block_in_place(|| self.packages.shelf.begin(None)?.finish(key, &tag))?;
                return Ok(Flight::Missing);
            }
            other => bail!("the mirror answered {}", other.unwrap_or_default()),
        }
        let validators = Validators {
            etag: header("etag"),
            modified: header("last-modified"),
        };
        let size = header("content-length").and_then(|text| text.parse().ok());
        let mut draft = block_in_place(|| self.packages.shelf.begin(size))?;
        let mut arrival = Arrival {
            file: Arc::new(draft.reader()?),
            size,
            modified: validators.modified.clone(),
            written: 0,
            whole: false,
        };
        while let Some(frame) = timeout(SILENCE, body.frame()).await? {
            let bytes = frame?.into_data().unwrap_or_default();
            arrival.written = block_in_place(|| draft.write(&bytes))?;
            self.throttle.pay(bytes.len()).await;
            // The last piece waits until the file is on the shelf.
            if Some(arrival.written) != size {
                tell.send_replace(Flight::Arriving(arrival.clone()));
            }
        }
        anyhow::ensure!(
            size.is_none_or(|size| size == arrival.written),
            "the file was cut short"
        );
        block_in_place(|| {
            draft.finish(
                key,
                &Tag {
                    missing: false,
                    validators,
                },
            )
        })?;
        Ok(Flight::Arriving(Arrival {
            whole: true,
            ..arrival
        }))
    }
}
