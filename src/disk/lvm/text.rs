//! LVM's text format: `name { key = value  key = [value, …]  name { … } }`.

use super::Error;
use std::collections::BTreeMap;

/// LVM's own sections go five deep.
const DEPTH: usize = 16;
const SYNTAX: Error = Error::Damaged("its syntax");

#[derive(Default)]
pub(crate) struct Section {
    pub sections: BTreeMap<String, Section>,
    /// A single value is a list of one.
    values: BTreeMap<String, Vec<String>>,
}

impl Section {
    pub(super) fn section(&self, name: &str) -> Result<&Self, Error> {
        let section = self.sections.get(name);
        section.ok_or(Error::Damaged("its segments and physical volumes"))
    }

    pub(super) fn list(&self, key: &'static str) -> Result<&[String], Error> {
        Ok(self.values.get(key).ok_or(Error::Damaged(key))?)
    }

    pub(super) fn text(&self, key: &'static str) -> Result<&str, Error> {
        match self.list(key)? {
            [value] => Ok(value),
            _ => Err(Error::Damaged(key)),
        }
    }

    pub(super) fn number(&self, key: &'static str) -> Result<u64, Error> {
        self.text(key)?.parse().map_err(|_| Error::Damaged(key))
    }
}

pub(super) fn parse(text: &[u8]) -> Result<Section, Error> {
    Rest(text).section(0)
}

/// What is still to be read.
struct Rest<'a>(&'a [u8]);

impl<'a> Rest<'a> {
    fn section(&mut self, depth: usize) -> Result<Section, Error> {
        let mut section = Section::default();
        loop {
            self.skip_blanks();
            let ended = match depth {
                0 => self.0.is_empty(),
                _ => self.eat(b'}'),
            };
            if ended {
                return Ok(section);
            }
            let name = self.word()?;
            if depth < DEPTH && self.eat(b'{') {
                section.sections.insert(name, self.section(depth + 1)?);
            } else if self.eat(b'=') {
                section.values.insert(name, self.values()?);
            } else {
                return Err(SYNTAX);
            }
        }
    }

    fn values(&mut self) -> Result<Vec<String>, Error> {
        if !self.eat(b'[') {
            return Ok(vec![self.value()?]);
        }
        let mut values = Vec::new();
        while !self.eat(b']') {
            values.push(self.value()?);
            self.eat(b',');
        }
        Ok(values)
    }

    /// Escapes stay as they are, since no value that is used has any.
    fn value(&mut self) -> Result<String, Error> {
        if !self.eat(b'"') {
            return self.word();
        }
        let mut escaped = false;
        let value = self.take(|byte| {
            let inside = escaped || byte != b'"';
            escaped = !escaped && byte == b'\\';
            inside
        });
        self.0 = self.0.get(1..).ok_or(SYNTAX)?;
        Ok(String::from_utf8_lossy(value).into_owned())
    }

    /// A number, or a name in the characters that LVM allows.
    fn word(&mut self) -> Result<String, Error> {
        match self.take(|byte| byte.is_ascii_alphanumeric() || b"+_.-".contains(&byte)) {
            [] => Err(SYNTAX),
            word => Ok(String::from_utf8_lossy(word).into_owned()),
        }
    }

    fn eat(&mut self, mark: u8) -> bool {
        self.skip_blanks();
        let rest = self.0.strip_prefix(&[mark]);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn skip_blanks(&mut self) {
        let mut comment = false;
        self.take(|byte| {
            comment = byte == b'#' || (comment && byte != b'\n');
            comment || byte == 0 || byte.is_ascii_whitespace()
        });
    }

    fn take(&mut self, mut wanted: impl FnMut(u8) -> bool) -> &'a [u8] {
        let length = self.0.iter().take_while(|byte| wanted(**byte)).count();
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }
}
