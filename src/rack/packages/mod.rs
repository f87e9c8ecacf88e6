//! The package proxy: answers nodes' requests for the site's mirrors from the
//! cache, or else through the region.

mod cache;
mod fetch;

use crate::{ledger::Ledger, timeline::Timelines, uplink::Uplink};
use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use cache::{PackageCache, Stored};
use fetch::{Arrival, Flight, Shared};
use parking_lot::Mutex;
use rackd_fetch::KeyedSemaphore;
use rackd_http::{Content, respond};
use rackd_model::{Digest, Mirror, Site};
use rackd_protocol::link::services::PackageWanted;
use std::{
    collections::HashMap,
    io,
    net::Ipv4Addr,
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    sync::watch,
    task::{block_in_place, spawn_blocking},
    time::timeout,
};

/// Files of one mirror that are asked for at one time.
const TURNS: usize = 32;
/// How long a file waits to be confirmed before the rack's copy is served.
const CONFIRM: Duration = Duration::from_secs(5);
/// After such a wait, a mirror's packages are not waited for during this long. A node
/// asks for hundreds, one after the other.
const SILENT: Duration = Duration::from_secs(30);
/// How long an index is held back, in case it breaks off. apt waits 30 seconds.
const WHOLE: Duration = Duration::from_secs(20);
const PIECE: u64 = 256 << 10;

pub(crate) struct Packages {
    ledger: Arc<Ledger>,
    uplink: Arc<Uplink>,
    timelines: Arc<Timelines>,
    cache: Arc<PackageCache>,
    connection: Shared,
    /// The mirrors that have left a file unconfirmed, and when.
    silent: Mutex<HashMap<String, Instant>>,
    flights: Mutex<HashMap<Digest, watch::Receiver<Flight>>>,
    turns: KeyedSemaphore<String>,
}

impl Packages {
    pub(crate) fn open(
        folder: &Path,
        ledger: Arc<Ledger>,
        uplink: Arc<Uplink>,
        timelines: Arc<Timelines>,
    ) -> io::Result<Self> {
        Ok(Self {
            ledger,
            uplink,
            timelines,
            cache: PackageCache::open(folder)?,
            connection: Shared::default(),
            silent: Mutex::default(),
            flights: Mutex::default(),
            turns: KeyedSemaphore::new(TURNS),
        })
    }

    /// Call it when the site has changed.
    pub(crate) fn review(&self, site: &Site) {
        let packages = site.services.packages.as_ref();
        self.cache.set_limit(packages.map_or(0, |it| it.cache.0));
    }

    async fn serve_package(self: &Arc<Self>, file: &Mirror, asked: &HeaderMap) -> Response {
        let url = file.to_string();
        let key = Digest::of(url.as_bytes());
        let stored = match block_in_place(|| self.cache.get(key)) {
            Some(stored) if file.named_digest().is_some() && stored.tag.whole => {
                return send(stored, asked);
            }
            other => other,
        };
        let whole = stored.as_ref().filter(|it| it.tag.whole);
        let validators = whole.map(|it| it.tag.validators.clone());
        let wanted = PackageWanted {
            url,
            validators: validators.unwrap_or_default(),
        };
        let mut flight = self.flight(key, file.clone(), wanted);
        let silent = self.silent.lock().get(&file.origin()).copied();
        let silent = silent.is_some_and(|since| since.elapsed() < SILENT);
        let limit = match &stored {
            Some(stored) if silent && file.is_package() && !stored.tag.missing => Duration::ZERO,
            Some(_) => CONFIRM,
            None => Duration::MAX,
        };
        // However a wait ends, the flight says how things stand.
        let answered = flight.wait_for(|it| !matches!(it, Flight::Asking));
        if timeout(limit, answered).await.is_err() {
            if !silent {
                self.silent.lock().insert(file.origin(), Instant::now());
            }
        } else if !file.is_package() {
            let ended = flight.wait_for(|it| !matches!(it, Flight::Arriving(it) if !it.whole));
            drop(timeout(WHOLE, ended).await);
        }
        let now = flight.borrow().clone();
        let reason = match (now, stored) {
            (Flight::Arriving(arrival), _) => return send_arriving(&arrival, flight),
            (Flight::Missing, _) => return missing(),
            (_, Some(stored)) => return send(stored, asked),
            (Flight::Failed(reason), None) => reason,
            _ => "it has just left the cache; ask again".to_owned(),
        };
        let reason = format!("cannot fetch {file}: {reason}");
        refuse(StatusCode::SERVICE_UNAVAILABLE, &reason)
    }

    /// For a request that names another host than the rack.
    pub(super) async fn proxy(self: &Arc<Self>, client: Ipv4Addr, request: &Parts) -> Response {
        let located = {
            let site = &self.ledger.view().site;
            let file = Mirror::locate(site.mirrors(), &request.uri.to_string());
            match request.method {
                _ if site.subnet_of(client).is_none() => {
                    Err("the proxy serves only the site's subnets")
                }
                _ if request.uri.query().is_some() => Err("the proxy takes no URL with a query"),
                Method::GET | Method::HEAD => {
                    file.ok_or("this is under none of the site's mirrors; list it under [packages]")
                }
                _ => Err("the proxy only fetches files; ask for an https mirror with http://"),
            }
        };
        let response = match located {
            Ok(file) => self.serve_package(&file, &request.headers).await,
            Err(reason) => refuse(StatusCode::FORBIDDEN, reason),
        };
        if let Some(reason) = response.extensions().get::<hyper::ext::ReasonPhrase>() {
            let reason = String::from_utf8_lossy(reason.as_bytes());
            self.timelines
                .log(format_args!("{client}: package proxy: {reason}"));
        }
        response
    }
}

/// apt shows the status line, and not the body.
fn refuse(status: StatusCode, reason: &str) -> Response {
    let reason = rackd_model::printable(reason, 400);
    let mut response = (status, format!("{reason}\n")).into_response();
    if let Ok(phrase) = hyper::ext::ReasonPhrase::try_from(reason) {
        response.extensions_mut().insert(phrase);
    }
    response
}

fn missing() -> Response {
    (StatusCode::NOT_FOUND, "the mirror has no such file\n").into_response()
}

fn dated(mut response: Response, modified: Option<&str>) -> Response {
    if let Some(value) = modified.and_then(|text| text.parse().ok()) {
        response.headers_mut().insert(header::LAST_MODIFIED, value);
    }
    response
}

fn send(Stored { file, size, tag }: Stored, asked: &HeaderMap) -> Response {
    let modified = tag.validators.modified.as_deref();
    let theirs = asked.get(header::IF_MODIFIED_SINCE);
    let content = Content::File { file, size };
    let response = match theirs.and_then(|value| value.to_str().ok()) {
        _ if tag.missing => missing(),
        theirs @ Some(_) if theirs == modified => StatusCode::NOT_MODIFIED.into_response(),
        _ => respond(asked, content, "application/octet-stream", drop),
    };
    dated(response, modified)
}

/// Follows the file as it grows. A fetch that fails breaks the connection, so
/// that no node takes a part for the whole.
fn send_arriving(arrival: &Arrival, flight: watch::Receiver<Flight>) -> Response {
    let pieces = futures_util::stream::try_unfold((flight, 0), |(mut flight, sent)| async move {
        let more =
            |it: &Flight| !matches!(it, Flight::Arriving(it) if it.written == sent && !it.whole);
        let now = flight
            .wait_for(more)
            .await
            .map_err(io::Error::other)?
            .clone();
        let Flight::Arriving(Arrival { file, written, .. }) = now else {
            return Err(io::Error::other("the file stopped arriving"));
        };
        let length = PIECE.min(written - sent);
        let read = move || {
            let mut piece = vec![0; length as usize];
            file.read_exact_at(&mut piece, sent)
                .map(|()| Bytes::from(piece))
        };
        let piece = spawn_blocking(read).await??;
        Ok((length > 0).then_some((piece, (flight, sent + length))))
    });
    let mut response = Response::new(Body::from_stream(pieces));
    if let Some(size) = arrival.size {
        response
            .headers_mut()
            .insert(header::CONTENT_LENGTH, size.into());
    }
    dated(response, arrival.modified.as_deref())
}
