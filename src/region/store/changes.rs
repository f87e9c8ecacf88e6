//! What has happened to the nodes of every rack since a revision.

use super::{Error, Tx, integer};
use rackd_model::{Id, Node};

impl Tx<'_> {
    /// Each with its revision, in the order of revision and id: those of later
    /// revisions and, given `after`, those of this one that follow that node.
    pub(crate) fn nodes_changed(
        &self,
        revision: u64,
        after: Option<Id>,
        limit: usize,
    ) -> Result<Vec<(u64, Node)>, Error> {
        let (from, after) = match after {
            Some(id) => (revision, id.to_string()),
            None => (revision.saturating_add(1), String::new()),
        };
        let sql = "SELECT revision, body FROM nodes WHERE (revision, id) > ($1, $2) \
                   ORDER BY revision, id LIMIT $3";
        let rows = self.rows(sql, (integer(from), after, integer(limit as u64)))?;
        rows.into_iter()
            .map(|mut row| Ok((row.number()?, self.decode(&row.text()?)?)))
            .collect()
    }

    pub(crate) fn nodes_removed(&self, revision: u64) -> Result<Vec<Id>, Error> {
        let sql = "SELECT '\"' || node || '\"' FROM departures WHERE revision > $1 \
                   AND NOT EXISTS (SELECT 1 FROM nodes WHERE id = departures.node)";
        self.bodies(sql, [integer(revision)])
    }
}
