//! Whether the nodes that a cluster has are fit for it.

use crate::{
    Cluster, Evidence, Label, MemberSelector, Name, Node, Problem, Readiness, Site, check,
    plan::some,
};
use std::collections::{BTreeMap, HashSet};

/// What stands between a cluster and coming up.
#[derive(Debug, Default)]
pub struct Review {
    pub problems: Vec<Problem>,
    /// Nodes that it wants and that may still come. `cluster up` needs them.
    pub missing: Vec<String>,
    /// The cluster roles that those nodes are for.
    pub unfilled: Vec<Name>,
    pub warnings: Vec<String>,
}

/// `members` are the cluster's nodes, by name.
pub fn review(site: &Site, name: &Label, cluster: &Cluster, members: &[&Node]) -> Review {
    let mut review = Review::default();
    for (role, selector) in &cluster.roles {
        let assigned = members.iter().copied().filter(|node| node.sits_as(role));
        let role = Filled {
            site,
            name,
            cluster,
            role,
            selector,
            nodes: assigned.collect(),
        };
        let missing = review.missing.len();
        role.vacancies(&mut review);
        if review.missing.len() > missing {
            review.unfilled.push(role.role.clone());
        }
        role.fitness(&mut review);
        if role.role.as_str() == Cluster::CONTROL {
            role.quorum(&mut review);
            role.addresses(&mut review);
        }
    }
    review
}

/// One cluster role, and the nodes that it has.
struct Filled<'a> {
    site: &'a Site,
    name: &'a Label,
    cluster: &'a Cluster,
    role: &'a Name,
    selector: &'a MemberSelector,
    nodes: Vec<&'a Node>,
}

impl Filled<'_> {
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
        let named = self.selector.nodes.iter();
        let absent: Vec<_> = named.filter(|name| !there.contains(name)).collect();
        let fix = "declare, import or accept";
        match self.selector.wanted() {
            _ if !absent.is_empty() => review.missing.push(format!(
                "cluster {name} names {}, which the site lacks; correct the name, or {fix} it",
                some("node", &absent)
            )),
            Some(wanted) if have < wanted => review.missing.push(format!(
                "cluster {name} has {have} of its {wanted} {role} nodes; {fix} more that are \
                 free and fit {}",
                self.selector
            )),
            None if have == 0 => {
                let message = format!(
                    "cluster {name} has no {role} node; {fix} some that fit {}",
                    self.selector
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
        let (name, role, min) = (self.name, self.role, &self.selector.min);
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
        if self.selector.wanted().is_none() && count > 0 && count.is_multiple_of(2) {
            let nodes = self.names(|_| true).unwrap_or_default();
            let message = format!("{count} control nodes is an even number ({nodes})");
            review.problems.push(self.problem(message, check::ODD));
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
