//! Where grants are made: for a deployment that writes, and for an erase.

use super::{DiskError, Error};
use rackd_model::{
    BootMode, Covers, Deployment, Disk, DiskId, Erase, Grant, Name, Node, Payload, Profile, Task,
    Time,
};
use rackd_protocol::api::Destroys;

/// `None` for a system that runs from RAM.
pub fn for_deployment(
    node: &Node,
    rack: &Name,
    deployment: &Deployment,
    overwrite: bool,
) -> Result<Option<Grant>, DiskError> {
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
                let disk = hints.choose(disks, image.size_bytes)?;
                let fix = "add --overwrite, or name it in `disk` by its serial or wwn";
                check_spare(node, [disk], overwrite || hints.names(disk), fix)?;
                Ok::<_, DiskError>(name([disk], disks))
            });
            let covers = chosen.transpose()?.unwrap_or(unseen);
            (Task::Install(hints), covers)
        }
        _ if profile.boot == Some(BootMode::Once) => {
            let disks = disks.filter(|disks| !overwrite || fixed(disks).next().is_some());
            let fix = "an installer may write to any disk, so add --overwrite";
            check_spare(node, fixed(disks.unwrap_or_default()), overwrite, fix)?;
            let covers = disks.map_or(unseen, |disks| name(fixed(disks), disks));
            (Task::Installer, covers)
        }
        _ => return Ok(None),
    };
    let (started, timeout) = (deployment.started, profile.timeout.0);
    Ok(Some(Grant {
        must_erase: task == Task::Installer && is_talos(profile),
        ..Grant::new(rack.clone(), started, timeout, task, covers)
    }))
}

/// Unless they were `asked` for, the disks must be blank, or hold the node's own system.
fn check_spare<'a>(
    node: &Node,
    disks: impl IntoIterator<Item = &'a Disk>,
    asked: bool,
    fix: &'static str,
) -> Result<(), DiskError> {
    let own = node.installed_on();
    let mut disks = disks.into_iter();
    match disks.find(|disk| !(asked || disk.blank || own == Some(disk))) {
        None => Ok(()),
        Some(disk) => Err(DiskError::HoldsData {
            disk: disk.clone().into(),
            fix,
        }),
    }
}

/// Talos fetches no configuration if a disk holds one. Other installers overwrite
/// what they find, and some are told to keep partitions, so nothing is erased for them.
fn is_talos(profile: &Profile) -> bool {
    let keys = ["talos.platform=", "talos.config="];
    keys.iter().any(|key| profile.cmdline.contains(key))
}

/// The disks or the profile may have changed while the operator was reading the prompt.
pub fn check_agreed(node: &Node, agreed: Option<&Destroys>) -> Result<(), Error> {
    let holds = |agreed: &Destroys| {
        agreed
            .get(&node.name)
            .is_some_and(|it| node.destroys_as(it))
    };
    match node.destroys().is_empty() || agreed.is_none_or(holds) {
        true => Ok(()),
        false => Err(Error::DisksChanged(node.name.clone())),
    }
}

/// Covers the disk that rackd installed on, or the only one there is.
pub fn for_erase(node: &Node, now: Time, how: Erase, all: bool) -> Result<Grant, DiskError> {
    let known = node.inventory.as_ref().zip(node.rack.as_ref());
    let (inventory, rack) = known.ok_or(DiskError::NeverReported)?;
    let disks = &inventory.disks[..];
    let covers = match (node.installed_on(), fixed(disks).count()) {
        (Some(disk), _) if !all => name([disk], disks),
        (_, 0) => return Err(DiskError::NoFixedDisk),
        (_, count) if all || count == 1 => {
            check_spare(node, fixed(disks), all, "add --all-disks")?;
            name(fixed(disks), disks)
        }
        (_, count) => return Err(DiskError::SystemDiskUnknown(count)),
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
