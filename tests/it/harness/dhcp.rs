//! DHCP messages, written and read by hand so that they share no code with the
//! server's, and a client's socket.

use rackd_lab::Host;
use rackd_model::Mac;
use socket2::{Domain, Protocol, Socket, Type};
use std::{
    io::Read,
    net::{Ipv4Addr, SocketAddrV4, UdpSocket},
    time::{Duration, Instant},
};

pub const DISCOVER: u8 = 1;
pub const OFFER: u8 = 2;
pub const REQUEST: u8 = 3;
pub const DECLINE: u8 = 4;
pub const ACK: u8 = 5;
pub const RELEASE: u8 = 7;
pub const INFORM: u8 = 8;

const COOKIE: [u8; 4] = [99, 130, 83, 99];
const OPTIONS_AT: usize = 240;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub xid: u32,
    pub broadcast: bool,
    pub ciaddr: Ipv4Addr,
    pub yiaddr: Ipv4Addr,
    pub siaddr: Ipv4Addr,
    pub giaddr: Ipv4Addr,
    pub mac: Mac,
    pub file: String,
    /// In their order on the wire.
    pub options: Vec<(u8, Vec<u8>)>,
}

impl Message {
    /// A client's message that asks for the usual options.
    pub fn new(kind: u8, mac: Mac) -> Self {
        let none = Ipv4Addr::UNSPECIFIED;
        let wanted = vec![1, 3, 6, 12, 15, 26, 42, 43, 60, 66, 67, 121];
        Self {
            xid: rand::random(),
            broadcast: false,
            ciaddr: none,
            yiaddr: none,
            siaddr: none,
            giaddr: none,
            mac,
            file: String::new(),
            options: vec![(53, vec![kind]), (55, wanted)],
        }
    }

    /// Sets an option, in place of any with that code.
    pub fn with(mut self, code: u8, value: impl AsRef<[u8]>) -> Self {
        self.options.retain(|(other, _)| *other != code);
        self.options.push((code, value.as_ref().to_vec()));
        self
    }

    /// The request that takes up an offer made to this discover.
    pub fn accepting(&self, offer: &Self) -> Self {
        let request = self.clone().with(53, [REQUEST]);
        let request = request.with(50, offer.yiaddr.octets());
        request.with(54, offer.option(54).unwrap())
    }

    pub fn option(&self, code: u8) -> Option<&[u8]> {
        let found = self.options.iter().find(|(other, _)| *other == code);
        found.map(|(_, value)| value.as_slice())
    }

    pub fn address(&self, code: u8) -> Option<Ipv4Addr> {
        Some((*self.option(code)?.first_chunk::<4>()?).into())
    }

    pub fn text(&self, code: u8) -> Option<String> {
        self.option(code).map(until_nul)
    }

    pub fn kind(&self) -> u8 {
        self.option(53).unwrap()[0]
    }

    pub fn boot_file(&self) -> Option<String> {
        let file = self.text(67).unwrap_or_else(|| self.file.clone());
        (!file.is_empty()).then_some(file)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![1, 1, 6, u8::from(!self.giaddr.is_unspecified())];
        bytes.extend(self.xid.to_be_bytes());
        bytes.extend([0, 0, if self.broadcast { 0x80 } else { 0 }, 0]);
        for address in [self.ciaddr, self.yiaddr, self.siaddr, self.giaddr] {
            bytes.extend(address.octets());
        }
        bytes.extend(self.mac.0);
        bytes.resize(108, 0);
        bytes.extend(self.file.as_bytes());
        bytes.resize(OPTIONS_AT - COOKIE.len(), 0);
        bytes.extend(COOKIE);
        for (code, value) in &self.options {
            bytes.extend([*code, value.len().try_into().unwrap()]);
            bytes.extend(value);
        }
        bytes.push(255);
        bytes.resize(bytes.len().max(300), 0);
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (head, mut rest) = bytes.split_at_checked(OPTIONS_AT)?;
        let four = |at: usize| *head[at..].first_chunk::<4>().unwrap();
        let mut options = Vec::new();
        loop {
            rest = match rest {
                [255, ..] => break,
                [0, rest @ ..] => rest,
                [code, length, rest @ ..] => {
                    let (value, rest) = rest.split_at_checked(usize::from(*length))?;
                    options.push((*code, value.to_vec()));
                    rest
                }
                _ => return None,
            };
        }
        Some(Self {
            xid: u32::from_be_bytes(four(4)),
            broadcast: head[10] & 0x80 != 0,
            ciaddr: four(12).into(),
            yiaddr: four(16).into(),
            siaddr: four(20).into(),
            giaddr: four(24).into(),
            mac: Mac(*head[28..].first_chunk()?),
            file: until_nul(&head[108..236]),
            options,
        })
    }
}

fn until_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap()).into_owned()
}

/// Sends from port 68, and hears replies below IP, as a client with no address must.
pub struct Port {
    sender: UdpSocket,
    listener: Socket,
}

impl Port {
    pub fn open(host: &Host, interface: &str) -> Self {
        let open = || {
            let sender = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
            sender.set_reuse_address(true)?;
            sender.set_broadcast(true)?;
            sender.bind_device(Some(interface.as_bytes()))?;
            sender.bind(&SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 68).into())?;
            let ipv4 = Protocol::from(i32::from(0x0800_u16.to_be()));
            let listener = Socket::new(Domain::PACKET, Type::DGRAM, Some(ipv4))?;
            let sender = sender.into();
            std::io::Result::Ok(Self { sender, listener })
        };
        host.enter(open).unwrap().unwrap()
    }

    pub fn broadcast(&self, bytes: &[u8]) {
        self.send_to(bytes, SocketAddrV4::new(Ipv4Addr::BROADCAST, 67));
    }

    pub fn send_to(&self, bytes: &[u8], server: SocketAddrV4) {
        self.sender.send_to(bytes, server).unwrap();
    }

    /// The next reply in that transaction. Ask again if `limit` passes first.
    pub fn receive(&self, xid: u32, limit: Duration) -> Option<Message> {
        let deadline = Instant::now() + limit;
        loop {
            let left = deadline.checked_duration_since(Instant::now())?;
            let left = left.max(Duration::from_millis(1));
            self.listener.set_read_timeout(Some(left)).unwrap();
            if let Ok(Some(reply)) = self.read(xid) {
                return Some(reply);
            }
        }
    }

    /// The replies in that transaction that have already arrived.
    pub fn received(self, xid: u32) -> Vec<Message> {
        self.listener.set_nonblocking(true).unwrap();
        let packets = std::iter::from_fn(|| self.read(xid).ok());
        packets.flatten().collect()
    }

    fn read(&self, xid: u32) -> std::io::Result<Option<Message>> {
        let mut packet = vec![0; 1 << 16];
        let length = (&self.listener).read(&mut packet)?;
        let udp = &packet[usize::from(packet[0] & 15) * 4..length];
        // Protocol 17 is UDP, and operation 2 a reply.
        let is_reply = packet[9] == 17 && udp.get(8) == Some(&2);
        let reply = is_reply.then(|| Message::decode(&udp[8..])).flatten();
        Ok(reply.filter(|reply| reply.xid == xid))
    }
}
