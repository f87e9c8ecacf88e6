//! The site is one large record that nearly every transaction reads, so a process
//! decodes it once for each change.

use super::{Error, Tx, tables};
use parking_lot::Mutex;
use rackd_model::{Id, Site};
use std::sync::Arc;

/// The site as last read.
pub(super) type Latest = Mutex<Option<Decoded>>;

pub(super) struct Decoded {
    /// The epoch, and the revision of the catalog.
    version: (Id, u64),
    body: String,
    site: Arc<Site>,
}

impl Tx<'_> {
    pub(crate) fn site(&self) -> Result<Site, Error> {
        if let Some(written) = &self.written_site {
            return Ok(written.clone());
        }
        let version = (self.before.epoch, self.before.catalog);
        let known = |it: &Decoded| (it.version == version).then(|| it.site.clone());
        let latest = self.store.site.lock().as_ref().and_then(known);
        let site = latest.map_or_else(|| self.read_site(version), Ok)?;
        Ok(Site::clone(&site))
    }

    /// After a change, every rack asks at once. All get the same copy, since copies that
    /// share their tables are compared in no time.
    fn read_site(&self, version: (Id, u64)) -> Result<Arc<Site>, Error> {
        let sql = "SELECT body FROM settings WHERE key = 'site'";
        let Some(mut row) = self.rows(sql, [])?.pop() else {
            return Ok(Arc::default());
        };
        let (body, mut latest) = (row.text()?, self.store.site.lock());
        let site = match latest.take().filter(|it| it.body == body) {
            Some(same) => same.site,
            None => Arc::new(self.decode(&body)?),
        };
        let decoded = latest.insert(Decoded {
            version,
            body,
            site,
        });
        Ok(decoded.site.clone())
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
