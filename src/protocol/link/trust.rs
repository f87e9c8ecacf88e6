//! How a rack comes to trust its region: the join token pins the region's CA,
//! so the region may present any certificate that this CA signed.

use rackd_model::{Digest, Id, Name, Problem, Secret};
use rustls::{
    CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    time_provider::TimeProvider,
};
use std::{str::FromStr, sync::Arc, time::Duration};

/// The name that a rack asks for in its handshake, whatever address it dials.
/// It selects the link instead of the API, and is never looked up.
pub const LINK_NAME: &str = "link.rackd.internal";

/// How the common name of a region's CA begins.
pub const CA_NAME: &str = "rackd region ";

/// Offered beside `h2` by a connection that is only for files.
pub const FILES_PROTOCOL: &[u8] = b"rackd-files";

/// A day in 1980, on which every certificate of the link is valid. TLS checks
/// only who signed: a rack's clock may be anything, and the region judges the
/// end of a rack's certificate itself, so that it can say what to do about it.
#[derive(Debug)]
pub struct Timeless;

impl Timeless {
    const DAY: UnixTime = UnixTime::since_unix_epoch(Duration::from_secs(315_532_800));
}

impl TimeProvider for Timeless {
    fn current_time(&self) -> Option<UnixTime> {
        Some(Self::DAY)
    }
}

const TOKEN_PREFIX: &str = "rackd-join1";

// The provider that rustls prefers needs a C toolchain and minutes to build.
#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[derive(Clone, PartialEq, Eq)]
pub struct JoinToken {
    pub rack: Name,
    pub secret: Id,
    /// The SHA-256 of the region's CA certificate.
    pub authority: Digest,
}

impl JoinToken {
    pub fn text(&self) -> Secret {
        Secret::new(format!(
            "{TOKEN_PREFIX}.{}.{}.{}",
            self.secret, self.authority, self.rack
        ))
    }
}

impl FromStr for JoinToken {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let parse = || {
            let mut parts = text.trim_start_matches('\u{feff}').trim().splitn(4, '.');
            (parts.next()? == TOKEN_PREFIX).then_some(())?;
            Some(Self {
                secret: parts.next()?.parse().ok()?,
                authority: parts.next()?.parse().ok()?,
                rack: parts.next()?.parse().ok()?,
            })
        };
        // Not `Problem::invalid`, which would print a token that is nearly right.
        parse().ok_or_else(|| {
            Problem::new(
                &[],
                "it does not hold a join token",
                "put the one line that `rackctl enlist rack NAME` prints there",
            )
        })
    }
}

/// Accepts a server whose chain holds the pinned CA and is signed by it. That
/// CA issues server certificates to the region alone, so names add nothing.
#[derive(Debug)]
pub struct PinnedAuthority {
    authority: Digest,
    crypto: Arc<CryptoProvider>,
}

impl PinnedAuthority {
    pub fn new(authority: Digest) -> Self {
        Self {
            authority,
            crypto: crypto(),
        }
    }
}

impl ServerCertVerifier for PinnedAuthority {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let pinned = chain
            .iter()
            .find(|certificate| Digest::of(certificate) == self.authority);
        let mut roots = RootCertStore::empty();
        roots.add(
            pinned
                .ok_or(CertificateError::UnknownIssuer)?
                .clone()
                .into_owned(),
        )?;
        let algorithms = self.crypto.signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(server)?,
            &roots,
            &[],
            Timeless::DAY,
            algorithms,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.crypto.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.crypto.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.crypto
            .signature_verification_algorithms
            .supported_schemes()
    }
}
