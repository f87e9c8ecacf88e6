//! HTTP to one device. Each request has a connection of its own, since BMCs
//! drop idle ones without a word, and no request goes to any other server.

use super::{Error, Result, Trust, error::quote};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Method, Request, StatusCode,
    client::conn::http1,
    ext::ReasonPhrase,
    header::{self, HeaderValue},
    http::response::Parts,
};
use hyper_util::rt::TokioIo;
use rackd_model::{Server, Span};
use rackd_protocol::api::PowerFault;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::{future::pending, sync::Arc, time::Duration};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};

/// Two lost SYNs.
const CONNECT: Duration = Duration::from_secs(5);
/// A BMC can take many seconds over a handshake, and as many over an answer.
const ANSWER: Duration = Duration::from_secs(30);
/// The list of a Proxmox cluster's 10,000 VMs fits.
const BODY_BYTES: usize = 8 << 20;

pub struct Http<'a> {
    pub server: &'a Server,
    trust: &'a Arc<Trust>,
    credentials: Option<Credentials>,
}

pub struct Credentials {
    /// The value of `Authorization`.
    pub header: String,
    /// Each spelling of the secret that must not be quoted.
    pub hidden: Vec<String>,
    /// Such as "the token".
    pub called: String,
}

pub struct Call<'a> {
    pub method: Method,
    pub path: &'a str,
    pub body: Option<(&'static str, String)>,
    pub if_match: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub fn bare(method: Method, path: &'a str) -> Self {
        Self {
            method,
            path,
            body: None,
            if_match: None,
        }
    }

    pub fn json(method: Method, path: &'a str, body: &impl Serialize) -> Result<Self> {
        let body = serde_json::to_string(body).map_err(Error::refused)?;
        Ok(Self {
            body: Some(("application/json", body)),
            ..Self::bare(method, path)
        })
    }
}

pub struct Answer {
    pub head: Parts,
    body: Bytes,
    /// The method and the path.
    asked: String,
}

impl Answer {
    pub fn header(&self, name: header::HeaderName) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }
}

impl<'a> Http<'a> {
    pub fn new(
        server: &'a Server,
        trust: &'a Arc<Trust>,
        credentials: Option<Credentials>,
    ) -> Result<Self> {
        if (credentials.as_ref()).is_some_and(|it| HeaderValue::from_str(&it.header).is_err()) {
            let message = "the token is not one line of text; set the secret again";
            return Err(Error::unconfigured(message));
        }
        Ok(Self {
            server,
            trust,
            credentials,
        })
    }

    /// Any answer, whatever its status.
    pub async fn send(&self, call: Call<'_>) -> Result<Answer> {
        let address = &self.server.address;
        let asked = self.quote(&format!("{} {}", call.method, call.path));
        let request = self.request(call)?;
        let stream = timeout(CONNECT, TcpStream::connect((&*address.host, address.port)))
            .await
            .map_err(|_| Error::unreachable(address, "nothing answers"))?
            .map_err(|error| Error::unreachable(address, error))?;
        let talk = async {
            let exchanged = match address.tls {
                true => exchange(self.trust.secure(self.server, stream).await?, request).await,
                false => exchange(stream, request).await,
            };
            exchanged.map_err(|error| Error::unreachable(address, format!("{error:#}")))
        };
        let (head, body) = timeout(ANSWER, talk).await.map_err(|_| {
            let limit = Span::rounded(ANSWER);
            let message = format!("{address} did not answer {asked} within {limit}");
            Error::new(PowerFault::Timeout, message).transient(true)
        })??;
        Ok(Answer { head, body, asked })
    }

    fn request(&self, call: Call<'_>) -> Result<Request<Full<Bytes>>> {
        let (kind, body) = call.body.unzip();
        let length = (call.method != Method::GET && call.method != Method::DELETE)
            .then(|| body.as_ref().map_or(0, String::len).to_string());
        let authority = self.server.address.authority();
        let mut request = Request::builder().method(call.method).uri(call.path);
        for (name, value) in [
            (header::HOST, Some(&*authority)),
            (header::ACCEPT, Some("application/json")),
            (header::USER_AGENT, Some("rackd")),
            (header::CONNECTION, Some("close")),
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_LENGTH, length.as_deref()),
            (header::IF_MATCH, call.if_match),
            (
                header::AUTHORIZATION,
                self.credentials.as_ref().map(|it| &*it.header),
            ),
        ] {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        let address = &self.server.address;
        let request = request.body(body.unwrap_or_default().into());
        request.map_err(|error| Error::refused(format!("{address} gave a bad link: {error}")))
    }

    /// Turns an answer that is not a success into an error.
    pub fn accept(&self, answer: Answer) -> Result<Answer> {
        let (address, status, asked) = (&self.server.address, answer.head.status, &answer.asked);
        if status.is_success() {
            return Ok(answer);
        }
        let (said, number) = (self.complaint(&answer), status.as_u16());
        let denied = |message| Error::new(PowerFault::Denied, message);
        Err(match (status, &self.credentials) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, None) => denied(format!(
                "{address} refused a request with no credentials; add them to the site file"
            )),
            (StatusCode::UNAUTHORIZED, Some(it)) => denied(format!(
                "{address} refused {}; check the site file and the secret",
                it.called
            )),
            (StatusCode::FORBIDDEN, Some(it)) => denied(format!(
                "{address} refused {} for {asked}: {said}; check its permissions",
                it.called
            )),
            _ => Error::refused(format!("{address} answered {asked} with {number}: {said}"))
                .transient(matches!(number, 408 | 429 | 502..=504 | 595 | 596)),
        })
    }

    pub async fn call(&self, call: Call<'_>) -> Result<Answer> {
        self.accept(self.send(call).await?)
    }

    /// The error of the parser is left out, since it can quote the body.
    pub fn read<T: DeserializeOwned>(&self, answer: &Answer, expected: &str) -> Result<T> {
        serde_json::from_slice(&answer.body).map_err(|_| {
            let (address, asked) = (&self.server.address, &answer.asked);
            Error::refused(format!("{address} did not answer {asked} with {expected}"))
        })
    }

    /// Redfish explains in the body, and Proxmox in the status line too.
    fn complaint(&self, answer: &Answer) -> String {
        let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let explained = [
            "/error/@Message.ExtendedInfo/0/Message",
            "/error/@Message.ExtendedInfo/0/MessageId",
            "/error/message",
            "/error",
            "/message",
        ];
        let explained = explained.iter().find_map(|at| body.pointer(at)?.as_str());
        let phrase = answer.head.extensions.get::<ReasonPhrase>();
        let phrase = phrase.and_then(|it| str::from_utf8(it.as_bytes()).ok());
        let usual = answer.head.status.canonical_reason();
        let mut said = explained.or(phrase).or(usual).unwrap_or("").to_owned();
        for (field, error) in body["errors"].as_object().into_iter().flatten() {
            said += &format!(" {field}: {}", error.as_str().unwrap_or(""));
        }
        self.quote(&said)
    }

    pub fn quote(&self, text: &str) -> String {
        let hidden = self.credentials.iter().flat_map(|it| &it.hidden);
        quote(text, hidden.map(String::as_str))
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
) -> anyhow::Result<(Parts, Bytes)> {
    // Some BMCs know header names only in their usual case.
    let mut builder = http1::Builder::new();
    let shake = builder
        .title_case_headers(true)
        .handshake(TokioIo::new(stream));
    let (mut sender, connection) = shake.await?;
    let answer = async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, BODY_BYTES).collect().await;
        Ok((head, body.map_err(anyhow::Error::from_boxed)?.to_bytes()))
    };
    // The connection's own failure reaches `answer`.
    let drive = async {
        connection.await.ok();
        pending().await
    };
    tokio::select! {
        answer = answer => answer,
        never = drive => never,
    }
}
