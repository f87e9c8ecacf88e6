//! Where grants are made: for a deployment that writes, and for an erase.

use crate::{
    api::{Destroys, Error},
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
    let (started, timeout) = (deployment.started, profile.timeout.0);
    Ok(Some(Grant {
        must_erase: task == Task::Installer && is_talos(profile),
        ..Grant::new(rack.clone(), started, timeout, task, covers)
    }))
}

/// Talos fetches no configuration if a disk holds one. Other installers overwrite
/// what they find, and some are told to keep partitions, so nothing is erased for them.
fn is_talos(profile: &Profile) -> bool {
    let keys = ["talos.platform=", "talos.config="];
    keys.iter().any(|key| profile.cmdline.contains(key))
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
pub fn for_erase(node: &Node, now: Time, how: Erase, all: bool) -> Result<Grant, String> {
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
