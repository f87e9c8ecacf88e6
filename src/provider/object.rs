//! A resource's attributes and their values, and OpenTofu's MessagePack form of them.

use anyhow::{Context, Result};
use rackd_model::Problem;
use rmpv::Value as Packed;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Type {
    Text,
    Flag,
    Number,
    List,
    Set,
    /// Any value, which rackd checks itself.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Required,
    Optional,
    /// Optional, and hidden in a plan.
    Sensitive,
    /// Optional, and in no plan or state.
    WriteOnly,
    /// Optional. Left out, it is what rackd says.
    Either,
    Computed,
}

#[derive(Clone, Debug)]
pub(crate) struct Attribute {
    pub name: &'static str,
    pub kind: Type,
    pub mode: Mode,
    pub about: &'static str,
}

pub(crate) fn attributes(all: &[(&'static str, Type, Mode, &'static str)]) -> Vec<Attribute> {
    let one = |&(name, kind, mode, about)| Attribute {
        name,
        kind,
        mode,
        about,
    };
    all.iter().map(one).collect()
}

impl Type {
    /// As a schema states it.
    pub(crate) fn constraint(self) -> Value {
        match self {
            Self::Text => json!("string"),
            Self::Flag => json!("bool"),
            Self::Number => json!("number"),
            Self::List => json!(["list", "string"]),
            Self::Set => json!(["set", "string"]),
            Self::Any => json!("dynamic"),
        }
    }
}

#[derive(Clone, Debug)]
enum Slot {
    /// As OpenTofu gave it. It must go back with the very same type.
    Given(Packed),
    Set(Value),
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Object {
    slots: BTreeMap<String, Slot>,
    /// What the provider notes for itself. OpenTofu keeps it with the state.
    pub private: Value,
}

impl Object {
    /// `None` for a resource that does not exist.
    pub(crate) fn decode(mut packed: &[u8], private: &[u8]) -> Result<Option<Self>> {
        let read = rmpv::decode::read_value(&mut packed).context("OpenTofu's value is damaged")?;
        let Packed::Map(entries) = read else {
            return Ok(None);
        };
        let slot =
            |(name, value): (Packed, _)| Some((name.as_str()?.to_owned(), Slot::Given(value)));
        Ok(Some(Self {
            slots: entries.into_iter().filter_map(slot).collect(),
            private: serde_json::from_slice(private).unwrap_or_default(),
        }))
    }

    pub(crate) fn encode(object: Option<&Self>, attributes: &[Attribute]) -> Result<Vec<u8>> {
        let whole = object.map_or(Packed::Nil, |object| {
            let entry = |it: &Attribute| (it.name.into(), object.packed(it));
            Packed::Map(attributes.iter().map(entry).collect())
        });
        let mut bytes = Vec::new();
        rmpv::encode::write_value(&mut bytes, &whole)?;
        Ok(bytes)
    }

    fn packed(&self, attribute: &Attribute) -> Packed {
        match self.slots.get(attribute.name) {
            _ if attribute.mode == Mode::WriteOnly => Packed::Nil,
            None | Some(Slot::Set(Value::Null)) => Packed::Nil,
            Some(Slot::Given(packed)) => packed.clone(),
            Some(Slot::Unknown) => Packed::Ext(0, vec![0]),
            Some(Slot::Set(value)) if attribute.kind == Type::Any => {
                let kind = Packed::Binary(type_of(value).to_string().into());
                Packed::Array(vec![kind, pack(value)])
            }
            Some(Slot::Set(value)) => pack(value),
        }
    }

    /// `None` while any part of it is unknown.
    pub(crate) fn known(&self, name: &str) -> Option<Value> {
        match self.slots.get(name) {
            None => Some(Value::Null),
            Some(Slot::Given(packed)) => unpack(packed),
            Some(Slot::Set(value)) => Some(value.clone()),
            Some(Slot::Unknown) => None,
        }
    }

    /// Whether it has a value, or will have.
    pub(crate) fn has(&self, name: &str) -> bool {
        self.known(name) != Some(Value::Null)
    }

    /// `None` if it is null, or not known yet.
    pub(crate) fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Problem> {
        serde_json::from_value(self.known(name).unwrap_or_default())
            .map_err(|error| Problem::new(&[name], error.to_string(), format!("correct {name}")))
    }

    pub(crate) fn need<T: DeserializeOwned>(&self, name: &str) -> Result<T, Problem> {
        let missing = || Problem::new(&[name], format!("{name} is missing"), "set it");
        self.get(name)?.ok_or_else(missing)
    }

    /// One that has this value already keeps its type too.
    pub(crate) fn set(&mut self, name: &str, value: impl Serialize) {
        let value = json!(value);
        if self.known(name).as_ref() != Some(&value) {
            self.slots.insert(name.to_owned(), Slot::Set(value));
        }
    }

    /// Sets it only if the plan left it unknown.
    pub(crate) fn fill(&mut self, name: &str, value: impl Serialize) {
        if self.known(name).is_none() {
            self.set(name, value);
        }
    }

    pub(crate) fn forget(&mut self, name: &str) {
        self.slots.insert(name.to_owned(), Slot::Unknown);
    }

    pub(crate) fn copy(&mut self, name: &str, from: &Self) {
        let slot = from.slots.get(name).cloned();
        (self.slots).insert(name.to_owned(), slot.unwrap_or(Slot::Set(Value::Null)));
    }

    /// Whether it is, or may turn out, other than in `prior`.
    pub(crate) fn differs(&self, name: &str, prior: &Self) -> bool {
        self.known(name) != prior.known(name)
    }
}

fn unpack(packed: &Packed) -> Option<Value> {
    Some(match packed {
        Packed::Nil => Value::Null,
        Packed::Boolean(flag) => json!(flag),
        Packed::Integer(number) => (number.as_i64()).map_or(json!(number.as_u64()), Value::from),
        Packed::F32(number) => json!(number),
        Packed::F64(number) => json!(number),
        Packed::String(text) => json!(text.as_str()),
        // A value of any type comes after that type.
        Packed::Array(items) => match &items[..] {
            [Packed::Binary(_), value] => unpack(value)?,
            _ => items.iter().map(unpack).collect::<Option<_>>()?,
        },
        Packed::Map(entries) => {
            let entry =
                |(key, value): &(Packed, _)| Some((key.as_str()?.to_owned(), unpack(value)?));
            Value::Object(entries.iter().map(entry).collect::<Option<_>>()?)
        }
        Packed::Ext(..) | Packed::Binary(_) => return None,
    })
}

fn pack(value: &Value) -> Packed {
    match value {
        Value::Null => Packed::Nil,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => whole.into(),
            (_, Some(whole)) => whole.into(),
            _ => number.as_f64().unwrap_or_default().into(),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => Packed::Array(items.iter().map(pack).collect()),
        Value::Object(keys) => {
            let entry = |(key, value): (&String, _)| (key.as_str().into(), pack(value));
            Packed::Map(keys.iter().map(entry).collect())
        }
    }
}

fn type_of(value: &Value) -> Value {
    match value {
        Value::Null | Value::String(_) => json!("string"),
        Value::Bool(_) => json!("bool"),
        Value::Number(_) => json!("number"),
        Value::Array(items) => json!(["tuple", Value::from_iter(items.iter().map(type_of))]),
        Value::Object(keys) => {
            let each = keys.iter().map(|(key, value)| (key, type_of(value)));
            json!(["object", Value::from_iter(each)])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection, prelude::*};

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<String>().prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 20, 4, |inner| {
            prop_oneof![
                collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                collection::btree_map(".*", inner, 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(rackd_testing::seeded(256))]

        #[test]
        fn a_value_comes_back_whole_and_a_write_only_one_not_at_all(value in values()) {
            let schema = attributes(&[
                ("kept", Type::Any, Mode::Optional, ""),
                ("secret", Type::Any, Mode::WriteOnly, ""),
                ("later", Type::Any, Mode::Computed, ""),
            ]);
            let mut object = Object::default();
            object.set("kept", &value);
            object.set("secret", &value);
            object.forget("later");
            let bytes = Object::encode(Some(&object), &schema).unwrap();
            let read = Object::decode(&bytes, b"").unwrap().unwrap();
            prop_assert_eq!(read.known("kept"), Some(value));
            prop_assert!(!read.has("secret") && read.known("later").is_none());
        }
    }
}
