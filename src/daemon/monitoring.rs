//! `/metrics`, `/healthz` and `/readyz`, and the listener that has only these.

use super::process;
use anyhow::Context;
use axum::{
    Router,
    extract::State,
    http::{HeaderValue, StatusCode, header},
    middleware::{map_response, map_response_with_state},
    response::{IntoResponse, Response},
    routing::get,
};
use prometheus_client::{encoding::prometheus_text, registry::Registry};
use rackd_http::{Answered, ConnectionLimit, accept, serve_api};
use rackd_metrics::{CounterVec, Recent, Scrape};
use rackd_model::Time;
use rackd_protocol::api::Error;
use rackd_rack::Rack;
use rackd_region::Region;
use socket2::SockRef;
use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};
use tokio::{
    net::{TcpListener, TcpSocket},
    task::block_in_place,
    time::timeout,
};

/// Open at one time. A host has few scrapers and probers.
const CONNECTIONS: u16 = 128;
/// Each connection carries one request, and has this long for all of it.
const LIFETIME: Duration = Duration::from_secs(30);

pub(crate) struct Monitor {
    region: Option<Arc<Region>>,
    rack: Option<Arc<Rack>>,
    started: Time,
    requests: CounterVec<Answered>,
    page: Recent<Option<String>>,
}

/// Whom `/readyz` speaks for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Roles {
    All,
    /// A load balancer must not drop a region for the sake of the rack beside it.
    Region,
}

type Shared = State<Arc<Monitor>>;

impl Monitor {
    pub(crate) fn new(
        region: Option<Arc<Region>>,
        rack: Option<Arc<Rack>>,
        started: Time,
    ) -> Arc<Self> {
        Arc::new(Self {
            region,
            rack,
            started,
            requests: CounterVec::default(),
            page: Recent::default(),
        })
    }

    /// Counts the requests to `api`, and adds the three routes to it.
    pub(crate) fn beside(self: &Arc<Self>, api: Router, roles: Roles) -> Router {
        let count = async |monitor: Shared, response: Response| {
            monitor.requests.count(&response.status().into());
            response
        };
        let metrics = match &self.region {
            Some(region) => region.for_viewers(self.metrics()),
            None => self.metrics(),
        };
        api.layer(map_response_with_state(self.clone(), count))
            .merge(metrics)
            .merge(self.probes(roles))
    }

    fn metrics(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/metrics", get(metrics))
            .with_state(self.clone())
    }

    fn probes(self: &Arc<Self>, roles: Roles) -> Router {
        let healthy = async |monitor: Shared| verdict(monitor.is_healthy());
        let ready = async move |monitor: Shared| verdict(monitor.is_ready(roles).await);
        Router::new()
            .route("/healthz", get(healthy))
            .route("/readyz", get(ready))
            .with_state(self.clone())
    }

    fn is_healthy(&self) -> bool {
        self.rack.iter().all(|rack| rack.fault().is_none())
    }

    async fn is_ready(&self, roles: Roles) -> bool {
        let region = match &self.region {
            Some(region) => region.is_ready().await,
            None => true,
        };
        let rack = roles == Roles::Region || self.rack.iter().all(|rack| rack.health.is_ready());
        self.is_healthy() && region && rack
    }

    async fn measure(self: Arc<Self>) -> Option<String> {
        let mut registry = Registry::default();
        let scrape = &mut Scrape(&mut registry);
        let help = "Requests to the API, on the socket or the region's port, by their answer";
        scrape.outcomes("rackd_api_requests_total", help, self.requests.counts());
        if let Some(region) = &self.region {
            region.measure(scrape).await;
        }
        if let Some(rack) = &self.rack {
            rack.health.measure(scrape).await;
        }
        block_in_place(|| process::measure(scrape, self.started));
        let mut page = String::new();
        let encoded = prometheus_text::encode(&mut page, &registry);
        encoded.ok().map(|()| page)
    }

    /// Serves the three routes with no TLS and no token.
    pub(crate) async fn listen(self: Arc<Self>, listener: TcpListener, own: IpAddr) {
        let close = async |mut response: Response| {
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(header::CONNECTION, close);
            response
        };
        let routes = self.metrics().merge(self.probes(Roles::All));
        let routes = routes.layer(map_response(close));
        let connection_limit = ConnectionLimit::default();
        loop {
            let (stream, from) = accept(|| listener.accept()).await;
            // Linux takes a connection to any of its addresses on any of its interfaces.
            if let (Some(rack), IpAddr::V4(own), IpAddr::V4(from)) = (&self.rack, own, from.ip())
                && rack.health.keeps_out(own, from)
            {
                tracing::debug!("refused {from}, as [monitoring] is not for the admin network");
                continue;
            }
            if let Some(permit) = connection_limit.admit(from.ip(), CONNECTIONS.into()) {
                let served = timeout(LIFETIME, serve_api(stream, routes.clone(), ()));
                tokio::spawn(async move { drop((served.await, permit)) });
            }
        }
    }
}

/// A rack must start while its transit interface is down, so the address may come later.
pub(crate) fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        match socket.bind(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
                let ip = address.ip();
                tracing::warn!("[monitoring] will answer once this host has the address {ip}");
                // The option is the same for both families.
                SockRef::from(&socket).set_freebind_v4(true)?;
                socket.bind(address)?;
            }
            bound => bound?,
        }
        socket.listen(CONNECTIONS.into())
    };
    listen().with_context(|| format!("[monitoring] cannot listen on {address}"))
}

async fn metrics(State(monitor): Shared) -> Result<impl IntoResponse, Error> {
    let page = monitor.page.get(monitor.clone().measure()).await.flatten();
    let page = page.ok_or_else(|| Error::internal("the metrics could not be gathered"))?;
    let kind = (header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE);
    Ok(([kind], page))
}

/// Anybody may ask, so it gives no reason.
fn verdict(good: bool) -> (StatusCode, &'static str) {
    match good {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "unavailable\n"),
    }
}
