//! The region's one port: the link for those who ask for it by name in the TLS
//! handshake, and the API and the console for everybody else.

use super::{Caller, Region, credentials::Credential, pacing::pace, routes};
use axum::Router;
use rackd_http::{ConnectionLimit, Permit, accept, serve_api};
use rackd_model::{Digest, Name, Time};
use rackd_protocol::{
    api::Error,
    link::{
        UNSENT_BYTES,
        trust::{FILES_PROTOCOL, LINK_NAME, Timeless, crypto},
    },
};
use rustls::{
    RootCertStore, ServerConfig, pki_types::ServerName, server::WebPkiClientVerifier,
    sign::SingleCertAndKey,
};
use std::{net::IpAddr, sync::Arc, time::Duration};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::SetOnce,
    time::timeout,
};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

/// One for each rack of the largest estate, and as many again for clients.
const CONNECTIONS: usize = 4096;
/// The rest are kept for addresses that have shown a token or a certificate.
const UNKNOWNS: usize = CONNECTIONS / 4 * 3;
/// How long a connection may take over its handshake, and then again to show a
/// token or a certificate. It is generous for a slow, lossy link.
const UNKNOWN_TIME: Duration = Duration::from_secs(20);

/// The other end of a link connection.
#[derive(Clone, Debug)]
pub(crate) enum Peer {
    /// It has no certificate, or one that no longer counts: it may only join.
    Anonymous { refusal: Error },
    Rack {
        name: Name,
        /// The SHA-256 of the one that it joined with.
        certificate: Option<Digest>,
        /// The end of the one that it showed.
        expires: Option<Time>,
    },
}

impl Region {
    /// Serves `api` and the link on `listener`, for as long as the region runs.
    pub async fn listen(self: Arc<Self>, listener: TcpListener, api: Router) {
        if let Ok(address) = listener.local_addr() {
            self.listening.get_or_init(|| address);
        }
        let connection_limit = ConnectionLimit::default();
        let api = super::console::beside(&self, api);
        loop {
            let (stream, from) = accept(|| listener.accept()).await;
            let known = connection_limit.knows(from.ip());
            let Some(permit) =
                connection_limit.admit(from.ip(), if known { CONNECTIONS } else { UNKNOWNS })
            else {
                tracing::debug!("refused {from}, as too many connections are open");
                continue;
            };
            let (region, api) = (self.clone(), api.clone());
            tokio::spawn(async move {
                if let Err(error) = region.serve_tls(stream, api, &permit).await {
                    tracing::debug!("no TLS connection with {from}: {error:#}");
                }
                drop(permit);
            });
        }
    }

    async fn serve_tls(
        self: Arc<Self>,
        stream: TcpStream,
        api: Router,
        permit: &Permit,
    ) -> anyhow::Result<()> {
        let mut stream = timeout(UNKNOWN_TIME, self.handshake(stream)).await??;
        let session = stream.get_ref().1;
        if session.server_name() != Some(LINK_NAME) {
            let proven = Arc::new(SetOnce::new());
            let unproven = async {
                if timeout(UNKNOWN_TIME, proven.wait()).await.is_ok() {
                    // The connection may stay open for days.
                    permit.vouch();
                    std::future::pending::<()>().await;
                }
            };
            tokio::select! {
                () = serve_api(stream, api, Caller::Remote { proven: proven.clone() }) => {}
                () = unproven => {}
            }
            if proven.initialized() {
                permit.vouch();
            }
            return Ok(());
        }
        let for_files = session.alpn_protocol() == Some(FILES_PROTOCOL);
        let certificate = session.peer_certificates().and_then(<[_]>::first);
        let credential = certificate.and_then(|der| Credential::of(der));
        (stream.get_mut().1).set_buffer_limit(Some(UNSENT_BYTES as usize));
        let peer = self.identify(credential).await?;
        if matches!(peer, Peer::Rack { .. }) {
            permit.vouch();
        }
        match peer {
            peer @ Peer::Rack { .. } if for_files => {
                let socket = socket2::SockRef::from(stream.get_ref().0).try_clone()?;
                tokio::select! {
                    () = self.serve_until_revoked(stream, peer) => {}
                    Ok(()) = pace(socket) => {}
                }
            }
            peer @ Peer::Rack { .. } => self.serve_link(stream, peer).await,
            unknown => timeout(UNKNOWN_TIME, self.serve_link(stream, unknown)).await?,
        }
        Ok(())
    }

    /// Shows a certificate for the name that was asked for, or else the address dialled.
    async fn handshake(&self, stream: TcpStream) -> anyhow::Result<TlsStream<TcpStream>> {
        stream.set_nodelay(true)?;
        socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES)?;
        let dialled: IpAddr = stream.local_addr()?.ip().to_canonical();
        let hello = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), stream).await?;
        let asked = hello.client_hello().server_name().map(str::to_owned);
        let builder = ServerConfig::builder_with_details(crypto(), Arc::new(Timeless))
            .with_safe_default_protocol_versions()?;
        let builder = if asked.as_deref() == Some(LINK_NAME) {
            let mut roots = RootCertStore::empty();
            roots.add(self.authority()?.der.clone())?;
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto());
            builder.with_client_cert_verifier(verifier.allow_unauthenticated().build()?)
        } else {
            builder.with_no_client_auth()
        };
        let name = asked.map_or(Ok(dialled.into()), ServerName::try_from)?;
        let own = self.own_certificate.as_ref();
        let mut config = match own.and_then(|it| it.for_name(&name)) {
            Some(pair) => builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(pair))),
            None => {
                let (chain, key) = self.web_trust.identity(self.authority()?, &name)?;
                builder.with_single_cert(chain, key)?
            }
        };
        config.alpn_protocols = [FILES_PROTOCOL, b"h2", b"http/1.1"].map(Vec::from).into();
        Ok(hello.into_stream(Arc::new(config)).await?)
    }

    /// Serves the link to the rack that shares this process.
    pub async fn serve_own_rack(
        self: Arc<Self>,
        name: Name,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        self.serve_link(stream, Peer::own(name)).await;
    }

    async fn serve_until_revoked(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
    ) {
        let served = serve_api(stream, routes::link(self.clone()), peer.clone());
        let Ok(rack) = peer.rack() else {
            return served.await;
        };
        tokio::select! {
            () = served => {}
            () = self.until_revoked(rack, &peer) => {}
        }
    }

    async fn serve_link(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
    ) {
        let rack = peer.rack().ok().cloned();
        let note = async |kind, what| -> Result<(), Error> {
            match &rack {
                Some(rack) => self.note_link(rack.clone(), kind, what).await,
                None => Ok(()),
            }
        };
        let connection = rack.as_ref().map(|rack| self.presence.connect(rack));
        let opened = note("rack.connected", "connected").await;
        self.serve_until_revoked(stream, peer).await;
        drop(connection);
        if let Err(error) = opened.and(note("rack.disconnected", "disconnected").await) {
            tracing::warn!("cannot record a change of link: {error}");
        }
    }
}
