//! The rack role: answers the admin network from memory, keeps what it saw
//! until the region has it, and carries on when the region is away.
//!
//! It is made of parts. Each is a struct whose fields are its own state and the
//! parts that it may use; `parts.rs` wires them together, and [`Rack`] starts them.
//!
//! Locks are taken in this order:
//!
//! 1. at most one async lock: `Peers::stored`, `Packages::connection`, `Overview::recent`
//!    or `Tried::turn`;
//! 2. the ledger's disk, outbox and view;
//! 3. the zones and the directory (`Resolver`), or the sockets (`Services`);
//! 4. the leases (`dhcp::Server`).
//!
//! Every other lock is private to one part, which takes none of these under it.

mod activity;
mod bmc_check;
mod cache;
mod clock;
mod commands;
mod deadlines;
mod doctor;
mod handovers;
mod ledger;
mod local;
mod logs;
mod media;
mod metrics;
mod network;
mod overview;
mod packages;
mod parts;
mod peer;
mod power;
mod probe;
mod serial;
mod serve;
mod services;
mod timeline;
mod upkeep;
mod uplink;
mod wake;
mod why;

pub use commands::Operator;
pub(crate) use metrics::Health;
pub use serial::{Filtered, TerminalFilter};
#[cfg(feature = "simulation")]
pub use serve::simulated::{AtRack, SimulatedRack, Wire};
pub use uplink::{OwnRegion, RegionUrl};

use anyhow::Context;
use axum::{Router, routing::MethodRouter};
use ledger::Ledger;
use network::Listeners;
use parts::Parts;
use rackd_model::{Name, Rate};
use rackd_net::{
    dhcp,
    interfaces::{self, Selector},
};
use rackd_storage::{holds_data, inspect_database};
use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use tokio::task::JoinSet;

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
    pub health: Arc<Health>,
    routes: Router,
    listeners: Arc<Listeners>,
    ledger: Arc<Ledger>,
    journal: Arc<timeline::Journal>,
    consoles: Arc<serial::Consoles>,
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
        let parts = Parts::open(settings, folder, own_region).await?;
        let (ledger, listeners) = (parts.ledger, parts.listeners);
        let (uplink, upkeep, peers) = (parts.uplink, parts.upkeep, parts.peers);
        parts.services.load_names().await?;
        let links = interfaces::watch()
            .await
            .context("cannot list the network interfaces")?;
        services.spawn(listeners.clone().follow_interfaces(links));
        services.spawn(ledger.clone().keep_writing());
        services.spawn(ledger.clone().keep_clock());
        services.spawn(uplink.clone().keep_linked(parts.replicator));
        services.spawn(uplink.clone().keep_fetching(upkeep.clone()));
        services.spawn(peers.clone().run());
        services.spawn(parts.handovers.run());
        services.spawn(parts.services.run());
        services.spawn(parts.deadlines.run());
        services.spawn(parts.waker.power.clone().follow_loaders());
        services.spawn(parts.waker.run());
        let consoles = parts.queries.consoles.clone();
        services.spawn(consoles.clone().run());
        services.spawn(parts.journal.clone().keep_saving());
        services.spawn(upkeep.clone().keep_checking());
        services.spawn(upkeep.clone().keep_scrubbing());
        services.spawn(upkeep.keep_cache_tidy());
        // A region that is slow to answer is no reason to wait longer.
        let _ = tokio::time::timeout(FIRST_CONTACT, uplink.first_contact()).await;
        peers.trust_grants();
        Ok(Arc::new(Self {
            health: parts.health,
            routes: local::routes(parts.queries, parts.commands),
            listeners,
            ledger,
            journal: parts.journal,
            consoles,
        }))
    }

    /// The API of a host that is only a rack.
    pub fn api(&self, status: MethodRouter) -> Router {
        rackd_http::with_error_shape(
            self.routes.clone().route("/v1/status", status),
            "this host is only a rack; give that command to its region",
        )
    }

    /// What is wrong, if a thread has died or hangs.
    pub fn fault(&self) -> Option<String> {
        (self.listeners.dhcp.fault()).or_else(|| self.listeners.tftp.fault())
    }

    /// Stops answering, and writes out the facts that nobody was waiting for.
    pub async fn stop(&self) {
        self.listeners.dhcp.set_interfaces(&[]);
        self.listeners.tftp.set_interfaces(&[]);
        self.ledger.flush().await;
        self.journal.clone().flush().await;
        self.consoles.stop().await;
    }
}
