//! Decides what a machine boots when its loader asks.

use crate::model::{Arch, Covers, Deployment, Image, Node, State, Subnet, Task, Unknown};

#[derive(Debug, PartialEq)]
pub enum Next<'a> {
    /// The agent, which takes inventory and waits.
    Enlist(&'a Image),
    Deployment(&'a Deployment, &'a Image),
    /// Whatever the machine would boot without us.
    LocalDisk(Reason),
    /// Nothing, until an operator acts.
    Hold(Lack),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Unknown,
    Rejected,
    /// It has enlisted, has an OS, and nobody has accepted it.
    Unaccepted,
    Deployed,
    /// It has an OS, and has just failed to enlist.
    Conflict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    EnlistImage(Arch),
    /// Its deployment has no image for this architecture.
    Architecture(Arch),
}

pub fn enlist(arch: Arch, agent: Option<&Image>) -> Next<'_> {
    agent
        .filter(|image| image.arch == Some(arch))
        .map_or(Next::Hold(Lack::EnlistImage(arch)), Next::Enlist)
}

/// `agent` is the enlist image for `arch`, if there is one.
pub fn decide<'a>(
    subnet: &Subnet,
    node: Option<&'a Node>,
    arch: Arch,
    agent: Option<&'a Image>,
) -> Next<'a> {
    let enlist = || enlist(arch, agent);
    let Some(node) = node else {
        return match subnet.unknown {
            Unknown::Enlist => enlist(),
            Unknown::Ignore => Next::LocalDisk(Reason::Unknown),
        };
    };
    let has_os = node
        .inventory
        .as_ref()
        .is_some_and(|inventory| inventory.has_os());
    let installer_is_due = node.grant.as_ref().is_some_and(|grant| {
        // With `--overwrite`, an installer serves a site that has no agent.
        let blind = grant.covers == Covers::Any && !grant.inspected && agent.is_none();
        grant.task == Task::Installer && (!grant.needs_agent() || blind)
    });
    match (node.state, &node.deployment) {
        (State::Rejected, _) => Next::LocalDisk(Reason::Rejected),
        (State::New, _) if has_os => Next::LocalDisk(Reason::Unaccepted),
        (State::Deployed, None) => Next::LocalDisk(Reason::Deployed),
        (_, Some(deployment)) if deployment.on_disk => Next::LocalDisk(Reason::Deployed),
        (_, Some(deployment)) => match deployment.image(arch) {
            Some(_) if deployment.installs() && !installer_is_due => enlist(),
            Some(image) => Next::Deployment(deployment, image),
            None => Next::Hold(Lack::Architecture(arch)),
        },
        (_, None) => enlist(),
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Unknown => "this subnet ignores unknown machines",
            Self::Rejected => "an operator rejected this machine",
            Self::Deployed => "its OS is there",
            Self::Conflict => "it has an OS, and its enlistment was a conflict",
            Self::Unaccepted => "it has an OS and has not been accepted",
        })
    }
}

impl std::fmt::Display for Lack {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::EnlistImage(arch) => write!(f, "the site has no enlist image for {arch}"),
            Self::Architecture(arch) => write!(f, "its profile has no image for {arch}"),
        }
    }
}
