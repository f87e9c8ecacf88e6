//! The keys of a `[cluster.NAME]` table.

use super::{
    keys::address,
    reader::{Keys, Value},
};
use rackd_model::{
    Blob, Cluster, ClusterStage, ConfigFile, ConfigKind, Invalid, MemberSelector, Minimum, Name,
    Var,
};
use std::collections::{BTreeMap, BTreeSet};
use toml::de::DeValue;

pub(super) fn cluster(mut keys: Keys, _: &str) -> Option<Cluster> {
    keys.require("roles", "{ control = \"ROLE\", worker = \"ROLE\" }");
    let cluster = Cluster {
        roles: roles(&mut keys).unwrap_or_default(),
        api_vip: keys.text("api_vip", address),
        ingress_vip: keys.text("ingress_vip", address),
        tags: keys.list("tags", super::keys::tag).into_iter().collect(),
        stages: stages(&mut keys),
        vars: vars(&mut keys).unwrap_or_default(),
        render: keys.list("render", template),
    };
    keys.finish();
    Some(cluster)
}

fn roles(cluster: &mut Keys) -> Option<BTreeMap<Name, MemberSelector>> {
    let value = cluster.get("roles")?;
    let Some(table) = value.get_ref().as_table() else {
        let fix = "write it like { control = \"master\", worker = \"worker\" }";
        return cluster.wrong_type(&["roles"], value, "a table", fix);
    };
    let mut roles = BTreeMap::new();
    for (key, value) in table {
        let (text, offset) = (&**key.get_ref(), key.span().start);
        let selector = selector(cluster, text, value).unwrap_or_default();
        match text.parse() {
            Err(Invalid { message, fix }) => cluster.fault(&["roles"], offset, &message, &fix),
            Ok(name) if roles.contains_key(&name) => {
                let message = "another role has this name, in other letter case";
                cluster.fault(&["roles"], offset, message, "rename one");
            }
            Ok(name) => drop(roles.insert(name, selector)),
        }
    }
    Some(roles)
}

fn selector<'a>(
    cluster: &mut Keys<'a, '_, '_>,
    role: &'a str,
    value: Value<'a>,
) -> Option<MemberSelector> {
    if value.get_ref().is_str() {
        return Some(MemberSelector {
            role: cluster.parse("roles", value, str::parse),
            ..MemberSelector::default()
        });
    }
    let fix =
        "write a node role in quotes, { nodes = [\"NAME\"] } or { role = \"ROLE\", count = 3 }";
    let mut keys = cluster.inner(&["roles", role], value, fix)?;
    let selector = MemberSelector {
        nodes: keys.list("nodes", str::parse),
        role: keys.word("role"),
        tags: keys.list("tags", super::keys::tag).into_iter().collect(),
        count: keys.number("count", "write a number without quotes, like 3"),
        profile: keys.word("profile"),
        min: minimum(&mut keys).unwrap_or_default(),
    };
    keys.finish();
    Some(selector)
}

fn minimum(selector: &mut Keys) -> Option<Minimum> {
    let value = selector.get("min")?;
    let fix = "write it like { cpus = 4, memory = \"16GiB\", disks = [\"100GB\"] }";
    let mut keys = selector.inner(&["min"], value, fix)?;
    let minimum = Minimum {
        cpus: keys.number("cpus", "write a number without quotes, like 4"),
        memory: keys.word("memory"),
        disks: keys.list("disks", str::parse),
    };
    keys.finish();
    Some(minimum)
}

fn stages(cluster: &mut Keys) -> Vec<ClusterStage> {
    let fix = "write each stage like { roles = [\"control\"], ready = [\"ssh\"] }";
    let items = cluster.items("stages").iter();
    let stages = items.filter_map(|item| {
        let mut keys = cluster.inner(&["stages"], item, fix)?;
        keys.require("roles", "[\"control\"]");
        let stage = ClusterStage {
            roles: keys.list("roles", str::parse),
            ready: keys.list("ready", str::parse),
            release: keys.list("release", str::parse),
            timeout: (keys.word("timeout")).unwrap_or(ClusterStage::DEFAULT_TIMEOUT),
        };
        keys.finish();
        Some(stage)
    });
    stages.collect()
}

fn vars(cluster: &mut Keys) -> Option<BTreeMap<String, Var>> {
    let value = cluster.get("vars")?;
    match var(cluster, value)? {
        Var::Table(vars) => Some(vars),
        _ => cluster.wrong_type(
            &["vars"],
            value,
            "a table",
            "write it like { name = \"text\" }",
        ),
    }
}

fn var(cluster: &mut Keys, value: Value) -> Option<Var> {
    let read = match value.get_ref() {
        DeValue::Boolean(flag) => Some(Var::Flag(*flag)),
        DeValue::String(text) => Some(Var::Text(text.to_string())),
        DeValue::Integer(it) => {
            (i64::from_str_radix(it.as_str(), it.radix()).ok()).map(Var::Number)
        }
        DeValue::Array(items) => {
            let items = items.iter().filter_map(|item| var(cluster, item));
            Some(Var::List(items.collect()))
        }
        DeValue::Table(table) => {
            let vars = table.iter();
            let vars =
                vars.filter_map(|(key, it)| Some((key.get_ref().to_string(), var(cluster, it)?)));
            Some(Var::Table(vars.collect()))
        }
        // The version 1.30 would turn into 1.3.
        DeValue::Float(_) | DeValue::Datetime(_) => None,
    };
    if read.is_none() {
        let message = "this value would not reach a template as it is written";
        cluster.fault(
            &["vars"],
            value.span().start,
            message,
            "put it in double quotes",
        );
    }
    read
}

/// Its content and secrets are filled in when it is read.
fn template(path: &str) -> Result<ConfigFile, Invalid> {
    Ok(ConfigFile {
        kind: ConfigKind::Other,
        path: path.to_owned(),
        content: Blob::of(&[]),
        secrets: BTreeSet::new(),
    })
}
