//! Judges a machine of which the rack has heard nothing.

use super::{
    Case, address,
    diagnosis::{Diagnosis, KERNEL_TIMEOUT, SLOW_TIMEOUT, Suspect},
    suspects, system, transfers,
};
use rackd_model::{Mac, State};
use rackd_protocol::api::{Stage, Why};
use std::{cmp::Reverse, time::Duration};

/// A card's ports, and often its BMC, are numbered within this distance.
const SIBLING_PORTS: u64 = 8;
/// More wrong digits than this are another machine, not a slip.
const WRONG_DIGITS: usize = 2;
/// After this long, a silence says enough, whatever was lost before it.
const LOSS_MATTERS: Duration = Duration::from_secs(86_400);

pub(crate) fn judge(case: &Case<'_>) -> Diagnosis {
    match case.state() {
        Some(State::Deployed) => return system::deployed(case, None),
        Some(State::Rejected) => return address::rejected(case),
        _ => {}
    }
    if !case.interfaces.iter().any(|interface| interface.serving) {
        return not_serving(case);
    }
    let booted = case.deployment().is_some_and(|it| it.boot.is_some());
    if booted || case.node.is_some_and(|node| node.enlisted.is_some()) {
        return history_lost(case);
    }
    unheard(case)
}

pub(super) fn no_record(case: &Case<'_>) -> Diagnosis {
    let (rack, since) = (&case.view.rack, case.horizon.since);
    let (code, cause) = match case.horizon.lost {
        false => (
            Why::NEVER_HEARD,
            format!("Rack {rack} has never heard from it, in records that go back to {since}"),
        ),
        true if case.now.since(since) > LOSS_MATTERS => (
            Why::NEVER_HEARD,
            format!("Rack {rack} has not heard from it since {since}, where its records begin"),
        ),
        true => (Why::TIMELINE_LOST, lost(case)),
    };
    Diagnosis::seen(Stage::Discover, code, cause)
}

/// For a machine that has given the rack no other sign of life, either.
pub(super) fn unheard(case: &Case<'_>) -> Diagnosis {
    let found = no_record(case);
    if let Some((own, other)) = nearest(case) {
        let (what, advice) = match is_sibling(own, other) {
            true => (
                "may be another port of the same machine",
                "move the cable or use that MAC",
            ),
            false => ("looks like a slip in typing", "use that MAC"),
        };
        return found
            .and(&format!(
                "it did hear the near-identical MAC {other}, which {what}"
            ))
            .advise(format!(
                "If {other} is this machine, {advice}. `rackctl why {other}` shows what it did."
            ));
    }
    if let Some(awaited) = transfers::awaited_deployment(case, Stage::Discover) {
        return awaited.and("the rack has no record of the machine, either");
    }
    let by_media = (case.node).is_some_and(|it| case.view.site.boots_from_media(&it.spec));
    let mut suspects = [
        Suspect::new(
            "no_pxe",
            "a machine that is off or does not boot from this NIC",
            "Its console shows no PXE attempt with this MAC.",
            "Check the MAC, turn on network boot for this NIC and put it first, and start the \
             machine. Then check its cable and VLAN, and run `rackctl doctor`.",
        ),
        Suspect::new(
            "cable",
            "a cable or VLAN that does not lead to the rack",
            "Its console shows PXE timing out, and the switch lacks its MAC in the rack's VLAN.",
            "Put its port, untagged, in the rack's VLAN or in one with a DHCP relay to the rack.",
        ),
        suspects::switch_port(),
    ];
    if by_media {
        suspects[0] = Suspect::new(
            "no_medium",
            "a machine that is off or does not start from its virtual medium",
            "Its console does not show \"rackd: started from virtual media\".",
            "Run `rackctl node power cycle NODE --network`. Check that its BMC can reach the \
             rack's HTTP port, and that its firmware may boot from a CD and has the NIC turned on.",
        );
    }
    let found = found.among(suspects.map(Some));
    match case.deployment() {
        Some(deployment) => found.due(deployment.started + SLOW_TIMEOUT),
        None => found,
    }
}

fn not_serving(case: &Case<'_>) -> Diagnosis {
    let reason = match case.interfaces.first() {
        None => "none matches `admin` in its rackd.toml".to_owned(),
        Some(interface) => match interface.errors.first() {
            Some(error) => error.clone(),
            None if interface.up => format!("{} has no IPv4 address", interface.name),
            None => format!("{} is down", interface.name),
        },
    };
    let rack = &case.view.rack;
    let cause = format!("Rack {rack} has no record of it, and serves no interface: {reason}");
    Diagnosis::seen(Stage::Discover, "rack_not_serving", cause)
        .advise("Run `rackctl doctor`, and fix what it finds.")
}

fn lost(case: &Case<'_>) -> String {
    format!(
        "Rack {} has seen no boot of it since {}. What it did before is not known, as the rack \
         lacks the earlier timelines",
        case.view.rack, case.horizon.since
    )
}

pub(crate) fn history_lost(case: &Case<'_>) -> Diagnosis {
    Diagnosis::seen(Stage::Discover, Why::TIMELINE_LOST, lost(case))
        .advise(
            "Start it from the network again, and ask once more. `rackctl events` has what it did \
             before.",
        )
        .due(case.started + KERNEL_TIMEOUT)
}

pub(super) fn not_restarted(case: &Case<'_>) -> Diagnosis {
    let cause = "It has not started from the network since its deployment began";
    let began = case.deployment().map_or(case.now, |it| it.started);
    Diagnosis::seen(Stage::Discover, "not_restarted", cause)
        .advise("Restart it, with the network first in its boot order.")
        .due(began + SLOW_TIMEOUT)
}

/// One of the machine's MACs, and the heard one that is most likely meant.
fn nearest(case: &Case<'_>) -> Option<(Mac, Mac)> {
    // A batch of machines has near-identical MACs, so another node's is no hint.
    let is_spoken_for = |mac| {
        let owner = case.view.nodes.by_mac(mac);
        case.node.is_some() && owner.is_some_and(|node| node.is_accepted())
    };
    let others = case.similar.iter().filter(|(mac, _)| !is_spoken_for(*mac));
    let pairs = others.flat_map(|(other, heard)| {
        let own = case.macs.iter().filter(|own| is_like(&[**own], *other));
        own.map(move |own| (*own, *other, *heard))
    });
    pairs
        .min_by_key(|(own, other, heard)| (wrong_digits(*own, *other), Reverse(*heard)))
        .map(|(own, other, _)| (own, other))
}

/// Whether `other` could be what was meant by one of `macs`.
pub(crate) fn is_like(macs: &[Mac], other: Mac) -> bool {
    let like = |own: &Mac| {
        wrong_digits(*own, other) <= WRONG_DIGITS
            || is_sibling(*own, other)
            || has_swapped_pairs(*own, other)
    };
    !macs.contains(&other) && macs.iter().any(like)
}

fn number(mac: Mac) -> u64 {
    mac.0
        .iter()
        .fold(0, |all, byte| all << 8 | u64::from(*byte))
}

/// Two swapped digits are two wrong ones.
fn wrong_digits(a: Mac, b: Mac) -> usize {
    let different = number(a) ^ number(b);
    (0..12)
        .filter(|digit| different >> (4 * digit) & 15 != 0)
        .count()
}

fn has_swapped_pairs(a: Mac, b: Mac) -> bool {
    (1..a.0.len()).any(|place| {
        let mut swapped = a.0;
        swapped.swap(place - 1, place);
        swapped == b.0
    })
}

fn is_sibling(a: Mac, b: Mac) -> bool {
    number(a).abs_diff(number(b)) <= SIBLING_PORTS
}
