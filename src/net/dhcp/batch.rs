//! Many datagrams in one system call. Besides the calls saved, a storm is
//! cheaper when the kernel's work and the server's each come in a run.

use nix::sys::socket::{ControlMessageOwned, MsgFlags, MultiHeaders, SockaddrIn, recvmmsg};
use socket2::{SockAddr, Socket};
use std::{
    io::{self, IoSliceMut},
    net::{Ipv4Addr, SocketAddrV4},
    os::fd::AsRawFd,
    ptr,
};

/// Packets taken from one socket before the others have their turn.
pub(super) const BURST: usize = 64;
/// A jumbo frame.
const MAX_PACKET: usize = 9216;

/// Room for one burst. What no packet has touched takes no memory.
pub(crate) struct Inbox(Vec<u8>);

pub(super) struct Incoming<'a> {
    pub bytes: &'a [u8],
    pub source: SocketAddrV4,
    pub destination: Ipv4Addr,
}

pub(crate) struct Outgoing<'a> {
    pub socket: &'a Socket,
    pub to: SockAddr,
    pub bytes: Vec<u8>,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self(vec![0; BURST * MAX_PACKET])
    }

    /// What waits on a socket that tells each packet's destination. An error
    /// means that the socket itself is broken; the rest pass with the packet.
    pub(super) fn receive(&mut self, socket: &Socket) -> io::Result<Vec<Incoming<'_>>> {
        use nix::errno::Errno::{EBADF, EFAULT, EINVAL, ENOTSOCK};
        // The kernel writes lengths into the headers, so they serve only once.
        let control = nix::cmsg_space!(libc::in_pktinfo);
        let mut headers = MultiHeaders::<SockaddrIn>::preallocate(BURST, Some(control));
        let slots = self.0.chunks_mut(MAX_PACKET);
        let mut slots: Vec<_> = slots.map(|slot| [IoSliceMut::new(slot)]).collect();
        let (fd, flags) = (socket.as_raw_fd(), MsgFlags::empty());
        let messages = match recvmmsg(fd, &mut headers, slots.iter_mut(), flags, None) {
            Ok(messages) => messages,
            Err(error @ (EBADF | ENOTSOCK | EFAULT | EINVAL)) => return Err(error.into()),
            Err(_) => return Ok(Vec::new()),
        };
        let envelopes: Vec<Option<(usize, SocketAddrV4, Ipv4Addr)>> = messages
            .map(|message| {
                let info = message.cmsgs().ok()?.find_map(|control| match control {
                    ControlMessageOwned::Ipv4PacketInfo(info) => Some(info),
                    _ => None,
                })?;
                let destination = info.ipi_addr.s_addr.to_ne_bytes().into();
                Some((message.bytes, message.address?.into(), destination))
            })
            .collect();
        let packets = self.0.chunks(MAX_PACKET).zip(envelopes);
        let packets = packets.filter_map(|(slot, envelope)| {
            let (length, source, destination) = envelope?;
            Some(Incoming {
                bytes: &slot[..length],
                source,
                destination,
            })
        });
        Ok(packets.collect())
    }
}

/// Sends them in order, and tells how each fared. One that is refused stops no other.
pub(super) fn send(packets: &[Outgoing]) -> Vec<io::Result<()>> {
    let mut results = Vec::with_capacity(packets.len());
    for mut run in packets.chunk_by(|one, next| ptr::eq(one.socket, next.socket)) {
        while !run.is_empty() {
            let before = results.len();
            match send_some(run) {
                Ok(count) => results.resize_with(before + count, || Ok(())),
                Err(error) => results.push(Err(error)),
            }
            run = &run[results.len() - before..];
        }
    }
    results
}

/// At least one, on the socket of the first, or that one's error.
fn send_some(packets: &[Outgoing]) -> io::Result<usize> {
    let part = |packet: &Outgoing| libc::iovec {
        iov_base: packet.bytes.as_ptr().cast_mut().cast(),
        iov_len: packet.bytes.len(),
    };
    let mut parts: Vec<libc::iovec> = packets.iter().map(part).collect();
    let header = |(packet, part): (&Outgoing, &mut libc::iovec)| {
        // SAFETY: it holds only numbers and pointers, for which zero means "none".
        let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
        header.msg_hdr.msg_name = packet.to.as_ptr().cast_mut().cast();
        header.msg_hdr.msg_namelen = packet.to.len();
        header.msg_hdr.msg_iov = part;
        header.msg_hdr.msg_iovlen = 1;
        header
    };
    let mut headers: Vec<_> = packets.iter().zip(&mut parts).map(header).collect();
    let (fd, count) = (packets[0].socket.as_raw_fd(), headers.len() as u32);
    // SAFETY: the headers point into `packets` and `parts`, which outlive the
    // call, and the kernel writes only to the headers.
    let sent = unsafe { libc::sendmmsg(fd, headers.as_mut_ptr(), count, 0) };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}

#[cfg(test)]
mod tests {
    use super::*;
    use nix::sys::socket::{setsockopt, sockopt};
    use std::net::UdpSocket;

    #[test]
    fn a_refused_packet_stops_no_other() {
        let open = || Socket::from(UdpSocket::bind("127.0.0.1:0").unwrap());
        let (one, other, listener) = (open(), open(), open());
        setsockopt(&listener, sockopt::Ipv4PacketInfo, &true).unwrap();
        listener.set_nonblocking(true).unwrap();
        let too_long = 1 << 16;
        let lengths = [(&one, 1), (&one, too_long), (&one, 9000), (&other, 3)];
        let packets = lengths.map(|(socket, length)| Outgoing {
            socket,
            to: listener.local_addr().unwrap(),
            bytes: vec![length as u8; length],
        });
        let sent: Vec<bool> = send(&packets).iter().map(Result::is_ok).collect();
        assert_eq!(sent, [true, false, true, true]);

        let mut inbox = Inbox::new();
        let heard = inbox.receive(&listener).unwrap();
        assert_eq!(heard.len(), 3);
        for (heard, sent) in heard.iter().zip([0, 2, 3].map(|number| &packets[number])) {
            assert_eq!(heard.bytes, sent.bytes);
            assert_eq!(heard.destination, Ipv4Addr::LOCALHOST);
            assert_eq!(sent.socket.local_addr().unwrap(), heard.source.into());
        }
        assert!(inbox.receive(&listener).unwrap().is_empty());
    }
}
