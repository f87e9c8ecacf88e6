//! The disks that no command may write, and those that rackd laid out itself.

use super::{Layout, Storage};
use crate::{Disk, DiskChoiceError, DiskHints, DiskId, Name, Node, Profile, Refusal, Site};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// The layout that a node was last installed with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaidOut {
    pub name: Name,
    /// It goes on guarding disks if the site drops the layout.
    pub layout: Layout,
    /// Those that hold the system and its volumes, but for the preserved ones.
    pub disks: Vec<DiskId>,
}

/// Why a disk may not be written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Kept {
    #[error("kept by layout {0}")]
    ByHint(Name),
    #[error("preserved as volume {volume} of layout {layout}")]
    Preserved { layout: Name, volume: Name },
}

/// What bears on the choice of one node's disks, beside the hints.
#[derive(Clone, Debug, Default)]
pub struct DiskGuard<'a> {
    layouts: Vec<(&'a Name, &'a Layout)>,
    /// Those that the deployment replaces. What they keep is written only with `--overwrite`.
    replaced: Vec<&'a Layout>,
    own: Vec<&'a DiskId>,
}

impl<'a> DiskGuard<'a> {
    /// `profile` is the one that is being deployed, if any is. Every layout that the node
    /// names counts, even where a `disk` overrides it. So do the one that it was last
    /// installed with and those granted since, until it is deployed with another.
    pub fn new(site: &'a Site, node: &'a Node, profile: Option<&'a Profile>) -> Self {
        let named = [profile, site.default_profile(node)].map(|profile| {
            let mut keys = site.storage_keys(&node.spec, profile);
            site.layouts.get_key_value(keys.find_map(|it| it.1)?)
        });
        let is_replaced = profile.is_some_and(|it| it.boot.is_none())
            && matches!(site.storage(&node.spec, profile), Storage::Layout(_));
        let last = node.laid_out.iter().map(|it| (&it.name, &it.layout));
        let last = last.chain(&node.granted_layouts);
        let last = last.map(|(name, copy)| (name, site.layouts.get(name).unwrap_or(copy)));
        let (replaced, last): (Vec<_>, Vec<_>) = last.partition(|_| is_replaced);
        let laid_out = node.laid_out.iter().flat_map(|it| &it.disks);
        Self {
            layouts: named.into_iter().flatten().chain(last).collect(),
            replaced: replaced.into_iter().map(|it| it.1).collect(),
            own: node.system_disk.iter().chain(laid_out).collect(),
        }
    }

    /// Also guards what `layout` does.
    pub(crate) fn with(mut self, name: &'a Name, layout: &'a Layout) -> Self {
        self.layouts.insert(0, (name, layout));
        self
    }

    pub fn keeps(&self, disk: &Disk) -> Option<Kept> {
        let hinted = |hints: &DiskHints| hints.may_describe(disk);
        let mut layouts = self.layouts.iter();
        if let Some((name, _)) = layouts.clone().find(|(_, it)| it.keep.iter().any(hinted)) {
            return Some(Kept::ByHint(Name::clone(name)));
        }
        let volume = &disk.data_volume()?.volume;
        let preserves = |layout: &Layout| layout.volumes.get(volume).is_some_and(|it| it.preserve);
        let (layout, _) = layouts.find(|(_, it)| preserves(it))?;
        Some(Kept::Preserved {
            layout: Name::clone(layout),
            volume: volume.clone(),
        })
    }

    /// Whether rackd last installed the node on it, or made a volume there that is not preserved.
    pub fn is_own(&self, disk: &Disk, all: &[Disk]) -> bool {
        let mut hints = self.replaced.iter().flat_map(|it| &it.keep);
        (self.own.iter()).any(|id| id.find_system(all) == Some(disk))
            && !hints.any(|it| it.may_describe(disk))
    }

    /// A layout that keeps or preserves anything, whatever disks the machine has.
    pub fn guarding_layout(&self) -> Option<&'a Name> {
        let guards = |it: &Layout| !it.keep.is_empty() || it.volumes.values().any(|it| it.preserve);
        self.layouts.iter().find(|it| guards(it.1)).map(|it| it.0)
    }

    /// The disks beside the `chosen` that hold a layout's root. Each has the UUIDs and
    /// names that the new root gets, and could be started in its place, so it must be
    /// cleared. Only the node's own may be.
    pub fn old_roots<'d>(
        &self,
        chosen: &[&Disk],
        all: &'d [Disk],
    ) -> Result<Vec<&'d Disk>, DiskChoiceError> {
        let clearable = |disk: &'d Disk| match self.may_clear(disk, all) {
            true => Ok(disk),
            false => Err(DiskChoiceError::OldRoot(disk.clone().into())),
        };
        let old = all.iter().filter(|it| it.is_root_beside(chosen));
        old.map(clearable).collect()
    }

    pub(super) fn may_clear(&self, disk: &Disk, all: &[Disk]) -> bool {
        self.is_own(disk, all) && self.keeps(disk).is_none()
    }

    /// What is not kept as the layouts mean it to be. " of NODE" may follow each.
    pub(crate) fn warnings(&self, disks: &[Disk]) -> Vec<String> {
        let kept = disks.iter().filter(|it| self.keeps(it).is_some());
        let marks = Vec::from_iter(kept.filter_map(Disk::data_volume));
        let incomplete = marks.iter().filter_map(|mark| {
            let (found, all) = (marks.iter().filter(|it| *it == mark).count(), mark.disks);
            let volume = &mark.volume;
            (found < all.into()).then(|| {
                format!("volume {volume} was made on {all} disks, and is on only {found} of those")
            })
        });
        let all = self.idle_hints(disks).into_iter().chain(incomplete);
        all.unique().collect()
    }

    /// The hints in `keep` that meet none of the disks, and may be mistyped.
    fn idle_hints(&self, disks: &[Disk]) -> Vec<String> {
        let all = self.layouts.iter();
        let all = all.flat_map(|(name, it)| it.keep.iter().map(move |hints| (name, hints)));
        all.filter(|(_, hints)| !disks.is_empty() && !disks.iter().any(|it| hints.may_describe(it)))
            .map(|(name, hints)| format!("layout {name} keeps {hints}, which matches no disk"))
            .collect()
    }

    /// A line for each disk that is kept.
    pub fn kept(&self, disks: &[Disk]) -> Vec<String> {
        let line = |disk| Some(format!("{disk}: {}", self.keeps(disk)?));
        disks.iter().filter_map(line).collect()
    }
}

impl Node {
    /// Refuses to destroy its VM while a layout guards a disk that the VM may have.
    pub fn check_vm_keeps_nothing(&self, site: &Site) -> Result<(), Refusal> {
        let guard = DiskGuard::new(site, self, None);
        let seen = self.disks().iter().find_map(|disk| guard.keeps(disk));
        let seen = seen.map(|(Kept::ByHint(layout) | Kept::Preserved { layout, .. })| layout);
        // An install may have made a volume since the inventory was taken.
        let installed = self.laid_out.is_some() || !self.granted_layouts.is_empty();
        let preserves = |it: &Layout| installed && it.volumes.values().any(|it| it.preserve);
        let unseen = match self.inventory {
            None => guard.guarding_layout(),
            Some(_) => (guard.layouts.iter().find(|it| preserves(it.1))).map(|it| it.0),
        };
        match seen.or_else(|| unseen.cloned()) {
            Some(layout) => Err(Refusal::VmKeepsDisks(self.name.clone(), layout)),
            None => Ok(()),
        }
    }
}
