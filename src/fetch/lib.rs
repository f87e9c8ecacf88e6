//! How rackd sets up reqwest for the requests that it makes, and reads its
//! answers and errors. Only [`web`] heeds the proxy variables.

mod keyed_semaphore;

pub use keyed_semaphore::KeyedSemaphore;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use rackd_protocol::link::trust::crypto;
use reqwest::{Body, ClientBuilder, NoProxy, Proxy, Response, redirect::Policy};
use rustls::{ClientConfig, RootCertStore, pki_types::CertificateDer};
use std::{env, error::Error, io, iter::successors, time::Duration};
use tower::{BoxError, util::AndThenLayer};

/// A server on the web that sends nothing for this long will not finish.
pub const WEB_SILENCE: Duration = Duration::from_secs(60);

/// A client that talks only to the server in the URL: no proxy and no redirects.
/// Each request has a connection of its own, since a kept one may have been closed,
/// which would pass for a failure. The caller sets every timeout.
pub fn direct(tls: ClientConfig) -> ClientBuilder {
    ClientBuilder::new()
        .tls_backend_preconfigured(tls)
        .no_proxy()
        .redirect(Policy::none())
        .pool_max_idle_per_host(0)
        .tcp_keepalive(None)
        .tcp_user_timeout(None)
}

/// A [`direct`] client for `http://` alone.
pub fn plain() -> ClientBuilder {
    direct(trusting(RootCertStore::empty()))
}

/// A client for mirrors, downloads and webhooks. It trusts `roots`, or else the
/// system's, and takes its proxy from the environment.
pub fn web(roots: Option<Vec<CertificateDer<'_>>>) -> ClientBuilder {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(
        roots.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    let client = direct(trusting(store))
        .user_agent(concat!("rackd/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(WEB_SILENCE);
    proxy().into_iter().fold(client, ClientBuilder::proxy)
}

/// The first variable that names an HTTP proxy counts for both schemes.
fn proxy() -> Option<Proxy> {
    let values = |name: &str| {
        [env::var(name), env::var(name.to_lowercase())]
            .into_iter()
            .flatten()
    };
    let proxy = ["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY"]
        .into_iter()
        .flat_map(values)
        .filter(|url| !url.starts_with("socks"))
        .find_map(|url| Proxy::all(url).ok())?;
    let exempt = values("NO_PROXY").next().unwrap_or_default();
    let exempt: Vec<String> = exempt.split(',').map(without_wildcard).collect();
    Some(proxy.no_proxy(NoProxy::from_string(&exempt.join(","))))
}

/// reqwest knows networks and domains, but not `10.*` or `*.example`.
fn without_wildcard(entry: &str) -> String {
    let bare = entry.trim().trim_matches('*');
    let octets: Result<Vec<u8>, _> = bare.split_terminator('.').map(str::parse).collect();
    match octets.as_deref() {
        Ok([]) => entry.to_owned(),
        Ok([a]) => format!("{a}.0.0.0/8"),
        Ok([a, b]) => format!("{a}.{b}.0.0/16"),
        Ok([a, b, c]) => format!("{a}.{b}.{c}.0/24"),
        _ => bare.to_owned(),
    }
}

pub fn trusting(roots: RootCertStore) -> ClientConfig {
    ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .expect("ring has cipher suites for both versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

/// Runs `hook` once a connection and its TLS stand, before anything is sent on
/// it. If that fails, so does the request, and [`find_cause`] gives the error back.
pub fn on_connect<F>(
    client: ClientBuilder,
    hook: impl FnOnce() -> F + Clone + Send + Sync + 'static,
) -> ClientBuilder
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    client.connector_layer(AndThenLayer::new(move |connection| async move {
        hook().await.map(|()| connection)
    }))
}

/// The whole body. One of more than `limit` bytes is an error.
pub async fn read_body(response: Response, limit: usize) -> io::Result<Bytes> {
    let body = Limited::new(Body::from(response), limit).collect().await;
    Ok(body.map_err(|error| root_cause(&*error))?.to_bytes())
}

/// What went wrong at the bottom, such as "Connection refused". reqwest's own
/// message says less, and holds the URL, which may be a secret.
pub fn root_cause(error: &(dyn Error + 'static)) -> io::Error {
    let cause = causes(error).last().unwrap_or(error);
    io::Error::other(
        match error.downcast_ref().and_then(reqwest::Error::proxy_url) {
            Some(proxy) => format!("proxy {}: {cause}", proxy.origin().ascii_serialization()),
            None => cause.to_string(),
        },
    )
}

pub fn find_cause<T: Error + 'static>(error: &reqwest::Error) -> Option<&T> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// `source` would skip the error that an `io::Error` wraps.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| {
        match error.downcast_ref::<io::Error>() {
            Some(outer) => outer.get_ref().map(|inner| inner as _),
            None => error.source(),
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn wildcards_in_no_proxy_become_networks_and_domains() {
        for (given, taken) in [
            ("10.*", "10.0.0.0/8"),
            (" 192.168.", "192.168.0.0/16"),
            ("*.lab.example", ".lab.example"),
            ("10.0.0.1", "10.0.0.1"),
            ("*", "*"),
        ] {
            assert_eq!(super::without_wildcard(given), taken);
        }
    }
}
