//! Checks PostgreSQL's certificate as libpq does: not at all, by its issuer, or also by
//! its name. PostgreSQL's manual makes certificates that no browser would take.

use rackd_protocol::link::trust::crypto;
use rackd_storage::read_bytes;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
    },
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_parser::{certificate::X509Certificate, parse_x509_certificate, x509::X509Version};

/// A system's whole list of CAs is a quarter of this.
const FILE_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum TrustError {
    #[error("cannot read the sslrootcert {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("the sslrootcert {} holds no PEM certificate", .0.display())]
    Empty(PathBuf),
}

#[derive(Debug)]
pub(crate) struct Trust {
    roots: RootCertStore,
    /// A server may show one of these as its own.
    listed: Vec<CertificateDer<'static>>,
}

impl Trust {
    pub(super) fn system() -> Self {
        Self::of(rustls_native_certs::load_native_certs().certs)
    }

    pub(super) fn read(path: &Path) -> Result<Self, TrustError> {
        let pem = read_bytes(path, FILE_BYTES)
            .map_err(|error| TrustError::Unreadable(path.into(), error))?;
        let listed = CertificateDer::pem_slice_iter(&pem).map_while(Result::ok);
        let trust = Self::of(listed.collect());
        match trust.roots.is_empty() {
            true => Err(TrustError::Empty(path.into())),
            false => Ok(trust),
        }
    }

    fn of(listed: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().cloned());
        Self { roots, listed }
    }
}

#[derive(Debug)]
pub(crate) struct Verifier {
    trust: Option<Trust>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn new(trust: Option<Trust>, check_name: bool) -> Self {
        Self {
            trust,
            check_name,
            algorithms: crypto().signature_verification_algorithms,
        }
    }

    pub(crate) fn connector(self) -> Result<MakeRustlsConnect, Error> {
        let tls = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self))
            .with_no_client_auth();
        Ok(MakeRustlsConnect::new(tls))
    }
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, Error> {
    let parsed = parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.1)
}

fn advice(text: &str) -> Error {
    Error::General(format!("the server's certificate {text}"))
}

/// The common name counts only where there are no others.
fn has_name(der: &CertificateDer<'_>, fields: &X509Certificate<'_>, name: &ServerName<'_>) -> bool {
    match fields.subject_alternative_name() {
        Ok(None) => (fields.subject().iter_common_name()).any(|it| {
            it.as_str()
                .is_ok_and(|it| it.eq_ignore_ascii_case(&name.to_str()))
        }),
        _ => ParsedCertificate::try_from(der).is_ok_and(|it| verify_server_name(&it, name).is_ok()),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(Trust { roots, listed }) = &self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        let (fields, host) = (parse(certificate)?, name.to_str());
        let pin = "name a copy of it with ?sslrootcert=FILE";
        if fields.validity().not_after.timestamp() < now.as_secs() as i64 {
            return Err(advice("has expired; renew it"));
        } else if listed.contains(certificate) {
            // The handshake proves that the server holds its key.
        } else if fields.version() == X509Version::V1 {
            return Err(advice(&format!(
                "has version 1, whose issuer rackd cannot check; {pin}, or sign it again \
                 with `openssl x509 -req -extfile <(echo subjectAltName=DNS:{host})`"
            )));
        } else {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let all = self.algorithms.all;
            let distrust = |flaw| {
                advice(&format!(
                    "is not from a trusted CA ({flaw}); {pin}, or of its CA's"
                ))
            };
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, all)
                .map_err(distrust)?;
        }
        match self.check_name && !has_name(certificate, &fields, name) {
            true => Err(advice(&format!(
                "is not for {host}; write the host as it does, or use sslmode=verify-ca"
            ))),
            false => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if parse(signer)?.version() == X509Version::V1 {
            return Err(advice(
                "has version 1, which needs TLS 1.3; raise ssl_max_protocol_version",
            ));
        }
        verify_tls12_signature(message, signer, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(signer)?.public_key().raw.to_vec().into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
