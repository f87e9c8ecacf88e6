//! Finds the line of the site file that a problem's path leads to.

use super::source::Source;
use rackd_model::{Arch, Problem, Problems};
use std::collections::HashMap;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

#[derive(Debug)]
pub struct Locator(Source);

impl Locator {
    pub(super) fn new(source: Source) -> Self {
        Self(source)
    }

    /// Gives each of the region's problems its line, if the file has one for it.
    pub fn locate(&self, problems: &[Problem]) -> Problems {
        let (root, _) = DeTable::parse_recoverable(self.0.text());
        let mut all = locate(&self.0, root.get_ref(), problems);
        all.sort_by_key(|problem| problem.place().line);
        Problems(all)
    }
}

pub(super) fn locate(source: &Source, root: &DeTable, problems: &[Problem]) -> Vec<Problem> {
    if problems.is_empty() {
        return Vec::new();
    }
    // A path has its names in lower case, and the file may not.
    let mut tables = HashMap::new();
    for (kind, section) in root {
        for (name, table) in section.get_ref().as_table().into_iter().flatten() {
            let folded = (&**kind.get_ref(), name.get_ref().to_ascii_lowercase());
            // Of two that differ only in case, the first in the file was read.
            let found = (name.span().start, table);
            let first = tables.entry(folded).or_insert(found);
            *first = std::cmp::min_by_key(*first, found, |(offset, _)| *offset);
        }
    }
    let offset = |path: &[String]| match path {
        [kind, name, keys @ ..] if !kind.ends_with("_keys") => {
            let (header, table) = tables.get(&(kind.as_str(), name.clone()))?;
            Some(descend(table, keys).unwrap_or(*header))
        }
        [key, keys @ ..] => {
            let value = root.get(key.as_str())?;
            Some(descend(value, keys).unwrap_or(value.span().start))
        }
        [] => None,
    };
    let place = |problem: &Problem| match offset(&problem.path) {
        Some(offset) => source.at(offset, problem.clone()),
        None => problem.clone().in_file(source.name()),
    };
    problems.iter().map(place).collect()
}

/// The offset of the deepest value below `value` that `keys` reach.
fn descend(value: &Spanned<DeValue>, keys: &[String]) -> Option<usize> {
    let (key, rest) = keys.split_first()?;
    let inner = match value.get_ref() {
        DeValue::Array(items) => items.get(key.parse::<usize>().ok()?)?,
        DeValue::Table(table) => table.get(key.as_str()).or_else(|| {
            // An architecture has several spellings.
            let arch: Arch = key.parse().ok()?;
            let mut entries = table.iter();
            let entry = entries.find(|(key, _)| key.get_ref().parse() == Ok(arch));
            entry.map(|(_, value)| value)
        })?,
        _ => return None,
    };
    Some(descend(inner, rest).unwrap_or(inner.span().start))
}
