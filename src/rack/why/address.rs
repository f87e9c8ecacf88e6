//! Judges a boot that ended in DHCP.

use super::{
    Case,
    boots::{Boot, Phase},
    diagnosis::{Diagnosis, LOADER_TIMEOUT, PACKET_TIMEOUT, Suspect},
    exchange, silence, suspects, system,
};
use crate::timeline::{Entry, Item, Step};
use rackd_model::State;
use rackd_net::dhcp::{ClientKind, Outcome, Report, is_raspberry_pi};
use rackd_protocol::api::Stage;

/// The first file that a Raspberry Pi 3, 4 or 5 cannot boot without.
const PI_FIRMWARE: [&str; 4] = ["bootcode.bin", "start.elf", "start4.elf", "config.txt"];

pub(crate) fn judge(case: &Case<'_>, boot: &Boot<'_>) -> Diagnosis {
    let telling = telling(boot);
    let fault = telling.and_then(|(entry, report)| exchange::fault(case, entry, report));
    // A Pi may not ask for the address that it is offered, and needs no BIOS loader.
    let may_be_pi = (fault.as_ref()).is_none_or(|it| it.is_silence() || it.stage == Stage::Loader);
    if let Some(found) = raspberry_pi(boot).filter(|_| may_be_pi).or(fault) {
        return found;
    }
    if boot.phase == Phase::Idle {
        return only_an_os(case, boot);
    }
    let (entry, by_http) = telling.map_or((boot.last(), false), |(entry, report)| {
        (entry, matches!(report.kind, ClientKind::HttpBoot { .. }))
    });
    let found = Diagnosis::inferred(
        Stage::Loader,
        "loader_not_requested",
        "It has a lease and never asked for the loader",
    )
    .after(entry, PACKET_TIMEOUT);
    if let Some(path) = boot.of(Phase::Idle).find_map(other_file) {
        return found.and(&format!("it asked for {path} instead")).advise(
            "Another DHCP server or the firmware's own settings name that file: take it out there.",
        );
    }
    let other_server = Suspect::new(
        "other_boot_server",
        "another boot server that it followed",
        "`rackctl doctor` finds one, or its console names another server's address.",
        "Stop that server, or take the boot file out of its settings.",
    );
    let on_the_way = suspects::on_the_way(match by_http {
        true => "the rack's HTTP port",
        false => "the rack's UDP ports 69 and 4011",
    });
    found.among([on_the_way, other_server].map(Some))
}

/// A Raspberry Pi's own boot loader ignores the boot file, and looks for its firmware.
fn raspberry_pi(boot: &Boot<'_>) -> Option<Diagnosis> {
    let is_firmware = |entry: &&Entry| {
        let name = other_file(entry).and_then(|path| path.rsplit('/').next());
        name.is_some_and(|name| PI_FIRMWARE.contains(&name))
    };
    let asked = || boot.of(Phase::Idle).filter(is_firmware);
    let (entry, report) = boot.dhcp().find(|(_, it)| it.kind != ClientKind::Os)?;
    let is_pi = report.kind == (ClientKind::Pxe { arch: 0 }) && asked().next().is_some();
    if !is_pi && !is_raspberry_pi(report.kind, entry.mac) {
        return None;
    }
    let found = match asked().find(|entry| entry.step.delivered().is_some()) {
        Some(entry) => Diagnosis::inferred(
            Stage::Loader,
            "loader_not_requested",
            "It is a Raspberry Pi that fetched its firmware from the rack's `files`, and no UEFI \
             has asked for the loader since",
        )
        .after(entry, LOADER_TIMEOUT),
        None => Diagnosis::inferred(
            Stage::Loader,
            "no_loader",
            "It is a Raspberry Pi, whose own boot loader runs only the Pi's firmware, and the \
             rack has served it none",
        )
        .at(asked().next().unwrap_or(entry)),
    };
    Some(found.advise(
        "Put UEFI firmware for the Pi on its SD card, or in the rack's `files` folder, and set \
         that firmware to boot from the network. The rack names itself to a Pi in DHCP option 66.",
    ))
}

fn other_file(entry: &Entry) -> Option<&str> {
    match &entry.step {
        Step::NotFound(Item::Other(path)) | Step::Tftp(Item::Other(path), _) => Some(path),
        _ => None,
    }
}

/// The exchange that says how the boot's last try at DHCP ended.
pub(crate) fn telling<'a>(boot: &Boot<'a>) -> Option<(&'a Entry, &'a Report)> {
    let firmware = boot.dhcp().find(|(_, it)| it.kind != ClientKind::Os);
    // A DECLINE names no class, and some REQUESTs do not. Other packets without
    // one come from the OS on the disk, which says nothing of why PXE failed.
    let is_ours = |(entry, report): &(&Entry, &Report)| match (firmware, &report.outcome) {
        (None, _) => true,
        _ if report.kind != ClientKind::Os => true,
        (Some((last, asked)), Outcome::Declined { .. } | Outcome::ChoseOther { .. })
            if !matches!(asked.outcome, Outcome::ProxyOffered { .. }) =>
        {
            entry.first.since(last.last) <= PACKET_TIMEOUT
        }
        (Some((last, asked)), Outcome::Acked { .. }) => {
            matches!(asked.outcome, Outcome::Offered { .. })
                && entry.first.since(last.last) <= PACKET_TIMEOUT
        }
        _ => false,
    };
    let exchanges: Vec<_> = boot.dhcp().filter(is_ours).collect();
    let mut decisive = exchanges.iter().copied().filter(|(_, it)| !is_aside(it));
    let Some((entry, report)) = decisive.next() else {
        return exchanges.first().copied();
    };
    let better = match report.outcome {
        // Beside a proxy, the request to the other server is the lease.
        Outcome::ProxyOffered { ref boot } if boot.name().is_some() => {
            let mut later = exchanges.iter().take_while(|it| it.0.first >= entry.first);
            let observed =
                |it: &&(_, &Report)| matches!(it.1.outcome, Outcome::ProxyObserved { .. });
            later.find(observed).copied()
        }
        // A machine that turned an offer down asks again at once.
        Outcome::Offered { .. } => decisive.next().filter(|(before, it)| {
            matches!(
                it.outcome,
                Outcome::ChoseOther { .. } | Outcome::Declined { .. }
            ) && entry.first.since(before.last) <= PACKET_TIMEOUT
        }),
        _ => None,
    };
    better.or(Some((entry, report)))
}

/// What tells something only where nothing else does.
fn is_aside(report: &Report) -> bool {
    matches!(
        report.outcome,
        Outcome::ProxyObserved { .. }
            | Outcome::ProxyIgnored
            | Outcome::NoRecord { .. }
            | Outcome::Released { .. }
            | Outcome::Informed { .. }
            | Outcome::Malformed(_)
            | Outcome::OwnProbe
    )
}

pub(crate) fn unknown_advice(case: &Case<'_>) -> String {
    match case.node {
        Some(_) => "It has been declared since: start it from the network again.".to_owned(),
        None => format!(
            "Declare it with `rackctl enlist add --mac {} --name NAME`, or set `unknown = \
             \"enlist\"` on the subnet.",
            case.name()
        ),
    }
}

pub(super) fn rejected(case: &Case<'_>) -> Diagnosis {
    let cause = "It is ignored, because an operator rejected it";
    Diagnosis::seen(Stage::Discover, "rejected", cause).advise(match case.state() {
        Some(State::Rejected) => format!(
            "If it is wanted after all, run `rackctl enlist accept {}` and restart it.",
            case.name()
        ),
        _ => "It is rejected no longer: start it from the network again.".to_owned(),
    })
}

/// No firmware was heard, only a system that is running.
fn only_an_os(case: &Case<'_>, boot: &Boot<'_>) -> Diagnosis {
    match case.deployment() {
        _ if case.state() == Some(State::Deployed) => system::deployed(case, None),
        Some(deployment) if deployment.boot.is_some() => silence::history_lost(case),
        _ => Diagnosis::inferred(
            Stage::Loader,
            "no_network_boot",
            "It asks for a lease as an OS does and never asked for the loader, so it probably \
             started from its disk",
        )
        .advise(
            "Turn on network boot for this NIC in its firmware, put it first in the boot order, \
             and restart it.",
        )
        .at(boot.last()),
    }
}
