//! The right file for each firmware, as a server and as a proxy.

use super::*;

const SCRIPT: &str = "http://198.18.0.1:8080/rackd/script/52-54-00-00-00-01";

fn http_boot(arch: u16) -> Packet {
    discover(1)
        .with(60, "HTTPClient:Arch")
        .with(93, arch.to_be_bytes())
}

impl Rack {
    #[track_caller]
    fn boots_nothing(&mut self, packet: Packet, why: NoBoot) {
        let offer = self.send(packet);
        assert_eq!((offer.file(), offer.option(67)), (String::new(), None));
        let Outcome::Offered { boot, .. } = offer.report.outcome else {
            panic!("{}", offer.report)
        };
        assert_eq!(boot, BootFile::Unavailable(why));
    }
}

#[test]
fn each_architecture_gets_its_loader() {
    let mut rack = Rack::new();
    for (packet, file) in [
        (discover(1).pxe(0), "rackd/undionly.kpxe"),
        (discover(1).pxe(7), "rackd/snponly.efi"),
        (discover(1).pxe(9), "rackd/snponly.efi"),
        (discover(1).pxe(11), "rackd/snponly-arm64.efi"),
        (
            discover(1).with(60, "PXEClient").with(93, [0, 6, 0, 7]),
            "rackd/snponly.efi",
        ),
        (
            discover(1).with(60, "PXEClient:Arch:00007:UNDI:003016"),
            "rackd/snponly.efi",
        ),
        (http_boot(16), "http://198.18.0.1:8080/rackd/snponly.efi"),
        (
            http_boot(19),
            "http://198.18.0.1:8080/rackd/snponly-arm64.efi",
        ),
        (discover(1).with(60, "udhcp 1.35"), ""),
    ] {
        assert_eq!(rack.send(packet).file(), file);
    }
    rack.boots_nothing(discover(1).pxe(6), NoBoot::Architecture(6));
    rack.set_loaders(&[Loader::IpxeBios]);
    rack.boots_nothing(discover(1).pxe(7), NoBoot::Missing(Loader::IpxeAmd64));
}

#[test]
fn secure_boot_starts_uefi_from_shim() {
    let mut rack = Rack::new();
    rack.admin().secure_boot = true;
    rack.declare_with(2, |node| node.spec.secure_boot = Some(false));
    for (packet, file) in [
        (discover(1).pxe(7), "/shimx64.efi"),
        (discover(1).pxe(11), "/shimaa64.efi"),
        (discover(1).pxe(0), "/undionly.kpxe"),
        (discover(2).pxe(7), "/snponly.efi"),
        (http_boot(16), ":8080/rackd/shimx64.efi"),
        (http_boot(19), ":8080/rackd/shimaa64.efi"),
    ] {
        assert!(rack.send(packet).file().ends_with(file), "{file}");
    }
    // Debian 12's GRUB has no HTTP.
    rack.set_loaders(&[Loader::ShimAmd64, Loader::GrubAmd64, Loader::IpxeAmd64]);
    assert!(rack.send(http_boot(16)).file().ends_with("/snponly.efi"));
    rack.set_loaders(&[Loader::ShimAmd64, Loader::IpxeAmd64]);
    rack.boots_nothing(discover(1).pxe(7), NoBoot::Missing(Loader::GrubAmd64));
}

#[test]
fn a_node_that_stays_on_its_disk_is_named_a_missing_file_in_place_of_shim() {
    for mut rack in [Rack::new(), proxy()] {
        rack.admin().secure_boot = true;
        rack.declare_with(1, |node| node.state = State::Deployed);
        for (packet, file) in [
            (discover(1).pxe(7), "rackd/boot-from-disk"),
            (discover(1).pxe(11), "rackd/boot-from-disk"),
            (http_boot(16), "http://198.18.0.1:8080/rackd/boot-from-disk"),
            (discover(1).pxe(0), "rackd/undionly.kpxe"),
        ] {
            assert_eq!(rack.send(packet).file(), file);
        }
        // Without iPXE, arm64 takes shim whatever the site says.
        rack.admin().secure_boot = false;
        rack.set_loaders(&[Loader::ShimArm64, Loader::GrubArm64]);
        assert_eq!(
            rack.send(discover(1).pxe(11)).file(),
            "rackd/boot-from-disk"
        );
    }
}

#[test]
fn arm64_falls_back_to_shim_and_then_to_grub() {
    let mut rack = Rack::new();
    rack.set_loaders(&[Loader::ShimArm64, Loader::GrubArm64]);
    assert_eq!(rack.send(discover(1).pxe(11)).file(), "rackd/shimaa64.efi");
    rack.boots_nothing(http_boot(19), NoBoot::Missing(Loader::IpxeArm64));
    rack.set_loaders(&[Loader::GrubArm64]);
    assert_eq!(rack.send(discover(1).pxe(11)).file(), "rackd/grubaa64.efi");
}

#[test]
fn ipxe_gets_its_script_unless_it_lacks_a_feature() {
    let mut rack = Rack::new();
    let mut file = |arch, class: &[u8], features: &[u8]| {
        rack.send(discover(1).pxe(arch).with(77, class).with(175, features))
            .file()
    };
    assert_eq!(
        file(0, b"iPXE", &[19, 1, 1, 24, 1, 1]),
        format!("{SCRIPT}/bios.ipxe")
    );
    assert_eq!(
        file(7, b"\x04iPXE", &[36, 1, 1, 19, 1, 1]),
        format!("{SCRIPT}/uefi-amd64.ipxe")
    );
    assert_eq!(file(0, b"iPXE", &[24, 1, 1]), "rackd/undionly.kpxe");
    assert_eq!(file(7, b"iPXE", &[19, 1, 1, 24, 1, 1]), "rackd/snponly.efi");
    for class in [&b"iPXE"[..], b"\x02ab\x04iPXE"] {
        let offer = rack.send(discover(1).pxe(0).with(77, class));
        assert!(offer.file().starts_with(SCRIPT));
        // It is told not to wait for a proxy.
        assert_eq!(offer.option(175), Some(vec![176, 1, 1]));
    }
}

#[test]
fn a_server_names_its_class_only_to_http_boot() {
    let mut rack = Rack::new();
    let offer = rack.send(discover(1).pxe(0));
    assert_eq!((offer.option(60), offer.option(43)), (None, None));
    assert_eq!(rack.send(http_boot(16)).option(60).unwrap(), b"HTTPClient");
}

#[test]
fn a_uuid_is_echoed_and_identifies_nothing() {
    let mut rack = Rack::new();
    let [one, two] = [1, 2].map(|n| rack.send(discover(n).pxe(7).with(97, [0; 17])));
    assert_eq!(one.option(97), Some(vec![0; 17]));
    assert_ne!(one.address(2), two.address(2));
}

#[test]
fn an_old_rom_finds_what_it_reads() {
    let offer = Rack::new().send(discover(1).pxe(0));
    let bytes = &offer.sent().bytes;
    assert_eq!(bytes[20..24], RACK.octets());
    assert!(bytes[108..].starts_with(b"rackd/undionly.kpxe\0"));
    assert_eq!(offer.option(67).unwrap(), b"rackd/undionly.kpxe\0");
    assert_eq!(offer.option(52), None);
}

fn proxy() -> Rack {
    let mut rack = Rack::new();
    (rack.admin().dhcp, rack.admin().unknown) = (DhcpMode::Proxy, Unknown::Ignore);
    rack.declare(1, None);
    rack
}

#[test]
fn a_proxy_offers_a_file_and_no_address_and_only_to_firmware() {
    let mut rack = proxy();
    let bios = rack.send(discover(1).pxe(0));
    assert_eq!(bios.message().header.yiaddr, None);
    assert_eq!(bios.sent().to, Destination::Broadcast);
    assert_eq!((bios.option(51), bios.option(1)), (None, None));
    assert_eq!(bios.option(60).unwrap(), b"PXEClient");
    assert_eq!(bios.option(43).unwrap(), [6, 1, 8, 255]);
    let uefi = rack.send(discover(1).pxe(7));
    assert_eq!(uefi.option(60).unwrap(), b"PXEClient");
    assert_eq!(uefi.option(43), None);
    assert_eq!(rack.send(http_boot(16)).option(60).unwrap(), b"HTTPClient");
    assert_eq!(
        rack.send(discover(1).pxe(0).with(77, "iPXE")).option(175),
        None
    );
    rack.ignores(discover(1), Outcome::ProxyIgnored);
    rack.ignores(discover(2).pxe(0), Outcome::IgnoredUnknown);
    rack.ignores(
        discover(1).pxe(6),
        Outcome::ProxyNoBoot(NoBoot::Architecture(6)),
    );
    assert_eq!(rack.journal, []);
}

#[test]
fn a_proxy_answers_on_port_4011_also_from_behind_a_relay() {
    let mut rack = proxy();
    rack.add_far_subnet().dhcp = DhcpMode::Proxy;
    let offer = rack.send(discover(1).pxe(7).through(far(1)));
    assert_eq!(offer.sent().to, routed(far(1), 67));
    assert_eq!(offer.message().header.flags, 0x8000);
    for (address, port) in [(ip(77), 68), (far(77), 4011)] {
        let mut request = renew(1, address).pxe(7);
        request.from.set_port(port);
        request.to.set_port(4011);
        let ack = rack.send(request);
        assert_eq!(ack.sent().from.port(), 4011);
        assert_eq!(ack.sent().to, routed(address, port));
        assert_eq!(ack.option(53), Some(vec![5]));
        assert_eq!(ack.file(), "rackd/snponly.efi");
        assert_eq!(rack.leases.observed_holder(address), Some(mac(1)));
    }
}

#[test]
fn a_proxy_follows_the_address_that_a_node_asks_for() {
    let mut rack = proxy();
    let seen = rack.silence(discover(1).pxe(7).selecting(ip(77), ip(2)));
    assert_eq!(
        seen,
        Outcome::ProxyObserved {
            ip: ip(77),
            server: Some(ip(2))
        }
    );
    rack.silence(discover(1).selecting(ip(78), ip(2)));
    let holders = |rack: &Rack| [77, 78].map(|host| rack.leases.observed_holder(ip(host)));
    assert_eq!(holders(&rack), [None, Some(mac(1))]);
    rack.silence(discover(2).selecting(ip(78), ip(2)));
    assert_eq!(holders(&rack), [None, None]);
}
