//! The API's client, for synchronous code: one method for each route.
//!
//! Whatever goes wrong, on the way or at the daemon, is an [`api::Error`] whose
//! message says what to do. A daemon that cannot be reached is `unavailable`.
//!
//! [`api::Error`]: rackd_protocol::api::Error

mod clusters;
mod endpoint;
mod exchange;
mod failover;
mod netbox;
mod node_ref;
mod power;
mod resources;
mod routes;
mod serial;

pub use node_ref::NodeRef;

use endpoint::Endpoint;
use rackd_model::Secret;
use rackd_protocol::api::{Error, Page};
use reqwest::Method;
use serde::{Serialize, de::DeserializeOwned};
use std::{path::PathBuf, sync::Arc, time::Duration};

pub type Result<T> = std::result::Result<T, Error>;

/// How long a daemon may stay silent. Applying the largest site takes less.
const TIMEOUT: Duration = Duration::from_secs(120);
/// The largest page that the API gives.
const PAGE_ITEMS: usize = 1000;

/// Holds no connection, so it outlives a restart of the daemon. Its methods
/// block, and must not be called from inside an async runtime.
#[derive(Clone)]
pub struct Client {
    /// The one of `endpoints` that is being tried.
    endpoint: Endpoint,
    endpoints: Arc<[Endpoint]>,
    preferred: Arc<failover::Preferred>,
    timeout: Duration,
}

impl Client {
    /// A client of the daemon on this host.
    pub fn socket(path: impl Into<PathBuf>) -> Self {
        Self::of(Endpoint::Socket(path.into()), Vec::new())
    }

    /// A client of a region, which trusts the CA in `ca_pem` and no other.
    /// `urls` has one address or several, with commas between them.
    pub fn https(urls: &str, token: &Secret, ca_pem: &[u8]) -> Result<Self> {
        let endpoint = |url: &str| Endpoint::https(url.trim(), token, ca_pem);
        let mut endpoints = urls.split(',').map(endpoint).collect::<Result<Vec<_>>>()?;
        Ok(Self::of(endpoints.remove(0), endpoints))
    }

    fn of(endpoint: Endpoint, others: Vec<Endpoint>) -> Self {
        Self {
            endpoints: [endpoint.clone()].into_iter().chain(others).collect(),
            endpoint,
            preferred: Arc::default(),
            timeout: TIMEOUT,
        }
    }

    /// The same client, giving up on a daemon that is silent for `timeout`.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            timeout,
            ..self.clone()
        }
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.bare(Method::GET, path)
    }

    fn bare<T: DeserializeOwned>(&self, method: Method, path: &str) -> Result<T> {
        self.exchange(method, path, None)
    }

    fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let json = serde_json::to_vec(body).map_err(Error::internal)?;
        let upload = exchange::Upload {
            content_type: "application/json",
            size: Some(json.len() as u64),
            source: &mut json.as_slice(),
        };
        self.exchange(method, path, Some(upload))
    }

    fn page<T: DeserializeOwned>(
        &self,
        path: &str,
        filter: &impl Serialize,
        cursor: Option<&str>,
    ) -> Result<Page<T>> {
        let path = with_query(&format!("{path}?limit={PAGE_ITEMS}"), filter)?;
        self.get(&with_query(&path, &[("cursor", cursor)])?)
    }

    /// Every page of a list.
    fn list<T: DeserializeOwned>(&self, path: &str, filter: &impl Serialize) -> Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let page = self.page(path, filter, cursor.as_deref())?;
            items.extend(page.items);
            match page.next {
                None => return Ok(items),
                next if next == cursor => {
                    return Err(Error::internal(format!("the pages of {path} do not end")));
                }
                next => cursor = next,
            }
        }
    }
}

fn with_query(path: &str, query: &impl Serialize) -> Result<String> {
    let query = serde_urlencoded::to_string(query).map_err(Error::internal)?;
    Ok(match (query.is_empty(), path.contains('?')) {
        (true, _) => path.to_owned(),
        (false, true) => format!("{path}&{query}"),
        (false, false) => format!("{path}?{query}"),
    })
}
