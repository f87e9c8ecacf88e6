//! The `database` URL: where PostgreSQL is, and whether to check its
//! certificate. Nothing here prints the password, or any text that may hold it.
//! It follows libpq, whose lists of hosts and ports the `url` crate refuses.

use super::verifier::{Trust, Verifier};
use anyhow::{Result, anyhow, bail};
use derive_more::Display;
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use std::{
    net::IpAddr,
    path::Path,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};
use tokio_postgres::{
    Config,
    config::{Host, SslMode, TargetSessionAttrs},
};
use tokio_postgres_rustls::MakeRustlsConnect;

/// For all of connecting to one host, and signing in.
const CONNECT: Duration = Duration::from_secs(8);
/// A server whose host has gone silent is given up after about this long.
const SILENCE: Duration = Duration::from_secs(10);
const PROBE: Duration = Duration::from_secs(2);
const DEFAULT_PORT: u16 = 5432;

/// Those that mean what they do to libpq, besides `sslmode` and `sslrootcert`.
const OPTIONS: &[&str] = &[
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "options",
    "password",
    "port",
    "user",
];

#[derive(Clone, derive_more::Debug, Display)]
#[debug("{self}")]
#[display("the PostgreSQL database {name} at {}", servers.iter().map(|it| &it.place).join(", "))]
pub struct Database {
    pub(super) servers: Vec<Server>,
    /// The one that answered last, which is tried first.
    pub(super) current: Arc<AtomicUsize>,
    name: String,
}

/// One of the URL's hosts.
#[derive(Clone)]
pub(super) struct Server {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    pub timeout: Duration,
    pub place: String,
}

impl Database {
    /// A relative `sslrootcert` starts from `folder`.
    pub fn parse(url: &str, folder: &Path) -> Result<Self> {
        let wrong = || {
            anyhow!(
                "database is not a PostgreSQL URL; write it like \"postgres://USER:PASSWORD@HOST/NAME\", \
                 with %40 for an @ and %25 for a % in the password"
            )
        };
        let known = ["postgres://", "postgresql://"];
        if !known.iter().any(|scheme| url.starts_with(scheme)) || url.matches('@').count() > 1 {
            return Err(wrong());
        }
        let host = url.find('@').unwrap_or(0);
        let (base, query) = match url[host..].find('?') {
            Some(mark) => (&url[..host + mark], &url[host + mark + 1..]),
            None if url[..host].contains("password=") => return Err(wrong()),
            None => (url, ""),
        };
        let (mut mode, mut roots, mut kept) = (None, None, Vec::new());
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=').ok_or_else(wrong)? {
                ("sslmode", value) => mode = Some(value),
                ("sslrootcert", value) => {
                    roots = Some(percent_decode_str(value).decode_utf8_lossy())
                }
                (name, _) if OPTIONS.contains(&name) => kept.push(option),
                _ => bail!(
                    "database has an option that rackd does not know; it knows sslmode, sslrootcert, {}",
                    OPTIONS.join(", ")
                ),
            }
        }
        let config: Config = format!("{base}?{}", kept.join("&"))
            .parse()
            .map_err(|_| wrong())?;
        if config.get_hosts().is_empty() || config.get_user().is_none() {
            return Err(wrong());
        }
        let (hosts, ports) = (config.get_hosts(), config.get_ports());
        if ports.len() > 1 && ports.len() != hosts.len() {
            return Err(wrong());
        }
        let server = |(index, host): (usize, &Host)| {
            let usual = match roots.is_none() && is_local(host) {
                true => "prefer",
                false => "verify-full",
            };
            let (ssl, verifier) = checks(mode.unwrap_or(usual), roots.as_deref(), folder)?;
            let port = *ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT);
            let mut own = without_hosts(&config);
            let place = match host {
                Host::Tcp(name) => {
                    own.host(name).ssl_mode(ssl);
                    format!("{name}:{port}")
                }
                // As with libpq, a socket has no TLS.
                Host::Unix(folder) => {
                    own.host_path(folder).ssl_mode(SslMode::Disable);
                    folder.display().to_string()
                }
            };
            own.port(port);
            Ok(Server {
                config: own,
                tls: verifier.connector()?,
                timeout: *config.get_connect_timeout().unwrap_or(&CONNECT),
                place,
            })
        };
        let servers = hosts.iter().enumerate().map(server);
        let name = config.get_dbname().or(config.get_user());
        Ok(Self {
            servers: servers.collect::<Result<_>>()?,
            current: Arc::default(),
            name: name.unwrap_or_default().to_owned(),
        })
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

fn checks(mode: &str, roots: Option<&str>, folder: &Path) -> Result<(SslMode, Verifier)> {
    let (ssl, trust) = match (mode, roots) {
        ("disable", None) => (SslMode::Disable, None),
        ("prefer", None) => (SslMode::Prefer, None),
        ("require", None) => (SslMode::Require, None),
        ("verify-full", None | Some("system")) => (SslMode::Require, Some(Trust::system())),
        ("require" | "verify-ca" | "verify-full", Some(file)) => {
            (SslMode::Require, Some(Trust::read(&folder.join(file))?))
        }
        _ => bail!(
            "sslmode in database is disable, prefer, require or verify-full; with sslrootcert, it is require, verify-ca or verify-full"
        ),
    };
    Ok((ssl, Verifier::new(trust, mode == "verify-full")))
}

/// The rest of [`OPTIONS`], and what rackd always asks for.
fn without_hosts(given: &Config) -> Config {
    let mut config = Config::new();
    config
        .user(given.get_user().unwrap_or_default())
        .application_name(given.get_application_name().unwrap_or("rackd"))
        .channel_binding(given.get_channel_binding())
        .target_session_attrs(TargetSessionAttrs::ReadWrite)
        .tcp_user_timeout(SILENCE)
        .keepalives_idle(PROBE)
        .keepalives_interval(PROBE);
    if let Some(password) = given.get_password() {
        config.password(password);
    }
    if let Some(name) = given.get_dbname() {
        config.dbname(name);
    }
    if let Some(options) = given.get_options() {
        config.options(options);
    }
    config
}
