//! How the agent starts a system whose configuration holds secrets: it fetches
//! all within TLS, puts the secret files into the initrd, and jumps to the kernel.
//! There a small server gives them out on loopback, at the usual paths.

use rackd_model::{Blob, Id, Inventory, Mac};
use serde::{Deserialize, Serialize};
use std::net::{Ipv4Addr, SocketAddrV4};

/// POST a [`Start`]; the answer is a [`System`], sent once the boot is durable.
pub const START_PATH: &str = "/rackd/agent/v2/start";
/// POST a [`Loaded`]. Only a 2xx lets the agent jump.
pub const LOADED_PATH: &str = "/rackd/agent/v2/loaded";

/// Where the new system finds its secret files.
pub const LOOPBACK: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7479);
/// The answer to a GET of a boot's report URL, once the boot is over.
pub const OVER: &str = "over";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub mac: Mac,
    pub deployment: Id,
    /// Taken a moment ago: an installer's grant is checked against it.
    pub inventory: Inventory,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct System {
    /// The boot's token.
    pub boot: Id,
    pub kernel: File,
    pub initrds: Vec<File>,
    pub arguments: Vec<String>,
    /// The URLs of its configuration.
    pub documents: Vec<String>,
    /// The further files of a secret image.
    pub files: Vec<File>,
    /// The server ends when this answers [`OVER`], or after `serve_seconds`.
    pub report_url: String,
    pub serve_seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    pub url: String,
    pub blob: Blob,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loaded {
    pub mac: Mac,
    pub boot: Id,
    /// Why the kernel cannot be started.
    pub failure: Option<String>,
}
