//! Gives each volume of a layout its disks, out of those that a machine has.

use super::{DataVolume, DiskGuard, Layout, VolumeMark, called};
use crate::{
    BinaryBytes, Disk, DiskCount, DiskHints, Name, Node, Payload, Site,
    disk::{Pick, list},
};
use itertools::Itertools;
use std::{cmp::Reverse, collections::BTreeMap};

/// What tables and the headers of RAID, LUKS and LVM take of each disk, at the most.
const HEADER_BYTES: u64 = 48 << 20;

/// One volume's disks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share<'a> {
    pub volume: Name,
    pub spec: DataVolume,
    /// None for one that lies on the root's.
    pub disks: Vec<&'a Disk>,
    /// It is preserved and there already, so its disks are not written.
    pub existing: Option<&'a VolumeMark>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {what}; {fix}", called(.volume))]
pub struct LayoutError {
    pub volume: Name,
    pub what: String,
    pub fix: String,
}

impl LayoutError {
    pub(crate) fn in_layout(self, layout: &Name) -> crate::Misfit {
        let message = format!("in layout {layout}, {} {}", called(&self.volume), self.what);
        crate::Misfit {
            message,
            fix: self.fix,
        }
    }
}

/// What is wrong with a volume, and the fix.
type Fault = (String, String);

impl Layout {
    /// The root chooses first, then the volumes by name, and last those that take all
    /// that is left. `needed` is the size of the image. The root comes first in the answer.
    pub fn assign<'a>(
        &self,
        disks: &'a [Disk],
        needed: u64,
        guard: &DiskGuard,
    ) -> Result<Vec<Share<'a>>, LayoutError> {
        let mut free: Vec<&Disk> = disks
            .iter()
            .filter(|it| guard.keeps(it).is_none())
            .collect();
        let mut shares = self.shares(disks)?;
        let takes_all =
            |it: &DataVolume| it.disks.iter().any(|it| it.count == Some(DiskCount::ALL));
        for share in shares
            .iter_mut()
            .enumerate()
            .sorted_by_key(|(at, it)| *at > 0 && takes_all(&it.spec))
            .map(|it| it.1)
        {
            let Some(hints) = share
                .spec
                .disks
                .as_ref()
                .filter(|_| share.existing.is_none())
            else {
                continue;
            };
            let is_root = share.volume.as_str() == Self::ROOT;
            let least = if is_root { needed } else { HEADER_BYTES };
            let fits = |it: &&Disk| hints.admits(it, disks, guard) && it.size_bytes >= least;
            // Among equals, those that it had before, and then those that hold nothing.
            let rank = |disk: &&Disk| {
                let had = disk.volumes.iter().any(|it| it.volume == share.volume);
                let own = guard.is_own(disk, disks);
                let had = own && (had || (is_root && disk.bootable));
                let place = (disk.by_path.clone(), disk.serial.clone());
                (!had, !disk.blank, !own, place)
            };
            let fitting = free.iter().copied().filter(fits).sorted_by_key(rank);
            share.disks = pick(hints, fitting.collect(), disks).map_err(share.blame())?;
            share.disks.sort_by_key(|it| (it.path.len(), &it.path));
            free.retain(|it| !share.disks.iter().any(|own| std::ptr::eq(*own, *it)));
        }
        let root = shares[0].disks.clone();
        let beside = self.volumes.values().filter(|it| it.disks.is_none());
        let taken = |it: &DataVolume| {
            2 * it.size.map_or(0, |it| it.0) / it.data_halves(root.len() as u64).max(1)
        };
        let beside: u64 = beside.map(taken).fold(0, u64::saturating_add);
        for (at, share) in shares
            .iter()
            .enumerate()
            .filter(|it| it.1.existing.is_none())
        {
            let size = share.spec.size.map_or(0, |it| it.0);
            let checked = match &share.disks[..] {
                [] if self.root.lvm => Ok(()),
                [] => suits(&share.spec, &root, 0),
                disks if at == 0 => suits(&share.spec, disks, size.saturating_add(beside)),
                disks => suits(&share.spec, disks, size),
            };
            checked.map_err(share.blame())?;
        }
        Ok(shares)
    }

    /// Every volume, with the disks of those that are preserved and there.
    pub(crate) fn shares<'a>(&self, disks: &'a [Disk]) -> Result<Vec<Share<'a>>, LayoutError> {
        let share = |(volume, spec): (Name, DataVolume)| {
            let mut share = Share::new(volume, spec);
            share.find_existing(disks).map(|()| share)
        };
        self.all().into_iter().map(share).collect()
    }
}

impl<'a> Share<'a> {
    pub(crate) fn new(volume: Name, spec: DataVolume) -> Self {
        Self {
            volume,
            spec,
            disks: Vec::new(),
            existing: None,
        }
    }

    fn blame(&self) -> impl FnOnce(Fault) -> LayoutError + use<> {
        let volume = self.volume.clone();
        |(what, fix)| LayoutError { volume, what, fix }
    }

    pub(crate) fn find_existing(&mut self, disks: &'a [Disk]) -> Result<(), LayoutError> {
        let marked = disks
            .iter()
            .filter_map(|disk| Some((disk, disk.data_volume()?)));
        let (found, marks): (Vec<_>, Vec<_>) = marked
            .filter(|(_, mark)| self.spec.preserve && mark.volume == self.volume)
            .unzip();
        let listed = || list(found.iter().copied());
        let fault = match marks.first() {
            None => return Ok(()),
            Some(_) if !marks.iter().all_equal() => (
                format!(
                    "is preserved, and there are several of that name, on {}",
                    listed()
                ),
                "take out the disks that came from another machine",
            ),
            Some(mark) if !mark.was_made_as(&self.spec) => (
                format!(
                    "is preserved, and was made on {} with another raid, lvm, encrypt or filesystem",
                    listed()
                ),
                "put those keys back; to destroy it, remove preserve and deploy with --overwrite",
            ),
            Some(mark) => {
                (self.existing, self.disks) = (Some(*mark), found);
                return Ok(());
            }
        };
        Err(self.blame()((fault.0, fault.1.to_owned())))
    }
}

/// Without a `count`, nothing but `pick` chooses. With one, disks of one size are equals.
fn pick<'a>(
    hints: &DiskHints,
    mut fitting: Vec<&'a Disk>,
    all: &[Disk],
) -> Result<Vec<&'a Disk>, Fault> {
    match hints.pick {
        Some(Pick::Smallest) => fitting.sort_by_key(|it| it.size_bytes),
        Some(Pick::Largest) => fitting.sort_by_key(|it| Reverse(it.size_bytes)),
        None => {}
    }
    let (found, has) = (fitting.len(), format!("the machine has {}", list(all)));
    let wanted = match hints.count {
        None => 1,
        Some(DiskCount::Exactly(count)) => count.into(),
        Some(DiskCount::Every(_)) => found.max(1),
    };
    if found < wanted {
        let disks = if wanted == 1 { "disk" } else { "disks" };
        let what = format!("needs {wanted} {disks} like {hints}, and finds {found} free");
        return Err((what, format!("change its hints: {has}")));
    }
    let is_clear = match (fitting.get(wanted), hints.count, hints.pick) {
        (None, ..) | (_, Some(_), Some(_)) => true,
        (Some(_), Some(_), None) => fitting.iter().map(|it| it.size_bytes).all_equal(),
        (Some(next), None, Some(_)) => next.size_bytes != fitting[0].size_bytes,
        (Some(_), None, None) => false,
    };
    fitting.truncate(wanted);
    let what =
        format!("needs {wanted} of the {found} disks that fit, and nothing chooses among them");
    let fix = format!("add a hint, a pick or a count: {has}");
    is_clear.then_some(fitting).ok_or((what, fix))
}

/// Whether these disks make the volume, with room for `bytes`.
fn suits(spec: &DataVolume, disks: &[&Disk], bytes: u64) -> Result<(), Fault> {
    let (count, listed) = (disks.len(), || list(disks.iter().copied()));
    let room = disks
        .iter()
        .map(|it| it.size_bytes.saturating_sub(HEADER_BYTES));
    let room = match (spec.raid, room.clone().min()) {
        (Some(_), Some(least)) => (least / 2).saturating_mul(spec.data_halves(count as u64)),
        _ => room.fold(0, u64::saturating_add),
    };
    let fewest = spec.fewest_disks().unwrap_or(usize::MAX);
    let (what, fix) = if count < fewest {
        let what = format!(
            "needs {fewest} disks for its RAID level, and has {}",
            listed()
        );
        (what, "give it more disks, or another level")
    } else if count > 1 && !spec.spans() {
        (
            format!("has no raid, and {count} disks: {}", listed()),
            "add a raid level",
        )
    } else if !disks.iter().map(|it| it.sector_bytes).all_equal() {
        let what = format!("would mix sector sizes on {}", listed());
        (what, "choose disks of one kind")
    } else if room < bytes {
        let (bytes, room) = (BinaryBytes(bytes), BinaryBytes(room));
        let what = format!("needs {bytes}, and has room for {room} on {}", listed());
        (what, "lower the size, or choose larger disks")
    } else {
        return Ok(());
    };
    Err((what, fix.to_owned()))
}

impl Node {
    /// What a deployment with its default profile would make of each disk, if that is a layout.
    pub fn disk_plan<'a>(
        &'a self,
        site: &'a Site,
        images: &BTreeMap<Name, crate::Image>,
    ) -> Option<(&'a Name, Result<Vec<String>, LayoutError>)> {
        let profile = site.default_profile(self);
        let (name, layout) = site.layout_for(&self.spec, profile)?;
        let found = self.inventory.as_ref()?;
        let named = profile.into_iter().flat_map(|it| it.image.named());
        let mut images = named.filter_map(|(_, name)| images.get(name));
        let needed = match images
            .find(|it| it.arch == Some(found.arch))
            .map(|it| &it.payload)
        {
            Some(Payload::Disk(packed)) => packed.size_bytes,
            _ => 0,
        };
        let guard = DiskGuard::new(site, self, profile);
        let fates = |shares: Vec<Share>| {
            let chosen = Vec::from_iter(shares.iter().flat_map(|it| it.disks.iter().copied()));
            let line = |disk: &Disk| {
                let share = shares.iter().find(|it| it.disks.contains(&disk));
                let fate = match (share, guard.keeps(disk)) {
                    (Some(it), _) if it.existing.is_some() => {
                        // It keeps the size that it was made with.
                        let (size, spec) = (None, it.spec.clone());
                        format!(
                            "preserved as {}",
                            DataVolume { size, ..spec }.describe(&it.volume)
                        )
                    }
                    (Some(it), _) => format!("becomes {}", layout.describe(&it.volume)),
                    _ if disk.is_root_beside(&chosen) => {
                        match guard.may_clear(disk, &found.disks) {
                            true => Layout::CLEARED.to_owned(),
                            false => {
                                "holds an earlier root, so the deployment is refused".to_owned()
                            }
                        }
                    }
                    (None, Some(kept)) => kept.to_string(),
                    (None, None) => "left alone".to_owned(),
                };
                format!("{disk}: {fate}")
            };
            found.disks.iter().map(line).collect()
        };
        Some((name, layout.assign(&found.disks, needed, &guard).map(fates)))
    }
}

impl Layout {
    /// All that lies on the disks of `volume`.
    pub(crate) fn describe(&self, volume: &Name) -> String {
        let is_root = volume.as_str() == Self::ROOT;
        let all = self.all().into_iter();
        let there = all.filter(|(name, it)| name == volume || (is_root && it.disks.is_none()));
        there.map(|(name, it)| it.describe(&name)).join(" and ")
    }
}
