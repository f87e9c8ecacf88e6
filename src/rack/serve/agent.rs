//! The agent has started: it enlists, and then waits for orders.

use super::{Denial, Visitor};
use crate::{
    link::agent::{Enlistment, Order, Orders, POLL_HOLD, Poll},
    model::{
        Fact, Happening, Id, Identified, Inventory, Mac, Node, State, Task, Time, Unknown, View,
        limits,
    },
    rack::{
        Rack,
        marks::{Mark, Report},
        peer::Writer,
        timeline::Step,
    },
};
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, timeout_at};

/// The same report within this time is an agent that missed its answer.
const RESEND: Duration = Duration::from_secs(60);
/// A conflict is told to the region no more often than this.
const CONFLICT_INTERVAL: Duration = Duration::from_secs(600);
/// NICs and disks of all waiting machines together, which bounds their memory.
const WAITING_DEVICES: usize = 25 * limits::RACK_WAITING;

/// An agent that has asked for its next orders.
pub(super) struct Waiting {
    visitor: Visitor,
    poll: Poll,
    /// It is known only by the address that it once enlisted from.
    remembered: bool,
}

impl Rack {
    pub(super) async fn enlist(
        &self,
        visitor: &Visitor,
        enlistment: Enlistment,
    ) -> Result<Orders, Denial> {
        let (mac, has_os) = (enlistment.mac, enlistment.inventory.has_os());
        match self.record_enlistment(visitor, enlistment).await {
            Ok(_) => {
                self.saw_about(mac, visitor, Step::Enlisted);
                Ok(self.tell(visitor, mac))
            }
            Err(denial) => {
                let step = match denial {
                    Denial::Conflict(_) => Step::EnlistConflict,
                    _ => Step::EnlistRefused,
                };
                self.saw(visitor, step(denial.to_string()));
                if !has_os || !visitor.is(mac) || matches!(denial, Denial::NotYet(_)) {
                    return Err(denial);
                }
                self.marks.set(mac, Mark::TurnedAway);
                let (rack, message) = (
                    self.settings.name.clone(),
                    format!("Not enlisted: {denial}. Returning to the OS on the disk."),
                );
                Ok(Orders {
                    rack,
                    name: None,
                    state: None,
                    message,
                    order: Order::Reboot,
                })
            }
        }
    }

    /// Returns the inventory as it was recorded.
    pub(super) async fn record_enlistment(
        &self,
        visitor: &Visitor,
        Enlistment { mac, inventory }: Enlistment,
    ) -> Result<Arc<Inventory>, Denial> {
        let inventory = Arc::new(inventory.checked().map_err(Denial::Forbidden)?);
        if !visitor.is(mac) {
            return Err(not_its_address(visitor, mac));
        }
        let nic = visitor.mac.unwrap_or(mac);
        let (at, ip, mut conflict) = (self.ledger.clock.now(), visitor.ip, None);
        let receipt = self.ledger.record(|view| {
            if view.nodes.by_mac(mac).is_none() && !inventory.identity(mac).contains(&mac) {
                return Err(Denial::Forbidden(format!("{mac} is a USB NIC, which identifies no machine; boot from another NIC, or declare that MAC")));
            }
            let node = match view.nodes.identify(mac, &inventory) {
                Identified::Conflict { node, reason } => {
                    if is_other_hardware(view, visitor, &inventory) {
                        self.marks.set(nic, Mark::Doubted);
                    }
                    let lately = at - CONFLICT_INTERVAL;
                    let told = self.timelines.saw(
                        mac,
                        lately,
                        |step| matches!(step, Step::EnlistConflict(said) if *said == reason),
                    );
                    conflict = Some(reason.clone());
                    let quiet = told || self.marks.reports_too_often(node.id, Report::Conflict);
                    return Ok((!quiet).then_some(Fact {
                        at,
                        node: node.id,
                        mac: None,
                        what: Happening::Conflict { mac, reason },
                    }));
                }
                Identified::Node(node) if is_resend(node, &inventory, visitor, at) => {
                    return Ok(None);
                }
                Identified::Node(node) if self.marks.reports_too_often(node.id, Report::Inventory) => {
                    return Err(Denial::NotYet("this machine has reported too often in the last ten minutes".to_owned()));
                }
                Identified::Node(node) => node.id,
                Identified::Nobody => admit_stranger(view, visitor).map(|()| Id::random())?,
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
                what: Happening::Enlisted {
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
        self.marks.take(nic, Mark::Doubted);
        Ok(inventory)
    }

    pub(super) fn admit_poll(&self, visitor: Visitor, poll: Poll) -> Result<Waiting, Denial> {
        // Behind a router and beside another DHCP server, a rack that restarted
        // knows a waiting agent only by the address that it enlisted from.
        let node = self.ledger.view().nodes.by_mac(poll.mac).cloned();
        let remembered =
            visitor.mac.is_none() && node.is_some_and(|node| node.seen_ip == Some(visitor.ip));
        if !visitor.is(poll.mac) && !remembered {
            return Err(not_its_address(&visitor, poll.mac));
        }
        Ok(Waiting {
            visitor,
            poll,
            remembered,
        })
    }

    /// Waits until the orders differ from the agent's last.
    pub(super) async fn await_orders(&self, waiting: &Waiting) -> Orders {
        let Waiting { visitor, poll, .. } = waiting;
        let (mut bell, deadline) = (self.ledger.bell(poll.mac), Instant::now() + POLL_HOLD);
        while self.orders(poll.mac) == poll.last
            && matches!(timeout_at(deadline, bell.changed()).await, Ok(Ok(())))
        {}
        let mut orders = self.tell(visitor, poll.mac);
        // That is too little to act on, and a restart lets the rack hear its DHCP.
        if waiting.remembered && orders.order != Order::Wait {
            orders.order = Order::Reboot;
        }
        orders
    }

    pub(super) fn tell(&self, visitor: &Visitor, mac: Mac) -> Orders {
        let orders = self.orders(mac);
        if orders.order == Order::Reboot && orders.state == Some(State::New) {
            self.marks.set(mac, Mark::Homeward);
        }
        self.saw_about(
            mac,
            visitor,
            Step::Agent {
                message: orders.message.clone(),
                rebooting: orders.order == Order::Reboot,
            },
        );
        orders
    }

    fn orders(&self, mac: Mac) -> Orders {
        let view = self.ledger.view();
        let node = view.nodes.by_mac(mac);
        let (order, message) = match node {
            Some(_) if self.marks.has(mac, Mark::Doubted) => (
                Order::Enlist,
                "Other hardware has used this MAC, so the rack needs the inventory again."
                    .to_owned(),
            ),
            Some(node) => match self.peers.writer(&view, node) {
                Writer::Here => self.order_for(node),
                Writer::Unsure => (
                    Order::Wait,
                    "The rack is checking its grant with its region or its peer.".to_owned(),
                ),
                Writer::Peer(rack, door) => (
                    door.map_or(Order::Wait, |to| Order::Move { to }),
                    format!("The grant for this machine belongs to rack {rack}."),
                ),
            },
            None => (
                Order::Wait,
                "This machine is not a node of this rack any more. Restart it to enlist again."
                    .to_owned(),
            ),
        };
        Orders {
            rack: view.rack.clone(),
            name: node.map(|node| node.name.clone()),
            state: node.map(|node| node.state),
            message,
            order,
        }
    }

    fn order_for(&self, node: &Node) -> (Order, String) {
        let inspecting = node
            .grant
            .as_ref()
            .is_some_and(|grant| grant.needs_inspection());
        let Some(inventory) = node.inventory.as_ref().filter(|_| !inspecting) else {
            return (
                Order::Enlist,
                "The rack needs this machine's inventory.".to_owned(),
            );
        };
        let work = node
            .grant
            .as_ref()
            .filter(|grant| grant.task != Task::Installer)
            .map(|grant| Order::Work { grant: grant.id });
        if let Some(deployment) = &node.deployment {
            let profile = &deployment.profile_name;
            return match deployment.image(inventory.arch) {
                _ if deployment.on_disk => {
                    (Order::Reboot, "Starting the OS on the disk.".to_owned())
                }
                None => (
                    Order::Wait,
                    format!("The profile {profile} has no image for {}.", inventory.arch),
                ),
                Some(image) if self.cache.lacking(deployment.blobs_for(image)).is_some() => (
                    Order::Wait,
                    format!("Waiting for the image {} to reach this rack.", image.name),
                ),
                Some(_) => match work {
                    Some(work) => (work, format!("Installing the profile {profile}.")),
                    None => (
                        Order::Reboot,
                        format!("Restarting into the profile {profile}."),
                    ),
                },
            };
        }
        if let Some(work) = work {
            return (work, "Erasing.".to_owned());
        }
        match node.state {
            State::Deployed => (Order::Reboot, "Returning to the OS on the disk.".to_owned()),
            State::New | State::Rejected if inventory.has_os() => (
                Order::Reboot,
                "Enlisted. Returning to the OS on the disk.".to_owned(),
            ),
            State::New => (
                Order::Wait,
                format!("Waiting for `rackctl enlist accept {}`.", node.name),
            ),
            State::Rejected => (Order::Wait, "An operator rejected this machine.".to_owned()),
            State::Failed => (
                Order::Wait,
                format!(
                    "The deployment failed. {}",
                    node.cause.as_deref().unwrap_or_default()
                ),
            ),
            _ => (
                Order::Wait,
                format!("Waiting for `rackctl node deploy {}`.", node.name),
            ),
        }
    }
}

fn not_its_address(visitor: &Visitor, mac: Mac) -> Denial {
    Denial::Forbidden(format!("{} is not the address of {mac}", visitor.ip))
}

/// Whether the visitor has an accepted node's own NIC, and another board.
fn is_other_hardware(view: &View, visitor: &Visitor, report: &Inventory) -> bool {
    let node = visitor.mac.and_then(|mac| view.nodes.by_mac(mac));
    node.filter(|node| node.is_accepted())
        .and_then(|node| node.inventory.as_ref()?.contradiction(report))
        .is_some()
}

fn is_resend(node: &Node, inventory: &Arc<Inventory>, visitor: &Visitor, now: Time) -> bool {
    node.inventory.as_ref() == Some(inventory)
        && node.seen_ip == Some(visitor.ip)
        && node
            .grant
            .as_ref()
            .is_none_or(|grant| !grant.needs_inspection())
        && node
            .enlisted
            .is_some_and(|enlisted| now.since(enlisted) < RESEND)
}

fn admit_stranger(view: &View, visitor: &Visitor) -> Result<(), Denial> {
    if view
        .subnet_of(visitor.ip)
        .is_none_or(|(_, subnet)| subnet.unknown == Unknown::Ignore)
    {
        return Err(Denial::Forbidden(
            "this subnet ignores unknown machines".to_owned(),
        ));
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
