//! The agent has started, and enlists.

use super::{BootService, Denial, Visitor};
use crate::{
    activity::{BootFlag, Report},
    peer::Writer,
    timeline::{Step, Unproved},
};
use rackd_model::{
    Fact, FactKind, Id, Identified, Identity, Inventory, Mac, Node, Time, Tpm, Unknown, View,
    limits,
};
use rackd_protocol::link::agent::{Enlistment, Order, Orders};
use std::{sync::Arc, time::Duration};

/// The same report within this time is an agent that missed its answer.
const RESEND: Duration = Duration::from_secs(60);
/// A conflict is told to the region no more often than this.
const CONFLICT_INTERVAL: Duration = Duration::from_secs(600);
/// NICs and disks of all waiting machines together, which bounds their memory.
const WAITING_DEVICES: usize = 25 * limits::RACK_WAITING;

impl BootService {
    pub(super) async fn enlist(
        &self,
        visitor: &Visitor,
        enlistment: Enlistment,
    ) -> Result<Orders, Denial> {
        let (mac, has_os) = (enlistment.mac, enlistment.inventory.has_os());
        self.activity.take(mac, BootFlag::InFirstStage);
        match self
            .record_enlistment(visitor, mac, enlistment.inventory)
            .await
        {
            Ok(_) => {
                self.saw_about(mac, visitor, Step::Enlisted);
                self.note_abilities(mac, &enlistment.can);
                Ok(self.tell(visitor, mac))
            }
            Err(denial) => {
                let step = match denial {
                    Denial::Unproved(reason) => Step::Unproved(reason),
                    Denial::Conflict(_) => Step::EnlistConflict(denial.to_string()),
                    _ => Step::EnlistRefused(denial.to_string()),
                };
                self.saw(visitor, step);
                if !has_os || !visitor.is(mac) || matches!(denial, Denial::NotYet(_)) {
                    return Err(denial);
                }
                self.activity.set(mac, BootFlag::Rejected);
                Ok(Orders {
                    rack: self.ledger.rack.clone(),
                    name: None,
                    state: None,
                    message: format!("Not enlisted: {denial}. Returning to the OS on the disk."),
                    order: Order::Reboot,
                })
            }
        }
    }

    /// Returns the inventory as it was recorded.
    pub(super) async fn record_enlistment(
        &self,
        visitor: &Visitor,
        mac: Mac,
        mut inventory: Inventory,
    ) -> Result<Arc<Inventory>, Denial> {
        // What was proved counts, and never what was said.
        let key = visitor.agent()?.tpm;
        inventory.tpm = Some(Tpm { key });
        let mut inventory = inventory.checked().map_err(Denial::forbidden)?;
        let known = self.ledger.view().nodes.by_mac(mac).cloned();
        if let Some(node) = known.filter(|it| it.contradiction(&inventory).is_none())
            && let Some(known) = &node.inventory
        {
            inventory.keep_unheard(known);
        }
        // Thousands are kept, and a copy has none of the spare room that reading leaves in lists.
        let inventory = Arc::new(inventory.clone());
        if !visitor.is(mac) {
            return Err(not_its_address(visitor, mac));
        }
        let nic = visitor.mac.unwrap_or(mac);
        let (at, ip, mut conflict) = (self.ledger.clock.now(), visitor.ip, None);
        let receipt = self.ledger.record(|view| {
            if view.nodes.by_mac(mac).is_none() && !inventory.identity(mac).contains(&mac) {
                return Err(Denial::Forbidden(format!("{mac} is a USB NIC, which identifies no machine; boot from another NIC, or declare that MAC")));
            }
            let needs_tpm = |node: Option<&Node>| {
                let subnet = view.subnet_of(visitor.ip).map(|(_, subnet)| subnet);
                key.is_none() && view.site.identity_on(node.map(|it| &it.spec), subnet) == Identity::Tpm
            };
            let identified = match view.nodes.identify(mac, &inventory) {
                // Listing a declared NIC must not pass for having come through it.
                Identified::Node(node) if node.is_unverified() && node.declares(mac) && !node.declares(nic) => {
                    return Err(not_its_address(visitor, mac));
                }
                Identified::Node(node) if self.peers.knows_other_tpm(node, key) => {
                    let reason = format!("{} has enlisted at the other rack with another TPM", node.name);
                    Identified::Conflict { node, reason }
                }
                other => other,
            };
            let node = match identified {
                Identified::Conflict { node, reason } => {
                    if is_other_hardware(view, visitor, &inventory) {
                        self.activity.set(nic, BootFlag::Suspect);
                    }
                    let lately = at - CONFLICT_INTERVAL;
                    let told = self.timelines.saw(
                        mac,
                        lately,
                        |step| matches!(step, Step::EnlistConflict(said) if *said == reason),
                    );
                    conflict = Some(reason.clone());
                    let quiet = told || self.activity.reports_too_often(node.id, Report::Conflict);
                    return Ok((!quiet).then_some(Fact {
                        at,
                        node: node.id,
                        mac: None,
                        what: FactKind::Conflict { mac, reason },
                    }));
                }
                Identified::Node(node) if needs_tpm(Some(node)) => return Err(Denial::Unproved(Unproved::NoTpm)),
                Identified::Nobody if needs_tpm(None) => return Err(Denial::Unproved(Unproved::NoTpm)),
                Identified::Node(node) if is_resend(node, &inventory, visitor, at) => {
                    return Ok(None);
                }
                Identified::Node(node) if self.activity.reports_too_often(node.id, Report::Inventory) => {
                    return Err(Denial::NotYet("this machine has reported too often in the last ten minutes".to_owned()));
                }
                Identified::Node(node) => {
                    // Before the fact, which may ask for a start that this agent can do without.
                    self.activity.agent_spoke(node.id);
                    node.id
                }
                Identified::Nobody => admit_unknown(view, visitor).map(|()| Id::random())?,
            };
            if view.nodes.unaccepted().devices >= WAITING_DEVICES
                && !view.nodes.get(node).is_some_and(|node| node.is_accepted())
            {
                return Err(Denial::NotYet(format!(
                    "the waiting machines are at the limit of {WAITING_DEVICES} NICs and disks"
                )));
            }
            Ok(Some(Fact {
                at,
                node,
                mac: None,
                what: FactKind::Enlisted {
                    mac,
                    ip,
                    inventory: inventory.clone(), grant: view.nodes.get(node)
                        .filter(|node| self.peers.writer(view, node) == Writer::Here)
                        .and_then(|node| Some(node.grant.as_ref()?.id)),
                },
            }))
        })?;
        receipt.durable().await?;
        if let Some(reason) = conflict {
            return Err(Denial::Conflict(reason));
        }
        self.activity.take(nic, BootFlag::Suspect);
        Ok(inventory)
    }
}

pub(super) fn not_its_address(visitor: &Visitor, mac: Mac) -> Denial {
    Denial::Forbidden(format!("{} is not the address of {mac}", visitor.ip))
}

/// Whether the visitor has an accepted node's own NIC, and another board.
fn is_other_hardware(view: &View, visitor: &Visitor, report: &Inventory) -> bool {
    let node = visitor.mac.and_then(|mac| view.nodes.by_mac(mac));
    node.filter(|node| node.is_accepted())
        .and_then(|node| node.contradiction(report))
        .is_some()
}

fn is_resend(node: &Node, inventory: &Arc<Inventory>, visitor: &Visitor, now: Time) -> bool {
    node.inventory.as_ref() == Some(inventory)
        && node.seen_ip == Some(visitor.ip)
        && node.grant.as_ref().is_none_or(|grant| {
            !grant.needs_inspection() && (!grant.must_erase || inventory.has_talos())
        })
        && node.enlisted.is_some_and(|at| now.since(at) < RESEND)
}

fn admit_unknown(view: &View, visitor: &Visitor) -> Result<(), Denial> {
    if let Some((name, _)) = visitor.mac.and_then(|it| view.site.reservations.by_mac(it)) {
        return Err(Denial::Forbidden(format!("it is the reservation {name}")));
    }
    let subnet = view.subnet_of(visitor.ip);
    if subnet.is_none_or(|(_, subnet)| subnet.unknown == Unknown::Ignore) {
        return Err(Denial::forbidden("this subnet ignores unknown machines"));
    }
    if view.nodes.unaccepted().nodes >= limits::RACK_WAITING
        || view.nodes.len() >= limits::RACK_NODES
    {
        let (waiting, nodes) = (limits::RACK_WAITING, limits::RACK_NODES);
        return Err(Denial::NotYet(format!(
            "the rack is at its limit of {waiting} waiting machines or {nodes} nodes"
        )));
    }
    Ok(())
}
