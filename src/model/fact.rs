//! What a rack saw happen, and what that does to a node.
//!
//! A rack applies each fact at once, and the region applies it again when it
//! arrives, with the same function. A fact that no longer fits the node, such
//! as a report for an aborted deployment, changes nothing.

use super::{
    Boot, Deployment, Evidence, Id, Inventory, Label, Mac, Name, Node, NodeSpec, Origin, Site,
    State, Time,
};
use serde::{Deserialize, Serialize};
use std::{net::Ipv4Addr, sync::Arc};

/// Enough to show what failed; a broken OS can report hundreds.
const WARNINGS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fact {
    pub at: Time,
    pub node: Id,
    pub what: Happening,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Happening {
    Enlisted {
        mac: Mac,
        ip: Ipv4Addr,
        inventory: Arc<Inventory>,
    },
    /// An enlistment was refused. It changes nothing, but the operator must know.
    Conflict {
        mac: Mac,
        reason: String,
    },
    /// A node with no address of its own keeps this one until it is released.
    Addressed {
        deployment: Id,
        ip: Ipv4Addr,
    },
    Booted {
        deployment: Id,
        boot: Boot,
    },
    Warned {
        deployment: Id,
        warning: String,
    },
    Showed {
        deployment: Id,
        evidence: Evidence,
        /// Where it did so from.
        ip: Ipv4Addr,
    },
    Failed {
        deployment: Id,
        cause: String,
    },
    /// The rack switched the node or worked on its VM, or tried to.
    Power {
        change: PowerChange,
        /// Follows the node's name in an event.
        detail: String,
        /// Who asked the region for it.
        actor: Option<String>,
    },
}

super::word_enum!(
    /// Each is the kind of an event, after `node.`.
    PowerChange, "a change of power" {
    Switched = "power",
    Failed = "power_failed",
    Composed = "composed",
    Decomposed = "decomposed",
});

impl Fact {
    /// The node after this fact, as seen by `rack`; `None` if there is none.
    pub fn apply(&self, node: Option<&Node>, rack: &Name) -> Option<Node> {
        let mut node = match (node, &self.what) {
            (Some(node), _) => node.clone(),
            (None, Happening::Enlisted { mac, inventory, .. }) => {
                let mac = inventory.identity(*mac)[0];
                let (name, spec) = (Label::for_mac(mac), NodeSpec::new(mac));
                Node {
                    state: State::New,
                    ..Node::declared(self.node, name, spec, Origin::Commands, &Site::default())
                }
            }
            (None, _) => return None,
        };
        self.step(&mut node, rack);
        Some(node)
    }

    /// `None` where the fact does not fit.
    fn step(&self, node: &mut Node, rack: &Name) -> Option<()> {
        match &self.what {
            Happening::Enlisted { mac, ip, inventory } => {
                node.seen_macs = inventory.identity(*mac);
                node.seen_ip = Some(*ip);
                node.enlisted = Some(self.at);
                node.inventory = Some(inventory.clone());
                node.rack.get_or_insert_with(|| rack.clone());
                if node.state == State::Declared {
                    node.state = State::Ready;
                }
            }
            Happening::Conflict { .. } => {}
            Happening::Power { change, .. } => {
                (*change == PowerChange::Decomposed).then(|| node.forget_hardware())?;
            }
            Happening::Addressed { deployment, ip } => {
                current(node, *deployment)?;
                node.spec.ip.is_none().then(|| node.held_ip = Some(*ip))?;
            }
            Happening::Booted { deployment, boot } => {
                let deployment = current(node, *deployment)?;
                deployment.boot = Some(boot.clone());
                deployment.warnings.clear();
            }
            Happening::Warned {
                deployment,
                warning,
            } => {
                let warnings = &mut current(node, *deployment)?.warnings;
                (warnings.len() < WARNINGS && !warnings.contains(warning))
                    .then(|| warnings.push(warning.clone()))?;
            }
            Happening::Showed {
                deployment,
                evidence,
                ip,
            } => {
                let deployment = current(node, *deployment)?;
                if *evidence == Evidence::Report {
                    deployment.boot.as_mut()?.closed = true;
                }
                // Evidence sorts from the strongest to the weakest.
                (*evidence <= deployment.profile.evidence()).then_some(())?;
                deployment.evidence = Some(
                    deployment
                        .evidence
                        .map_or(*evidence, |had| had.min(*evidence)),
                );
                node.seen_ip = Some(*ip);
                node.state = State::Deployed;
            }
            Happening::Failed { deployment, cause } => {
                current(node, *deployment)?;
                (node.state == State::Deploying).then_some(())?;
                (node.state, node.cause) = (State::Failed, Some(cause.clone()));
                node.deployment = None;
            }
        }
        Some(())
    }
}

fn current(node: &mut Node, id: Id) -> Option<&mut Deployment> {
    node.deployment
        .as_deref_mut()
        .filter(|deployment| deployment.id == id)
}
