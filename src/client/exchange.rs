//! One request and its answer, on a connection of their own.

use super::{Client, Result, failover::Failure};
use bytes::Bytes;
use rackd_fetch::{on_connect, root_cause};
use rackd_model::{Span, printable};
use rackd_protocol::api::Error;
use reqwest::{Body, Method, Response, header};
use serde::de::DeserializeOwned;
use std::{
    io::{self, ErrorKind, Read, Write},
    sync::Arc,
    time::Duration,
};
use tokio::{
    sync::{Notify, mpsc},
    task::block_in_place,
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
pub(crate) struct Upload<'a> {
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
        // The connection has a thread of its own, since reading an upload may block.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .map_err(|error| failure(false)(Error::internal(error)))?;
        let answer = runtime.block_on(async {
            // It outlives the answer, which dropping it would cut off.
            let (chunks, queue) = mpsc::channel(1);
            let connected = Arc::new(Notify::new());
            let request = self.request(method, path, upload.as_deref(), queue, connected.clone());
            let response = tokio::spawn(request.map_err(failure(false))?.send());
            // Until then the upload stays unread, and can go to another endpoint.
            let feed = async {
                connected.notified().await;
                self.feed(upload, &chunks, method).await
            };
            let response = tokio::select! {
                biased;
                response = response => response.map_err(Error::internal),
                error = feed => Err(error),
            };
            let answer = match response.map_err(failure(true))? {
                Ok(response) => self.read(response, method, sink).await,
                Err(error) if !error.is_connect() => Err(self.broken(&error, method)),
                Err(error) => {
                    return Err(failure(false)(match error.is_timeout() {
                        true => self.silent(self.dial_timeout(), &Method::GET),
                        false => self.endpoint.explain(&error),
                    }));
                }
            };
            answer.map_err(failure(true))
        });
        // Dropping it would wait for a name lookup that has timed out.
        runtime.shutdown_background();
        answer
    }

    fn dial_timeout(&self) -> Duration {
        DIAL_TIMEOUT.min(self.timeout)
    }

    /// The body comes from `queue`, where only an empty chunk ends it. So the
    /// daemon cannot take half a file for a whole one.
    fn request(
        &self,
        method: &Method,
        path: &str,
        upload: Option<&Upload<'_>>,
        mut queue: mpsc::Receiver<Bytes>,
        connected: Arc<Notify>,
    ) -> Result<reqwest::RequestBuilder> {
        let client = on_connect(self.endpoint.client(), move || async move {
            connected.notify_one();
            Ok(())
        });
        let client = client.connect_timeout(self.dial_timeout()).build();
        let client = client.map_err(Error::internal)?;
        let mut request = client.request(method.clone(), self.endpoint.url(path));
        let Some(upload) = upload else {
            return Ok(request);
        };
        if let Some(size) = upload.size {
            request = request.header(header::CONTENT_LENGTH, size);
        }
        let chunks = futures_util::stream::poll_fn(move |context| {
            queue.poll_recv(context).map(|chunk| match chunk {
                Some(chunk) => (!chunk.is_empty()).then_some(Ok(chunk)),
                None => Some(Err("the upload was given up")),
            })
        });
        let request = request.header(header::CONTENT_TYPE, upload.content_type);
        Ok(request.body(Body::wrap_stream(chunks)))
    }

    /// Sends the body, then waits. It ends only by failing or timing out.
    async fn feed(
        &self,
        mut upload: Option<&mut Upload<'_>>,
        chunks: &mpsc::Sender<Bytes>,
        method: &Method,
    ) -> Error {
        while let Some(upload) = &mut upload {
            let mut chunk = vec![0; CHUNK_BYTES];
            match block_in_place(|| upload.source.read(&mut chunk)) {
                Ok(length) => chunk.truncate(length),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Error::invalid(format!("reading failed: {error}")),
            }
            let last = chunk.is_empty();
            match timeout(self.timeout, chunks.send(chunk.into())).await {
                Ok(Ok(())) if !last => {}
                // If the daemon has stopped listening, its answer says why.
                Ok(_) => break,
                Err(_) => return self.silent(self.timeout, method),
            }
            // Lets an early answer be seen, even if the queue is never full.
            tokio::task::yield_now().await;
        }
        sleep(self.timeout).await;
        self.silent(self.timeout, method)
    }

    /// The body of a success, unless that goes to `sink`.
    async fn read(
        &self,
        mut response: Response,
        method: &Method,
        sink: Option<&mut dyn Write>,
    ) -> Result<Bytes> {
        let (status, mut body) = (response.status(), Vec::new());
        let mut sink = sink.filter(|_| status.is_success());
        while let Some(chunk) = (timeout(self.timeout, response.chunk()).await)
            .map_err(|_| self.silent(self.timeout, method))?
            .map_err(|error| self.broken(&error, method))?
        {
            match &mut sink {
                Some(sink) => (sink.write_all(&chunk))
                    .map_err(|error| Error::invalid(format!("writing failed: {error}")))?,
                None if body.len() + chunk.len() <= ANSWER_BYTES => body.extend_from_slice(&chunk),
                None => {
                    return Err(self.broken(&io::Error::other("the answer is too long"), method));
                }
            }
        }
        if status.is_success() {
            return Ok(body.into());
        }
        let mut error = Error::from_body(status, &body);
        let lines = error.message.lines();
        let lines: Vec<_> = lines.map(|line| printable(line, MESSAGE_CHARS)).collect();
        error.message = lines.join("\n");
        Err(error)
    }

    fn broken(&self, error: &(dyn std::error::Error + 'static), method: &Method) -> Error {
        let (endpoint, cause, doubt) = (&self.endpoint, root_cause(error), doubt(method));
        Error::unavailable(format!(
            "the connection to {endpoint} broke: {cause}{doubt}"
        ))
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
