//! Which stored node each declared one is, and what becomes of the others.

use super::{Author, Current, Findings, blame::Break, owners, some};
use crate::{Id, Label, Node, NodeSpec, Origin, Problem, Site, check};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

#[derive(Default)]
pub(super) struct Changes {
    pub put: Vec<Node>,
    pub remove: Vec<Id>,
}

impl Changes {
    /// Every node as it will be, by name.
    pub(super) fn laid_over<'a>(&'a self, current: Current<'a>) -> Vec<&'a Node> {
        let put = self.put.iter().map(|node| node.id);
        let touched: HashSet<_> = put.chain(self.remove.iter().copied()).collect();
        let stored = current.nodes.iter().map(|node| &**node);
        let untouched = stored.filter(|node| !touched.contains(&node.id));
        let mut after: Vec<&Node> = untouched.chain(&self.put).collect();
        after.sort_by_key(|node| &node.name);
        after
    }
}

/// Its `put` is every node that stays, changed or not.
pub(super) fn merge(
    current: Current<'_>,
    site: &Site,
    declared: &BTreeMap<Label, NodeSpec>,
    author: Author,
    found: &mut Findings,
) -> Changes {
    let mut merge = Merge {
        current,
        site,
        author,
        claimed: HashMap::new(),
        remove: Vec::new(),
        broken: BTreeMap::new(),
        shielded: Vec::new(),
        found,
    };
    merge.found.problems.extend(check::duplicates(declared));
    for (name, spec) in declared {
        merge.found.problems.extend(check::node(site, name, spec));
        merge.claim(name, spec, declared);
    }
    let mut after: Vec<Node> = declared
        .iter()
        .map(|(name, spec)| merge.declare(name, spec))
        .collect();
    after.extend(merge.others());
    after.iter_mut().for_each(|node| merge.settle(node));
    merge.clashes(&after, declared.len());
    if merge.broken.is_empty() {
        super::planes::settle(current, site, &mut after, merge.found);
    }
    merge.barred(&after[..declared.len()]);
    merge.warn(&after);
    merge.finish(after)
}

struct Merge<'a> {
    current: Current<'a>,
    site: &'a Site,
    author: Author,
    /// The stored nodes that the file accounts for, and under which name.
    claimed: HashMap<Id, &'a Label>,
    remove: Vec<Id>,
    /// The nodes that each change to the site would break.
    broken: BTreeMap<Break<'a>, Vec<Label>>,
    /// Those that stay protected though the file does not say so.
    shielded: Vec<Label>,
    found: &'a mut Findings,
}

impl<'a> Merge<'a> {
    fn fault(&mut self, name: &Label, key: &str, message: String, fix: impl Into<String>) {
        let path = ["node", name.as_str(), key];
        self.found.problems.push(Problem::new(&path, message, fix));
    }

    fn prunes(&self) -> bool {
        matches!(self.author, Author::File(options) if options.prune)
    }

    /// Who owns `stored` once it is declared. A file that may not take it over may list it unchanged.
    fn owner(&mut self, stored: &Node, name: &Label, spec: &NodeSpec) -> Origin {
        match self.author {
            Author::Api(_) => return Origin::Api,
            Author::File(it) if it.take_over || stored.origin != Origin::Api => {
                return Origin::File;
            }
            Author::File(_) => {}
        }
        let what = format!("node {}", stored.name);
        match (&stored.name, &stored.spec) == (name, spec) {
            true => self.found.listed.push(what),
            false => (self.found.problems).push(owners::refusal(&["node", name.as_str()], what)),
        }
        Origin::Api
    }

    /// MACs are matched before any name is, so that names can be swapped.
    fn claim(&mut self, name: &'a Label, spec: &NodeSpec, declared: &BTreeMap<Label, NodeSpec>) {
        let Some(stored) = self.current.nodes.by_mac(spec.mac) else {
            return;
        };
        if let Some(first) = self.claimed.insert(stored.id, name) {
            let message = format!(
                "{first} and {name} are one machine, now called {}",
                stored.name
            );
            return self.fault(name, "mac", message, "remove one of them");
        }
        let heir = declared.get(&stored.name).filter(|_| stored.name != *name);
        let (old, mac) = (&stored.name, spec.mac);
        let fix = match (stored.in_use(), heir) {
            _ if stored.is_protected() && stored.is_renamed_by(name) => format!(
                "correct the MAC; to rename {old}, first set protected = false under [node.{old}]"
            ),
            (Some(_), Some(_)) => format!(
                "correct the MACs; to pass the name {old} on, first rename or release that node"
            ),
            _ => return,
        };
        let state = stored.in_use().unwrap_or_default();
        let message = format!("{mac} is {old}, which is {state}, and this would rename it");
        self.fault(name, "mac", message, fix);
    }

    fn declare(&mut self, name: &'a Label, spec: &NodeSpec) -> Node {
        let nodes = self.current.nodes;
        let mut node = nodes.by_mac(spec.mac).map(|stored| Node::clone(stored));
        let (namesake, origin) = match self.author {
            Author::Api(id) => (id.and_then(|id| nodes.get(id)), Origin::Api),
            Author::File(_) => (nodes.by_name(name.as_str()), Origin::File),
        };
        if let Some(old) = namesake.filter(|old| !self.claimed.contains_key(&old.id)) {
            self.claimed.insert(old.id, name);
            self.take_name(old, &mut node);
        }
        let (name, spec) = (name.clone(), spec.clone());
        let Some(mut node) = node else {
            return Node::declared(Id::random(), name, spec, origin, self.site);
        };
        if spec.protected.is_none() && node.spec.protected == Some(true) {
            self.shielded.push(name.clone());
        }
        let origin = self.owner(&node, &name, &spec);
        node.redeclare(name, spec, origin, self.site);
        node
    }

    /// The file gives the name of `old`, and none of its MACs, to `heir`.
    fn take_name(&mut self, old: &Node, heir: &mut Option<Node>) {
        let (name, mac) = (&old.name, old.spec.mac);
        let is_edit = matches!(self.author, Author::Api(_));
        if old.origin != Origin::File && !is_edit {
            let message = format!("the name {name} belongs to another machine, {mac}");
            let fix = format!(
                "write that MAC to take the node over, or free the name with \
                 `rackctl node set {name} --name NEW` or `rackctl node delete {name}`"
            );
            return self.fault(name, "mac", message, fix);
        }
        if old.in_service() || old.is_protected() {
            let state = old.in_use().unwrap_or_default();
            let message = format!("{name} is {state} on the machine {mac}");
            let fix = match old.is_protected() {
                true => "keep that MAC, or first apply protected = false, and release the node",
                false => {
                    "keep that MAC, or first end the deployment with \
                          `rackctl node abort` or `rackctl node release`"
                }
            };
            return self.fault(name, "mac", message, fix);
        }
        if let Some(owner) = old.allocated_to() {
            let message = format!("{name} is allocated to {owner} on the machine {mac}");
            let fix = "keep that MAC, or first run `rackctl node release`";
            return self.fault(name, "mac", message, fix);
        }
        match heir {
            None => heir.insert(old.clone()).forget_hardware(),
            // The API's ids are stable, so the waiting machine goes, and enlists again as this node.
            Some(waiting) if is_edit => {
                self.remove.push(waiting.id);
                heir.insert(old.clone()).forget_hardware();
            }
            // With the wrong MAC in the file, the real machine enlisted as an
            // unknown one. Correcting the MAC leaves nothing of the old record.
            Some(heir) if heir.origin == Origin::Commands || self.prunes() => {
                self.remove.push(old.id)
            }
            Some(heir) => {
                let message = format!(
                    "{} cannot be renamed to {name}, which is still the name of {mac}",
                    heir.name
                );
                let fix = "list that machine under another name, or remove it with --prune";
                self.fault(name, "mac", message, fix);
            }
        }
    }

    /// The stored nodes that the file does not name, and that stay.
    fn others(&mut self) -> Vec<Node> {
        let stored = self.current.nodes.iter();
        let mut others: Vec<_> = stored
            .filter(|node| !self.claimed.contains_key(&node.id))
            .collect();
        others.sort_by_key(|node| &node.name);
        let (mut stay, mut kept) = (Vec::new(), Vec::new());
        for node in others {
            if node.origin == Origin::File && matches!(self.author, Author::File(_)) {
                let is_held = node.in_service() || node.allocation.is_some();
                let is_idle = self.prunes() && !is_held && !node.is_protected();
                match node.check_no_old_ips() {
                    _ if !is_idle => kept.push(&node.name),
                    Err(reason) => self.found.warnings.push(format!("not pruned: {reason}")),
                    Ok(()) => {
                        self.remove.push(node.id);
                        continue;
                    }
                }
            }
            self.still_fits(node);
            stay.push(Node::clone(node));
        }
        match (kept.is_empty(), self.prunes()) {
            (true, _) => {}
            (false, false) => self.found.kept(&some("node", &kept)),
            (false, true) => self.found.warnings.push(format!(
                "not in the file, and kept while in use or protected: {}; \
                 run `rackctl node release` and prune again",
                some("node", &kept)
            )),
        }
        stay
    }

    /// Blames the site for what it would do to a node outside the file.
    fn still_fits(&mut self, node: &'a Node) {
        let subnet_in = |site: &'a Site| site.subnet_of(node.spec.ip?);
        // A cluster or a reservation that takes its address says so itself.
        let site = self.site;
        let is_taken = |ip| site.vip_owner(ip).is_some() || site.reservations.by_ip(ip).is_some();
        if node.addresses().any(is_taken) {
            return;
        }
        for problem in check::node(self.site, &node.name, &node.spec) {
            let cause = match (
                problem.path.get(2).map(String::as_str),
                subnet_in(self.site),
            ) {
                (Some("layout"), _) => node.spec.layout.as_ref().map(Break::Layout),
                (Some("profile"), _) => node.spec.profile.as_ref().map(Break::Profile),
                (Some("nic"), _) => {
                    let mut names = node.spec.nic.keys();
                    let named = names
                        .find(|name| problem.path.get(3).is_some_and(|key| key == name.as_str()));
                    let of_role = |role| Break::RolePlane(role, problem.message.clone());
                    // A reservation that takes its MAC or its address says so itself.
                    let named = named
                        .map(Break::Plane)
                        .or(node.spec.role.as_ref().map(of_role));
                    named.filter(|_| !problem.message.starts_with("duplicate"))
                }
                (Some("rack"), Some((name, _))) => Some(Break::Rack(name)),
                (Some("ip"), Some((name, subnet))) if subnet.gateway == node.spec.ip => {
                    Some(Break::Gateway(name))
                }
                (Some("ip"), _) => subnet_in(self.current.site).map(|old| Break::Subnet(old.0)),
                // A file would have been told of these under its own nodes.
                _ if matches!(self.author, Author::Api(_))
                    && !check::node(self.current.site, &node.name, &node.spec)
                        .contains(&problem) =>
                {
                    Some(Break::Other(problem.message))
                }
                // Nothing that this file did.
                _ => None,
            };
            if let Some(cause) = cause {
                self.breaks(cause, node);
            }
        }
    }

    fn breaks(&mut self, cause: Break<'a>, node: &Node) {
        let nodes = self.broken.entry(cause).or_default();
        nodes.push(node.name.clone());
    }

    /// Brings a node's held address and its rack in line with the new site.
    fn settle(&mut self, node: &mut Node) {
        let (old, new) = (self.current.site, self.site);
        if let Some(before) = self.current.nodes.get(node.id) {
            node.keep_addresses_of(before);
        }
        if let Some(ip) = node.held_ip {
            match (new.subnet_of(ip), old.subnet_of(ip)) {
                (Some((name, subnet)), _) if subnet.gateway == Some(ip) => {
                    self.breaks(Break::Gateway(name), node);
                }
                (Some((_, subnet)), _) if check::host_fault(subnet.cidr, ip).is_none() => {}
                (None, Some((name, _))) if !new.subnets.contains_key(name) => {
                    self.breaks(Break::Subnet(name), node);
                }
                _ => node.held_ip = None,
            }
        }
        // A node with no address of its own follows the subnet it enlisted from.
        let racks_in = |site: &'a Site| Some(&site.subnet_of(node.seen_ip?)?.1.racks);
        if let (Some(was), Some(now), Some(own)) = (racks_in(old), racks_in(new), &node.rack)
            && was.contains(own)
            && !now.contains(own)
            && let Some(heir) = now.iter().min()
        {
            node.rack = Some(heir.clone());
        }
        node.place(new);
    }

    /// Finds declared addresses that some other node keeps. The first
    /// `declared` of `after` are the file's.
    fn clashes(&mut self, after: &[Node], declared: usize) {
        let (file, others) = after.split_at(declared);
        let holders = file.iter().filter(|node| node.spec.ip.is_none());
        let taken: HashMap<_, _> = holders
            .chain(others)
            .filter_map(|node| Some((node.reserved_ip()?, node)))
            .collect();
        for node in file {
            let Some((ip, holder)) = node.spec.ip.and_then(|ip| taken.get_key_value(&ip)) else {
                continue;
            };
            let other = &holder.name;
            let free = match (holder.spec.ip, holder.origin) {
                (None, _) if holder.is_protected() => format!("give {other} an ip of its own"),
                (None, _) => format!("run `rackctl node release {other}`"),
                (_, Origin::File) => format!("give {other} another in the file, or prune it"),
                (_, _) => format!("run `rackctl node set {other} --ip NEW`"),
            };
            let message = format!("duplicate address: node {other} has {ip}");
            let fix = format!("choose another address, or {free}");
            self.fault(&node.name, "ip", message, fix);
        }
    }

    fn barred(&mut self, declared: &[Node]) {
        if !self.found.problems.is_empty() {
            return;
        }
        let barred = self.current.barred;
        for node in declared {
            let planes = node.plane_ips().map(|(_, ip)| ("nic", ip));
            for (key, ip) in planes.chain(node.spec.ip.map(|ip| ("ip", ip))) {
                let reserved = super::reservations::last_as_node(self.current, ip);
                let last = reserved
                    .as_ref()
                    .or(self.current.nodes.by_ip(ip).map(AsRef::as_ref));
                if let Some((message, fix)) = barred.refusal(self.site, (node, ip), last) {
                    self.fault(&node.name, key, message, fix);
                }
            }
        }
    }

    fn warn(&mut self, after: &[Node]) {
        if !self.shielded.is_empty() {
            self.found.warnings.push(format!(
                "not in the file, and kept: the protection of {}; protected = false lifts it",
                some("node", &self.shielded)
            ));
        }
        let (mut readdressed, mut moved) = (Vec::new(), Vec::new());
        for node in after.iter().filter(|node| node.deployment.is_some()) {
            let Some(before) = self.current.nodes.get(node.id) else {
                continue;
            };
            if before.reserved_ip() != node.reserved_ip() {
                readdressed.push(&node.name);
            }
            if before.rack != node.rack {
                moved.push(&node.name);
            }
        }
        for (nodes, what, effect) in [
            (
                readdressed,
                "address",
                "a running system keeps the old one until it renews its lease or boots again",
            ),
            (moved, "rack", "the new rack must serve the next boot"),
        ] {
            if !nodes.is_empty() {
                let nodes = some("node", &nodes);
                let warning =
                    format!("the {what} changes for {nodes}, deployed or deploying; {effect}");
                self.found.warnings.push(warning);
            }
        }
        // The racks of subnets have had their warning.
        let subnets = self.site.subnets.values();
        let warned: HashSet<_> = subnets.flat_map(|subnet| &subnet.racks).collect();
        let named: BTreeSet<_> = after.iter().flat_map(|node| &node.spec.rack).collect();
        let absent: Vec<_> = named
            .into_iter()
            .filter(|rack| !self.current.racks.contains(*rack) && !warned.contains(rack))
            .collect();
        if !absent.is_empty() {
            self.found.warnings.push(format!(
                "named by nodes, and not joined: {}; run `rackctl enlist rack NAME`",
                some("rack", &absent)
            ));
        }
    }

    fn finish(self, after: Vec<Node>) -> Changes {
        let problems = &mut self.found.problems;
        let broken = self.broken.iter();
        problems.extend(broken.map(|(cause, nodes)| cause.problem(&some("node", nodes))));
        problems.extend(check::overfull(after.iter().map(|node| node.rack.as_ref())));
        Changes {
            put: after,
            remove: self.remove,
        }
    }
}
