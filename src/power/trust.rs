//! Which certificate a BMC or a hypervisor may show.
//!
//! Most are self-signed, so without a pinned fingerprint the first one seen at
//! an address is remembered. After that it may change only to one that the
//! system's CAs vouch for.

use super::{Error, Result};
use rackd_model::{Digest, Fingerprint, Server};
use rackd_protocol::{api::PowerFault, link::trust::crypto};
use rackd_storage::private_folder;
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        Resumption, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use std::{
    fs,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    sync::Arc,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

/// What a remembered fingerprint starts with.
const FORMAT: &str = "rackd-certificate-1 ";

type Verdict<T> = std::result::Result<T, rustls::Error>;

pub struct Trust {
    folder: PathBuf,
}

impl Trust {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Nothing is sent on the stream before its certificate has been judged.
    pub async fn secure(
        self: &Arc<Self>,
        server: &Server,
        stream: TcpStream,
    ) -> Result<TlsStream<TcpStream>> {
        let address = &server.address;
        let name = ServerName::try_from(address.host.clone()).map_err(Error::unconfigured)?;
        let connector = any_certificate().map_err(Error::refused)?;
        let connecting = connector.connect(name.clone(), stream);
        let stream = connecting.await.map_err(|error| match error.kind() {
            ErrorKind::InvalidData => Error::refused(format!(
                "TLS with {address} failed: {error}; it must offer TLS 1.2 or later with ECDHE, \
                 and an X.509 v3 certificate with a key of at least 2,048 bits if RSA"
            )),
            _ => Error::unreachable(address, error),
        })?;
        let chain = stream.get_ref().1.peer_certificates();
        let chain = chain.unwrap_or_default().to_vec();
        let (trust, server) = (self.clone(), server.clone());
        let judged = tokio::task::spawn_blocking(move || trust.judge(&server, &name, &chain));
        judged.await.map_err(Error::refused)??;
        Ok(stream)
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
            Err(error) => return Err(disk(error.into())),
        }
        self.remember(&path, &record).map_err(disk)?;
        tracing::info!("{address} is now known by the certificate {shown}");
        Ok(())
    }

    fn remember(&self, path: &Path, record: &str) -> anyhow::Result<()> {
        private_folder(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(record.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(fs::File::open(&self.folder)?.sync_all()?)
    }
}

/// It takes any certificate, and leaves the judging to its caller.
pub fn any_certificate() -> Verdict<TlsConnector> {
    let verifier = HoldsKey(crypto().signature_verification_algorithms);
    let mut config = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}

fn vouched_for(leaf: &CertificateDer, rest: &[CertificateDer], name: &ServerName) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), crypto()).build();
    verifier.is_ok_and(|it| (it.verify_server_cert(leaf, rest, name, &[], UnixTime::now())).is_ok())
}

/// Checks only that the server has the key of the certificate that it shows.
#[derive(Debug)]
struct HoldsKey(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for HoldsKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
