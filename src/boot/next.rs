//! Decides what a machine boots when its loader asks.

use derive_more::Display;
pub use rackd_model::DiskReason as Reason;
use rackd_model::{Arch, Covers, Deployment, Image, Node, Subnet, Task, Unknown};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, serde::Serialize, serde::Deserialize)]
pub enum Lack {
    #[display("the site has no enlist image for {_0}")]
    EnlistImage(Arch),
    /// Its deployment has no image for this architecture.
    #[display("its profile has no image for {_0}")]
    Architecture(Arch),
}

pub fn enlist(arch: Arch, agent: Option<&Image>) -> Next<'_> {
    agent
        .filter(|image| image.arch == Some(arch))
        .map_or(Next::Hold(Lack::EnlistImage(arch)), Next::Enlist)
}

/// Why it boots its own disk, if it does.
pub fn disk_reason(subnet: &Subnet, node: Option<&Node>) -> Option<Reason> {
    match node {
        Some(node) => node.disk_reason(),
        None => (subnet.unknown == Unknown::Ignore).then_some(Reason::Unknown),
    }
}

/// `agent` is the enlist image for `arch`, if there is one.
pub fn decide<'a>(
    subnet: &Subnet,
    node: Option<&'a Node>,
    arch: Arch,
    agent: Option<&'a Image>,
) -> Next<'a> {
    if let Some(reason) = disk_reason(subnet, node) {
        return Next::LocalDisk(reason);
    }
    let enlist = || enlist(arch, agent);
    let Some(node) = node else {
        return enlist();
    };
    let installer_is_due = node.grant.as_ref().is_some_and(|grant| {
        // With `--overwrite`, an installer serves a site that has no agent.
        let blind = grant.covers == Covers::Any && !grant.inspected && agent.is_none();
        grant.task == Task::Installer && (!grant.needs_agent() || blind)
    });
    match &node.deployment {
        Some(deployment) => match deployment.image(arch) {
            Some(_) if deployment.installs() && !installer_is_due => enlist(),
            Some(image) => Next::Deployment(deployment, image),
            None => Next::Hold(Lack::Architecture(arch)),
        },
        None => enlist(),
    }
}
