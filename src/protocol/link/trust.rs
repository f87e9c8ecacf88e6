//! How a rack comes to trust its region: the join token pins the region's CA,
//! so the region may present any certificate that this CA signed.

use rackd_model::{Digest, Id, Name, Problem, Secret};
use rustls::{
    CertificateError, RootCertStore,
    client::{
        danger::{ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::CryptoProvider,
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
        let fix = "put the one line that `rackctl enlist rack NAME` prints there";
        parse().ok_or_else(|| Problem::new(&[], "it does not hold a join token", fix))
    }
}

/// Accepts a server whose chain holds the pinned CA and is signed by it. That
/// CA issues server certificates to the region alone, so names add nothing.
#[derive(Debug)]
pub struct PinnedAuthority {
    authority: Digest,
}

impl PinnedAuthority {
    pub fn new(authority: Digest) -> Self {
        Self { authority }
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
        let pinned = chain.iter().find(|it| Digest::of(it) == self.authority);
        let pinned = pinned.ok_or(CertificateError::UnknownIssuer)?;
        let mut roots = RootCertStore::empty();
        roots.add(pinned.clone())?;
        let server = ParsedCertificate::try_from(server)?;
        let algorithms = crypto().signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&server, &roots, &[], Timeless::DAY, algorithms)?;
        Ok(ServerCertVerified::assertion())
    }

    crate::verify_signatures!();
}

/// The methods of a `ServerCertVerifier` that check that the server has its certificate's key.
#[macro_export]
macro_rules! verify_signatures {
    () => {
        $crate::verify_signatures!(verify_tls12_signature);
        $crate::verify_signatures!(verify_tls13_signature);

        fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
            let algorithms = $crate::link::trust::crypto().signature_verification_algorithms;
            algorithms.supported_schemes()
        }
    };
    ($verify:ident) => {
        fn $verify(
            &self,
            message: &[u8],
            certificate: &rustls::pki_types::CertificateDer<'_>,
            signature: &rustls::DigitallySignedStruct,
        ) -> std::result::Result<rustls::client::danger::HandshakeSignatureValid, rustls::Error> {
            let algorithms = $crate::link::trust::crypto().signature_verification_algorithms;
            rustls::crypto::$verify(message, certificate, signature, &algorithms)
        }
    };
}
