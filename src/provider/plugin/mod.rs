//! The process: it tells OpenTofu where it listens, and serves gRPC there until that has gone.

mod calls;
mod messages;

use super::{
    Catalog,
    call::{Call, Session},
};
use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use hyper::{Request, Response, body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use rackd_protocol::link::trust::crypto;
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use std::{
    convert::Infallible,
    env,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    sync::Notify,
};
use tokio_rustls::TlsAcceptor;
use tonic::{Status, body::Body, server::Grpc};
use tonic_prost::ProstCodec;

/// As much as OpenTofu takes in one message.
const MESSAGE_BYTES: usize = 64 << 20;

struct Plugin {
    catalog: Catalog,
    session: Arc<Session>,
    finished: Notify,
}

pub fn serve() -> Result<()> {
    ensure!(
        env::var_os("TF_PLUGIN_MAGIC_COOKIE").is_some(),
        "OpenTofu or Terraform starts this program: see how-to/opentofu.md in rackd's manual"
    );
    // Dropping it waits for the calls that are still taking back their work.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(listen())
}

async fn listen() -> Result<()> {
    // A terminal's signal reaches both programs. OpenTofu then says what is to stop.
    let _ignored = [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ]
    .map(signal);
    // OpenTofu's own certificate is P-521, which ring cannot check. The folder keeps others out.
    let folder = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let socket = folder.path().join("plugin");
    let listener = UnixListener::bind(&socket)?;
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let mut tls = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())?;
    tls.alpn_protocols = vec![b"h2".to_vec()];
    let certificate = STANDARD_NO_PAD.encode(made.cert.der());
    println!("1|6|unix|{}|grpc|{certificate}", socket.display());

    let plugin = Arc::new(Plugin {
        catalog: Catalog::new(),
        session: Arc::default(),
        finished: Notify::new(),
    });
    let stream = TlsAcceptor::from(Arc::new(tls))
        .accept(listener.accept().await?.0)
        .await?;
    let service = service_fn(|request| {
        let plugin = plugin.clone();
        async move { Ok::<_, Infallible>(route(plugin, request).await) }
    });
    let connection =
        http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service);
    tokio::pin!(connection);
    tokio::select! {
        _ = &mut connection => return Ok(()),
        () = plugin.finished.notified() => connection.as_mut().graceful_shutdown(),
    }
    // It has nothing more to say, so an abrupt end is no failure.
    connection.await.ok();
    Ok(())
}

async fn route(plugin: Arc<Plugin>, request: Request<Incoming>) -> Response<Body> {
    let method = request.uri().path().rsplit('/').next().unwrap_or_default();
    match method {
        "GetProviderSchema" => unary(plugin, request, calls::schemas).await,
        "ConfigureProvider" => unary(plugin, request, calls::configure).await,
        "UpgradeResourceState" => unary(plugin, request, calls::upgrade).await,
        "ReadResource" => unary(plugin, request, calls::read).await,
        "PlanResourceChange" => unary(plugin, request, calls::plan).await,
        "ApplyResourceChange" => unary(plugin, request, calls::apply).await,
        "ImportResourceState" => unary(plugin, request, calls::import).await,
        "ReadDataSource" => unary(plugin, request, calls::read_data).await,
        "OpenEphemeralResource" => unary(plugin, request, calls::open).await,
        // Values are checked in the plan, when more of them are known.
        "ValidateProviderConfig"
        | "ValidateResourceConfig"
        | "ValidateDataResourceConfig"
        | "ValidateEphemeralResourceConfig"
        | "CloseEphemeralResource"
        | "GetFunctions"
        | "GetResourceIdentitySchemas" => unary(plugin, request, |_, _, ()| ()).await,
        "StopProvider" => {
            plugin.session.stopped.store(true, Ordering::Relaxed);
            unary(plugin, request, |_, _, ()| ()).await
        }
        "Shutdown" => {
            plugin.finished.notify_one();
            unary(plugin, request, |_, _, ()| ()).await
        }
        _ => Status::unimplemented(method).into_http(),
    }
}

/// Set when a call is dropped, which after its answer no longer matters.
struct Abandon(Arc<AtomicBool>);

impl Drop for Abandon {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

async fn unary<In: Message + Default + 'static, Out: Message + 'static>(
    plugin: Arc<Plugin>,
    request: Request<Incoming>,
    work: fn(&Catalog, &mut Call, In) -> Out,
) -> Response<Body> {
    let service = tower::service_fn(|request: tonic::Request<In>| {
        let plugin = plugin.clone();
        async move {
            let abandon = Abandon(Arc::default());
            let mut call = Call {
                session: plugin.session.clone(),
                abandoned: abandon.0.clone(),
                warnings: Vec::new(),
            };
            let work = move || work(&plugin.catalog, &mut call, request.into_inner());
            let answer = tokio::task::spawn_blocking(work).await;
            answer
                .map(tonic::Response::new)
                .map_err(|error| Status::internal(error.to_string()))
        }
    });
    let mut grpc =
        Grpc::new(ProstCodec::<Out, In>::default()).max_decoding_message_size(MESSAGE_BYTES);
    grpc.unary(service, request).await
}
