//! A mistake in what a user wrote, with its fix and, once that is known, its
//! place in a file.

use super::printable;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;
use std::{fmt, sync::LazyLock};

/// Characters of a value that a message quotes.
const QUOTED_CHARS: usize = 80;
/// Characters shown on each side of the column: minified JSON is one line.
const EXCERPT_CHARS: usize = 80;
/// A message may quote a key or a path of any length.
const MESSAGE_CHARS: usize = 1000;
/// Problems end up in CI logs, so a line with one of these is not shown.
const SENSITIVE: [&str; 7] = [
    "passw",
    "private",
    "token",
    "secret:",
    "secret\"",
    "whsec_",
    "age-secret",
];

/// A mistake in a declaration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// The keys of the site file that lead to it, such as `node`, `web-1`, `ip`. For a
    /// request that could not be read, they are those of its body.
    pub path: Vec<String>,
    pub message: String,
    /// What to do about it.
    pub fix: String,
    // Only the program that read the file knows it, so the API never has one.
    #[serde(flatten, skip_deserializing)]
    #[schemars(skip)]
    place: Option<Box<Place>>,
}

/// Where in a file a problem is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub file: String,
    /// From 1, like `column`. A mistake in the file as a whole has neither.
    pub line: Option<usize>,
    pub column: Option<usize>,
    /// The line, or the part of it around the column.
    pub source: Option<String>,
    /// Where in `source` the column falls.
    caret: usize,
    /// The file can be used all the same.
    pub warning: bool,
    /// Set if the file is a table of nodes, or another system's list of them.
    pub cell: Option<Cell>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    /// Which of another system's files has it. A table has none.
    pub input: Option<u32>,
    /// Its heading, or its number where it has none.
    pub column: Option<String>,
    pub value: Option<String>,
}

impl Problem {
    pub fn new(path: &[&str], message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            path: path.iter().map(|key| (*key).to_owned()).collect(),
            message: message.into(),
            fix: fix.into(),
            place: None,
        }
    }

    /// Text that is not the value it should be. `what` carries its article: "a MAC address".
    pub fn invalid(text: &str, what: &str, fix: impl Into<String>) -> Self {
        let shown: String = text.chars().take(QUOTED_CHARS).collect();
        Self::new(&[], format!("{shown:?} is not {what}"), fix)
    }

    /// An empty one, unless it has been given a place.
    pub fn place(&self) -> &Place {
        static NOWHERE: LazyLock<Place> = LazyLock::new(Place::default);
        self.place.as_deref().unwrap_or(&NOWHERE)
    }

    pub fn place_mut(&mut self) -> &mut Place {
        self.place.get_or_insert_default()
    }

    pub fn in_file(mut self, name: impl fmt::Display) -> Self {
        self.place_mut().file = name.to_string();
        self.message = printable(&self.message, MESSAGE_CHARS);
        self.fix = printable(&self.fix, MESSAGE_CHARS);
        self
    }

    pub fn at(mut self, (line, column): (usize, usize)) -> Self {
        let place = self.place_mut();
        (place.line, place.column) = (Some(line), Some(column));
        self
    }

    pub fn warning(mut self) -> Self {
        self.place_mut().warning = true;
        self
    }

    /// Shows the text of its line, unless that may hold a credential.
    pub fn quoting(mut self, line: &str) -> Self {
        let indent = line.chars().take_while(|c| c.is_whitespace()).count();
        let before = self.place().column.unwrap_or(1).saturating_sub(1);
        let skip = before.saturating_sub(EXCERPT_CHARS).max(indent);
        let excerpt: String = line.chars().skip(skip).take(2 * EXCERPT_CHARS).collect();
        let lower = excerpt.to_lowercase();
        let risky = lower.starts_with("secret")
            || (lower.contains("://") && lower.contains('@'))
            || SENSITIVE.iter().any(|word| lower.contains(word))
            // A credential that was put in one of these by mistake may have any key.
            || self.path.first().is_some_and(|key| key == "host")
            || self.path.get(2).is_some_and(|key| key == "power");
        if !excerpt.is_empty() && !risky {
            let place = self.place_mut();
            place.source = Some(printable(&excerpt, usize::MAX));
            place.caret = before.saturating_sub(skip);
        }
        self
    }

    /// Puts it in a table of nodes: in one row, or in the table as a whole.
    pub fn in_row(mut self, line: Option<usize>) -> Self {
        self.place_mut().line = line;
        self.cell_mut();
        self
    }

    pub fn in_cell(mut self, column: &str, value: &str) -> Self {
        self.cell_mut().column = Some(column.to_owned());
        self.cell_mut().value = Some(printable(value, QUOTED_CHARS));
        self
    }

    pub fn in_input(mut self, input: Option<u32>) -> Self {
        self.cell_mut().input = input;
        self
    }

    pub fn cell_mut(&mut self) -> &mut Cell {
        self.place_mut().cell.get_or_insert_default()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (message, fix, place) = (&self.message, &self.fix, self.place());
        let lead = |text: &str| match printable(text, MESSAGE_CHARS) {
            shown if shown.is_empty() => shown,
            shown => shown + ": ",
        };
        let path = lead(&self.path.join("."));
        if let Some(cell) = &place.cell {
            let row = match (place.line, &cell.column) {
                (Some(line), _) if cell.input.is_some() => format!("line {line}"),
                (Some(line), Some(column)) => format!("row {line}, column {column}"),
                (Some(line), None) => format!("row {line}"),
                (None, _) => String::new(),
            };
            return write!(f, "{}{}{message}; {fix}", lead(&place.file), lead(&row));
        }
        if place.file.is_empty() {
            let joint = if path.is_empty() { ':' } else { ';' };
            return write!(f, "{path}{message}{joint} {fix}");
        }
        f.write_str(&printable(&place.file, usize::MAX))?;
        match (place.line, place.column) {
            (Some(line), Some(column)) => write!(f, ":{line}:{column}")?,
            // The short form, for a daemon's log.
            (Some(line), None) => {
                let joint = if fix.is_empty() { "" } else { "; " };
                let source = place.source.as_deref().unwrap_or_default();
                return write!(f, ":{line}: {message}{joint}{fix}\n    {source}");
            }
            (None, _) => {}
        }
        writeln!(f, ": {}: {path}{message}", place.severity())?;
        if let Some(source) = &place.source {
            writeln!(f, "  | {source}\n  | {}^", " ".repeat(place.caret))?;
        }
        write!(f, "  fix: {fix}")
    }
}

impl std::error::Error for Problem {}

impl Place {
    fn severity(&self) -> &'static str {
        if self.warning { "warning" } else { "error" }
    }
}

impl Serialize for Place {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (file, line) = (&self.file, self.line);
        match &self.cell {
            Some(Cell { column, value, .. }) => {
                json!({ "file": file, "line": line, "column": column, "value": value })
            }
            None => json!({
                "file": file, "line": line, "column": self.column,
                "severity": self.severity(), "source": self.source,
            }),
        }
        .serialize(to)
    }
}

/// Every mistake found in a file, and any warnings with them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    /// Such as "2 mistakes".
    pub fn summary(&self) -> String {
        match self.0.iter().filter(|one| !one.place().warning).count() {
            1 => "1 mistake".to_owned(),
            count => format!("{count} mistakes"),
        }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for problem in &self.0 {
            writeln!(f, "{problem}\n")?;
        }
        f.write_str(&self.summary())
    }
}

impl std::error::Error for Problems {}
