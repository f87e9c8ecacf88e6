//! Chooses the daemon from flags and variables. A flag beats a variable.

use super::failure::Usage;
use anyhow::{Context, Result, bail};
use rackd_client::Client;
use rackd_model::Secret;
use rackd_protocol::api::DEFAULT_SOCKET;
use rackd_storage::read_text;
use std::{env, ffi::OsString, path::PathBuf};

/// Room for a whole bundle of certificates.
const CA_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Daemon {
    /// The daemon's socket [env: RACKCTL_SOCKET] [default: /run/rackd/rackd.sock]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// A region's address, like https://10.10.0.10:7443, or several with commas [env: RACKCTL_URL]
    #[arg(long, global = true)]
    url: Option<String>,
    /// For --url: from `rackctl token create` [env: RACKCTL_TOKEN]
    #[arg(long, global = true)]
    token: Option<String>,
    /// For --url: the file from `rackctl token ca` [env: RACKCTL_CA]
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<PathBuf>,
}

impl Daemon {
    /// Whether a flag names a daemon.
    pub(crate) fn is_named(&self) -> bool {
        self.socket.is_some() || self.url.is_some() || self.token.is_some() || self.ca.is_some()
    }

    fn place(&self) -> (Option<PathBuf>, Option<String>) {
        match (&self.socket, &self.url) {
            (None, None) => (
                variable("RACKCTL_SOCKET").map(PathBuf::from),
                text("RACKCTL_URL"),
            ),
            (socket, url) => (socket.clone(), url.clone()),
        }
    }

    /// The region's URLs, with commas, unless it is reached by its socket.
    pub fn urls(&self) -> Option<String> {
        self.place().1
    }

    pub fn client(&self) -> Result<Client> {
        match self.place() {
            (Some(_), Some(_)) => bail!(Usage::new(
                "both a socket and a URL are given: keep one of --socket (RACKCTL_SOCKET) \
                 and --url (RACKCTL_URL)"
            )),
            (None, Some(url)) => self.region(&url),
            (_, None) if self.token.is_some() || self.ca.is_some() => bail!(Usage::new(
                "--token and --ca are for a region's URL: add --url, or leave them out"
            )),
            (socket, None) => Ok(Client::socket(socket.unwrap_or(DEFAULT_SOCKET.into()))),
        }
    }

    fn region(&self, url: &str) -> Result<Client> {
        let token = self.token.clone().or_else(|| text("RACKCTL_TOKEN"));
        let token = token.ok_or(Usage::new(
            "a URL needs a token: set RACKCTL_TOKEN or --token to one from `rackctl token create`",
        ))?;
        let ca = self.ca.clone();
        let ca = ca.or_else(|| variable("RACKCTL_CA").map(PathBuf::from));
        let ca = ca.ok_or(Usage::new(
            "a URL needs the region's CA: set RACKCTL_CA or --ca to a file from `rackctl token ca`",
        ))?;
        let pem = read_text(&ca, CA_BYTES);
        let pem = pem.with_context(|| format!("cannot read the CA file {}", ca.display()))?;
        Client::https(url, &Secret::new(token), pem.as_bytes())
            .map_err(|e| Usage::new(e.message).into())
    }
}

/// An empty variable counts as unset, as shells cannot always unset one.
fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn text(name: &str) -> Option<String> {
    Some(variable(name)?.to_string_lossy().into_owned())
}
