//! Listens beside async-tftp for the packets that it keeps to itself.
//!
//! Real firmware needs it. UEFI asks for a file's size, hangs up with an ERROR and
//! asks again. The crate ignores that ERROR, so the probe would be reported as a
//! stall, and would hold its place for 6 s: only 250 machines could start each
//! second. The crate also hides whether the last block arrived and which mode was
//! asked for, and drops the requests of some old ROMs (see [`mend`]).
//!
//! It owns its sockets and has no hook, so a raw socket sees those packets, behind
//! a kernel filter that keeps out the ACKs in the middle of a transfer.

use super::{PORT, progress::Progress};
use async_io::Async;
use parking_lot::Mutex;
use socket2::{Domain, Protocol, SockFilter, Socket, Type};
use std::{
    collections::{HashMap, HashSet},
    io::{self, Read},
    net::{Ipv4Addr, SocketAddrV4},
    num::NonZeroU32,
    time::Instant,
};

const READ_REQUEST: u16 = 1;
const ACK: u16 = 4;
const ERROR: u16 = 5;
/// Blocks in flight to one client. More overruns the receive rings of firmware.
pub(crate) const MAX_WINDOW: u16 = 16;
/// Block numbers that the filter lets through. A jump in it spans 255 at most.
const MAX_WATCHED: usize = 200;
/// Packets taken at one go. The smallest socket buffer holds more, so a shorter
/// queue shows that none was lost.
const BACKLOG: usize = 128;
/// Each is needed only until the crate has come to its request.
const MAX_TEXTUAL: usize = 4096;
/// RFC 2347 allows a request no more.
const MAX_REQUEST: usize = 512;
/// With this many transfers open, size probes are ended instead of waited out.
const CROWD: usize = 128;
/// Room for the requests of a whole storm, if `net.core.rmem_max` allows.
pub(crate) const SOCKET_BUFFER: usize = 4 << 20;

pub(crate) struct Tap {
    server: Ipv4Addr,
    socket: Async<Socket>,
    /// Hands a packet to the crate, as coming from its client.
    requeue: Socket,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    transfers: HashMap<SocketAddrV4, Progress>,
    /// Each address's latest size probe: its port there, and its port here.
    probes: HashMap<Ipv4Addr, (u16, u16)>,
    /// The numbers of last blocks. They stay, since most files are asked for again.
    watched: Vec<u16>,
    overrun: Option<Instant>,
    /// Clients whose last request was for another mode than octet.
    textual: HashSet<SocketAddrV4>,
}

impl Tap {
    pub(super) fn open(server: Ipv4Addr, device: NonZeroU32) -> io::Result<Self> {
        let raw = |protocol| Socket::new(Domain::IPV4, Type::RAW.nonblocking(), Some(protocol));
        let socket = raw(Protocol::UDP)?;
        socket.attach_filter(&filter(&[]))?;
        socket.bind_device_by_index_v4(Some(device))?;
        socket.bind(&SocketAddrV4::new(server, 0).into())?;
        socket.set_recv_buffer_size(SOCKET_BUFFER)?;
        Ok(Self {
            server,
            socket: Async::new(socket)?,
            requeue: raw(libc::IPPROTO_RAW.into())?,
            state: Mutex::default(),
        })
    }

    /// Returns only if the socket breaks.
    pub(super) async fn run(&self) -> io::Error {
        loop {
            if let Err(error) = self.socket.readable().await {
                return error;
            }
            self.drain(&mut self.state.lock());
        }
    }

    /// The crate does not tell a request's mode, and sends every one as octet.
    pub(crate) fn wants_text(&self, client: SocketAddrV4) -> bool {
        let mut state = self.state.lock();
        self.drain(&mut state);
        state.textual.contains(&client)
    }

    /// Call it after [`Self::wants_text`], which has taken what an earlier
    /// transfer from this port left in the queue.
    pub(super) fn begin(&self, client: SocketAddrV4) {
        let mut state = self.state.lock();
        state.transfers.insert(client, Progress::default());
        if state.transfers.len() >= CROWD {
            self.dismiss_probe(&mut state, *client.ip());
        }
    }

    /// A probe would hold its place until the resends are used up, which lets
    /// only 250 UEFI machines start each second. Once the machine has asked again
    /// from another port, two ACKs bring the crate back to the reader, which refuses.
    fn dismiss_probe(&self, state: &mut State, ip: Ipv4Addr) -> Option<()> {
        let (theirs, ours) = state.probes.remove(&ip)?;
        let client = SocketAddrV4::new(ip, theirs);
        let progress = state
            .transfers
            .get_mut(&client)
            .filter(|it| it.is_probe())?;
        progress.dismissed = true;
        for block in [0, 1] {
            let ack = [ACK, block].map(u16::to_be_bytes);
            self.requeue(client, ours, ack.as_flattened());
        }
        Some(())
    }

    pub(crate) fn is_dismissed(&self, client: SocketAddrV4) -> bool {
        let state = self.state.lock();
        state.transfers.get(&client).is_some_and(|it| it.dismissed)
    }

    /// Call it before the last block is sent.
    pub(crate) fn expect_last(&self, client: SocketAddrV4, block: u16) -> io::Result<()> {
        let mut state = self.state.lock();
        self.drain(&mut state);
        state.transfers.entry(client).or_default().last_block = Some(block);
        if block <= MAX_WINDOW || state.watched.contains(&block) {
            return Ok(());
        }
        state.watched.push(block);
        if state.watched.len() > MAX_WATCHED {
            let open = state.transfers.values();
            state.watched = open.filter_map(|it| it.last_block).collect();
        }
        self.socket.get_ref().attach_filter(&filter(&state.watched))
    }

    /// What the client said, and when packets were last at risk of being lost.
    /// The kernel gives a raw socket its copy first, so nothing is still to come.
    pub(super) fn end(&self, client: SocketAddrV4) -> (Progress, Option<Instant>) {
        let mut state = self.state.lock();
        self.drain(&mut state);
        if matches!(state.probes.get(client.ip()), Some((port, _)) if *port == client.port()) {
            state.probes.remove(client.ip());
        }
        let progress = state.transfers.remove(&client).unwrap_or_default();
        (progress, state.overrun)
    }

    fn drain(&self, state: &mut State) {
        let mut buffer = [0; 2 * MAX_REQUEST];
        for _ in 0..BACKLOG {
            let Ok(length) = self.socket.get_ref().read(&mut buffer) else {
                return;
            };
            self.hear(state, &buffer[..length]);
        }
        state.overrun = Some(Instant::now());
    }

    fn hear(&self, state: &mut State, packet: &[u8]) -> Option<()> {
        let word =
            |bytes: &[u8], at: usize| Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let source: [u8; 4] = *packet.get(12..)?.first_chunk()?;
        let udp = packet.get(usize::from(packet[0] & 0x0f) * 4..)?;
        let client = SocketAddrV4::new(source.into(), word(udp, 0)?);
        let payload = udp.get(8..usize::from(word(udp, 4)?))?;
        match (word(udp, 2)?, word(payload, 0)?) {
            (PORT, READ_REQUEST) => {
                let mode = payload[2..].split(|byte| *byte == 0).nth(1)?;
                if state.textual.len() >= MAX_TEXTUAL {
                    state.textual.clear();
                }
                match mode.eq_ignore_ascii_case(b"octet") {
                    true => state.textual.remove(&client),
                    false => state.textual.insert(client),
                };
                self.requeue(client, PORT, &mend(payload)?);
            }
            (_, ACK) => state
                .transfers
                .get_mut(&client)?
                .ack(word(payload, 2)?, Instant::now()),
            (port, ERROR) => {
                state.transfers.get_mut(&client)?.error(Instant::now());
                state.probes.insert(*client.ip(), (client.port(), port));
            }
            _ => {}
        }
        Some(())
    }

    /// The packet is addressed to this host, and never leaves it.
    fn requeue(&self, client: SocketAddrV4, port: u16, request: &[u8]) {
        // The kernel fills in the IP length and checksum. UDP needs no checksum.
        let mut packet = vec![0x45, 0, 0, 0, 0, 0, 0, 0, 1, libc::IPPROTO_UDP as u8, 0, 0];
        packet.extend([client.ip().octets(), self.server.octets()].as_flattened());
        let udp = [client.port(), port, 8 + request.len() as u16, 0];
        packet.extend(udp.map(u16::to_be_bytes).as_flattened());
        packet.extend_from_slice(request);
        let server = SocketAddrV4::new(self.server, 0);
        if let Err(error) = self.requeue.send_to(&packet, &server.into()) {
            tracing::debug!("cannot pass on a TFTP request from {client}: {error}");
        }
    }
}

/// A read request as the crate will take it, if it would not take this one.
///
/// Old ROMs read the boot file's name past its end, into DHCP's closing 0xFF.
/// Others pad a request with bytes that are no whole option.
pub fn mend(request: &[u8]) -> Option<Vec<u8>> {
    let (opcode, rest) = request
        .split_at_checked(2)
        .filter(|_| request.len() <= MAX_REQUEST)?;
    let mut fields: Vec<&[u8]> = rest.split(|byte| *byte == 0).collect();
    // What follows the last NUL is no field, and fields come in pairs.
    fields.truncate((fields.len() - 1) & !1);
    let name = fields.first_mut()?;
    *name = name.split(|byte| *byte == 0xff).next()?;
    let mut mended = opcode.to_vec();
    for field in fields {
        mended.extend(String::from_utf8_lossy(field).bytes().chain([0]));
    }
    (mended != request).then_some(mended)
}

/// Lets through read requests, errors, and the ACKs of the options, of the first
/// window and of the `watched` blocks. With too many to list, every ACK passes.
fn filter(watched: &[u16]) -> Vec<SockFilter> {
    use libc::{
        BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET,
    };
    let (watched, highest) = match watched.len() {
        0..=MAX_WATCHED => (watched, MAX_WINDOW),
        _ => (&[][..], u16::MAX),
    };
    let step = |code: u32, yes, no, value: u32| SockFilter::new(code as u16, yes, no, value);
    let load_udp = |offset| step(BPF_LD | BPF_H | BPF_IND, 0, 0, offset);
    let equals = |value: u16, yes, no| step(BPF_JMP | BPF_JEQ, yes, no, value.into());
    // Jumps count the steps to skip. The program ends with "drop", then "keep".
    let listed = watched.len() as u8;
    let mut program = vec![
        step(BPF_LDX | BPF_B | BPF_MSH, 0, 0, 0),
        load_udp(8),
        equals(ERROR, listed + 7, 0),
        equals(ACK, 3, 0),
        equals(READ_REQUEST, 0, listed + 4),
        load_udp(2),
        equals(PORT, listed + 3, listed + 2),
        load_udp(10),
        step(BPF_JMP | BPF_JGT, 0, listed + 1, highest.into()),
    ];
    let skips = (1..=listed).rev();
    for (block, skip) in watched.iter().zip(skips) {
        program.push(equals(*block, skip, 0));
    }
    program.extend([step(BPF_RET, 0, 0, 0), step(BPF_RET, 0, 0, u32::MAX)]);
    program
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn only_requests_that_the_crate_would_drop_are_mended() {
        let good = b"\0\x01boot\0octet\0tsize\x000\0";
        assert_eq!(mend(good), None);
        assert_eq!(mend(&[good, &b"\0\0"[..]].concat()), None);
        for odd in [
            &b"\0\x01boot\xff\0octet\0tsize\x000\0"[..],
            b"\0\x01boot\xffjunk\0octet\0tsize\x000\0",
            b"\0\x01boot\0octet\0tsize\x000\0\0",
            b"\0\x01boot\0octet\0tsize\x000\0blk",
        ] {
            assert_eq!(mend(odd).unwrap(), good);
        }
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(256))]

        /// A mended request is heard again, so anything else would loop.
        #[test]
        fn mending_ends_after_one_round(
            request in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 0..600),
        ) {
            prop_assert_eq!(mend(&request).and_then(|mended| mend(&mended)), None);
        }
    }
}
