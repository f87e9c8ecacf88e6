//! Nodes, and which rack's replica each belongs to at which revision.

use super::{Error, Tx, encode, engine::Value, integer, lookup::By};
use itertools::Itertools;
use rackd_model::{Id, Mac, Name, Node, Nodes, State, limits, printable};
use rackd_protocol::api::{NodeFilter, Page, Paging};
use std::{collections::BTreeMap, net::Ipv4Addr};

fn rack_key(rack: Option<&Name>) -> &str {
    rack.map_or("", Name::as_str)
}

/// How many nodes one statement asks about.
const AT_ONCE: usize = 100;

impl Tx<'_> {
    pub(crate) fn node(&self, id: Id) -> Result<Option<Node>, Error> {
        self.look_up(By::Id, id.to_string())
    }

    pub(crate) fn node_by_mac(&self, mac: Mac) -> Result<Option<Node>, Error> {
        self.look_up(By::Mac, mac.to_string())
    }

    pub(crate) fn node_by_name(&self, name: &str) -> Result<Option<Node>, Error> {
        self.look_up(By::Name, name.to_owned())
    }

    pub(crate) fn node_by_ip(&self, ip: Ipv4Addr) -> Result<Option<Node>, Error> {
        self.look_up(By::Ip, ip.to_string())
    }

    /// By what an operator typed: a name, any of its MACs, or its id.
    pub(crate) fn node_called(&self, text: &str) -> Result<Option<Node>, Error> {
        let named = self.node_by_name(&text.to_ascii_lowercase())?;
        match (named, text.parse(), text.parse()) {
            (None, Ok(mac), _) => self.node_by_mac(mac),
            (None, _, Ok(id)) => self.node(id),
            (named, ..) => Ok(named),
        }
    }

    pub(crate) fn find_node(&self, text: &str) -> Result<Node, Error> {
        let node = self.node_called(text)?;
        node.ok_or_else(|| Error::NoSuchNode(printable(text, 80)))
    }

    pub(crate) fn all_nodes(&self) -> Result<Nodes, Error> {
        let all: Vec<Node> = self.bodies("SELECT body FROM nodes", [])?;
        Ok(Nodes::from_iter(all))
    }

    pub(crate) fn nodes_with_deployments(&self) -> Result<Vec<Node>, Error> {
        let states = [
            State::Deploying,
            State::Deployed,
            State::Rescue,
            State::Failed,
        ];
        let sql = "SELECT body FROM nodes WHERE state IN ($1, $2, $3, $4)";
        self.bodies(sql, states.map(State::as_str))
    }

    /// Those with a grant, a stopped order, or a request to be started.
    pub(crate) fn nodes_with_jobs(&self) -> Result<Vec<Node>, Error> {
        let mut found = Vec::new();
        self.scan("SELECT body FROM nodes", [], |node: Node| {
            let busy = node.grant.is_some() || node.contested.is_some() || node.wake.is_some();
            found.extend(busy.then_some(node));
            true
        })?;
        Ok(found)
    }

    pub(crate) fn node_page(
        &self,
        paging: &Paging,
        filter: &NodeFilter,
    ) -> Result<Page<Node>, Error> {
        let limit = paging.limit()?;
        let needs_site = filter.profile.is_some() || filter.outdated.is_some();
        let site = needs_site.then(|| self.site()).transpose()?;
        let images = filter.outdated.map(|_| self.images()).transpose()?;
        let images = images.unwrap_or_default();
        let (site, mut found) = (site.unwrap_or_default(), Vec::new());
        let keep = |node: Node| {
            found.extend(filter.admits(&node, &site, &images).then_some(node));
            found.len() <= limit
        };
        if let Some(key) = &filter.key {
            let nodes = self.nodes_under_key(key)?.into_iter();
            let _ = nodes
                .filter(|it| it.name.as_str() > paging.cursor())
                .all(keep);
            return Ok(Page::first(found, limit, |node| node.name.to_string()));
        }
        match filter.state {
            Some(state) => self.scan(
                "SELECT body FROM nodes WHERE state = $1 AND name > $2 ORDER BY name",
                [state.as_str(), paging.cursor()],
                keep,
            ),
            None => self.scan(
                "SELECT body FROM nodes WHERE name > $1 ORDER BY name",
                [paging.cursor()],
                keep,
            ),
        }?;
        Ok(Page::first(found, limit, |node| node.name.to_string()))
    }

    pub(crate) fn node_counts(&self) -> Result<BTreeMap<State, u64>, Error> {
        let counts = self.counts("SELECT state, COUNT(*) FROM nodes GROUP BY state")?;
        let typed =
            |(state, count): (String, _)| Ok((state.parse().map_err(Error::internal)?, count));
        counts.into_iter().map(typed).collect()
    }

    fn counts(&self, sql: &str) -> Result<BTreeMap<String, u64>, Error> {
        let rows = self.rows(sql, [])?.into_iter();
        rows.map(|mut row| Ok((row.text()?, row.number()?)))
            .collect()
    }

    /// Call it after an operator has added nodes. Machines that nobody has
    /// accepted do not count: each rack bounds those.
    pub(crate) fn check_node_limits(&mut self) -> Result<(), Error> {
        if self.counters.room > 0 {
            return Ok(());
        }
        let counts = self.counts(
            "SELECT rack, COUNT(*) FROM nodes WHERE state NOT IN ('new', 'rejected') GROUP BY rack",
        )?;
        let room = (limits::REGION_NODES as u64).checked_sub(counts.values().sum());
        let mut room = room.ok_or(Error::RegionFull)?;
        room = room.min(limits::RACK_NODES as u64);
        for (rack, count) in counts.iter().filter(|(rack, _)| !rack.is_empty()) {
            match (limits::RACK_NODES as u64).checked_sub(*count) {
                Some(left) => room = room.min(left),
                None => return Err(Error::RackFull(rack.clone())),
            }
        }
        self.counters.room = room;
        Ok(())
    }

    /// The nodes in a rack's replica that changed after a revision.
    pub(crate) fn replica_since(&self, rack: &Name, revision: u64) -> Result<Vec<Node>, Error> {
        let sql = "SELECT body FROM nodes WHERE rack IN ($1, '') AND revision > $2";
        self.bodies(sql, (rack.as_str(), integer(revision)))
    }

    pub(crate) fn departures_since(&self, rack: &Name, revision: u64) -> Result<Vec<Id>, Error> {
        let sql =
            "SELECT '\"' || node || '\"' FROM departures WHERE rack IN ($1, '') AND revision > $2";
        self.bodies(sql, (rack.as_str(), integer(revision)))
    }

    /// The revision at which a node last left a rack's replica.
    pub(crate) fn departure(&self, rack: &Name, node: Id) -> Result<Option<u64>, Error> {
        let sql =
            "SELECT CAST(revision AS TEXT) FROM departures WHERE rack IN ($1, '') AND node = $2";
        let found = self.bodies::<u64>(sql, (rack.as_str(), node.to_string()))?;
        Ok(found.into_iter().max())
    }

    /// Takes all the old rows out first, so that nodes can swap names or addresses.
    pub(crate) fn put_nodes(&mut self, nodes: &[Node]) -> Result<(), Error> {
        nodes.iter().try_for_each(|it| self.check_unstopped(it))?;
        crate::pairs::concern_peers(self, &[], nodes)?;
        let mut before = BTreeMap::new();
        self.counters.room = self.counters.room.saturating_sub(nodes.len() as u64);
        for some in nodes.chunks(AT_ONCE) {
            let staying = some
                .iter()
                .map(|node| (node.id, Some(rack_key(node.rack.as_ref()))));
            before.extend(self.take_out(staying)?);
        }
        for node in nodes {
            let (id, revision) = (node.id.to_string(), integer(self.next_revision()));
            let ip = node.reserved_ip().map(|ip| ip.to_string());
            let rack = rack_key(node.rack.as_ref());
            let (name, state) = (node.name.as_str(), node.state.as_str());
            let row = (&id, name, ip, rack, state, revision, encode(node)?);
            self.run("INSERT INTO nodes VALUES ($1, $2, $3, $4, $5, $6, $7)", row)?;
            for mac in node.macs() {
                self.run("INSERT INTO macs VALUES ($1, $2)", (mac.to_string(), &id))?;
            }
            for ip in node.further_ips() {
                let row = (ip.to_string(), &id);
                self.run("INSERT INTO plane_ips VALUES ($1, $2)", row)?;
            }
            self.add_keys(node)?;
            self.concerns(node.rack.as_ref());
            self.note_move(node, before.remove(&id), Some(node.state))?;
        }
        Ok(())
    }

    pub(crate) fn remove_node(&mut self, id: Id) -> Result<(), Error> {
        self.remove_nodes(&[id])
    }

    pub(crate) fn remove_nodes(&mut self, ids: &[Id]) -> Result<(), Error> {
        crate::pairs::concern_peers(self, ids, &[])?;
        for id in ids {
            if let Some(node) = self.node(*id)? {
                self.check_unstopped(&node)?;
                self.run("DELETE FROM stops WHERE node = $1", [id.to_string()])?;
                self.note_move(&node, Some(node.state), None)?;
            }
        }
        for some in ids.chunks(AT_ONCE) {
            self.take_out(some.iter().map(|id| (*id, None)))?;
        }
        Ok(())
    }

    /// Deletes nodes' rows, and tells the rack of each unless it is staying there.
    /// Returns the state that each had, by its id.
    fn take_out<'n>(
        &mut self,
        nodes: impl IntoIterator<Item = (Id, Option<&'n str>)>,
    ) -> Result<Vec<(String, State)>, Error> {
        self.lookups.take();
        let staying: BTreeMap<_, _> = nodes
            .into_iter()
            .map(|(id, rack)| (id.to_string(), rack))
            .collect();
        // Two lengths of list make for only two prepared statements.
        let mut ids: Vec<Value> = staying.keys().map(Value::from).collect();
        ids.resize(if ids.len() == 1 { 1 } else { AT_ONCE }, Value::Null);
        let list = (1..=ids.len()).map(|place| format!("${place}")).join(", ");
        let sql = format!("DELETE FROM nodes WHERE id IN ({list}) RETURNING id, rack, state");
        let mut states = Vec::new();
        for mut row in self.rows(&sql, ids)? {
            let (id, rack) = (row.text()?, row.text()?);
            self.run("DELETE FROM macs WHERE node = $1", [&id])?;
            self.run("DELETE FROM plane_ips WHERE node = $1", [&id])?;
            self.run("DELETE FROM node_keys WHERE node = $1", [&id])?;
            if staying.get(&id) != Some(&Some(&rack)) {
                let revision = integer(self.next_revision());
                self.run(
                    "INSERT INTO departures VALUES ($1, $2, $3) ON CONFLICT (rack, node) DO UPDATE SET revision = $3",
                    (&rack, &id, revision),
                )?;
                self.concerns(rack.parse().ok().as_ref());
            }
            states.push((id, row.text()?.parse().map_err(Error::internal)?));
        }
        Ok(states)
    }
}
