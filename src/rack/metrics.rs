//! What a rack tells its monitoring. None of it needs the region.

use crate::{
    cache::Cache, ledger::Ledger, network::Network, overview::Overview, services::Services,
    uplink::Uplink,
};
use rackd_http::{Answered, Direct, Sent};
use rackd_metrics::{CounterVec, Scrape, labelled};
use rackd_model::DhcpMode;
use rackd_net::{dhcp, tftp};
use rackd_protocol::api::{Link, RackOverview, RackStatus, Stage, Verdict};
use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};
use tokio::task::block_in_place;

/// What has come of packets and requests since the rack started.
#[derive(Default)]
pub(crate) struct Counts {
    pub dhcp: CounterVec<dhcp::Outcome>,
    pub tftp: CounterVec<tftp::Ending>,
    pub tftp_refusals: CounterVec<tftp::Refusal>,
    pub tftp_bytes: AtomicU64,
    pub http: CounterVec<Answered>,
    pub http_transfers: CounterVec<Delivery>,
    pub http_turned_away: AtomicU64,
}

/// Whether all of a response's body left.
pub(crate) struct Delivery(bool);

impl From<Sent> for Delivery {
    fn from(sent: Sent) -> Self {
        Self(sent.reached == sent.end)
    }
}

labelled!(Delivery {
    Self(true) => "complete",
    Self(false) => "broken",
});

/// Reads the other parts, and changes none.
pub struct Health {
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) cache: Arc<Cache>,
    pub(crate) dhcp: Arc<dhcp::Server>,
    pub(crate) network: Arc<Network>,
    pub(crate) uplink: Arc<Uplink>,
    pub(crate) services: Arc<Services>,
    pub(crate) overview: Arc<Overview>,
    pub(crate) counts: Arc<Counts>,
}

impl Health {
    pub fn status(&self) -> RackStatus {
        let link = self.uplink.state();
        let nodes = self.ledger.view().nodes.len() as u64;
        RackStatus {
            name: self.ledger.rack.clone(),
            link: link.link,
            link_error: link.error,
            link_url: link.path.and_then(|path| path.url),
            disk_error: self.uplink.disk_error(),
            backlog: self.ledger.backlog(),
            nodes,
            transfer: self.cache.transfer(),
            interfaces: self.network.status(),
        }
    }

    /// Whether it can boot machines, which takes no link.
    pub fn is_ready(&self) -> bool {
        self.uplink.state().link != Link::Joining
            && self.network.status().iter().any(|link| link.serving)
            && self.uplink.disk_error().is_none()
    }

    /// Whether a listener on `own` must keep out `visitor`, since it comes from
    /// where machines boot, and `own` does not say that this is wanted.
    pub fn keeps_out(&self, own: Ipv4Addr, visitor: Ipv4Addr) -> bool {
        let admin = self.network.addresses();
        let boots = (self.ledger.view().subnet_of(visitor))
            .is_some_and(|(_, subnet)| subnet.dhcp != DhcpMode::Off);
        (boots || admin.iter().any(|net| net.contains(&visitor)))
            && admin.iter().all(|net| net.addr() != own)
    }

    pub async fn measure(&self, sheet: &mut Scrape<'_>) {
        let sheet = &mut sheet.about("rack", self.ledger.rack.to_string());
        measure_overview(sheet, &self.overview.get().await);
        block_in_place(|| self.measure_health(sheet));
        self.measure_services(sheet);
    }

    fn measure_health(&self, sheet: &mut Scrape<'_>) {
        let status = self.status();
        let help = "Whether the rack can boot machines";
        sheet.gauge("rackd_rack_ready", help, self.is_ready());
        let help = "Whether DHCP, TFTP and HTTP are served on an admin interface";
        let interfaces = status.interfaces.into_iter();
        let serving = interfaces.map(|link| ([link.name], link.serving));
        sheet.gauges("rackd_interface_serving", help, ["interface"], serving);

        let help = "Whether the rack is linked to its region";
        sheet.gauge("rackd_link_up", help, status.link == Link::Up);
        if let Some(path) = self.uplink.state().path {
            let help = "How long the last heartbeat took";
            sheet.gauge("rackd_link_round_trip_seconds", help, path.round_trip);
            let help = "How far the rack's clock is ahead of the region's";
            let lead = path.clock_lead_millis as f64 / 1000.0;
            sheet.gauge("rackd_clock_lead_seconds", help, lead);
        }
        let help = "Facts that the region has not acknowledged";
        sheet.gauge("rackd_outbox_facts", help, status.backlog);

        let help = "Whether facts or the region's changes cannot be stored";
        sheet.gauge("rackd_disk_failing", help, status.disk_error.is_some());
        if let Ok(free) = self.cache.blobs.free_bytes() {
            let help = "Room left for the rack's state";
            sheet.gauge("rackd_disk_free_bytes", help, free);
        }
        let transfer = status.transfer;
        let help = "Bytes of images and other files that have yet to reach the rack";
        let missing = transfer.total_bytes.saturating_sub(transfer.received_bytes);
        sheet.gauge("rackd_files_missing_bytes", help, missing);
    }

    fn measure_services(&self, sheet: &mut Scrape<'_>) {
        let counts = &self.counts;
        let help = "DHCP packets, by what became of them";
        sheet.outcomes("rackd_dhcp_packets_total", help, counts.dhcp.counts());
        let (flushes, failures) = self.dhcp.flushes();
        let help = "How long it took to make a batch of leases durable";
        sheet.timings("rackd_lease_flush_seconds", help, flushes);
        let help = "Batches of leases that could not be stored";
        sheet.counter("rackd_lease_flush_failures_total", help, failures);

        let help = "TFTP requests, by how they ended";
        let ended = counts.tftp.counts().chain(counts.tftp_refusals.counts());
        sheet.outcomes("rackd_tftp_requests_total", help, ended);
        let help = "Bytes of files in TFTP transfers that have ended";
        let bytes = counts.tftp_bytes.load(Relaxed);
        sheet.counter("rackd_tftp_sent_bytes_total", help, bytes);

        let help = "HTTP requests on the admin network, by their answer";
        sheet.outcomes("rackd_http_requests_total", help, counts.http.counts());
        let help = "Boot files and configurations sent by HTTP, by how that ended";
        let ended = counts.http_transfers.counts();
        sheet.outcomes("rackd_http_transfers_total", help, ended);
        let help = "Bytes sent by HTTP on the admin network";
        sheet.counter("rackd_http_sent_bytes_total", help, Direct::bytes_sent());
        let help = "HTTP connections that were refused, as too many were open";
        let refused = counts.http_turned_away.load(Relaxed);
        sheet.counter("rackd_http_refused_connections_total", help, refused);

        let dns = self.services.dns_counts();
        let help = "DNS queries, by what became of them";
        sheet.outcomes("rackd_dns_queries_total", help, dns.outcomes.counts());
        let help = "Bytes of DNS replies";
        sheet.counter("rackd_dns_sent_bytes_total", help, dns.bytes.load(Relaxed));
        let help = "Requests for the time that were answered";
        let replies = self.services.time.replies.load(Relaxed);
        sheet.counter("rackd_ntp_replies_total", help, replies);
    }
}

fn measure_overview(sheet: &mut Scrape<'_>, overview: &RackOverview) {
    let uses = overview.pools.iter().flat_map(|(subnet, pool)| {
        let uses = [
            ("leased", pool.leased),
            ("declined", pool.declined),
            ("reserved", pool.reserved),
            ("free", pool.free),
        ];
        uses.map(|(word, count)| ([subnet.to_string(), word.to_owned()], count))
    });
    let help = "The addresses of the rack's part of a pool, by their use";
    sheet.gauges("rackd_pool_addresses", help, ["subnet", "use"], uses);

    let boots = Stage::ALL.iter().flat_map(|stage| {
        Verdict::ALL.iter().map(move |verdict| {
            let groups = overview.boots.iter();
            let groups = groups.filter(|it| (it.stage, it.verdict) == (*stage, *verdict));
            let machines: u64 = groups.map(|it| it.machines).sum();
            ([stage.to_string(), verdict.to_string()], machines)
        })
    });
    let help = "Machines that are being deployed or have booted lately, by how far they have come";
    sheet.gauges("rackd_boot_machines", help, ["stage", "verdict"], boots);

    let images = || (overview.images.iter()).map(|(name, it)| ([name.to_string()], it));
    let help = "The size of an image that the rack needs";
    let sizes = images().map(|(name, it)| (name, it.total_bytes));
    sheet.gauges("rackd_image_size_bytes", help, ["image"], sizes);
    let help = "How much of an image has reached the rack";
    let received = images().map(|(name, it)| (name, it.received_bytes));
    sheet.gauges("rackd_image_received_bytes", help, ["image"], received);
}
