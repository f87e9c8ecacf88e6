//! IP and UDP headers, written here instead of by the kernel. On virtual links
//! it leaves UDP checksums unfinished, and some clients drop such replies.

use std::net::{Ipv4Addr, SocketAddrV4};

const IP_LEN: usize = 20;
const UDP_LEN: usize = 8;
pub(crate) const IP_UDP_LEN: usize = IP_LEN + UDP_LEN;
const UDP: u8 = 17;
const TTL: u8 = 64;

/// An IP packet that carries `payload`, which is at most a DHCP message long.
pub(crate) fn wrap(from: SocketAddrV4, to: SocketAddrV4, payload: &[u8]) -> Vec<u8> {
    let length = |headers: usize| ((headers + payload.len()) as u16).to_be_bytes();
    let mut packet = Vec::with_capacity(IP_UDP_LEN + payload.len());
    packet.extend([0x45, 0]);
    packet.extend(length(IP_UDP_LEN));
    packet.extend([0, 0, 0, 0, TTL, UDP, 0, 0]);
    packet.extend(from.ip().octets());
    packet.extend(to.ip().octets());
    let sum = checksum(&[&packet]);
    packet[10..12].copy_from_slice(&sum.to_be_bytes());

    packet.extend(from.port().to_be_bytes());
    packet.extend(to.port().to_be_bytes());
    packet.extend(length(UDP_LEN));
    packet.extend([0, 0]);
    packet.extend_from_slice(payload);
    // Zero would mean that there is no checksum.
    let sum = match checksum(&[&[0, UDP], &length(UDP_LEN), &packet[12..]]) {
        0 => u16::MAX,
        sum => sum,
    };
    packet[26..28].copy_from_slice(&sum.to_be_bytes());
    packet
}

/// The sender and payload of an IP packet, if it is UDP for `port`.
pub(super) fn unwrap(packet: &[u8], port: u16) -> Option<(Ipv4Addr, &[u8])> {
    let ip = packet.first_chunk::<IP_LEN>()?;
    let after_ip = packet.get(usize::from(ip[0] & 0x0f) * 4..)?;
    let (udp, payload) = after_ip.split_first_chunk::<UDP_LEN>()?;
    let from = Ipv4Addr::new(ip[12], ip[13], ip[14], ip[15]);
    (ip[9] == UDP && udp[2..4] == port.to_be_bytes()).then_some((from, payload))
}

/// RFC 1071. Only the last part may have an odd length.
fn checksum(parts: &[&[u8]]) -> u16 {
    let mut sum = 0;
    for part in parts {
        let (words, odd) = part.as_chunks();
        let words = words
            .iter()
            .map(|word| u32::from(u16::from_be_bytes(*word)));
        sum += words.sum::<u32>() + odd.first().map_or(0, |byte| u32::from(*byte) << 8);
    }
    while sum > 0xffff {
        sum = (sum >> 16) + (sum & 0xffff);
    }
    !(sum as u16)
}
