//! The site file's JSON Schema: the model's, changed as its hints say.

use rackd_model::{
    Declaration, Driver, Webhook,
    keys::Hints,
    schema::{each, of_toml},
};
use serde_json::{Map, Value, json};

pub fn schema() -> Value {
    of_toml::<Declaration>("site.toml", |root| {
        let types = root["definitions"].clone();
        each(root, |schema| {
            if schema.get("properties").is_some() {
                let table = in_file(schema.as_value(), &types);
                schema.ensure_object().remove("required");
                schema.ensure_object().extend(table);
            }
        });
        root["description"] =
            "A site: its networks, what its machines boot, and the machines.".into();
        narrow(&mut root["definitions"]);
    })
}

/// The `properties` and `required` of a table, as a file has them.
fn in_file(table: &Value, types: &Value) -> Map<String, Value> {
    let (mut keys, mut required) = (Map::new(), Vec::new());
    let in_json = table["required"].as_array().cloned().unwrap_or_default();
    for (field, key) in table["properties"].as_object().into_iter().flatten() {
        let (mut key, hints) = (key.clone(), Hints::of(key));
        let name = hints.key.unwrap_or(field.clone());
        if hints.flatten {
            let mut inner = in_file(referred(&key, types), types);
            keys.extend(
                inner["properties"]
                    .take()
                    .as_object()
                    .cloned()
                    .unwrap_or_default(),
            );
            continue;
        }
        let optional = hints.default.is_some() || hints.derived.is_some();
        if hints.required.is_some() || (in_json.contains(&json!(field)) && !optional) {
            required.push(json!(name));
        }
        if let Some(default) = hints.default.filter(|it| it != "") {
            key["default"] = default;
        }
        shorthands(&mut key, hints.or_one, types);
        match &hints.kinds[..] {
            [] if hints.hidden => {}
            [] => drop(keys.insert(name, key)),
            kinds => keys.extend(kinds.iter().map(|kind| (kind.clone(), key.clone()))),
        }
    }
    required.sort_by_key(|key| in_json.iter().position(|it| it == key));
    let mut table = Map::from_iter([("properties".to_owned(), keys.into())]);
    table.extend((!required.is_empty()).then(|| ("required".to_owned(), required.into())));
    table
}

/// Adds the other ways to write a key, or what it holds.
fn shorthands(key: &mut Value, or_one: bool, types: &Value) {
    let table = referred(key, types);
    let hints = Hints::of(table);
    if hints.path_only {
        remove(key, "$ref");
        key["type"] = json!("string");
    } else if let Some(short) = hints.short {
        let text = json!({ "$ref": table["properties"][short]["$ref"] });
        *key = json!({ "anyOf": [text, key] });
    } else if let Some(patterns) = key.get_mut("patternProperties") {
        entries(patterns).for_each(|entry| shorthands(entry, or_one, types));
    } else if or_one {
        let (kind, item) = (remove(key, "type"), remove(key, "items"));
        key["anyOf"] = json!([item, { "type": kind, "items": item }]);
    } else if let Some(item) = key.get_mut("items") {
        shorthands(item, false, types);
    }
}

/// What an editor can be told beyond the types: rules of the site, and words that
/// would be wrong for the API.
fn narrow(types: &mut Value) {
    let driver = &mut types["Host"]["properties"]["driver"];
    remove(driver, "$ref");
    driver["enum"] = json!(Driver::HYPERVISORS);
    types["Host"]["properties"]["ca"]["description"] = "A PEM file of the only CAs to trust, in \
        place of a `fingerprint`. Its path is relative to the site file. Not for libvirt."
        .into();
    let hook = &mut types["Webhook"]["properties"];
    hook["events"]["minItems"] = json!(1);
    hook["events"]["items"]["enum"] = Webhook::filters().collect();
    for table in ["Webhook", "NetBox"] {
        types[table]["properties"]["ca"]["description"] =
            "A PEM file of the only CAs to trust. Its path is relative to the site file.".into();
    }
    for selector in entries(&mut types["Cluster"]["properties"]["roles"]["patternProperties"]) {
        selector["description"] =
            "A node role, to take all its nodes, or a table that chooses.".into();
    }
    for (key, file) in [
        ("cloud_init", "A file of cloud-init's user-data."),
        ("ignition", "An Ignition config of spec 2 or 3."),
        (
            "config",
            "Any other file, which `cmdline` must pass on as `config_url`.",
        ),
    ] {
        types["Profile"]["properties"][key]["description"] = json!(format!(
            "{file} Its path is relative to the site file, and one that ends in `.j2` is a \
             template. A profile has one such file at most."
        ));
    }
}

/// The definition that `key` refers to, or null.
fn referred<'a>(key: &Value, types: &'a Value) -> &'a Value {
    let name = key["$ref"].as_str().and_then(|to| to.rsplit('/').next());
    &types[name.unwrap_or_default()]
}

fn entries(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    (object.as_object_mut().into_iter()).flat_map(|it| it.values_mut())
}

fn remove(object: &mut Value, key: &str) -> Value {
    let removed = object.as_object_mut().and_then(|keys| keys.remove(key));
    removed.unwrap_or_default()
}
