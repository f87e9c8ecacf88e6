//! The sockets of one admin interface. Each is bound to that device, so nothing
//! is heard or said on any other.

use super::{CLIENT_PORT, Destination, PROXY_PORT, Reply, SERVER_PORT, batch::Outgoing, frame};
use crate::interfaces::Interface;
use nix::sys::socket::{setsockopt, sockopt};
use rackd_model::Mac;
use socket2::{Domain, Protocol, SockAddr, SockAddrStorage, Socket, Type};
use std::{
    io,
    net::{Ipv4Addr, SocketAddrV4},
    num::NonZeroU32,
};

/// Room for a few thousand machines that power on together. The kernel grants
/// no more than `net.core.rmem_max` and `wmem_max`.
const SOCKET_BUFFER: usize = 4 << 20;
pub(crate) const EVERYONE: Mac = Mac([0xff; 6]);

/// An interface that is not served. Naming it again tries again.
#[derive(Debug, thiserror::Error)]
#[error("cannot serve DHCP on {interface}: {reason}")]
pub struct BindError {
    pub interface: String,
    pub reason: String,
}

pub(super) struct Link {
    /// Each with its port.
    pub listeners: [(u16, Socket); 2],
    pub sender: std::sync::Arc<Sender>,
}

/// Apart from the listeners, so that a reply that waits keeps no port bound.
pub(super) struct Sender {
    index: u32,
    /// `None` on a link that is not Ethernet.
    frames: Option<Socket>,
    routed: Socket,
}

impl Link {
    pub(super) fn open(interface: &Interface) -> Result<Self, BindError> {
        let explain = |error: io::Error, port: Option<u16>| {
            let reason = crate::interfaces::bind_failure(&error, port, "interface");
            let interface = interface.name.clone();
            BindError { interface, reason }
        };
        let listener = |port| match listen(interface.index, port) {
            Ok(socket) => Ok((port, socket)),
            Err(error) => Err(explain(error, Some(port))),
        };
        Ok(Self {
            listeners: [listener(SERVER_PORT)?, listener(PROXY_PORT)?],
            sender: Sender::open(interface)
                .map_err(|error| explain(error, None))?
                .into(),
        })
    }
}

fn on_device(index: u32, kind: Type, protocol: Option<Protocol>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, kind.nonblocking(), protocol)?;
    // Index 0 would mean every device.
    let index = NonZeroU32::new(index).ok_or(io::ErrorKind::InvalidInput)?;
    socket.bind_device_by_index_v4(Some(index))?;
    Ok(socket)
}

/// Without `SO_REUSEADDR`, so that a second server here is an error, not a race.
fn listen(index: u32, port: u16) -> io::Result<Socket> {
    let socket = on_device(index, Type::DGRAM, None)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER)?;
    setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
    socket.bind(&SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port).into())?;
    Ok(socket)
}

/// Where a packet socket sends IPv4 to reach `mac`.
pub(crate) fn link_address(index: u32, mac: Mac) -> SockAddr {
    frame_address(index, mac, libc::ETH_P_IP)
}

pub(crate) fn frame_address(index: u32, mac: Mac, protocol: i32) -> SockAddr {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: `sockaddr_ll` is a socket address type, and all zeros is valid for it.
    let address = unsafe { storage.view_as::<libc::sockaddr_ll>() };
    address.sll_family = libc::AF_PACKET as u16;
    address.sll_protocol = (protocol as u16).to_be();
    address.sll_ifindex = index as i32;
    address.sll_halen = 6;
    address.sll_addr[..6].copy_from_slice(&mac.0);
    // SAFETY: the storage holds an address of the family and length given.
    unsafe { SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as libc::socklen_t) }
}

impl Sender {
    /// Neither socket receives anything.
    fn open(interface: &Interface) -> io::Result<Self> {
        let raw = Some(Protocol::from(libc::IPPROTO_RAW));
        let routed = on_device(interface.index, Type::RAW, raw)?;
        routed.set_broadcast(true)?;
        let frames = interface
            .mac
            .map(|_| Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), None));
        let frames = frames.transpose()?;
        for socket in frames.iter().chain([&routed]) {
            socket.set_send_buffer_size(SOCKET_BUFFER)?;
        }
        Ok(Self {
            index: interface.index,
            frames,
            routed,
        })
    }

    /// The packet that carries a reply, and the socket that it leaves by.
    pub(super) fn address(&self, reply: &Reply) -> Outgoing<'_> {
        let client = |ip| SocketAddrV4::new(ip, CLIENT_PORT);
        let (to, frame) = match (reply.to, &self.frames) {
            (Destination::Routed(to), _) => (to, None),
            (Destination::Link { mac, ip }, Some(frames)) => (client(ip), Some((frames, mac))),
            (_, frames) => {
                let frame = frames.as_ref().map(|frames| (frames, EVERYONE));
                (client(Ipv4Addr::BROADCAST), frame)
            }
        };
        let bytes = frame::wrap(reply.from, to, &reply.bytes);
        let (socket, to) = match frame {
            Some((frames, mac)) => (frames, link_address(self.index, mac)),
            None => (&self.routed, to.into()),
        };
        Outgoing { socket, to, bytes }
    }
}
