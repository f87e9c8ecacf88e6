//! A plan as the API gives it, and as a diff for people to review. It shows a
//! configuration file by path, size and digest, never by content.

use crate::{
    Blob, Cluster, ConfigFile, DhcpMode, Host, Id, ImageChoice, Node, Nodes, Profile, Role, Site,
    Subnet, Webhook, word_enum,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display},
};

/// Hex digits of a digest: enough to tell two versions of a file apart.
const DIGEST_DIGITS: usize = 12;

/// What a declaration changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    /// The revision that the plan was made against.
    pub revision: u64,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
}

word_enum!(Action, "an action" {
    Add = "add",
    Change = "change",
    Remove = "remove",
});

word_enum!(Kind, "a part of a site" {
    /// The keys outside every table.
    Site = "site",
    Subnet = "subnet",
    Profile = "profile",
    Role = "role",
    Host = "host",
    Cluster = "cluster",
    Webhook = "webhook",
    Node = "node",
});

/// One part of the site that is added, changed or removed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub action: Action,
    pub kind: Kind,
    /// For a node that is renamed, its new name.
    pub name: String,
    pub fields: Vec<Field>,
}

/// One value that differs. A side on which it is not set is null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Field {
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// Every key of one kind of thing, always in the same order.
type Values = Vec<(&'static str, Option<String>)>;

pub(super) fn site(old: &Site, new: &Site) -> Vec<Change> {
    let mut changes = Vec::new();
    let fields = top_level(old, new);
    if !fields.is_empty() {
        changes.push(Change {
            action: Action::Change,
            kind: Kind::Site,
            name: Kind::Site.to_string(),
            fields,
        });
    }
    changes.extend(tables(Kind::Subnet, &old.subnets, &new.subnets, subnet));
    changes.extend(tables(Kind::Profile, &old.profiles, &new.profiles, profile));
    changes.extend(tables(Kind::Role, &old.roles, &new.roles, role));
    changes.extend(tables(Kind::Host, &old.hosts, &new.hosts, Host::values));
    for mut change in tables(Kind::Cluster, &old.clusters, &new.clusters, Cluster::values) {
        let [before, after] = [old, new].map(|site| site.clusters.get(change.name.as_str()));
        (change.fields).extend(super::clusters::contents(before, after));
        changes.push(change);
    }
    changes.extend(tables(Kind::Webhook, &old.webhooks, &new.webhooks, webhook));
    changes
}

/// The settings of a node that differ, as a plan would show them.
pub fn settings_changed(before: &Node, after: &Node) -> Vec<Field> {
    let mut fields = change(
        Kind::Node,
        &after.name,
        Some(node(before)),
        Some(node(after)),
    )
    .fields;
    fields.retain(|field| !matches!(&*field.key, "name" | "state"));
    fields
}

pub(super) fn nodes(stored: &Nodes, put: &[Node], remove: &[Id]) -> Vec<Change> {
    let removed = remove.iter().filter_map(|id| stored.get(*id));
    let mut changes: Vec<_> = removed
        .map(|old| {
            let mut change = change(Kind::Node, &old.name, Some(node(old)), None);
            change.fields.extend(super::planes::fields(Some(old), None));
            change
        })
        .collect();
    for new in put {
        let before = stored.get(new.id).map(|old| node(old));
        let mut change = change(Kind::Node, &new.name, before, Some(node(new)));
        if change.action == Action::Add {
            // These are the same for every node that a file adds.
            let told = |field: &Field| !matches!(&*field.key, "name" | "state" | "owner");
            change.fields.retain(told);
        }
        let old = stored.get(new.id).map(AsRef::as_ref);
        change.fields.extend(super::planes::fields(old, Some(new)));
        changes.push(change);
    }
    changes.sort_by(|a, b| a.name.cmp(&b.name));
    changes
}

fn top_level(old: &Site, new: &Site) -> Vec<Field> {
    let field = |key: &str, before: Option<&String>, after: Option<&String>| Field {
        key: key.to_owned(),
        before: before.cloned(),
        after: after.cloned(),
    };
    let keys = |name: &str, was: &[String], now: &[String]| {
        let gone = was.iter().filter(|key| !now.contains(key));
        let come = now.iter().filter(|key| !was.contains(key));
        let mut fields: Vec<_> = gone
            .map(|key| field(name, Some(key), None))
            .chain(come.map(|key| field(name, None, Some(key))))
            .collect();
        if fields.is_empty() && was != now {
            fields.push(field(name, list(was).as_ref(), list(now).as_ref()));
        }
        fields
    };
    let mut fields = keys("ssh_keys", &old.ssh_keys, &new.ssh_keys);
    fields.extend(keys("backup_keys", &old.backup_keys, &new.backup_keys));
    fields.extend(super::services::fields(&old.services, &new.services));
    if old.domain != new.domain {
        fields.insert(0, field("domain", old.domain.as_ref(), new.domain.as_ref()));
    }
    fields
}

fn tables<K: Display + Ord, T: PartialEq>(
    kind: Kind,
    old: &BTreeMap<K, T>,
    new: &BTreeMap<K, T>,
    values: fn(&T) -> Values,
) -> Vec<Change> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let sides = names
        .into_iter()
        .map(|name| (name, old.get(name), new.get(name)));
    sides
        .filter(|(_, before, after)| before != after)
        .map(|(name, before, after)| change(kind, name, before.map(values), after.map(values)))
        .collect()
}

fn change(kind: Kind, name: impl Display, before: Option<Values>, after: Option<Values>) -> Change {
    let unset = |values: &Values| values.iter().map(|(key, _)| (*key, None)).collect();
    let (action, before, after): (_, Values, Values) = match (before, after) {
        (Some(before), Some(after)) => (Action::Change, before, after),
        (Some(before), None) => (Action::Remove, before.clone(), unset(&before)),
        (None, after) => {
            let after = after.unwrap_or_default();
            (Action::Add, unset(&after), after)
        }
    };
    let pairs = before.into_iter().zip(after);
    let fields =
        pairs
            .filter(|(before, after)| before != after)
            .map(|((key, before), (_, after))| Field {
                key: key.to_owned(),
                before,
                after,
            });
    Change {
        action,
        kind,
        name: name.to_string(),
        fields: fields.collect(),
    }
}

/// A list, or an optional value, as text.
pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    (!items.is_empty()).then(|| items.join(", "))
}

fn subnet(subnet: &Subnet) -> Values {
    let routes = subnet.routes.iter();
    let routes = routes.map(|route| format!("{} via {}", route.to, route.via));
    let lease = (subnet.dhcp == DhcpMode::Serve).then_some(subnet.lease);
    vec![
        ("rack", list(&subnet.racks)),
        ("cidr", list([subnet.cidr])),
        ("pool", list(subnet.pool)),
        ("dhcp", list([subnet.dhcp])),
        ("unknown", list([subnet.unknown])),
        ("lease", list(lease)),
        ("secure_boot", list([subnet.secure_boot])),
        ("mtu", list(subnet.mtu)),
        ("vlan", list(subnet.vlan)),
        ("gateway", list(subnet.gateway)),
        ("dns", list(&subnet.dns)),
        ("ntp", list(&subnet.ntp)),
        ("routes", list(routes)),
    ]
}

fn profile(profile: &Profile) -> Values {
    let image = match &profile.image {
        ImageChoice::One(name) => list([name]),
        ImageChoice::PerArch(names) => {
            list(names.iter().map(|(arch, name)| format!("{arch}: {name}")))
        }
    };
    let cmdline = Some(&profile.cmdline).filter(|text| !text.is_empty());
    let mut values = vec![("image", image), ("cmdline", list(cmdline))];
    for kind in crate::ConfigKind::ALL {
        let file = profile.config.as_ref().filter(|file| file.kind == *kind);
        values.push((kind.as_str(), file.map(self::file)));
    }
    values.extend([
        ("secrets", list(profile.secrets())),
        ("boot", list(profile.boot)),
        ("deployed_when", list(profile.deployed_when)),
        ("timeout", list([profile.timeout])),
        ("disk", list(&profile.disk)),
        ("kexec", list(profile.kexec.then_some(true))),
    ]);
    values
}

pub(super) fn file(file: &ConfigFile) -> String {
    content(&file.path, file.content)
}

fn content(path: &str, Blob { size, sha256 }: Blob) -> String {
    format!("{path} ({size} bytes, sha256 {sha256:.DIGEST_DIGITS$})")
}

fn webhook(hook: &Webhook) -> Values {
    let ca = hook.ca.as_ref();
    vec![
        ("url", list([&hook.url])),
        ("secret", list([&hook.secret])),
        ("events", list(&hook.events)),
        (
            "ca",
            ca.map(|it| content(&it.path, Blob::of(it.pem.as_bytes()))),
        ),
    ]
}

fn role(role: &Role) -> Values {
    vec![
        ("profile", list(&role.profile)),
        ("secure_boot", list(role.secure_boot)),
        ("power", list(&role.power)),
        ("vm", list(&role.vm)),
    ]
}

fn node(node: &Node) -> Values {
    let (spec, assignment) = (&node.spec, node.membership.as_ref());
    vec![
        ("name", list([&node.name])),
        ("mac", list([spec.mac])),
        ("ip", list(spec.ip)),
        ("held_ip", list(node.held_ip)),
        ("old_ips", list(node.former_ips())),
        ("rack", list(&spec.rack)),
        ("served_by", list(&node.rack)),
        ("role", list(&spec.role)),
        ("zone", list(&spec.zone)),
        ("tags", list(&spec.tags)),
        ("profile", list(&spec.profile)),
        ("secure_boot", list(spec.secure_boot)),
        ("disk", list(&spec.disk)),
        ("protected", list(spec.protected)),
        ("power", list(&spec.power)),
        ("vm", list(&spec.vm)),
        ("cluster", list(assignment.map(|it| &it.cluster))),
        ("cluster_role", list(assignment.map(|it| &it.role))),
        ("state", list([node.state])),
        ("owner", list([node.origin])),
    ]
}

impl Plan {
    /// Such as "2 to add, 1 to change, 0 to remove".
    pub fn summary(&self) -> String {
        let count = |action: &Action| {
            let changes = self.changes.iter();
            let count = changes.filter(|change| change.action == *action).count();
            format!("{count} to {action}")
        };
        list(Action::ALL.iter().map(count)).unwrap_or_default()
    }
}

/// The changes, the warnings and a last line that sums up.
impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for change in &self.changes {
            writeln!(f, "{change}")?;
        }
        for warning in &self.warnings {
            writeln!(f, "warning: {warning}")?;
        }
        if self.changes.is_empty() {
            write!(f, "No changes (revision {}).", self.revision)
        } else {
            write!(f, "Plan: {} (revision {}).", self.summary(), self.revision)
        }
    }
}

/// Each line starts with `+`, `-` or `~`, so that a terminal can colour it.
impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = match self.action {
            Action::Add => '+',
            Action::Change => '~',
            Action::Remove => '-',
        };
        match self.kind {
            Kind::Site => writeln!(f, "{sign} site")?,
            kind => writeln!(f, "{sign} {kind} {}", self.name)?,
        }
        let width = self.fields.iter().map(|field| field.key.len()).max();
        let width = width.unwrap_or_default();
        for Field { key, before, after } in &self.fields {
            for (sign, value) in [('-', before), ('+', after)] {
                if let Some(value) = value {
                    writeln!(f, "{sign}     {key:width$} = {value}")?;
                }
            }
        }
        Ok(())
    }
}
