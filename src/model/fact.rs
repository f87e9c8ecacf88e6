//! What a rack saw happen, and what that does to a node.
//!
//! A rack applies each fact at once, and the region applies it again when it
//! arrives, with the same function. A fact that no longer fits the node, such
//! as a report for an aborted deployment, changes nothing.

use super::{
    Boot, Covers, Deployment, DiskId, Evidence, Id, Inventory, Label, Mac, Name, Node, NodeSpec,
    Origin, RackDecision, Site, State, Task, Time,
};
use serde::{Deserialize, Serialize};
use std::{net::Ipv4Addr, sync::Arc};

/// Enough to show what failed; a broken OS can report hundreds.
const WARNINGS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fact {
    pub at: Time,
    pub node: Id,
    /// Finds the node where the region has none with that id, since it declared
    /// the machine before it heard of its enlistment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mac: Option<Mac>,
    pub what: FactKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FactKind {
    Enlisted {
        mac: Mac,
        ip: Ipv4Addr,
        inventory: Arc<Inventory>,
        /// The grant that the rack knew of at the time.
        grant: Option<Id>,
    },
    /// An enlistment was refused. It changes nothing, but the operator must know.
    Conflict {
        mac: Mac,
        reason: String,
    },
    /// A node with no address of its own keeps this one until it is released.
    Addressed {
        /// For an adopted node that has none, the node's own id.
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
    /// The OS told its SSH host keys.
    Keyed {
        deployment: Id,
        keys: Vec<super::HostKey>,
    },
    Showed {
        deployment: Id,
        evidence: Evidence,
        /// Where it did so from.
        ip: Ipv4Addr,
    },
    /// A try at a grant begins, on these disks.
    Attempted {
        grant: Id,
        attempt: Id,
        disks: Vec<DiskId>,
        boot: Option<Boot>,
    },
    /// The recovery keys of a job, before it leaves. They change no node: only the region keeps them.
    Escrowed {
        keys: Vec<super::RecoveryKey>,
    },
    /// A password for the BMC's user, before the agent has it.
    BmcPassword {
        id: Id,
        password: super::Secret,
    },
    /// The agent has put that password into the BMC, or has tried to.
    BmcUser {
        id: Id,
        failure: Option<String>,
    },
    /// A grant's work is done, or its installer has been handed over.
    Spent {
        grant: Id,
        warnings: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        erasures: Vec<super::Erasure>,
    },
    /// `job` is the id of the deployment or of the grant.
    Failed {
        job: Id,
        cause: String,
    },
    StepBegan {
        name: Name,
        job: Id,
        attempt: Id,
        timeout: super::Span,
    },
    StepEnded {
        name: Name,
        attempt: Id,
        /// With its detail. A step that is no longer wanted has none.
        ending: Option<(super::StepOutcome, String)>,
    },
    /// The inventory has been taken, and every step of the inspection has ended.
    Inspected {
        inspection: Id,
    },
    /// Two machines have claimed one boot, and either may have its secrets.
    Exposed {
        deployment: Id,
        cause: String,
    },
    /// What `why` makes of a failure, while the rack still has its timeline.
    Explained {
        cause: String,
        explanation: Box<Explanation>,
    },
    /// The rack has taken up a request to start the machine.
    Woken {
        wake: Id,
    },
    /// The rack switched the node, worked on its VM or opened its console, or tried to.
    Power {
        change: PowerChange,
        /// Follows the node's name in an event.
        detail: String,
        /// Who asked the region for it.
        actor: Option<String>,
    },
    /// An operator gave a command at the rack's own socket.
    Decided {
        user: String,
        decision: RackDecision,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    pub stage: String,
    pub code: String,
    pub advice: String,
    pub inferred: bool,
    /// The lines of its serial console that show the cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub console: Vec<String>,
}

super::word_enum!(
    /// Each is the kind of an event, after `node.`.
    PowerChange, "a change of power" {
    Switched = "power",
    Failed = "power_failed",
    Composed = "composed",
    Decomposed = "decomposed",
    Console = "console",
});

impl Fact {
    pub fn about(node: &Node, at: Time, what: FactKind) -> Self {
        let (node, mac) = (node.id, Some(node.spec.mac));
        Self {
            at,
            node,
            mac,
            what,
        }
    }

    /// The node after this fact, as seen by `rack`; `None` if there is none.
    pub fn apply(&self, node: Option<&Node>, rack: &Name) -> Option<Node> {
        let mut node = match (node, &self.what) {
            (Some(node), _) => node.clone(),
            (None, FactKind::Enlisted { mac, inventory, .. }) => {
                let mac = inventory.identity(*mac)[0];
                let (name, spec) = (Label::for_mac(mac), NodeSpec::new(mac));
                Node {
                    state: State::New,
                    ..Node::declared(self.node, name, spec, Origin::Commands, &Site::default())
                }
            }
            (None, _) => return None,
        };
        self.catch_up(&mut node, rack);
        self.step(&mut node, rack);
        Some(node)
    }

    /// `None` where the fact does not fit.
    fn step(&self, node: &mut Node, rack: &Name) -> Option<()> {
        match &self.what {
            FactKind::Enlisted {
                mac,
                ip,
                inventory,
                grant,
            } => {
                let undecided = node.tpm().is_none() && !node.lacks_tpm();
                node.note_changes(inventory, self.at);
                node.note_bmc(inventory);
                node.seen_macs = inventory.identity(*mac);
                node.hear(*mac, inventory);
                node.learn_installer_disk(inventory);
                node.left_its_system();
                node.seen_ip = Some(*ip);
                node.enlisted = Some(self.at);
                node.inventory = Some(inventory.clone());
                node.rack.get_or_insert_with(|| rack.clone());
                if let Some(open) = &mut node.grant
                    && Some(open.id) == *grant
                    && open.task == Task::Installer
                    && open.needs_agent()
                {
                    open.inspected = true;
                    open.must_erase &= inventory.has_talos();
                    // The boot that the machine was started for has gone to the agent.
                    if !open.must_erase {
                        node.wake = Some(open.id);
                    }
                }
                // Likewise, where the agent was booted only to look for a TPM.
                if let Some(deployment) = &node.deployment
                    && (undecided && node.lacks_tpm() && node.job().is_some())
                    && (!deployment.installs() && deployment.has_secrets())
                {
                    node.wake = Some(deployment.id);
                }
                if node.state == State::Declared {
                    node.state = State::Ready;
                }
            }
            FactKind::Conflict { .. } | FactKind::Escrowed { .. } => {}
            FactKind::BmcPassword { id, .. } => {
                node.bmc_user.get_or_insert_default().given = Some(*id);
            }
            FactKind::BmcUser { id, failure } => node.settle_bmc_user(*id, failure.as_ref())?,
            FactKind::Decided { decision, .. } => self.decide(decision, node, rack),
            FactKind::Power { change, .. } => {
                // A step that an operator cuts off has not failed.
                node.steps
                    .running
                    .take_if(|_| *change == PowerChange::Switched);
                (*change == PowerChange::Decomposed).then(|| node.forget_hardware())?;
                node.old_ips.clear();
            }
            FactKind::Addressed { deployment, ip } => {
                (node.tenure() == Some(*deployment)).then_some(())?;
                // Two racks may each have given it one, and the first stands.
                node.reserved_ip()
                    .is_none()
                    .then(|| node.held_ip = Some(*ip))?;
            }
            FactKind::Booted { deployment, boot } => {
                let deployment = current(node, *deployment)?;
                deployment.boot = Some(boot.clone());
                deployment.warnings.clear();
                deployment.host_keys.clear();
                let from_ram = !deployment.installs();
                if from_ram && node.suspended.is_none() {
                    node.old_ips.clear();
                }
                node.wake = None;
            }
            FactKind::Warned {
                deployment,
                warning,
            } => {
                let warnings = &mut current(node, *deployment)?.warnings;
                (warnings.len() < WARNINGS && !warnings.contains(warning))
                    .then(|| warnings.push(warning.clone()))?;
            }
            FactKind::Keyed { deployment, keys } => {
                let keys = keys.iter().take(super::HostKey::PER_NODE);
                current(node, *deployment)?.host_keys = keys.cloned().collect();
            }
            FactKind::Showed {
                deployment,
                evidence,
                ip,
            } => {
                let deployment = current(node, *deployment)?;
                // What the agent fetches for a disk shows nothing about the OS.
                (deployment.on_disk || !deployment.installs()).then_some(())?;
                if *evidence == Evidence::Report {
                    deployment.boot.as_mut()?.closed = true;
                }
                // Evidence sorts from the strongest to the weakest.
                (*evidence <= deployment.profile.evidence()).then_some(())?;
                deployment.evidence = deployment.evidence.into_iter().chain([*evidence]).min();
                node.seen_ip = Some(*ip);
                if matches!(node.state, State::Deploying | State::Failed) {
                    (node.state, node.cause, node.wake) = (State::Deployed, None, None);
                }
            }
            FactKind::Attempted {
                grant,
                attempt,
                disks,
                boot,
            } => {
                let open = node.grant.as_mut().filter(|open| open.id == *grant);
                open.filter(|open| !open.attempts.contains(attempt))?
                    .attempt(*attempt, disks);
                (node.wake, node.unconfirmed) = (None, false);
                node.erasures.clear();
                node.deployment.as_mut()?.boot = boot.clone();
            }
            FactKind::Spent {
                grant,
                warnings,
                erasures,
            } => {
                spend(node, *grant, warnings)?;
                node.erasures.clone_from(erasures);
            }
            FactKind::Failed { job, cause } => {
                let its_grant = node.grant.as_ref().is_some_and(|grant| grant.id == *job);
                (its_grant || node.job() == Some(*job)).then(|| node.fail(cause))?;
            }
            FactKind::StepBegan {
                name,
                job,
                attempt,
                timeout,
            } => {
                node.steps.running = Some(Box::new(super::RunningStep {
                    name: name.clone(),
                    job: *job,
                    attempt: *attempt,
                    timeout: *timeout,
                    rack: rack.clone(),
                }));
                node.wake.take_if(|_| node.state == State::Inspecting);
            }
            FactKind::StepEnded {
                name,
                attempt,
                ending,
            } => node.end_step((*attempt, name), ending.as_ref(), self.at)?,
            FactKind::Inspected { inspection } => node.end_inspection(*inspection)?,
            FactKind::Exposed { deployment, cause } => {
                let boot = current(node, *deployment)?.boot.as_mut()?;
                (boot.closed, boot.agent, boot.earlier) = (true, None, None);
                // A rescue has a state to go back to.
                (node.state != State::Rescue).then(|| node.fail(cause))?;
            }
            FactKind::Explained { cause, explanation } => (node.cause.as_ref() == Some(cause))
                .then(|| node.explanation = Some(explanation.clone()))?,
            FactKind::Woken { wake } => drop(node.wake.take_if(|asked| asked == wake)?),
        }
        Some(())
    }
}

fn spend(node: &mut Node, id: Id, warnings: &[String]) -> Option<()> {
    let grant = node
        .grant
        .take_if(|grant| grant.id == id && !grant.attempts.is_empty())?;
    node.system_disk = None;
    node.note_layout(&grant);
    node.old_ips.clear();
    let Some(deployment) = &mut node.deployment else {
        node.rest();
        (node.erased, node.allocation) = (Some(id), None);
        return Some(());
    };
    deployment.on_disk = true;
    deployment.warnings = warnings.iter().take(WARNINGS).cloned().collect();
    let (Task::Install(_) | Task::Layout(..), Covers::Disks(disks)) = (grant.task, grant.covers)
    else {
        node.note_installer();
        return Some(());
    };
    if deployment.profile.evidence() != Evidence::Report {
        (deployment.evidence, node.state) = (Some(Evidence::Written), State::Deployed);
    }
    node.note_image_on(disks.first()?);
    Some(())
}

fn current(node: &mut Node, id: Id) -> Option<&mut Deployment> {
    node.deployment
        .as_deref_mut()
        .filter(|deployment| deployment.id == id)
}
