//! One order for one node, with all that it needs, and the choice of driver.

use super::{
    Done, Error, Result, Trust,
    driver::{Driver, drive, retry},
    incus::Incus,
    ipmi::Ipmi,
    libvirt::Libvirt,
    proxmox::Proxmox,
    redfish::{Medium, Redfish},
    webhook::Webhook,
};
use rackd_model::{Blueprint, Control, Digest, Hypervisor, Id, Node, Problem, Secret, View};
use rackd_protocol::{
    api::{Power, PowerFault, Switch},
    link::power::Order,
};
use std::sync::Arc;

pub struct Job {
    node: Arc<Node>,
    order: Order,
    control: Control,
    /// Empty where the control names none.
    secret: Secret,
    /// Only for composing and decomposing.
    blueprint: Option<Blueprint>,
    /// What a network boot starts from, in place of PXE.
    medium: Option<Medium>,
    errand: Option<Errand>,
}

/// What a rack does at a BMC of its own accord. None of it switches the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    /// Finds out, in one try, whether it could be booted.
    Check,
    /// Has its next boot start from the medium.
    Insert,
    Eject,
    /// Only finds out whether it is on.
    Look,
}

/// Which VM on a hypervisor is meant.
#[derive(Clone, Copy)]
pub(crate) enum Guest<'a> {
    /// The one that rackd made for the node.
    Composed,
    Named(&'a str),
}

impl Job {
    pub fn new(view: &View, node: Id, order: Order) -> Result<Self> {
        let (site, rack) = (&view.site, &view.rack);
        let node = view.nodes.get(node);
        let Some(node) = node.filter(|node| site.serves(rack, node)) else {
            return Err(Error::unconfigured(format!(
                "it is not a node of rack {rack}; give it an ip or a rack"
            )));
        };
        order.fits(node).map_err(Error::refused)?;
        if order == Order::Decompose {
            node.check_vm_keeps_nothing(site).map_err(Error::refused)?;
        }
        let incomplete = |table: &str, problems: Vec<Problem>| {
            let problems: Vec<_> = problems.iter().map(|it| format!("{table}.{it}")).collect();
            Error::unconfigured(problems.join("; "))
        };
        let blueprint = match order {
            Order::Compose | Order::Decompose => {
                let none = || Error::unconfigured("it is not a VM; set vm on it or on its role");
                let drawn = site.blueprint(&node.spec).ok_or_else(none)?;
                Some(drawn.map_err(|problems| incomplete("vm", problems))?)
            }
            Order::Status | Order::Switch { .. } => None,
        };
        let control = (view.control_of(node)).map_err(|it| Error::unconfigured(it.to_string()))?;
        let secret = match control.secret() {
            None => Secret::new(""),
            Some(name) => view.power_secret(name).cloned().ok_or_else(|| {
                Error::unconfigured(node.rack_doubt().unwrap_or_else(|| {
                    format!("there is no secret {name}; run `rackctl secret set {name}`")
                }))
            })?,
        };
        Ok(Self {
            node: node.clone(),
            order,
            control,
            secret,
            blueprint,
            medium: None,
            errand: None,
        })
    }

    pub fn booting_from(self, medium: Medium) -> Self {
        let medium = Some(medium);
        Self { medium, ..self }
    }

    /// Makes an errand of a job that only asks for the status.
    pub fn for_errand(self, errand: Errand) -> Self {
        let errand = Some(errand);
        Self { errand, ..self }
    }

    pub(super) fn is_errand(&self) -> bool {
        self.errand.is_some()
    }

    pub(super) fn cycles(&self) -> bool {
        matches!(self.order, Order::Switch { action, .. } if action == Switch::Cycle)
    }

    /// Tells one login at a BMC from every other.
    pub(super) fn login(&self) -> Option<Digest> {
        let (user, level) = match &self.control {
            Control::Redfish { login, .. } => (&login.as_ref()?.0, None),
            Control::Ipmi { user, options, .. } => (user, options.privilege),
            _ => return None,
        };
        let all = (self.address(), user, level, self.secret.expose());
        Some(Digest::of(format!("{all:?}").as_bytes()))
    }

    /// The same for all jobs that go to one device.
    pub(super) fn address(&self) -> String {
        match &self.control {
            Control::Redfish { server, .. } | Control::Webhook { server, .. } => {
                server.address.to_string()
            }
            Control::Ipmi { address, .. } => address.to_string(),
            Control::Guest { on, .. } | Control::Composed(on) => match on {
                Hypervisor::Libvirt(uri) => uri.to_string(),
                Hypervisor::Proxmox { server, .. } => server.address.to_string(),
                Hypervisor::Incus(host) => host.server.address.to_string(),
            },
            Control::Manual => String::new(),
        }
    }

    pub(super) fn device(&self) -> (&Node, &Control, &Secret) {
        (&self.node, &self.control, &self.secret)
    }

    pub(super) fn composes(&self) -> bool {
        self.order == Order::Compose
    }

    pub(super) async fn run(self, trust: &Arc<Trust>) -> Result<Done> {
        let (node, secret) = (&*self.node, &self.secret);
        let (action, network) = match self.order {
            Order::Switch { action, network } => (Some(action), network),
            _ => (None, false),
        };
        let (on, guest) = match &self.control {
            Control::Redfish { server, login } => {
                let login = login.as_ref().map(|(user, _)| (user.as_str(), secret));
                let bmc = Redfish::new(server, trust, login)?.booting_from(self.medium.as_ref());
                let unknown = Done::unchanged(Power::Unknown);
                return match self.errand {
                    None | Some(Errand::Look) => drive(bmc, action, network).await,
                    Some(Errand::Check) => bmc.check().await.map(Done::unchanged),
                    Some(Errand::Insert) => {
                        retry(|| bmc.boot_from_network()).await.and(Ok(unknown))
                    }
                    Some(Errand::Eject) => retry(|| bmc.eject()).await.and(Ok(unknown)),
                };
            }
            Control::Ipmi {
                address,
                user,
                options,
                ..
            } => {
                let ipmi = Ipmi::new(address, (user, secret), *options, node)?;
                if self.errand == Some(Errand::Check) {
                    return ipmi.state().await.map(Done::unchanged);
                }
                return drive(ipmi, action, network).await;
            }
            Control::Webhook { server, token } => {
                let token = token.as_ref().map(|_| secret);
                return drive(Webhook::new(server, trust, token, node)?, action, network).await;
            }
            Control::Manual if action.is_some() => {
                let message = "its power driver is manual, so somebody must press its button";
                return Err(Error::new(PowerFault::Manual, message));
            }
            Control::Manual => return Ok(Done::unchanged(Power::Unknown)),
            Control::Guest { on, name } => (
                on,
                Guest::Named(name.as_deref().unwrap_or(node.name.as_str())),
            ),
            Control::Composed(on) => (on, Guest::Composed),
        };
        let making = self.composes();
        match on {
            Hypervisor::Libvirt(uri) => {
                let host = Libvirt::new(uri, node, guest);
                match &self.blueprint {
                    Some(blueprint) if making => retry(|| host.compose(blueprint)).await,
                    Some(blueprint) => retry(|| host.decompose(blueprint)).await,
                    None => drive(host, action, network).await,
                }
            }
            Hypervisor::Proxmox { server, .. } => {
                let host = Proxmox::new(server, trust, secret, node, guest)?;
                match &self.blueprint {
                    Some(blueprint) if making => retry(|| host.compose(blueprint)).await,
                    Some(blueprint) => retry(|| host.decompose(blueprint)).await,
                    None => drive(host, action, network).await,
                }
            }
            Hypervisor::Incus(host) => {
                let host = Incus::new(host, trust, secret, node, guest)?;
                match &self.blueprint {
                    Some(blueprint) if making => retry(|| host.compose(blueprint)).await,
                    Some(blueprint) => retry(|| host.decompose(blueprint)).await,
                    None => drive(host, action, network).await,
                }
            }
        }
    }
}
