//! The rack role: answers the admin network from memory, keeps what it saw
//! until the region has it, and carries on when the region is away.

mod activity;
mod cache;
mod clock;
mod commands;
mod deadlines;
mod doctor;
mod handovers;
mod ledger;
mod local;
mod metrics;
mod network;
mod overview;
mod packages;
mod peer;
mod power;
mod probe;
mod serve;
mod services;
mod timeline;
mod upkeep;
mod uplink;
mod wake;
mod why;

pub use commands::Operator;
#[cfg(feature = "simulation")]
pub use serve::simulated::{AtRack, SimulatedRack};
pub use uplink::{OwnRegion, RegionUrl};

use activity::{Activity, BootFlag};
use anyhow::Context;
use cache::Cache;
use ledger::Ledger;
use network::Network;
use rackd_metrics::Recent;
use rackd_model::{FactKind, Name, Rate, Time};
use rackd_net::{
    dhcp,
    interfaces::{self, Selector},
    tftp,
};
use rackd_protocol::api::{RackOverview, RackStatus};
use rackd_storage::{Blobs, holds_data, inspect_database, private_folder};
use std::{
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};
use timeline::{Step, Timelines};
use tokio::task::JoinSet;
use uplink::Uplink;

/// How long a starting rack waits to hear from its region before it calls
/// itself ready. It serves from its own disk meanwhile.
const FIRST_CONTACT: Duration = Duration::from_secs(3);

/// The `[rack]` table.
#[derive(Debug)]
pub struct Settings {
    pub name: Name,
    pub admin: Vec<Selector>,
    pub http_port: u16,
    pub files: Option<PathBuf>,
    pub regions: Vec<RegionUrl>,
    pub join_token_file: Option<PathBuf>,
    pub image_rate: Option<Rate>,
}

pub struct Rack {
    settings: Settings,
    ledger: Arc<Ledger>,
    cache: Cache,
    timelines: Arc<Timelines>,
    activity: Arc<Activity>,
    dhcp: dhcp::Server,
    tftp: tftp::Server,
    network: Network,
    overview: Recent<RackOverview>,
    peers: peer::Peers,
    services: services::Services,
    packages: packages::Packages,
    throttle: uplink::Throttle,
    power: Arc<rackd_power::Controller>,
    uplink: Uplink,
    counts: Arc<metrics::Counts>,
}

impl Rack {
    /// Fails if what is stored is too new or damaged, and writes nothing.
    pub fn inspect(folder: &Path) -> anyhow::Result<()> {
        let database = folder.join("rack.db");
        anyhow::ensure!(
            holds_data(&database) || !folder.join("secret.key").exists(),
            "{} is missing or empty, and this rack has run before; put it back, or remove \
             that folder to rebuild the rack, which loses what its region has not heard",
            database.display()
        );
        inspect_database(&database, ledger::MIGRATIONS.len())?;
        inspect_database(&folder.join("leases.db"), dhcp::STORE_FORMAT as usize)
    }

    /// Whether the rack in `folder` has had a site from a region.
    pub fn has_site(folder: &Path) -> anyhow::Result<bool> {
        ledger::has_site(folder)
    }

    /// Returns once it is serving. Its tasks go into `services`.
    pub async fn start(
        settings: Settings,
        folder: &Path,
        own_region: Option<OwnRegion>,
        services: &mut JoinSet<()>,
    ) -> anyhow::Result<Arc<Self>> {
        let rack = Self::open(settings, folder, own_region).await?;
        rack.load_names().await?;
        let links = interfaces::watch()
            .await
            .context("cannot list the network interfaces")?;
        services.spawn(rack.clone().follow_interfaces(links));
        services.spawn(rack.ledger.clone().keep_writing());
        services.spawn(rack.clone().keep_linked());
        services.spawn(rack.clone().keep_peers());
        services.spawn(rack.clone().keep_taking_over());
        services.spawn(rack.clone().keep_serving_names_and_time());
        services.spawn(rack.clone().keep_deadlines());
        services.spawn(rack.clone().keep_waking());
        services.spawn(rack.clone().keep_fetching());
        services.spawn(rack.clone().keep_checking());
        services.spawn(rack.clone().keep_scrubbing());
        services.spawn(rack.clone().keep_cache_tidy());
        services.spawn(rack.ledger.clone().keep_clock());
        // A region that is slow to answer is no reason to wait longer.
        let _ = tokio::time::timeout(FIRST_CONTACT, rack.first_contact()).await;
        rack.trust_grants();
        Ok(rack)
    }

    /// Ends once the region has answered a poll, or cannot be reached.
    async fn first_contact(&self) {
        self.uplink.tried().await;
        if self.uplink.state().error.is_none() {
            // The sender is the ledger's, so the wait cannot fail.
            let _ = self.ledger.progress().wait_for(|now| !now.poll.first).await;
        }
    }

    async fn open(
        settings: Settings,
        folder: &Path,
        own_region: Option<OwnRegion>,
    ) -> anyhow::Result<Arc<Self>> {
        if let Some(files) = &settings.files {
            std::fs::read_dir(files).with_context(|| {
                format!(
                    "cannot serve files from {}; make that folder, or take the key out",
                    files.display()
                )
            })?;
        }
        private_folder(folder)?;
        let ledger = Arc::new(Ledger::open(folder, &settings.name)?);
        let cache = Cache::new(Blobs::open(folder.join("blobs"))?);
        ledger.resume_clock().await?;
        cache.check_basics(&ledger.view());
        cache.review(&ledger.view());
        let timelines = Arc::new(Timelines::new(Time::now()));
        let activity = Arc::<Activity>::default();
        let heard = (ledger.clone(), timelines.clone(), activity.clone());
        let news = tokio::sync::watch::Sender::new(());
        let granted = news.clone();
        let counts = Arc::<metrics::Counts>::default();
        let counted = counts.clone();
        let on_report = move |report: dhcp::Report| {
            counted.dhcp.count(&report.outcome);
            if let dhcp::Outcome::Acked { .. } | dhcp::Outcome::Declined { .. } = report.outcome {
                // Only a peer that is waiting for news listens.
                let _ = granted.send(());
            }
            heard_dhcp(&heard.0, &heard.1, &heard.2, report);
        };
        let leases_kept = holds_data(&folder.join("leases.db"));
        handovers::resume(&ledger, leases_kept).await?;
        let dhcp = dhcp::Server::start(
            &folder.join("leases.db"),
            ledger.shared_view(),
            settings.http_port,
            on_report,
        )?;
        if dhcp.paused {
            handovers::after_pause(&ledger);
        }
        let peers = peer::Peers::open(&ledger, &dhcp, leases_kept, news).await?;
        let packages = packages::Packages::open(&folder.join("packages"))?;
        let rack = Arc::new_cyclic(|rack: &Weak<Self>| {
            let rack = rack.clone();
            Self {
                services: services::Services::new(rack.clone()),
                packages,
                throttle: uplink::Throttle::new(settings.image_rate),
                tftp: tftp::Server::new(move |request| {
                    rack.upgrade()
                        .ok_or(tftp::Refusal::Denied)?
                        .open_tftp(request)
                }),
                network: Network::default(),
                overview: Recent::default(),
                power: Arc::new(rackd_power::Controller::new(folder.join("certificates"))),
                uplink: Uplink::new(own_region),
                settings,
                ledger,
                cache,
                timelines,
                dhcp,
                activity,
                peers,
                counts,
            }
        });

        Ok(rack)
    }

    pub fn status(&self) -> RackStatus {
        let link = self.uplink.state();
        let nodes = self.ledger.view().nodes.len() as u64;
        RackStatus {
            name: self.settings.name.clone(),
            link: link.link,
            link_error: link.error,
            link_url: link.path.and_then(|path| path.url),
            disk_error: self.disk_error(),
            backlog: self.ledger.backlog(),
            nodes,
            transfer: self.cache.transfer(),
            interfaces: self.network.status(),
        }
    }

    /// What is wrong, if a thread has died or hangs.
    pub fn fault(&self) -> Option<String> {
        self.dhcp.fault().or_else(|| self.tftp.fault())
    }

    /// Stops answering, and writes out the facts that nobody was waiting for.
    pub async fn stop(&self) {
        self.dhcp.set_interfaces(&[]);
        self.tftp.set_interfaces(&[]);
        self.ledger.flush().await;
    }
}

/// Runs on DHCP's threads, so it only touches memory.
fn heard_dhcp(ledger: &Ledger, timelines: &Timelines, activity: &Activity, report: dhcp::Report) {
    let Some(mac) = report.mac() else {
        return timelines.log(format_args!("dhcp: {report}"));
    };
    let node = ledger.view().nodes.by_mac(mac).cloned();
    if let (Some(node), dhcp::Outcome::Acked { ip, .. }) = (&node, &report.outcome)
        && let Some(deployment) = node.tenure().filter(|_| node.reserved_ip().is_none())
        && (report.kind != dhcp::ClientKind::Os || mac == node.spec.mac)
    {
        let ip = *ip;
        ledger.note(node.id, FactKind::Addressed { deployment, ip });
    }
    if report.kind != dhcp::ClientKind::Os
        && node.as_ref().is_some_and(|node| node.deployment.is_some())
    {
        activity.set(mac, BootFlag::Starting);
    }
    if report.outcome != dhcp::Outcome::OwnProbe {
        timelines.add(
            mac,
            node.as_deref(),
            Time::now(),
            Step::Dhcp(Box::new(report)),
        );
    }
}
