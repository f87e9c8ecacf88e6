//! Turns the model's values into the keys and values of a site file.

use super::{Hints, Key, Shape, Table};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{
    Deserializer, Serialize,
    de::{self, DeserializeOwned, Visitor},
};
use toml::Value;

/// The keys that a site file needs to say `value`: none that is at its default.
pub fn table<T: Serialize + JsonSchema>(value: &T) -> toml::Table {
    keys(Table::of::<T>(), fields(value), false)
}

/// Every key of `T` in the order of its fields, each with any value that it has.
pub(crate) fn every_key<T>(value: &T, defaults: bool) -> Vec<(&'static str, Option<Value>)>
where
    T: Serialize + DeserializeOwned + JsonSchema,
{
    let (shape, mut names) = (Table::of::<T>(), FieldNames(&[]));
    T::deserialize(&mut names).ok();
    let mut set = keys(shape, fields(value), defaults);
    let of_field = |field| shape.keys.iter().filter(move |key| key.fields[0] == field);
    let all = names.0.iter().copied().flat_map(of_field);
    all.map(|key| (&*key.name, set.remove(&key.name))).collect()
}

/// As the value of a key.
pub(crate) fn in_one_line<T: Serialize + JsonSchema>(value: &T) -> String {
    inline(&table_or_text(Table::of::<T>(), fields(value)))
}

pub fn inline(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(inline).join(", ")),
        Value::Table(table) if !table.is_empty() => {
            let pair = |(name, value): (&String, _)| format!("{} = {}", key(name), inline(value));
            format!("{{ {} }}", table.iter().map(pair).join(", "))
        }
        other => other.to_string(),
    }
}

/// In quotes, if it needs them.
pub fn key(name: &str) -> String {
    match !name.is_empty() && crate::is_made_of(name, "-_") {
        true => name.to_owned(),
        // A value may be given triple quotes, which a key cannot have.
        false => serde_json::json!(name)
            .to_string()
            .replace('\x7f', "\\u007f"),
    }
}

fn fields(value: &impl Serialize) -> toml::Table {
    // TOML lacks only numbers above `i64::MAX`, which no site that can be applied has.
    toml::Table::try_from(value).unwrap_or_default()
}

fn keys(shape: &Table, fields: toml::Table, defaults: bool) -> toml::Table {
    let mut all = Vec::new();
    gather(shape, fields, 0, &mut all);
    let rank = |key: &Key| shape.hints.order.iter().position(|name| *name == key.name);
    if let Some(first) = all.iter().position(|(key, _)| rank(key).is_some()) {
        all[first..].sort_by_key(|(key, _)| rank(key).unwrap_or(usize::MAX));
    }
    let needed = all.into_iter().filter_map(|(key, value)| {
        let usual = |it| Value::try_from(it).is_ok_and(|it| it == value);
        let is_default = key.hints.default.as_ref().is_some_and(usual);
        let value = written(&key.shape, &key.hints, value);
        let is_empty = value.as_array().is_some_and(Vec::is_empty)
            || value.as_table().is_some_and(toml::Table::is_empty);
        let idle = is_default || (is_empty && !key.nullable);
        (defaults || !idle || key.hints.required.is_some()).then(|| (key.name.clone(), value))
    });
    needed.collect()
}

/// Finds the key of each field, and of those inside the flattened ones.
fn gather<'a>(shape: &'a Table, from: toml::Table, depth: usize, all: &mut Vec<(&'a Key, Value)>) {
    for (field, value) in from {
        let kind = value.get("kind").and_then(Value::as_str);
        let key = shape.keys.iter().find(|key| {
            key.fields.get(depth) == Some(&field)
                && (key.hints.kinds.is_empty() || kind == Some(&key.name))
        });
        match (key, value) {
            (Some(key), Value::Table(inner)) if key.fields.len() > depth + 1 => {
                gather(shape, inner, depth + 1, all);
            }
            (key, value) => all.extend(key.map(|key| (key, value))),
        }
    }
}

fn written(shape: &Shape, hints: &Hints, value: Value) -> Value {
    match (shape, value) {
        (Shape::List(item), Value::Array(mut items)) if hints.or_one && items.len() == 1 => {
            written(item, hints, items.remove(0))
        }
        (Shape::List(item), Value::Array(items)) => {
            let items = items.into_iter().map(|it| written(item, hints, it));
            Value::Array(items.collect())
        }
        (Shape::Map(_, each), Value::Table(map)) => {
            let entry = |(name, it)| (name, written(each, hints, it));
            Value::Table(map.into_iter().map(entry).collect())
        }
        (Shape::Table(shape), Value::Table(fields)) => table_or_text(shape, fields),
        (_, value) => value,
    }
}

fn table_or_text(shape: &Table, fields: toml::Table) -> Value {
    let mut keys = keys(shape, fields, false);
    let short = match shape.hints.path_only {
        true => Some("path"),
        false => shape.hints.short.as_deref().filter(|_| keys.len() == 1),
    };
    (short.and_then(|key| keys.remove(key))).unwrap_or(keys.into())
}

/// Learns the names of a struct's fields, in their order, which a schema does not keep.
struct FieldNames(&'static [&'static str]);

impl<'de> Deserializer<'de> for &mut FieldNames {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("it holds no value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.0 = fields;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
