//! Finds what separates a table's cells, and cuts its lines there.
//!
//! CSV libraries take a quote after a space as text, and let a quote that is
//! never closed swallow the rows below it. Hand-written tables have both.

use super::{SAMPLE_ROWS, aligned, cell, heading};

const SEPARATORS: [char; 5] = ['\t', ',', ';', '|', '│'];
/// As many as a spreadsheet has.
pub(super) const COLUMNS: usize = 16_384;
/// How far a quoted cell may run: a spreadsheet's cell holds 32,767 characters.
const CELL_BYTES: usize = 128 << 10;

/// A row that is not blank.
#[derive(Clone, Debug, Default)]
pub(super) struct Record {
    pub line: usize,
    pub cells: Vec<String>,
    /// The columns that lost a spreadsheet's guard or Markdown's marks.
    pub unwrapped: Vec<usize>,
    /// Why its cells cannot be trusted, and the fix.
    pub damage: Option<(&'static str, &'static str)>,
}

impl Record {
    pub(crate) fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub(crate) fn filled(&self) -> impl Iterator<Item = &str> {
        let cells = self.cells.iter().map(String::as_str);
        cells.filter(|cell| !cell.is_empty())
    }

    pub(crate) fn has_mac(&self) -> bool {
        self.filled().any(cell::is_mac)
    }

    /// Blank, a rule drawn between rows, or a Markdown fence.
    pub(crate) fn is_blank(&self) -> bool {
        let drawn = |c: char| "-=+_:|~* ".contains(c) || ('\u{2500}'..='\u{257f}').contains(&c);
        self.damage.is_none()
            && self
                .filled()
                .all(|cell| cell.starts_with("```") || cell.chars().all(drawn))
    }

    /// `#1` is a row's number and `#N/A` a spreadsheet's error.
    pub(crate) fn is_comment(&self) -> bool {
        let first = self.cell(0);
        let numbered = |rest: &str| rest.parse::<u32>().is_ok();
        let is_value = |rest: &str| numbered(rest) || cell::is_formula_error(first);
        first.starts_with("//") || first.strip_prefix('#').is_some_and(|rest| !is_value(rest))
    }
}

pub(super) fn records(text: &str) -> Box<dyn Iterator<Item = Record> + '_> {
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    if let Some(separator) = declared_separator(first) {
        return Box::new(Delimited::new(rest, 2, separator));
    }
    let sample = |separator| -> Vec<_> {
        let records = Delimited::new(text, 1, separator);
        records.take(SAMPLE_ROWS).collect()
    };
    // Of equals the last wins, so the list is reversed.
    let scored = SEPARATORS.iter().rev().map(|c| (score(&sample(*c)), *c));
    let best = scored.max_by_key(|(score, _)| *score);
    let ((headings, macs), separator) = best.unwrap_or(((0, 0), ','));
    if headings < 2 && macs == 0 {
        let spaced: Vec<_> = aligned::records(text).take(SAMPLE_ROWS).collect();
        if score(&spaced) > (headings, 0) {
            return Box::new(aligned::records(text));
        }
    }
    let records = Delimited::new(text, 1, separator);
    if separator == '\t' && is_padded_with_tabs(&sample('\t')) {
        return Box::new(aligned::records(text));
    }
    Box::new(records)
}

/// Excel's `sep=;` line.
fn declared_separator(line: &str) -> Option<char> {
    let line = line.trim_start_matches('"');
    line.get(..4)
        .filter(|start| start.eq_ignore_ascii_case("sep="))?;
    line[4..].chars().next()
}

/// The most headings in one row, and the rows that have a MAC.
fn score(sample: &[Record]) -> (usize, usize) {
    let above = sample.iter().take_while(|record| !record.has_mac());
    let headings = above.map(|record| heading::count(&record.cells)).max();
    let macs = sample.iter().filter(|record| record.has_mac()).count();
    // One heading alone may be a whole line that was not cut.
    (headings.filter(|count| *count > 1).unwrap_or(0), macs)
}

/// Whether tabs line the columns up in an editor, so that two in a row are no
/// empty cell: the rows differ in their tabs, and agree in their values.
fn is_padded_with_tabs(sample: &[Record]) -> bool {
    let rows: Vec<_> = sample
        .iter()
        .filter(|record| record.has_mac() || heading::count(&record.cells) > 1)
        .collect();
    let places = |record: &Record| {
        let cells = record.cells.iter().enumerate();
        let filled = cells.filter(|(_, cell)| !cell.is_empty());
        filled.map(|(column, _)| column).collect::<Vec<_>>()
    };
    let mut pairs = rows
        .windows(2)
        .map(|pair| (places(pair[0]), places(pair[1])));
    let ragged = rows
        .windows(2)
        .any(|pair| pair[0].cells.len() != pair[1].cells.len());
    ragged && pairs.clone().all(|(a, b)| a.len() == b.len()) && pairs.any(|(a, b)| a != b)
}

struct Delimited<'a> {
    rest: &'a str,
    line: usize,
    separator: char,
}

impl<'a> Delimited<'a> {
    fn new(rest: &'a str, line: usize, separator: char) -> Self {
        Self {
            rest,
            line,
            separator,
        }
    }

    fn record(&mut self) -> Record {
        let mut record = Record {
            line: self.line,
            ..Record::default()
        };
        loop {
            let text = self.cell(&mut record);
            if record.cells.len() < COLUMNS {
                let tidy = cell::tidy(&text);
                record
                    .unwrapped
                    .extend((tidy != text.trim()).then_some(record.cells.len()));
                record.cells.push(tidy);
            } else {
                record.damage = Some(TOO_WIDE);
            }
            let mut after = self.rest.chars();
            let end = after.next();
            self.rest = after.as_str();
            if end != Some(self.separator) {
                self.line += 1;
                return record;
            }
        }
    }

    /// Takes one cell, and stops at the separator or line feed after it.
    fn cell(&mut self, record: &mut Record) -> String {
        let ends = [self.separator, '\n'];
        let padding = |c: char| (c == ' ' || c == '\t') && c != ends[0];
        let start = self.rest.trim_start_matches(padding);
        let quote = start.chars().next().filter(|c| matches!(c, '"' | '\''));
        if let Some((quote, (text, after))) = quote.and_then(|c| Some((c, quoted(start, c)?))) {
            let after = after.trim_start_matches(padding);
            let closed = after.is_empty() || after.starts_with(ends);
            let mut below = text.split('\n').skip(1);
            let is_row =
                |line: &str| line.contains(ends[0]) && line.split(ends[0]).any(cell::is_mac);
            // An apostrophe opens a cell far more often than a quotation.
            let spans = if quote == '"' {
                below.any(is_row)
            } else {
                below.next().is_some()
            };
            if closed && !spans {
                self.line += text.matches('\n').count();
                self.rest = after;
                return text;
            }
        }
        let (text, after) = self
            .rest
            .split_at(self.rest.find(ends).unwrap_or(self.rest.len()));
        self.rest = after;
        if quote == Some('"') && text.matches('"').count() == 1 {
            record.damage = Some((
                "a quote is opened and not closed",
                "close it, and double each quote inside a quoted cell",
            ));
        }
        text.to_owned()
    }
}

pub(super) const TOO_WIDE: (&str, &str) = (
    "the row has more than the limit of 16,384 cells",
    "put each node on a line of its own",
);

/// The text between the quote that `text` starts with and the one that closes
/// it, and what follows.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let reach = &text[..text.floor_char_boundary(CELL_BYTES)];
    let (mut inner, mut from) = (String::new(), 1);
    loop {
        let at = from + reach.get(from..)?.find(quote)?;
        inner += &text[from..at];
        if !text[at + 1..].starts_with(quote) {
            return Some((inner, &text[at + 1..]));
        }
        inner.push(quote);
        from = at + 2;
    }
}

impl Iterator for Delimited<'_> {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        while !self.rest.is_empty() {
            let record = self.record();
            if !record.is_blank() {
                return Some(record);
            }
        }
        None
    }
}
