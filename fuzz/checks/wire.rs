//! What machines send, and the short texts that name things.

use axum::http::{HeaderMap, HeaderValue, header};
use rackd_agent::settings::Settings;
use rackd_boot::{cloud_init, os_log};
use rackd_http::{Content, respond};
use rackd_model::*;
use rackd_net::{
    interfaces::Selector,
    tftp::{mend, tidy},
};
use rackd_protocol::link::{
    agent::{Enlistment, Finish, Progress, Wait},
    trust::JoinToken,
};
use rackd_rack::{RegionUrl, TerminalFilter};
use std::{
    fmt::{Debug, Display},
    net::Ipv4Addr,
    str::FromStr,
};

/// A read request, and the name in it.
pub fn tftp(request: &[u8]) -> bool {
    // The tap hears what it has mended, so anything else would loop.
    assert_eq!(mend(request).and_then(|mended| mend(&mended)), None);
    let name = request.split(|byte| *byte == 0).nth(1).unwrap_or_default();
    let Some(path) = tidy(&String::from_utf8_lossy(name.get(1..).unwrap_or_default())) else {
        return false;
    };
    assert!(!path.starts_with('/') && path.split('/').all(|part| part != ".."));
    if let Some(known) = BootPath::parse(&path) {
        assert_eq!(BootPath::parse(&known.to_string()), Some(known));
    }
    true
}

pub fn http_range(value: &[u8]) -> bool {
    const SIZE: u64 = 1000;
    let Ok(value) = HeaderValue::from_bytes(value) else {
        return false;
    };
    let request = HeaderMap::from_iter([(header::RANGE, value)]);
    let content = Content::Bytes(vec![0; SIZE as usize].into());
    let within = |sent: rackd_http::Sent| assert!(sent.reached <= sent.end && sent.end <= SIZE);
    respond(&request, content, "text/plain", within).status() == 206
}

/// The bodies that agents and cloud-init post.
pub fn reports(body: &[u8]) -> bool {
    let other = serde_json::from_slice::<Wait>(body).is_ok()
        | serde_json::from_slice::<Progress>(body).is_ok()
        | serde_json::from_slice::<Finish>(body).is_ok()
        | cloud_init::read_report(body).is_ok()
        | os_log::read(body, Digest([0; 32])).is_some();
    let Ok(Enlistment { mac, inventory, .. }) = serde_json::from_slice(body) else {
        return other;
    };
    let Ok(inventory) = inventory.checked() else {
        return false;
    };
    let fact = Fact {
        at: Time(0),
        node: Id([0; 16]),
        mac: None,
        what: FactKind::Enlisted {
            mac,
            ip: Ipv4Addr::UNSPECIFIED,
            inventory: inventory.clone().into(),
            grant: None,
        },
    };
    let node = fact.apply(None, &Name::fixed("dc0")).unwrap();
    // A record that cannot be read back would stop the rack from starting.
    let stored = serde_json::to_vec(&node).unwrap();
    assert_eq!(serde_json::from_slice::<Node>(&stored).unwrap(), node);
    let nodes = Nodes::from_iter([node]);
    assert!(!matches!(
        nodes.identify(mac, &inventory),
        Identified::Nobody
    ));
    true
}

/// Whether it parses; then it must also be printed as something that does.
fn again<T: FromStr + Display + PartialEq + Debug>(text: &str) -> bool {
    let check = |value: T| assert_eq!(value.to_string().parse().ok(), Some(value));
    text.parse().map(check).is_ok()
}

/// Addresses, URLs, names, sizes, times, conditions, join tokens and the agent's arguments.
pub fn words(bytes: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(bytes);
    let check = |token: JoinToken| assert!(token.text().expose().parse().ok() == Some(token));
    // It is printed without its path.
    let whole = |url: WebAddress| assert_eq!(format!("{url}{}", url.path).parse().ok(), Some(url));
    [
        again::<Mac>(text),
        again::<Name>(text),
        again::<Label>(text),
        again::<Id>(text),
        again::<Digest>(text),
        again::<Fingerprint>(text),
        again::<Pool>(text),
        again::<Size>(text),
        again::<Span>(text),
        again::<Time>(text),
        text.parse().map(whole).is_ok(),
        again::<IpmiAddress>(text),
        again::<LibvirtUri>(text),
        again::<Mirror>(text),
        again::<RegionUrl>(text),
        again::<Where>(text),
        again::<Rate>(text),
        again::<Readiness>(text),
        again::<HostKey>(text),
        again::<PciAddress>(text),
        again::<PlaneIp>(text),
        again::<BridgeName>(text),
        again::<VolumeMark>(text),
        text.parse::<Selector>().is_ok(),
        text.parse().map(check).is_ok(),
        Settings::parse(text).is_ok(),
    ]
    .contains(&true)
}

/// A serial console's output. What is left of it only draws.
pub fn terminal(bytes: &[u8]) -> bool {
    let drawn = |bytes: &[u8]| TerminalFilter::default().feed(bytes).drawn;
    let shown = drawn(bytes);
    assert_eq!(drawn(shown.as_bytes()), shown);
    let draws = |rest: &str| rest.starts_with(['[', '(', '7', '8', 'D', 'E', 'M']);
    assert!(shown.split('\x1b').skip(1).all(draws));
    shown.contains('\x1b')
}

/// A switch's frame, less its Ethernet header.
pub fn lldp(frame: &[u8]) -> bool {
    let Some(heard) = rackd_agent::inventory::lldp::parse(frame) else {
        return false;
    };
    assert!(!heard.port.switch.is_empty() && !heard.port.port.is_empty());
    assert!(!heard.port.to_string().contains(char::is_control));
    true
}
