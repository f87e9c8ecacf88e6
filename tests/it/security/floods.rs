//! Each flood is held to its stated limit, and a declared node boots meanwhile.

use super::{Caller, REGION, caught_up, token};
use crate::harness::{
    ADMIN_IP, Client, Pxe, SUBNET, Site, TIMEOUT, assert_contains,
    dhcp::{self, Message},
    http::{self, Response},
    images::fake,
    inventory, mac, tftp, wait_for, wait_until,
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rackd_lab::Daemon;
use rackd_model::{Mac, State, limits};
use rackd_protocol::{
    api::NodeView,
    link::agent::{ENLIST_PATH, Enlistment, WAIT_PATH},
};
use socket2::{Domain, Socket, Type};
use std::{
    io::{ErrorKind, Read, Write},
    net::{Ipv4Addr, SocketAddrV4, TcpStream, UdpSocket},
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

const PER_ADDRESS: usize = 256;

/// The declared node has no address of its own, so it shares the pool.
fn stage() -> (Site, Client) {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let site = Site::split_stopped();
    site.region.start().unwrap();
    site.invite("dc0").unwrap();
    // With so few descriptors, a rack takes 4,096 HTTP connections.
    let mut command = site.rack.host.command("prlimit").unwrap();
    command.arg("--nofile=8192").arg(&site.programs.rackd);
    site.rack.start_with(&mut command).unwrap();
    site.rack.wait_until_linked().unwrap();
    let site = site.ready();
    site.apply(&format!("{SUBNET}[node.good]\nmac = '{}'", mac(1)));
    let flooder = site.client(mac(2));
    (site, flooder)
}

/// DHCP, TFTP, HTTP, the enlistment, and the link to the region.
fn assert_boots(site: &Site) -> Client {
    let good = site.client(mac(1));
    assert!(good.boot(Pxe::Uefi).kernel == fake("enlist", "kernel"));
    good.enlist();
    site.wait_for_state("good", State::Ready);
    good
}

/// Repeats `round` for the whole of `work`.
fn during<T>(mut round: impl FnMut() + Send, work: impl FnOnce() -> T) {
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout) {
                round();
            }
        });
        // Dropped by a panic too.
        let _running = running;
        work();
    });
}

/// Gives a client `count` addresses, from `first` on.
fn addresses(client: &Client, first: Ipv4Addr, count: u32) -> Vec<Ipv4Addr> {
    let all = (0..count).map(|n| Ipv4Addr::from_bits(first.to_bits() + n));
    let add = |ip: &Ipv4Addr| {
        drop(
            client
                .host
                .ip(&format!("address add {ip}/24 dev eth0"))
                .unwrap(),
        )
    };
    all.inspect(add).collect()
}

fn connect(client: &Client, from: Ipv4Addr, to: SocketAddrV4, count: usize) -> Vec<TcpStream> {
    let one = || {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddrV4::new(from, 0).into()).unwrap();
        socket.connect_timeout(&to.into(), TIMEOUT).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.into()
    };
    client
        .host
        .enter(|| (0..count).map(|_| one()).collect())
        .unwrap()
}

fn still_open(streams: &[TcpStream]) -> usize {
    let is_open = |stream: &&TcpStream| {
        stream.set_nonblocking(true).unwrap();
        matches!(stream.peek(&mut [0]), Err(error) if error.kind() == ErrorKind::WouldBlock)
    };
    streams.iter().filter(is_open).count()
}

fn proc_file(daemon: &Daemon, name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{name}", daemon.pid().unwrap())).unwrap()
}

fn made_up(number: u32) -> Mac {
    let [a, b, c, d] = number.to_be_bytes();
    Mac([2, 0, a, b, c, d])
}

#[test]
fn made_up_macs_fill_neither_the_pool_nor_the_timelines() {
    let (site, flooder) = stage();
    let port = flooder.dhcp_port();
    let discover = |number| Message::new(dhcp::DISCOVER, made_up(number));
    let ask = |message: &Message| {
        wait_for("an answer", || {
            port.broadcast(&message.encode());
            port.receive(message.xid, Duration::from_secs(1))
        })
    };
    for number in 0..99 {
        let discover = discover(number);
        ask(&discover.accepting(&ask(&discover)));
    }
    assert!(!site.why(made_up(1)).timeline.is_empty());
    let mut numbers = 99..;
    let mut burst = |count| {
        for number in numbers.by_ref().take(count) {
            port.broadcast(&discover(number).encode());
        }
    };
    // A lease holder's answer shows that the rack has read each burst.
    for _ in 0..=limits::RACK_WAITING / 50 {
        burst(50);
        ask(&discover(0));
    }
    during(|| burst(10), || assert_boots(&site));
    assert_eq!(site.leases().len(), 100);
    assert!(site.why(made_up(1)).timeline.is_empty());
    assert!(!site.why("good").timeline.is_empty());
    assert_eq!(site.ctl().json::<Vec<NodeView>>("node list").len(), 1);
}

#[test]
fn half_open_tftp_transfers_leave_room() {
    let (site, flooder) = stage();
    let mut sources = addresses(&flooder, Ipv4Addr::new(198, 19, 0, 10), 60);
    // The first address may take 1,024 transfers, and each later one 16.
    sources = [vec![sources[0]; 1024], sources[1..].repeat(16)].concat();
    let bind = || {
        sources
            .iter()
            .map(|ip| UdpSocket::bind((*ip, 0)).unwrap())
            .collect()
    };
    let sockets: Vec<UdpSocket> = flooder.host.enter(bind).unwrap();
    let request = tftp::request("rackd/snponly.efi", &[("tsize", "0")]);
    let (refused, mut most) = (AtomicBool::new(false), 0);
    let mut batches = sockets.chunks(64).cycle();
    let round = || {
        for socket in batches.next().unwrap() {
            socket.set_nonblocking(true).unwrap();
            let mut answer = [0; 100];
            while socket.recv(&mut answer).is_ok() {
                refused.fetch_or(answer[4..].starts_with(b"busy"), Ordering::Relaxed);
            }
            socket.send_to(&request, (ADMIN_IP, 69)).unwrap();
        }
        most = most.max(proc_file(&site.rack, "net/udp").lines().count());
    };
    during(round, || {
        wait_until("a refusal", || refused.load(Ordering::Relaxed));
        assert_boots(&site);
    });
    // Each transfer has a socket. The listeners and the node have a few more.
    assert!((1024..1536 + 64).contains(&most), "{most}");
}

#[test]
fn slow_and_oversized_http_requests_leave_room() {
    let (site, flooder) = stage();
    let sources = addresses(&flooder, Ipv4Addr::new(198, 19, 0, 10), 13);
    let post = |length| format!("POST {WAIT_PATH} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n");
    let long_head = format!("GET / HTTP/1.1\r\nX: {}", "a".repeat(200 << 10));
    for (request, status) in [(post(limits::REPORT_BYTES + 1), 413), (long_head, 431)] {
        let mut stream = flooder.tcp(flooder.rack).unwrap();
        stream.write_all(request.as_bytes()).ok();
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).ok();
        assert_eq!(Response::parse(&answer).unwrap().status, status);
    }

    // Silence, half a handshake, half a head, and a small and a large body that never come.
    let starts = [
        String::new(),
        "\x16\x03".into(),
        "GET /".into(),
        post(100),
        post(1 << 20),
    ];
    let mut streams = Vec::new();
    for source in sources {
        let opened = connect(&flooder, source, flooder.rack, PER_ADDRESS + 8);
        for (mut stream, start) in opened.iter().zip(starts.iter().cycle()) {
            stream.write_all(start.as_bytes()).ok();
        }
        streams.extend(opened);
    }
    wait_until("unknown clients to be held to their share", || {
        still_open(&streams) == 4096 / 4 * 3
    });
    assert_eq!(still_open(&streams[..PER_ADDRESS + 8]), PER_ADDRESS);
    let good = assert_boots(&site);
    // A large report does not queue behind the unknown clients' large bodies.
    let mut large = inventory(mac(1));
    large.disks = vec![large.disks[0].clone(); 500];
    good.enlist_as(large).ok();
}

#[test]
fn unknown_clients_at_the_regions_port_leave_room_for_racks_and_operators() {
    let (site, _) = stage();
    let (operator, admin) = (Caller::new(&site, 50), token(&site, "--role admin"));
    let mut stream = operator.connect();
    let head = format!("Authorization: Bearer {admin}\r\nConnection: close\r\nContent-Length");
    write!(
        stream,
        "PUT /v1/secrets/a HTTP/1.1\r\n{head}: {}\r\n\r\n",
        1 << 30
    )
    .unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).ok();
    assert_eq!(Response::parse(&answer).unwrap().status, 413);
    // This one's only connection stays open.
    let follower = Caller::new(&site, 51);
    let (mut events, mut status) = (follower.connect(), [0; 12]);
    let head = format!("Host: region\r\nAuthorization: Bearer {admin}");
    write!(events, "GET /v1/events/stream HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
    events.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");

    site.rack.stop().unwrap();
    let flooder = Caller::new(&site, 60).client;
    let flood = |source| connect(&flooder, source, REGION, PER_ADDRESS + 8);
    let sources = addresses(&flooder, Ipv4Addr::new(198, 18, 0, 61), 16);
    let streams: Vec<_> = sources.into_iter().flat_map(flood).collect();
    wait_until("unknown clients to be held to their share", || {
        still_open(&streams) <= 4096 / 4 * 3
    });
    assert!(still_open(&streams) > 2048);
    site.rack.start().unwrap();
    site.rack.wait_until_linked().unwrap();
    operator.call(&admin, "GET /v1/status", "").ok();
    follower.call(&admin, "GET /v1/status", "").ok();
    site.rack.wait_until_serving().unwrap();
    assert_boots(&site);
    wait_until("silent unknown clients to be closed", || {
        still_open(&streams) == 0
    });
}

#[test]
fn fake_enlistments_make_one_waiting_node_for_each_lease() {
    let (site, flooder) = stage();
    let enlist = |mac, inventory| {
        flooder.post(
            ENLIST_PATH,
            &Enlistment {
                mac,
                inventory,
                can: Vec::new(),
            },
        )
    };
    for number in 0..20 {
        flooder.lease_with(&Message::new(dhcp::DISCOVER, made_up(number)));
        enlist(made_up(number), inventory(made_up(number))).ok();
    }
    let mut huge = inventory(made_up(19));
    huge.nics = vec![huge.nics[0].clone(); limits::NICS + 1];
    assert_contains(&enlist(made_up(19), huge).text(), "at most 256 NICs");

    let mut numbers = 100..;
    let mut round = || -> http::Response {
        let number = numbers.next().unwrap();
        assert_eq!(
            enlist(made_up(number), inventory(made_up(number))).status,
            403
        );
        let mut changed = inventory(made_up(19));
        changed.memory_bytes = number.into();
        enlist(made_up(19), changed)
    };
    assert_eq!((0..110).position(|_| round().status == 503), Some(100));
    during(|| assert_eq!(round().status, 503), || assert_boots(&site));
    caught_up(&site);
    assert_eq!(site.ctl().json::<Vec<NodeView>>("enlist list").len(), 20);
}
