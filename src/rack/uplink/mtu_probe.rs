//! Finds a path that drops large packets without a word, which the kernel
//! cannot know of: the same padded call is made with packets of several sizes.
//!
//! Each call has a connection of its own, since a packet that never arrives
//! holds up everything behind it.

use super::{
    Uplink,
    connection::{Connection, Purpose, RegionUrl},
};
use anyhow::{Result, ensure};
use futures_util::future::join_all;
use rackd_model::Digest;
use rackd_protocol::link::rack::{ECHO, ECHO_BYTES};
use std::{
    io,
    time::{Duration, Instant},
};
use tokio::{
    net::{TcpSocket, TcpStream, lookup_host},
    time::timeout,
};

/// Packet sizes to fall back on: below most tunnels, the least for IPv6, and the
/// least for IPv4.
const SMALLER: [u32; 3] = [1400, 1280, 576];
/// IPv4 and TCP headers.
const HEADERS: u32 = 40;
/// A call takes about eight round trips.
const LIMIT: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum MtuProbe {
    /// Full-size packets arrive, both ways.
    Clear,
    /// They do not, and those of this size do.
    BlackHole { passes: u32 },
    /// No size came back in good time.
    Unknown,
}

impl Uplink {
    /// One for each of the region's addresses; none before the rack has joined,
    /// or with the region in this process.
    pub(crate) async fn probe_paths(&self) -> Vec<(RegionUrl, MtuProbe)> {
        let Ok(Some(identity)) = self.identity().await else {
            return Vec::new();
        };
        let urls = &self.settings.regions;
        let mtu_probes = join_all(urls.iter().map(|url| probe(url, identity.authority))).await;
        urls.iter().cloned().zip(mtu_probes).collect()
    }
}

async fn probe(url: &RegionUrl, authority: Digest) -> MtuProbe {
    let began = Instant::now();
    let smaller = SMALLER.map(|size| async move {
        let answer = timeout(LIMIT, echo(url, authority, Some(size))).await;
        // A call that barely made it shows a slow link, not a hole.
        (matches!(answer, Ok(Ok(()))) && began.elapsed() < LIMIT / 2).then_some(size)
    });
    let full = timeout(LIMIT, echo(url, authority, None));
    let (full, smaller) = tokio::join!(full, join_all(smaller));
    match (full, smaller.into_iter().flatten().max()) {
        (Ok(Ok(())), _) => MtuProbe::Clear,
        (Err(_), Some(passes)) => MtuProbe::BlackHole { passes },
        _ => MtuProbe::Unknown,
    }
}

pub(super) async fn echo(url: &RegionUrl, authority: Digest, packet: Option<u32>) -> Result<()> {
    let region = Connection::secure(connect(url, packet), authority, None, Purpose::Calls).await?;
    // JSON adds two quotes.
    let padding = "x".repeat(ECHO_BYTES - 2);
    let answer: String = region.call(ECHO, &padding).await?;
    ensure!(answer == padding, "the region sent something else back");
    Ok(())
}

/// A segment size that is set before connecting binds both ends.
async fn connect(url: &RegionUrl, packet: Option<u32>) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::NotFound.into());
    for address in lookup_host(url.address()).await? {
        let socket = match address.is_ipv4() {
            true => TcpSocket::new_v4()?,
            false => TcpSocket::new_v6()?,
        };
        if let Some(packet) = packet {
            socket2::SockRef::from(&socket).set_tcp_mss(packet - HEADERS)?;
        }
        outcome = socket.connect(address).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
