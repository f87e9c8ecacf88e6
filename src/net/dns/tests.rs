//! Queries, and the answers that a rack gives from memory.

use super::*;
use crate::interfaces::Transport;
use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::{Name, RecordType},
};
use proptest::prelude::*;
use rackd_model::{DhcpMode, Directory, Site, Subnet};
use serde_json::json;

fn zones() -> Zones {
    let subnet = |cidr: &str| Subnet::new(Vec::new(), cidr.parse().unwrap(), DhcpMode::Off);
    let records = json!({
        "*": ["10.0.0.1"], "a.b": ["10.0.0.2"], "ping": ["CNAME pong"], "pong": ["CNAME ping"],
        "long": [format!("TXT {}", "x".repeat(2000))],
    });
    let site = json!({
        "domain": "lab.example",
        "subnets": { "a": subnet("10.0.0.0/15"), "b": subnet("10.2.4.0/22"), "c": subnet("10.2.9.64/26") },
        "services": { "dns": { "serve": true, "forwarders": [], "records": records } },
    });
    let site: Site = serde_json::from_value(site).unwrap();
    Zones::of_rack(&site, &"dc0".parse().unwrap(), &Default::default(), 1)
}

fn question(name: &str, kind: RecordType) -> Vec<u8> {
    let mut message = Message::query();
    message
        .queries
        .push(Query::query(Name::from_ascii(name).unwrap(), kind));
    message.to_vec().unwrap()
}

fn reply(packet: &[u8]) -> Option<Vec<u8>> {
    let (nodes, client) = (Directory::default(), [10, 0, 0, 9].into());
    match decide(&zones(), &nodes, packet, client, Transport::Udp) {
        Decision::Reply(reply) => Some(reply),
        _ => None,
    }
}

fn ask(name: &str, kind: RecordType) -> Message {
    Message::from_vec(&reply(&question(name, kind)).unwrap()).unwrap()
}

#[test]
fn a_wildcard_stops_at_names_that_exist() {
    for (name, code, answers) in [
        ("x.y", ResponseCode::NoError, 1),
        ("b", ResponseCode::NoError, 0),
        ("x.b", ResponseCode::NXDomain, 0),
        ("x.a.b", ResponseCode::NXDomain, 0),
        ("ping", ResponseCode::ServFail, 0),
    ] {
        let reply = ask(&format!("{name}.lab.example."), RecordType::A);
        assert_eq!(
            (reply.response_code, reply.answers.len()),
            (code, answers),
            "{name}"
        );
    }
    let dotted = ask("a\\.b.lab.example.", RecordType::A);
    assert_eq!(dotted.answers[0].data.to_string(), "10.0.0.1");
}

#[test]
fn reverse_zones_are_cut_at_whole_bytes() {
    for (name, zone) in [
        ("7.7.1.10", Some("1.10")),
        ("7.7.2.10", Some("7.2.10")),
        ("65.9.2.10", Some("9.2.10")),
        ("x.02.0.0.10", Some("0.10")),
        ("7.8.2.10", None),
        ("2.10", None),
        ("10", None),
    ] {
        let reply = ask(&format!("{name}.in-addr.arpa."), RecordType::PTR);
        let found = reply.authorities.first().map(|soa| soa.name.to_ascii());
        assert_eq!(
            found,
            zone.map(|it| format!("{it}.in-addr.arpa.")),
            "{name}"
        );
    }
}

proptest! {
    #![proptest_config(rackd_testing::seeded(1000))]

    #[test]
    fn a_damaged_query_gets_silence_or_a_sound_reply_that_gets_none(
        name in prop::sample::select(&["long.lab.example.", "x.lab.example.", "2.0.0.10.in-addr.arpa."][..]),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4),
        length in 0..200usize,
    ) {
        let mut packet = question(name, RecordType::ANY);
        for (place, byte) in damage {
            *place.get_mut(&mut packet) = byte;
        }
        packet.truncate(length);
        if let Some(bytes) = reply(&packet) {
            prop_assert!(bytes.len() <= 512 && bytes[..2] == packet[..2]);
            prop_assert!(Message::from_vec(&bytes).is_ok());
            prop_assert_eq!(reply(&bytes), None);
        }
    }
}
