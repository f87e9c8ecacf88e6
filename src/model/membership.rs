//! Which node is a member of which cluster.

mod review;
#[cfg(test)]
mod tests;

pub use review::review;

use super::{
    Label, Member, MemberSelector, Membership, Minimum, Name, Node, Problem, Site, Size, limits,
    plan::some,
};
use itertools::Itertools;
use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

/// Gives each of `nodes`, which is all that the site has, its membership, and
/// the site its list of members. Roles that name their nodes are filled first, then
/// those with a `count`. The other roles get all the nodes that remain.
/// With problems, the outcome must not be stored.
pub fn assignment(site: &mut Site, nodes: &mut [Node]) -> Vec<Problem> {
    let mut problems = Vec::new();
    let selector = choose(site, nodes, &mut problems);
    let mut members: BTreeMap<Label, Vec<Member>> = BTreeMap::new();
    let mut torn: BTreeMap<Label, Vec<Label>> = BTreeMap::new();
    for (node, assignment) in nodes.iter_mut().zip(selector) {
        let before = std::mem::replace(&mut node.membership, assignment);
        if let Some(before) = before.filter(|it| node.membership.as_ref() != Some(it))
            && node.deployments().next().is_some()
            && !node.is_protected()
        {
            (torn.entry(before.cluster).or_default()).push(node.name.clone());
        }
        if let Some((assignment, member)) = node.membership.as_ref().zip(node.as_member(site)) {
            (members.entry(assignment.cluster.clone()).or_default()).push(member);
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
    site.members = members.into();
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
        for (role, selector) in &cluster.roles {
            let (cluster, role) = (name.clone(), role.clone());
            roles.push((Membership { cluster, role }, selector));
        }
    }
    for (assignment, selector) in &roles {
        for at in selector.nodes.iter().filter_map(|name| by_name.get(name)) {
            chosen[*at] = Some(assignment.clone());
            if let Some(owner) = nodes[*at].allocated_to() {
                let (Membership { cluster, role }, node) = (assignment, &nodes[*at].name);
                problems.push(Problem::new(
                    &["cluster", cluster.as_str(), "roles", role.as_str()],
                    format!("cluster {cluster} names {node}, which is allocated to {owner}"),
                    format!("name another node, or first run `rackctl node release {node}`"),
                ));
            }
        }
    }
    // A count never takes the node that another count has.
    let counted: Vec<_> = roles.iter().filter(|it| it.1.count.is_some()).collect();
    let held = |node: &Node| {
        let mut counts = counted.iter();
        counts.any(|(assignment, selector)| {
            node.membership.as_ref() == Some(assignment) && selector.describes(node)
        })
    };
    let mut spoken_for: Vec<bool> = nodes.iter().map(held).collect();
    let mut fill =
        |assignment: &Membership, selector: &MemberSelector, chosen: &mut [Option<Membership>]| {
            let free = |at: &usize| {
                let node = &nodes[*at];
                let sound = || node.steps.failed().next().is_none();
                let idle = || !node.in_service() && !node.is_protected() && !spoken_for[*at];
                let sits = node.membership.as_ref() == Some(assignment);
                let fit = || selector.min.lacks(site, node).iter().all(Vec::is_empty);
                chosen[*at].as_ref().is_none_or(|it| it == assignment)
                    && selector.describes(node)
                    && ((sits && node.in_service()) || ((sits || idle()) && sound() && fit()))
            };
            let mut candidates: Vec<_> = accepted().filter(free).collect();
            let is_running = running.contains(&assignment.cluster);
            spread(nodes, &mut candidates, assignment, is_running);
            for (place, at) in candidates.into_iter().enumerate() {
                chosen[at] = (place < selector.wanted().unwrap_or(0)).then(|| assignment.clone());
                spoken_for[at] = false;
            }
        };
    // The second round hands out what a later count let go in the first.
    for (assignment, selector) in counted.iter().chain(&counted) {
        fill(assignment, selector, &mut chosen);
    }
    let open: Vec<_> = roles.iter().filter(|it| it.1.wanted().is_none()).collect();
    let mut shared: BTreeMap<_, Vec<&Label>> = BTreeMap::new();
    for at in accepted() {
        let mut wanting = open
            .iter()
            .filter(|(_, selector)| selector.describes(&nodes[at]));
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
/// Present members win ties, and in a cluster that runs they all stay.
fn spread(nodes: &[Node], candidates: &mut Vec<usize>, assignment: &Membership, running: bool) {
    let rank = |at: usize| {
        let node = &nodes[at];
        let sits = node.membership.as_ref() == Some(assignment);
        (!node.in_service(), !sits, node.membership.is_some())
    };
    candidates.sort_by_key(|at| (rank(*at), &nodes[*at].name));
    let mut in_zone = HashMap::new();
    let ranked = (candidates.iter().enumerate()).map(|(order, at)| {
        let turn = in_zone.entry(&nodes[*at].spec.zone).or_insert(0_usize);
        *turn += 1;
        let (idle, newcomer, _) = rank(*at);
        (idle, newcomer && running, *turn, order, *at)
    });
    *candidates = ranked.sorted_unstable().map(|(.., at)| at).collect();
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

impl Node {
    pub fn sits_as(&self, role: &Name) -> bool {
        self.membership.as_ref().is_some_and(|it| it.role == *role)
    }

    pub fn as_member(&self, site: &Site) -> Option<Member> {
        Some(Member {
            role: self.membership.as_ref()?.role.clone(),
            name: self.name.clone(),
            mac: self.spec.mac,
            ip: self.spec.ip,
            zone: self.spec.zone.clone(),
            nic: self.planes(site).collect(),
        })
    }
}
