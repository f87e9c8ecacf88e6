//! A grant for a layout, and what it leaves behind.

use super::{DiskGuard, LaidOut, Layout, LayoutError, Share};
use crate::{Covers, Disk, DiskId, Grant, GrantError, Name, Node, Site, Task};

impl Grant {
    pub(crate) fn guard<'a>(&'a self, guard: &DiskGuard<'a>) -> DiskGuard<'a> {
        match &self.task {
            Task::Layout(name, layout) => guard.clone().with(name, layout),
            _ => guard.clone(),
        }
    }

    /// A layout's disks get their tables one by one, so any may be finished already.
    pub(crate) fn has_stamped(&self, disk: &Disk) -> bool {
        matches!(self.task, Task::Layout(..))
            && disk.stamp.is_some_and(|it| self.attempts.contains(&it))
    }

    /// What each volume of its layout gets, given the disks that it has `permitted`.
    pub fn shares<'a>(
        &self,
        permitted: &[&'a Disk],
        disks: &'a [Disk],
        needed: u64,
        guard: &DiskGuard,
    ) -> Result<Vec<Share<'a>>, GrantError> {
        let Task::Layout(_, layout) = &self.task else {
            return Ok(Vec::new());
        };
        let Covers::Disks(ids) = &self.covers else {
            return Ok(layout.assign(disks, needed, &self.guard(guard))?);
        };
        let share = |(volume, spec)| {
            let mut share = Share::new(volume, spec);
            let own = ids.iter().zip(permitted);
            let own = own.filter(|(id, _)| id.becomes() == Some(&share.volume));
            share.disks = own.map(|(_, disk)| *disk).collect();
            if share.disks.is_empty() && share.spec.disks.is_some() {
                share.find_existing(disks)?;
                share.existing.ok_or_else(|| LayoutError {
                    volume: share.volume.clone(),
                    what: "was to be preserved, and its disks are gone".to_owned(),
                    fix: "put them back, or deploy again to make it anew".to_owned(),
                })?;
            }
            Ok(share)
        };
        layout.all().into_iter().map(share).collect()
    }
}

impl LaidOut {
    /// A preserved volume is not the system's own, so that no later layout takes its disks unasked.
    fn disown_preserved(&mut self) {
        let volumes = &self.layout.volumes;
        let volume = |id: &DiskId| volumes.get(id.becomes()?);
        (self.disks).retain(|id| !volume(id).is_some_and(|it| it.preserve));
    }
}

impl Node {
    /// The disks that a layout keeps from its grant, one line for each.
    pub fn spares(&self, site: &Site) -> Vec<String> {
        (self.grant_guard(site)).map_or(Vec::new(), |it| it.kept(self.disks()))
    }

    /// What its grant's layouts were meant to keep, and do not.
    pub fn grant_warnings(&self, site: &Site) -> Vec<String> {
        (self.grant_guard(site)).map_or(Vec::new(), |it| it.warnings(self.disks()))
    }

    fn grant_guard<'a>(&'a self, site: &'a Site) -> Option<DiskGuard<'a>> {
        let guard = DiskGuard::new(site, self, self.deployment.as_ref().map(|it| &it.profile));
        Some(self.grant.as_ref()?.guard(&guard))
    }

    /// Its layout guards the disks from now on, even if the install never finishes.
    pub(crate) fn take_grant(&mut self, grant: Option<Grant>) {
        if let Some(Task::Layout(name, layout)) = grant.as_ref().map(|it| &it.task) {
            (self.granted_layouts).insert(name.clone(), Layout::clone(layout));
        }
        self.grant = grant.map(Box::new);
    }

    /// Brings its copies of layouts up to date, for when the site no longer has them.
    pub fn follow_layouts(&mut self, site: &Site) {
        let last = (self.laid_out.iter_mut()).map(|it| (&it.name, &mut it.layout));
        for (name, copy) in last.chain(&mut self.granted_layouts) {
            if let Some(layout) = site.layouts.get(name) {
                copy.clone_from(layout);
            }
        }
        (self.laid_out.iter_mut()).for_each(|it| it.disown_preserved());
    }

    /// The secrets of the layout that it is being installed with.
    pub fn layout_secrets(&self) -> impl Iterator<Item = &Name> {
        self.granted_layout().into_iter().flat_map(Layout::secrets)
    }

    pub fn granted_layout(&self) -> Option<&Layout> {
        match &self.grant.as_ref()?.task {
            Task::Layout(_, layout) => Some(layout),
            _ => None,
        }
    }

    /// Notes a grant's finished work.
    pub(crate) fn note_layout(&mut self, grant: &Grant) {
        let (Task::Layout(name, layout), Covers::Disks(ids)) = (&grant.task, &grant.covers) else {
            return self.laid_out.iter_mut().for_each(|it| it.disks.clear());
        };
        let all = self.disks();
        let anew = |id: &DiskId| Some(DiskId::of(id.locate(all)?, all).becoming(id.becomes()?));
        let mut laid_out = LaidOut {
            name: name.clone(),
            layout: Layout::clone(layout),
            disks: ids.iter().filter_map(anew).collect(),
        };
        laid_out.disown_preserved();
        // The site may have edited it during the install.
        if let Some(edited) = std::mem::take(&mut self.granted_layouts).remove(name) {
            laid_out.layout = edited;
            laid_out.disown_preserved();
        }
        self.laid_out = Some(laid_out.into());
    }
}
