//! Holds the schema, the reader, `export` and the plan to one set of keys.

use crate::{export, schema, tests::EVERY_KEY};
use rackd_model::{Declaration, Id, Node, Origin, plan};
use serde_json::{Value, json};

/// The kinds of table that `EVERY_KEY` lacks.
const MORE: &str = r#"
[dns.records]
registry = "10.12.0.6"
[ntp]
serve = false
[packages]
mirrors = ["http://deb.debian.org/debian"]
proxy = "http://proxy.example:3128"
proxy_user = "a"
proxy_password = { secret = "a" }
[layout.a]
root = {}
[profile.a]
image = "a"
disk = {}
[role.a]
power = { driver = "redfish", password = { secret = "a" }, token = { secret = "b" } }
[node.a]
mac = "52:54:00:12:00:02"
nic.storage = {}
disk = {}
vm = {}
"#;

/// Values to try for a key with this schema.
fn samples(root: &Value, key: &Value) -> Vec<Value> {
    let referred = key["$ref"].as_str().and_then(|to| root.pointer(&to[1..]));
    if let Some(same) = referred.or(key["anyOf"].get(0)) {
        return samples(root, same);
    }
    let around = |inner, wrap: fn(Value) -> Value| samples(root, inner).into_iter().map(wrap);
    let entries = key["patternProperties"].as_object();
    let entry = entries.and_then(|it| it.values().next());
    let entry = entry.or(key.get("additionalProperties").filter(|it| it.is_object()));
    match (key["type"].as_str(), entry) {
        (Some("boolean"), _) => vec![json!(true), json!(false)],
        (Some("integer"), _) => vec![json!(1000), json!(5)],
        (Some("array"), _) => around(&key["items"], |item| json!([item])).collect(),
        (_, Some(entry)) => around(entry, |value| json!({ "other": value }))
            .chain(around(entry, |value| json!({ "77": value })))
            .collect(),
        (Some("object"), _) => {
            let required = key["required"].as_array().into_iter().flatten();
            // A node that is no VM needs it, which the schema cannot say.
            let mac = key["properties"].get("mac").map(|_| "mac");
            let names = required.filter_map(Value::as_str).chain(mac);
            names.fold(vec![json!({})], |tables, name| {
                let mut all = Vec::new();
                for value in samples(root, &key["properties"][name]) {
                    for mut table in tables.clone() {
                        table[name] = value.clone();
                        all.push(table);
                    }
                }
                all
            })
        }
        _ => {
            let listed = key["enum"].as_array().or(key["examples"].as_array());
            let guesses = "other 10.12.0.77 10.77.0.0/24 52:54:00:12:00:77 http://a.example";
            let guesses = guesses
                .split(' ')
                .map(Value::from)
                .chain([json!("ab".repeat(32))]);
            listed
                .into_iter()
                .flatten()
                .cloned()
                .chain(guesses)
                .collect()
        }
    }
}

/// The schema of each table in `file`, and the pointer to that table.
fn places(root: &Value, at: &Value, file: &Value, pointer: &str, all: &mut Vec<(Value, String)>) {
    let referred = at["$ref"].as_str().and_then(|to| root.pointer(&to[1..]));
    let choices = at["anyOf"].as_array().into_iter().flatten();
    for same in referred.into_iter().chain(choices) {
        places(root, same, file, pointer, all);
    }
    if let Some(item) = file.get(0) {
        places(root, &at["items"], item, &format!("{pointer}/0"), all);
    }
    for (name, value) in file.as_object().into_iter().flatten() {
        let entries = at["patternProperties"].as_object().into_iter();
        for inner in entries
            .flat_map(|it| it.values())
            .chain(at["properties"].get(name))
        {
            places(root, inner, value, &format!("{pointer}/{name}"), all);
        }
    }
    if file.is_object() && at["properties"].is_object() {
        all.push((at.clone(), pointer.to_owned()));
    }
}

/// Without the site's rules, which a made-up value need not keep.
fn read(text: &str) -> Option<Declaration> {
    let source = crate::Source::new(String::new(), text.to_owned());
    let (root, mut notes) = (
        toml::de::DeTable::parse(text).unwrap(),
        crate::Notes::new(&source),
    );
    let declaration = crate::rules::declaration(root.get_ref(), None, &mut notes).unwrap();
    notes.problems.is_empty().then_some(declaration)
}

fn is_in_plan(old: &Declaration, new: &Declaration) -> bool {
    let nodes = |all: &Declaration| -> Vec<_> {
        let each = all.nodes.clone().into_iter();
        each.map(|(name, spec)| {
            let id = Id(rackd_model::Digest::of(name.as_str().as_bytes()).0[..16]
                .try_into()
                .unwrap());
            Node::declared(id, name, spec, Origin::File, &old.site)
        })
        .collect()
    };
    let mut stored = rackd_model::Nodes::default();
    nodes(old).into_iter().for_each(|node| stored.insert(node));
    let mut changes = plan::changes::site(&old.site, &new.site);
    changes.extend(plan::changes::nodes(&stored, &nodes(new), &[]));
    changes.iter().any(|change| !change.fields.is_empty())
}

#[test]
fn each_key_of_the_schema_is_read_exported_and_shown_in_a_plan() {
    let (root, text) = (schema(), format!("{EVERY_KEY}{MORE}"));
    let (file, old): (Value, _) = (toml::from_str(&text).unwrap(), read(&text).unwrap());
    let mut tables = Vec::new();
    places(&root, &root, &file, "", &mut tables);
    let types = root["definitions"].as_object().unwrap().iter();
    for (name, table) in types
        .filter(|(_, it)| it["properties"].is_object())
        .chain([(&"the top".into(), &root)])
    {
        let pointers = tables.iter().filter(|(its, _)| its == table);
        assert!(pointers.clone().next().is_some(), "add a {name} to MORE");
        for (key, kind) in table["properties"].as_object().unwrap() {
            let values = samples(&root, kind);
            let tries = pointers
                .clone()
                .flat_map(|(_, at)| values.iter().map(move |it| (at, it)));
            let mut changed = tries.filter_map(|(pointer, value)| {
                let mut file = file.clone();
                file.pointer_mut(pointer).unwrap()[key] = value.clone();
                read(&toml::to_string(&file).unwrap()).filter(|new| *new != old)
            });
            let new = changed
                .next()
                .unwrap_or_else(|| panic!("{key} of {name} is not read"));
            assert_eq!(
                read(&export(&new)).as_ref(),
                Some(&new),
                "{key} of {name} is not exported"
            );
            assert!(is_in_plan(&old, &new), "{key} of {name} is in no plan");
        }
    }
}
