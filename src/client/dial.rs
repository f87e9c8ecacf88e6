//! Opens a connection to a daemon, and says why when it cannot.

use super::Result;
use hyper::{Uri, header::HeaderValue};
use rackd_model::Secret;
use rackd_protocol::{
    api::{Code, Error},
    link::trust::{CA_NAME, crypto},
};
use rustls::{
    CertificateError, ClientConfig, RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use std::{
    fmt,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
};
use tokio_rustls::TlsConnector;

const HTTPS_PORT: u16 = 443;

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

#[derive(Clone)]
pub enum Endpoint {
    Socket(PathBuf),
    Region(Arc<Region>),
}

pub struct Region {
    pub authority: String,
    pub authorization: HeaderValue,
    name: ServerName<'static>,
    port: u16,
    tls: TlsConnector,
}

impl Endpoint {
    pub fn https(url: &str, token: &Secret, ca_pem: &[u8]) -> Result<Self> {
        let (authority, name, port) = split_url(url).ok_or_else(|| {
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
            authority,
            authorization,
            name,
            port,
            tls: Arc::new(trusting(ca_pem)?).into(),
        })))
    }

    pub async fn dial(&self) -> Result<Box<dyn Stream>> {
        match self {
            Self::Socket(path) => match UnixStream::connect(path).await {
                Ok(stream) => Ok(Box::new(stream)),
                Err(error) => Err(socket_refusal(path, &error)),
            },
            Self::Region(region) => {
                let stream = TcpStream::connect((&*region.name.to_str(), region.port))
                    .await
                    .and_then(|stream| stream.set_nodelay(true).map(|()| stream))
                    .map_err(|error| {
                        Error::unavailable(format!(
                            "cannot reach {self}: {error}; check the URL, and that rackd runs there"
                        ))
                    })?;
                match region.tls.connect(region.name.clone(), stream).await {
                    Ok(stream) => Ok(Box::new(stream)),
                    Err(error) => Err(self.tls_refusal(&error)),
                }
            }
        }
    }

    fn tls_refusal(&self, error: &io::Error) -> Error {
        let Some(rustls::Error::InvalidCertificate(flaw)) =
            error.get_ref().and_then(|inner| inner.downcast_ref())
        else {
            return Error::unavailable(format!(
                "{self} does not answer as a region does ({error}): check the URL and its port"
            ));
        };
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

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(path) => path.display().fmt(f),
            Self::Region(region) => write!(f, "https://{}", region.authority),
        }
    }
}

/// The authority, host and port of an HTTPS URL that holds nothing else.
fn split_url(url: &str) -> Option<(String, ServerName<'static>, u16)> {
    let uri: Uri = url.parse().ok()?;
    let authority = uri.authority()?;
    if uri.scheme_str()? != "https" || uri.path() != "/" || uri.query().is_some() {
        return None;
    }
    let port = match authority.as_str().strip_prefix(authority.host())? {
        "" => HTTPS_PORT,
        rest => rest.strip_prefix(':')?.parse().ok()?,
    };
    let host = authority.host().trim_matches(['[', ']']).to_owned();
    Some((authority.to_string(), host.try_into().ok()?, port))
}

fn trusting(ca_pem: &[u8]) -> Result<ClientConfig> {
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
    Ok(ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .map_err(Error::internal)?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

fn socket_refusal(path: &Path, error: &io::Error) -> Error {
    let path = path.display();
    match error.kind() {
        ErrorKind::PermissionDenied => Error::new(
            Code::Forbidden,
            format!("permission denied on {path}: use sudo, or join the group that owns it"),
        ),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => Error::unavailable(format!(
            "no daemon listens on {path}: start rackd, or name another with --socket or --url"
        )),
        _ => Error::unavailable(format!("cannot connect to {path}: {error}")),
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
            let (_, name, found) = split_url(url).unwrap();
            assert_eq!((&*name.to_str(), found), (host, port));
        }
        for url in [
            "http://region.example",
            "region.example:7443",
            "https://region.example/v1",
            "https://region.example?a",
            "https://me@region.example",
            "https://region.example:99999",
        ] {
            assert!(split_url(url).is_none(), "{url}");
        }
    }
}
