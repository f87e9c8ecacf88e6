//! Which node sits in which cluster, and whether those nodes are fit for it.

use super::{
    Cluster, Evidence, Label, Member, Membership, Minimum, Name, Node, Problem, Readiness, Seats,
    Site, Size, limits, plan::some,
};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

/// Gives each of `nodes`, which is all that the site has, its membership, and
/// the site its list of members. Names go first, then counts, and a role with
/// neither takes what is left. With problems, the outcome must not be stored.
pub fn seat(site: &mut Site, nodes: &mut [Node]) -> Vec<Problem> {
    let mut problems = Vec::new();
    let seats = choose(site, nodes, &mut problems);
    let mut members: BTreeMap<Label, Vec<Member>> = BTreeMap::new();
    let mut torn: BTreeMap<Label, Vec<Label>> = BTreeMap::new();
    for (node, seat) in nodes.iter_mut().zip(seats) {
        let before = std::mem::replace(&mut node.membership, seat);
        if let Some(before) = before.filter(|it| node.membership.as_ref() != Some(it))
            && node.deployments().next().is_some()
            && !node.is_protected()
        {
            (torn.entry(before.cluster).or_default()).push(node.name.clone());
        }
        if let Some(Membership { cluster, role }) = &node.membership {
            members.entry(cluster.clone()).or_default().push(Member {
                name: node.name.clone(),
                role: role.clone(),
                mac: node.spec.mac,
                ip: node.spec.ip,
                zone: node.spec.zone.clone(),
                nic: node.planes(site).collect(),
            });
        }
    }
    for (cluster, mut nodes) in torn {
        nodes.sort();
        let nodes = some("node", &nodes);
        problems.push(Problem::new(
            &["cluster", cluster.as_str()],
            format!("this would take {nodes} out of a role in cluster {cluster} while deployed"),
            format!("first run `rackctl node release`, or `rackctl cluster down {cluster}`"),
        ));
    }
    for (cluster, members) in &mut members {
        members.sort_by(|a, b| a.name.cmp(&b.name));
        let (count, limit) = (members.len(), limits::CLUSTER_NODES);
        if count > limit {
            problems.push(Problem::new(
                &["cluster", cluster.as_str(), "roles"],
                format!("cluster {cluster} would have {count} nodes, and the limit is {limit}"),
                "give its roles a count, or tags",
            ));
        }
    }
    site.members = members;
    problems
}

fn choose(site: &Site, nodes: &[Node], problems: &mut Vec<Problem>) -> Vec<Option<Membership>> {
    let mut chosen: Vec<Option<Membership>> = vec![None; nodes.len()];
    let accepted = || (0..nodes.len()).filter(|at| nodes[*at].is_accepted());
    let by_name: HashMap<_, _> = accepted().map(|at| (&nodes[at].name, at)).collect();
    let serving = nodes.iter().filter(|node| node.in_service());
    let running: HashSet<_> = serving
        .filter_map(|node| Some(&node.membership.as_ref()?.cluster))
        .collect();
    let mut roles = Vec::new();
    for (name, cluster) in &site.clusters {
        for (role, seats) in &cluster.roles {
            let (cluster, role) = (name.clone(), role.clone());
            roles.push((Membership { cluster, role }, seats));
        }
    }
    for (seat, seats) in &roles {
        for at in seats.nodes.iter().filter_map(|name| by_name.get(name)) {
            chosen[*at] = Some(seat.clone());
        }
    }
    // A count never takes the node that another count has.
    let counted = roles.iter().filter(|(_, seats)| seats.count.is_some());
    let counted: Vec<_> = counted.collect();
    let held = |node: &Node| {
        let mut counts = counted.iter();
        counts.any(|(seat, seats)| node.membership.as_ref() == Some(seat) && seats.describes(node))
    };
    let mut spoken_for: Vec<bool> = nodes.iter().map(held).collect();
    let mut fill = |seat: &Membership, seats: &Seats, chosen: &mut [Option<Membership>]| {
        let free = |at: &usize| {
            let node = &nodes[*at];
            let idle = || !node.in_service() && !node.is_protected() && !spoken_for[*at];
            let sits = node.membership.as_ref() == Some(seat);
            let fit = || seats.min.lacks(site, node).is_none_or(|it| it.is_empty());
            chosen[*at].as_ref().is_none_or(|it| it == seat)
                && seats.describes(node)
                && ((sits && node.in_service()) || ((sits || idle()) && fit()))
        };
        let mut candidates: Vec<_> = accepted().filter(free).collect();
        spread(
            nodes,
            &mut candidates,
            seat,
            running.contains(&seat.cluster),
        );
        for (place, at) in candidates.into_iter().enumerate() {
            chosen[at] = (place < seats.wanted().unwrap_or(0)).then(|| seat.clone());
            spoken_for[at] = false;
        }
    };
    // The second round hands out what a later count let go in the first.
    for (seat, seats) in counted.iter().chain(&counted) {
        fill(seat, seats, &mut chosen);
    }
    let open: Vec<_> = roles.iter().filter(|it| it.1.wanted().is_none()).collect();
    let mut shared: BTreeMap<_, Vec<&Label>> = BTreeMap::new();
    for at in accepted() {
        let mut wanting = open.iter().filter(|(_, seats)| seats.describes(&nodes[at]));
        let Some((first, _)) = wanting.next().filter(|_| chosen[at].is_none()) else {
            continue;
        };
        chosen[at] = Some(first.clone());
        if let Some((second, _)) = wanting.next() {
            let both = [first, second].map(|it| (&it.cluster, &it.role));
            shared.entry(both).or_default().push(&nodes[at].name);
        }
    }
    for ([(first, first_role), (second, role)], mut nodes) in shared {
        nodes.sort();
        problems.push(Problem::new(
            &["cluster", second.as_str(), "roles", role.as_str()],
            format!(
                "{} would be both {first_role} in cluster {first} and {role} in cluster {second}",
                some("node", &nodes)
            ),
            "a node has one role in one cluster; tell them apart with nodes, tags or count",
        ));
    }
    chosen
}

/// Orders candidates so that any first few are as even over zones as can be.
/// Those that have the seat win ties, and in a cluster that runs they all stay.
fn spread(nodes: &[Node], candidates: &mut Vec<usize>, seat: &Membership, running: bool) {
    let standing = |at: usize| {
        let node = &nodes[at];
        let sits = node.membership.as_ref() == Some(seat);
        (!node.in_service(), !sits, node.membership.is_some())
    };
    candidates.sort_by_key(|at| (standing(*at), &nodes[*at].name));
    let mut in_zone = HashMap::new();
    let mut ranked: Vec<_> = (candidates.iter().enumerate())
        .map(|(order, at)| {
            let turn = in_zone.entry(&nodes[*at].spec.zone).or_insert(0_usize);
            *turn += 1;
            let (idle, newcomer, _) = standing(*at);
            (idle, newcomer && running, *turn, order, *at)
        })
        .collect();
    ranked.sort_unstable();
    *candidates = ranked.into_iter().map(|(.., at)| at).collect();
}

impl Minimum {
    /// Where a node falls short, going by its inventory or else its VM's
    /// shape. `None` while neither is known.
    pub fn lacks(&self, site: &Site, node: &Node) -> Option<Vec<String>> {
        let (cpus, memory, mut disks) = match &node.inventory {
            _ if *self == Self::default() => return Some(Vec::new()),
            Some(real) => {
                let fixed = real.disks.iter().filter(|disk| !disk.removable);
                let disks = fixed.map(|disk| Size(disk.size_bytes)).collect();
                (real.cpu.threads, Size(real.memory_bytes), disks)
            }
            None => {
                let vm = site.vm_keys(&node.spec)?.complete().ok()?;
                (u32::from(vm.cpus), vm.memory, vm.disks)
            }
        };
        let mut lacks = Vec::new();
        if let Some(least) = self.cpus.filter(|least| u32::from(*least) > cpus) {
            lacks.push(format!("{cpus} of {least} CPUs"));
        }
        if let Some(least) = self.memory.filter(|least| *least > memory) {
            lacks.push(format!("{memory} of {least} of memory"));
        }
        let mut wanted = self.disks.clone();
        for sizes in [&mut wanted, &mut disks] {
            sizes.sort_by_key(|size| Reverse(*size));
        }
        let short = (0..wanted.len()).find(|at| disks.get(*at) < Some(&wanted[*at]));
        if let Some(at) = short {
            let needed = wanted.iter().filter(|size| **size >= wanted[at]).count();
            lacks.push(format!("{at} of {needed} disks of {} or more", wanted[at]));
        }
        Some(lacks)
    }
}

/// What stands between a cluster and coming up.
#[derive(Debug, Default)]
pub struct Review {
    pub problems: Vec<Problem>,
    /// Nodes that it wants and that may still come. `cluster up` needs them.
    pub missing: Vec<String>,
    pub warnings: Vec<String>,
}

/// `members` are the cluster's nodes, by name.
pub fn review(site: &Site, name: &Label, cluster: &Cluster, members: &[&Node]) -> Review {
    let mut review = Review::default();
    for (role, seats) in &cluster.roles {
        let seated = members.iter().copied().filter(|node| node.sits_as(role));
        let role = Seated {
            site,
            name,
            cluster,
            role,
            seats,
            nodes: seated.collect(),
        };
        role.vacancies(&mut review);
        role.fitness(&mut review);
        if role.role.as_str() == Cluster::CONTROL {
            role.quorum(&mut review);
            role.addresses(&mut review);
        }
    }
    review
}

impl Node {
    pub fn sits_as(&self, role: &Name) -> bool {
        self.membership.as_ref().is_some_and(|it| it.role == *role)
    }

    pub fn is_in(&self, cluster: &Label) -> bool {
        (self.membership.as_ref()).is_some_and(|it| it.cluster == *cluster)
    }
}

/// One cluster role, and the nodes that it has.
struct Seated<'a> {
    site: &'a Site,
    name: &'a Label,
    cluster: &'a Cluster,
    role: &'a Name,
    seats: &'a Seats,
    nodes: Vec<&'a Node>,
}

impl Seated<'_> {
    fn problem(&self, message: String, fix: &str) -> Problem {
        let path = ["cluster", self.name.as_str(), "roles", self.role.as_str()];
        Problem::new(&path, message, fix)
    }

    fn names(&self, which: impl Fn(&Node) -> bool) -> Option<String> {
        let nodes = self.nodes.iter().filter(|node| which(node));
        let names: Vec<_> = nodes.map(|node| &node.name).collect();
        (!names.is_empty()).then(|| some("node", &names))
    }

    fn vacancies(&self, review: &mut Review) {
        let (name, role, have) = (self.name, self.role, self.nodes.len());
        let there: HashSet<_> = self.nodes.iter().map(|node| &node.name).collect();
        let named = self.seats.nodes.iter();
        let absent: Vec<_> = named.filter(|name| !there.contains(name)).collect();
        let fix = "declare, import or accept";
        match self.seats.wanted() {
            _ if !absent.is_empty() => review.missing.push(format!(
                "cluster {name} names {}, which the site lacks; correct the name, or {fix} it",
                some("node", &absent)
            )),
            Some(wanted) if have < wanted => review.missing.push(format!(
                "cluster {name} has {have} of its {wanted} {role} nodes; {fix} more that are \
                 free and fit {}",
                self.seats
            )),
            None if have == 0 => {
                let message = format!(
                    "cluster {name} has no {role} node; {fix} some that fit {}",
                    self.seats
                );
                match role.as_str() == Cluster::CONTROL || self.cluster.roles.len() == 1 {
                    true => review.missing.push(message),
                    false => review.warnings.push(message),
                }
            }
            _ => {}
        }
    }

    fn fitness(&self, review: &mut Review) {
        let (name, role, min) = (self.name, self.role, &self.seats.min);
        let mut short: BTreeMap<String, Vec<&Label>> = BTreeMap::new();
        for node in &self.nodes {
            if let Some(lacks) = min.lacks(self.site, node).filter(|it| !it.is_empty()) {
                (short.entry(lacks.join(", and ")).or_default()).push(&node.name);
            }
        }
        for (lacks, nodes) in short {
            let message = format!(
                "too small for {role}: {}, with {lacks}",
                some("node", &nodes)
            );
            let fix = "give the role larger machines, or lower its min";
            review.problems.push(self.problem(message, fix));
        }
        if let Some(nodes) = self.names(|node| min.lacks(self.site, node).is_none()) {
            review.warnings.push(format!(
                "cluster {name} cannot check its minimum for {nodes} without an inventory; \
                 let each boot from the network once"
            ));
        }
        let mut stages = self.cluster.stages.iter();
        let waits =
            stages.any(|it| it.roles.contains(role) && it.ready.contains(&Readiness::Report));
        let silent = |node: &Node| {
            let profile = self.site.profile_for(node);
            let profile = profile.and_then(|name| self.site.profiles.get(name));
            waits && profile.is_some_and(|profile| profile.evidence() != Evidence::Report)
        };
        if let Some(nodes) = self.names(silent) {
            let message = format!("a stage waits for a report that the profile of {nodes} lacks");
            let fix = "take \"report\" out of ready, or set deployed_when = \"report\"";
            review.problems.push(self.problem(message, fix));
        }
    }

    fn quorum(&self, review: &mut Review) {
        let count = self.nodes.len();
        if self.seats.wanted().is_none() && count > 0 && count.is_multiple_of(2) {
            let nodes = self.names(|_| true).unwrap_or_default();
            let message = format!("{count} control nodes is an even number ({nodes})");
            review
                .problems
                .push(self.problem(message, super::check::ODD));
        }
        let mut zones = BTreeMap::new();
        for zone in self.nodes.iter().filter_map(|node| node.spec.zone.as_ref()) {
            *zones.entry(zone).or_insert(0) += 1;
        }
        let heavy = zones
            .iter()
            .find(|(_, held)| count > 1 && **held * 2 > count);
        let unplaced = self.names(|node| count > 1 && node.spec.zone.is_none());
        match (heavy, unplaced) {
            (Some((zone, held)), _) => review.warnings.push(format!(
                "cluster {} loses its quorum with zone {zone}, which has {held} of its {count} \
                 control nodes; spread them over more zones",
                self.name
            )),
            (None, Some(nodes)) if !zones.is_empty() => review.warnings.push(format!(
                "cluster {} cannot tell how its control nodes are spread; give {nodes} a zone",
                self.name
            )),
            _ => {}
        }
    }

    /// A control node can only hold the API's address on a link that it is on.
    fn addresses(&self, review: &mut Review) {
        let Some(vip) = self.cluster.api_vip else {
            return;
        };
        let Some((name, subnet)) = self.site.subnet_of(vip) else {
            return;
        };
        let elsewhere = |node: &Node| {
            node.reserved_ip().is_some() && !node.addresses().any(|ip| subnet.cidr.contains(&ip))
        };
        if let Some(nodes) = self.names(elsewhere) {
            review.problems.push(Problem::new(
                &["cluster", self.name.as_str(), "api_vip"],
                format!("{vip} is in subnet {name}, and control {nodes} outside it"),
                "choose an address in the control nodes' subnet",
            ));
        }
    }
}
