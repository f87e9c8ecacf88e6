//! Finds out whether this host's firewall lets a packet in, by trying one.
//!
//! Reading the rules would take CAP_NET_ADMIN, and a reader for each kind of
//! them. Instead, a packet with a machine's headers is sent along the multicast
//! route of an interface, with a TTL of 0. Linux keeps such a packet off the
//! wire, and loops it back as if it had arrived on that interface. A raw socket
//! gets its copy only after netfilter's input hook, so it sees what passed.

use crate::interfaces::Transport;
use socket2::{Domain, Protocol, SockFilter, Socket, Type};
use std::{
    collections::HashSet,
    io::{self, Read},
    net::{Ipv4Addr, SocketAddrV4},
    time::Duration,
};

/// The group that every interface has joined.
const ALL_HOSTS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(224, 0, 0, 1), 0);
/// A packet is usually back before its send returns. One that is not is waited
/// for and sent again, in case a queue was full.
const TRIES: usize = 2;
const WAIT: Duration = Duration::from_millis(25);
/// Probes are told apart by their IP ids, which start anywhere below this.
const FIRST_IDS: u16 = 1 << 15;

/// The first packet of an exchange. Whatever listens at `to` gets it too.
#[derive(Clone, Debug)]
pub struct Probe {
    pub interface: String,
    pub transport: Transport,
    /// Linux would replace the address 0.0.0.0.
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
    /// For UDP.
    pub payload: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Passed,
    Dropped,
    /// It could not be sent, as when an output rule refuses it.
    Unknown(io::ErrorKind),
}

/// The fate of each probe, in order. It blocks, briefly.
pub fn test(probes: &[Probe]) -> Vec<Fate> {
    try_all(probes).unwrap_or_else(|error| vec![Fate::Unknown(error.kind()); probes.len()])
}

fn try_all(probes: &[Probe]) -> io::Result<Vec<Fate>> {
    let sender = raw(libc::IPPROTO_RAW.into())?;
    let listeners = [listen(Protocol::UDP)?, listen(Protocol::TCP)?];
    let first = rand::random_range(1..FIRST_IDS);
    let ids = first..u16::MAX;
    let mut fates = vec![Fate::Unknown(io::ErrorKind::QuotaExceeded); probes.len()];
    let mut arrived = HashSet::new();
    for _ in 0..TRIES {
        for ((probe, fate), id) in probes.iter().zip(&mut fates).zip(ids.clone()) {
            if !arrived.contains(&id) {
                let sent = (sender.bind_device(Some(probe.interface.as_bytes())))
                    .and_then(|()| sender.send_to(&probe.packet(id), &ALL_HOSTS.into()));
                *fate = sent.map_or_else(|error| Fate::Unknown(error.kind()), |_| Fate::Dropped);
                collect(&listeners, &mut arrived);
            }
        }
        let mut sent = fates.iter().zip(ids.clone());
        if sent.any(|(fate, id)| *fate == Fate::Dropped && !arrived.contains(&id)) {
            std::thread::sleep(WAIT);
            collect(&listeners, &mut arrived);
        }
    }
    for (fate, id) in fates.iter_mut().zip(ids) {
        if arrived.contains(&id) {
            *fate = Fate::Passed;
        }
    }
    Ok(fates)
}

fn raw(protocol: Protocol) -> io::Result<Socket> {
    Socket::new(Domain::IPV4, Type::RAW.nonblocking(), Some(protocol))
}

/// It hears only packets with a TTL of 0, so real traffic cannot fill it.
fn listen(protocol: Protocol) -> io::Result<Socket> {
    use libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
    let socket = raw(protocol)?;
    let step = |code: u32, no, value| SockFilter::new(code as u16, 0, no, value);
    socket.attach_filter(&[
        step(BPF_LD | BPF_B | BPF_ABS, 0, 8),
        step(BPF_JMP | BPF_JEQ, 1, 0),
        step(BPF_RET, 0, u32::MAX),
        step(BPF_RET, 0, 0),
    ])?;
    Ok(socket)
}

/// Adds the IP ids of the packets that are waiting.
fn collect(listeners: &[Socket], arrived: &mut HashSet<u16>) {
    for mut listener in listeners {
        let mut header = [0; 20];
        for _ in 0..u16::MAX {
            match listener.read(&mut header) {
                // Some may have come before the filter was in place.
                Ok(_) if header[8] != 0 => {}
                Ok(_) => drop(arrived.insert(u16::from_be_bytes([header[4], header[5]]))),
                Err(_) => break,
            }
        }
    }
}

impl Probe {
    /// Linux fills in the IP length and checksum, and checks no other on this path.
    fn packet(&self, id: u16) -> Vec<u8> {
        /// The word of a TCP header that has its length and its flags.
        const SYN: u16 = 0x5002;
        let (from, to) = (self.from.port(), self.to.port());
        let (protocol, header) = match self.transport {
            Transport::Udp => (17, vec![from, to, 8 + self.payload.len() as u16, 0]),
            Transport::Tcp => (6, vec![from, to, id, 0, 0, 0, SYN, u16::MAX, 0, 0]),
        };
        let [high, low] = id.to_be_bytes();
        let mut packet = vec![0x45, 0, 0, 0, high, low, 0, 0, 0, protocol, 0, 0];
        packet.extend([self.from.ip().octets(), self.to.ip().octets()].as_flattened());
        packet.extend(header.into_iter().flat_map(u16::to_be_bytes));
        packet.extend(&self.payload);
        packet
    }
}
