//! The one place that touches dhcproto.
//!
//! The crate reads the fixed header. Options stay bytes here: its decoder drops
//! all that follows one it dislikes, ignores overload, and does not give option
//! 82 back as it came. Its encoder pads a byte at a time, which cost a tenth of
//! a lease, so the header is written here too.

use super::Client;
use dhcproto::v4::{self, borrowed};
use rackd_model::Mac;
use std::{borrow::Cow, net::Ipv4Addr, ops::Range};

pub(crate) use v4::MessageType;

/// Option numbers, from RFC 2132 and its successors.
pub(super) mod code {
    pub(crate) const MASK: u8 = 1;
    pub(crate) const ROUTER: u8 = 3;
    pub(crate) const DNS: u8 = 6;
    pub(crate) const HOST_NAME: u8 = 12;
    pub(crate) const DOMAIN: u8 = 15;
    pub(crate) const MTU: u8 = 26;
    pub(crate) const NTP: u8 = 42;
    pub(crate) const VENDOR: u8 = 43;
    pub(crate) const REQUESTED: u8 = 50;
    pub(crate) const LEASE_TIME: u8 = 51;
    pub(crate) const OVERLOAD: u8 = 52;
    pub(crate) const MESSAGE_TYPE: u8 = 53;
    pub(crate) const SERVER_ID: u8 = 54;
    pub(crate) const PARAMETERS: u8 = 55;
    pub(crate) const MESSAGE: u8 = 56;
    pub(crate) const MAX_SIZE: u8 = 57;
    pub(crate) const RENEW_TIME: u8 = 58;
    pub(crate) const REBIND_TIME: u8 = 59;
    pub(crate) const VENDOR_CLASS: u8 = 60;
    pub(crate) const CLIENT_ID: u8 = 61;
    pub(crate) const TFTP_SERVER: u8 = 66;
    pub(crate) const BOOT_FILE: u8 = 67;
    pub(crate) const USER_CLASS: u8 = 77;
    pub(crate) const RELAY: u8 = 82;
    pub(crate) const ARCH: u8 = 93;
    pub(crate) const UUID: u8 = 97;
    pub(crate) const ROUTES: u8 = 121;
    pub(crate) const IPXE: u8 = 175;
    pub(crate) const END: u8 = 255;
}

const SNAME: Range<usize> = 44..108;
const FILE: Range<usize> = 108..236;
const COOKIE: Range<usize> = 236..240;
/// The fixed fields and the cookie.
pub(crate) const HEADER_LEN: usize = COOKIE.end;
/// BOOTP's size. Old ROMs and some relays drop anything shorter.
const MIN_LEN: usize = 300;
/// The size of `chaddr`.
const MAX_HLEN: u8 = 16;
/// A type, an IAID and the longest DUID (RFC 4361).
const MAX_CLIENT_ID: usize = 135;
/// Two full options. It is echoed, so it must leave room for a reply.
const MAX_RELAY_INFO: usize = 2 * 257;
const ETHERNET: u8 = 1;
pub(crate) const BROADCAST_FLAG: u16 = 0x8000;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
pub enum Malformed {
    #[error("it is shorter than a DHCP header")]
    Short,
    #[error("it is not a client's request")]
    NotRequest,
    #[error("its hardware address is longer than 16 bytes")]
    HardwareLength,
    #[error("it is plain BOOTP, which is not served")]
    Bootp,
    #[error("option {0} runs past the end")]
    Truncated(u8),
    #[error("option {0} is too long")]
    TooLong(u8),
    #[error("it has neither a usable MAC nor a client id")]
    Anonymous,
    #[error("it names no address")]
    NoAddress,
}

/// The fixed fields. An address of 0.0.0.0 is `None`.
#[derive(Clone, Debug, Default)]
pub(super) struct Header<'a> {
    pub is_reply: bool,
    pub htype: u8,
    pub xid: u32,
    pub flags: u16,
    pub ciaddr: Option<Ipv4Addr>,
    pub yiaddr: Option<Ipv4Addr>,
    pub siaddr: Option<Ipv4Addr>,
    pub giaddr: Option<Ipv4Addr>,
    pub chaddr: &'a [u8],
    pub file: &'a [u8],
}

impl<'a> Header<'a> {
    pub(crate) fn ethernet(mac: &'a Mac, xid: u32) -> Self {
        Self {
            htype: ETHERNET,
            xid,
            chaddr: &mac.0,
            ..Self::default()
        }
    }

    pub(super) fn mac(&self) -> Option<Mac> {
        let mac = Mac(self.chaddr.try_into().ok()?);
        (self.htype == ETHERNET && mac.is_unicast()).then_some(mac)
    }

    /// A whole message, with `options` as [`put`] wrote them.
    pub(super) fn encode(&self, options: &[u8]) -> Vec<u8> {
        let opcode = match self.is_reply {
            true => v4::Opcode::BootReply,
            false => v4::Opcode::BootRequest,
        };
        let (hops, seconds) = (0, [0; 2]);
        let mut bytes = Vec::with_capacity(MIN_LEN.max(HEADER_LEN + options.len() + 1));
        bytes.extend([opcode.into(), self.htype, self.chaddr.len() as u8, hops]);
        bytes.extend(self.xid.to_be_bytes());
        bytes.extend(seconds);
        bytes.extend(self.flags.to_be_bytes());
        for ip in [self.ciaddr, self.yiaddr, self.siaddr, self.giaddr] {
            bytes.extend(ip.map_or([0; 4], |ip| ip.octets()));
        }
        bytes.extend_from_slice(self.chaddr);
        bytes.resize(FILE.start, 0);
        // The field needs its NUL.
        if self.file.len() < FILE.len() {
            bytes.extend_from_slice(self.file);
        }
        bytes.resize(COOKIE.start, 0);
        bytes.extend(v4::MAGIC);
        bytes.extend_from_slice(options);
        bytes.push(code::END);
        bytes.resize(bytes.len().max(MIN_LEN), 0);
        bytes
    }
}

/// Appends an option, split as RFC 3396 says if it is long.
pub(super) fn put(options: &mut Vec<u8>, code: u8, value: &[u8]) {
    for part in value.chunks(255) {
        options.extend([code, part.len() as u8]);
        options.extend_from_slice(part);
    }
}

/// The bytes that [`put`] would append.
pub(super) fn size(value: &[u8]) -> usize {
    value.len() + 2 * value.len().div_ceil(255)
}

#[derive(Debug)]
pub(super) struct Message<'a> {
    pub header: Header<'a>,
    pub kind: MessageType,
    options: Vec<(u8, Cow<'a, [u8]>)>,
    /// Option 82 as it came, code and length included.
    pub relay_info: Vec<u8>,
}

impl<'a> Message<'a> {
    pub(super) fn parse(packet: &'a [u8]) -> Result<Self, Malformed> {
        let raw = borrowed::Message::new(packet).map_err(|_| Malformed::Short)?;
        if raw.hlen() > MAX_HLEN {
            return Err(Malformed::HardwareLength);
        }
        if packet[COOKIE] != v4::MAGIC {
            return Err(Malformed::Bootp);
        }
        let set = |ip: Ipv4Addr| (!ip.is_unspecified()).then_some(ip);
        let mut message = Self {
            header: Header {
                is_reply: raw.opcode() != v4::Opcode::BootRequest,
                htype: raw.htype().into(),
                xid: raw.xid(),
                flags: raw.flags().into(),
                ciaddr: set(raw.ciaddr()),
                yiaddr: set(raw.yiaddr()),
                siaddr: set(raw.siaddr()),
                giaddr: set(raw.giaddr()),
                chaddr: raw.chaddr(),
                file: raw.fname(),
            },
            kind: MessageType::Unknown(0),
            options: Vec::with_capacity(16),
            relay_info: Vec::new(),
        };
        message.read_options(&packet[HEADER_LEN..])?;
        if let Some(&[overload]) = message.option(code::OVERLOAD) {
            if overload & 1 != 0 {
                message.header.file = &[];
                message.read_options(&packet[FILE])?;
            }
            if overload & 2 != 0 {
                message.read_options(&packet[SNAME])?;
            }
        }
        if message.relay_info.len() > MAX_RELAY_INFO {
            return Err(Malformed::TooLong(code::RELAY));
        }
        let kind = message.option(code::MESSAGE_TYPE).and_then(<[u8]>::first);
        message.kind = MessageType::from(*kind.ok_or(Malformed::Bootp)?);
        Ok(message)
    }

    fn read_options(&mut self, mut area: &'a [u8]) -> Result<(), Malformed> {
        loop {
            let (code, value);
            match area {
                [] | [code::END, ..] => return Ok(()),
                [0, rest @ ..] => {
                    area = rest;
                    continue;
                }
                [first, rest @ ..] => {
                    code = *first;
                    (value, area) = counted(rest).ok_or(Malformed::Truncated(code))?;
                }
            }
            if code == code::RELAY {
                self.relay_info.extend([code, value.len() as u8]);
                self.relay_info.extend_from_slice(value);
            }
            match self.options.iter_mut().find(|(known, _)| *known == code) {
                Some((_, earlier)) => earlier.to_mut().extend_from_slice(value),
                None => self.options.push((code, value.into())),
            }
        }
    }

    pub(super) fn option(&self, code: u8) -> Option<&[u8]> {
        let (_, value) = self.options.iter().find(|(known, _)| *known == code)?;
        Some(value)
    }

    pub(super) fn address(&self, code: u8) -> Option<Ipv4Addr> {
        address(self.option(code)?)
    }

    /// One of the options that option `code` encloses.
    pub(crate) fn sub_option(&self, code: u8, wanted: u8) -> Option<&[u8]> {
        let mut area = self.option(code)?;
        loop {
            let (found, rest) = area.split_first()?;
            let (value, rest) = counted(rest)?;
            if *found == wanted {
                return Some(value);
            }
            area = rest;
        }
    }

    /// A sub-option of 82, which counts only when a relay vouches for it.
    pub(crate) fn relay_option(&self, wanted: u8) -> Option<&[u8]> {
        self.header.giaddr?;
        self.sub_option(code::RELAY, wanted)
    }

    pub(super) fn client(&self) -> Result<Client, Malformed> {
        let id = self.option(code::CLIENT_ID).unwrap_or_default();
        if id.len() > 255 {
            return Err(Malformed::TooLong(code::CLIENT_ID));
        }
        if let Some(mac) = self.header.mac() {
            return Ok(Client::Mac(mac));
        }
        let chaddr = self.header.chaddr;
        match id.len() {
            _ if self.header.htype == ETHERNET && !chaddr.is_empty() => Err(Malformed::Anonymous),
            0 if chaddr.is_empty() => Err(Malformed::Anonymous),
            0 => Ok(Client::Id([&[self.header.htype], chaddr].concat().into())),
            1..=MAX_CLIENT_ID => Ok(Client::Id(id.into())),
            _ => Err(Malformed::TooLong(code::CLIENT_ID)),
        }
    }
}

/// Splits a value that starts with its length from what follows it.
pub(super) fn counted(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first()?;
    rest.split_at_checked(usize::from(*length))
}

pub(super) fn address(value: &[u8]) -> Option<Ipv4Addr> {
    let ip = Ipv4Addr::from(<[u8; 4]>::try_from(value).ok()?);
    (!ip.is_unspecified()).then_some(ip)
}
