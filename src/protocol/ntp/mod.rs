//! SNTP (RFC 4330): the server's answer, and the client's reading of one.
//! Nothing here sets a clock.

mod source;

pub use source::{Reading, RegionClock, Source, kernel_error};

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub const PORT: u16 = 123;
pub const PACKET: usize = 48;

/// Seconds from 1900, where NTP counts from, to 1970.
const UNIX_OFFSET: u64 = 2_208_988_800;
const CLIENT: u8 = 3;
const SERVER: u8 = 4;
/// The leap indicator of a server that has no time to give.
const ALARM: u8 = 3;
/// About a millisecond, as a power of two: no packet is stamped by the kernel.
const PRECISION: i8 = -10;

/// Seconds wrap in 2036, as the format has it.
fn stamp(time: SystemTime) -> [u8; 8] {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let fraction = (u64::from(since.subsec_nanos()) << 32) / 1_000_000_000;
    ((since.as_secs() + UNIX_OFFSET) << 32 | fraction).to_be_bytes()
}

/// A time from 1970 to 2106.
fn time(stamp: [u8; 8]) -> SystemTime {
    let bits = u64::from_be_bytes(stamp).wrapping_sub(UNIX_OFFSET << 32);
    let nanos = ((bits & u64::from(u32::MAX)) * 1_000_000_000) >> 32;
    UNIX_EPOCH + Duration::new(bits >> 32, nanos as u32)
}

/// Only a client's plain request is answered, and never with more bytes, so
/// that the server amplifies nothing and cannot be set talking to another.
pub fn answer(request: &[u8], reading: Reading) -> Option<[u8; PACKET]> {
    let request: &[u8; PACKET] = request.try_into().ok()?;
    let version = request[0] >> 3 & 7;
    if request[0] & 7 != CLIENT || !(1..=4).contains(&version) {
        return None;
    }
    let (stratum, reference) = reading.source.credentials();
    let dispersion = (reading.error.as_secs_f64() * 65536.0).ceil() as u32;
    let mut reply = [0; PACKET];
    reply[..4].copy_from_slice(&[
        version << 3 | SERVER,
        stratum,
        request[2],
        PRECISION.cast_unsigned(),
    ]);
    reply[8..12].copy_from_slice(&dispersion.to_be_bytes());
    reply[12..16].copy_from_slice(reference);
    reply[16..24].copy_from_slice(&stamp(reading.set));
    reply[24..32].copy_from_slice(&request[40..]);
    reply[32..40].copy_from_slice(&stamp(reading.now));
    reply[40..].copy_from_slice(&stamp(reading.now));
    Some(reply)
}

/// A request with a random number where the client's time would be.
pub fn request() -> [u8; PACKET] {
    let mut request = [0; PACKET];
    request[0] = 4 << 3 | CLIENT;
    request[40..].copy_from_slice(&rand::random::<[u8; 8]>());
    request
}

/// When `reply` left, if it answers `request` and its server has a time to give.
pub fn sent_at(request: &[u8; PACKET], reply: &[u8]) -> Option<SystemTime> {
    let reply: &[u8; PACKET] = reply.first_chunk()?;
    let sound = reply[0] & 7 == SERVER && reply[0] >> 6 != ALARM && (1..16).contains(&reply[1]);
    let sent = *reply.last_chunk()?;
    (sound && reply[24..32] == request[40..] && sent != [0; 8]).then(|| time(sent))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn reading(seconds: u32) -> Reading {
        let now = UNIX_EPOCH + Duration::new(seconds.into(), 500_000_000);
        Reading {
            now,
            set: now,
            source: Source::Local,
            error: Duration::ZERO,
        }
    }

    #[test]
    fn a_reply_to_another_request_or_with_no_time_is_not_believed() {
        let asked = request();
        let reply = answer(&asked, reading(1)).unwrap();
        assert_eq!(reply[40..], [0x83, 0xaa, 0x7e, 0x81, 0x80, 0, 0, 0]);
        assert_eq!(sent_at(&request(), &reply), None);
        for (index, byte) in [(0, 0xe4), (1, 0), (1, 16)] {
            let mut spoiled = reply;
            spoiled[index] = byte;
            assert_eq!(sent_at(&asked, &spoiled), None);
        }
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(256))]

        #[test]
        fn any_time_survives_the_wire_past_2036(seconds: u32) {
            let asked = request();
            let reply = answer(&asked, reading(seconds)).unwrap();
            prop_assert_eq!(sent_at(&asked, &reply), Some(reading(seconds).now));
        }

        #[test]
        fn no_reply_is_larger_or_gets_a_reply(packet in prop::collection::vec(any::<u8>(), 46..50)) {
            prop_assert_eq!(sent_at(&request(), &packet), None);
            if let Some(reply) = answer(&packet, reading(1)) {
                prop_assert!(reply.len() <= packet.len());
                prop_assert_eq!(answer(&reply, reading(1)), None);
            }
        }
    }
}
