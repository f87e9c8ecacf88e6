//! Every node's name and addresses, with the revision at which they last
//! changed, so that nothing else about a node travels to all racks.
//!
//! The table follows `nodes` and `departures` at a distance, and can always be
//! made again from them. Its row with no node says how far it has come.

use super::{Error, Tx, encode, integer};
use rackd_model::{Id, Label, Listing, Node};
use std::net::Ipv4Addr;

const PUT: &str = "INSERT INTO names VALUES ($1, $2, $3) \
    ON CONFLICT (node) DO UPDATE SET revision = $2, body = $3 WHERE names.body <> $3";
/// A node that never had a name needs no word that it has none.
const STRIKE: &str = "UPDATE names SET revision = $1, body = $2 WHERE node = $3 AND body <> $2";

fn listed(node: &Node) -> Option<(Id, Listing)> {
    Some((node.id, Listing::of(node)?))
}

impl Tx<'_> {
    pub(crate) fn names_revision(&self) -> Result<u64, Error> {
        let sql = "SELECT body FROM names WHERE node = $1";
        Ok(self.bodies(sql, [""])?.pop().unwrap_or(0))
    }

    /// Takes in what has happened to nodes since it last ran.
    pub(crate) fn follow_names(&mut self) -> Result<(), Error> {
        let (since, now) = (self.names_revision()?, self.position().revision);
        let gone = self.nodes_removed(since)?.into_iter();
        let mut changed: Vec<_> = gone.map(|id| (id, None)).collect();
        let sql = "SELECT body FROM nodes WHERE revision > $1";
        self.scan(sql, [integer(since)], |node: Node| {
            changed.push((node.id, Listing::of(&node)));
            true
        })?;
        for change in changed {
            let (id, body) = (change.0.to_string(), encode(&change)?);
            match change.1 {
                Some(_) => self.run(PUT, (id, integer(now), body))?,
                None => self.run(STRIKE, (integer(now), body, id))?,
            }
        }
        self.run(PUT, ("", 0_i64, encode(&now)?))
    }

    /// The revision at which a name or an address last changed.
    pub(crate) fn last_change_of_name(&self) -> Result<u64, Error> {
        let mut rows = self.rows("SELECT COALESCE(MAX(revision), 0) FROM names", [])?;
        rows.pop().map_or(Ok(0), |mut row| row.number())
    }

    pub(crate) fn has_more_nodes_than(&self, count: usize) -> Result<bool, Error> {
        let sql = "SELECT id FROM nodes LIMIT 1 OFFSET $1";
        Ok(!self.rows(sql, [integer(count as u64)])?.is_empty())
    }

    /// The node that keeps an address, or else one that was last seen at it.
    pub(crate) fn listing_at(&self, ip: Ipv4Addr) -> Result<Option<(Id, Listing)>, Error> {
        let keeper = self.node_by_ip(ip)?.as_ref().and_then(listed);
        if let Some(keeper) = keeper.filter(|(_, it)| it.addresses().any(|own| own == ip)) {
            return Ok(Some(keeper));
        }
        let seen = self.nodes_with_key(format!("seen/{ip}"))?;
        Ok(seen
            .iter()
            .filter_map(listed)
            .min_by_key(|(_, it)| it.name.clone()))
    }

    pub(crate) fn listing_of(&self, name: &Label) -> Result<Option<(Id, Listing)>, Error> {
        Ok(self.node_by_name(name.as_str())?.as_ref().and_then(listed))
    }

    pub(crate) fn has_more_names_since(&self, revision: u64, count: u64) -> Result<bool, Error> {
        let sql = "SELECT node FROM names WHERE revision > $1 LIMIT 1 OFFSET $2";
        Ok(!self.rows(sql, [revision, count].map(integer))?.is_empty())
    }

    pub(crate) fn names_since(&self, revision: u64) -> Result<Vec<(Id, Option<Listing>)>, Error> {
        let sql = "SELECT body FROM names WHERE revision > $1";
        self.bodies(sql, [integer(revision)])
    }
}
