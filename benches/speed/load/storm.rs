//! Blank UEFI machines behind a relay, each from power-on to enlisted: three
//! leases, a size probe and the loader by TFTP, then the script, the kernel and
//! the initrd by HTTP, and a TPM's challenge and an inventory within TLS. Every byte is compared.

use super::dhcp::mac;
use crate::{
    harness::{
        ADMIN_IP, Booted, Pxe, TIMEOUT,
        agent::Agent,
        dhcp::{ACK, DISCOVER, Message, OFFER},
        http::{self, Response},
        inventory,
        tftp::{Packet, Transfer, request},
    },
    rig::RELAY_IP,
};
use nix::sys::socket::{setsockopt, sockopt};
use rackd_protocol::link::agent::{
    CHALLENGE_PATH, ENLIST_PATH, Enlistment, Orders, WAIT_PATH, Wait,
};
use rackd_protocol::link::steps::{LOG_PATH, Printed};
use rackd_tpm::Recipient;
use socket2::{Domain, Socket, Type};
use std::{
    io::Write,
    net::{Ipv4Addr, SocketAddrV4, TcpStream, UdpSocket},
    sync::{
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

/// Machines that are on their way at any moment, each on a thread.
const AT_ONCE: u32 = 1000;
const STACK_BYTES: usize = 512 << 10;
/// Firmware repeats a request after this long, this often.
const RETRY: Duration = Duration::from_secs(4);
const TRIES: usize = 4;
/// Firmware counts its ports up, and so never meets its own probe again.
const FIRST_PORT: u16 = 2000;

/// The generator of P-256, as every machine's endorsement key.
const POINT: [&str; 2] = [
    "6b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296",
    "4fe342e2fe1a7f9b8ee7eb4a7c0f9e162bce33576b315ececbb6406837bf51f5",
];

/// What every machine must get.
pub struct Files {
    pub loader: Vec<u8>,
    pub kernel: Vec<u8>,
    pub initrd: Vec<u8>,
}

pub struct Enlisted {
    pub ip: Ipv4Addr,
    wait: Wait,
}

/// Returns the machines that enlisted. It fails on any wrong answer.
pub fn run(machines: u32, files: &Files) -> Vec<Enlisted> {
    let relay = &UdpSocket::bind((RELAY_IP, 67)).unwrap();
    setsockopt(relay, sockopt::RcvBufForce, &(4 << 20)).unwrap();
    relay
        .set_read_timeout(Some(Duration::from_millis(10)))
        .unwrap();
    let (next, over) = (&AtomicU32::new(0), &AtomicBool::new(false));
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..AT_ONCE).map(|_| mpsc::channel()).unzip();
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut packet = [0; 1500];
            while !over.load(Relaxed) {
                if let Ok(length) = relay.recv(&mut packet) {
                    let reply = Message::decode(&packet[..length]).unwrap();
                    senders[(reply.xid % AT_ONCE) as usize].send(reply).ok();
                }
            }
        });
        let start = |(xid, replies)| {
            let mut worker = Worker {
                relay,
                replies,
                xid,
            };
            let numbers = std::iter::repeat_with(move || next.fetch_add(1, Relaxed));
            let work = move || {
                let numbers = numbers.take_while(|number| *number < machines);
                numbers
                    .filter_map(|it| worker.boot(it, files))
                    .collect::<Vec<_>>()
            };
            let thread = thread::Builder::new().stack_size(STACK_BYTES);
            thread.spawn_scoped(scope, work).unwrap()
        };
        let workers: Vec<_> = (0..).zip(receivers).map(start).collect();
        let ended: Vec<_> = workers.into_iter().map(|worker| worker.join()).collect();
        over.store(true, Relaxed);
        ended.into_iter().flat_map(Result::unwrap).collect()
    })
}

struct Worker<'a> {
    relay: &'a UdpSocket,
    replies: mpsc::Receiver<Message>,
    /// Its remainder is the worker's number.
    xid: u32,
}

impl Worker<'_> {
    /// `None` if the rack left a step unanswered for too long.
    fn boot(&mut self, number: u32, files: &Files) -> Option<Enlisted> {
        let mac = mac(number);
        let lease = self.lease(Pxe::Uefi.firmware_discover(mac))?;
        let (ip, path) = (lease.yiaddr, lease.boot_file().unwrap());
        let mut ports = FIRST_PORT..;
        read_request(ip, &mut ports, &path, ("tsize", "0"))?.abort();
        let loader = read_request(ip, &mut ports, &path, ("blksize", "1468"))?;
        assert!(loader.finish().unwrap() == files.loader);

        let lease = self.lease(Pxe::Uefi.ipxe_discover(mac))?;
        let get = |url: &str| exchange(ip, "GET", http::split_url(url).1, b"").body;
        let script = String::from_utf8(get(&lease.boot_file().unwrap())).unwrap();
        let booted = Booted::parse(script);
        assert!(get(&booted.kernel_url) == files.kernel);
        assert!(get(&booted.initrd_urls[0]) == files.initrd);

        assert_eq!(self.lease(Message::new(DISCOVER, mac))?.yiaddr, ip);
        let inventory = inventory(mac);
        let report = serde_json::to_vec(&Enlistment {
            mac,
            inventory,
            can: Vec::new(),
        })
        .unwrap();
        let agent = Agent::default();
        let post = |path, body: &[u8]| {
            let stream = agent.connect(connect(ip), None);
            http::exchange(stream, "POST", path, &[("Host", "rack")], body).ok()
        };
        // No TPM answers it, which spares the rack one HMAC.
        let [x, y] = POINT.map(|it| hex::decode(it).unwrap());
        let object = vec![0; 34];
        post(
            CHALLENGE_PATH,
            &serde_json::to_vec(&Recipient { x, y, object }).unwrap(),
        );
        let last: Orders = post(ENLIST_PATH, &report).json();
        assert!(last.name.is_some(), "{last:?}");
        let lines = vec![
            (
                None,
                "a line of about the usual length from the agent".to_owned()
            );
            12
        ];
        post(
            LOG_PATH,
            &serde_json::to_vec(&Printed { mac, lines }).unwrap(),
        );
        let wait = Wait {
            mac,
            last: last.digest(),
        };
        Some(Enlisted { ip, wait })
    }

    fn lease(&mut self, discover: Message) -> Option<Message> {
        self.xid += AT_ONCE;
        let discover = Message {
            xid: self.xid,
            giaddr: RELAY_IP,
            ..discover
        };
        let offer = self.ask(&discover, OFFER)?;
        self.ask(&discover.accepting(&offer), ACK)
    }

    fn ask(&self, message: &Message, kind: u8) -> Option<Message> {
        (0..TRIES).find_map(|_| {
            self.relay
                .send_to(&message.encode(), (ADMIN_IP, 67))
                .unwrap();
            let mut replies = std::iter::from_fn(|| self.replies.recv_timeout(RETRY).ok());
            replies.find(|reply| reply.xid == message.xid && reply.kind() == kind)
        })
    }
}

/// A transfer whose options have come. Silence and "busy" make it ask again.
fn read_request(
    ip: Ipv4Addr,
    ports: &mut impl Iterator<Item = u16>,
    path: &str,
    option: (&str, &str),
) -> Option<Transfer> {
    ports.take(TRIES).find_map(|port| {
        let socket = UdpSocket::bind((ip, port)).unwrap();
        let mut transfer = Transfer::start(socket, ADMIN_IP, &request(path, &[option]));
        transfer.socket.set_read_timeout(Some(RETRY)).unwrap();
        let mut start = [0; 2];
        (_, transfer.peer) = transfer.socket.peek_from(&mut start).ok()?;
        transfer.socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        if start[1] == 5 {
            let refusal = transfer.receive();
            assert!(matches!(&refusal, Packet::Error(0, _)), "{refusal:?}");
            thread::sleep(RETRY);
            return None;
        }
        Some(transfer)
    })
}

fn connect(ip: Ipv4Addr) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    // The port is then chosen for this address alone, and not among all in use.
    setsockopt(&socket, sockopt::IpBindAddressNoPort, &true).unwrap();
    socket.bind(&SocketAddrV4::new(ip, 0).into()).unwrap();
    let server = SocketAddrV4::new(ADMIN_IP, 80).into();
    socket.connect_timeout(&server, TIMEOUT).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.into()
}

fn exchange(ip: Ipv4Addr, method: &str, path: &str, body: &[u8]) -> Response {
    http::exchange(connect(ip), method, path, &[("Host", "rack")], body).ok()
}

impl Enlisted {
    /// Asks for orders as its agent would, which the rack holds while it has none.
    pub fn wait_for_orders(&self) -> TcpStream {
        let (mut stream, body) = (connect(self.ip), serde_json::to_string(&self.wait).unwrap());
        let head = format!("Host: rack\r\nContent-Length: {}", body.len());
        let request = format!("POST {WAIT_PATH} HTTP/1.1\r\n{head}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }
}
