//! Which certificate a BMC or a hypervisor may show.
//!
//! Most are self-signed, so without a pinned fingerprint or a `ca` the first one
//! seen at an address is remembered. After that it may change only to one that
//! the system's CAs vouch for, or the CA that the server named as its own.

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
        Resumption,
        danger::{ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use rustls_native_certs::load_native_certs;
use std::{fs, io::ErrorKind, path::PathBuf, sync::Arc};

/// What a remembered fingerprint starts with.
const FORMAT: &str = "rackd-certificate-1 ";
/// How the name of the file with a server's own CA ends.
const OWN_CA: &str = ".ca";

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
    pub(crate) fn client(
        self: &Arc<Self>,
        server: &Server,
        ours: Option<CertifiedKey>,
    ) -> Result<ClientBuilder> {
        let name = ServerName::try_from(server.address.host.clone());
        let name = name.map_err(Error::unconfigured)?;
        let verifier = Arc::new(HoldsKey::default());
        let mut config = config(verifier.clone()).map_err(Error::refused)?;
        if let Some(ours) = ours {
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(ours));
        }
        let client = direct(config);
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
        if let Some(ca) = &server.ca {
            let roots = ca.certificates().unwrap_or_default();
            vouch(roots, leaf, rest, Some(name)).map_err(|cause| {
                untrusted(format!(
                    "the host's ca does not vouch for the certificate of {address}: {cause}; \
                     correct the ca, or use an address that the certificate names"
                ))
            })?;
        }
        let (path, own_ca) = (self.path(server, ""), self.path(server, OWN_CA));
        let (file, record) = (path.display(), format!("{FORMAT}{shown}\n"));
        let disk = |error| Error::refused(format!("the rack cannot keep {file}: {error:#}"));
        // A cluster's own CA signs only its members, whatever address they are reached by.
        let renewed = || {
            let pem = fs::read(&own_ca).unwrap_or_default();
            let roots = CertificateDer::pem_slice_iter(&pem).flatten().collect();
            vouch(roots, leaf, rest, None).is_ok()
        };
        let system = || vouch(load_native_certs().certs, leaf, rest, Some(name)).is_ok();
        let same_issuer = match fs::read(&path) {
            Ok(known) if known == record.as_bytes() => return Ok(()),
            Ok(_) if is_declared(server) => false,
            Ok(_) if renewed() => true,
            Ok(_) if system() => false,
            Ok(_) => {
                return Err(untrusted(format!(
                    "the certificate of {address} has changed since the rack first saw it; if it \
                     was replaced, set fingerprint = \"{shown}\", or remove {file} on the rack"
                )));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            Err(error) => return Err(disk(error)),
        };
        if !same_issuer && own_ca.exists() {
            fs::remove_file(&own_ca).map_err(disk)?;
        }
        private_folder(&self.folder).map_err(disk)?;
        rackd_storage::write_private(&path, record.as_bytes()).map_err(disk)?;
        tracing::info!("{address} is now known by the certificate {shown}");
        Ok(())
    }

    fn path(&self, Server { address, .. }: &Server, ending: &str) -> PathBuf {
        (self.folder).join(format!("{}_{}{ending}", address.host, address.port))
    }

    /// Whether [`Self::keep_own_ca`] would be of use, and has not been done.
    pub(crate) fn lacks_own_ca(&self, server: &Server) -> bool {
        server.address.tls && !is_declared(server) && !self.path(server, OWN_CA).exists()
    }

    /// Remembers the CA with which a server that is trusted says it renews its certificate.
    pub(crate) async fn keep_own_ca(&self, server: &Server, pem: String) -> Result<()> {
        let path = self.path(server, OWN_CA);
        let write = move || rackd_storage::write_private(&path, pem.as_bytes());
        let written = tokio::task::spawn_blocking(write).await;
        written.map_err(Error::refused)?.map_err(Error::refused)
    }
}

/// Whether the site says which certificates it may show.
fn is_declared(server: &Server) -> bool {
    server.fingerprint.is_some() || server.ca.is_some()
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

/// Checks that one of `authorities` has signed `leaf`, for `name` if there is one.
fn vouch(
    authorities: Vec<CertificateDer>,
    leaf: &CertificateDer,
    rest: &[CertificateDer],
    name: Option<&ServerName>,
) -> Verdict<()> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    let leaf = ParsedCertificate::try_from(leaf)?;
    let algorithms = crypto().signature_verification_algorithms.all;
    verify_server_cert_signed_by_trust_anchor(&leaf, &roots, rest, UnixTime::now(), algorithms)?;
    name.map_or(Ok(()), |name| verify_server_name(&leaf, name))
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
