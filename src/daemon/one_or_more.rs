//! The value of a key that takes a list, where one item needs no brackets.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use std::borrow::Cow;

/// A string, or a list of them.
pub(crate) struct OneOrMore<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let items = match toml::Value::deserialize(from)? {
            toml::Value::Array(items) if items.is_empty() => {
                return Err(de::Error::custom("the list is empty; name at least one"));
            }
            toml::Value::Array(items) => items,
            one => vec![one],
        };
        let parsed = items
            .into_iter()
            .map(|item| T::deserialize(item).map_err(|error| de::Error::custom(error.message())));
        parsed.collect::<Result<_, _>>().map(Self)
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMore<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMore{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [one, { "type": "array", "items": one, "minItems": 1 }] })
    }
}
