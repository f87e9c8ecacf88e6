//! Fetches the files that the rack lacks, resuming after a break.

use super::connection::Connection;
use crate::{link::rack::BLOBS, model::Blob, rack::Rack, storage::Intake};
use anyhow::{Result, ensure};
use http_body_util::BodyExt;
use std::time::{Duration, Instant};

/// Files up to this size travel beside the larger ones, so that a new
/// configuration never waits behind a disk image.
pub const SMALL: u64 = 16 << 20;
/// How long a file that could not be fetched or stored is left alone.
const RETRY: Duration = Duration::from_secs(5);

impl Rack {
    /// Fetches the files that `mine` picks, smallest first, for as long as it runs.
    pub(super) async fn keep_fetching(
        &self,
        region: &Connection,
        mine: fn(Blob) -> bool,
    ) -> Result<()> {
        let mut changes = self.cache.changes();
        loop {
            changes.mark_unchanged();
            let due = self.cache.missing().into_iter().filter(|(blob, arrival)| {
                mine(*blob)
                    && arrival
                        .failure
                        .as_ref()
                        .is_none_or(|(when, _)| when.elapsed() >= RETRY)
            });
            let Some((blob, arrival)) = due.min_by_key(|(blob, _)| blob.size) else {
                // Either a change or the time for a retry ends the wait.
                let _ = tokio::time::timeout(RETRY, changes.changed()).await;
                continue;
            };
            match self
                .download(region, blob)
                .await
                .map_err(|error| format!("{error:#}"))
            {
                Ok(()) => {
                    self.cache.arrived(blob);
                    self.ledger.ring_all();
                }
                Err(error) => {
                    if arrival.failure.is_none_or(|(_, before)| before != error) {
                        tracing::warn!("cannot fetch {}: {error}", blob.sha256);
                    }
                    self.cache.arriving(blob, |arrival| {
                        arrival.failure = Some((Instant::now(), error))
                    });
                }
            }
        }
    }

    async fn download(&self, region: &Connection, blob: Blob) -> Result<()> {
        let blobs = &self.cache.blobs;
        if self
            .uplink
            .own
            .as_ref()
            .is_some_and(|own| blobs.link_from(&own.blobs, blob.sha256).is_ok())
        {
            return Ok(());
        }
        let mut intake = blobs.resume(blob.sha256).await?;
        if intake.size() < blob.size
            && let Err(error) = self.receive(region, blob, &mut intake).await
        {
            intake.pause().await?;
            return Err(error);
        }
        intake.finish(Some(blob)).await?;
        Ok(())
    }

    async fn receive(&self, region: &Connection, blob: Blob, intake: &mut Intake) -> Result<()> {
        let mut body = region
            .fetch(&format!("{BLOBS}/{}", blob.sha256), intake.size())
            .await?;
        while let Some(frame) = body.frame().await {
            intake
                .write(&frame?.into_data().unwrap_or_default())
                .await?;
            ensure!(
                intake.size() <= blob.size,
                "the region sent more than the file holds"
            );
            self.cache.arriving(blob, |arrival| {
                (arrival.received, arrival.progressed) = (intake.size(), Some(Instant::now()));
            });
        }
        Ok(())
    }
}
