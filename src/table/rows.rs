//! Reads the nodes below a header. A row is skipped only if it cannot be a
//! node, and the notes say which were.

use super::{
    Row, Table, bmc, cell,
    heading::{self, Field},
    layout::Layout,
    mistake,
    split::Record,
};
use rackd_model::{Label, NodeSpec, Problem, Site, limits};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// With more errors than this, the file is no table of nodes.
pub(super) const ERRORS: usize = 1000;
/// Rows that a note lists; it counts the rest.
const LISTED: usize = 10;
/// How the rows that sum a table up begin.
const FOOTERS: &str = "total totals subtotal grand sum count summe gesamt end generated \
                       exported printed created updated page note notes source";

pub(super) fn read(
    layout: &Layout,
    site: &Site,
    records: impl Iterator<Item = Record>,
) -> Result<Table, Vec<Problem>> {
    let mut reader = Reader {
        layout,
        site,
        remarks: BTreeMap::new(),
        rows: Vec::new(),
        errors: Vec::new(),
        seen: HashMap::new(),
        filled: BTreeSet::new(),
        skipped: Vec::new(),
        repeated: Vec::new(),
        shortened: Vec::new(),
    };
    let header_line = layout.header.as_ref().map_or(0, |header| header.line);
    for record in records.filter(|record| record.line > header_line) {
        reader.record(&record);
        let (message, fix) = if reader.errors.len() >= ERRORS {
            let message = format!("reading stopped after {ERRORS} mistakes");
            (message, "correct those first")
        } else if reader.rows.len() > limits::REGION_NODES {
            let limit = limits::REGION_NODES;
            let message = format!("the table has more than the limit of {limit} nodes");
            (message, "list fewer")
        } else {
            continue;
        };
        reader.errors.push(mistake(Some(record.line), message, fix));
        break;
    }
    reader.finish()
}

struct Reader<'a> {
    layout: &'a Layout,
    site: &'a Site,
    /// The rows that each remark on BMCs is about.
    remarks: BTreeMap<bmc::Remark, Vec<usize>>,
    rows: Vec<Row>,
    errors: Vec<Problem>,
    /// Each name, MAC and address so far, and which of `rows` has it.
    seen: HashMap<(Field, String), usize>,
    /// The columns in which some node has a value.
    filled: BTreeSet<usize>,
    skipped: Vec<usize>,
    repeated: Vec<usize>,
    /// The rows whose name had a domain.
    shortened: Vec<usize>,
}

impl Reader<'_> {
    fn record(&mut self, record: &Record) {
        let has_address = record.has_mac() || record.filled().any(cell::mentions_address);
        let header = self.layout.header.as_ref();
        let folded = |row: &Record| row.filled().map(str::to_lowercase).collect::<Vec<_>>();
        if !has_address && header.is_some_and(|header| folded(header) == folded(record)) {
            return;
        }
        if record.is_comment() {
            return self.skipped.extend(has_address.then_some(record.line));
        }
        if !has_address && self.is_prose(record) {
            return self.skipped.push(record.line);
        }
        let past_the_end = record.cells.iter().skip(self.layout.width);
        let (message, fix) = if let Some(damage) = record.damage {
            damage
        } else if !has_address && heading::count(&record.cells) > 1 {
            (
                "a second table starts here, with other columns",
                "import each table from a file of its own",
            )
        } else if past_the_end.into_iter().any(|cell| !cell.is_empty()) {
            (
                "the row has more cells than the header",
                "quote any value that holds the separator, or give the extra column a heading",
            )
        } else if self.node_keeps_password(record) {
            return;
        } else {
            (
                "the row has fewer cells than the header, so its password may be in any column",
                "give it a cell for each column, even an empty one",
            )
        };
        self.errors.push(mistake(Some(record.line), message, fix));
    }

    /// Whether a row with no address in it is a title, a footer or a remark. A
    /// lone host name is not: it is a node that lacks its MAC.
    fn is_prose(&self, record: &Record) -> bool {
        let first = record.filled().next().unwrap_or_default();
        let word = first.split([' ', ':']).next().unwrap_or_default();
        let mut footers = FOOTERS.split_whitespace();
        if footers.any(|footer| word.eq_ignore_ascii_case(footer)) {
            return true;
        }
        let column = |field| self.layout.columns.get(&field).map(|at| record.cell(*at));
        let name_like = |text: &str| !text.is_empty() && !text.contains([' ', ':', '(']);
        let above_all = self.layout.header.is_none() && self.rows.is_empty();
        // A sentence with commas in it is cut into cells like any row.
        let sentence = first.split(' ').count() > 3;
        (record.filled().count() == 1 || sentence)
            && (above_all
                || ![Field::Name, Field::Mac]
                    .into_iter()
                    .filter_map(column)
                    .any(name_like))
    }

    /// Reads a node. False if a missing cell may have moved the password to a column
    /// that is stored or quoted.
    fn node_keeps_password(&mut self, record: &Record) -> bool {
        let errors = self.errors.len();
        self.node(record);
        let (cells, password) = (
            record.cells.len(),
            self.layout.columns.get(&Field::BmcPassword),
        );
        let Some(&password) = password.filter(|_| cells < self.layout.width) else {
            return true;
        };
        // One that ends early is a node with no BMC.
        let has_bmc = |row: &Row| row.line == record.line && row.spec.power.is_some();
        let moved = cells >= password
            || self.rows.last().is_some_and(has_bmc)
            || errors < self.errors.len();
        self.errors.truncate(errors);
        !moved
    }

    fn node(&mut self, record: &Record) {
        let errors = self.errors.len();
        let name = self.optional(record, Field::Name, cell::name);
        let mac = self.value(record, Field::Mac, cell::mac);
        let ip = self.optional(record, Field::Ip, cell::ip).flatten();
        let rack = self.optional(record, Field::Rack, str::parse);
        let role = self.optional(record, Field::Role, cell::group);
        let zone = self.optional(record, Field::Zone, cell::group);
        let tags = self.optional(record, Field::Tags, cell::tags);
        let profile = self.optional(record, Field::Profile, str::parse);
        let cells = record.cells.iter().enumerate();
        let filled = cells.filter(|(_, cell)| !cell.is_empty());
        self.filled.extend(filled.map(|(column, _)| column));
        if let Some((_, true)) = name {
            self.shortened.push(record.line);
        }
        let Some(mac) = mac else { return };
        let name = name.map(|(name, _): (Label, bool)| name);
        let spec = NodeSpec {
            ip,
            rack,
            role,
            zone,
            tags: tags.unwrap_or_default(),
            profile,
            ..NodeSpec::new(mac)
        };
        let mut row = Row::new(record.line, name, spec);
        match bmc::read(&mut row, (self.layout, record), self.site) {
            Ok(remarks) => {
                for remark in remarks {
                    self.remarks.entry(remark).or_default().push(record.line);
                }
            }
            Err(problem) => self.errors.push(problem.in_row(Some(record.line))),
        }
        self.add(row, self.errors.len() == errors);
    }

    fn add(&mut self, row: Row, sound: bool) {
        let keys = [
            (Field::Mac, Some(row.spec.mac.to_string())),
            (Field::Name, row.name.as_ref().map(Label::to_string)),
            (Field::Ip, row.spec.ip.map(|ip| ip.to_string())),
        ];
        for (field, value) in keys {
            let Some(value) = value else { continue };
            let index = *self
                .seen
                .entry((field, value.clone()))
                .or_insert(self.rows.len());
            let Some(first) = self.rows.get(index) else {
                continue;
            };
            if sound && (&first.name, &first.spec) == (&row.name, &row.spec) {
                return self.repeated.push(row.line);
            }
            let message = format!("duplicate {field}: {value} is also in row {}", first.line);
            let error = mistake(Some(row.line), message, "correct or remove one of the rows");
            let column = self.layout.label(self.layout.columns[&field]);
            self.errors.push(error.in_cell(&column, &value));
        }
        self.rows.push(row);
    }

    fn optional<T>(&mut self, record: &Record, field: Field, read: Read<T>) -> Option<T> {
        let text = record.cell(*self.layout.columns.get(&field)?);
        (!cell::is_empty(text)).then(|| self.value(record, field, read))?
    }

    fn value<T>(&mut self, record: &Record, field: Field, read: Read<T>) -> Option<T> {
        let column = *self.layout.columns.get(&field)?;
        let text = record.cell(column);
        let refuse = |mut problem: Problem| {
            if !matches!(field, Field::Mac | Field::Ip) && self.layout.header.is_some() {
                problem.fix += "; if the column means something else, give it another heading";
            }
            let error = problem.in_row(Some(record.line));
            self.errors
                .push(error.in_cell(&self.layout.label(column), text));
        };
        read(text).map_err(refuse).ok()
    }

    fn finish(self) -> Result<Table, Vec<Problem>> {
        if !self.errors.is_empty() {
            return Err(self.errors);
        }
        if self.rows.is_empty() {
            let (message, fix) = ("the table has no nodes", "list one node on each row");
            return Err(vec![mistake(None, message, fix)]);
        }
        let layout = self.layout;
        let unused = (0..layout.width)
            .filter(|column| !layout.columns.values().any(|used| used == column))
            .filter_map(|column| {
                let unnamed = || format!("column {}", column + 1);
                let filled = self.filled.contains(&column);
                layout.heading(column).or_else(|| filled.then(unnamed))
            });
        let mut notes = layout.notes.clone();
        if !layout.columns.contains_key(&Field::Name) {
            notes.push("no column is read as the name, so new nodes are named by MAC".to_owned());
        }
        for (lines, what) in [
            (&self.skipped, "skipped as a comment, title or footer"),
            (&self.repeated, "skipped as a copy of an earlier row"),
            (
                &self.shortened,
                "the name's domain is dropped, since the site sets it",
            ),
        ] {
            notes.extend(listed(lines).map(|rows| format!("{rows}: {what}")));
        }
        for (remark, lines) in &self.remarks {
            notes.extend(listed(lines).map(|rows| format!("{rows}: {}", remark.words())));
        }
        Ok(Table {
            unused_columns: unused.collect(),
            rows: self.rows,
            notes,
            left_out: Vec::new(),
        })
    }
}

type Read<T> = fn(&str) -> Result<T, Problem>;

fn listed(lines: &[usize]) -> Option<String> {
    let shown: Vec<_> = lines.iter().take(LISTED).map(usize::to_string).collect();
    let shown = shown.join(", ");
    match lines.len() {
        0 => None,
        1 => Some(format!("row {shown}")),
        count if count <= LISTED => Some(format!("rows {shown}")),
        count => Some(format!("rows {shown} and {} more", count - LISTED)),
    }
}
