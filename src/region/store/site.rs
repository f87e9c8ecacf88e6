//! The site is one large record that nearly every transaction reads, so a process
//! decodes it once for each change.

use super::{Error, Tx, tables};
use parking_lot::Mutex;
use rackd_model::{Id, Site};
use std::sync::Arc;

/// The site as last read, with the epoch and the revision of its catalog.
pub(super) type Latest = Mutex<Option<((Id, u64), Arc<Site>)>>;

impl Tx<'_> {
    pub(crate) fn site(&self) -> Result<Site, Error> {
        if let Some(written) = &self.written_site {
            return Ok(written.clone());
        }
        let version = (self.before.epoch, self.before.catalog);
        let latest = self.store.site.lock().clone();
        if let Some((_, site)) = latest.filter(|(its, _)| *its == version) {
            return Ok(Site::clone(&site));
        }
        let site = self.get(tables::SITE, "site")?.unwrap_or_default();
        *self.store.site.lock() = Some((version, Arc::new(site.clone())));
        Ok(site)
    }

    pub(crate) fn put_site(&mut self, site: &Site) -> Result<(), Error> {
        self.catalog_changed();
        let old = self.site()?;
        crate::pairs::site_changed(self, &old, site)?;
        crate::handovers::site_changed(self, &old, site)?;
        self.written_site = Some(site.clone());
        self.put(tables::SITE, "site", site)
    }
}
