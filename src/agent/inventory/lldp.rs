//! Reads a switch's LLDP frame (IEEE 802.1AB), less its Ethernet header.

use rackd_model::{Mac, SwitchPort, printable};
use std::{net::IpAddr, time::Duration};

const END: u8 = 0;
const CHASSIS_ID: u8 = 1;
const PORT_ID: u8 = 2;
const TIME_TO_LIVE: u8 = 3;
const PORT_DESCRIPTION: u8 = 4;
const SYSTEM_NAME: u8 = 5;
const ORGANISATION: u8 = 127;
/// IEEE 802.1's number, and its subtype for the port's own VLAN.
const PORT_VLAN: [u8; 4] = [0x00, 0x80, 0xc2, 0x01];
/// The most that the standard allows any of its texts.
const TEXT_CHARS: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Announcement {
    pub port: SwitchPort,
    /// How long it holds.
    pub life: Duration,
}

/// Those that come before the end, or before any damage.
fn fields(mut frame: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let ([high, low], rest) = frame.split_first_chunk::<2>()?;
        let length = usize::from(high & 1) << 8 | usize::from(*low);
        let (value, rest) = rest.split_at_checked(length)?;
        frame = rest;
        (high >> 1 != END).then_some((high >> 1, value))
    })
}

fn text(bytes: &[u8]) -> Option<String> {
    Some(printable(&String::from_utf8_lossy(bytes), TEXT_CHARS)).filter(|it| !it.is_empty())
}

/// A chassis and a port number their kinds of id differently. `mac` is the subtype of a
/// MAC, and the next one is that of a network address.
fn id(value: &[u8], mac: u8) -> Option<String> {
    let (subtype, bytes) = value.split_first()?;
    let address = || match bytes.split_first()? {
        (&1, ip) => Some(IpAddr::from(<[u8; 4]>::try_from(ip).ok()?)),
        (&2, ip) => Some(IpAddr::from(<[u8; 16]>::try_from(ip).ok()?)),
        _ => None,
    };
    let spelled = match subtype.wrapping_sub(mac) {
        0 => <[u8; 6]>::try_from(bytes)
            .ok()
            .map(|it| Mac(it).to_string()),
        1 => address().map(|it| it.to_string()),
        _ => None,
    };
    let words = bytes.strip_suffix(&[0]).unwrap_or(bytes);
    let is_text = str::from_utf8(words).is_ok_and(|it| !it.contains(char::is_control));
    spelled.or_else(|| match is_text {
        true => text(words),
        false => text(hex::encode(bytes).as_bytes()),
    })
}

/// `None` unless it starts with the three fields that every frame must have.
pub fn parse(frame: &[u8]) -> Option<Announcement> {
    let mut fields = fields(frame);
    let mut next = |kind: u8| Some(fields.next().filter(|it| it.0 == kind)?.1);
    let mut port = SwitchPort {
        switch: id(next(CHASSIS_ID)?, 4)?,
        port: id(next(PORT_ID)?, 3)?,
        ..SwitchPort::default()
    };
    let seconds = u16::from_be_bytes(*next(TIME_TO_LIVE)?.first_chunk()?);
    for (kind, value) in fields {
        match (kind, value.strip_prefix(&PORT_VLAN)) {
            (SYSTEM_NAME, _) => port.switch = text(value).unwrap_or(port.switch),
            (PORT_DESCRIPTION, _) => port.description = text(value).filter(|it| *it != port.port),
            (ORGANISATION, Some(&[high, low])) => {
                port.vlan = Some(u16::from_be_bytes([high, low])).filter(|it| *it != 0);
            }
            _ => {}
        }
    }
    let life = Duration::from_secs(seconds.into());
    Some(Announcement { port, life })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    fn frame(fields: &[(u8, &[u8])]) -> Vec<u8> {
        let each = fields.iter().map(|(kind, value)| {
            let header = u16::from(*kind) << 9 | value.len() as u16;
            [&header.to_be_bytes()[..], *value].concat()
        });
        each.flatten().collect()
    }

    fn start(port: &[u8]) -> Vec<u8> {
        frame(&[
            (CHASSIS_ID, b"\x04\x02\0\0\0\0\x09"),
            (PORT_ID, port),
            (TIME_TO_LIVE, &[0, 120]),
        ])
    }

    #[test]
    fn a_switch_with_no_name_goes_by_its_chassis() {
        for (port, spelled) in [
            (&b"\x05Gi1/0/7\0"[..], "Gi1/0/7"),
            (b"\x03\x02\0\0\0\0\x0a", "02:00:00:00:00:0a"),
            (b"\x04\x01\x0a\0\0\x01", "10.0.0.1"),
            (b"\x07\x00\x1b", "001b"),
        ] {
            let heard = parse(&start(port)).unwrap();
            let expected = format!("02:00:00:00:00:09 port {spelled}");
            assert_eq!(
                (heard.port.to_string(), heard.life.as_secs()),
                (expected, 120)
            );
        }
        assert_eq!(parse(&frame(&[(SYSTEM_NAME, b"leaf")])), None);
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(256))]

        #[test]
        fn what_was_sent_is_read_among_other_fields_and_before_padding(
            name in vec(b'a'..=b'z', 1..255),
            vlan in 1..4095_u16,
            others in vec((6..127_u8, vec(any::<u8>(), 0..511)), 0..4),
            padding in vec(any::<u8>(), 0..40),
        ) {
            let tagged = [&PORT_VLAN[..], &vlan.to_be_bytes()[..]].concat();
            let mut fields = Vec::from_iter(others.iter().map(|(kind, value)| (*kind, &value[..])));
            fields.extend([(SYSTEM_NAME, &name[..]), (ORGANISATION, &tagged[..]), (END, &[][..])]);
            let heard = parse(&[start(b"\x05swp1"), frame(&fields), padding].concat()).unwrap().port;
            prop_assert_eq!((heard.switch.as_bytes(), heard.vlan), (&name[..], Some(vlan)));
        }

        #[test]
        fn no_damage_gives_a_name_that_cannot_be_shown(
            damage in vec(any::<u8>(), 0..60),
            port in vec(any::<u8>(), 0..20),
        ) {
            if let Some(heard) = parse(&[start(&port), damage].concat()) {
                for text in [heard.port.switch, heard.port.port] {
                    prop_assert!(!text.is_empty() && !text.contains(char::is_control));
                }
            }
        }
    }
}
