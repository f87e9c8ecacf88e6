//! Looks after the files in the cache: finds those that are damaged, and evicts
//! those that nothing uses.

use crate::{cache::Cache, ledger::Ledger};
use anyhow::ensure;
use rackd_model::{BinaryBytes, Blob, Digest};
use std::{collections::HashSet, sync::Arc, time::Duration};
use tokio::{
    task::{block_in_place, spawn_blocking},
    time::sleep,
};

const TIDY_INTERVAL: Duration = Duration::from_secs(600);
const SCRUB_INTERVAL: Duration = Duration::from_secs(86_400);
/// What images leave free, so that leases and facts can still be stored.
pub(crate) const RESERVE: u64 = 32 << 20;

pub(crate) struct Upkeep {
    pub ledger: Arc<Ledger>,
    pub cache: Arc<Cache>,
}

impl Upkeep {
    pub(super) fn arrived(&self, blob: Blob) {
        self.cache.arrived(blob);
        self.ledger.ring_all();
    }

    /// Checks each file that is here and not yet trusted, which needs no region.
    pub(super) async fn keep_checking(self: Arc<Self>) {
        let mut changes = self.cache.changes();
        loop {
            changes.mark_unchanged();
            let missing = self.cache.missing().into_iter().map(|(blob, _)| blob);
            let mut doubtful: Vec<_> = missing.filter(|it| self.cache.blobs.has(*it)).collect();
            doubtful.sort_by_key(|blob| blob.size);
            for blob in doubtful {
                let blobs = self.cache.blobs.clone();
                if let Ok(Ok(true)) = spawn_blocking(move || blobs.check(blob.sha256)).await {
                    self.arrived(blob);
                } else if self.cache.blobs.discard(blob.sha256).is_ok() {
                    self.cache.lost(blob);
                }
            }
            // The sender is in `self`, so the wait cannot fail.
            let _ = changes.changed().await;
            // A transfer rings for every packet.
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Reads every file once a day, for damage that came without a write.
    pub(super) async fn keep_scrubbing(self: Arc<Self>) {
        loop {
            sleep(SCRUB_INTERVAL).await;
            let needed = block_in_place(|| self.cache.review(&self.ledger.view()));
            for blob in needed {
                let blobs = self.cache.blobs.clone();
                let read = spawn_blocking(move || blobs.recheck(blob.sha256)).await;
                if !matches!(read, Ok(Ok(true))) && self.cache.blobs.discard(blob.sha256).is_ok() {
                    self.cache.lost(blob);
                }
            }
        }
    }

    /// Evicts the files that nothing has needed for two rounds, so that a
    /// node that is released and deployed again does not wait for them.
    pub(super) async fn keep_cache_tidy(self: Arc<Self>) {
        let mut before = block_in_place(|| self.needed());
        loop {
            sleep(TIDY_INTERVAL).await;
            block_in_place(|| {
                let now = self.needed();
                self.evict(&before, TIDY_INTERVAL);
                before = now;
            });
        }
    }

    /// Fails unless `bytes` more fit, after evicting at once all that is unused.
    pub(super) fn make_room(&self, bytes: u64) -> anyhow::Result<()> {
        let fits = || (self.cache.blobs.free_bytes()).map(|free| free >= bytes + RESERVE);
        if !fits()? {
            self.evict(&self.needed(), Duration::ZERO);
        }
        ensure!(
            fits()?,
            "the rack's disk has no room for {} more, beside the {} that it keeps for leases and facts",
            BinaryBytes(bytes),
            BinaryBytes(RESERVE)
        );
        Ok(())
    }

    fn needed(&self) -> HashSet<Digest> {
        let needed = self.cache.review(&self.ledger.view());
        needed.into_iter().map(|blob| blob.sha256).collect()
    }

    fn evict(&self, spared: &HashSet<Digest>, grace: Duration) {
        let keep = |sha256| spared.contains(&sha256) || self.cache.wants(sha256);
        if let Err(error) = self.cache.blobs.sweep(keep, grace) {
            tracing::warn!("cannot remove unused files: {error}");
        }
    }
}
