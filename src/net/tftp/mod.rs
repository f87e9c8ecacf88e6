//! The read-only TFTP server, on async-tftp.
//!
//! The crate speaks the protocol. This module decides who may have a transfer,
//! feeds it the bytes, and finds out how it ended, which the crate does not tell.

mod files;
mod handler;
mod limits;
mod progress;
mod reader;
mod server;
mod tap;

pub use files::{open_beneath, tidy};
pub use progress::{Ending, Transfer};
pub use server::Server;
pub use tap::mend;

use bytes::Bytes;
use rackd_metrics::labelled;
use std::{
    fs::File,
    net::{Ipv4Addr, SocketAddrV4},
    pin::Pin,
};

pub const PORT: u16 = 69;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub client: SocketAddrV4,
    /// The address that was asked.
    pub server: Ipv4Addr,
    /// The name of the interface that has that address.
    pub interface: String,
    /// As [`tidy`] left it.
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no such file")]
    NotFound,
    #[error("access is denied")]
    Denied,
}

labelled!(Refusal {
    Self::NotFound => "not_found",
    Self::Denied => "denied",
});

#[derive(Debug)]
pub enum Body {
    Bytes(Bytes),
    File { file: File, length: u64 },
}

impl Body {
    pub fn length(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File { length, .. } => *length,
        }
    }
}

/// It is polled outside tokio, so it may wait on a channel but not on a timer.
pub type Ready = Pin<Box<dyn Future<Output = bool> + Send>>;

pub struct Opened {
    pub body: Body,
    /// A known node is asking, so it may use the room that unknown machines may not.
    pub known: bool,
    /// Awaited before anything is sent, also for what turns out to be a size
    /// probe. False refuses the request.
    pub ready: Option<Ready>,
    /// Called exactly once, on the server's thread. It must not block.
    pub done: Box<dyn FnOnce(Transfer) + Send>,
}

/// Runs on the server's thread for each request, and must not block.
type Opener = dyn Fn(&Request) -> Result<Opened, Refusal> + Send + Sync;
