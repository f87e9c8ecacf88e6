//! What a waiting agent is told to do.

use super::{BootService, Denial, Visitor, agent::not_its_address};
use crate::{
    activity::BootFlag,
    peer::Writer,
    timeline::{Step, Unproved},
};
use rackd_model::{Mac, Node, Starter, State, View};
use rackd_protocol::link::agent::{Order, Orders, POLL_HOLD, Wait};
use tokio::time::{Instant, timeout_at};

/// An agent that waits for its orders to change.
pub(super) struct Waiting {
    visitor: Visitor,
    wait: Wait,
}

impl BootService {
    /// Behind a router and beside another DHCP server, a rack that restarted
    /// knows a waiting agent only by the address that it enlisted from.
    fn check_address(&self, visitor: &Visitor, mac: Mac) -> Result<(), Denial> {
        let seen = || self.ledger.view().nodes.by_mac(mac)?.seen_ip;
        match visitor.is(mac) || (visitor.mac.is_none() && seen() == Some(visitor.ip)) {
            true => Ok(()),
            false => Err(not_its_address(visitor, mac)),
        }
    }

    pub(super) fn admit_wait(&self, visitor: Visitor, wait: Wait) -> Result<Waiting, Denial> {
        self.check_address(&visitor, wait.mac)?;
        Ok(Waiting { visitor, wait })
    }

    /// Tells whether the orders have come to differ from the agent's last.
    pub(super) async fn await_orders(&self, Waiting { visitor, wait }: &Waiting) -> bool {
        let (mut bell, deadline) = (self.ledger.bell(wait.mac), Instant::now() + POLL_HOLD);
        let changed = || self.orders(&self.ledger.view(), wait.mac).digest() != wait.last;
        while !changed() {
            if !matches!(timeout_at(deadline, bell.changed()).await, Ok(Ok(()))) {
                return self.tell(visitor, wait.mac).digest() != wait.last;
            }
        }
        true
    }

    pub(super) fn give_orders(&self, visitor: &Visitor, mac: Mac) -> Result<Orders, Denial> {
        self.check_address(visitor, mac)?;
        let node = self.ledger.view().nodes.by_mac(mac).cloned();
        // It then enlists, which records the conflict.
        if node.is_some_and(|node| !visitor.has_tpm_of(&node)) {
            return Err(Denial::forbidden(
                "this machine does not have the node's TPM",
            ));
        }
        let mut orders = self.tell(visitor, mac);
        // An address is too little to act on, and a restart lets the rack hear its DHCP.
        if !visitor.is(mac) && orders.order != Order::Wait {
            orders.order = Order::Reboot;
        }
        Ok(orders)
    }

    pub(super) fn tell(&self, visitor: &Visitor, mac: Mac) -> Orders {
        let orders = self.orders(&self.ledger.view(), mac);
        if orders.order == Order::Reboot && orders.state == Some(State::New) {
            self.activity.set(mac, BootFlag::ReturningToDisk);
        }
        let (message, rebooting) = (orders.message.clone(), orders.order == Order::Reboot);
        self.saw_about(mac, visitor, Step::Agent { message, rebooting });
        orders
    }

    pub(super) fn orders(&self, view: &View, mac: Mac) -> Orders {
        let node = view.nodes.by_mac(mac);
        let (order, message) = match node {
            Some(_) if self.activity.has(mac, BootFlag::Suspect) => (
                Order::Enlist,
                "Other hardware has used this MAC, so the rack needs the inventory again."
                    .to_owned(),
            ),
            Some(node) => match self.peers.writer(view, node) {
                Writer::Here => self.order_for(view, node, mac),
                Writer::Unsure => (
                    Order::Wait,
                    "The rack is checking its grant with its region or its peer.".to_owned(),
                ),
                Writer::Peer(rack, http_address) => (
                    (http_address.and_then(|address| self.peers.endpoint(&rack, address)))
                        .map_or(Order::Wait, |to| Order::Move { to }),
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

    fn order_for(&self, view: &View, node: &Node, mac: Mac) -> (Order, String) {
        let wait = |message: &str| (Order::Wait, message.to_owned());
        let reboot = |message: &str| (Order::Reboot, message.to_owned());
        let (name, grant) = (&node.name, node.grant.as_deref());
        let inspecting = grant.is_some_and(|grant| grant.needs_inspection());
        let Some(inventory) = node
            .inventory
            .as_ref()
            .filter(|it| !inspecting && it.tpm.is_some())
        else {
            let message = "The rack needs this machine's inventory.";
            return (Order::Enlist, message.to_owned());
        };
        if view.site.wants_bmc_user(node) {
            return (Order::MakeBmcUser, "Making a user in the BMC.".to_owned());
        }
        if let Some(order) = self.order_steps(view, node, mac) {
            return order;
        }
        let for_agent = grant.filter(|grant| grant.needs_agent());
        let work = for_agent.map(|grant| Order::Work { grant: grant.id });
        if let Some(deployment) = &node.deployment {
            let (profile, arch) = (&deployment.profile_name, inventory.arch);
            return match (deployment.image(arch), work) {
                _ if deployment.on_disk => reboot("Starting the OS on the disk."),
                (None, _) => wait(&format!("The profile {profile} has no image for {arch}.")),
                (Some(image), _) if self.cache.lacking(deployment.blobs_for(image)).is_some() => {
                    let image = &image.name;
                    wait(&format!(
                        "Waiting for the image {image} to reach this rack."
                    ))
                }
                (_, Some(work)) if grant.is_some_and(|it| it.must_erase) => (
                    work,
                    format!("Erasing the old Talos for the profile {profile}."),
                ),
                (_, Some(work)) => (work, format!("Installing the profile {profile}.")),
                (_, None) => match view.site.starter(node, deployment) {
                    Starter::Agent => (
                        Order::Start {
                            deployment: deployment.id,
                        },
                        format!("Starting the profile {profile}."),
                    ),
                    Starter::Loader => reboot(&format!("Restarting into the profile {profile}.")),
                    Starter::Undecided => wait(&format!(
                        "Not starting the profile {profile}: {}.",
                        Unproved::NoTpm
                    )),
                },
            };
        }
        if let Some(work) = work {
            return (work, "Erasing.".to_owned());
        }
        let cause = node.cause.as_deref().unwrap_or_default();
        match node.state {
            State::Deployed => reboot("Returning to the OS on the disk."),
            State::New | State::Rejected if inventory.has_os() => {
                reboot("Enlisted. Returning to the OS on the disk.")
            }
            State::New => wait(&format!("Waiting for `rackctl enlist accept {name}`.")),
            State::Rejected => wait("An operator rejected this machine."),
            State::Failed if node.is_held_by_steps() => wait(cause),
            State::Failed => wait(&format!("Its job failed. {cause}")),
            _ => wait(&format!("Waiting for `rackctl node deploy {name}`.")),
        }
    }
}
