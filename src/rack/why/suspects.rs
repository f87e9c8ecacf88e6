//! The causes that fit more than one kind of silence, and what rules them out.

use super::{
    Case,
    boots::{self, Boot, ONE_ROUND, Phase},
    diagnosis::{Diagnosis, SLOW_TIMEOUT, Suspect, capital, sentence},
};
use crate::{
    doctor::Port,
    timeline::{Entry, Step},
};
use rackd_model::BinaryBytes;
use rackd_net::{dhcp::ClientKind, firewall::Fate};
use rackd_protocol::api::Why;
use std::{collections::HashMap, time::Duration};

/// Spanning tree blocks a port for 30 s, and LACP for longer.
const SOONER_THAN_A_PORT: Duration = Duration::from_secs(20);
/// A system in RAM holds its files, what it unpacks from them, and its own data.
const MEMORY_NEEDED: u64 = 4;
/// With this many times its files' size, memory is not the reason.
const MEMORY_AMPLE: u64 = 16;

pub(super) fn switch_port() -> Suspect {
    Suspect::new(
        "switch_port",
        "spanning tree or LACP blocking its switch port after the link was reset",
        "Its console shows DHCP timing out, and the switch shows the port listening, learning or \
         suspended for 30 s or more.",
        "Make the port an edge port (portfast). On a bond's ports, turn on LACP fallback.",
    )
}

/// Whether its port has lately passed a packet too soon after a loader to have blocked.
pub(super) fn port_forwards_at_once(case: &Case<'_>, loaded: &Entry) -> bool {
    let recent = || {
        let own = case.entries.iter().filter(|it| it.mac == loaded.mac);
        own.filter(|it| loaded.first.since(it.first) <= ONE_ROUND)
    };
    let is_discover = |it: &&Entry| matches!(&it.step, Step::Dhcp(it) if boots::is_discover(it));
    let mut loaders = recent().filter(|it| it.step.delivered() == loaded.step.delivered());
    loaders.any(|loader| {
        let mut next = recent().filter(is_discover);
        next.any(|it| it.first > loader.first && it.first.since(loader.first) < SOONER_THAN_A_PORT)
    })
}

pub(super) fn on_the_way(ports: &str) -> Suspect {
    Suspect::new(
        "path",
        &format!("a firewall or a missing route between it and {ports}"),
        "`tcpdump ether host MAC` on the rack, or on its router, shows where its requests end.",
        &format!("Let {ports} through on the way, and give a relayed subnet its `gateway`."),
    )
}

/// How a machine's memory compares with the files of its boot.
#[derive(PartialEq)]
pub(super) enum Memory {
    Short,
    Unsure,
    Ample,
}

pub(super) fn memory(case: &Case<'_>, boot: &Boot<'_>) -> (Memory, Suspect) {
    let sizes = boot.of(Phase::Image).filter_map(|entry| match &entry.step {
        Step::Http(item, sent) => Some((item.to_string(), sent.size)),
        Step::Tftp(item, transfer) => Some((item.to_string(), transfer.length)),
        _ => None,
    });
    let sizes = sizes.collect::<HashMap<_, _>>().into_values();
    let files = sizes.fold(0, u64::saturating_add);
    let has = case
        .node
        .and_then(|it| Some(it.inventory.as_ref()?.memory_bytes));
    let fit = match has.and_then(|has| has.checked_div(files)) {
        Some(..MEMORY_NEEDED) => Memory::Short,
        Some(MEMORY_AMPLE..) => Memory::Ample,
        _ => Memory::Unsure,
    };
    let files = BinaryBytes(files);
    let what = match has {
        Some(has) => format!(
            "too little memory ({} for {files} of files)",
            BinaryBytes(has)
        ),
        None => format!("too little memory for {files} of files"),
    };
    let suspect = Suspect::new(
        "memory",
        &what,
        "Its console says \"No space left on device\" or \"Out of memory\".",
        "Give it more memory, or use a smaller image. A system in RAM needs several times the \
         size of its files.",
    );
    (fit, suspect)
}

/// Adds what the rack itself may have done to the packet that `found` waits for.
pub(super) fn own_faults(case: &Case<'_>, boot: Option<&Boot<'_>>, found: Diagnosis) -> Diagnosis {
    firewall(case, boot, restart(case, found))
}

fn restart(case: &Case<'_>, found: Diagnosis) -> Diagnosis {
    let is_cut_off = |it: &Entry| it.last < case.started && case.started < it.last + SLOW_TIMEOUT;
    if !found.is_silence() || !found.evidence.as_ref().is_some_and(is_cut_off) {
        return found;
    }
    let suspect = Suspect::new(
        "rack_restarted",
        &format!("the restart of rackd at {}", case.started),
        "The rack's log shows whether rackd was down when the machine came to this step.",
        "Restart the machine.",
    );
    match found.code {
        // No transfer outlives rackd, so nothing else is needed to explain one.
        "tftp_stalled" | "http_stalled" => lead(found, suspect),
        _ if found.suspects.is_empty() => found.and(&format!("it may also be {}", suspect.what)),
        _ => found.among([Some(suspect)]),
    }
}

fn lead(mut found: Diagnosis, suspect: Suspect) -> Diagnosis {
    found.suspects.insert(0, suspect);
    found
}

fn firewall(case: &Case<'_>, boot: Option<&Boot<'_>>, found: Diagnosis) -> Diagnosis {
    let latest = boot.and_then(|boot| boot.dhcp().next());
    let latest = latest.map(|(_, report)| report);
    let by_http = latest.is_some_and(|it| matches!(it.kind, ClientKind::HttpBoot { .. }));
    let awaited: &[Port] = match found.code {
        Why::NEVER_HEARD | Why::TIMELINE_LOST | "not_restarted" | "offer_unanswered" => {
            &[Port::Dhcp]
        }
        "loader_not_requested" if !by_http => &[Port::Proxy, Port::Tftp],
        "loader_not_requested"
        | "script_not_requested"
        | "kernel_not_requested"
        | "agent_not_started"
        | "agent_silent"
        | "configuration_not_requested"
        | "no_report" => &[Port::Http],
        _ => return found,
    };
    let home = || Some(case.view.subnet_of(case.node?.reserved_ip()?)?.0);
    let subnet = latest.and_then(|it| it.subnet.as_ref()).or_else(home);
    let tested = || {
        (case.firewall.iter())
            .filter(|it| it.needed && awaited.contains(&it.port))
            .filter(|it| subnet.is_none_or(|name| *name == it.subnet))
    };
    let dropped = tested().find(|it| it.fate == Fate::Dropped);
    let Some(port) = dropped.or_else(|| tested().find(|it| it.fate != Fate::Passed)) else {
        return found;
    };
    let (code, check) = match dropped {
        Some(_) => (
            "rack_firewall",
            "It dropped the rack's own test packet, as `rackctl doctor` shows.",
        ),
        None => (
            "untested_firewall",
            "The rack could not test it. Read the rules on its host.",
        ),
    };
    let what = format!(
        "the firewall of rack {} dropping {}",
        case.view.rack,
        port.place()
    );
    let suspect = Suspect::new(code, &what, check, &sentence(&capital(&port.fix())));
    match dropped {
        Some(_) => lead(found, suspect),
        None if found.suspects.is_empty() => found,
        None => found.among([Some(suspect)]),
    }
}
