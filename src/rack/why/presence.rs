//! Asks a deployed node's address whether it is there now. A timeline tells only
//! of the last boot, and an OS with a fixed address never speaks to the rack again.

use super::{
    Case,
    boots::Boot,
    diagnosis::{Diagnosis, SLOW_TIMEOUT, Suspect},
    silence,
};
use crate::timeline::Step;
use rackd_model::Mac;
use rackd_net::{dhcp, interfaces};
use rackd_protocol::api::Stage;
use std::{io, net::Ipv4Addr, time::Duration};
use tokio::{net::TcpStream, task::spawn_blocking, time::timeout};

/// Nothing listens on the discard port, so a host refuses at once and logs nothing.
const DISCARD_PORT: u16 = 9;
const ROUTED_TIMEOUT: Duration = Duration::from_secs(1);
/// A busy machine may be slow to answer one scan.
const SCANS: usize = 2;
/// The bit of a MAC that is set where software made it up, as for a bond or a bridge.
const LOCAL_MAC: u8 = 2;

#[derive(Clone, Copy)]
pub(super) enum Presence {
    /// With the MAC that answered, on the rack's own network.
    Answers(Ipv4Addr, Option<Mac>),
    /// A MAC that has booted from the network as another machine.
    OtherMachine(Ipv4Addr, Mac),
    /// Nothing answers ARP, which no host's firewall hides.
    Absent(Ipv4Addr),
    Unknown,
}

pub(super) async fn ask(ip: Ipv4Addr) -> Presence {
    let all = interfaces::list().await.unwrap_or_default();
    let on_link = all.iter().filter(|it| it.up).find_map(|it| {
        let own = it.addresses.iter().find(|net| net.contains(&ip))?;
        Some((it.index, (own.addr(), it.mac?)))
    });
    let Some((index, own)) = on_link else {
        return match timeout(ROUTED_TIMEOUT, TcpStream::connect((ip, DISCARD_PORT))).await {
            Ok(Err(error)) if error.kind() != io::ErrorKind::ConnectionRefused => Presence::Unknown,
            Ok(_) => Presence::Answers(ip, None),
            Err(_) => Presence::Unknown,
        };
    };
    for _ in 0..SCANS {
        match spawn_blocking(move || dhcp::scan(index, own, &[ip].into())).await {
            Ok(Ok(found)) if found.is_empty() => {}
            Ok(Ok(found)) => return Presence::Answers(ip, Some(found[0].1)),
            _ => return Presence::Unknown,
        }
    }
    Presence::Absent(ip)
}

/// Corrects what was `found` of a node whose last boot gave no cause for concern.
pub(super) fn judge(case: &Case<'_>, boot: Option<&Boot<'_>>, found: Diagnosis) -> Diagnosis {
    let Some((presence, node)) = case.presence.zip(case.node) else {
        return found;
    };
    let is_starting = boot.is_some_and(|boot| {
        let mut steps = boot.entries.iter().map(|entry| &entry.step);
        !steps.any(|it| matches!(it, Step::Reported { finished: true, .. }))
            && case.now.since(boot.furthest().first) < SLOW_TIMEOUT
    });
    let is_foreign = |mac: Mac| {
        let is_real = mac.0[0] & LOCAL_MAC == 0 || case.view.nodes.by_mac(mac).is_some();
        is_real && !case.macs.contains(&mac)
    };
    let unseen = boot.is_none() && node.deployment.is_none() && node.enlisted.is_none();
    match presence {
        Presence::OtherMachine(ip, mac) => other_machine(found.stage, ip, mac),
        Presence::Answers(ip, Some(mac)) if is_foreign(mac) => other_machine(found.stage, ip, mac),
        Presence::Answers(ip, Some(mac)) if !case.macs.contains(&mac) => found.and(&format!(
            "{ip} answers from {mac}, which may be its own bond or bridge, or another machine"
        )),
        Presence::Answers(ip, _) => found.and(&format!("it answers at {ip}")),
        Presence::Absent(ip) if unseen => silence::no_record(case)
            .and(&format!("nothing answers at {ip}"))
            .among(absences().map(Some)),
        Presence::Unknown if unseen => silence::unheard(case),
        // An address that is not reserved for it may have changed since.
        Presence::Absent(ip) if !is_starting && node.reserved_ip() == Some(ip) => {
            unreachable(found.stage, ip)
        }
        _ => found.and("whether it is up now is not known"),
    }
}

fn other_machine(stage: Stage, ip: Ipv4Addr, mac: Mac) -> Diagnosis {
    let cause = format!("Its address {ip} is answered by {mac}, which is none of its NICs");
    Diagnosis::seen(stage, "other_mac_answers", cause).advise(format!(
        "If its NIC was replaced or its MAC mistyped, correct the node's `mac`. If not, \
         move {mac} off that address."
    ))
}

fn unreachable(stage: Stage, ip: Ipv4Addr) -> Diagnosis {
    let cause = format!("It is deployed, and nothing answers at its address {ip}");
    Diagnosis::inferred(stage, "unreachable", cause).among(absences().map(Some))
}

/// Why a node with an OS may not answer.
fn absences() -> [Suspect; 3] {
    [
        Suspect::new(
            "off",
            "a machine that is off or unplugged",
            "`rackctl node power status` says off, or its switch port has no link.",
            "Switch it on, and check its cable.",
        ),
        Suspect::new(
            "nic_replaced",
            "a replaced NIC",
            "Its switch port shows a MAC that is not the node's, which `rackctl lease list` may \
             have too.",
            "Correct the node's `mac`. Its OS sets up its network by the old MAC, so correct that \
             on its console, or deploy it again.",
        ),
        Suspect::new(
            "os_network",
            "an OS that hangs or has lost its address",
            "Its console does not respond, or `ip address` there lacks the address.",
            "Repair its network settings, or restart it.",
        ),
    ]
}
