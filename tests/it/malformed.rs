//! Seeded nonsense on every port and socket leaves both daemons serving.

use crate::harness::{
    ADMIN_IP, Client, Pxe, REGION_IP, REGION_PORT, SUBNET, Site, TIMEOUT, dhcp,
    http::{self, Response},
    images::fake,
    inventory, mac, tftp,
};
use rackd_model::State;
use rackd_protocol::link::agent::{ENLIST_PATH, Enlistment, WAIT_PATH};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddrV4, TcpStream},
    os::unix::net::UnixStream,
    sync::Arc,
};

/// Datagrams between two healthy requests: few enough for any socket's buffer,
/// so that the daemon reads each one.
const BURST: usize = 25;

/// Sound messages with a few things wrong, and now and then plain noise.
struct Spoiler(StdRng);

impl Spoiler {
    fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    fn spoil(&mut self, samples: &[Vec<u8>]) -> Vec<u8> {
        let random = &mut self.0;
        let mut bytes = samples[random.random_range(0..samples.len())].clone();
        for _ in 0..random.random_range(1..=4) {
            let at = random.random_range(0..=bytes.len());
            let length = random.random_range(1..200);
            let edge = [0, 1, 17, 0x7f, 0x80, 0xff, b'/', b'%', b'\n', b'"'];
            let edge = edge[random.random_range(0..edge.len())];
            match (random.random_range(0..12), bytes.get_mut(at)) {
                (0, _) => bytes.truncate(at),
                (1, _) => bytes = (0..length).map(|_| random.random()).collect(),
                (2, _) => drop(bytes.splice(at..at, vec![edge; length])),
                (3, _) => drop(bytes.drain(at..bytes.len().min(at + length))),
                (4..8, Some(byte)) => *byte = edge,
                (_, Some(byte)) => *byte = random.random(),
                (_, None) => bytes.push(edge),
            }
        }
        bytes
    }
}

/// A site, a declared node, and an unknown machine with an address.
fn stage() -> (Site, Client, Client) {
    let site = Site::split().ready();
    let declared = format!("[node.good]\nmac = '{}'\nip = '198.19.0.10'", mac(0xf00d));
    site.apply(&format!("{SUBNET}{declared}"));
    let (good, unknown) = (site.client(mac(0xf00d)), site.client(mac(2)));
    good.lease();
    unknown.lease();
    (site, good, unknown)
}

/// The whole path still works: DHCP, TFTP, HTTP, the link and the API.
fn assert_serving(site: &Site, good: &Client) {
    assert_eq!(good.boot(Pxe::Uefi).kernel, fake("enlist", "kernel"));
    good.enlist();
    site.wait_for_state("good", State::Ready);
    site.rack.wait_until_serving().unwrap();
}

fn request(method: &str, path: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head = format!("{method} {path} HTTP/1.1\r\nHost: rack\r\n{headers}");
    let head = format!("{head}Content-Length: {length}\r\n\r\n");
    [head.as_bytes(), body].concat()
}

/// Sends bytes and hangs up. The daemon must then hang up too, and own to no fault.
fn throw<S: Read + Write>(mut stream: S, bytes: &[u8], hang_up: impl FnOnce(&mut S)) {
    // The daemon may hang up first.
    stream.write_all(bytes).ok();
    hang_up(&mut stream);
    let (sent, mut answer) = (bytes.escape_ascii(), Vec::new());
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "{sent:.300}");
    }
    let status = Response::parse(&answer).map(|response| response.status);
    assert_ne!(status, Some(500), "{sent:.300}");
}

fn throw_tcp(stream: TcpStream, bytes: &[u8]) {
    throw(stream, bytes, |s| drop(s.shutdown(Shutdown::Write)));
}

/// Requests that read, and so cannot by chance become one that changes the site.
fn api_samples(headers: &str) -> Vec<Vec<u8>> {
    let plan = br#"{"declaration":{"site":{},"nodes":{"a":{"mac":"52:54:00:00:00:09"}}}}"#;
    let json = format!("{headers}Content-Type: application/json\r\n");
    let mut samples = vec![request("POST", "/v1/site/plan", &json, plan)];
    for path in [
        "/v1/status",
        "/v1/nodes?limit=10&cursor=a&state=ready",
        "/v1/why/52:54:00:00:00:02",
        "/v1/leases?rack=dc0",
        "/v1/events?last=5&node=good",
    ] {
        samples.push(request("GET", path, headers, b""));
    }
    samples
}

#[test]
fn on_the_dhcp_ports() {
    let (site, good, unknown) = stage();
    let relayed = dhcp::Message {
        giaddr: [198, 19, 0, 2].into(),
        ..unknown
            .discover()
            .with(82, [1, 2, 7, 7, 5, 4, 198, 19, 0, 0])
    };
    let chosen = unknown.discover().with(54, ADMIN_IP.octets());
    let chosen = chosen.with(50, [198, 19, 0, 150]);
    let mut messages = vec![
        unknown.firmware_discover(Pxe::UefiHttp),
        unknown.ipxe_discover(Pxe::Bios),
        unknown.discover().with(52, [3]).with(61, [255; 19]),
        relayed,
    ];
    let kinds = [dhcp::REQUEST, dhcp::DECLINE, dhcp::RELEASE, dhcp::INFORM];
    messages.extend(kinds.map(|kind| chosen.clone().with(53, [kind])));
    let encode = |message| dhcp::Message { xid: 1, ..message }.encode();
    let samples: Vec<_> = messages.into_iter().map(encode).collect();
    let options: Vec<_> = samples.iter().map(|bytes| bytes[240..].to_vec()).collect();

    let (port, mut spoiler) = (unknown.dhcp_port(), Spoiler::new(67));
    let send = |bytes: &[u8]| {
        for number in [67, 4011] {
            port.send_to(bytes, SocketAddrV4::new(ADMIN_IP, number));
        }
    };
    // Every hardware address length, and the largest datagram there is.
    let mut packets: Vec<Vec<u8>> = (0..=255)
        .map(|hlen| [&[1, 1, hlen], &samples[0][3..]].concat())
        .collect();
    packets.push([&samples[0][..240], &[77; 65_000]].concat());
    for _ in 0..2000 {
        packets.push(spoiler.spoil(&samples));
        // Most of a message is padding, so spoil the options alone as well.
        packets.push([&samples[0][..240], &spoiler.spoil(&options)].concat());
    }
    for burst in packets.chunks(BURST) {
        burst.iter().for_each(|packet| send(packet));
        assert_eq!(good.ask(&good.discover()).yiaddr.octets()[3], 10);
    }
    assert_serving(&site, &good);
}

#[test]
fn on_the_tftp_ports() {
    let (site, good, unknown) = stage();
    let loader = "rackd/snponly.efi";
    let samples = [
        tftp::request(loader, &[("blksize", "1468"), ("windowsize", "4")]),
        tftp::request(loader, &[("blksize", "0"), ("windowsize", "0")]),
        tftp::request(
            loader,
            &[("tsize", "99999999999999999999"), ("timeout", "0")],
        ),
        tftp::request("../../etc/passwd", &[]),
        b"\0\x02upload\0octet\0".to_vec(),
        b"\0\x03\0\x01data".to_vec(),
        b"\0\x04\0\x01".to_vec(),
        b"\0\x05\0\x08stop\0".to_vec(),
    ];
    let mut spoiler = Spoiler::new(69);
    for _ in 0..40 {
        for _ in 0..BURST {
            let packet = spoiler.spoil(&samples);
            unknown.udp().send_to(&packet, (ADMIN_IP, 69)).unwrap();
        }
        // A transfer has a port of its own.
        let mut transfer = good.tftp(loader, &[]);
        assert!(matches!(transfer.receive(), tftp::Packet::Data(1, _)));
        (0..BURST).for_each(|_| transfer.send(&spoiler.spoil(&samples[5..])));
        transfer.abort();
    }
    assert_serving(&site, &good);
}

#[test]
fn on_the_http_port() {
    let (site, good, unknown) = stage();
    let booted = unknown.boot(Pxe::Bios);
    let (_, kernel) = http::split_url(&booted.kernel_url);
    let private = format!("/rackd/node/{}/{:032}/user-data", mac(2).dashed(), 0);
    let report = serde_json::to_vec(&Enlistment {
        can: Vec::new(),
        mac: mac(2),
        inventory: inventory(mac(2)),
    });
    let (reports, mut hello) = ([report.unwrap()], Vec::new());
    unknown.tls().unwrap().conn.write_tls(&mut hello).unwrap();
    let samples = [
        request(
            "GET",
            kernel,
            "Range: bytes=100-18446744073709551615\r\n",
            b"",
        ),
        request("HEAD", "/rackd/script/52-54-00-00-00-02/bios.ipxe", "", b""),
        request("GET", "/files/..%2f..%2fetc/passwd", "", b""),
        request(
            "POST",
            &private,
            "Transfer-Encoding: chunked\r\n",
            b"ffff\r\n",
        ),
        request("POST", WAIT_PATH, "", b"{\"mac\":[]}"),
        request("POST", ENLIST_PATH, "", &reports[0]),
        hello,
    ];
    let connect = || unknown.tcp(unknown.rack).unwrap();
    // Connections that say nothing stay open throughout.
    let _idle: Vec<_> = (0..8).map(|_| connect()).collect();
    let mut spoiler = Spoiler::new(80);
    for _ in 0..500 {
        throw_tcp(connect(), &spoiler.spoil(&samples));
        let answer = unknown.http("POST", ENLIST_PATH, &[], &spoiler.spoil(&reports));
        assert!(answer.status < 500, "{}", answer.text());
    }
    let header = format!("X-Long: {}\r\n", "a".repeat(1 << 20));
    throw_tcp(connect(), &request("GET", "/", &header, b""));
    throw_tcp(
        connect(),
        &request("POST", WAIT_PATH, "", &vec![b' '; 2 << 20]),
    );
    let deep = unknown.http("POST", ENLIST_PATH, &[], &vec![b'['; 100_000]);
    assert_eq!(deep.status, 400);
    assert_serving(&site, &good);
}

#[test]
fn on_the_regions_port() {
    let (site, good, _) = stage();
    let outsider = Client::new(&site.scratch, &site.transit, mac(3));
    outsider.set_address("198.18.0.99/24");
    let connect = || {
        outsider
            .tcp(SocketAddrV4::new(REGION_IP, REGION_PORT))
            .unwrap()
    };

    let mut roots = rustls::RootCertStore::empty();
    let ca = site.ctl().ok("token ca");
    let ca = CertificateDer::from_pem_slice(ca.as_bytes()).unwrap();
    roots.add(ca).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(rackd_protocol::link::trust::crypto());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(roots);
    let config = Arc::new(config.with_no_client_auth());
    let tls = || rustls::ClientConnection::new(config.clone(), REGION_IP.into()).unwrap();

    let token = site.ctl().ok("token create --role viewer");
    let bearer = format!("Bearer {}", token.trim());
    let mut samples = api_samples(&format!("Authorization: {bearer}\r\n"));
    samples.push(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".to_vec());
    let mut hello = Vec::new();
    tls().write_tls(&mut hello).unwrap();
    let outside = [hello, samples[0].clone()];

    let _idle: Vec<_> = (0..8).map(|_| connect()).collect();
    let mut spoiler = Spoiler::new(7443);
    for _ in 0..200 {
        throw_tcp(connect(), &spoiler.spoil(&outside));
        let stream = rustls::StreamOwned::new(tls(), connect());
        throw(stream, &spoiler.spoil(&samples), |stream| {
            stream.conn.send_close_notify();
            stream.flush().ok();
            stream.sock.shutdown(Shutdown::Write).ok();
        });
    }
    let stream = rustls::StreamOwned::new(tls(), connect());
    let headers = [("Host", "region"), ("Authorization", &bearer)];
    http::exchange(stream, "GET", "/v1/status", &headers, b"").ok();
    assert_serving(&site, &good);
}

#[test]
fn on_the_local_sockets() {
    let (site, good, _) = stage();
    let (samples, mut spoiler) = (api_samples(""), Spoiler::new(0));
    for daemon in [&site.region, &site.rack] {
        for _ in 0..500 {
            let stream = UnixStream::connect(&daemon.ctl.socket).unwrap();
            stream.set_read_timeout(Some(TIMEOUT)).unwrap();
            let bytes = spoiler.spoil(&samples);
            throw(stream, &bytes, |s| drop(s.shutdown(Shutdown::Write)));
        }
    }
    let actions = ["declare", "accept", "set", "deploy", "reject", "delete"];
    let actions = actions.map(|action| ("POST", format!("/v1/actions/{action}")));
    let others = [
        ("POST", "/v1/site/apply"),
        ("POST", "/v1/tokens"),
        ("PUT", "/v1/images/a"),
        ("PUT", "/v1/secrets/a"),
    ];
    let routes = actions.iter().map(|(method, path)| (*method, &**path));
    for (method, path) in routes.chain(others) {
        for body in [&b""[..], b"null", b"{\"nodes\":7}", b"\xff", &[b'['; 9999]] {
            let answer = site.api(method, path, body);
            let code = &answer.json::<serde_json::Value>()["error"]["code"];
            assert_eq!((answer.status, code.as_str()), (400, Some("invalid")));
        }
    }
    assert_serving(&site, &good);
}
