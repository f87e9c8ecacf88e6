//! Takes in what a rack saw. A fact and the note that it was applied are one
//! transaction, so a fact that arrives again changes nothing.

use super::{
    decisions::{Reconciler, misdirected, tell_conflicts},
    pairs,
    replica::applied_key,
    store::{Error, Tx, tables},
};
use rackd_model::{
    Fact, FactKind, Id, Identified, Inventory, Mac, Name, Node, Nodes, RackDecision, State,
};
use rackd_protocol::{api, link::rack::Facts};
use std::slice;

/// Returns the sequence number of the last fact applied.
pub(crate) fn receive(tx: &mut Tx<'_>, rack: &Name, batch: Facts) -> Result<u64, api::Error> {
    let key = applied_key(rack, batch.incarnation);
    let mut applied = tx.get(tables::APPLIED, &key)?.unwrap_or(0);
    let (mut reconciler, own) = (Reconciler::new(rack), tx.actor.clone());
    for (sequence, fact) in batch.facts {
        if sequence > applied {
            // A deployment takes its profile from its cluster, and fixes its place there.
            if matches!(
                &fact.what,
                FactKind::Decided {
                    decision: RackDecision::Deploy(_),
                    ..
                }
            ) {
                reconciler.follow_clusters(tx)?;
            }
            // Its events tell when it happened, not when the link came back.
            tx.now = fact.at;
            tx.actor = fact.operator(rack).unwrap_or_else(|| own.clone());
            apply(tx, rack, &mut reconciler, fact)?;
            tx.tell_moves()?;
            applied = sequence;
            #[cfg(feature = "simulation")]
            rackd_model::simulation::witness(sequence);
        }
    }
    reconciler.follow_clusters(tx)?;
    tx.actor = own;
    tx.put(tables::APPLIED, &key, &applied)?;
    tx.concerns(Some(rack));
    Ok(applied)
}

fn apply(
    tx: &mut Tx<'_>,
    rack: &Name,
    reconciler: &mut Reconciler<'_>,
    fact: Fact,
) -> Result<(), api::Error> {
    match &fact.what {
        FactKind::Enlisted { mac, inventory, .. } => {
            return enlist(tx, rack, reconciler, (*mac, inventory), &fact);
        }
        FactKind::Addressed { ip, .. }
            if tx.node_by_ip(*ip)?.is_some()
                || reconciler.site(tx)?.reservations.by_ip(*ip).is_some() =>
        {
            return Ok(());
        }
        FactKind::Escrowed { keys } => {
            return Ok(super::recovery::keep(tx, rack, &fact, keys)?);
        }
        _ => {}
    }
    let node = match (tx.node(fact.node)?, fact.mac) {
        (None, Some(mac)) => tx.node_by_mac(mac)?,
        (node, _) => node,
    };
    // A rack speaks only for the nodes in its replica, and decides only for those that it serves.
    let decided = matches!(fact.what, FactKind::Decided { .. });
    let before = match node {
        Some(node) if node.rack.as_ref().map_or(!decided, |own| own == rack) => node,
        Some(node) if node.rack.is_some() && pairs::peer_may_say(tx, rack, &node, &fact)? => node,
        other => return Ok(misdirected(tx, rack, other, &fact)?),
    };
    if decided {
        return reconciler.decide(tx, &before, fact);
    }
    if let FactKind::Conflict { reason, .. } = &fact.what {
        return Ok(conflict(tx, &before, reason)?);
    }
    if let FactKind::Power {
        change,
        detail,
        actor,
    } = &fact.what
    {
        let own = tx.actor.clone();
        tx.actor = actor.clone().unwrap_or_else(|| own.clone());
        let message = format!("{} {detail}", before.name);
        tx.node_event(&format!("node.{change}"), &before, message)?;
        tx.actor = own;
    }
    let after = fact.apply(Some(&before), rack);
    let Some(node) = after.filter(|node| *node != before) else {
        return Ok(());
    };
    if !super::hardware::keep_passwords(tx, (&before, &node), &fact.what)? {
        return Ok(());
    }
    tx.put_nodes(slice::from_ref(&node))?;
    tell_conflicts(tx, &before, &node)?;
    if let FactKind::StepEnded { .. } | FactKind::Inspected { .. } = fact.what {
        return Ok(super::steps::tell(tx, &before, &node)?);
    }
    let freed = before.allocated_to().filter(|_| node.allocation.is_none());
    // The fact did not fit, and has only left its mark on a conflict.
    if node.stands_as(&before)
        || (node.state == State::Failed && node.conflicts != before.conflicts)
    {
        return Ok(());
    }
    let name = &node.name;
    let (kind, message) = match fact.what {
        FactKind::Booted { .. } => ("node.booting", format!("{name} is booting its deployment")),
        FactKind::Attempted { .. } => (
            "node.writing",
            format!("{name} may now write to {}", node.destroys().join("; ")),
        ),
        FactKind::Spent { erasures, .. } if node.deployment.is_none() => {
            let record: String = erasures.iter().map(|it| format!(". Erased {it}")).collect();
            let freed = freed.map(|owner| format!(", and is no longer allocated to {owner}"));
            let freed = freed.unwrap_or_default();
            ("node.erased", format!("{name} is erased{freed}{record}"))
        }
        FactKind::Spent { .. } => (
            "node.installed",
            format!("the install finished, and {name} boots from its disk"),
        ),
        FactKind::Warned { warning, .. } => ("node.warning", format!("{name}: {warning}")),
        FactKind::Failed { cause, .. } => ("node.failed", format!("{name} failed: {cause}")),
        FactKind::Exposed { cause, .. } => ("node.exposed", format!("{name} failed: {cause}")),
        FactKind::Showed { evidence, .. }
            if before.state != node.state && node.state == State::Deployed =>
        {
            let message = format!("{name} is deployed (evidence: {evidence})");
            ("node.deployed", message)
        }
        _ => return Ok(()),
    };
    tx.node_event(kind, &node, message)?;
    if freed.is_some() && !node.in_service() {
        reconciler.unfollowed.push(node);
    }
    Ok(())
}

/// The rack chose a node from what it knew, which may be behind. Here the MACs
/// decide again, against the whole site.
fn enlist(
    tx: &mut Tx<'_>,
    rack: &Name,
    reconciler: &mut Reconciler<'_>,
    (mac, inventory): (Mac, &Inventory),
    fact: &Fact,
) -> Result<(), api::Error> {
    let mut owners = Nodes::default();
    for mac in inventory.identity(mac).into_iter().chain([mac]) {
        tx.node_by_mac(mac)?
            .into_iter()
            .for_each(|node| owners.insert(node));
    }
    let identified = owners.identify(mac, inventory);
    let at_peer = match identified {
        Identified::Node(node) => pairs::enlists_at_peer(tx, rack, node, fact)?,
        _ => false,
    };
    let known = match identified {
        Identified::Conflict { node, reason } => return Ok(conflict(tx, node, &reason)?),
        Identified::Node(node)
            if !at_peer
                && node.is_accepted()
                && node.rack.as_ref().is_some_and(|own| own != rack) =>
        {
            let reason = format!(
                "it enlisted on rack {rack}, which is not its own; if it has moved, change its ip or rack"
            );
            return Ok(conflict(tx, node, &reason)?);
        }
        Identified::Node(node) => Some(node.as_ref()),
        Identified::Nobody => None,
    };
    let Some(mut node) = fact.apply(known, rack) else {
        return Ok(());
    };
    match known.filter(|_| at_peer) {
        // It stays with its own rack, which alone looks at its disks for a grant.
        Some(known) => (node.grant, node.wake) = (known.grant.clone(), known.wake),
        None => node.rack = Some(rack.clone()),
    }
    if known.is_some_and(|known| known.rack.is_none()) {
        node.doubt_rack(&tx.site()?, rack);
    }
    if known.is_none() {
        if tx.node(node.id)?.is_some() {
            node.id = Id::random();
        }
        if tx.node_by_name(node.name.as_str())?.is_some() {
            node.name = format!("node-{}", node.id)
                .parse()
                .map_err(Error::internal)?;
        }
    }
    if node.spec.role.is_some() || !node.spec.nic.is_empty() {
        node.keep_matches(reconciler.site(tx)?);
    }
    tx.put_nodes(slice::from_ref(&node))?;
    let mut message = format!("{} enlisted from {mac}", node.name);
    message.extend(
        inventory
            .tpm_key()
            .map(|key| format!(", with the TPM {key}")),
    );
    let bmc = node.reported_bmc();
    message.extend(bmc.map(|ip| format!(", with a BMC at {ip}")));
    tx.node_event("node.enlisted", &node, message)?;
    if let Some(known) = known {
        super::hardware::tell_changes(tx, known, &node)?;
    }
    // A cluster's templates see its members' NICs.
    if known.is_some_and(|it| it.membership.is_some() && it.matched != node.matched) {
        reconciler.unfollowed.push(node);
    }
    Ok(())
}

fn conflict(tx: &mut Tx<'_>, node: &Node, reason: &str) -> Result<(), Error> {
    let message = format!("an enlistment as {} changed nothing: {reason}", node.name);
    tracing::warn!("{message}");
    tx.node_event("node.conflict", node, message)
}
