//! Finds the few nodes that a call is about without reading the others. Each node has
//! some rows in `node_keys`, which can always be made again from its body.

use super::{Error, Tx};
use rackd_model::{Digest, Name, Node, Nodes, Site};
use std::{collections::BTreeSet, net::Ipv4Addr};

const MEMBER: &str = "member";

fn of(node: &Node) -> impl Iterator<Item = String> {
    let size = (node.inventory.as_ref()).map(|it| (it.memory_bytes, it.cpu.threads));
    let (memory, threads) = size.unwrap_or_default();
    let is_free = node.unavailable(false).is_none();
    let tpm = node.tpm().filter(|_| node.is_accepted());
    let single = [
        node.allocation_key().map(|key| format!("allocation/{key}")),
        tpm.map(|key| format!("tpm/{key}")),
        node.membership.as_ref().map(|_| MEMBER.to_owned()),
        node.spec.role.as_ref().map(|role| format!("role/{role}")),
        node.seen_ip
            .filter(|_| node.reserved_ip().is_none())
            .map(|ip| format!("seen/{ip}")),
        is_free.then(|| format!("free/{memory:020}/{threads:010}/{}", node.name)),
    ];
    let tags = node.spec.tags.iter().map(|tag| format!("tag/{tag}"));
    single.into_iter().flatten().chain(tags)
}

impl Tx<'_> {
    pub(super) fn add_keys(&self, node: &Node) -> Result<(), Error> {
        let row = |key: String| (key, node.id.to_string());
        of(node).try_for_each(|key| self.run("INSERT INTO node_keys VALUES ($1, $2)", row(key)))
    }

    /// For nodes that an older rackd stored.
    pub(super) fn make_keys(&self) -> Result<(), Error> {
        self.run("DELETE FROM node_keys", [])?;
        self.all_nodes()?
            .iter()
            .try_for_each(|node| self.add_keys(node))
    }

    pub(super) fn nodes_with_key(&self, key: String) -> Result<Vec<Node>, Error> {
        let sql = "SELECT (SELECT body FROM nodes WHERE id = node) FROM node_keys WHERE key = $1";
        self.bodies(sql, [key])
    }

    /// By name.
    pub(crate) fn nodes_under_key(&self, key: &Name) -> Result<Vec<Node>, Error> {
        let mut nodes = self.nodes_with_key(format!("allocation/{key}"))?;
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    }

    /// Enough to tell whether a role has nodes, whatever becomes of one.
    pub(crate) fn two_nodes_of(&self, role: &Name) -> Result<Vec<Node>, Error> {
        let sql = "SELECT (SELECT body FROM nodes WHERE id = node) FROM node_keys \
                   WHERE key = $1 LIMIT 2";
        self.bodies(sql, [format!("role/{role}")])
    }

    /// The accepted ones that must prove this key.
    pub(crate) fn nodes_with_tpm(&self, key: Digest) -> Result<Vec<Node>, Error> {
        self.nodes_with_key(format!("tpm/{key}"))
    }

    /// Feeds those that can be allocated to `visit`, the smallest first, until it says stop.
    pub(crate) fn free_nodes(&self, visit: impl FnMut(Node) -> bool) -> Result<(), Error> {
        // `0` follows `/`.
        let sql = "SELECT (SELECT body FROM nodes WHERE id = node) FROM node_keys \
                   WHERE key > 'free/' AND key < 'free0' ORDER BY key";
        self.scan(sql, [], visit)
    }

    /// All that a cluster has or might take, and perhaps some more.
    pub(crate) fn cluster_nodes(&self, site: &Site) -> Result<Nodes, Error> {
        let selectors = || site.clusters.values().flat_map(|it| it.roles.values());
        let described = selectors().filter_map(|it| match (it.tags.first(), &it.role) {
            (Some(tag), _) => Some(format!("tag/{tag}")),
            (None, role) => Some(format!("role/{}", role.as_ref()?)),
        });
        let mut keys = BTreeSet::from_iter(described);
        keys.insert(MEMBER.to_owned());
        let (mut nodes, mut seen) = (Nodes::default(), BTreeSet::new());
        for key in keys {
            let sql = "SELECT node, (SELECT body FROM nodes WHERE id = node) FROM node_keys WHERE key = $1";
            for mut row in self.rows(sql, [key])? {
                if seen.insert(row.text()?) {
                    nodes.insert(self.decode::<Node>(&row.text()?)?);
                }
            }
        }
        for name in selectors().flat_map(|it| &it.nodes) {
            if nodes.by_name(name.as_str()).is_none()
                && let Some(node) = self.node_by_name(name.as_str())?
            {
                nodes.insert(node);
            }
        }
        Ok(nodes)
    }

    /// Every address that a node keeps. It decodes no node.
    pub(crate) fn addresses(&self) -> Result<Vec<Ipv4Addr>, Error> {
        let sql = "SELECT ip FROM nodes WHERE ip IS NOT NULL UNION ALL SELECT ip FROM plane_ips";
        let rows = self.rows(sql, [])?.into_iter();
        rows.map(|mut row| row.text()?.parse().map_err(Error::internal))
            .collect()
    }
}
