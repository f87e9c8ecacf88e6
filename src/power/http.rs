//! HTTP to one device. Each request has a connection of its own, since BMCs
//! drop idle ones without a word, and no request goes to any other server.

mod upgrade;

use super::{Error, Result, Trust, error::quote};
use bytes::Bytes;
use hyper::ext::ReasonPhrase;
use rackd_fetch::{find_cause, plain, read_body, root_cause};
use rackd_model::{Secret, Server, Span};
use rackd_protocol::{api::PowerFault, link::trust::crypto};
use reqwest::{
    Method, RequestBuilder, StatusCode,
    header::{self, HeaderMap, HeaderValue},
};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::{sync::Arc, time::Duration};
use tokio::time::timeout;

/// Two lost SYNs. The kernel enforces it, since reqwest's timeout for
/// connecting would count the TLS handshake too.
const UNACKNOWLEDGED: Duration = Duration::from_secs(5);
/// A BMC can take many seconds over a handshake, and as many over an answer.
const ANSWER: Duration = Duration::from_secs(30);
/// The list of a Proxmox cluster's 10,000 VMs fits.
const BODY_BYTES: usize = 8 << 20;

pub(crate) struct Http<'a> {
    pub server: &'a Server,
    pub trust: &'a Arc<Trust>,
    credentials: Option<Credentials>,
    certificate: Option<CertifiedKey>,
}

pub(crate) struct Credentials {
    /// The value of `Authorization`.
    pub header: String,
    /// Each spelling of the secret that must not be quoted.
    pub hidden: Vec<String>,
    /// Such as "the token".
    pub called: String,
}

pub(crate) struct Call<'a> {
    pub method: Method,
    pub path: &'a str,
    pub body: Option<(&'static str, String)>,
    pub if_match: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub(crate) fn bare(method: Method, path: &'a str) -> Self {
        Self {
            method,
            path,
            body: None,
            if_match: None,
        }
    }

    pub(crate) fn json(method: Method, path: &'a str, body: &impl Serialize) -> Result<Self> {
        let body = serde_json::to_string(body).map_err(Error::refused)?;
        Ok(Self {
            body: Some(("application/json", body)),
            ..Self::bare(method, path)
        })
    }
}

pub(crate) struct Answer {
    pub status: StatusCode,
    headers: HeaderMap,
    /// The words of the status line, if they are not the usual ones.
    phrase: Option<ReasonPhrase>,
    body: Bytes,
    /// The method and the path.
    asked: String,
}

impl Answer {
    pub(crate) fn header(&self, name: header::HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn mentions(&self, word: &str) -> bool {
        (self.body.windows(word.len())).any(|it| it == word.as_bytes())
    }

    pub(crate) fn is_to_get(&self) -> bool {
        self.asked.starts_with("GET ")
    }
}

impl<'a> Http<'a> {
    pub(crate) fn new(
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
            certificate: None,
        })
    }

    /// For a server that knows its clients by certificate. `pem` has that and its key.
    pub(crate) fn certified(
        server: &'a Server,
        trust: &'a Arc<Trust>,
        pem: &Secret,
    ) -> Result<Self> {
        let pem = pem.expose().as_bytes();
        let chain = CertificateDer::pem_slice_iter(pem).flatten().collect();
        let key = PrivateKeyDer::from_pem_slice(pem).ok();
        let certificate = key.and_then(|key| CertifiedKey::from_der(chain, key, &crypto()).ok());
        if certificate.is_none() {
            return Err(Error::unconfigured(
                "the secret must hold a client certificate and its unencrypted key, as PEM; \
                 set it again",
            ));
        }
        Ok(Self {
            certificate,
            ..Self::new(server, trust, None)?
        })
    }

    /// Any answer, whatever its status.
    pub(crate) async fn send(&self, call: Call<'_>) -> Result<Answer> {
        let address = &self.server.address;
        let asked = self.quote(&format!("{} {}", call.method, call.path));
        let request = self.request(call)?;
        let exchange = async {
            let mut response = request.send().await.map_err(|error| self.explain(&error))?;
            Ok(Answer {
                status: response.status(),
                headers: std::mem::take(response.headers_mut()),
                phrase: response.extensions_mut().remove(),
                body: (read_body(response, BODY_BYTES).await)
                    .map_err(|error| Error::unreachable(address, error))?,
                asked: asked.clone(),
            })
        };
        timeout(ANSWER, exchange).await.map_err(|_| {
            let limit = Span::rounded(ANSWER);
            let message = format!("{address} did not answer {asked} within {limit}");
            Error::new(PowerFault::Timeout, message).transient(true)
        })?
    }

    fn request(&self, call: Call<'_>) -> Result<RequestBuilder> {
        let address = &self.server.address;
        let client = match address.tls {
            true => self.trust.client(self.server, self.certificate.clone())?,
            false => plain(),
        };
        // Some BMCs know header names only in their usual case.
        let client = client.http1_title_case_headers();
        let client = client.tcp_user_timeout(UNACKNOWLEDGED).build();
        let (kind, body) = call.body.unzip();
        let length = (call.method != Method::GET && call.method != Method::DELETE)
            .then(|| body.as_ref().map_or(0, String::len).to_string());
        let url = format!("{address}{}", call.path);
        let mut request = client.map_err(Error::refused)?.request(call.method, url);
        for (name, value) in [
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
        Ok(request.body(body.unwrap_or_default()))
    }

    fn explain(&self, error: &reqwest::Error) -> Error {
        let (address, cause) = (&self.server.address, root_cause(error));
        if let Some(untrusted) = find_cause::<Error>(error) {
            untrusted.clone()
        } else if error.is_builder() {
            Error::refused(format!("{address} gave a bad link: {cause}"))
        } else if error.is_connect() && find_cause::<rustls::Error>(error).is_some() {
            Error::refused(format!(
                "TLS with {address} failed: {cause}; it must offer TLS 1.2 or later with ECDHE, \
                 and an X.509 v3 certificate with a key of at least 2,048 bits if RSA"
            ))
        } else if error.is_timeout() {
            Error::unreachable(address, "nothing answers")
        } else {
            Error::unreachable(address, cause)
        }
    }

    /// Turns an answer that is not a success into an error.
    pub(crate) fn accept(&self, answer: Answer) -> Result<Answer> {
        let (address, status, asked) = (&self.server.address, answer.status, &answer.asked);
        if status.is_success() {
            return Ok(answer);
        }
        let (said, number) = (self.complaint(&answer), status.as_u16());
        let denied = |message| Error::new(PowerFault::Denied, message);
        Err(match (status, &self.credentials) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) if self.certificate.is_some() => {
                denied(format!(
                    "{address} refused the client certificate for {asked}: {said}; check that \
                     it is in the host's trust store, and may use the project"
                ))
            }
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

    pub(crate) async fn call(&self, call: Call<'_>) -> Result<Answer> {
        self.accept(self.send(call).await?)
    }

    /// The error of the parser is left out, since it can quote the body.
    pub(crate) fn read<T: DeserializeOwned>(&self, answer: &Answer, expected: &str) -> Result<T> {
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
        let phrase = answer
            .phrase
            .as_ref()
            .and_then(|it| str::from_utf8(it.as_bytes()).ok());
        let usual = answer.status.canonical_reason();
        let mut said = explained.or(phrase).or(usual).unwrap_or("").to_owned();
        for (field, error) in body["errors"].as_object().into_iter().flatten() {
            said += &format!(" {field}: {}", error.as_str().unwrap_or(""));
        }
        self.quote(&said)
    }

    pub(crate) fn quote(&self, text: &str) -> String {
        let hidden = self.credentials.iter().flat_map(|it| &it.hidden);
        quote(text, hidden.map(String::as_str))
    }
}
