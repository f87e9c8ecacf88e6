//! Puts the operations together with the schemas and errors that they refer to.

use super::{Entry, Operation};
use rackd_model::schema::{each, tidy};
use rackd_protocol::api::{Code, Envelope};
use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

const SCHEMAS: &str = "#/components/schemas/";
/// Where requests' schemas are said to lie, until they have their last names.
const INPUTS: &str = "#/inputs/";

/// A type has two: a request may leave out fields that an answer always has.
pub(super) struct Schemas {
    pub inputs: SchemaGenerator,
    pub outputs: SchemaGenerator,
}

impl Schemas {
    fn new() -> Self {
        let at = |path: &'static str| {
            SchemaSettings::draft2020_12().with(|it| it.definitions_path = path.into())
        };
        Self {
            inputs: at(INPUTS).for_deserialize().into_generator(),
            outputs: at(SCHEMAS).for_serialize().into_generator(),
        }
    }

    pub(crate) fn of_input(mut schema: Value) -> Value {
        each(&mut schema, tidy);
        schema
    }

    pub(crate) fn of_output(mut schema: Value) -> Value {
        each(&mut schema, |it| {
            tidy(it);
            it.remove("default");
            // A later release may add fields.
            if it.get("properties").is_some() {
                it.remove("additionalProperties");
            }
        });
        schema
    }

    /// All of them by name, and the name that each request's schema got. It ends
    /// in `Input` where answers have another of that name.
    fn merge(mut self) -> (Map<String, Value>, BTreeMap<String, String>) {
        let outputs = self.outputs.take_definitions(false).into_iter();
        let mut all: Map<_, _> = outputs
            .map(|(name, it)| (name, Self::of_output(it)))
            .collect();
        let mut names = BTreeMap::new();
        for (name, schema) in self.inputs.take_definitions(false) {
            let schema = Self::of_input(schema);
            let last = match all.get(&name) {
                Some(other) if *other != schema => format!("{name}Input"),
                _ => name.clone(),
            };
            names.insert(format!("{INPUTS}{name}"), format!("{SCHEMAS}{last}"));
            all.insert(last, schema);
        }
        (all, names)
    }
}

/// `sections` has the routes under each tag.
pub fn document(info: Value, sections: &[(&str, Vec<Entry>)]) -> Value {
    let (mut schemas, mut paths, mut errors) = (Schemas::new(), json!({}), json!({}));
    for (tag, entries) in sections {
        for entry in entries {
            paths[entry.path][entry.method.to_lowercase()] =
                Operation::of(entry, tag, &mut schemas);
        }
    }
    let failure = schemas.outputs.subschema_for::<Envelope>();
    for code in Code::ALL.iter().filter(|it| **it != Code::MethodNotAllowed) {
        errors[code.as_str()] = json!({
            "description": format!("`{code}`: {}", meaning(*code)),
            "content": { "application/json": { "schema": failure } },
        });
    }
    errors[Code::Unauthorized.as_str()]["headers"]["WWW-Authenticate"] =
        json!({ "required": true, "schema": { "type": "string", "const": "Bearer" } });
    let (schemas, names) = schemas.merge();
    let tags: Vec<_> = sections
        .iter()
        .map(|(tag, _)| json!({ "name": tag }))
        .collect();
    let token = "From `rackctl token create`. Each operation names the least role that it needs: \
                 `viewer`, `operator` or `admin`. The local socket needs no token.";
    let mut document = json!({
        "openapi": "3.1.0",
        "info": info,
        "tags": tags,
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": errors,
            "securitySchemes": {
                "token": { "type": "http", "scheme": "bearer", "description": token },
            },
        },
    });
    rename(&mut document, &names);
    document
}

fn meaning(code: Code) -> &'static str {
    match code {
        Code::Invalid => "the request is malformed, or breaks a rule of the site.",
        Code::Unauthorized => "the token is missing, unknown, revoked or expired.",
        Code::Forbidden => "the caller may not do this.",
        Code::NotFound => "something that the request names does not exist.",
        Code::MethodNotAllowed => "the route does not take this method.",
        Code::Conflict => "it cannot be done as things stand.",
        Code::TooLarge => "it passes a limit, which the message names.",
        Code::Unavailable => "a rack, the database or room is missing for now; try again.",
        Code::Internal => "the daemon failed, and has logged why.",
    }
}

fn rename(value: &mut Value, names: &BTreeMap<String, String>) {
    match value {
        Value::String(text) => names
            .get(text)
            .into_iter()
            .for_each(|to| text.clone_from(to)),
        Value::Array(items) => items.iter_mut().for_each(|it| rename(it, names)),
        Value::Object(keys) => keys.values_mut().for_each(|it| rename(it, names)),
        _ => {}
    }
}
