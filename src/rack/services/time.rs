//! Tells machines the time: this host's, or the region's where no daemon keeps it.

use crate::ledger::Ledger;
use parking_lot::Mutex;
use rackd_model::{Service, Time};
use rackd_protocol::{
    link::agent::Clock,
    ntp::{self, Reading, RegionClock},
};
use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};
use tokio::net::UdpSocket;

pub(crate) struct TimeServer {
    ledger: Arc<Ledger>,
    region: Mutex<RegionClock>,
    pub replies: AtomicU64,
}

impl TimeServer {
    pub(super) fn new(ledger: Arc<Ledger>) -> Self {
        Self {
            ledger,
            region: Mutex::default(),
            replies: AtomicU64::new(0),
        }
    }

    pub(crate) fn heard_region(&self, theirs: Time, round_trip: Duration) {
        let theirs = SystemTime::UNIX_EPOCH + Duration::from_millis(theirs.0);
        self.region.lock().heard(theirs, round_trip, Instant::now());
    }

    pub(crate) fn read(&self) -> Reading {
        (self.region.lock()).read(ntp::kernel_error(), SystemTime::now(), Instant::now())
    }

    /// What an agent at `client` sets its clock by.
    pub(crate) fn clock_for(&self, client: Ipv4Addr, own: Ipv4Addr) -> Clock {
        let view = self.ledger.view();
        let servers = view
            .subnet_of(client)
            .map(|(_, it)| view.servers(Service::Ntp, it, own));
        Clock {
            servers: servers.unwrap_or_default(),
            now: self.read().now.into(),
        }
    }

    pub(super) async fn serve(self: Arc<Self>, socket: UdpSocket) {
        // One byte more shows a request that is too long.
        let mut buffer = [0; ntp::PACKET + 1];
        loop {
            // An error concerns one packet, here and when sending.
            if let Ok((length, SocketAddr::V4(from))) = socket.recv_from(&mut buffer).await
                && let Some(reply) = ntp::answer(&buffer[..length], self.read())
            {
                self.replies.fetch_add(1, Ordering::Relaxed);
                let _ = socket2::SockRef::from(&socket).send_to(&reply, &from.into());
            }
        }
    }
}
