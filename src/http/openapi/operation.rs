//! One route's part of the document.

use super::{Entry, document::Schemas};
use rackd_model::schema::{each, never_null};
use rackd_protocol::api::{Code, TokenRole};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

pub struct Operation<'a> {
    entry: &'a Entry,
    schemas: &'a mut Schemas,
    parameters: Vec<Value>,
    keys: Value,
}

impl<'a> Operation<'a> {
    pub(super) fn of(entry: &'a Entry, tag: &str, schemas: &'a mut Schemas) -> Value {
        let summary = entry.about.split(". ").next().unwrap_or_default();
        let mut description = format!("{}\n\nIt needs the role `{}`.", entry.about, entry.role);
        if entry.checks_tag {
            description += " A token with a `tag` may call it for the nodes with that tag.";
        }
        if entry.on_racks {
            description += " A host that is only a rack serves it too, on its socket.";
        }
        let mut operation = Self {
            entry,
            schemas,
            parameters: Vec::new(),
            keys: json!({
                "operationId": entry.id,
                "tags": [tag],
                "summary": summary.trim_end_matches('.'),
                "description": description,
                "security": [{ "token": [entry.role] }],
                "x-on-racks": entry.on_racks,
            }),
        };
        if entry.checks_tag {
            operation.keys["x-checks-tag"] = true.into();
        }
        (entry.describe)(&mut operation);
        for code in Code::ALL {
            if operation.may_end_in(*code) {
                operation.keys["responses"][code.status().as_str()] =
                    json!({ "$ref": format!("#/components/responses/{code}") });
            }
        }
        if !operation.parameters.is_empty() {
            operation.keys["parameters"] = operation.parameters.into();
        }
        operation.keys
    }

    fn may_end_in(&self, code: Code) -> bool {
        let changes = self.entry.method != "GET";
        match code {
            Code::Invalid | Code::Unauthorized | Code::Unavailable | Code::Internal => true,
            Code::Forbidden => changes || self.entry.role > TokenRole::Viewer,
            Code::NotFound => changes || !self.parameters.is_empty(),
            Code::Conflict => changes || self.entry.may_conflict,
            Code::TooLarge => changes,
            Code::MethodNotAllowed => false,
        }
    }

    /// The schema of a `T` that a caller sends.
    pub fn input<T: JsonSchema>(&mut self) -> Value {
        Schemas::of_input(self.schemas.inputs.subschema_for::<T>().into())
    }

    /// The schema of a `T` in an answer.
    pub fn output<T: JsonSchema>(&mut self) -> Value {
        Schemas::of_output(self.schemas.outputs.subschema_for::<T>().into())
    }

    /// `place` is `path`, `query` or `header`.
    pub fn parameter(&mut self, place: &str, name: &str, description: &str, schema: Value) {
        self.parameters.push(json!({
            "in": place,
            "name": name,
            "description": description,
            "required": place == "path",
            "schema": schema,
        }));
    }

    pub(super) fn segment(&mut self, mut schema: Value) {
        let name = self.entry.path.split(['{', '}']).nth(1);
        let name = name.expect("a handler with a segment has a path with one");
        let description = match name {
            "node" => "The node's name, its id, or any of its MACs.".to_owned(),
            _ => format!("Its {name}."),
        };
        if schema["type"] == "string" {
            schema["minLength"] = 1.into();
        }
        self.parameter("path", name, &description, schema);
    }

    /// A parameter for each field of a struct.
    pub(super) fn query(&mut self, of: fn(&mut SchemaGenerator) -> Schema) {
        let mut whole = Schemas::of_input(of(&mut self.schemas.inputs).into());
        each(&mut whole, never_null);
        for (name, field) in whole["properties"].as_object().into_iter().flatten() {
            let mut schema = field.clone();
            schema
                .as_object_mut()
                .map(|keys| keys.remove("description"));
            let mut description = field["description"].as_str().unwrap_or_default();
            if name == "cursor" && self.entry.cursor_is_id {
                description = "The `next` of the page before, or the `id` of the last item seen.";
                schema = self.input::<u64>();
            }
            self.parameter("query", name, description, schema);
        }
    }

    pub(super) fn body(&mut self, media_type: &str, schema: Value, required: bool) {
        self.keys["requestBody"] =
            json!({ "required": required, "content": { media_type: { "schema": schema } } });
    }

    pub fn answer(&mut self, media_type: &str, schema: Value) {
        self.keys["responses"]["200"] =
            json!({ "description": "Done.", "content": { media_type: { "schema": schema } } });
    }
}
