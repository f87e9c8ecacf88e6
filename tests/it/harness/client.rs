//! A scripted machine: it says what firmware, iPXE and the agent would say, in
//! milliseconds. Each step of [`Client::boot`] can be taken alone.

use super::{
    ADMIN_IP, TIMEOUT,
    agent::{Agent, RunningTpm},
    dhcp::{self, Message, Port},
    http::{self, Response},
    tftp::{self, Transfer},
};
use rackd_lab::{Cable, Daemon, Host, Sandbox, Switch};
use rackd_model::{Arch, Cpu, Disk, Firmware, Inventory, Mac, Nic, System};
use rackd_protocol::link::{
    agent::{ENLIST_PATH, Enlistment, ORDERS_PATH, Orders, WAIT_PATH, Wait},
    agent_tls::Endpoint,
};
use std::{
    net::{SocketAddrV4, TcpStream, UdpSocket},
    os::unix::net::UnixStream,
    time::Duration,
};

/// How long a client waits before it asks again.
const RETRY: Duration = Duration::from_secs(1);

/// A kind of network firmware, with its number in option 93.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pxe {
    Bios = 0,
    Uefi = 7,
    Arm64 = 11,
    UefiHttp = 16,
}

impl Pxe {
    pub fn firmware_discover(self, mac: Mac) -> Message {
        let class = match self {
            Self::UefiHttp => "HTTPClient",
            _ => "PXEClient",
        };
        let arch = self as u16;
        Message::new(dhcp::DISCOVER, mac)
            .with(57, 1472_u16.to_be_bytes())
            .with(60, format!("{class}:Arch:{arch:05}:UNDI:003001"))
            .with(93, arch.to_be_bytes())
            .with(94, [1, 3, 1])
            .with(97, [0; 17])
    }

    /// That of an iPXE with HTTP and its platform's image format.
    pub fn ipxe_discover(self, mac: Mac) -> Message {
        let (pxe, format) = match self {
            Self::Bios => (self, 24),
            Self::UefiHttp => (Self::Uefi, 36),
            _ => (self, 36),
        };
        let discover = pxe.firmware_discover(mac).with(77, "iPXE");
        discover.with(175, [19, 1, 1, format, 1, 1])
    }
}

pub struct Client {
    pub mac: Mac,
    /// Its one interface is `eth0`.
    pub host: Host,
    pub cable: Cable,
    /// Where the agent's requests go, and those for a path alone.
    pub rack: SocketAddrV4,
    pub agent: parking_lot::Mutex<Agent>,
    pub tpm: Option<RunningTpm>,
}

/// What iPXE was told to start.
#[derive(Clone, Debug, Default)]
pub struct Booted {
    pub script: String,
    /// Empty, like the rest, where the script names no kernel.
    pub kernel_url: String,
    pub initrd_urls: Vec<String>,
    pub cmdline: String,
    /// Both are filled in by [`Client::boot`].
    pub kernel: Vec<u8>,
    pub initrds: Vec<Vec<u8>>,
}

impl Booted {
    pub fn parse(script: String) -> Self {
        let mut booted = Self::default();
        for line in script.lines() {
            let mut words = line.split(' ').take_while(|w| !matches!(*w, "||" | "&&"));
            match (words.next(), words.find(|w| w.starts_with("http://"))) {
                (Some("kernel"), Some(url)) => {
                    booted.kernel_url = url.to_owned();
                    booted.cmdline = words.collect::<Vec<_>>().join(" ");
                }
                (Some("initrd"), Some(url)) => booted.initrd_urls.push(url.to_owned()),
                _ => {}
            }
        }
        Self { script, ..booted }
    }

    /// What follows `prefix` in a kernel argument, as for `ds=nocloud-net;s=`.
    #[track_caller]
    pub fn argument(&self, prefix: &str) -> &str {
        let mut words = self.cmdline.split(' ');
        match words.find_map(|word| word.strip_prefix(prefix)) {
            Some(value) => value,
            None => panic!("no {prefix} in:\n{}", self.script),
        }
    }
}

/// Those of machines, not the rack's own probes.
fn dhcp_packets(rack: &Daemon) -> f64 {
    let stream = UnixStream::connect(&rack.ctl.socket).unwrap();
    let page = http::exchange(stream, "GET", "/metrics", &[("Host", "localhost")], b"");
    (page.ok().text().lines())
        .filter(|line| line.starts_with("rackd_dhcp_packets_total") && !line.contains("own_probe"))
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap())
        .sum()
}

impl Client {
    /// Several clients of one sandbox may share a MAC.
    pub fn new(sandbox: &Sandbox, switch: &Switch, mac: Mac) -> Self {
        let name = format!("client-{:08x}", rand::random::<u32>());
        let host = sandbox.host(&name).unwrap();
        Self {
            cable: switch.plug(&host, "eth0", Some(mac), None).unwrap(),
            rack: SocketAddrV4::new(ADMIN_IP, 80),
            agent: Default::default(),
            tpm: None,
            mac,
            host,
        }
    }

    /// An operating system's discover.
    pub fn discover(&self) -> Message {
        Message::new(dhcp::DISCOVER, self.mac)
    }

    pub fn firmware_discover(&self, pxe: Pxe) -> Message {
        pxe.firmware_discover(self.mac)
    }

    pub fn ipxe_discover(&self, pxe: Pxe) -> Message {
        pxe.ipxe_discover(self.mac)
    }

    pub fn dhcp_port(&self) -> Port {
        Port::open(&self.host, "eth0")
    }

    /// Broadcasts a message until it is answered.
    #[track_caller]
    pub fn ask(&self, message: &Message) -> Message {
        let port = self.dhcp_port();
        super::wait_for("an answer by DHCP", || {
            port.broadcast(&message.encode());
            port.receive(message.xid, RETRY)
        })
    }

    /// Broadcasts a message once, and returns the port that replies arrive at.
    pub fn send(&self, message: &Message) -> Port {
        let port = self.dhcp_port();
        port.broadcast(&message.encode());
        port
    }

    /// Broadcasts a message once, and returns the replies. A rack counts a packet
    /// after it has sent its reply, so none is missed and silence is certain.
    #[track_caller]
    pub fn replies(&self, rack: &Daemon, message: &Message) -> Vec<Message> {
        let before = dhcp_packets(rack);
        let port = self.send(message);
        super::wait_until("the rack to count the packet", || {
            dhcp_packets(rack) > before
        });
        port.received(message.xid)
    }

    /// Takes a lease and its address, and returns the ACK.
    #[track_caller]
    pub fn lease_with(&self, discover: &Message) -> Message {
        self.host.ip("-4 address flush dev eth0").unwrap();
        let request = discover.accepting(&self.ask(discover));
        // A late second offer is no answer to the request.
        let ack = super::wait_for("an ACK", || {
            Some(self.ask(&request)).filter(|reply| reply.kind() != dhcp::OFFER)
        });
        assert_eq!(ack.kind(), dhcp::ACK, "{ack:?}");
        let prefix = ack.address(1).unwrap().to_bits().count_ones();
        self.set_address(&format!("{}/{prefix}", ack.yiaddr));
        if let Some(router) = ack.address(3) {
            let route = format!("route add default via {router}");
            self.host.ip(&route).unwrap();
        }
        ack
    }

    #[track_caller]
    pub fn lease(&self) -> Message {
        self.lease_with(&self.discover())
    }

    /// Replaces its address with one like `198.19.0.50/24`.
    pub fn set_address(&self, address: &str) {
        self.host.ip("-4 address flush dev eth0").unwrap();
        let add = format!("address add {address} dev eth0");
        self.host.ip(&add).unwrap();
    }

    pub fn udp(&self) -> UdpSocket {
        let bind = || UdpSocket::bind("0.0.0.0:0");
        self.host.enter(bind).unwrap().unwrap()
    }

    pub fn tcp(&self, server: SocketAddrV4) -> std::io::Result<TcpStream> {
        let connect = || TcpStream::connect_timeout(&server.into(), TIMEOUT);
        let stream = self.host.enter(connect).unwrap()?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        Ok(stream)
    }

    /// Sends a read request; `finish` gives the file.
    pub fn tftp(&self, path: &str, options: &[(&str, &str)]) -> Transfer {
        Transfer::start(self.udp(), *self.rack.ip(), &tftp::request(path, options))
    }

    /// `url` may be a path alone. What the agent would send within TLS, it does too.
    pub fn http(&self, method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Response {
        let (rack, path) = match Endpoint::split(url) {
            Some((rack, path)) => ((rack.address, Some(rack.key)), path),
            None if url.starts_with("/rackd/agent/") && url != WAIT_PATH => {
                ((self.rack, None), url)
            }
            None => return self.plain_http(method, url, headers, body),
        };
        self.with_proof(|| self.as_agent(method, rack, path, headers, body))
    }

    pub fn plain_http(
        &self,
        method: &str,
        url: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Response {
        let (server, path) = match url.starts_with('/') {
            true => (self.rack, url),
            false => http::split_url(url),
        };
        let host = server.to_string();
        let headers = [&[("Host", host.as_str())], headers].concat();
        http::exchange(self.tcp(server).unwrap(), method, path, &headers, body)
    }

    pub fn get(&self, url: &str) -> Response {
        self.http("GET", url, &[], b"")
    }

    pub fn post(&self, url: &str, body: &impl serde::Serialize) -> Response {
        self.http("POST", url, &[], &serde_json::to_vec(body).unwrap())
    }

    /// The firmware's part: a lease, a look at the loader's size, then the loader.
    #[track_caller]
    pub fn fetch_loader(&self, pxe: Pxe) -> Vec<u8> {
        let ack = self.lease_with(&self.firmware_discover(pxe));
        let file = ack.boot_file().expect("the lease names no loader");
        if pxe == Pxe::UefiHttp {
            self.http("HEAD", &file, &[], b"").ok();
            return self.get(&file).ok().body;
        }
        let ask = |option| Transfer::start(self.udp(), ack.siaddr, &tftp::request(&file, option));
        let mut probe = ask(&[("tsize", "0")]);
        probe.receive();
        probe.abort();
        ask(&[("blksize", "1468")]).finish().unwrap()
    }

    /// iPXE's first part: a lease, then the script.
    #[track_caller]
    pub fn fetch_script(&self, pxe: Pxe) -> Booted {
        let ack = self.lease_with(&self.ipxe_discover(pxe));
        let url = ack.boot_file().expect("the lease names no script");
        Booted::parse(self.get(&url).ok().text())
    }

    /// From power-on until a kernel would start.
    #[track_caller]
    pub fn boot(&self, pxe: Pxe) -> Booted {
        self.fetch_loader(pxe);
        let booted = self.fetch_script(pxe);
        let script = &booted.script;
        assert!(!booted.kernel_url.is_empty(), "no kernel in:\n{script}");
        let fetch = |url: &String| self.get(url).ok().body;
        Booted {
            kernel: fetch(&booted.kernel_url),
            initrds: booted.initrd_urls.iter().map(fetch).collect(),
            ..booted
        }
    }

    /// The same for a node with secrets, where the agent may first look for a TPM.
    #[track_caller]
    pub fn boot_past_agent(&self, pxe: Pxe) -> Booted {
        if self.fetch_script(pxe).cmdline.contains("rackd.url=") {
            self.enlist();
        }
        // The rack may also be asking its BMC.
        super::wait_until("a kernel", || !self.fetch_script(pxe).kernel_url.is_empty());
        self.boot(pxe)
    }

    /// Reports [`inventory`] as the agent would. It needs an address first.
    #[track_caller]
    pub fn enlist(&self) -> Orders {
        self.enlist_as(inventory(self.mac)).ok().json()
    }

    pub fn enlist_as(&self, inventory: Inventory) -> Response {
        let mac = self.mac;
        let can = rackd_protocol::link::agent::Ability::ALL.to_vec();
        self.post(
            ENLIST_PATH,
            &Enlistment {
                mac,
                inventory,
                can,
            },
        )
    }

    /// Returns once the orders differ from `last`, or the rack stops holding the poll.
    #[track_caller]
    pub fn poll(&self, last: &Orders) -> Orders {
        let wait = Wait {
            mac: self.mac,
            last: last.digest(),
        };
        match self.post(WAIT_PATH, &wait).ok().json() {
            true => self.post(ORDERS_PATH, &self.mac).ok().json(),
            false => last.clone(),
        }
    }
}

/// A small server with one NIC and one blank disk.
pub fn inventory(mac: Mac) -> Inventory {
    Inventory {
        arch: Arch::Amd64,
        firmware: Firmware::Uefi,
        secure_boot: false,
        tpm: Some(rackd_model::Tpm { key: None }),
        cpu: Cpu {
            model: "Scripted".to_owned(),
            sockets: 1,
            cores: 4,
            threads: 8,
        },
        memory_bytes: 16 << 30,
        disks: vec![Disk {
            path: "/dev/sda".to_owned(),
            serial: Some(format!("DISK-{}", mac.dashed())),
            size_bytes: 500 << 30,
            blank: true,
            ..Disk::default()
        }],
        nics: vec![Nic {
            mac,
            name: "eth0".to_owned(),
            driver: None,
            link: true,
            negotiating: false,
            speed_mbps: Some(10_000),
            pci: None,
            usb: false,
            modules: Vec::new(),
            firmware: None,
            lldp: None,
        }],
        system: System {
            serial: Some(format!("BOARD-{}", mac.dashed())),
            ..System::default()
        },
        sbat_level: Default::default(),
        memory_modules: Vec::new(),
        pci: Vec::new(),
        bios: None,
        bmc: None,
    }
}
