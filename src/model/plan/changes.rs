//! Compares two sites, or two nodes, key by key. A configuration file is shown by
//! path, size and digest, never by content.

use super::{Action, Change, Field, Kind};
use crate::{
    Blob, CaFile, ConfigFile, DhcpMode, Host, Id, ImageChoice, Node, Nodes, Profile, Site, Subnet,
    Webhook,
    keys::{self, Shape, Table},
};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};
use toml::Value;

/// Hex digits of a digest: enough to tell two versions of a file apart.
const DIGEST_DIGITS: usize = 12;

/// Every key of one kind of thing, always in the same order.
type Values = Vec<(&'static str, Option<String>)>;

pub fn site(old: &Site, new: &Site) -> Vec<Change> {
    let mut changes = Vec::new();
    if old == new {
        return changes;
    }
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
    let (was, now) = (&old.reservations, &new.reservations);
    changes.extend(tables(Kind::Reservation, was, now, in_words));
    changes.extend(tables(Kind::Layout, &old.layouts, &new.layouts, in_toml));
    changes.extend(tables(Kind::Profile, &old.profiles, &new.profiles, profile));
    changes.extend(tables(Kind::Role, &old.roles, &new.roles, in_words));
    changes.extend(tables(Kind::Step, &old.steps, &new.steps, step));
    changes.extend(tables(Kind::Host, &old.hosts, &new.hosts, host));
    for mut change in tables(Kind::Cluster, &old.clusters, &new.clusters, in_toml) {
        let [before, after] = [old, new].map(|site| site.clusters.get(change.name.as_str()));
        (change.fields).extend(super::clusters::contents(before, after));
        changes.push(change);
    }
    changes.extend(tables(Kind::Webhook, &old.webhooks, &new.webhooks, webhook));
    super::planes::spell_out_roles(old, new, &mut changes);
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

/// The keys in which two profiles differ, as a plan would show them.
pub(crate) fn profile_changed(before: &Profile, after: &Profile) -> Vec<Field> {
    change(
        Kind::Profile,
        "",
        Some(profile(before)),
        Some(profile(after)),
    )
    .fields
}

pub fn nodes(stored: &Nodes, put: &[Node], remove: &[Id]) -> Vec<Change> {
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

/// The keys outside the named tables. A list at the top is compared item by item.
fn top_level(old: &Site, new: &Site) -> Vec<Field> {
    let (mut fields, mut inner) = (Vec::new(), [BTreeMap::new(), BTreeMap::new()]);
    let mut differ = |key: &str, before: Option<String>, after| {
        let key = key.to_owned();
        fields.extend((before != after).then_some(Field { key, before, after }));
    };
    let authorities = [old, new].map(|site| Some(authorities(site.netbox.as_ref()?.ca.as_ref()?)));
    // The large tables are compared by themselves.
    let small = |site: &Site| Site {
        subnets: Default::default(),
        reservations: Default::default(),
        members: Default::default(),
        ..site.clone()
    };
    let [old, new] = [old, new].map(|site| keys::every_key(&small(site), true));
    for ((key, was), (_, now)) in old.into_iter().zip(new) {
        match Table::of::<Site>().key(key).map(|key| &key.shape) {
            Some(Shape::Map(..)) => {}
            Some(Shape::Table(shape)) => {
                for (table, all) in [was, now].into_iter().zip(&mut inner) {
                    let Some(table) = table else { continue };
                    for inner in &shape.keys {
                        let usual = Value::try_from(&inner.hints.default).ok();
                        let value = table.get(&inner.name).cloned().or(usual);
                        dotted(format!("{key}.{}", inner.name), value, all);
                    }
                }
            }
            Some(Shape::List(_)) => {
                let items = |list: Option<Value>| list?.as_array().cloned();
                let [was, now] = [was, now].map(|list| items(list).unwrap_or_default());
                let gone: Vec<_> = was.iter().filter(|it| !now.contains(it)).collect();
                let come: Vec<_> = now.iter().filter(|it| !was.contains(it)).collect();
                gone.iter().for_each(|it| differ(key, plain(it), None));
                come.iter().for_each(|it| differ(key, None, plain(it)));
                if gone.is_empty() && come.is_empty() {
                    differ(key, plain(&was.into()), plain(&now.into()));
                }
            }
            _ => differ(
                key,
                was.as_ref().and_then(plain),
                now.as_ref().and_then(plain),
            ),
        }
    }
    for (all, ca) in inner.iter_mut().zip(authorities) {
        all.extend(ca.map(|text| ("netbox.ca".to_owned(), text)));
    }
    let [old, new] = &inner;
    for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        differ(key, old.get(key).cloned(), new.get(key).cloned());
    }
    fields
}

/// Adds each value inside `value`, under a key like `dns.serve`.
fn dotted(key: String, value: Option<Value>, all: &mut BTreeMap<String, String>) {
    match value {
        Some(Value::Table(table)) => {
            for (name, value) in table {
                dotted(format!("{key}.{name}"), Some(value), all);
            }
        }
        other => all.extend(other.as_ref().and_then(plain).map(|text| (key, text))),
    }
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

/// With no quotes around text, and no brackets around a list.
fn plain(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Array(items) => list(items.iter().filter_map(plain)),
        other => Some(keys::inline(other)),
    }
}

fn in_words<T: Serialize + DeserializeOwned + JsonSchema>(table: &T) -> Values {
    let all = keys::every_key(table, true).into_iter();
    all.map(|(key, it)| (key, it.as_ref().and_then(plain)))
        .collect()
}

fn in_toml<T: Serialize + DeserializeOwned + JsonSchema>(table: &T) -> Values {
    let all = keys::every_key(table, false).into_iter();
    all.map(|(key, it)| (key, it.as_ref().map(keys::inline)))
        .collect()
}

/// Gives `key` words that read better than its value.
fn reword(values: &mut Values, key: &str, text: Option<String>) {
    if let Some((_, value)) = values.iter_mut().find(|(its, _)| *its == key) {
        *value = text;
    }
}

/// Adds a line that is no key of the file.
fn add_after(values: &mut Values, key: &str, line: (&'static str, Option<String>)) {
    let at = values.iter().position(|(its, _)| *its == key);
    values.insert(at.map_or(0, |at| at + 1), line);
}

fn subnet(subnet: &Subnet) -> Values {
    let mut values = in_words(subnet);
    let routes = subnet.routes.iter();
    let routes = routes.map(|route| format!("{} via {}", route.to, route.via));
    reword(&mut values, "routes", list(routes));
    if subnet.dhcp != DhcpMode::Serve {
        reword(&mut values, "lease", None);
    }
    values
}

fn profile(profile: &Profile) -> Values {
    let mut values = in_words(profile);
    if let ImageChoice::PerArch(names) = &profile.image {
        let each = names.iter().map(|(arch, name)| format!("{arch}: {name}"));
        reword(&mut values, "image", list(each));
    }
    if let Some(config) = &profile.config {
        reword(&mut values, config.kind.as_str(), Some(file(config)));
    }
    if let Some(own) = &profile.network_config {
        let shown = content(&own.path, Blob::of(own.text.as_bytes()));
        reword(&mut values, "network_config", Some(shown));
    }
    add_after(&mut values, "config", ("secrets", list(profile.secrets())));
    reword(&mut values, "kexec", list(profile.kexec.then_some(true)));
    values
}

pub(super) fn file(file: &ConfigFile) -> String {
    let included = file.includes.iter().map(|(path, it)| content(path, *it));
    let with = list(included).map(|all| format!(", with {all}"));
    content(&file.path, file.content) + &with.unwrap_or_default()
}

fn content(path: &str, Blob { size, sha256 }: Blob) -> String {
    format!("{path} ({size} bytes, sha256 {sha256:.DIGEST_DIGITS$})")
}

fn step(step: &crate::Step) -> Values {
    let mut values = in_words(step);
    reword(&mut values, "run", step.run.as_ref().map(file));
    reword(
        &mut values,
        "args",
        list(step.args.iter().map(|it| format!("{it:?}"))),
    );
    values
}

fn webhook(hook: &Webhook) -> Values {
    let mut values = in_words(hook);
    reword(&mut values, "ca", hook.ca.as_ref().map(authorities));
    values
}

fn host(host: &Host) -> Values {
    let mut values = in_toml(host);
    reword(&mut values, "ca", host.ca.as_ref().map(authorities));
    values
}

fn authorities(file: &CaFile) -> String {
    content(&file.path, Blob::of(file.pem.as_bytes()))
}

fn node(node: &Node) -> Values {
    let (mut values, assignment) = (in_words(&node.spec), node.membership.as_ref());
    // Each plane has lines of its own.
    reword(&mut values, "nic", None);
    values.insert(0, ("name", list([&node.name])));
    add_after(&mut values, "ip", ("held_ip", list(node.held_ip)));
    add_after(&mut values, "held_ip", ("old_ips", list(node.former_ips())));
    add_after(&mut values, "rack", ("served_by", list(&node.rack)));
    values.extend([
        ("cluster", list(assignment.map(|it| &it.cluster))),
        ("cluster_role", list(assignment.map(|it| &it.role))),
        ("state", list([node.state])),
        ("owner", list([node.origin])),
    ]);
    values
}
