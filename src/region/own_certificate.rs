//! The operator's own certificate for the API and the console. Its files are read again
//! now and then, so a renewal needs no restart.

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rackd_protocol::link::trust::crypto;
use rackd_storage::read_bytes;
use rustls::{
    client::verify_server_name,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
};
use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

/// Far more than any chain.
const FILE_BYTES: usize = 1 << 20;
const READ_AGAIN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct CertificateFiles {
    pub chain: PathBuf,
    pub key: PathBuf,
}

impl CertificateFiles {
    pub fn read(&self) -> Result<Arc<CertifiedKey>> {
        let (chain, key) = (self.chain.display(), self.key.display());
        let read = |path: &Path| {
            read_bytes(path, FILE_BYTES).with_context(|| format!("cannot read {}", path.display()))
        };
        let certificates: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(&read(&self.chain)?).collect();
        let certificates = (certificates.ok().filter(|it| !it.is_empty()))
            .with_context(|| format!("{chain} holds no PEM certificate"))?;
        let private = PrivateKeyDer::from_pem_slice(&read(&self.key)?).ok();
        let private =
            private.with_context(|| format!("{key} holds no PEM key without a passphrase"))?;
        let pair = CertifiedKey::from_der(certificates, private, &crypto());
        Ok(Arc::new(pair.with_context(|| {
            format!("{key} must be the key of the first certificate in {chain}")
        })?))
    }
}

pub(crate) struct OwnCertificate {
    files: CertificateFiles,
    last_read: Mutex<(Instant, Arc<CertifiedKey>)>,
}

impl OwnCertificate {
    pub(crate) fn read(files: CertificateFiles) -> Result<Self> {
        let last_read = Mutex::new((Instant::now(), files.read()?));
        Ok(Self { files, last_read })
    }

    /// `None` if it is not good for that name.
    pub(crate) fn for_name(&self, name: &ServerName<'_>) -> Option<Arc<CertifiedKey>> {
        let (time, pair) = &mut *self.last_read.lock();
        if time.elapsed() > READ_AGAIN {
            *time = Instant::now();
            match self.files.read() {
                Ok(new) => *pair = new,
                Err(error) => tracing::warn!("the former certificate stays in use: {error:#}"),
            }
        }
        let certificate = ParsedCertificate::try_from(pair.end_entity_cert().ok()?).ok()?;
        verify_server_name(&certificate, name).ok()?;
        Some(pair.clone())
    }
}
