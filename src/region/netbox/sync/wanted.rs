//! Which node each of NetBox's machines is, and what a sync may do to it.

use super::Inputs;
use crate::netbox::{TAG, tag, tag_start, title};
use rackd_model::{Id, Label, Node, NodeSpec, Nodes, Origin, Site, State, plan::some};
use rackd_protocol::api::Error;
use rackd_table::netbox::{Mapped, Record};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::Ipv4Addr,
};

#[derive(Default)]
pub(super) struct Wanted {
    /// Those that are new, or differ.
    pub nodes: BTreeMap<Label, NodeSpec>,
    /// Stored nodes, with the boot MAC that they have been given in NetBox.
    pub edited: HashMap<Id, Node>,
    pub remove: HashSet<Id>,
    pub addresses: Vec<NewAddress>,
    pub left_out: Vec<String>,
    pub warnings: Vec<String>,
}

/// One that must be recorded in NetBox before the plan is stored.
pub(super) struct NewAddress {
    pub ip: Ipv4Addr,
    pub interface: u64,
    /// Places in the lists of [`Inputs`].
    pub record: usize,
    pub offer: usize,
}

/// Why a machine's node is not declared, or stays as it is.
#[derive(Debug, thiserror::Error)]
enum LeftOut {
    #[error("it has no enabled interface with a MAC that it could boot from")]
    NoNic,
    #[error("NetBox does not list its primary address; check what the token may view")]
    Incomplete,
    #[error("node {0} belongs to the site file")]
    InFile(Label),
    #[error("node {0} was rejected; delete or accept it")]
    Rejected(Label),
    #[error("node {0} was not declared from this machine; --take-over takes it")]
    Foreign(Label),
    #[error(
        "it has a MAC of node {0}, which is another machine's; correct it, or delete that node"
    )]
    MacTaken(Label),
    #[error("the name {0} belongs to another machine; rename one of the two")]
    NameTaken(Label),
    #[error(
        "node {0} is {1}, and this would change its {2}; correct NetBox, or first release the node and lift any protection"
    )]
    InUse(Label, &'static str, &'static str),
}

/// Hands out the nodes, each to one machine.
struct Matcher<'a> {
    inputs: &'a Inputs,
    site: &'a Site,
    stored: &'a Nodes,
    /// The API's nodes, by the tags that name their machines.
    linked: HashMap<&'a str, &'a Node>,
    /// Those whose machines are selected.
    claimed: HashSet<Id>,
}

impl Wanted {
    pub(super) fn of(inputs: &Inputs, site: &Site, stored: &Nodes) -> Result<Self, Error> {
        let records = &inputs.selection.records;
        let mut matcher = Matcher::new(inputs, site, stored);
        let mut wanted = Self {
            warnings: inputs.selection.warnings.clone(),
            ..Self::default()
        };
        let found: Vec<_> = records.iter().map(|it| matcher.claim(it)).collect();
        matcher.prune(&mut wanted);
        let mut names = HashSet::new();
        let mut dropped: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let mut given = vec![0; inputs.offers.len()];
        for (at, (record, found)) in records.iter().zip(found).enumerate() {
            let mapped = found.and_then(|before| {
                let (name, mapped) = matcher.map(record, before)?;
                let namesake = stored.by_name(name.as_str()).map(|it| it.id);
                let keeps =
                    |id: Id| before.is_none_or(|it| it.id != id) && !wanted.remove.contains(&id);
                if namesake.is_some_and(keeps) || !names.insert(name.clone()) {
                    return Err(LeftOut::NameTaken(name));
                }
                Ok((before, name, mapped))
            });
            let (before, name, mut mapped) = match mapped {
                Ok(all) => all,
                Err(why) => {
                    wanted.left_out.push(format!("{}: {why}", title(record)));
                    continue;
                }
            };
            for what in mapped.dropped {
                dropped.entry(what).or_default().push(title(record));
            }
            if let Some(offer) = matcher.offer(record, before, &mapped.spec) {
                let (prefix, free) = &inputs.offers[offer];
                let ip = *free.get(given[offer]).ok_or_else(|| prefix.full())?;
                given[offer] += 1;
                mapped.spec.ip = Some(ip);
                wanted.addresses.push(NewAddress {
                    ip,
                    interface: mapped.boot_interface,
                    record: at,
                    offer,
                });
            }
            wanted.declare(record, before, name, mapped.spec);
        }
        for (what, machines) in dropped {
            let machines = some("machine", &machines);
            wanted
                .warnings
                .push(format!("not carried over from {machines}: {what}"));
        }
        if !wanted.addresses.is_empty() {
            let ips: Vec<_> = wanted.addresses.iter().map(|it| it.ip).collect();
            wanted
                .warnings
                .push(format!("new in NetBox: {}", some("IP", &ips)));
        }
        Ok(wanted)
    }

    fn declare(&mut self, record: &Record, before: Option<&Node>, name: Label, spec: NodeSpec) {
        if let Some(before) = before {
            if before.is_accepted() && before.name == name && before.spec == spec {
                return;
            }
            if before.macs().all(|mac| mac != spec.mac) {
                let mut node = before.clone();
                let shares = |mac| before.macs().any(|it| it == mac);
                if !record.ports().filter_map(|it| it.mac()).any(shares) {
                    node.forget_hardware();
                }
                node.spec.mac = spec.mac;
                self.edited.insert(node.id, node);
            }
        }
        self.nodes.insert(name, spec);
    }
}

impl<'a> Matcher<'a> {
    fn new(inputs: &'a Inputs, site: &'a Site, stored: &'a Nodes) -> Self {
        let mut own: Vec<&Node> = stored.iter().map(|it| &**it).collect();
        own.retain(|it| it.origin != Origin::File);
        // Should somebody have copied a tag, the same node wins each time.
        own.sort_by_key(|it| &it.name);
        let mut linked = HashMap::new();
        for node in own {
            let tag = node.spec.tags.iter().find(|it| it.starts_with(TAG));
            linked.extend(tag.map(|tag| (tag.as_str(), node)));
        }
        let records = inputs.selection.records.iter();
        let claimed = records.filter_map(|it| Some(linked.get(tag(it).as_str())?.id));
        Self {
            inputs,
            site,
            stored,
            claimed: claimed.collect(),
            linked,
        }
    }

    /// A machine's node: the one with its tag, or else with one of its MACs.
    fn claim(&mut self, record: &Record) -> Result<Option<&'a Node>, LeftOut> {
        let (stored, linked) = (self.stored, self.linked.get(tag(record).as_str()).copied());
        let macs = record.ports().filter_map(|it| it.mac());
        let holders: Vec<&'a Node> = macs
            .filter_map(|mac| Some(&**stored.by_mac(mac)?))
            .collect();
        let Some(node) = linked.or(holders.first().copied()) else {
            return Ok(None);
        };
        let is_first = linked.is_some() || self.claimed.insert(node.id);
        if let Some(other) = holders.iter().find(|it| it.id != node.id) {
            self.claimed.insert(other.id);
            return Err(LeftOut::MacTaken(other.name.clone()));
        }
        let name = node.name.clone();
        match node.state {
            _ if linked.is_some() => Ok(Some(node)),
            _ if node.origin == Origin::File => Err(LeftOut::InFile(name)),
            _ if !is_first => Err(LeftOut::MacTaken(name)),
            State::Rejected => Err(LeftOut::Rejected(name)),
            State::New => Ok(Some(node)),
            _ if self.inputs.request.take_over => Ok(Some(node)),
            _ => Err(LeftOut::Foreign(name)),
        }
    }

    fn map(&self, record: &Record, before: Option<&Node>) -> Result<(Label, Mapped), LeftOut> {
        let mut mapped =
            (record.node(self.site, before.map(|it| &it.spec))).ok_or(LeftOut::NoNic)?;
        if let Some(primary) = &record.machine.primary_ip4
            && record.addresses.iter().all(|it| it.id != primary.id)
        {
            return Err(LeftOut::Incomplete);
        }
        let spec = &mut mapped.spec;
        spec.tags.retain(|it| !it.starts_with(TAG));
        spec.tags.insert(tag(record));
        let name = (mapped.name.clone()).or(before.map(|it| it.name.clone()));
        let name = name.unwrap_or_else(|| Label::for_mac(spec.mac));
        if let Some(before) = before
            && let Some(state) = held(before)
            && let Some(what) = disruption(before, &name, spec)
        {
            return Err(LeftOut::InUse(before.name.clone(), state, what));
        }
        Ok((name, mapped))
    }

    /// The first prefix that suits a machine which needs an address.
    fn offer(&self, record: &Record, before: Option<&Node>, spec: &NodeSpec) -> Option<usize> {
        if spec.ip.is_some() || before.and_then(held).is_some() {
            return None;
        }
        let site = record.machine.site.as_ref().map(|it| it.id);
        let rack = before.and_then(|it| it.rack.as_ref());
        self.inputs.offers.iter().position(|(prefix, _)| {
            prefix.site.is_none_or(|id| Some(id) == site)
                && rack.is_none_or(|rack| prefix.subnet.racks.contains(rack))
        })
    }

    /// Settles what becomes of the nodes whose machines are not selected.
    fn prune(&self, wanted: &mut Wanted) {
        let records = &self.inputs.selection.records;
        let listed = [false, true].into_iter();
        let listed = listed.filter(|is_vm| records.iter().any(|it| it.is_vm == *is_vm));
        let listed: Vec<_> = listed.map(tag_start).collect();
        let mut gone: Vec<_> = self.linked.iter().collect();
        gone.retain(|(_, node)| !self.claimed.contains(&node.id));
        gone.sort_by_key(|(_, node)| node.name.clone());
        let mut kept: BTreeMap<&str, Vec<&Label>> = BTreeMap::new();
        for (tag, node) in gone {
            let why = if !listed.iter().any(|start| tag.starts_with(start.as_str())) {
                "an empty list removes nothing, so use `rackctl node delete`"
            } else if node.check_deletable().is_err() {
                "none is removed while it is protected, allocated, in service or may use an old address"
            } else if !self.inputs.request.prune {
                "--prune removes what NetBox leaves out"
            } else {
                wanted.remove.insert(node.id);
                continue;
            };
            kept.entry(why).or_default().push(&node.name);
        }
        for (why, nodes) in kept {
            let nodes = some("node", &nodes);
            (wanted.warnings).push(format!("not selected in NetBox, and kept: {nodes}; {why}"));
        }
    }
}

/// What would change, of all that a machine in use depends on.
fn disruption(before: &Node, name: &Label, spec: &NodeSpec) -> Option<&'static str> {
    let (old, known) = (&before.spec, before.known_ip());
    if before.is_renamed_by(name) {
        Some("name")
    } else if old.mac != spec.mac {
        Some("boot NIC")
    } else if old.ip != spec.ip && known.is_some() && spec.ip != known {
        Some("address")
    } else if (old.nic.iter()).any(|(name, plane)| spec.nic.get(name) != Some(plane)) {
        Some("planes")
    } else if old.role != spec.role {
        Some("role")
    } else {
        None
    }
}

/// Why somebody relies on the node as it is.
fn held(node: &Node) -> Option<&'static str> {
    node.in_use().or(node.allocated_to().map(|_| "allocated"))
}
