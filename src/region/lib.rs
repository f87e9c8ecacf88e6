//! The region role: holds what operators want, tells each rack its replica, and
//! takes in what the racks saw.

mod access;
mod allocate;
mod apply;
mod authority;
mod backup;
mod changes;
mod clusters;
mod commands;
mod confine;
mod console;
mod credentials;
mod decisions;
mod declare;
mod editions;
mod errors;
mod facts;
mod files;
mod grants;
mod handovers;
mod hardware;
mod images;
mod listen;
mod membership;
mod metrics;
mod names;
mod netbox;
mod old_racks;
mod own_certificate;
mod pacing;
mod packages;
mod pairs;
mod planes;
mod presence;
mod racks;
mod recovery;
mod relay;
mod replica;
mod rescue;
mod resources;
mod resync;
mod revoked;
mod routes;
#[cfg(feature = "simulation")]
mod simulated;
mod start;
mod steps;
mod still_boots;
mod store;
mod vacated;
mod web_trust;
mod webhooks;

pub use access::Caller;
pub use backup::{move_to_postgres, restore};
pub use own_certificate::CertificateFiles;
pub use routes::{console_openapi, openapi};
#[cfg(feature = "simulation")]
pub use simulated::{AtRegion, SimulatedRegion};
pub use start::Settings;
pub use store::Database;
pub use web_trust::are_nested;

use authority::Authority;
use presence::Presence;
use rackd_metrics::{CounterVec, Recent, Timings};
use rackd_model::Time;
use rackd_protocol::api::{Error, RegionStatus};
use rackd_storage::Blobs;
use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};
use store::{Effects, Store, Tx};
use tokio::sync::{Semaphore, watch};

/// How often files that nothing refers to are looked for.
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

pub struct Region {
    store: Store,
    blobs: Blobs,
    folder: PathBuf,
    /// Set once the database has been reached.
    authority: OnceLock<Authority>,
    web_trust: web_trust::WebTrust,
    own_certificate: Option<own_certificate::OwnCertificate>,
    listening: OnceLock<SocketAddr>,
    presence: Presence,
    /// Wakes those who follow the events.
    events: watch::Sender<()>,
    streams: routes::Streams,
    /// Wakes the racks that wait for names.
    names_news: watch::Sender<Option<names::Edition>>,
    endpoints: editions::Editions<names::Endpoints>,
    catalogs: editions::Editions<rackd_protocol::link::rack::Catalog>,
    copying: files::Copying,
    backups: Arc<Semaphore>,
    readiness: Recent<bool>,
    writes: Timings,
    writers: Arc<tokio::sync::Semaphore>,
    attempts: CounterVec<webhooks::Attempt>,
}

/// Whether a change brings files that the racks must fetch before they serve it.
#[derive(Clone, Copy, PartialEq)]
enum Brings {
    Nothing,
    Files,
}

impl Region {
    pub fn blobs(&self) -> &Blobs {
        &self.blobs
    }

    pub async fn status(self: &Arc<Self>) -> Result<RegionStatus, Error> {
        let stored = |tx: &Tx<'_>| {
            Ok((
                tx.intent_revision(),
                tx.node_counts()?,
                webhooks::status(tx)?,
            ))
        };
        let (revision, nodes, webhooks) = self.read(stored).await?;
        Ok(RegionStatus {
            revision,
            nodes,
            racks: self.racks().await?,
            listen: self.listening.get().copied(),
            webhooks,
        })
    }

    /// Removes unused files for as long as the region runs.
    pub async fn keep_house(self: Arc<Self>) {
        loop {
            if let Err(error) = self.sweep(Vec::new()).await {
                tracing::warn!("cannot remove unused files: {error}");
            }
            if let Err(error) = self.hold_all().await {
                tracing::warn!("cannot copy files from the database: {error}");
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }

    async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Tx<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.with_region(|region| region.store.read(Time::now(), work))
            .await
    }

    /// Wakes whom a commit concerns, whichever process made it.
    fn spread(&self, effects: &Effects) {
        self.presence.wake(effects);
        if effects.events {
            self.events.send_replace(());
        }
    }
}

/// A node for tests, whose MAC ends in the number.
#[cfg(test)]
fn test_node(
    name: &str,
    number: u16,
    edit: impl FnOnce(&mut rackd_model::NodeSpec),
) -> rackd_model::Node {
    use rackd_model::{Id, Mac, Node, NodeSpec, Origin, Site};
    let [high, low] = number.to_be_bytes();
    let mut spec = NodeSpec::new(Mac([2, 0, 0, 0, high, low]));
    edit(&mut spec);
    let (name, site) = (name.parse().unwrap(), Site::default());
    Node::declared(Id::random(), name, spec, Origin::File, &site)
}
