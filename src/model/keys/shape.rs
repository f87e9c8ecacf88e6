//! What each key of a site file may hold, worked out once from the model's JSON Schema.

use super::Hints;
use crate::{
    Arch, Declaration, Name, Problem, check,
    schema::{self, Parse, never_null},
};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    ops::RangeInclusive,
    sync::{Arc, LazyLock},
};

#[derive(Clone)]
pub enum Shape {
    Text(Text),
    Flag,
    Number(RangeInclusive<i64>),
    List(Box<Shape>),
    /// A table whose keys are the user's.
    Map(Text, Box<Shape>),
    Table(Arc<Table>),
    /// `{ secret = "NAME" }`. Anything else may be the secret itself, and is never quoted.
    Secret(Arc<Table>),
    /// Text, or else a table or a list.
    Either(Text, Box<Shape>),
    /// A value of the operator's own, for templates.
    Any,
}

#[derive(Clone)]
pub enum Text {
    Free,
    Parsed(Parse),
    Words(String, Vec<Vec<String>>),
}

impl Text {
    /// The usual spelling of `text`.
    pub fn read(&self, text: &str) -> Result<String, Problem> {
        match self {
            Self::Free => Ok(text.to_owned()),
            Self::Parsed(parse) => parse(text),
            Self::Words(what, words) => {
                let lower = text.to_ascii_lowercase();
                let word = words.iter().find(|spellings| spellings.contains(&lower));
                word.map(|spellings| spellings[0].clone()).ok_or_else(|| {
                    let all: Vec<_> = words.iter().map(|spellings| &*spellings[0]).collect();
                    Problem::invalid(text, what, format!("use one of: {}", all.join(", ")))
                })
            }
        }
    }
}

/// A table of fixed keys.
pub struct Table {
    pub keys: Vec<Key>,
    pub hints: Hints,
}

#[derive(Clone)]
pub struct Key {
    pub name: String,
    /// The fields that lead to it in the JSON: several, if it is flattened.
    pub fields: Vec<String>,
    pub shape: Shape,
    /// Its `default` is also serde's, where the field has no other.
    pub hints: Hints,
    /// It is an `Option`, so an empty value differs from none.
    pub nullable: bool,
}

impl Table {
    /// The keys of `T`, which is [`Declaration`] or a struct inside it.
    pub fn of<T: JsonSchema>() -> &'static Self {
        static ALL: LazyLock<HashMap<String, Arc<Table>>> = LazyLock::new(|| {
            let settings = SchemaSettings::draft07().with(|it| it.transforms.clear());
            let mut generator = settings.into_generator();
            let root = generator.subschema_for::<Declaration>();
            let mut compiler = Compiler {
                types: generator.take_definitions(false).into(),
                tables: HashMap::new(),
            };
            compiler.shape(root.as_value());
            compiler.tables
        });
        &ALL[&*T::schema_name()]
    }

    pub fn key(&self, name: &str) -> Option<&Key> {
        self.keys.iter().find(|key| key.name == name)
    }
}

struct Compiler {
    types: Value,
    tables: HashMap<String, Arc<Table>>,
}

impl Compiler {
    fn shape(&mut self, of: &Value) -> Shape {
        if let Some(to) = of["$ref"].as_str() {
            return self.named(to.rsplit('/').next().unwrap_or(to));
        }
        if let Some([text, other]) = of["anyOf"].as_array().map(Vec::as_slice)
            && let Shape::Text(text) = self.shape(text)
        {
            return Shape::Either(text, self.shape(other).into());
        }
        match of["type"].as_str() {
            Some("boolean") => Shape::Flag,
            // The site's rules have better words for any narrower range.
            Some("integer") => Shape::Number(match of["format"].as_str() {
                Some("uint8") => 0..=u8::MAX.into(),
                Some("uint16") => 0..=u16::MAX.into(),
                Some("uint32") => 0..=u32::MAX.into(),
                Some("uint64" | "uint") => 0..=i64::MAX,
                _ => i64::MIN..=i64::MAX,
            }),
            Some("string") => Shape::Text(match Hints::of(of).words {
                Some((what, words)) => Text::Words(what, words),
                None => schema::parser(of).map_or(Text::Free, Text::Parsed),
            }),
            Some("array") => Shape::List(self.shape(&of["items"]).into()),
            Some("object") => {
                let patterns = of["patternProperties"].as_object();
                let (names, values) = match patterns.and_then(|it| it.iter().next()) {
                    Some((pattern, values)) => {
                        (schema::parser(&json!({ "pattern": pattern })), values)
                    }
                    None => (None, &of["additionalProperties"]),
                };
                let names = names.map_or(Text::Free, Text::Parsed);
                Shape::Map(names, self.shape(values).into())
            }
            _ => Shape::Any,
        }
    }

    fn named(&mut self, name: &str) -> Shape {
        let of = self.types[name].clone();
        if name == "ImageChoice" {
            let image = Text::Parsed(schema::respell::<Name>);
            let arch = Text::Parsed(schema::respell::<Arch>);
            let each = Shape::Map(arch, Shape::Text(image.clone()).into());
            return Shape::Either(image, each.into());
        }
        if name == "DiskCount" {
            let number = Shape::Number(0..=u16::MAX.into());
            return Shape::Either(Text::Parsed(crate::DiskCount::respell), number.into());
        }
        if name == "Encrypt" {
            let secret = self.named("SecretRef");
            return Shape::Either(Text::Parsed(crate::Encrypt::respell), secret.into());
        }
        let Some(fields) = of["properties"].as_object() else {
            return self.shape(&of);
        };
        let required = |field| (of["required"].as_array()).is_some_and(|it| it.contains(&field));
        let keys = fields
            .iter()
            .flat_map(|(field, schema)| self.keys(field, schema, required(json!(field))));
        let table = Arc::new(Table {
            keys: keys.collect(),
            hints: Hints::of(&of),
        });
        self.tables.insert(name.to_owned(), table.clone());
        match name {
            "SecretRef" => Shape::Secret(table),
            _ => Shape::Table(table),
        }
    }

    /// The keys by which a file gives one field.
    fn keys(&mut self, field: &str, of: &Value, required: bool) -> Vec<Key> {
        let (mut hints, mut bare) = (Hints::of(of), of.clone());
        schema::each(&mut bare, never_null);
        let shape = match hints.tags {
            true => Shape::List(Shape::Text(Text::Parsed(tag)).into()),
            false if hints.hidden => return Vec::new(),
            false => self.shape(&bare),
        };
        if let (Shape::Table(inner), true) = (&shape, hints.flatten) {
            let mut keys = inner.keys.clone();
            (keys.iter_mut()).for_each(|key| key.fields.insert(0, field.to_owned()));
            return keys;
        }
        let by_serde = of.get("default").filter(|it| !it.is_null());
        hints.default = hints.default.or(by_serde.cloned());
        if required && hints.default.is_none() && hints.derived.is_none() {
            hints.required.get_or_insert("…".to_owned());
        }
        let names = match &hints.kinds[..] {
            [] => vec![hints.key.clone().unwrap_or(field.to_owned())],
            kinds => kinds.to_vec(),
        };
        let key = |name| Key {
            name,
            fields: vec![field.to_owned()],
            shape: shape.clone(),
            hints: hints.clone(),
            nullable: of["type"].is_array() || of["anyOf"].is_array(),
        };
        names.into_iter().map(key).collect()
    }
}

fn tag(text: &str) -> Result<String, Problem> {
    check::tag(text).map(|()| text.to_owned())
}
