//! Compares the nodes of each role, and names bad disks, hardware that has changed, and
//! reported BMCs that cannot be used.

use super::{Check, Severity};
use crate::ledger::Ledger;
use itertools::Itertools;
use rackd_model::{DiskState, NoControl, Node, OddityKind, State, View, oddities, plan::some};
use std::sync::Arc;

/// Of one check. A fault that a whole cabinet has must not bury the other checks.
const FINDINGS: usize = 100;
/// The view is let go after this many nodes, since DHCP may be waiting behind an update.
const AT_ONCE: usize = 200;

pub(super) fn checks(ledger: &Ledger) -> [Check; 2] {
    let rack = &ledger.rack;
    let mut served: Vec<Arc<Node>> = ledger.view().nodes.iter().cloned().collect();
    served.retain(|node| node.state != State::Rejected && node.inventory.is_some());
    served.sort_by(|a, b| a.name.cmp(&b.name));
    // The other rack of a pair tells of its own.
    let is_own = |node: &Node| node.rack.as_ref() == Some(rack);
    let (mut check, mut bmcs) = (Check::new("hardware"), Check::new("bmc_address"));
    let mut own = Vec::from_iter(served.iter().map(Arc::as_ref).filter(|it| is_own(it)));
    own.iter().for_each(|node| bad_disks(node, &mut check));
    own.retain(|node| node.is_accepted());
    for mut odd in oddities(served.iter().map(Arc::as_ref)) {
        odd.nodes.retain(|node| is_own(node));
        let names = Vec::from_iter(odd.nodes.iter().map(|it| &it.name));
        if !names.is_empty() {
            let message = format!("{}: {}", some("node", &names), odd.message);
            check.warn(message, fix(odd.kind));
        }
    }
    own.iter().for_each(|node| changes(node, &mut check));
    for nodes in own.chunks(AT_ONCE) {
        let view = ledger.view();
        nodes.iter().for_each(|node| bmc(&view, node, &mut bmcs));
    }
    [
        shortened(check).or_ok("no node differs from the others of its role, or has changed"),
        shortened(bmcs).or_ok("no reported BMC address is in doubt"),
    ]
}

fn shortened(mut check: Check) -> Check {
    if check.found.len() > FINDINGS {
        check.found.sort_by_key(|it| it.0 != Severity::Error);
        let more = check.found.split_off(FINDINGS).len();
        let message = format!("{more} more findings are left out");
        check.warn(message, "mend those above, and ask again");
    }
    check
}

fn fix(kind: OddityKind) -> &'static str {
    match kind {
        OddityKind::Parts => "reseat or replace the part; if it is meant, use another role",
        OddityKind::Link => "check the cable, the transceiver and the switch's port",
        OddityKind::Firmware => "update that firmware",
        OddityKind::Cable => {
            "move the cable, or correct the switch's port; if it is meant, use another zone"
        }
    }
}

fn bad_disks(node: &Node, check: &mut Check) {
    for disk in node.inventory.iter().flat_map(|it| &it.disks) {
        let Some(health) = &disk.health else {
            continue;
        };
        let (name, reason) = (&node.name, health.reason.iter().join(""));
        let told = |verb: &str| format!("node {name}: {} {verb}: {reason}", disk.identity());
        match health.state {
            DiskState::Good => {}
            DiskState::Warning => check.warn(told("has a warning"), "test or replace the disk"),
            DiskState::Failing => check.warn(told("is failing"), "replace the disk"),
        }
    }
}

fn changes(node: &Node, check: &mut Check) {
    let (name, changes) = (&node.name, node.hardware_changes().join("; "));
    if !changes.is_empty() {
        check.warn(
            format!("node {name} has changed: {changes}"),
            format!("if that is meant, run `rackctl node set {name} --unset hardware_changes`"),
        );
    }
}

fn bmc(view: &View, node: &Node, check: &mut Check) {
    let Some(keys) = view.site.power_keys(&node.spec) else {
        return;
    };
    let (name, control) = (&node.name, view.control_of(node));
    let fault = match &control {
        Err(NoControl::NoDriver | NoControl::Incomplete(_)) => None,
        Err(fault) => Some(fault.clone()),
        Ok(_) => node.bmc_user_failure(),
    };
    if let Some(fault) = fault.map(|it| it.to_string()) {
        let (message, fix) = fault
            .rsplit_once("; ")
            .unwrap_or((fault.as_str(), "set its power"));
        check.warn(format!("node {name}: {message}"), fix);
    }
    // A login of the node's own opens no other node's BMC.
    let is_shared = keys.make_user != Some(true) && keys.finds_address() && control.is_ok();
    let found = node.inventory.as_ref().and_then(|it| it.bmc.as_deref());
    if let Some(ip) = found.filter(|it| it.dhcp && is_shared).and_then(|it| it.ip)
        && !view.site.reserves_bmc(node, ip)
    {
        check.warn(
            format!("node {name}: its BMC has {ip} by DHCP, so another BMC may come to have it"),
            "give the BMC a reservation or a fixed address, or set make_user = true",
        );
    }
}
