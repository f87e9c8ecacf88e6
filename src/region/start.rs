//! Starts the region from what is stored. Beside a rack it also starts while its
//! database is away, and serves once that is back.

use super::{
    CertificateFiles, Database, Region,
    authority::Authority,
    own_certificate::OwnCertificate,
    store::{MIGRATIONS, Store},
    web_trust::WebTrust,
};
use rackd_model::{Name, Time};
use rackd_protocol::api::Error;
use rackd_storage::{Blobs, inspect_database, private_folder};
use rustls::pki_types::ServerName;
use std::{
    net::SocketAddr,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};
use tokio::sync::{Semaphore, watch};

/// At once. Each holds one of the few connections to the database.
const BACKUPS: usize = 2;
/// Before a database that was away is tried again.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    /// Without one, the region is in SQLite.
    pub database: Option<Database>,
    /// What clients call it, besides this host's own name and addresses.
    pub names: Vec<ServerName<'static>>,
    pub certificate: Option<CertificateFiles>,
}

impl Region {
    /// Fails if what is stored is too new or damaged, and writes nothing.
    pub fn inspect(folder: &Path) -> anyhow::Result<()> {
        inspect_database(&folder.join("region.db"), MIGRATIONS.len())
    }

    pub fn has_run(folder: &Path) -> bool {
        Store::has_run(folder)
    }

    /// With `may_wait`, it may return before it [has started](Self::has_started).
    pub fn open(folder: &Path, settings: &Settings, may_wait: bool) -> anyhow::Result<Arc<Self>> {
        let own_certificate = settings.certificate.clone().map(OwnCertificate::read);
        let own_certificate = own_certificate.transpose()?;
        private_folder(folder)?;
        let store = match &settings.database {
            Some(database) => Store::open_shared(folder, database, may_wait)?,
            None => Store::open(folder)?,
        };
        let region = Self {
            store,
            blobs: Blobs::open(folder.join("blobs"))?,
            folder: folder.to_owned(),
            authority: OnceLock::new(),
            web_trust: WebTrust::new(settings),
            own_certificate,
            listening: OnceLock::new(),
            presence: Default::default(),
            events: watch::Sender::new(()),
            streams: Default::default(),
            names_news: watch::Sender::new(None),
            endpoints: Default::default(),
            catalogs: Default::default(),
            copying: Default::default(),
            backups: Arc::new(Semaphore::new(BACKUPS)),
            readiness: Default::default(),
            writes: Default::default(),
            writers: Arc::new(tokio::sync::Semaphore::new(super::changes::WRITERS)),
            attempts: Default::default(),
        };
        if region.store.is_usable() {
            region.start()?;
        }
        Ok(Arc::new(region))
    }

    pub fn has_started(&self) -> bool {
        self.authority.get().is_some()
    }

    /// Waits for the database on behalf of a region and the `rack` beside it. It never ends.
    pub async fn start_late(self: Arc<Self>, rack: Name) {
        let mut logged = None;
        loop {
            let started = async {
                self.with_region(Self::start).await?;
                self.adopt_own_rack(rack.clone()).await
            };
            let Err(error) = started.await else {
                tracing::info!("the region has its database now");
                return std::future::pending().await;
            };
            if logged.replace(error.message.clone()).as_ref() != Some(&error.message) {
                tracing::error!("only the rack is serving: {error}");
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    fn start(&self) -> Result<(), Error> {
        self.store.try_again(&self.folder)?;
        let (authority, _) =
            (self.store).transact("region", Time::now(), Authority::load_or_create)?;
        self.web_trust.renew(&self.store, &authority)?;
        self.authority.get_or_init(|| authority);
        Ok(())
    }

    pub(super) fn authority(&self) -> Result<&Authority, Error> {
        (self.authority.get())
            .ok_or_else(|| Error::unavailable("the region is waiting for its database"))
    }
}
