//! Which certificate a BMC or a hypervisor may show.
//!
//! Most are self-signed, so without a pinned fingerprint the first one seen at
//! an address is remembered. After that it may change only to one that the
//! system's CAs vouch for.

use super::{Error, Result};
use parking_lot::Mutex;
use rackd_fetch::{direct, on_connect};
use rackd_model::{Digest, Fingerprint, Server};
use rackd_protocol::{api::PowerFault, link::trust::crypto};
use rackd_storage::private_folder;
use reqwest::ClientBuilder;
use rustls::{
    ClientConfig, RootCertStore,
    client::{
        Resumption, WebPkiServerVerifier,
        danger::{ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use std::{fs, io::ErrorKind, path::PathBuf, sync::Arc};

/// What a remembered fingerprint starts with.
const FORMAT: &str = "rackd-certificate-1 ";

type Verdict<T> = std::result::Result<T, rustls::Error>;

pub(crate) struct Trust {
    folder: PathBuf,
}

impl Trust {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// A client for one request. It sends nothing before the server has proved
    /// that it holds its certificate's key, and that certificate has been judged.
    pub(crate) fn client(self: &Arc<Self>, server: &Server) -> Result<ClientBuilder> {
        let name = ServerName::try_from(server.address.host.clone());
        let name = name.map_err(Error::unconfigured)?;
        let verifier = Arc::new(HoldsKey::default());
        let client = direct(config(verifier.clone()).map_err(Error::refused)?);
        let (trust, server) = (self.clone(), server.clone());
        Ok(on_connect(client, move || async move {
            let judge = move || trust.judge(&server, &name, &verifier.chain.lock());
            Ok(tokio::task::spawn_blocking(judge).await??)
        }))
    }

    fn judge(&self, server: &Server, name: &ServerName, chain: &[CertificateDer]) -> Result<()> {
        let address = &server.address;
        let untrusted = |message| Error::new(PowerFault::Untrusted, message);
        let Some((leaf, rest)) = chain.split_first() else {
            return Err(untrusted(format!("{address} shows no certificate")));
        };
        let shown = Fingerprint(Digest::of(leaf));
        if server.fingerprint.is_some_and(|pinned| pinned != shown) {
            return Err(untrusted(format!(
                "the certificate of {address} is not the pinned one; \
                 if it was replaced, set fingerprint = \"{shown}\""
            )));
        }
        let path = (self.folder).join(format!("{}_{}", address.host, address.port));
        let (file, record) = (path.display(), format!("{FORMAT}{shown}\n"));
        let disk = |error| Error::refused(format!("the rack cannot keep {file}: {error:#}"));
        match fs::read(&path) {
            Ok(known) if known == record.as_bytes() => return Ok(()),
            Ok(_) if server.fingerprint.is_some() || vouched_for(leaf, rest, name) => {}
            Ok(_) => {
                return Err(untrusted(format!(
                    "the certificate of {address} has changed since the rack first saw it; if it \
                     was replaced, set fingerprint = \"{shown}\", or remove {file} on the rack"
                )));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(disk(error)),
        }
        private_folder(&self.folder).map_err(disk)?;
        rackd_storage::write_private(&path, record.as_bytes()).map_err(disk)?;
        tracing::info!("{address} is now known by the certificate {shown}");
        Ok(())
    }
}

/// It takes any certificate, and leaves the judging to its caller.
pub fn any_certificate() -> Verdict<ClientConfig> {
    config(Arc::default())
}

fn config(verifier: Arc<HoldsKey>) -> Verdict<ClientConfig> {
    let mut config = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(config)
}

fn vouched_for(leaf: &CertificateDer, rest: &[CertificateDer], name: &ServerName) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), crypto()).build();
    verifier.is_ok_and(|it| (it.verify_server_cert(leaf, rest, name, &[], UnixTime::now())).is_ok())
}

/// Checks only that the server has the key of the certificate that it shows.
#[derive(Debug, Default)]
struct HoldsKey {
    /// What it showed.
    chain: Mutex<Vec<CertificateDer<'static>>>,
}

impl ServerCertVerifier for HoldsKey {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        let chain = [leaf].into_iter().chain(rest);
        *self.chain.lock() = chain.map(|it| it.clone().into_owned()).collect();
        Ok(ServerCertVerified::assertion())
    }

    rackd_protocol::verify_signatures!();
}
