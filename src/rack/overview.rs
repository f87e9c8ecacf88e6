//! The rack at a glance. It visits every lease and timeline, so it is worked out
//! only when somebody asks, and then kept for whoever asks next.

use crate::{cache::Cache, ledger::Ledger, network::Network, why::Diagnostics};
use rackd_metrics::Recent;
use rackd_model::{DhcpMode, Image, Name, Time};
use rackd_net::dhcp::{self, Usage};
use rackd_protocol::api::{PoolView, RackOverview, Transfer};
use std::{collections::BTreeMap, sync::Arc};
use tokio::task::block_in_place;

/// An overview is kept this many times as long as it took, so that any number of
/// viewers cost the rack less than a tenth of a core.
const REST: u32 = 10;

pub(crate) struct Overview {
    pub ledger: Arc<Ledger>,
    pub cache: Arc<Cache>,
    pub dhcp: Arc<dhcp::Server>,
    pub network: Arc<Network>,
    pub diagnostics: Arc<Diagnostics>,
    pub recent: Recent<RackOverview>,
}

impl Overview {
    pub(crate) async fn get(self: &Arc<Self>) -> RackOverview {
        let this = self.clone();
        let survey = async move {
            block_in_place(|| RackOverview {
                rack: this.ledger.rack.clone(),
                error: None,
                pools: this.pools(),
                boots: this.diagnostics.census(),
                images: this.image_progress(),
            })
        };
        let found = self.recent.get_resting(REST, survey).await;
        found.unwrap_or_else(|| {
            let fault = "its survey panicked; see its log".to_owned();
            RackOverview::unanswered(self.ledger.rack.clone(), fault)
        })
    }

    fn pools(&self) -> BTreeMap<Name, PoolView> {
        let own = Vec::from_iter(self.network.addresses().iter().map(|net| net.addr()));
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
