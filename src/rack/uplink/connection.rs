//! One HTTP/2 connection to the region, and calls over it.

use anyhow::{Context, Result};
use bytes::Bytes;
use derive_more::Display;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, Uri, body::Incoming, client::conn::http2, header};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use nix::sys::socket::{getsockopt, sockopt};
use rackd_model::{Digest, Problem, Rate, serde_as_text};
use rackd_protocol::{
    api,
    link::{
        PING_INTERVAL, PING_TIMEOUT, UNSENT_BYTES,
        trust::{FILES_PROTOCOL, LINK_NAME, PinnedAuthority, crypto},
    },
};
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName},
};
use serde::{Serialize, de::DeserializeOwned};
use std::{str::FromStr, sync::Arc, time::Duration};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

/// For TCP and TLS together, before the next address is tried.
const DIAL_TIMEOUT: Duration = Duration::from_secs(8);
/// 40 MB/s for one download over 100 ms.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 16 << 20;
/// Two frames.
const LEAST_WINDOW: u32 = 32 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Calls,
    /// With the rate at which they will be read.
    Files(Option<Rate>),
}

impl Purpose {
    /// The region sends a window at the link's full speed, so under a cap it
    /// holds only half a second.
    fn window(self) -> u32 {
        match self {
            Self::Files(Some(rate)) => {
                (rate.bytes() / 2).clamp(LEAST_WINDOW.into(), STREAM_WINDOW.into()) as u32
            }
            _ => STREAM_WINDOW,
        }
    }
}

/// One of the addresses at which a rack can reach its region.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[display("https://{host}:{port}")]
pub struct RegionUrl {
    host: String,
    port: u16,
}

impl RegionUrl {
    pub const DEFAULT_PORT: u16 = 7443;

    pub fn address(&self) -> (&str, u16) {
        (self.host.trim_matches(['[', ']']), self.port)
    }
}

impl FromStr for RegionUrl {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let parse = || {
            let uri: Uri = text.parse().ok()?;
            let (authority, host) = (uri.authority()?.as_str(), uri.host()?);
            let port = if authority == host {
                Self::DEFAULT_PORT
            } else {
                uri.port_u16().filter(|port| *port != 0)?
            };
            let bare = uri.scheme_str()? == "https"
                && uri.path_and_query()? == "/"
                && !authority.contains('@');
            (bare && !host.is_empty()).then(|| Self {
                host: host.to_owned(),
                port,
            })
        };
        let fix = "write it like https://10.10.0.10:7443";
        parse().ok_or_else(|| Problem::invalid(text, "a region's URL", fix))
    }
}

serde_as_text!(RegionUrl);
rackd_model::text_schema!(
    RegionUrl,
    "Where a region listens, like `https://10.10.0.10:7443`.",
    "pattern": "^https://[^/@?]+/?$",
);

/// Closes when its last clone is dropped.
#[derive(Clone)]
pub(crate) struct Connection {
    sender: http2::SendRequest<Full<Bytes>>,
    _driver: Arc<AbortOnDropHandle<hyper::Result<()>>>,
    /// A second handle on the TCP socket, for asking the kernel about the path.
    socket: Option<Arc<socket2::Socket>>,
}

impl Connection {
    pub(crate) async fn dial(
        url: &RegionUrl,
        authority: Digest,
        own: Option<(CertificateDer<'static>, PrivateKeyDer<'static>)>,
        purpose: Purpose,
    ) -> Result<Self> {
        Self::secure(TcpStream::connect(url.address()), authority, own, purpose).await
    }

    /// Starts TLS on the stream that `connect` opens.
    pub(crate) async fn secure(
        connect: impl Future<Output = std::io::Result<TcpStream>>,
        authority: Digest,
        own: Option<(CertificateDer<'static>, PrivateKeyDer<'static>)>,
        purpose: Purpose,
    ) -> Result<Self> {
        let builder = ClientConfig::builder_with_provider(crypto())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(PinnedAuthority::new(authority)));
        let mut config = match own {
            Some((certificate, key)) => builder.with_client_auth_cert(vec![certificate], key)?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".to_vec()];
        if let Purpose::Files(_) = purpose {
            config.alpn_protocols.push(FILES_PROTOCOL.to_vec());
        }
        let dial = async {
            let tcp = connect.await?;
            tcp.set_nodelay(true)?;
            let socket = socket2::SockRef::from(&tcp).try_clone()?;
            socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
            let tls = TlsConnector::from(Arc::new(config))
                .connect(ServerName::try_from(LINK_NAME)?, tcp)
                .await;
            let mut tls = tls.context("no TLS with the region that the join token is from")?;
            (tls.get_mut().1).set_buffer_limit(Some(UNSENT_BYTES as usize));
            Ok(Self {
                socket: Some(Arc::new(socket)),
                ..Self::over(tls, purpose).await?
            })
        };
        tokio::time::timeout(DIAL_TIMEOUT, dial)
            .await
            .context("no answer")?
    }

    pub(crate) async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        purpose: Purpose,
    ) -> Result<Self> {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(purpose.window())
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(TokioIo::new(stream))
            .await?;
        Ok(Self {
            sender,
            _driver: Arc::new(AbortOnDropHandle::new(tokio::spawn(connection))),
            socket: None,
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }

    /// The largest packet that the kernel believes to reach the region.
    pub(crate) fn path_mtu(&self) -> Option<u32> {
        let mtu = getsockopt(&**self.socket.as_ref()?, sockopt::IpMtu).ok()?;
        u32::try_from(mtu).ok()
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &(impl Serialize + Sync),
    ) -> Result<T> {
        let answer = self.open(path, body).await?.into_body();
        let body = answer.collect().await?.to_bytes();
        serde_json::from_slice(&body)
            .context("the region's answer cannot be read; upgrade this rack")
    }

    /// A call whose answer is read as it comes.
    pub(crate) async fn open(
        &self,
        path: &str,
        body: &(impl Serialize + Sync),
    ) -> Result<Response<Incoming>> {
        let request = Request::post(format!("https://{LINK_NAME}{path}"));
        self.send(request.body(serde_json::to_vec(body)?.into())?)
            .await
    }

    /// The body of a GET, for a range of bytes. The region checks a `doubted` file first.
    pub(crate) async fn fetch(
        &self,
        path: &str,
        bytes: std::ops::Range<u64>,
        doubted: bool,
    ) -> Result<Incoming> {
        let mut request = Request::get(format!("https://{LINK_NAME}{path}")).header(
            header::RANGE,
            format!("bytes={}-{}", bytes.start, bytes.end - 1),
        );
        if doubted {
            request = request.header(header::CACHE_CONTROL, "no-cache");
        }
        Ok(self.send(request.body(Full::default())?).await?.into_body())
    }

    /// A refusal comes back as an [`api::Error`].
    async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>> {
        let response = self.sender.clone().send_request(request).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(api::Error::from_body(status, &response.into_body().collect().await?.to_bytes()).into())
    }
}
