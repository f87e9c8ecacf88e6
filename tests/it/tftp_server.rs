//! The TFTP server alone, on real sockets: what it sends, and how it says that
//! each transfer ended.

use crate::{
    harness::{
        Client, Scratch, TIMEOUT, mac,
        tftp::{self, Packet},
    },
    interfaces::interface,
};
use rackd_lab::Host;
use rackd_net::tftp::{Body, Ending, Opened, Ready, Request, Server, Transfer, open_beneath};
use std::{collections::BTreeMap, fs, net::Ipv4Addr, sync::mpsc};

const RACK: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

struct Rig {
    server: Server,
    rack: Host,
    client: Client,
    endings: mpsc::Receiver<(String, Transfer)>,
    scratch: Scratch,
}

fn content(length: usize) -> Vec<u8> {
    (0..length).map(|n| (n % 251) as u8).collect()
}

impl Rig {
    /// `NAME/LENGTH` is made in memory; any other name is a file.
    fn new() -> Self {
        let scratch = Scratch::new();
        let (switch, rack) = (
            scratch.switch("net").unwrap(),
            scratch.host("rack").unwrap(),
        );
        switch
            .plug(&rack, "admin", None, Some("198.18.0.1/24"))
            .unwrap();
        let client = Client::new(&scratch, &switch, mac(1));
        client.set_address("198.18.0.2/24");
        let ((report, endings), folder) = (mpsc::channel(), scratch.dir().to_owned());
        let server = Server::new(move |request: &Request| {
            let (path, report) = (request.path.clone(), report.clone());
            let body = match path.split_once('/') {
                Some((_, length)) => Body::Bytes(content(length.parse().unwrap()).into()),
                None => open_beneath(&folder, &path)
                    .map(|(file, length)| Body::File { file, length })?,
            };
            let withheld = path.starts_with("withheld");
            Ok(Opened {
                body,
                known: false,
                ready: Some(Box::pin(async move { !withheld }) as Ready),
                done: Box::new(move |transfer| drop(report.send((path, transfer)))),
            })
        });
        let rig = Self {
            server,
            rack,
            client,
            endings,
            scratch,
        };
        rig.follow();
        rig
    }

    fn follow(&self) {
        let (server, admin) = (&self.server, [interface(&self.rack, "admin")]);
        let errors = self.rack.enter(|| server.set_interfaces(&admin)).unwrap();
        assert!(errors.is_empty(), "{errors:?}");
    }

    fn ask(&self, path: &str, options: &[(&str, &str)]) -> tftp::Transfer {
        tftp::Transfer::start(self.client.udp(), RACK, &tftp::request(path, options))
    }

    /// The next `count` endings, by path.
    fn endings(&self, count: usize) -> BTreeMap<String, Ending> {
        let next = |_| self.endings.recv_timeout(TIMEOUT).unwrap();
        (0..count)
            .map(next)
            .map(|(path, it)| (path, it.ending))
            .collect()
    }
}

fn options(packet: Packet) -> Vec<String> {
    let Packet::Options(options) = packet else {
        panic!("{packet:?}")
    };
    options
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect()
}

#[test]
fn real_clients_fetch_the_same_bytes() {
    let rig = Rig::new();
    rig.scratch.write("loader", content(300_000));
    let copy = rig.scratch.write("copy", "");
    for (program, words) in [
        (
            "curl",
            &[
                "-sS",
                "--tftp-blksize",
                "1468",
                "-o",
                &copy,
                "tftp://198.18.0.1/loader",
            ][..],
        ),
        (
            "atftp",
            &[
                "--option",
                "windowsize 8",
                "-g",
                "-r",
                "//loader",
                "-l",
                &copy,
                "198.18.0.1",
            ],
        ),
        (
            "tftp",
            &["-m", "binary", "198.18.0.1", "-c", "get", "\\loader", &copy],
        ),
    ] {
        fs::remove_file(&copy).unwrap();
        rig.client.host.run(program, words).unwrap();
        assert!(fs::read(&copy).unwrap() == content(300_000), "{program}");
        assert_eq!(rig.endings(1)["loader"], Ending::Complete, "{program}");
    }
}

#[test]
fn only_the_options_asked_for_are_granted_and_within_limits() {
    let rig = Rig::new();
    let greedy = [
        ("blksize", "9000"),
        ("windowsize", "999"),
        ("timeout", "200"),
    ];
    let granted = |path, asked| options(rig.ask(path, asked).receive());
    assert_eq!(granted("a/7", &[("tsize", "0")]), ["tsize=7"]);
    for (mtu, block) in [(9000, "blksize=1468"), (1400, "blksize=1368")] {
        rig.rack.ip(&format!("link set admin mtu {mtu}")).unwrap();
        rig.follow();
        assert_eq!(granted("a/7", &greedy), [block, "windowsize=16"]);
    }
}

#[test]
fn whole_blocks_empty_files_and_wrapping_numbers_all_complete() {
    let rig = Rig::new();
    let tiny = [("blksize", "8"), ("windowsize", "16")];
    for (length, asked) in [
        (0, &[][..]),
        (1024, &[]),
        (8 * 65_535, &tiny),
        (8 * 65_700 + 3, &tiny),
    ] {
        let path = format!("a/{length}");
        assert!(rig.ask(&path, asked).finish().unwrap() == content(length));
        assert_eq!(rig.endings(1)[&path], Ending::Complete);
    }
}

#[test]
fn a_duplicate_ack_resends_nothing() {
    let rig = Rig::new();
    let mut transfer = rig.ask("a/20000", &[]);
    let mut received = 0;
    while let Packet::Data(block, data) = transfer.receive() {
        received += 1;
        (0..3).for_each(|_| transfer.acknowledge(block));
        if data.len() < 512 {
            break;
        }
    }
    // Forty blocks. A timeout on a busy machine may add a few, but not one each.
    assert!((40..60).contains(&received), "{received}");
}

#[test]
fn refusals_are_errors_with_the_right_code() {
    let rig = Rig::new();
    let code = |path| rig.ask(path, &[]).finish().unwrap_err().0;
    assert_eq!(
        ["revocations_sku.efi", "../a", "withheld/9"].map(code),
        [1, 2, 2]
    );
    assert!(matches!(rig.endings(1)["withheld/9"], Ending::Failed(_)));
    let write = tftp::Transfer::start(rig.client.udp(), RACK, b"\0\x02new\0octet\0");
    assert_eq!(write.finish().unwrap_err().0, 2);
    for request in [&b"\0\x01any\0NetAscii\0"[..], b"\0\x01any\0mail\0"] {
        let text = tftp::Transfer::start(rig.client.udp(), RACK, request);
        assert!(text.finish().unwrap_err().1.contains("only the mode octet"));
    }
}

#[test]
fn an_old_roms_request_is_served_after_garbage() {
    let rig = Rig::new();
    for garbage in [
        &b""[..],
        b"\0",
        b"\0\x01",
        b"\0\x01\xff",
        b"\0\x04\0\0",
        &[1; 1400],
    ] {
        rig.client.udp().send_to(garbage, (RACK, 69)).unwrap();
    }
    let transfer = tftp::Transfer::start(rig.client.udp(), RACK, b"\0\x01a/600\xff\0octet\0");
    assert_eq!(transfer.finish().unwrap(), content(600));
    assert_eq!(rig.server.fault(), None);
}

#[test]
fn each_address_answers_for_itself_and_only_on_its_own_link() {
    let rig = Rig::new();
    rig.rack.ip("address add 198.18.0.9/24 dev admin").unwrap();
    rig.follow();
    let second = Ipv4Addr::new(198, 18, 0, 9);
    let mut transfer = tftp::Transfer::start(rig.client.udp(), second, &tftp::request("a/1", &[]));
    transfer.receive();
    assert_eq!(transfer.peer.ip(), second);

    let transit = rig.scratch.switch("transit").unwrap();
    transit
        .plug(&rig.rack, "transit", None, Some("198.19.0.1/24"))
        .unwrap();
    let outsider = Client::new(&rig.scratch, &transit, mac(2));
    outsider.set_address("198.19.0.2/24");
    outsider
        .host
        .ip("route add default via 198.19.0.1")
        .unwrap();
    let socket = outsider.udp();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.connect((RACK, 69)).unwrap();
    socket.send(&tftp::request("a/1", &[])).unwrap();
    let refused = socket.recv(&mut [0; 9]).unwrap_err();
    assert_eq!(refused.kind(), std::io::ErrorKind::ConnectionRefused);
}

#[test]
fn probes_stalls_and_silence_are_told_apart() {
    let rig = Rig::new();
    let begin = |path| {
        let mut transfer = rig.ask(path, &[("tsize", "0")]);
        transfer.receive();
        transfer
    };
    let take = |path, blocks| {
        let mut transfer = begin(path);
        for block in 0..=blocks {
            transfer.acknowledge(block);
            transfer.receive();
        }
        transfer
    };
    begin("probe/100").abort();
    take("cancel/9000", 2).abort();
    let _open = [
        begin("mute/100"),
        take("small/100", 0),
        take("midway/9000", 3),
        take("last/10000", 19),
    ];
    let endings = rig.endings(6);
    for (path, ending) in [
        ("probe/100", Ending::SizeProbe),
        ("cancel/9000", Ending::Cancelled),
        ("mute/100", Ending::Unanswered),
        ("small/100", Ending::Stalled { first_block: true }),
        ("midway/9000", Ending::Stalled { first_block: false }),
        ("last/10000", Ending::Stalled { first_block: false }),
    ] {
        assert_eq!(endings[path], ending, "{path}");
    }
}

#[test]
fn a_firewall_that_drops_large_packets_shows_as_a_stall_on_the_first_block() {
    let rig = Rig::new();
    let rules = "add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c ip length > 1000 drop";
    let (host, copy) = (&rig.client.host, rig.scratch.write("copy", ""));
    host.run("nft", &[rules]).unwrap();
    let mut curl = host.command("curl").unwrap();
    curl.args([
        "--tftp-blksize",
        "1468",
        "-o",
        &copy,
        "tftp://198.18.0.1/curl/90000",
    ]);
    let mut atftp = host.command("atftp").unwrap();
    atftp.args(["--option", "blksize 1468", "--option", "windowsize 4"]);
    atftp.args(["-g", "-r", "atftp/90000", "-l", &copy, "198.18.0.1"]);
    let _running = [
        host.spawn("curl", &mut curl),
        host.spawn("atftp", &mut atftp),
    ]
    .map(Result::unwrap);
    for _ in 0..2 {
        let (path, transfer) = rig.endings.recv_timeout(TIMEOUT).unwrap();
        assert_eq!(
            transfer.to_string(),
            "stalled on the first block of 1468 bytes",
            "{path}"
        );
    }
    assert!(rig.ask("small/9000", &[]).finish().is_ok());
}

#[test]
fn size_probes_make_way_in_a_crowd() {
    const MACHINES: usize = 1200;
    let rig = Rig::new();
    let mut ports = Vec::new();
    for number in 0..MACHINES {
        let length = [100, 3000][number % 2];
        let mut probe = rig.ask(&format!("probe-{number}/{length}"), &[("tsize", "0")]);
        options(probe.receive());
        // No port is used twice.
        ports.push(probe.socket.try_clone().unwrap());
        probe.abort();
        let transfer = rig.ask(&format!("whole-{number}/{length}"), &[]);
        ports.push(transfer.socket.try_clone().unwrap());
        assert_eq!(transfer.finish().unwrap(), content(length));
    }
    for (path, ending) in rig.endings(2 * MACHINES) {
        let probe = path.starts_with("probe");
        assert_eq!(
            ending,
            [Ending::Complete, Ending::SizeProbe][usize::from(probe)].clone(),
            "{path}"
        );
    }
}
