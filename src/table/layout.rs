//! Which column holds which field: by the header, or with no header by the
//! values, if they leave no doubt.

use super::{
    QUOTED_CHARS, cell,
    heading::{self, Field, Meaning},
    mistake,
    split::Record,
};
use rackd_model::{Problem, printable};
use std::collections::BTreeMap;

const ADD_HEADER: &str = "add a first row that names the columns, like name,mac,ip,role";

pub(super) struct Layout {
    pub header: Option<Record>,
    pub columns: BTreeMap<Field, usize>,
    /// A row with a value past this many cells has one separator too many.
    pub width: usize,
    pub notes: Vec<String>,
}

impl Layout {
    pub(crate) fn find(sample: &[Record]) -> Result<Self, Vec<Problem>> {
        let is_node = |record: &Record| record.has_mac() && !record.is_comment();
        let first = sample.iter().position(is_node);
        let above = &sample[..first.unwrap_or(sample.len())];
        let counted = above.iter().map(|row| (heading::count(&row.cells), row));
        // Of equals, the first: the others are the header repeated.
        let best = counted
            .rev()
            .max_by_key(|(count, row)| (*count, !row.is_comment()));
        let header = match (best, first) {
            (Some((2.., row)), _) => Some(row),
            (_, Some(first)) => {
                let names_mac =
                    |cell: &str| matches!(heading::meaning(cell), Meaning::Field(Field::Mac, _));
                let headed = above.iter().find(|row| row.filled().any(names_mac));
                headed.or(above.last().filter(|row| heads(row, &sample[first])))
            }
            (Some((1, row)), None) => Some(row),
            (_, None) => {
                let (message, fix) = if sample.is_empty() {
                    ("the table is empty", "list one node on each row")
                } else {
                    (
                        "no row has a MAC address, and no header names one",
                        ADD_HEADER,
                    )
                };
                return Err(vec![mistake(None, message, fix)]);
            }
        };
        let nodes: Vec<_> = sample.iter().filter(|row| is_node(row)).collect();
        let mut layout = Self {
            header: header.cloned(),
            columns: BTreeMap::new(),
            width: header
                .or(nodes.first().copied())
                .map_or(0, |row| row.cells.len()),
            notes: Vec::new(),
        };
        let errors = match header {
            Some(header) => layout.by_header(header, &nodes),
            None => layout.by_values(&nodes),
        };
        if errors.is_empty() {
            Ok(layout)
        } else {
            Err(errors)
        }
    }

    /// A column as messages name it.
    pub(crate) fn label(&self, column: usize) -> String {
        match self.heading(column) {
            Some(heading) => format!("\"{heading}\""),
            None => (column + 1).to_string(),
        }
    }

    pub(crate) fn heading(&self, column: usize) -> Option<String> {
        let heading = printable(self.header.as_ref()?.cell(column), QUOTED_CHARS);
        (!heading.is_empty()).then_some(heading)
    }

    fn labels(&self, columns: &[usize]) -> String {
        let labels: Vec<_> = columns.iter().map(|column| self.label(*column)).collect();
        labels.join(" and ")
    }

    fn by_header(&mut self, header: &Record, nodes: &[&Record]) -> Vec<Problem> {
        let mut candidates: BTreeMap<Field, Vec<(Option<u8>, usize)>> = BTreeMap::new();
        for (column, heading) in header.cells.iter().enumerate() {
            let (field, rank) = match heading::meaning(heading) {
                // A "Node" column of 1, 2, 3 counts the rows.
                Meaning::Field(Field::Name, 0) if holds(nodes, column, is_number) => continue,
                // A column headed "BMC" may hold its MAC, or only say that there is one.
                Meaning::Field(Field::BmcAddress, 0) if !holds(nodes, column, is_host) => continue,
                Meaning::Field(field, rank) => (field, Some(rank)),
                Meaning::Address if holds(nodes, column, cell::is_mac) => (Field::Mac, None),
                Meaning::Address if holds(nodes, column, cell::is_ip) => (Field::Ip, None),
                Meaning::Declined(reason) => {
                    let label = self.label(column);
                    self.notes
                        .push(format!("column {label} is not read: {reason}"));
                    continue;
                }
                Meaning::Address | Meaning::Other => continue,
            };
            candidates.entry(field).or_default().push((rank, column));
        }
        let mut errors = Vec::new();
        for (field, ranked) in &candidates {
            let top = ranked.iter().map(|(rank, _)| *rank).max();
            let best = ranked.iter().filter(|(rank, _)| Some(*rank) == top);
            match best.map(|(_, column)| *column).collect::<Vec<_>>()[..] {
                [column] => drop(self.columns.insert(*field, column)),
                ref tied => {
                    let message =
                        format!("columns {} could each be the {field}", self.labels(tied));
                    let fix = match field {
                        Field::Mac => "head the boot NIC's column \"boot mac\"",
                        Field::Ip => "head the boot NIC's column \"boot ip\"",
                        _ => "give the one that is not meant another heading",
                    };
                    errors.push(mistake(Some(header.line), message, fix));
                }
            }
        }
        if !candidates.contains_key(&Field::Mac) {
            let macs = self.holding(nodes, cell::is_mac);
            let message = match &macs[..] {
                [] => "no column is headed as the node's MAC address".to_owned(),
                some => format!(
                    "column {} holds MAC addresses, but is not headed as the node's own",
                    self.labels(some)
                ),
            };
            let fix = "head the column with the boot NIC's address \"mac\"; a BMC's will not do";
            errors.push(mistake(Some(header.line), message, fix));
        }
        errors
    }

    fn holding(&self, nodes: &[&Record], test: fn(&str) -> bool) -> Vec<usize> {
        let columns = 0..self.width;
        columns
            .filter(|column| holds(nodes, *column, test))
            .collect()
    }

    fn by_values(&mut self, nodes: &[&Record]) -> Vec<Problem> {
        self.width = nodes.iter().map(|row| row.cells.len()).max().unwrap_or(0);
        let macs = self.holding(nodes, cell::is_mac);
        let ips = self.holding(nodes, cell::is_ip);
        let mut texts = self.holding(nodes, |text| !is_number(text));
        texts.retain(|column| !macs.contains(column) && !ips.contains(column));
        // Of a full name and a short one that agree, the short one is read.
        let name = |row: &Record, column: usize| cell::name(row.cell(column)).ok().map(|it| it.0);
        let agree = |row: &&Record| texts.iter().all(|it| name(row, *it) == name(row, texts[0]));
        if nodes.iter().all(agree) {
            texts.sort_by_key(|column| nodes.first().map(|row| row.cell(*column).len()));
            texts.truncate(1);
        }
        let line = nodes.first().map(|row| row.line);
        let mut errors = Vec::new();
        for (field, columns) in [(Field::Mac, macs), (Field::Ip, ips), (Field::Name, texts)] {
            let message = match columns[..] {
                [] if field == Field::Mac => "no one column holds the MAC addresses".to_owned(),
                [] => continue,
                [column] => {
                    self.columns.insert(field, column);
                    let number = column + 1;
                    self.notes.push(format!(
                        "with no header, column {number} is read as the {field}"
                    ));
                    continue;
                }
                _ => format!(
                    "columns {} could each be the {field}",
                    self.labels(&columns)
                ),
            };
            let message = format!("the table has no header, and {message}");
            errors.push(mistake(line, message, ADD_HEADER));
        }
        errors
    }
}

/// Whether the row above the first node is its header, though few of its words
/// are known, and not a title.
fn heads(row: &Record, node: &Record) -> bool {
    let known = |cell: &str| {
        matches!(
            heading::meaning(cell),
            Meaning::Address | Meaning::Declined(_)
        )
    };
    let names_macs = |cell: &str| cell.to_lowercase().split(' ').any(|word| word == "mac");
    row.filled().any(known)
        || !row.is_comment()
            && (row.filled().count() > 1
                || node.filled().count() == 1 && row.filled().any(names_macs))
}

/// Whether most of a column's values pass `test`. The others get errors later.
fn holds(nodes: &[&Record], column: usize, test: fn(&str) -> bool) -> bool {
    let values = nodes.iter().map(|row| row.cell(column));
    let values = values.filter(|text| !cell::is_empty(text));
    let passing = values.clone().filter(|text| test(text)).count();
    passing > 0 && 2 * passing >= values.count()
}

fn is_host(text: &str) -> bool {
    text.contains(['.', '-', ':']) && !cell::is_mac(text)
}

fn is_number(text: &str) -> bool {
    text.trim_matches(['#', '.']).parse::<u32>().is_ok()
}
