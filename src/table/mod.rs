//! Reads node tables as people keep them, for `enlist import`. What is
//! ambiguous is refused with its line and cause, and never guessed.
//!
//! `text` decodes the bytes, `split` and `aligned` cut lines into cells,
//! `heading` and `layout` tell what each column is, and `rows` and `cell` read
//! the nodes.

mod aligned;
mod cell;
mod heading;
mod layout;
mod rows;
mod split;
#[cfg(test)]
mod tests;
mod text;

use crate::model::{Label, NodeSpec, printable};
use serde::Serialize;
use std::fmt;

/// The header, and what a column holds, are looked for in this many rows.
const SAMPLE_ROWS: usize = 1000;
/// Characters of a cell or a heading that a message quotes.
const QUOTED_CHARS: usize = 80;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub rows: Vec<Row>,
    /// The headings of the columns that were not read.
    pub unused_columns: Vec<String>,
    /// What the operator should know of how the table was read, such as the
    /// lines that were skipped.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Where it starts in the file, from 1.
    pub line: usize,
    pub name: Option<Label>,
    pub spec: NodeSpec,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
pub struct Error {
    /// From 1. A fault of the whole file has none.
    pub line: Option<usize>,
    /// Its heading, or its number where it has none.
    pub column: Option<String>,
    pub value: Option<String>,
    pub message: String,
    pub fix: String,
}

/// Reads a whole table, or tells everything that is wrong with it.
pub fn read(bytes: &[u8]) -> Result<Table, Vec<Error>> {
    let text = text::decode(bytes).map_err(|error| vec![error])?;
    let mut records = split::records(&text);
    let sample: Vec<_> = records.by_ref().take(SAMPLE_ROWS).collect();
    let layout = layout::Layout::find(&sample)?;
    rows::read(&layout, sample.into_iter().chain(records))
}

impl Error {
    fn new(line: Option<usize>, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            line,
            column: None,
            value: None,
            message: message.into(),
            fix: fix.into(),
        }
    }

    fn in_cell(self, column: &str, value: &str) -> Self {
        Self {
            column: Some(column.to_owned()),
            value: Some(printable(value, QUOTED_CHARS)),
            ..self
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.line, &self.column) {
            (Some(line), Some(column)) => write!(f, "row {line}, column {column}: ")?,
            (Some(line), None) => write!(f, "row {line}: ")?,
            (None, _) => {}
        }
        write!(f, "{}; {}", self.message, self.fix)
    }
}
