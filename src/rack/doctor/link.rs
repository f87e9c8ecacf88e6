//! Checks the link to the region, the path that it takes, and the two clocks.

use super::Check;
use crate::uplink::{LinkState, MtuProbe, RegionUrl};
use rackd_model::Span;
use rackd_protocol::api::Link;
use std::time::Duration;

/// Beyond this, the times in timelines mislead.
const NOTABLE_SKEW: Duration = Duration::from_secs(2);
/// Beyond this, a BMC's or a node's new certificate may not be valid yet.
const HARMFUL_SKEW: Duration = Duration::from_secs(60);
/// A working link clears fewer facts than this in a moment.
const NOTABLE_BACKLOG: u64 = 1000;

pub(super) fn clock(link: &LinkState) -> Check {
    let mut check = Check::new("clock");
    let Some(path) = &link.path else {
        check.warn(
            "the clock cannot be compared with the region's",
            "mend the link first",
        );
        return check;
    };
    let lead = Duration::from_millis(path.clock_lead_millis.unsigned_abs());
    let side = if path.clock_lead_millis > 0 {
        "ahead of"
    } else {
        "behind"
    };
    let message = format!("the clock is {} {side} the region's", Span::rounded(lead));
    let fix = "run NTP on the rack and on the region, from the same source";
    // The region read its clock at some point of the round trip.
    let certain = lead.saturating_sub(path.round_trip / 2);
    if certain > HARMFUL_SKEW {
        check.error(message, fix);
    } else if certain > NOTABLE_SKEW {
        check.warn(message, fix);
    }
    check.or_ok(format!(
        "the clock is within {} ms of the region's",
        (lead + path.round_trip / 2).as_millis().max(1)
    ))
}

pub(super) fn link(link: &LinkState, backlog: u64) -> Check {
    let mut check = Check::new("link");
    let error = link.error.as_deref().unwrap_or("it has not answered yet");
    match (link.link, &link.path) {
        (Link::Up, Some(path)) => check.ok(format!(
            "the link to the region is up, with a round trip of {} ms",
            path.round_trip.as_millis()
        )),
        (Link::Joining, _) => check.error(
            format!("the rack has not joined its region: {error}"),
            "check `regions` in rackd.toml, and put a token from `rackctl enlist rack` in \
             `join_token_file`",
        ),
        _ => check.error(
            format!("the link to the region is down: {error}"),
            "check that the region runs, and that this host reaches an address in `regions`",
        ),
    }
    if backlog >= NOTABLE_BACKLOG || (backlog > 0 && link.link != Link::Up) {
        check.warn(
            format!("there is a backlog of facts for the region: {backlog}"),
            "keep the rack's `state_dir`; they are sent as soon as the link allows",
        );
    }
    check
}

pub(crate) fn path_mtu(link: &LinkState, mtu_probes: &[(RegionUrl, MtuProbe)]) -> Check {
    let mut check = Check::new("mtu");
    let believed = link.path.as_ref().and_then(|path| path.mtu);
    let believed = believed.map_or(String::new(), |mtu| {
        format!("; the kernel's path MTU is {mtu}")
    });
    for (url, mtu_probe) in mtu_probes {
        match mtu_probe {
            MtuProbe::Clear => check.ok(format!("full-size packets reach {url}{believed}")),
            MtuProbe::BlackHole { passes } => check.error(
                format!(
                    "the path to {url} is an MTU black hole: packets of {passes} bytes pass, and \
                     full-size ones vanish{believed}"
                ),
                format!(
                    "lower the MTU of this host's route or interface to {passes}, or let ICMP \
                     \"fragmentation needed\" through"
                ),
            ),
            MtuProbe::Unknown => check.warn(
                format!("the path MTU to {url} cannot be tested, as no call came back in time"),
                "check that this address of the region answers, and ask again",
            ),
        }
    }
    check
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::uplink::Path;
    use rackd_protocol::api::Severity;

    #[test]
    fn a_slow_answer_is_not_taken_for_a_wrong_clock() {
        let found = |clock_lead_millis, round_trip| {
            let path = Some(Path {
                round_trip: Duration::from_millis(round_trip),
                clock_lead_millis,
                mtu: None,
                url: None,
            });
            let (link, error) = (Link::Up, None);
            clock(&LinkState { link, error, path }).found.remove(0)
        };
        assert_eq!(found(3000, 6000).0, Severity::Ok);
        assert_eq!(found(3000, 10).0, Severity::Warning);
        let (severity, message, _) = found(-300_000, 10);
        assert_eq!(severity, Severity::Error);
        assert_eq!(message, "the clock is 5m behind the region's");
    }
}
