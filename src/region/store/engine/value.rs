//! What goes into a statement and comes out of a row, on either engine.

use super::Error;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, derive_more::From)]
#[serde(untagged)]
pub(crate) enum Value {
    Null,
    #[from(i64, u32)]
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

/// A row's columns, which are taken from left to right.
pub(crate) struct Row(pub std::vec::IntoIter<Value>);

impl Row {
    pub(crate) fn optional_text(&mut self) -> Result<Option<String>, Error> {
        match self.0.next() {
            Some(Value::Text(text)) => Ok(Some(text)),
            Some(Value::Null) => Ok(None),
            _ => Err(Error::WrongColumn("text")),
        }
    }

    pub(crate) fn text(&mut self) -> Result<String, Error> {
        self.optional_text()?.ok_or(Error::WrongColumn("text"))
    }

    pub(crate) fn number(&mut self) -> Result<u64, Error> {
        match self.0.next() {
            Some(Value::Integer(number @ 0..)) => Ok(number.unsigned_abs()),
            _ => Err(Error::WrongColumn("a number")),
        }
    }
}

/// PostgreSQL's text cannot hold NUL. JSON escapes it and no key has one, so it
/// occurs only in what is searched for, and then matches nothing either way.
impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(match text.contains('\0') {
            true => text.replace('\0', "\u{1}"),
            false => text,
        })
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&String> for Value {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// The values of `$1`, `$2` and so on: a tuple, an array or a vector.
pub(crate) trait Params {
    fn values(self) -> Vec<Value>;
}

impl Params for Vec<Value> {
    fn values(self) -> Vec<Value> {
        self
    }
}

/// Not generic, so that `[]` needs no type.
impl Params for [Value; 0] {
    fn values(self) -> Vec<Value> {
        Vec::new()
    }
}

macro_rules! params {
    ($($length:literal: $($name:ident $index:tt)+;)+) => {$(
        impl<T: Into<Value>> Params for [T; $length] {
            fn values(self) -> Vec<Value> {
                self.map(Into::into).into()
            }
        }

        impl<$($name: Into<Value>),+> Params for ($($name,)+) {
            fn values(self) -> Vec<Value> {
                vec![$(self.$index.into()),+]
            }
        }
    )+};
}

params! {
    1: A 0;
    2: A 0 B 1;
    3: A 0 B 1 C 2;
    4: A 0 B 1 C 2 D 3;
    5: A 0 B 1 C 2 D 3 E 4;
    6: A 0 B 1 C 2 D 3 E 4 F 5;
    7: A 0 B 1 C 2 D 3 E 4 F 5 G 6;
    8: A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7;
}
