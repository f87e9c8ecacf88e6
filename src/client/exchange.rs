//! One request and its answer, on a connection of their own.

use super::{
    Client, Result,
    dial::{Endpoint, Stream},
    failover::Failure,
    half_closed::HalfClosed,
};
use bytes::Bytes;
use http_body_util::{BodyExt, Either, Empty, Limited, StreamBody};
use hyper::{Method, Request, StatusCode, body::Frame, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use rackd_model::{Span, printable};
use rackd_protocol::api::Error;
use serde::de::DeserializeOwned;
use std::{
    cell::Cell,
    convert::Infallible,
    future::pending,
    io::{ErrorKind, Read, Write},
    time::Duration,
};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

/// Three lost SYNs, and a TLS handshake over a slow link.
const DIAL_TIMEOUT: Duration = Duration::from_secs(15);
/// Large enough that framing costs nothing, small enough for smooth progress.
const CHUNK_BYTES: usize = 256 << 10;
/// A change to every node of the largest region answers with less.
const ANSWER_BYTES: usize = 1 << 30;
/// Of an error's message, which can quote what a node sent.
const MESSAGE_CHARS: usize = 4096;

/// A request's body, which is read as it is sent.
pub struct Upload<'a> {
    pub content_type: &'static str,
    pub size: Option<u64>,
    pub source: &'a mut dyn Read,
}

impl Client {
    pub(super) fn exchange<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        upload: Option<Upload<'_>>,
    ) -> Result<T> {
        let body = self.anywhere(&method, path, upload, None)?;
        serde_json::from_slice(&body).map_err(|error| {
            Error::internal(format!(
                "cannot read the answer of {} ({error}): use the rackctl of the daemon's release",
                self.endpoint
            ))
        })
    }

    /// Tries one endpoint.
    pub(super) fn attempt(
        &self,
        method: &Method,
        path: &str,
        upload: Option<&mut Upload<'_>>,
        sink: Option<&mut dyn Write>,
    ) -> std::result::Result<Bytes, Failure> {
        let failure = |sent| move |error| Failure { error, sent };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| failure(false)(Error::internal(error)))?;
        let answer = runtime.block_on(async {
            let limit = DIAL_TIMEOUT.min(self.timeout);
            let stream = timeout(limit, self.endpoint.dial())
                .await
                .unwrap_or_else(|_| Err(self.silent(limit, &Method::GET)))
                .map_err(failure(false))?;
            let answer = self.converse(stream, method.clone(), path, upload, sink);
            answer.await.map_err(failure(true))
        });
        // Dropping it would wait for a name lookup that has timed out.
        runtime.shutdown_background();
        let (status, body) = answer?;
        if !status.is_success() {
            let mut error = Error::from_body(status, &body);
            let lines = error.message.lines();
            let lines: Vec<_> = lines.map(|line| printable(line, MESSAGE_CHARS)).collect();
            error.message = lines.join("\n");
            return Err(failure(true)(error));
        }
        Ok(body)
    }

    async fn converse(
        &self,
        stream: Box<dyn Stream>,
        method: Method,
        path: &str,
        upload: Option<&mut Upload<'_>>,
        sink: Option<&mut dyn Write>,
    ) -> Result<(StatusCode, Bytes)> {
        let request = Request::builder().method(&method).uri(path);
        let mut request = match &self.endpoint {
            Endpoint::Socket(_) => request.header(header::HOST, "localhost"),
            Endpoint::Region(region) => request
                .header(header::HOST, &region.authority)
                .header(header::AUTHORIZATION, &region.authorization),
        };
        let (chunks, mut queue) = mpsc::channel(1);
        let mut body = Either::Left(Empty::<Bytes>::new());
        if let Some(upload) = &upload {
            request = request.header(header::CONTENT_TYPE, upload.content_type);
            if let Some(size) = upload.size {
                request = request.header(header::CONTENT_LENGTH, size);
            }
            let frames = futures_util::stream::poll_fn(move |context| queue.poll_recv(context));
            body = Either::Right(StreamBody::new(frames));
        }
        let request = request.body(body).map_err(Error::internal)?;

        let broken = |error: &dyn std::error::Error| {
            let cause = error.source().unwrap_or(error);
            Error::unavailable(format!(
                "the connection to {} broke: {cause}{}",
                self.endpoint,
                doubt(&method)
            ))
        };
        let (mut sender, connection) = http1::handshake(TokioIo::new(HalfClosed(stream)))
            .await
            .map_err(|error| broken(&error))?;
        let flowing = Cell::new(false);
        let answer = async {
            let response = sender.send_request(request).await;
            let (head, mut body) = response.map_err(|error| broken(&error))?.into_parts();
            if let Some(sink) = sink.filter(|_| head.status.is_success()) {
                while let Some(frame) = body.frame().await {
                    let data = frame.map_err(|error| broken(&error))?.into_data();
                    sink.write_all(&data.unwrap_or_default())
                        .map_err(|error| Error::invalid(format!("writing failed: {error}")))?;
                    flowing.set(true);
                }
                return Ok((head.status, Bytes::new()));
            }
            let body = Limited::new(body, ANSWER_BYTES).collect().await;
            Ok((head.status, body.map_err(|e| broken(&*e))?.to_bytes()))
        };
        // The connection's own failure reaches `answer`.
        let drive = async {
            connection.await.ok();
            pending().await
        };
        // The connection is never polled after a failed read, so the daemon
        // cannot take half a file for a whole one.
        tokio::select! {
            biased;
            answer = answer => answer,
            never = drive => never,
            error = self.feed(upload, chunks, &method, &flowing) => Err(error),
        }
    }

    /// Sends the body, then waits. It ends only by failing or timing out.
    async fn feed(
        &self,
        mut upload: Option<&mut Upload<'_>>,
        chunks: mpsc::Sender<std::result::Result<Frame<Bytes>, Infallible>>,
        method: &Method,
        flowing: &Cell<bool>,
    ) -> Error {
        while let Some(upload) = &mut upload {
            let mut chunk = vec![0; CHUNK_BYTES];
            match upload.source.read(&mut chunk) {
                Ok(0) => break,
                Ok(length) => chunk.truncate(length),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Error::invalid(format!("reading failed: {error}")),
            }
            match timeout(self.timeout, chunks.send(Ok(Frame::data(chunk.into())))).await {
                Ok(Ok(())) => {}
                // The daemon has stopped listening, and its answer says why.
                Ok(Err(_)) => break,
                Err(_) => return self.silent(self.timeout, method),
            }
        }
        drop(chunks);
        sleep(self.timeout).await;
        while flowing.take() {
            sleep(self.timeout).await;
        }
        self.silent(self.timeout, method)
    }

    fn silent(&self, waited: Duration, method: &Method) -> Error {
        Error::unavailable(format!(
            "{} did not answer within {}{}",
            self.endpoint,
            Span::rounded(waited),
            doubt(method)
        ))
    }
}

fn doubt(method: &Method) -> &'static str {
    match *method {
        Method::GET => "",
        _ => "; `rackctl events` shows whether anything was changed",
    }
}
