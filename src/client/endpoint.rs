//! Where a daemon listens, how to trust it, and why it cannot be reached.

use super::Result;
use derive_more::Display;
use rackd_fetch::{direct, find_cause, plain, root_cause, trusting};
use rackd_model::{Secret, WebAddress};
use rackd_protocol::{
    api::{Code, Error},
    link::trust::CA_NAME,
};
use reqwest::{
    ClientBuilder,
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
};
use rustls::{
    CertificateError, ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

#[derive(Clone, Display)]
pub(crate) enum Endpoint {
    #[display("{}", _0.display())]
    Socket(PathBuf),
    #[display("{}", _0.url)]
    Region(Arc<Region>),
}

pub(crate) struct Region {
    /// Without a last slash.
    url: String,
    headers: HeaderMap,
    tls: ClientConfig,
}

impl Endpoint {
    pub(crate) fn https(url: &str, token: &Secret, ca_pem: &[u8]) -> Result<Self> {
        region_address(url).ok_or_else(|| {
            Error::invalid(format!(
                "{url:?} is not a region's URL: write it like https://10.10.0.10:7443"
            ))
        })?;
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.expose().trim()))
            .map_err(|_| {
                Error::invalid("the token is not one line: use one from `rackctl token create`")
            })?;
        authorization.set_sensitive(true);
        Ok(Self::Region(Arc::new(Region {
            url: format!("https{}", url["https".len()..].trim_end_matches('/')),
            headers: HeaderMap::from_iter([(AUTHORIZATION, authorization)]),
            tls: trusting(roots(ca_pem)?),
        })))
    }

    pub(crate) fn client(&self) -> ClientBuilder {
        match self {
            Self::Socket(path) => plain().unix_socket(path.as_path()),
            Self::Region(region) => {
                direct(region.tls.clone()).default_headers(region.headers.clone())
            }
        }
    }

    pub(crate) fn url(&self, path: &str) -> String {
        match self {
            Self::Socket(_) => format!("http://localhost{path}"),
            Self::Region(region) => format!("{}{path}", region.url),
        }
    }

    /// Says why no connection came about.
    pub(crate) fn explain(&self, error: &reqwest::Error) -> Error {
        let (cause, kind) = (root_cause(error), find_cause(error).map(io::Error::kind));
        match (self, find_cause(error), kind) {
            (Self::Socket(path), ..) => socket_refusal(path, kind, &cause),
            (_, Some(rustls::Error::InvalidCertificate(flaw)), _) => self.distrust(flaw),
            // The TLS layer wraps whatever ends its handshake.
            (_, Some(_), _) | (.., Some(ErrorKind::Other)) if !error.is_dns() => {
                Error::unavailable(format!(
                    "{self} does not answer as a region does ({cause}): check the URL and its port"
                ))
            }
            _ => Error::unavailable(format!(
                "cannot reach {self}: {cause}; check the URL, and that rackd runs there"
            )),
        }
    }

    fn distrust(&self, flaw: &CertificateError) -> Error {
        let message = match flaw {
            CertificateError::UnknownIssuer | CertificateError::BadSignature => format!(
                "the certificate of {self} is not from the CA given: \
                 get the region's own with `rackctl token ca` on its host"
            ),
            CertificateError::Other(flaw) if flaw.to_string().contains("CaUsedAsEndEntity") => {
                format!(
                    "the certificate of {self} is marked as a CA's: make it again with \
                 `openssl req -x509 -addext basicConstraints=critical,CA:FALSE …`, \
                 and give a copy with --ca"
                )
            }
            flaw => format!(
                "the certificate of {self} is refused ({flaw}): check the URL and this host's clock"
            ),
        };
        Error::new(Code::Unauthorized, message)
    }
}

/// An HTTPS URL that holds nothing but a host and a port.
fn region_address(url: &str) -> Option<WebAddress> {
    let address: WebAddress = url.to_ascii_lowercase().parse().ok()?;
    (address.tls && address.path == "/").then_some(address)
}

fn roots(ca_pem: &[u8]) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca_pem).map_while(|c| c.ok()));
    if roots.is_empty() {
        return Err(Error::invalid(
            "the CA file holds no PEM certificate: write one with `rackctl token ca > ca.pem`",
        ));
    }
    // A region limits its CA to its names for the sake of browsers, which trust it for
    // every address. Here it is trusted for the one that was given with it.
    for root in &mut roots.roots {
        if (root.subject.windows(CA_NAME.len())).any(|part| part == CA_NAME.as_bytes()) {
            root.name_constraints = None;
        }
    }
    Ok(roots)
}

fn socket_refusal(path: &Path, kind: Option<ErrorKind>, cause: &io::Error) -> Error {
    let path = path.display();
    match kind {
        Some(ErrorKind::PermissionDenied) => Error::new(
            Code::Forbidden,
            format!("permission denied on {path}: use sudo, or join the group that owns it"),
        ),
        Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused) => Error::unavailable(format!(
            "no daemon listens on {path}: start rackd, or name another with --socket or --url"
        )),
        _ => Error::unavailable(format!("cannot connect to {path}: {cause}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_a_host_and_a_port_and_nothing_more() {
        for (url, host, port) in [
            ("https://198.18.0.1:7443", "198.18.0.1", 7443),
            ("https://region.example/", "region.example", 443),
            ("https://[::1]:7443", "::1", 7443),
        ] {
            let address = region_address(url).unwrap();
            assert_eq!((&*address.host, address.port), (host, port));
        }
        for url in [
            "http://region.example",
            "region.example:7443",
            "https://region.example/v1",
            "https://region.example?a",
            "https://me@region.example",
            "https://region.example:99999",
        ] {
            assert!(region_address(url).is_none(), "{url}");
        }
    }
}
