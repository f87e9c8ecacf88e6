//! Where grants are made: for a deployment that writes, for an erase, and for steps that write.

use super::{DiskError, Error};
use rackd_model::{
    BootMode, Covers, Deployment, Disk, DiskChoiceError, DiskGuard, DiskHints, DiskId, Erase,
    Grant, Name, Node, Payload, Profile, Site, Storage, Task, Time,
};
use rackd_protocol::api::Destroys;

/// `None` for a system that runs from RAM.
pub fn for_deployment(
    site: &Site,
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
    let guard = &DiskGuard::new(site, node, Some(profile));
    let payload = deployment.images.first().map(|image| &image.payload);
    let (task, covers) = match (payload, site.storage(&node.spec, Some(profile))) {
        (Some(Payload::Disk(image)), Storage::Layout(name)) => {
            let layout = site.layouts.get(name);
            let layout = layout.ok_or_else(|| DiskError::UnknownLayout(name.clone()))?;
            let chosen = disks.map(|disks| {
                let shares = layout.assign(disks, image.size_bytes, guard)?;
                for share in shares.iter().filter(|it| it.existing.is_none()) {
                    let named = |disk: &&Disk| share.spec.disks.iter().any(|it| asks_for(it, disk));
                    let unnamed = share.disks.iter().copied().filter(|disk| !named(disk));
                    let fix = match share.disks.iter().any(|it| it.data_volume().is_some()) {
                        true => {
                            "add --overwrite; to keep it, give the volume that name, and preserve"
                        }
                        false => "add --overwrite",
                    };
                    check_spare(node, guard, unnamed, overwrite, fix)?;
                }
                let chosen = Vec::from_iter(shares.iter().flat_map(|it| it.disks.iter().copied()));
                let cleared = guard.old_roots(&chosen, disks)?;
                Ok::<_, DiskError>(Covers::Disks(DiskId::of_shares(&shares, &cleared, disks)))
            });
            let covers = chosen.transpose()?.unwrap_or(unseen);
            (Task::Layout(name.clone(), layout.clone().into()), covers)
        }
        (Some(Payload::Disk(image)), Storage::Disk(hints)) => {
            let chosen = disks.map(|disks| {
                let disk = hints.choose(disks, image.size_bytes, guard)?;
                let fix = match disk.data_volume() {
                    Some(_) => "add --overwrite",
                    None => "add --overwrite, or name it in `disk` by its serial or wwn",
                };
                check_spare(
                    node,
                    guard,
                    [disk],
                    overwrite || asks_for(&hints, disk),
                    fix,
                )?;
                // Only a layout's job clears other disks.
                if let Some(&old) = guard.old_roots(&[disk], disks)?.first() {
                    return Err(DiskChoiceError::OldRoot(old.clone().into()).into());
                }
                Ok::<_, DiskError>(name([disk], disks))
            });
            let covers = chosen.transpose()?.unwrap_or(unseen);
            (Task::Install(hints), covers)
        }
        (_, storage) if profile.boot == Some(BootMode::Once) => {
            if let Storage::Layout(name) = storage {
                return Err(DiskError::LayoutForInstaller(name.clone()));
            }
            check_unkept(guard, fixed(node.disks()))?;
            let disks = disks.filter(|disks| !overwrite || fixed(disks).next().is_some());
            let fix = "an installer may write to any disk, so add --overwrite";
            check_spare(
                node,
                guard,
                fixed(disks.unwrap_or_default()),
                overwrite,
                fix,
            )?;
            let covers = disks.map_or(unseen, |disks| name(fixed(disks), disks));
            if let Some(layout) = guard.guarding_layout().filter(|_| covers == Covers::Any) {
                return Err(DiskError::UnseenForInstaller(layout.clone()));
            }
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

/// Naming a disk stands in for `--overwrite`, but not once a volume is on it: the same
/// hint made that volume, which may since have been renamed or have lost its `preserve`.
fn asks_for(hints: &DiskHints, disk: &Disk) -> bool {
    hints.names(disk) && disk.data_volume().is_none()
}

/// Unless they were `asked` for, the disks must be blank, or hold the node's own system.
fn check_spare<'a>(
    node: &Node,
    guard: &DiskGuard,
    disks: impl IntoIterator<Item = &'a Disk>,
    asked: bool,
    fix: &'static str,
) -> Result<(), DiskError> {
    let mut disks = disks.into_iter();
    match disks.find(|disk| !(asked || disk.blank || guard.is_own(disk, node.disks()))) {
        None => Ok(()),
        Some(disk) => Err(DiskError::HoldsData {
            disk: disk.clone().into(),
            fix,
        }),
    }
}

fn check_unkept<'a>(
    guard: &DiskGuard,
    mut disks: impl Iterator<Item = &'a Disk>,
) -> Result<(), DiskChoiceError> {
    match disks.find_map(|disk| Some((disk, guard.keeps(disk)?))) {
        None => Ok(()),
        Some((disk, why)) => Err(DiskChoiceError::Kept(disk.clone().into(), why)),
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

/// Covers the disks that rackd installed on, or the only one there is. Never one that is kept.
pub fn for_erase(
    site: &Site,
    node: &Node,
    now: Time,
    how: Erase,
    all: bool,
) -> Result<Grant, DiskError> {
    let known = node.inventory.as_ref().zip(node.rack.as_ref());
    let (inventory, rack) = known.ok_or(DiskError::NeverReported)?;
    let disks = &inventory.disks[..];
    let guard = &DiskGuard::new(site, node, None);
    let unkept = || disks.iter().filter(|disk| guard.keeps(disk).is_none());
    let own: Vec<_> = unkept().filter(|disk| guard.is_own(disk, disks)).collect();
    let others: Vec<_> = unkept().filter(|disk| !disk.removable).collect();
    let covers = match others.len() {
        _ if !all && !own.is_empty() => name(own, disks),
        0 => {
            check_unkept(guard, fixed(disks))?;
            return Err(DiskError::NoFixedDisk);
        }
        count if all || count == 1 => {
            check_spare(node, guard, others.iter().copied(), all, "add --all-disks")?;
            name(others, disks)
        }
        count => return Err(DiskError::SystemDiskUnknown(count)),
    };
    Ok(Grant::new(
        rack.clone(),
        now,
        Profile::DEFAULT_TIMEOUT.0,
        Task::Erase(how),
        covers,
    ))
}

/// Covers every fixed disk that no layout keeps.
pub(super) fn for_steps(
    site: &Site,
    node: &Node,
    now: Time,
    overwrite: bool,
) -> Result<Grant, DiskError> {
    let known = node.inventory.as_ref().zip(node.rack.as_ref());
    let (inventory, rack) = known.ok_or(DiskError::UnseenForSteps)?;
    let (disks, guard) = (&inventory.disks[..], &DiskGuard::new(site, node, None));
    let chosen = Vec::from_iter(fixed(disks).filter(|disk| guard.keeps(disk).is_none()));
    if chosen.is_empty() {
        check_unkept(guard, fixed(disks))?;
        return Err(DiskError::NoFixedDisk);
    }
    check_spare(
        node,
        guard,
        chosen.iter().copied(),
        overwrite,
        "add --overwrite",
    )?;
    let life = Profile::DEFAULT_TIMEOUT.0;
    Ok(Grant::new(
        rack.clone(),
        now,
        life,
        Task::Steps,
        name(chosen, disks),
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
