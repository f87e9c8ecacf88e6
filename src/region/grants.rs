//! Where grants are made: for a deployment that writes, and for an erase.

use super::{
    commands::each,
    store::{Tx, tables},
};
use crate::{
    api::{Destroys, Error, NodeView, Release},
    link::rack::Poll,
    model::{
        BootMode, Covers, Deployment, Disk, DiskId, Erase, Grant, Name, Node, Payload, Profile,
        Task, Time,
    },
};

/// `None` for a system that runs from RAM.
pub fn for_deployment(
    node: &Node,
    rack: &Name,
    deployment: &Deployment,
    overwrite: bool,
) -> Result<Option<Grant>, String> {
    let profile = &deployment.profile;
    let disks = node
        .inventory
        .as_ref()
        .filter(|_| overwrite || !node.unconfirmed)
        .map(|inventory| &inventory.disks[..]);
    let unseen = if overwrite {
        Covers::Any
    } else {
        Covers::Blank
    };
    let (task, covers) = match deployment.images.first().map(|image| &image.payload) {
        Some(Payload::Disk(image)) => {
            let hints = node
                .spec
                .disk
                .as_deref()
                .or(profile.disk.as_ref())
                .cloned()
                .unwrap_or_default();
            let chosen = disks.map(|disks| {
                hints
                    .choose(disks, image.size_bytes)
                    .map(|disk| name([disk], disks))
            });
            let covers = chosen.transpose()?.unwrap_or(unseen);
            (Task::Install(hints), covers)
        }
        _ if profile.boot == Some(BootMode::Once) => (
            Task::Installer,
            disks
                .filter(|_| !overwrite)
                .map_or(unseen, |disks| name(fixed(disks), disks)),
        ),
        _ => return Ok(None),
    };
    Ok(Some(Grant::new(
        rack.clone(),
        deployment.started,
        profile.timeout.0,
        task,
        covers,
    )))
}

pub fn release(tx: &mut Tx<'_>, request: &Release) -> Result<Vec<NodeView>, Error> {
    if request.all_disks && request.erase.is_none() {
        return Err(Error::invalid(
            "all_disks says which disks to erase, so it needs erase",
        ));
    }
    each(
        tx,
        &request.nodes,
        "released",
        request.dry_run,
        |tx, _, node| {
            node.check_unprotected().map_err(Error::conflict)?;
            let grant = request
                .erase
                .map(|how| for_erase(node, tx.now, how, request.all_disks))
                .transpose();
            let grant = grant.map_err(|reason| {
                Error::conflict(format!("cannot erase {}: {reason}", node.name))
            })?;
            node.release(grant).map_err(Error::conflict)?;
            check_agreed(node, request.if_destroys.as_ref())
        },
    )
}

/// Takes back a rack's grants when it, or the region, has lost part of its past
/// and so may not know that one was spent.
pub fn void_if_forgotten(tx: &mut Tx<'_>, rack: &Name, poll: Poll) -> Result<(), Error> {
    let known = tx.get(tables::INCARNATIONS, rack.as_str())?;
    tx.put(tables::INCARNATIONS, rack.as_str(), &poll.incarnation)?;
    let forgetful = match poll.have {
        Some(have) if !tx.has_passed(have)? => RESTORED,
        _ if known.is_some_and(|known| known != poll.incarnation) => "its rack was rebuilt",
        _ => return Ok(()),
    };
    let nodes = tx.share_since(rack, 0)?;
    void(tx, nodes, forgetful).map(drop)
}

pub const RESTORED: &str = "the region was restored";

pub fn void_cause(forgetful: &str) -> String {
    format!(
        "Its grant is void, since {forgetful} and it may have been spent. If its OS is installed, run `rackctl node adopt`."
    )
}

/// Returns how many grants there were.
pub fn void(tx: &mut Tx<'_>, nodes: Vec<Node>, forgetful: &str) -> Result<usize, Error> {
    let mut voided = 0;
    for mut node in nodes
        .into_iter()
        .filter(|node| node.grant.is_some() || node.wake.is_some())
    {
        node.wake = None;
        if node.grant.is_some() {
            let cause = void_cause(forgetful);
            voided += 1;
            node.fail(&cause);
            tx.node_event(
                "node.failed",
                &node,
                format!("{} failed: {cause}", node.name),
            )?;
        }
        tx.put_nodes(&[node])?;
    }
    Ok(voided)
}

/// The disks or the profile may have changed while the operator was reading the prompt.
pub fn check_agreed(node: &Node, agreed: Option<&Destroys>) -> Result<(), Error> {
    let destroys = node.destroys();
    if destroys.is_empty() || agreed.is_none_or(|agreed| agreed.get(&node.name) == Some(&destroys))
    {
        return Ok(());
    }
    Err(Error::conflict(format!(
        "what this would destroy on {} has changed since it was shown; run the command again",
        node.name
    )))
}

/// Covers the disk that rackd installed on, or the only one there is.
fn for_erase(node: &Node, now: Time, how: Erase, all: bool) -> Result<Grant, String> {
    let (inventory, rack) = node.inventory.as_ref().zip(node.rack.as_ref()).ok_or(
        "its disks have never been reported; release it without erasing, and let it boot from the network first",
    )?;
    let disks = &inventory.disks[..];
    let covers = match (&node.system_disk, fixed(disks).count()) {
        (Some(disk), _) if !all => Covers::Disks(vec![disk.clone()]),
        (_, 0) => return Err("it has no fixed disk".to_owned()),
        (_, count) if all || count == 1 => name(fixed(disks), disks),
        (_, count) => {
            return Err(format!(
                "rackd installed on none of its {count} disks; add --all-disks to erase them all"
            ));
        }
    };
    Ok(Grant::new(
        rack.clone(),
        now,
        Profile::DEFAULT_TIMEOUT.0,
        Task::Erase(how),
        covers,
    ))
}

fn fixed(disks: &[Disk]) -> impl Iterator<Item = &Disk> {
    disks.iter().filter(|disk| !disk.removable)
}

fn name<'a>(chosen: impl IntoIterator<Item = &'a Disk>, all: &[Disk]) -> Covers {
    Covers::Disks(
        chosen
            .into_iter()
            .map(|disk| DiskId::of(disk, all))
            .collect(),
    )
}
