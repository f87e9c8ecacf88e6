//! Asks a link, by ARP (RFC 826), which of some addresses are in use.

use super::link::{EVERYONE, frame_address};
use rackd_model::Mac;
use socket2::{Domain, Socket, Type};
use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, ErrorKind, Read},
    net::Ipv4Addr,
    time::{Duration, Instant},
};

/// Each address is asked for again, in case a frame was lost.
const ROUNDS: usize = 2;
/// So many questions, and then a pause: 2,000 a second, which switches let through.
const BURST: usize = 20;
const PAUSE: Duration = Duration::from_millis(10);
/// For the last answers of a round.
const TIMEOUT: Duration = Duration::from_millis(400);
/// Ethernet, IPv4, and the lengths of their addresses.
const KIND: [u8; 6] = [0, 1, 8, 0, 6, 4];
const REQUEST: [u8; 2] = [0, 1];

/// `own` is the rack's address and MAC on the interface `index`. It blocks.
pub fn scan(
    index: u32,
    own: (Ipv4Addr, Mac),
    wanted: &BTreeSet<Ipv4Addr>,
) -> io::Result<Vec<(Ipv4Addr, Mac)>> {
    let everyone = frame_address(index, EVERYONE, libc::ETH_P_ARP);
    let socket = Socket::new(Domain::PACKET, Type::DGRAM, None)?;
    socket.bind(&everyone)?;
    socket.set_read_timeout(Some(PAUSE))?;
    let head = [&KIND[..], &REQUEST, &own.1.0, &own.0.octets(), &[0; 6]].concat();
    let mut found = BTreeMap::new();
    for _ in 0..ROUNDS {
        for (asked, ip) in (1..).zip(wanted) {
            let is_last = asked == wanted.len();
            socket.send_to(&[&head[..], &ip.octets()].concat(), &everyone)?;
            if asked % BURST == 0 || is_last {
                let until = Instant::now() + if is_last { TIMEOUT } else { PAUSE };
                while Instant::now() < until {
                    found.extend(
                        hear(&socket)?.filter(|it| wanted.contains(&it.0) && it.0 != own.0),
                    );
                    if found.len() == wanted.len() {
                        return Ok(found.into_iter().collect());
                    }
                }
            }
        }
    }
    Ok(found.into_iter().collect())
}

/// The sender of an answer or of a question: either shows that it has the address.
fn hear(mut socket: &Socket) -> io::Result<Option<(Ipv4Addr, Mac)>> {
    let mut frame = [0; 28];
    match socket.read(&mut frame) {
        Ok(28) if frame.starts_with(&KIND) => {
            let mac = Mac(std::array::from_fn(|at| frame[8 + at]));
            let ip: [u8; 4] = std::array::from_fn(|at| frame[14 + at]);
            Ok(mac.is_unicast().then_some((ip.into(), mac)))
        }
        Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Err(error)
        }
        _ => Ok(None),
    }
}
