//! The bytes: odd requests, and what replies hold.

use super::*;
use proptest::{collection::vec, prelude::*};

#[test]
fn a_reply_has_the_subnets_settings() {
    let mut rack = Rack::new();
    rack.view.site.domain = Some("lab.example".into());
    rack.declare(1, None);
    rack.declare_with(2, |node| node.state = State::New);
    let subnet = rack.admin();
    (subnet.gateway, subnet.mtu) = (Some(ip(2)), Some(9000));
    (subnet.dns, subnet.ntp) = (vec![ip(3), ip(4)], vec![ip(5)]);
    let offer = rack.send(discover(1));
    for (code, value) in [
        (1, &[255, 255, 0, 0][..]),
        (3, &[198, 18, 0, 2]),
        (6, &[198, 18, 0, 3, 198, 18, 0, 4]),
        (12, b"n1"),
        (15, b"lab.example"),
        (26, &9000_u16.to_be_bytes()),
        (42, &[198, 18, 0, 5]),
        (51, &3600_u32.to_be_bytes()),
        (58, &1800_u32.to_be_bytes()),
        (59, &3150_u32.to_be_bytes()),
    ] {
        assert_eq!(offer.option(code).as_deref(), Some(value), "{code}");
    }
    assert_eq!(offer.sent().bytes[..8], [2, 1, 6, 0, 9, 8, 7, 6]);
    assert_eq!(rack.send(discover(2)).option(12), None);
}

#[test]
fn classless_routes_repeat_the_gateway_if_there_is_one() {
    let mut rack = Rack::new();
    let plain = rack.send(discover(1));
    assert_eq!(
        (plain.option(3), plain.option(121), plain.sent().bytes.len()),
        (None, None, 300)
    );
    let to = "198.19.4.0/22".parse().unwrap();
    rack.admin().routes = vec![Route { to, via: ip(9) }];
    let route = [22, 198, 19, 4, 198, 18, 0, 9];
    assert_eq!(
        rack.send(discover(1).with(55, [121])).option(121).unwrap(),
        route
    );
    rack.admin().gateway = Some(ip(2));
    let both = [&route[..], &[0, 198, 18, 0, 2]].concat();
    assert_eq!(
        rack.send(discover(1).with(55, [121])).option(121).unwrap(),
        both
    );
    assert_eq!(rack.send(discover(1).with(55, [3])).option(121), None);
}

#[test]
fn a_reply_fits_the_size_that_the_client_states() {
    let mut rack = Rack::new();
    let route = |n| Route {
        to: far(n).into(),
        via: ip(9),
    };
    rack.admin().routes = (0..40).map(route).collect();
    let small = rack.send(discover(1).pxe(0).with(57, [0, 10]));
    assert!(small.sent().bytes.len() <= 548);
    assert_eq!(small.option(121), None);
    assert_eq!(&small.report.left_out[..], &[121][..]);
    let large = rack.send(discover(1).with(57, 1500_u16.to_be_bytes()));
    assert_eq!(large.option(121).unwrap().len(), 360);
    assert!(large.report.left_out.is_empty());
}

#[test]
fn options_are_read_from_overloaded_fields_and_joined_when_split() {
    let packet = discover(1).with(60, "PXE").with(52, [3]);
    let packet = packet
        .at(108, b"\x3c\x06Client\xff")
        .at(44, [93, 2, 0, 7, 255]);
    assert_eq!(Rack::new().send(packet).file(), "rackd/snponly.efi");
}

#[test]
fn an_option_of_the_wrong_length_hides_no_other() {
    let packet = discover(1).with(50, [1]).with(81, []).with(57, [1]).pxe(7);
    assert_eq!(Rack::new().send(packet).file(), "rackd/snponly.efi");
}

#[test]
fn malformed_packets_say_what_is_wrong() {
    let good = discover(1).with(12, "host");
    for (bytes, why) in [
        (good.bytes()[..239].to_vec(), Malformed::Short),
        (good.bytes()[..247].to_vec(), Malformed::Truncated(12)),
        (good.bytes()[..240].to_vec(), Malformed::Bootp),
        (discover(1).at(2, [17]).bytes(), Malformed::HardwareLength),
        (discover(1).at(2, [255]).bytes(), Malformed::HardwareLength),
        (discover(1).at(0, [2]).bytes(), Malformed::NotRequest),
        (discover(1).at(28, [0xff; 6]).bytes(), Malformed::Anonymous),
        (discover(1).at(1, [32, 0]).bytes(), Malformed::Anonymous),
        (Packet::new(2, 1).bytes(), Malformed::NotRequest),
        (Packet::new(3, 1).bytes(), Malformed::NoAddress),
    ] {
        let decision = Rack::new().receive(&bytes, good.from, good.to);
        assert_eq!(decision.report.outcome, Outcome::Malformed(why));
        assert_eq!(decision.reply, None);
    }
}

#[test]
fn only_its_own_probe_is_ignored() {
    let (mut rack, any) = (Rack::new(), discover(1));
    let probe = |rack| super::super::probe::discover(mac(1), 5, &Name::fixed(rack));
    let own = rack.receive(&probe("dc0"), any.from, any.to);
    assert_eq!(
        (own.report.outcome, own.report.client, own.reply),
        (Outcome::OwnProbe, None, None)
    );
    assert_eq!(
        rack.receive(&probe("dc1"), any.from, any.to).address(2),
        ip(100)
    );
}

fn option() -> impl Strategy<Value = (u8, Vec<u8>)> {
    let code = prop::sample::select(&[0, 50, 52, 54, 55, 57, 60, 61, 77, 82, 93, 97, 175][..]);
    let value = prop_oneof![
        vec(0..8_u8, 0..8),
        vec(any::<u8>(), 0..256),
        (99..112_u16).prop_map(|host| ip(host).octets().into()),
        Just(b"PXEClient:Arch:0".into()),
    ];
    (code, value)
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn any_bytes_end_in_an_outcome_and_any_reply_is_sound(
        kind in 0..9_u8,
        options in vec(option(), 0..8),
        damage in vec((0..300_usize, any::<u8>()), 0..4),
        cut in prop_oneof![3 => Just(usize::MAX), 1 => 0..400_usize],
        (relayed, proxy_port) in any::<(bool, bool)>(),
    ) {
        let mut rack = Rack::new();
        rack.add_far_subnet().dhcp = DhcpMode::Proxy;
        let mut packet = Packet::new(kind, 1);
        packet.options.extend(options);
        if relayed {
            packet = packet.through(far(1));
        }
        packet.to.set_port(if proxy_port { 4011 } else { 67 });
        let mut bytes = packet.bytes();
        for (at, byte) in damage {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        bytes.truncate(cut);
        let decision = rack.receive(&bytes, packet.from, packet.to);
        prop_assert!(!decision.report.to_string().contains(char::is_control));
        if let Some(reply) = &decision.reply {
            prop_assert!((300..=1472).contains(&reply.bytes.len()));
            prop_assert!(decision.message().header.is_reply);
        }
    }
}
