//! The services that a rack offers beside booting.

use rackd_model::{DhcpMode, Directory, Name, Site, Subnet};
use rackd_net::{
    dns::{Decision, Zones, decide},
    interfaces::Transport,
};
use rackd_protocol::ntp::{self, Reading, Source};
use serde_json::json;
use std::{
    sync::LazyLock,
    time::{Duration, UNIX_EPOCH},
};

/// It has no forwarders.
static ZONES: LazyLock<Zones> = LazyLock::new(|| {
    let subnet = Subnet::new(Vec::new(), "198.18.0.0/22".parse().unwrap(), DhcpMode::Off);
    let records = json!({
        "*": ["198.18.0.1"], "a.b": ["198.18.0.2"], "ping": ["CNAME pong"], "pong": ["CNAME ping"],
        "long": [format!("TXT {}", "x".repeat(2000))],
    });
    let site = json!({
        "domain": "lab.example",
        "subnets": { "a": subnet },
        "services": { "dns": { "serve": true, "forwarders": [], "records": records } },
    });
    let site: Site = serde_json::from_value(site).unwrap();
    Zones::of_rack(&site, &Name::fixed("dc0"), &Default::default(), 1)
});

pub fn dns(query: &[u8]) -> bool {
    let (machines, client) = (Directory::default(), [198, 18, 0, 9].into());
    let ask = |packet: &[u8]| decide(&ZONES, &machines, packet, client, Transport::Udp);
    let Decision::Reply(reply) = ask(query) else {
        return false;
    };
    assert!(reply.len() <= 1232 && reply[..2] == query[..2]);
    assert!(matches!(ask(&reply), Decision::Ignore), "it could loop");
    // The count of answers.
    reply[6..8] != [0, 0]
}

pub fn sntp(packet: &[u8]) -> bool {
    let now = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    let reading = || Reading {
        now,
        set: now,
        source: Source::Region,
        error: Duration::ZERO,
    };
    ntp::sent_at(&[0; ntp::PACKET], packet);
    let Some(reply) = ntp::answer(packet, reading()) else {
        return false;
    };
    assert_eq!(ntp::sent_at(packet.try_into().unwrap(), &reply), Some(now));
    assert_eq!(ntp::answer(&reply, reading()), None, "it could loop");
    true
}
