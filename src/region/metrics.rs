//! What a region tells its monitoring.

use super::Region;
use rackd_metrics::Scrape;
use rackd_model::State;
use rackd_protocol::api::{RackInfo, RegionStatus, WebhookState, WebhookStatus};
use std::{sync::Arc, time::Duration};
use tokio::time::timeout;

/// For the database to answer. Twice this is within Prometheus's usual 10 s.
const TIMEOUT: Duration = Duration::from_secs(3);

impl Region {
    /// Whether its database answers, and has shown no damage.
    pub async fn is_ready(self: &Arc<Self>) -> bool {
        let region = self.clone();
        let probe = async move { region.read(|_| Ok(())).await.is_ok() };
        self.store.is_usable()
            && timeout(TIMEOUT, self.readiness.get(probe)).await == Ok(Some(true))
    }

    pub async fn measure(self: &Arc<Self>, scrape: &mut Scrape<'_>) {
        // The probe goes first, so that reads do not pile up behind a database that hangs.
        let status = match self.is_ready().await {
            true => timeout(TIMEOUT, self.status()).await.ok(),
            false => None,
        };
        let status = status.and_then(Result::ok);
        let help = "Whether this process can read the region's database";
        scrape.gauge("rackd_region_ready", help, status.is_some());
        let help = "How long this process's changes took, with the wait for their turn";
        scrape.timings("rackd_region_write_seconds", help, &self.writes);
        if let Ok(free) = self.blobs.free_bytes() {
            let help = "Room left for this process's part of the region's state";
            scrape.gauge("rackd_region_disk_free_bytes", help, free);
        }
        let help = "Messages that this process tried to send to webhooks";
        scrape.outcomes("rackd_webhook_attempts_total", help, self.attempts.counts());
        if let Some(status) = status {
            nodes(scrape, &status);
            racks(scrape, &status.racks);
            webhooks(scrape, &status.webhooks);
        }
    }
}

fn nodes(scrape: &mut Scrape<'_>, status: &RegionStatus) {
    let count = |state| status.nodes.get(state).copied().unwrap_or(0);
    let rows = State::ALL.iter().map(|it| ([it.to_string()], count(it)));
    scrape.gauges("rackd_region_nodes", "Nodes, by state", ["state"], rows);
}

fn racks(scrape: &mut Scrape<'_>, racks: &[RackInfo]) {
    let each = || racks.iter().map(|rack| ([rack.name.to_string()], rack));
    let help = "Whether a rack is connected to any of the region's processes";
    let rows = each().map(|(name, rack)| (name, rack.connected));
    scrape.gauges("rackd_region_rack_connected", help, ["rack"], rows);
    let help = "Facts that a rack had yet to send when it last spoke";
    let rows = each().map(|(name, rack)| (name, rack.backlog));
    scrape.gauges("rackd_region_rack_outbox_facts", help, ["rack"], rows);
    let name = "rackd_region_rack_certificate_expiry_timestamp_seconds";
    let rows = each().filter_map(|(name, rack)| Some((name, rack.certificate_expires?)));
    scrape.gauges(name, "When a rack's certificate ends", ["rack"], rows);
}

fn webhooks(scrape: &mut Scrape<'_>, hooks: &[WebhookStatus]) {
    let each = || hooks.iter().map(|hook| ([hook.name.to_string()], hook));
    let help = "Whether a webhook is failing or has stopped";
    let rows = each().map(|(name, hook)| (name, hook.state != WebhookState::Ok));
    scrape.gauges("rackd_webhook_failing", help, ["webhook"], rows);
    let help = "Events that a webhook has yet to be sent, or to pass over";
    let rows = each().map(|(name, hook)| (name, hook.backlog));
    scrape.gauges("rackd_webhook_backlog_events", help, ["webhook"], rows);
    let help = "Events that a webhook rejected, or that were trimmed before it came to them";
    let rows = each().map(|(name, hook)| (name, hook.lost));
    scrape.counters("rackd_webhook_lost_events_total", help, ["webhook"], rows);
}
