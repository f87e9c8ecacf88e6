//! Accepts connections, and serves a router on one.

use axum::Router;
use hyper::{Request, body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use std::{io, pin::Pin, sync::Arc, time::Duration};
use tokio::{
    io::{AsyncRead, AsyncWrite, copy, sink},
    sync::Mutex,
    time::timeout,
};
use tower_service::Service;

/// An idle or half-spoken request holds its connection no longer.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// For a client to read its answer and stop sending, even over a slow link.
const LINGER: Duration = Duration::from_secs(5);
/// How long to leave a listener alone when descriptors or memory ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The next connection. No error from `accept` is fatal: each concerns one
/// connection, or a shortage that passes.
pub async fn accept<T, F: Future<Output = io::Result<T>>>(mut next: impl FnMut() -> F) -> T {
    loop {
        match next().await {
            Ok(connection) => return connection,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Serves HTTP/1.1 or HTTP/2 until the peer leaves. Each request carries `peer`
/// as an extension.
pub async fn serve_api<P: Clone + Send + Sync + 'static>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    peer: P,
) {
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        router.clone().call(request)
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(rackd_protocol::link::PING_INTERVAL)
        .keep_alive_timeout(rackd_protocol::link::PING_TIMEOUT);
    // hyper keeps the stream that it is given, so it gets a guard.
    let stream = Arc::new(Mutex::new(stream));
    let lent = TokioIo::new(Pin::new(stream.clone().lock_owned().await));
    if let Err(error) = builder.serve_connection(lent, service).await {
        return tracing::debug!("a connection ended: {error}");
    }
    // An upload that was refused may still be arriving. Closing now would reset
    // the connection, and the client could lose the refusal (RFC 9112, 9.6).
    let _ = timeout(LINGER, copy(&mut *stream.lock().await, &mut sink())).await;
}
