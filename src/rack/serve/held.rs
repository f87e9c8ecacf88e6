//! Holds an agent's request for orders, with its bare socket alone.
//!
//! Every enlisted machine waits like this. Left with hyper, each would keep
//! that connection's buffers too, which are most of what it costs.

use super::orders::Waiting;
use crate::Rack;
use hyper::StatusCode;
use parking_lot::Mutex;
use rackd_http::Permit;
use std::{
    future::{pending, poll_fn},
    io,
    pin::Pin,
    sync::Arc,
    task::Poll,
};
use tokio::{io::AsyncWriteExt, net::TcpStream};

/// Where a request is left for the task that has its connection.
#[derive(Clone, Default)]
pub(super) struct Handover(Arc<Mutex<Option<Waiting>>>);

impl Handover {
    /// It never returns: the request is answered by [`Rack::hold`].
    pub async fn leave<T>(&self, waiting: Waiting) -> T {
        *self.0.lock() = Some(waiting);
        pending().await
    }

    /// Serves a connection until it ends, or a request has been left.
    pub async fn serve<E>(
        &self,
        connection: &mut (impl Future<Output = Result<(), E>> + Unpin),
    ) -> Result<Option<Waiting>, E> {
        // A request runs only while its connection is polled, so none is left unnoticed.
        poll_fn(|context| match Pin::new(&mut *connection).poll(context) {
            Poll::Ready(ended) => Poll::Ready(ended.map(|()| None)),
            Poll::Pending => match self.0.lock().take() {
                None => Poll::Pending,
                waiting => Poll::Ready(Ok(waiting)),
            },
        })
        .await
    }
}

impl Rack {
    /// Answers when there are new orders, and closes the connection.
    pub(super) async fn hold(
        self: Arc<Self>,
        waiting: Waiting,
        mut stream: TcpStream,
        _place: Permit,
    ) -> io::Result<()> {
        let body = serde_json::to_string(&self.await_orders(&waiting).await)?;
        let answer = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\
             Connection: close\r\n\r\n{body}",
            body.len()
        );
        self.counts.http.count(&StatusCode::OK.into());
        stream.write_all(answer.as_bytes()).await
    }
}
