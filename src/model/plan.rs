//! What applying a declaration would change. `plan` shows the outcome and
//! `apply` stores the same one.

mod blame;
pub mod changes;
mod clusters;
mod cut_off;
mod diff;
mod disks;
mod fit;
mod identity;
mod needs;
mod nodes;
mod owners;
mod planes;
mod power;
mod reservations;
mod services;
mod steps;
#[cfg(test)]
mod tests;

pub use changes::settings_changed;
pub use diff::{Action, Change, DiskPlan, Field, Kind, Plan};

use super::{
    ApiParts, Barred, Declaration, Id, Image, Label, Name, Node, NodeSpec, Nodes, PartName,
    Problem, ShimLevels, Site, check,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

/// Names that one message lists; it counts the rest.
const LISTED: usize = 5;

/// What the region holds now.
#[derive(Clone, Copy)]
pub struct Current<'a> {
    pub revision: u64,
    pub site: &'a Site,
    pub api_parts: &'a ApiParts,
    pub nodes: &'a Nodes,
    /// Whether `nodes` has all that a cluster has or might take. If not, clusters keep
    /// their members: see [`Edit::Node`].
    pub has_cluster_nodes: bool,
    pub images: &'a BTreeMap<Name, Image>,
    pub shims: &'a ShimLevels,
    pub secrets: &'a BTreeSet<Name>,
    /// The racks that have joined.
    pub racks: &'a BTreeSet<Name>,
    pub barred: &'a Barred,
}

/// Names and addresses may change hands within one outcome, so they are unique
/// only once all of `remove` and `put` is stored.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub plan: Plan,
    pub site: Site,
    pub api_parts: ApiParts,
    /// The nodes that are new or changed.
    pub put: Vec<Node>,
    pub remove: Vec<Id>,
}

/// What the steps of a plan have to say.
#[derive(Default)]
struct Findings {
    problems: Vec<Problem>,
    warnings: Vec<String>,
    /// What the API owns, and the file lists unchanged.
    listed: Vec<String>,
}

/// What a site file may do beside adding and changing its own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub prune: bool,
    pub take_over: bool,
}

/// A change through the API.
pub enum Edit<'a> {
    /// The site as it is to be, and the parts that the API then owns.
    Site(Box<Site>, ApiParts),
    /// A node, with its id unless it is new. Where it has nothing to do with any cluster,
    /// `Current` need have only the nodes with its name, MACs and addresses.
    Node(Option<Id>, &'a Label, &'a NodeSpec),
    /// It changes nothing, and so has the warnings that are there already.
    Nothing,
}

/// Who declares the nodes.
#[derive(Clone, Copy)]
enum Author {
    File(Options),
    /// With the id of the one node that it changes.
    Api(Option<Id>),
}

/// Lays a site file's `declaration` over the current state. New nodes get random ids.
pub fn make(
    current: Current<'_>,
    declaration: &Declaration,
    options: Options,
) -> Result<Outcome, Vec<Problem>> {
    let mut found = Findings::default();
    let mut site = declaration.site.clone();
    let api_parts = owners::share(current, &mut site, options.take_over, &mut found);
    if !options.prune {
        keep_absent(current.site, &mut site, &mut found);
    }
    for mut problem in check::site(&site) {
        if let Some(kept) = kept_subnet(&problem, &site, &declaration.site) {
            let (kind, name) = (Kind::Subnet, kept.clone());
            problem.fix += &match api_parts.contains(&PartName { kind, name }) {
                true => format!("; subnet {kept} belongs to the API"),
                false => format!("; subnet {kept} is not in the file, and --prune removes it"),
            };
        }
        found.problems.push(problem);
    }
    if !declaration.site.members.is_empty() {
        let message = "the region works out each cluster's members";
        (found.problems).push(Problem::new(&["members"], message, "leave them out"));
    }
    let declared = (&declaration.nodes, Author::File(options));
    settle(current, (site, api_parts), declared, found)
}

/// Checks one change by the rules of a site file.
pub fn edit(current: Current<'_>, edit: Edit<'_>) -> Result<Outcome, Vec<Problem>> {
    let unchanged = || (current.site.clone(), current.api_parts.clone());
    let (mut nodes, mut author) = (BTreeMap::new(), Author::Api(None));
    let site = match edit {
        Edit::Site(site, api_parts) => (*site, api_parts),
        Edit::Node(id, name, spec) => {
            nodes.insert(name.clone(), spec.clone());
            author = Author::Api(id);
            unchanged()
        }
        Edit::Nothing => unchanged(),
    };
    let mut found = Findings::default();
    if site.0 != *current.site {
        found.problems = check::site(&site.0);
    }
    settle(current, site, (&nodes, author), found)
}

fn settle(
    current: Current<'_>,
    (mut site, api_parts): (Site, ApiParts),
    (declared, author): (&BTreeMap<Label, NodeSpec>, Author),
    mut found: Findings,
) -> Result<Outcome, Vec<Problem>> {
    if site.subnets.len() > check::TABLES {
        return Err(found.problems);
    }
    needs::check(current, &site, &mut found);
    let mut nodes = nodes::merge(current, &site, declared, author, &mut found);
    reservations::check(current, &site, &nodes.put, &mut found);
    cut_off::check(current, &site, &nodes.put, &mut found);
    if current.has_cluster_nodes {
        clusters::settle(current.site, &mut site, &mut nodes.put, &mut found);
    }
    (nodes.put).retain(|node| current.nodes.get(node.id).is_none_or(|it| **it != *node));
    power::check(current, &site, &nodes, &mut found);
    steps::check(current, &site, &nodes, &mut found);
    identity::check(current, &site, &nodes, &mut found);
    fit::check(current, &site, &nodes, &mut found);
    if !found.problems.is_empty() {
        return Err(found.problems);
    }
    if !found.listed.is_empty() {
        found.warnings.push(format!(
            "in the file, and still the API's: {}; --take-over makes them the file's",
            first_few(&found.listed)
        ));
    }
    let disks = disks::show(current, &site, &nodes, &mut found);
    let mut changes = changes::site(current.site, &site);
    owners::show(current.api_parts, &api_parts, &mut changes);
    changes.extend(changes::nodes(current.nodes, &nodes.put, &nodes.remove));
    Ok(Outcome {
        plan: Plan {
            revision: current.revision,
            changes,
            disks,
            warnings: found.warnings,
        },
        site,
        api_parts,
        put: nodes.put,
        remove: nodes.remove,
    })
}

/// The site that applying `file` to `live` leads to, without `--prune`.
pub fn laid_over(live: &Site, file: &Site) -> Site {
    let mut site = file.clone();
    keep_absent(live, &mut site, &mut Findings::default());
    site
}

/// Copies into `site` whatever the file leaves out.
fn keep_absent(old: &Site, site: &mut Site, found: &mut Findings) {
    fn tables<K: Clone + Display + Ord, T: Clone>(
        old: &BTreeMap<K, T>,
        new: &mut BTreeMap<K, T>,
    ) -> Vec<String> {
        let absent = old.keys().filter(|name| !new.contains_key(*name));
        let absent: Vec<_> = absent.cloned().collect();
        new.extend(absent.iter().map(|name| (name.clone(), old[name].clone())));
        absent.iter().map(K::to_string).collect()
    }
    if site.domain.is_none() && old.domain.is_some() {
        site.domain.clone_from(&old.domain);
        found.kept("domain");
    }
    services::keep_absent(&old.services, &mut site.services, found);
    if site.netbox.is_none() && old.netbox.is_some() {
        site.netbox.clone_from(&old.netbox);
        found.kept("[netbox]");
    }
    if site.ssh_keys.is_empty() && !old.ssh_keys.is_empty() {
        site.ssh_keys.clone_from(&old.ssh_keys);
        found.kept("ssh_keys");
    }
    if site.backup_keys.is_empty() && !old.backup_keys.is_empty() {
        site.backup_keys.clone_from(&old.backup_keys);
        found.kept("backup_keys");
    }
    for (kind, absent) in [
        ("subnet", tables(&old.subnets, &mut site.subnets)),
        (
            "reservation",
            tables(&old.reservations, &mut site.reservations),
        ),
        ("layout", tables(&old.layouts, &mut site.layouts)),
        ("profile", tables(&old.profiles, &mut site.profiles)),
        ("role", tables(&old.roles, &mut site.roles)),
        ("step", tables(&old.steps, &mut site.steps)),
        ("host", tables(&old.hosts, &mut site.hosts)),
        ("cluster", tables(&old.clusters, &mut site.clusters)),
        ("webhook", tables(&old.webhooks, &mut site.webhooks)),
    ] {
        if !absent.is_empty() {
            found.kept(&some(kind, &absent));
        }
    }
}

/// The subnet that a faulty `cidr` overlaps and that only the live site has,
/// as after a subnet was renamed in the file.
fn kept_subnet<'a>(problem: &Problem, merged: &'a Site, file: &Site) -> Option<&'a Name> {
    let [kind, name, key] = problem.path.as_slice() else {
        return None;
    };
    let cidr = merged.subnets.get(name.as_str())?.cidr;
    let mut kept = merged.subnets.iter().filter(|(name, subnet)| {
        !file.subnets.contains_key(*name)
            && (subnet.cidr.contains(&cidr) || cidr.contains(&subnet.cidr))
    });
    (kind == "subnet" && key == "cidr").then(|| Some(kept.next()?.0))?
}

impl Findings {
    fn kept(&mut self, what: &str) {
        self.warnings.push(format!(
            "not in the file, and kept: {what}; --prune removes what the file leaves out"
        ));
    }
}

/// Such as "node a", or "nodes a, b, c, d, e and 7 more".
pub fn some(kind: &str, names: &[impl Display]) -> String {
    let plural = if names.len() == 1 { "" } else { "s" };
    format!("{kind}{plural} {}", first_few(names))
}

fn first_few(names: &[impl Display]) -> String {
    let listed: Vec<_> = names.iter().take(LISTED).map(ToString::to_string).collect();
    match names.len().saturating_sub(LISTED) {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}
