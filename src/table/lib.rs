//! Reads node tables as people keep them, for `enlist import`. What is
//! ambiguous is refused with its line and cause, and never guessed.
//!
//! `text` decodes the bytes, `split` and `aligned` cut lines into cells,
//! `heading` and `layout` tell what each column is, and `rows`, `cell` and `bmc` read
//! the nodes. `foreign` reads other systems' files.

mod aligned;
mod bmc;
#[cfg(test)]
mod bmc_tests;
mod cell;
mod existing;
mod foreign;
mod heading;
mod layout;
mod rows;
mod split;
#[cfg(test)]
mod tests;
mod text;

pub use foreign::netbox;
pub use text::to_text;

use rackd_model::{Label, NodeSpec, Problem, Secret, Site};
use std::path::PathBuf;

/// The header, and what a column holds, are looked for in this many rows.
const SAMPLE_ROWS: usize = 1000;
/// Characters of a cell or a heading that a message quotes.
const QUOTED_CHARS: usize = 80;
/// In one file. Indented JSON of the largest size has about half as many.
const LINES: usize = 4_000_000;
/// In one line of a table, which is cut once for each separator that it may have.
const LINE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub rows: Vec<Row>,
    /// The headings of the columns that were not read.
    pub unused_columns: Vec<String>,
    /// What the operator should know of how the table was read, such as the
    /// lines that were skipped.
    pub notes: Vec<String>,
    /// What another system's files say that rackd has no place for.
    pub left_out: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Where it starts in the file, from 1.
    pub line: usize,
    pub name: Option<Label>,
    pub spec: NodeSpec,
    /// Which of another system's files has it. A table's rows have none.
    pub file: Option<u32>,
    /// It is in service.
    pub adopt: bool,
    /// The addresses that it has beside its `ip`.
    pub further_ips: std::collections::BTreeSet<std::net::Ipv4Addr>,
    /// The value of the secret that its `power` names.
    pub power_secret: Option<Secret>,
    /// The table does not say which driver its BMC needs.
    driver_is_guessed: bool,
}

impl Row {
    fn new(line: usize, name: Option<Label>, spec: NodeSpec) -> Self {
        Self {
            line,
            name,
            spec,
            file: None,
            adopt: false,
            further_ips: Default::default(),
            power_secret: None,
            driver_is_guessed: false,
        }
    }
}

/// Reads a whole table, or tells everything that is wrong with it.
pub fn read(bytes: &[u8]) -> Result<Table, Vec<Problem>> {
    read_files(&[bytes], &mut Vec::new(), &Site::default())
}

/// Reads one table, or any number of other systems' files. `paths` says where each
/// lies, and gains those that they include. `site` tells subnets, and roles' power.
pub fn read_files(
    files: &[impl AsRef<[u8]>],
    paths: &mut Vec<PathBuf>,
    site: &Site,
) -> Result<Table, Vec<Problem>> {
    let mut texts = Vec::new();
    for (index, bytes) in (0..).zip(files) {
        let file = (files.len() > 1).then_some(index);
        let text = text::decode(bytes.as_ref()).map_err(|error| vec![error.in_input(file)])?;
        if text.lines().nth(LINES).is_some() {
            let message = format!("the file has more than the limit of {LINES} lines");
            let error = mistake(None, message, "import it in parts");
            return Err(vec![error.in_input(file)]);
        }
        texts.push(text.into());
    }
    let mut files = foreign::Files::new(paths, texts);
    if let Some(read) = foreign::read(&mut files, site) {
        return read;
    }
    let text = files.text(0);
    if let Some(at) = text.lines().position(|line| line.len() > LINE_BYTES) {
        let message = format!("it is longer than the limit of {} MiB", LINE_BYTES >> 20);
        return Err(vec![mistake(
            Some(at + 1),
            message,
            "give each node a line of its own",
        )]);
    }
    let mut records = split::records(&text);
    let sample: Vec<_> = records.by_ref().take(SAMPLE_ROWS).collect();
    let layout = layout::Layout::find(&sample)?;
    rows::read(&layout, site, sample.into_iter().chain(records))
}

/// A mistake in one row, or in the file as a whole.
fn mistake(line: Option<usize>, message: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem::new(&[], message, fix).in_row(line)
}
