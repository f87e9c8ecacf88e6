//! The shell around `decide`: UDP and TCP, with a bound on all that waits.

use super::{
    Decision,
    forward::{Forwarding, Preferred, read_framed, write_framed},
    outcome::{Outcome, code},
};
use crate::interfaces::Transport;
use hickory_proto::op::ResponseCode;
use rackd_http::{ConnectionLimit, accept};
use rackd_metrics::CounterVec;
use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};
use tokio::{
    net::{TcpListener, TcpStream, UdpSocket},
    task::JoinSet,
    time::timeout,
};

/// Questions at the forwarders or the region; each may hold a socket. One client
/// may have half of them.
const FORWARDS: usize = 512;
const CONNECTIONS: usize = 512;
/// For a TCP client to ask, or to take its answer (RFC 7766, section 6.2.3).
const IDLE: Duration = Duration::from_secs(10);
/// No query is longer.
const QUERY_BYTES: usize = 1500;

type Decide = dyn Fn(&[u8], Ipv4Addr, Transport) -> Decision + Send + Sync;

/// Its clones share its bounds.
#[derive(Clone)]
pub struct Server {
    decide: Arc<Decide>,
    forwards: ConnectionLimit,
    connections: ConnectionLimit,
    preferred: Arc<Preferred>,
    pub counts: Arc<Counts>,
}

#[derive(Default)]
pub struct Counts {
    pub outcomes: CounterVec<Outcome>,
    /// Of replies.
    pub bytes: AtomicU64,
}

impl Counts {
    fn note(&self, outcome: Outcome, reply: Vec<u8>) -> Vec<u8> {
        self.outcomes.count(&outcome);
        self.bytes.fetch_add(reply.len() as u64, Ordering::Relaxed);
        reply
    }
}

impl Server {
    pub fn new(
        decide: impl Fn(&[u8], Ipv4Addr, Transport) -> Decision + Send + Sync + 'static,
    ) -> Self {
        Self {
            decide: Arc::new(decide),
            forwards: ConnectionLimit::default(),
            connections: ConnectionLimit::default(),
            preferred: Arc::default(),
            counts: Arc::default(),
        }
    }

    async fn forwarded(&self, forwarding: Box<Forwarding>) -> Vec<u8> {
        let reply = forwarding.run(&self.preferred).await;
        self.counts.note(Outcome::Forwarded(code(&reply)), reply)
    }

    /// Counts all but what must wait, whose outcome is yet to come.
    fn decide(&self, query: &[u8], client: Ipv4Addr, transport: Transport) -> Decision {
        match (self.decide)(query, client, transport) {
            Decision::Ignore => {
                self.counts.outcomes.count(&Outcome::Ignored);
                Decision::Ignore
            }
            Decision::Reply(reply) => {
                Decision::Reply(self.counts.note(Outcome::Answered(code(&reply)), reply))
            }
            waiting => waiting,
        }
    }

    /// The reply, if there is to be one.
    async fn finish(&self, decision: Decision) -> Option<Vec<u8>> {
        match decision {
            Decision::Ignore => None,
            Decision::Reply(reply) => Some(reply),
            Decision::Forward(forwarding) => Some(self.forwarded(forwarding).await),
            Decision::Later(later) => match later.await {
                Decision::Reply(reply) => Some(match code(&reply) {
                    ResponseCode::ServFail => self.counts.note(Outcome::RegionAway, reply),
                    code => self.counts.note(Outcome::Answered(code), reply),
                }),
                Decision::Forward(forwarding) => Some(self.forwarded(forwarding).await),
                Decision::Ignore | Decision::Later(_) => None,
            },
        }
    }

    /// Serves one address until it is dropped.
    pub async fn serve(self, udp: UdpSocket, tcp: TcpListener) {
        tokio::join!(self.datagrams(Arc::new(udp)), self.streams(tcp));
    }

    async fn datagrams(&self, socket: Arc<UdpSocket>) {
        let (mut buffer, mut forwardings) = (vec![0; QUERY_BYTES], JoinSet::new());
        loop {
            // An error concerns one packet, here and when sending.
            let Ok((length, SocketAddr::V4(from))) = socket.recv_from(&mut buffer).await else {
                continue;
            };
            while forwardings.try_join_next().is_some() {}
            let reply = match self.decide(&buffer[..length], *from.ip(), Transport::Udp) {
                Decision::Ignore => continue,
                Decision::Reply(reply) => reply,
                waiting => match (self.forwards.admit((*from.ip()).into(), FORWARDS), waiting) {
                    (None, Decision::Forward(it)) => self.counts.note(Outcome::Busy, it.fail()),
                    (None, _) => {
                        self.counts.outcomes.count(&Outcome::Busy);
                        continue;
                    }
                    (Some(permit), waiting) => {
                        let (socket, server) = (socket.clone(), self.clone());
                        forwardings.spawn(async move {
                            if let Some(reply) = server.finish(waiting).await {
                                let _ = socket.send_to(&reply, from).await;
                            }
                            drop(permit);
                        });
                        continue;
                    }
                },
            };
            // Replies to addresses that nobody has fill the queue, and must not be waited for.
            let _ = socket2::SockRef::from(&*socket).send_to(&reply, &from.into());
        }
    }

    async fn streams(&self, listener: TcpListener) {
        let mut clients = JoinSet::new();
        loop {
            let (stream, from) = accept(|| listener.accept()).await;
            while clients.try_join_next().is_some() {}
            if let (IpAddr::V4(ip), Some(permit)) =
                (from.ip(), self.connections.admit(from.ip(), CONNECTIONS))
            {
                let server = self.clone();
                clients.spawn(async move {
                    // However it ends, there is nobody left to tell.
                    let _ = server.converse(stream, ip).await;
                    drop(permit);
                });
            }
        }
    }

    async fn converse(&self, mut stream: TcpStream, client: Ipv4Addr) -> io::Result<()> {
        stream.set_nodelay(true)?;
        loop {
            let query = timeout(IDLE, read_framed(&mut stream)).await??;
            if query.len() > QUERY_BYTES {
                return Ok(());
            }
            let Some(reply) = self
                .finish(self.decide(&query, client, Transport::Tcp))
                .await
            else {
                return Ok(());
            };
            timeout(IDLE, write_framed(&mut stream, &reply)).await??;
        }
    }
}
