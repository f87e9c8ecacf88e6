//! The `database` URL: where PostgreSQL is, and how far to trust its
//! certificate. Nothing here prints the password, or any text that may hold it.

use crate::link::trust::crypto;
use percent_encoding::percent_decode_str;
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use std::{fmt, path::Path, sync::Arc, time::Duration};
use tokio_postgres::{
    Config,
    config::{Host, SslMode, TargetSessionAttrs},
};
use tokio_postgres_rustls::MakeRustlsConnect;

const CONNECT: Duration = Duration::from_secs(5);
/// A server whose host has gone silent is given up after about this long.
const SILENCE: Duration = Duration::from_secs(10);
const PROBE: Duration = Duration::from_secs(2);
const DEFAULT_PORT: u16 = 5432;

/// Those that mean what they do to libpq, besides `sslmode` and `sslrootcert`.
const OPTIONS: &[&str] = &[
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "options",
    "password",
    "port",
    "user",
];

#[derive(Clone)]
pub struct Database {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

impl Database {
    /// A relative `sslrootcert` starts from `folder`.
    pub fn parse(url: &str, folder: &Path) -> Result<Self, String> {
        let wrong = || {
            "database is not a PostgreSQL URL; write it like \"postgres://USER:PASSWORD@HOST/NAME\", \
             with %40 for an @ and %25 for a % in the password"
                .to_owned()
        };
        let known = ["postgres://", "postgresql://"];
        if !known.iter().any(|scheme| url.starts_with(scheme)) || url.matches('@').count() > 1 {
            return Err(wrong());
        }
        let host = url.find('@').unwrap_or(0);
        let (base, query) = match url[host..].find('?') {
            Some(mark) => (&url[..host + mark], &url[host + mark + 1..]),
            None if url[..host].contains("password=") => return Err(wrong()),
            None => (url, ""),
        };
        let (mut mode, mut roots, mut kept) = (None, None, Vec::new());
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=').ok_or_else(wrong)? {
                ("sslmode", value) => mode = Some(value),
                ("sslrootcert", value) => {
                    roots = Some(percent_decode_str(value).decode_utf8_lossy())
                }
                (name, _) if OPTIONS.contains(&name) => kept.push(option),
                _ => {
                    return Err(format!(
                        "database has an option that rackd does not know; it knows sslmode, sslrootcert, {}",
                        OPTIONS.join(", ")
                    ));
                }
            }
        }
        let mut config: Config = format!("{base}?{}", kept.join("&"))
            .parse()
            .map_err(|_| wrong())?;
        if config.get_hosts().is_empty() || config.get_user().is_none() {
            return Err(wrong());
        }
        let mode = mode.unwrap_or(roots.as_ref().map_or("prefer", |_| "verify-full"));
        let (ssl, roots) = match (mode, roots.as_deref()) {
            ("disable", None) => (SslMode::Disable, None),
            ("prefer", None) => (SslMode::Prefer, None),
            ("require", None) => (SslMode::Require, None),
            ("verify-full", None | Some("system")) => (SslMode::Require, Some(system_roots())),
            ("require" | "verify-ca" | "verify-full", Some(file)) => {
                (SslMode::Require, Some(roots_in(&folder.join(file))?))
            }
            _ => return Err("sslmode in database is disable, prefer, require or verify-full; with sslrootcert, it is require, verify-ca or verify-full".to_owned()),
        };
        let connect = *config.get_connect_timeout().unwrap_or(&CONNECT);
        config
            .ssl_mode(ssl)
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .connect_timeout(connect)
            .tcp_user_timeout(SILENCE)
            .keepalives_idle(PROBE)
            .keepalives_interval(PROBE);
        if config.get_application_name().is_none() {
            config.application_name("rackd");
        }
        let verifier = Verifier {
            roots,
            check_name: mode == "verify-full",
            algorithms: crypto().signature_verification_algorithms,
        };
        let tls = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(Self {
            config,
            tls: MakeRustlsConnect::new(tls),
        })
    }

    /// The time for trying every host once.
    pub(super) fn patience(&self) -> Duration {
        let each = self.config.get_connect_timeout().unwrap_or(&CONNECT);
        each.saturating_mul(self.config.get_hosts().len() as u32 + 1)
    }
}

fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

fn roots_in(path: &Path) -> Result<RootCertStore, String> {
    let shown = path.display();
    let certificates = CertificateDer::pem_file_iter(path)
        .map_err(|error| format!("cannot read the sslrootcert {shown}: {error}"))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.map_while(Result::ok));
    match roots.is_empty() {
        true => Err(format!("the sslrootcert {shown} holds no PEM certificate")),
        false => Ok(roots),
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports();
        let place = |(index, host): (usize, &Host)| {
            let port = ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT);
            match host {
                Host::Tcp(name) => format!("{name}:{port}"),
                Host::Unix(folder) => folder.display().to_string(),
            }
        };
        let hosts = self.config.get_hosts().iter().enumerate();
        let name = self.config.get_dbname().or(self.config.get_user());
        write!(
            f,
            "the PostgreSQL database {} at {}",
            name.unwrap_or_default(),
            hosts.map(place).collect::<Vec<_>>().join(", ")
        )
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// libpq's three degrees of checking: nothing, the issuer, and also the name.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, all) = (
                ParsedCertificate::try_from(certificate)?,
                self.algorithms.all,
            );
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, all)?;
            if self.check_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, signer, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, signer, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
