//! HTTP on the admin network.

use super::{
    BootService, Denial, Visitor,
    config::Private,
    files::Found,
    held,
    orders::Waiting,
    request::{Refusal, read, read_json},
};
use crate::{
    packages::Packages,
    peer,
    services::TimeServer,
    timeline::{Item, Step},
};
use axum::{
    Json,
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit};
use percent_encoding::percent_decode_str;
use rackd_boot::Part;
use rackd_http::{ConnectionLimit, Content, Direct, Outlet, accept, respond};
use rackd_model::{BootPath, Time, limits};
use rackd_net::tftp::tidy;
use rackd_protocol::link::agent::{
    CLAIM_PATH, ENLIST_PATH, FINISH_PATH, ORDERS_PATH, PROGRESS_PATH, TIME_PATH,
};
use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddrV4},
    sync::{Arc, LazyLock, atomic::Ordering},
    time::Duration,
};
use tokio::{net::TcpListener, sync::mpsc};

/// How long a machine may take over a request's head or body, or leave a
/// connection idle or its window shut.
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);
/// Bounds a request's head, and what is queued for each client.
const BUFFER_BYTES: usize = 64 << 10;

/// Descriptors kept for TFTP's transfers, the databases and the link.
const OTHER_DESCRIPTORS: usize = 5000;

/// Descriptors belong to the process, so all listeners share one limit. A
/// quarter of its places are kept for accepted nodes.
static CONNECTION_LIMIT: LazyLock<ConnectionLimit> = LazyLock::new(ConnectionLimit::default);
static CONNECTIONS: LazyLock<usize> = LazyLock::new(|| {
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft as usize);
    descriptors
        .saturating_sub(OTHER_DESCRIPTORS)
        .max(descriptors / 2)
        .min(limits::RACK_NODES)
});

/// Hands each request to the part that it is for.
pub(crate) struct Web {
    pub boot: Arc<BootService>,
    pub packages: Arc<Packages>,
    pub time: Arc<TimeServer>,
}

impl Web {
    pub(crate) async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        interface: Arc<str>,
        address: SocketAddrV4,
    ) {
        loop {
            let (stream, from) = accept(|| listener.accept()).await;
            let IpAddr::V4(from) = from.ip() else {
                continue;
            };
            let visitor = self.boot.visitor(&interface, *address.ip(), from);
            let limit = match visitor.is_accepted() {
                true => *CONNECTIONS,
                false => *CONNECTIONS / 4 * 3,
            };
            let Some(permit) = CONNECTION_LIMIT.admit(from.into(), limit) else {
                (self.boot.counts.http_turned_away).fetch_add(1, Ordering::Relaxed);
                self.boot.timelines.log(format_args!(
                    "{from}: refused an HTTP connection, as too many are open"
                ));
                continue;
            };
            // A socket that refuses these is already closed, which serving it will show.
            let _ = stream
                .set_nodelay(true)
                .and(socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(TIMEOUT)));
            let (web, boot, interface) = (self.clone(), self.boot.clone(), interface.clone());
            let (outlet, (hold, mut polls)) = (Outlet::default(), mpsc::unbounded_channel());
            let stream = Direct::new(stream, outlet.clone());
            let service = service_fn(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(outlet.clone());
                let visitor = web.boot.visitor(&interface, *address.ip(), from);
                let (web, hold) = (web.clone(), hold.clone());
                async move {
                    let answer = web.answer(visitor, request, hold).await;
                    let response = answer.unwrap_or_else(|refusal| refusal.into_response());
                    web.boot.counts.http.count(&response.status().into());
                    Ok::<_, Infallible>(response)
                }
            });
            let mut connection = http1::Builder::new()
                // Some firmware knows a header by one spelling alone.
                .title_case_headers(true)
                .half_close(true)
                .writev(true)
                .timer(TokioTimer::new())
                .header_read_timeout(TIMEOUT)
                .max_buf_size(BUFFER_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move {
                tokio::select! {
                    ended = &mut connection => if let Err(error) = ended {
                        tracing::debug!("{from}: an HTTP connection ended: {error}");
                    },
                    Some(waiting) = polls.recv() => {
                        let stream = connection.into_parts().io.into_inner().into_stream();
                        tokio::spawn(held::answer(boot, waiting, stream, permit));
                    }
                }
            });
        }
    }

    async fn answer(
        &self,
        visitor: Visitor,
        request: Request<Incoming>,
        hold: mpsc::UnboundedSender<Box<Waiting>>,
    ) -> Result<Response, Refusal> {
        let (request, body) = request.into_parts();
        // A mirror may share the rack's address, on another port.
        let port = request.uri.port_u16().unwrap_or(80);
        let named = |host: &str| host.parse().map(|ip| SocketAddrV4::new(ip, port));
        if (request.uri.host()).is_some_and(|host| named(host) != Ok(visitor.server)) {
            return Ok(self.packages.proxy(visitor.ip, &request).await);
        }
        let decoded = percent_decode_str(request.uri.path()).decode_utf8();
        let path = tidy(&decoded.or(Err(Denial::NotFound))?).ok_or(Denial::NotFound)?;
        let private = match BootPath::parse(&path) {
            Some(BootPath::Private { mac, token, part }) => {
                (part.as_str().parse::<Part>().ok()).map(|part| (mac, token, part))
            }
            _ => None,
        };
        let size_only = request.method == Method::HEAD;
        let (boot, reading) = (&self.boot, size_only || request.method == Method::GET);
        match (private, request.method == Method::POST) {
            (Some((mac, token, part)), posting)
                if (part == Part::Report && posting) || (part != Part::Report && reading) =>
            {
                let private = Private {
                    boot,
                    visitor: &visitor,
                    mac,
                    token,
                };
                let answer = match part {
                    Part::Report => private
                        .report(&read(&visitor, body).await?)
                        .await
                        .map(|()| StatusCode::OK.into_response()),
                    _ => private.document(part, size_only).await.map(|document| {
                        let found = Found {
                            content: Content::Bytes(document),
                            item: Some(Item::Config(part)),
                            receipt: None,
                        };
                        self.send(visitor.clone(), &request, found, "application/octet-stream")
                    }),
                };
                if let Err(denial @ (Denial::Forbidden(_) | Denial::NotYet(_))) = &answer {
                    let step = Step::Refused(Item::Config(part), denial.to_string());
                    boot.saw_about(mac, &visitor, step);
                }
                Ok(answer?)
            }
            (None, true) if path == rackd_protocol::link::peer::PEER_PATH[1..] => {
                let ask = read_json(&visitor, body).await?;
                let told = boot.peers.answer(ask, peer::HOLD).await;
                json(told.map_err(|error| Denial::Forbidden(format!("{error:#}"))))
            }
            (None, true) if path == ENLIST_PATH[1..] => {
                let enlistment = read_json(&visitor, body).await?;
                json(boot.enlist(&visitor, enlistment).await)
            }
            (None, true) if path == ORDERS_PATH[1..] => {
                let poll = read_json(&visitor, body).await?;
                // The connection's task takes the socket, and drops this request.
                drop(hold.send(Box::new(self.boot.admit_poll(visitor, poll)?)));
                std::future::pending().await
            }
            (None, true) if path == CLAIM_PATH[1..] => {
                json(boot.claim(&visitor, read_json(&visitor, body).await?).await)
            }
            (None, true) if path == PROGRESS_PATH[1..] => {
                json(boot.progress(&visitor, &read_json(&visitor, body).await?))
            }
            (None, true) if path == FINISH_PATH[1..] => {
                let finish = read_json(&visitor, body).await?;
                json(boot.finish(&visitor, finish).await)
            }
            (None, true) if path == TIME_PATH[1..] => {
                Ok(Json(self.time.clock_for(visitor.ip, *visitor.server.ip())).into_response())
            }
            (None, true) if path.starts_with("rackd/agent/") => Err(Refusal(
                StatusCode::NOT_FOUND,
                "this rack does not speak that version of the agent's protocol".to_owned(),
            )),
            (None, _) if reading => {
                let own = path.strip_prefix("files/");
                let mut found = boot.find_file(&visitor, &path, own, size_only)?;
                if let Some(receipt) = found.receipt.take() {
                    receipt.durable().await.map_err(Denial::from)?;
                }
                Ok(self.send(visitor, &request, found, content_type(&path)))
            }
            _ => {
                let allowed = [(header::ALLOW, "GET, HEAD")];
                Ok((StatusCode::METHOD_NOT_ALLOWED, allowed).into_response())
            }
        }
    }

    fn send(
        &self,
        visitor: Visitor,
        request: &Parts,
        found: Found,
        content_type: &'static str,
    ) -> Response {
        let (boot, size_only) = (self.boot.clone(), request.method == Method::HEAD);
        let source = match request.extensions.get::<Outlet>() {
            Some(outlet) => found.content.through(outlet),
            None => found.content.into(),
        };
        respond(&request.headers, source, content_type, move |sent| {
            if !size_only {
                boot.counts.http_transfers.count(&sent.into());
            }
            match found.item {
                Some(item) if size_only => boot.saw(&visitor, Step::Sized(item)),
                Some(item) => boot.transferred(&visitor, Time::now(), Step::Http(item, sent)),
                None => {}
            }
        })
    }
}

/// UEFI firmware picks how to start a file by its type.
fn content_type(path: &str) -> &'static str {
    let (_, extension) = path.rsplit_once('.').unwrap_or_default();
    match extension.to_ascii_lowercase().as_str() {
        "efi" => "application/efi",
        "iso" => "application/vnd.efi-iso",
        "ipxe" | "grub" | "cfg" | "txt" => "text/plain",
        _ => "application/octet-stream",
    }
}

fn json(answer: Result<impl serde::Serialize, Denial>) -> Result<Response, Refusal> {
    Ok(Json(answer?).into_response())
}
