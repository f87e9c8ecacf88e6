//! The rack at a glance. It visits every lease and timeline, so it is worked out
//! only when somebody asks, and then kept for whoever asks next.

use super::Rack;
use crate::{
    api::{PoolView, RackOverview, Transfer},
    dhcp::Usage,
    model::{DhcpMode, Image, Name, Time},
};
use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{sync::Mutex, task::spawn_blocking};

/// An overview is kept this many times as long as it took, so that any number of
/// viewers cost the rack less than a tenth of a core.
const REST: u32 = 10;
const LEAST_KEPT: Duration = Duration::from_secs(1);

/// The last overview, and until when it will do.
#[derive(Default)]
pub struct Kept(Arc<Mutex<Option<(Instant, RackOverview)>>>);

impl Rack {
    pub async fn overview(self: &Arc<Self>) -> RackOverview {
        let mut kept = self.overview.0.clone().lock_owned().await;
        if let Some((_, overview)) = kept.as_ref().filter(|(end, _)| Instant::now() < *end) {
            return overview.clone();
        }
        let rack = self.clone();
        // It holds the lock, since the work goes on if the caller hangs up.
        let survey = move || {
            let began = Instant::now();
            let overview = RackOverview {
                rack: rack.settings.name.clone(),
                error: None,
                pools: rack.pools(),
                boots: rack.census(),
                images: rack.image_progress(),
            };
            let end = Instant::now() + LEAST_KEPT.max(began.elapsed() * REST);
            *kept = Some((end, overview.clone()));
            overview
        };
        spawn_blocking(survey).await.unwrap_or_else(|error| {
            RackOverview::unanswered(self.settings.name.clone(), error.to_string())
        })
    }

    fn pools(&self) -> BTreeMap<Name, PoolView> {
        let interfaces = self.network.status();
        let own = interfaces.iter().flat_map(|it| &it.addresses);
        let own: Vec<_> = own.map(|net| net.addr()).collect();
        let taken = self.dhcp.leases().taken(Time::now());
        let view = self.ledger.view();
        let usage = Usage::new(taken, &view);
        let served = view.subnets().filter(|(_, it)| it.dhcp == DhcpMode::Serve);
        let used = served.filter_map(|(name, subnet)| {
            let used = usage.of(subnet, &own)?;
            let pool = PoolView {
                size: used.size,
                leased: used.leased,
                declined: used.declined,
                reserved: used.reserved,
                free: used.free,
            };
            Some((name.clone(), pool))
        });
        used.collect()
    }

    fn image_progress(&self) -> BTreeMap<Name, Transfer> {
        let view = self.ledger.view();
        let is_needed =
            |image: &&Image| !image.secret || image.blobs().all(|it| self.cache.wants(it.sha256));
        let progress = view.images.values().filter(is_needed).map(|image| {
            let bytes = image.blobs().map(|blob| blob.size).sum();
            let whole = Transfer {
                files: 0,
                total_bytes: bytes,
                received_bytes: bytes,
            };
            let lacking = self.cache.lacking(image.blobs());
            (image.name.clone(), lacking.unwrap_or(whole))
        });
        progress.collect()
    }
}
