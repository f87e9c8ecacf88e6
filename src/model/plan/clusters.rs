//! Assigns the nodes that the site will have to clusters, and says what each cluster lacks.

use super::{Field, Findings};
use crate::{Cluster, Node, Problem, Site, membership};
use std::collections::HashMap;

/// `after` is every node that the site will have.
pub(super) fn settle(old: &Site, site: &mut Site, after: &mut [Node], found: &mut Findings) {
    // These steps rely on the other rules, and would only repeat their messages.
    if !found.problems.is_empty() || (site.clusters.is_empty() && old.clusters.is_empty()) {
        return;
    }
    found.problems.extend(membership::assignment(site, after));
    let holders = after.iter();
    let holders: HashMap<_, _> = holders
        .flat_map(|node| node.addresses().map(move |ip| (ip, &node.name)))
        .collect();
    let mut members: HashMap<_, Vec<&Node>> = HashMap::new();
    for node in after.iter() {
        if let Some(assignment) = &node.membership {
            members.entry(&assignment.cluster).or_default().push(node);
        }
    }
    for (name, cluster) in &site.clusters {
        for (key, ip) in cluster.vips() {
            found.problems.extend(holders.get(&ip).map(|holder| {
                let message = format!("duplicate address: node {holder} has {ip}");
                let fix = "choose another address, or change or release that node";
                Problem::new(&["cluster", name.as_str(), key], message, fix)
            }));
        }
        let mut members = members.remove(name).unwrap_or_default();
        members.sort_by_key(|node| &node.name);
        let review = membership::review(site, name, cluster, &members);
        found.problems.extend(review.problems);
        found.warnings.extend(review.missing);
        found.warnings.extend(review.warnings);
    }
}

/// How a cluster's templates differ in content, which their paths do not show.
pub(super) fn contents(before: Option<&Cluster>, after: Option<&Cluster>) -> Vec<Field> {
    let files = after.into_iter().flat_map(|cluster| &cluster.render);
    let fields = files.map(|file| {
        let mut old = before.into_iter().flat_map(|cluster| &cluster.render);
        Field {
            key: format!("render.{}", file.output()),
            before: old
                .find(|it| it.path == file.path)
                .map(super::changes::file),
            after: Some(super::changes::file(file)),
        }
    });
    fields.filter(|field| field.before != field.after).collect()
}
