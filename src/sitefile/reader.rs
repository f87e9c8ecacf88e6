//! Turns parsed TOML into the JSON of the model's types, by their [`Shape`]s. A
//! mistake is noted and reading goes on, so that one run finds them all.

use super::{nearest::nearest, notes::Notes};
use rackd_model::{
    Declaration, Name, Problem,
    keys::{Hints, Key, Shape, Table, Text},
};
use serde_json::{Map, Value, json};
use std::collections::HashMap;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

pub(super) type Toml<'a> = &'a Spanned<DeValue<'a>>;
/// Each `[kind.NAME]` that was read, by its kind and its name's usual spelling.
pub(super) type Sections<'a> = HashMap<(&'a str, String), Toml<'a>>;

pub(super) fn read<'a>(root: &'a DeTable<'a>, notes: &mut Notes) -> (Value, Sections<'a>) {
    let mut reader = Reader {
        notes,
        path: Vec::new(),
        sections: Sections::new(),
    };
    let read = reader.table(Table::of::<Declaration>(), root, 0);
    (read.unwrap_or_default(), reader.sections)
}

struct Reader<'a, 'n, 's> {
    notes: &'n mut Notes<'s>,
    /// The keys that lead to the value being read.
    path: Vec<&'a str>,
    sections: Sections<'a>,
}

impl<'a> Reader<'a, '_, '_> {
    fn value(&mut self, shape: &'a Shape, hints: &Hints, value: Toml<'a>) -> Option<Value> {
        let (offset, key) = (value.span().start, self.path.last().copied()?);
        let fix = |usual: &str| hints.fix.clone().unwrap_or(usual.to_owned());
        match (shape, value.get_ref()) {
            (Shape::Either(_, table), DeValue::Table(_)) => self.value(table, hints, value),
            (Shape::Either(_, list), DeValue::Array(_)) if matches!(**list, Shape::List(_)) => {
                self.value(list, hints, value)
            }
            (Shape::Either(_, other), DeValue::Integer(_))
                if matches!(**other, Shape::Number(_)) =>
            {
                self.value(other, hints, value)
            }
            (Shape::Text(text) | Shape::Either(text, _), _) => self.text(text, value),
            (Shape::Flag | Shape::Any, DeValue::Boolean(flag)) => Some(json!(flag)),
            (Shape::Flag, _) => {
                let fix = "write true or false, without quotes";
                self.wrong_type(value, "true or false", fix)
            }
            (Shape::Number(range), found) => {
                let fix = fix("write a number without quotes, like 4");
                let Some(integer) = found.as_integer() else {
                    return self.wrong_type(value, "a whole number", &fix);
                };
                match i64::from_str_radix(integer.as_str(), integer.radix()) {
                    Ok(number) if range.contains(&number) => Some(json!(number)),
                    _ => self.fault(offset, &format!("{integer} is out of range"), &fix),
                }
            }
            (Shape::List(item), DeValue::Array(items)) => match hints.most {
                None => Some(self.items(item, hints, items)),
                Some(most) if !(1..=most).contains(&items.len()) => {
                    let message = format!("the list has {} items", items.len());
                    self.fault(offset, &message, &format!("list 1 to {most}"))
                }
                Some(_) => Some(self.items(item, hints, items)).filter(|it| *it != json!([])),
            },
            (Shape::List(item), _) if hints.or_one => {
                Some(self.items(item, hints, std::slice::from_ref(value)))
            }
            (Shape::List(_), _) => {
                let fix = format!("put it in square brackets: {key} = [ … ]");
                self.wrong_type(value, "a list", &fix)
            }
            (Shape::Map(names, each), DeValue::Table(map)) => {
                Some(self.map(names, each, hints, map))
            }
            (Shape::Map(..), _) => self.not_a_table(value, hints.fix.as_ref()),
            (Shape::Table(table), _) => {
                (self.table_or_text(table, hints, value)).or(table.hints.stand_in.clone())
            }
            (Shape::Secret(table), DeValue::Table(keys)) => {
                // What is not a name may be the value, put here by mistake.
                let odd = |it: &str| it.parse::<Name>().is_err();
                match keys.get("secret") {
                    Some(name) if name.get_ref().as_str().is_some_and(odd) => {
                        let fix = "write the NAME of `rackctl secret set NAME`";
                        let message = "this is not the name of a secret";
                        self.under("secret", |it| it.fault(name.span().start, message, fix))
                    }
                    _ => self.table(table, keys, offset),
                }
            }
            (Shape::Secret(_), _) => {
                let message = format!("a {key} may not be written in the site file");
                let fix = format!(
                    "write {key} = {{ secret = \"NAME\" }}, and give the value to `rackctl secret set NAME`"
                );
                self.fault(offset, &message, &fix)
            }
            (Shape::Any, DeValue::String(text)) => Some(json!(text)),
            (Shape::Any, DeValue::Array(items)) => Some(self.items(shape, hints, items)),
            (Shape::Any, DeValue::Table(map)) => Some(self.map(&Text::Free, shape, hints, map)),
            // The version 1.30 would turn into 1.3.
            (Shape::Any, found) => {
                let whole = found.as_integer();
                let whole = whole.and_then(|it| i64::from_str_radix(it.as_str(), it.radix()).ok());
                let message = "this value would not reach a template as it is written";
                (whole.map(Value::from))
                    .or_else(|| self.fault(offset, message, "put it in double quotes"))
            }
        }
    }

    fn text(&mut self, text: &Text, value: Toml<'a>) -> Option<Value> {
        let fix = match (value.get_ref(), &self.path[..]) {
            (DeValue::String(written), _) => {
                return match text.read(written) {
                    Ok(read) => Some(read.into()),
                    Err(it) => self.fault(value.span().start, &it.message, &it.fix),
                };
            }
            (_, ["dns", "records", _]) => {
                "put the record in double quotes, and a name that has a dot too".to_owned()
            }
            (DeValue::Array(_), _) => "write one value, without brackets".to_owned(),
            _ => match text.read("") {
                Err(problem) => format!("in double quotes, {}", problem.fix),
                Ok(_) => "put it in double quotes".to_owned(),
            },
        };
        self.wrong_type(value, "text", &fix)
    }

    fn items(&mut self, item: &'a Shape, hints: &Hints, all: &'a [Spanned<DeValue>]) -> Value {
        let read = all.iter().filter_map(|it| self.value(item, hints, it));
        read.collect()
    }

    fn map(&mut self, names: &Text, each: &'a Shape, hints: &Hints, map: &'a DeTable) -> Value {
        let mut all = Map::new();
        for (key, value) in map {
            let written = &**key.get_ref();
            let item = self.under(written, |it| it.value(each, hints, value));
            let name = names.read(written).and_then(|name| match &self.path[..] {
                _ if !all.contains_key(&name) => Ok(name),
                [kind] => {
                    let message = format!("another {kind} has this name, in other letter case");
                    let fix = "rename one: names are folded to lower case";
                    Err(Problem::new(&[], message, fix))
                }
                _ => {
                    let message = format!("{name} is here twice, in other letter case or spelling");
                    Err(Problem::new(&[], message, "merge the two, or remove one"))
                }
            });
            self.notes.lost_subnet |= self.path == ["subnet"] && (name.is_err() || item.is_none());
            match (name, item) {
                (Ok(name), Some(item)) => {
                    if let [kind] = self.path[..] {
                        self.sections.insert((kind, name.clone()), value);
                    }
                    all.insert(name, item);
                }
                (Ok(_), None) => {}
                (Err(Problem { message, fix, .. }), _) => {
                    let path = [&self.path[..], &[written]].concat();
                    let problem = Problem::new(&path, message, fix);
                    self.notes.report(key.span().start, problem);
                    // The first `[kind.NAME]` of two is still checked.
                    if self.path.len() > 1 {
                        self.notes.give_up(&path);
                    }
                }
            }
        }
        all.into()
    }

    fn table_or_text(&mut self, shape: &'a Table, hints: &Hints, value: Toml<'a>) -> Option<Value> {
        let short = shape.hints.short.as_ref().and_then(|key| shape.key(key));
        match (value.get_ref(), short) {
            _ if shape.hints.path_only => {
                let mut file = json!({ "path": self.text(&Text::Free, value)? });
                for key in &shape.keys {
                    put(&mut file, key, key.hints.default.clone());
                }
                Some(file)
            }
            (DeValue::String(_), Some(key)) => {
                Some(json!({ &key.fields[0]: self.value(&key.shape, &key.hints, value)? }))
            }
            (DeValue::Table(keys), _) => self.table(shape, keys, value.span().start),
            _ => self.not_a_table(value, shape.hints.fix.as_ref().or(hints.fix.as_ref())),
        }
    }

    fn table(&mut self, shape: &'a Table, table: &'a DeTable, offset: usize) -> Option<Value> {
        let (mut fields, mut whole) = (json!({}), true);
        let excused = self.unknown_keys(shape, table);
        for key in &shape.keys {
            let (name, hints) = (key.name.as_str(), &key.hints);
            let read = match (table.get(name), &hints.required) {
                (Some(value), _) => self.under(name, |it| it.key(key, value, &fields)),
                (None, Some(like)) if !excused.contains(&name) => {
                    let (message, fix) =
                        (format!("{name} is missing"), format!("add {name} = {like}"));
                    self.under(name, |it| it.fault(offset, &message, &fix))
                }
                (None, _) => None,
            };
            let read = read.or_else(|| unread(key));
            whole &= read.is_some() || hints.required.is_none();
            put(&mut fields, key, read);
        }
        whole.then_some(fields)
    }

    fn key(&mut self, key: &'a Key, value: Toml<'a>, so_far: &Value) -> Option<Value> {
        let mut read = self.value(&key.shape, &key.hints, value)?;
        if !key.hints.kinds.is_empty() {
            if let Some(first) = so_far[&key.fields[0]]["kind"].as_str() {
                let message = format!("the {} has both {first} and {}", self.path[0], key.name);
                let fix = "keep the one that its system reads";
                return self.fault(value.span().start, &message, fix);
            }
            read["kind"] = json!(key.name);
        }
        Some(read)
    }

    /// Reports them, and gives the keys whose absence they explain.
    fn unknown_keys(&mut self, shape: &'a Table, table: &'a DeTable) -> Vec<&'a str> {
        let mut excused = Vec::new();
        for (key, value) in table
            .iter()
            .filter(|(it, _)| shape.key(it.get_ref()).is_none())
        {
            let name = &**key.get_ref();
            let known: Vec<_> = shape.keys.iter().map(|key| key.name.as_str()).collect();
            let top = Table::of::<Declaration>().key(name).map(|key| &key.shape);
            let fix = match (nearest(name, &known), &self.path[..]) {
                (Some(meant), _) => {
                    excused.extend((!table.contains_key(meant)).then_some(meant));
                    format!("did you mean {meant}?")
                }
                _ if matches!(top, Some(Shape::Text(_) | Shape::List(_))) => {
                    "move it to the top of the file, above the first [table]".to_owned()
                }
                (None, [kind, table])
                    if *kind != "node"
                        && !self.notes.is_inline(value)
                        && homes(name).is_empty()
                        && has_keys_of(shape, value) =>
                {
                    let required = shape.keys.iter().filter(|key| key.hints.required.is_some());
                    excused.extend(required.map(|key| key.name.as_str()));
                    format!("a name with a dot needs quotes: [{kind}.\"{table}.{name}\"]")
                }
                (None, path) => {
                    let (homes, known) = (homes(name).join(" or "), known.join(", "));
                    match path.len() > 2 || homes.is_empty() {
                        true => format!("use one of: {known}"),
                        false => format!("{name} belongs under {homes}; here, use one of: {known}"),
                    }
                }
            };
            let message = format!("unknown key {name:?}");
            self.under(name, |it| it.fault(key.span().start, &message, &fix));
        }
        for key in &excused {
            self.notes.give_up(&[&self.path[..], &[key]].concat());
        }
        excused
    }

    fn under<T>(&mut self, key: &'a str, read: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(key);
        let result = read(self);
        self.path.pop();
        result
    }

    fn not_a_table(&mut self, value: Toml<'a>, fix: Option<&String>) -> Option<Value> {
        let fix = fix.cloned().unwrap_or_else(|| match &self.path[..] {
            [kind] | [kind, _] => format!("start each {kind} with a line like [{kind}.NAME]"),
            _ => "put its keys in braces: { key = value }".to_owned(),
        });
        self.wrong_type(value, "a table", &fix)
    }

    fn wrong_type(&mut self, value: Toml<'a>, wanted: &str, fix: &str) -> Option<Value> {
        let found = match value.get_ref() {
            DeValue::String(_) => "text",
            DeValue::Integer(_) | DeValue::Float(_) => "a number",
            DeValue::Boolean(_) => "true or false",
            DeValue::Datetime(_) => "a date",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        let message = format!("expected {wanted}, found {found}");
        self.fault(value.span().start, &message, fix)
    }

    fn fault(&mut self, offset: usize, message: &str, fix: &str) -> Option<Value> {
        self.notes.give_up(&self.path);
        (self.notes).report(offset, Problem::new(&self.path, message, fix));
        None
    }
}

/// The headers of the tables that take this key.
fn homes(key: &str) -> Vec<String> {
    let home = |kind: &Key| match &kind.shape {
        Shape::Map(_, each) => matches!(&**each, Shape::Table(table) if table.key(key).is_some())
            .then(|| format!("[{}.NAME]", kind.name)),
        _ => None,
    };
    Table::of::<Declaration>()
        .keys
        .iter()
        .filter_map(home)
        .collect()
}

/// Whether `value` is what TOML makes of a `shape` whose name has dots and no quotes.
fn has_keys_of(shape: &Table, value: Toml) -> bool {
    value.get_ref().as_table().is_some_and(|table| {
        let mut entries = table.iter();
        table.is_empty()
            || entries.any(|(key, it)| shape.key(key.get_ref()).is_some() || has_keys_of(shape, it))
    })
}

/// What a key has that the file leaves out, or has got wrong.
fn unread(Key { hints, shape, .. }: &Key) -> Option<Value> {
    let given = [&hints.default, &hints.derived, &hints.stand_in];
    given.into_iter().find_map(Clone::clone).or_else(|| {
        hints.required.as_ref().and_then(|_| match shape {
            Shape::Text(Text::Free) => Some(json!("")),
            Shape::List(_) => Some(json!([])),
            Shape::Map(..) => Some(json!({})),
            _ => None,
        })
    })
}

fn put(fields: &mut Value, key: &Key, value: Option<Value>) {
    if let Some(value) = value {
        *key.fields.iter().fold(fields, |at, field| &mut at[field]) = value;
    }
}
