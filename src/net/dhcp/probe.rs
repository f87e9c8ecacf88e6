//! Looks for other DHCP servers on a link, by asking as PXE firmware would.

use super::{
    CLIENT_PORT, SERVER_PORT, frame,
    link::{EVERYONE, link_address},
    wire::{self, BROADCAST_FLAG, Header, Message, MessageType, code},
};
use crate::interfaces::Interface;
use rackd_model::{Mac, Name, printable};
use socket2::{Domain, Socket, Type};
use std::{
    io::{self, Read},
    net::{Ipv4Addr, SocketAddrV4},
    time::{Duration, Instant},
};

/// More answers than this tell an operator nothing new.
const MAX_SERVERS: usize = 16;
/// The user class of a probe, before the rack's name. Other racks do answer.
const MARK: &str = "rackd-probe:";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OtherServer {
    pub server: Ipv4Addr,
    /// `None` from a proxy, which leases nothing.
    pub offered: Option<Ipv4Addr>,
    pub boot_file: Option<String>,
}

pub(super) fn is_from(request: &Message, rack: &Name) -> bool {
    let class = request.option(code::USER_CLASS).and_then(wire::counted);
    class.and_then(|(class, _)| class.strip_prefix(MARK.as_bytes()))
        == Some(rack.as_str().as_bytes())
}

/// A request that the server of `rack` ignores.
pub fn discover(mac: Mac, xid: u32, rack: &Name) -> Vec<u8> {
    let mark = format!("{MARK}{rack}");
    let mut options = Vec::new();
    for (code, value) in [
        (code::MESSAGE_TYPE, &[MessageType::Discover.into()][..]),
        (
            code::PARAMETERS,
            &[code::MASK, code::ROUTER, code::BOOT_FILE],
        ),
        (code::VENDOR_CLASS, b"PXEClient:Arch:00000:UNDI:002001"),
        (code::ARCH, &[0, 0]),
        (
            code::USER_CLASS,
            &[&[mark.len() as u8], mark.as_bytes()].concat(),
        ),
    ] {
        wire::put(&mut options, code, value);
    }
    let mut header = Header::ethernet(&mac, xid);
    header.flags = BROADCAST_FLAG;
    header.encode(&options)
}

/// Broadcasts one DISCOVER from `interface` and blocks for `wait`, collecting
/// offers. It takes no lease, and the server of `rack` ignores it. A server
/// that pings an address before offering it needs a `wait` of over 3 s.
pub fn probe(interface: &Interface, rack: &Name, wait: Duration) -> io::Result<Vec<OtherServer>> {
    let not_ethernet = || io::Error::other(format!("{} is not Ethernet", interface.name));
    let mac = interface.mac.ok_or_else(not_ethernet)?;
    // A packet socket needs no port 68, which a DHCP client here may hold.
    let socket = Socket::new(Domain::PACKET, Type::DGRAM, None)?;
    let everyone = link_address(interface.index, EVERYONE);
    socket.bind(&everyone)?;
    let xid = rand::random();
    let from = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, CLIENT_PORT);
    let to = SocketAddrV4::new(Ipv4Addr::BROADCAST, SERVER_PORT);
    socket.send_to(&frame::wrap(from, to, &discover(mac, xid, rack)), &everyone)?;

    let started = Instant::now();
    let mut found: Vec<OtherServer> = Vec::new();
    let mut buffer = [0; 2048];
    while found.len() < MAX_SERVERS && started.elapsed() < wait {
        // A timeout that rounds to zero would mean none.
        let left = wait.saturating_sub(started.elapsed());
        socket.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
        match (&socket).read(&mut buffer) {
            Ok(length) => {
                let offer = offer(&buffer[..length], xid);
                found.extend(offer.filter(|new| found.iter().all(|it| it.server != new.server)));
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(found)
}

fn offer(packet: &[u8], xid: u32) -> Option<OtherServer> {
    let (from, payload) = frame::unwrap(packet, CLIENT_PORT)?;
    let message = Message::parse(payload).ok()?;
    let file = message
        .option(code::BOOT_FILE)
        .unwrap_or(message.header.file);
    let file = printable(&String::from_utf8_lossy(file), 128);
    (message.header.xid == xid && message.kind == MessageType::Offer).then(|| OtherServer {
        server: message.address(code::SERVER_ID).unwrap_or(from),
        offered: message.header.yiaddr,
        boot_file: (!file.is_empty()).then_some(file),
    })
}
