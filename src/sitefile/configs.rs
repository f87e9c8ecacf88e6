//! Reads the file that each profile names, and tries it and the profile's
//! command line as a rack would, so that a mistake shows before any boot.

use super::{ignition, includes, read_bytes, trial_cmdline, user_data};
use rackd_boot::template::{Context, Template};
use rackd_model::{
    Blob, ConfigFile, ConfigKind, Declaration, Evidence, Id, Label, Mac, Name, Node, NodeSpec,
    Origin, Problem, Site, limits,
};
use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
};

/// Nodes that one profile is tried for. They differ in role, zone, tags, vars or
/// subnet, which is what templates branch on.
const TRIED_NODES: usize = 64;
/// Output after which a large template is tried for no further node.
const TRIED_BYTES: usize = limits::CONFIG_BYTES;

#[derive(Default)]
pub(super) struct Configs {
    pub files: BTreeMap<Blob, Vec<u8>>,
    /// Mistakes that belong to a line of the site file.
    pub problems: Vec<Problem>,
    /// Mistakes inside the profiles' files.
    pub in_files: Vec<Problem>,
}

/// A node to try a profile for, and the words for it in a message.
pub(super) type Trial = (Node, String);

/// Fills in the content and the secrets of each profile's file.
/// They are tried on `site` and `nodes`, which hold all that applying it would lead to.
pub(super) fn read(
    folder: &Path,
    declaration: &mut Declaration,
    (site, nodes): &(Site, Vec<Node>),
) -> Configs {
    let mut configs = Configs::default();
    let mut users = users(site, nodes, &declaration.nodes);
    let mut profiles = declaration.site.profiles.clone();
    for (name, profile) in &mut profiles {
        let trials = users.remove(name).unwrap_or_else(|| samples(site, name));
        (configs.problems).extend(trial_cmdline::check(site, name, profile, &trials));
        configs.network(folder, site, (name, profile), &trials);
        let wants_report = profile.evidence() == Evidence::Report;
        let Some(file) = &mut profile.config else {
            continue;
        };
        let path = folder.join(&file.path);
        let bytes = match read_bytes(&path, limits::CONFIG_BYTES) {
            Ok(bytes) => bytes,
            Err(error) => {
                let keys = ["profile", name.as_str(), file.kind.as_str()];
                configs.problems.push(unreadable(&keys, &path, &error));
                continue;
            }
        };
        let content = Content {
            name: path.display().to_string(),
            bytes: &bytes,
            kind: file.kind,
            wants_report,
        };
        let found = match file.is_template().then(|| content.template(folder, file)) {
            Some(Ok(template)) => {
                configs.keep_includes(&template);
                content.try_template(site, (folder, file, &template), &trials)
            }
            Some(Err(problem)) => vec![problem],
            None => {
                let faults = content.faults(&bytes).into_iter();
                faults.map(|fault| content.place(fault, &bytes)).collect()
            }
        };
        configs.in_files.extend(found);
        file.content = Blob::of(&bytes);
        configs.files.insert(file.content, bytes);
    }
    declaration.site.profiles = profiles;
    configs.authorities(folder, &mut declaration.site);
    super::steps::read(folder, &mut declaration.site, &mut configs);
    super::trial_clusters::read(folder, site, &mut declaration.site.clusters, &mut configs);
    configs
}

pub(super) fn unreadable(keys: &[&str], path: &Path, error: &std::io::Error) -> Problem {
    let fix = "name a file that you can read; the path is relative to the site file";
    Problem::new(
        keys,
        format!("cannot read {}: {error}", path.display()),
        fix,
    )
}

/// One declared node of each sort, by the profile that it uses.
fn users(
    site: &Site,
    nodes: &[Node],
    declared: &BTreeMap<Label, NodeSpec>,
) -> BTreeMap<Name, Vec<Trial>> {
    let mut users: BTreeMap<Name, Vec<Trial>> = BTreeMap::new();
    let mut sorts = HashSet::new();
    for node in nodes {
        let (spec, assignment) = (&node.spec, node.membership.as_ref());
        let Some(profile) = site.profile_for(node) else {
            continue;
        };
        let trials = users.entry(profile.clone()).or_default();
        if trials.len() == TRIED_NODES {
            continue;
        }
        let subnet = spec.ip.map(|ip| site.subnet_of(ip).map(|(name, _)| name));
        let planes = Vec::from_iter(spec.nic.keys());
        let own = (Vec::from_iter(spec.vars.keys()), &spec.cmdline);
        let assignment = assignment.map(|it| (&it.cluster, &it.role));
        // A node outside every subnet has had its message.
        if subnet != Some(None)
            && sorts.insert((
                profile, &spec.role, &spec.zone, &spec.tags, subnet, planes, assignment, own,
            ))
        {
            let whom = match assignment.filter(|_| !declared.contains_key(&node.name)) {
                Some((cluster, role)) => format!("for a sample {role} node of cluster {cluster}"),
                None => format!("for node {}", node.name),
            };
            trials.push((node.clone(), whom));
        }
    }
    users.retain(|_, trials| !trials.is_empty());
    users
}

/// Stand-ins for a profile that no declared node uses: one for each role that
/// names it. They have everything that a node may have.
fn samples(site: &Site, profile: &Name) -> Vec<Trial> {
    let roles = site.roles.iter();
    let roles = roles.filter(|(_, role)| role.profile.as_ref() == Some(profile));
    let mut roles: Vec<_> = roles.map(|(name, _)| name.clone()).collect();
    roles.truncate(TRIED_NODES);
    if roles.is_empty() {
        roles.push(Name::fixed("sample"));
    }
    let plane = rackd_model::Plane {
        mac: Some(Mac([2, 0, 0, 0, 0, 2])),
        ..Default::default()
    };
    let sample = |role| {
        // With no role of the site's, it may be of any.
        let others = site
            .roles
            .values()
            .filter(|_| !site.roles.contains_key(&role));
        let spec = NodeSpec {
            vars: others.flat_map(|it| it.vars.clone()).collect(),
            role: Some(role),
            zone: Some(Name::fixed("sample")),
            nic: site
                .subnets
                .keys()
                .map(|name| (name.clone(), plane.clone()))
                .collect(),
            ..NodeSpec::new(Mac([2, 0, 0, 0, 0, 1]))
        };
        let mut node = Node::declared(
            Id([0; 16]),
            Label::for_mac(spec.mac),
            spec,
            Origin::File,
            site,
        );
        node.membership = site.members.iter().find_map(|(cluster, members)| {
            let (cluster, role) = (cluster.clone(), members.first()?.role.clone());
            Some(rackd_model::Membership { cluster, role })
        });
        (node, "for a sample node".to_owned())
    };
    roles.into_iter().map(sample).collect()
}

impl Configs {
    /// Fills in the content of the `ca` of each webhook and host, and of NetBox.
    fn authorities(&mut self, folder: &Path, site: &mut Site) {
        let hooks = site.webhooks.iter_mut();
        let hooks = hooks.map(|(name, it)| (vec!["webhook", name.as_str(), "ca"], &mut it.ca));
        let hosts = site.hosts.iter_mut();
        let hosts = hosts.map(|(name, it)| (vec!["host", name.as_str(), "ca"], &mut it.ca));
        let netbox = site.netbox.iter_mut();
        for (keys, ca) in hooks
            .chain(hosts)
            .chain(netbox.map(|it| (vec!["netbox", "ca"], &mut it.ca)))
        {
            let Some(file) = ca.as_mut() else {
                continue;
            };
            let path = folder.join(&file.path);
            // The site's own rules refuse one that is merely too large.
            match read_bytes(&path, limits::CONFIG_BYTES) {
                Ok(bytes) => file.pem = encoding_rs::UTF_8.decode(&bytes).0.into_owned(),
                Err(error) => {
                    self.problems.push(unreadable(&keys, &path, &error));
                    *ca = None;
                }
            }
        }
    }

    /// Keeps the files that a template includes, to upload with it.
    pub(super) fn keep_includes(&mut self, template: &Template) {
        let contents = template.includes.values().map(String::as_bytes);
        (self.files).extend(contents.map(|it| (Blob::of(it), it.to_vec())));
    }
}

/// The mistakes and warnings in a file that a node would get, each with its line.
/// `wants_report` says that the deployment waits for the OS to report.
pub fn check_config(kind: ConfigKind, served: &[u8], wants_report: bool) -> Vec<Problem> {
    match kind {
        ConfigKind::CloudInit => user_data::check(served, wants_report),
        ConfigKind::Ignition => ignition::check(served).err().into_iter().collect(),
        ConfigKind::Other => Vec::new(),
    }
}

/// A profile's file as it is on disk.
pub(super) struct Content<'a> {
    name: String,
    bytes: &'a [u8],
    kind: ConfigKind,
    wants_report: bool,
}

impl<'a> Content<'a> {
    /// In a format that rackd does not know.
    pub(crate) fn other(path: &Path, bytes: &'a [u8]) -> Self {
        Self {
            name: path.display().to_string(),
            bytes,
            kind: ConfigKind::Other,
            wants_report: false,
        }
    }

    /// It notes in `file` the files that the template includes, and the secrets that it names.
    pub(crate) fn template(
        &self,
        folder: &Path,
        file: &mut ConfigFile,
    ) -> Result<Template, Problem> {
        let source = std::str::from_utf8(self.bytes).map_err(|_| {
            let fix = "save it as UTF-8, or drop .j2 from its name";
            Problem::new(&[], "a template must be UTF-8 text", fix).in_file(&self.name)
        })?;
        includes::gather(folder, source, file)
    }

    /// What is wrong with the bytes that a node would get.
    fn faults(&self, served: &[u8]) -> Vec<Problem> {
        check_config(self.kind, served, self.wants_report)
    }

    /// Quotes the fault's line from `text`.
    pub(super) fn place(&self, fault: Problem, text: &[u8]) -> Problem {
        let fault = fault.in_file(&self.name);
        let Some(number) = fault.place().line else {
            return fault;
        };
        let mut lines = text.split(|byte| *byte == b'\n');
        let line = lines.nth(number.saturating_sub(1)).unwrap_or_default();
        fault.quoting(&String::from_utf8_lossy(line))
    }

    /// Stops at the first node that it fails for: the rest would say the same.
    fn try_template(
        &self,
        site: &Site,
        whole: (&Path, &ConfigFile, &Template),
        trials: &[Trial],
    ) -> Vec<Problem> {
        let (_, file, template) = whole;
        let (mut warnings, mut rendered) = (Vec::new(), 0);
        for (node, whom) in trials {
            let output = match template.render(&Context::sample(site, node, &file.secrets)) {
                Ok(output) => output,
                Err(mut error) => {
                    let fix = "the variables are node, cluster, subnet, subnets, domain, ssh_keys and \
                               secrets; use `| default(…)` for one that may be unset, and \
                               {% raw %} around text for other tools";
                    error.message += &format!(" ({whom})");
                    return vec![includes::locate(error, fix, whole)];
                }
            };
            let faults = self.faults(output.as_bytes()).into_iter();
            let found: Vec<_> = faults
                .map(|fault| self.place_in_output(fault, template, &output, whom))
                .collect();
            if found.iter().any(|one| !one.place().warning) {
                return found;
            }
            if warnings.is_empty() {
                warnings = found;
            }
            rendered += output.len();
            if rendered > TRIED_BYTES {
                break;
            }
        }
        warnings
    }

    /// A line of the output is the template's only if no line was added or lost.
    pub(super) fn place_in_output(
        &self,
        mut fault: Problem,
        template: &Template,
        output: &str,
        whom: &str,
    ) -> Problem {
        let aligned = template.includes.is_empty()
            && template.source.lines().count() == output.lines().count();
        fault.message += &match fault.place().line {
            Some(line) if !template.includes.is_empty() => {
                let files = Vec::from_iter(template.includes.keys());
                let files = rackd_model::plan::some("file", &files);
                format!(
                    " (in line {line} of the output {whom}, which may come from the included {files})"
                )
            }
            Some(line) if !aligned => format!(" (in line {line} of the output {whom})"),
            _ => format!(" (in the output {whom})"),
        };
        let mut problem = self.place(fault, output.as_bytes());
        if !aligned {
            let place = problem.place_mut();
            (place.line, place.column) = (None, None);
        }
        problem
    }
}
