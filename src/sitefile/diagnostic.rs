//! A mistake with its place in a file, for a terminal or as JSON.

use rackd_model::{printable, word_enum};
use serde::Serialize;
use std::fmt;

/// Characters shown on each side of the column: minified JSON is one line.
const EXCERPT_CHARS: usize = 80;
/// A message may quote a key or a path of any length.
const MESSAGE_CHARS: usize = 1000;
/// Diagnostics end up in CI logs, so a line with one of these is not shown.
const SENSITIVE: [&str; 7] = [
    "passw",
    "private",
    "token",
    "secret:",
    "secret\"",
    "whsec_",
    "age-secret",
];

word_enum!(Severity, "a severity" {
    Error = "error",
    Warning = "warning",
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: String,
    /// From 1, like `column`. A mistake in the file as a whole has neither.
    pub line: Option<usize>,
    pub column: Option<usize>,
    /// The keys of the site file that lead to it.
    pub path: Vec<String>,
    pub message: String,
    pub fix: String,
    /// The line, or the part of it around the column.
    pub source: Option<String>,
    /// Where in `source` the column falls.
    #[serde(skip)]
    caret: usize,
}

impl Diagnostic {
    pub(super) fn new(file: &str, message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self {
            severity: Severity::Error,
            file: file.to_owned(),
            line: None,
            column: None,
            path: Vec::new(),
            message: printable(message.as_ref(), MESSAGE_CHARS),
            fix: printable(fix.as_ref(), MESSAGE_CHARS),
            source: None,
            caret: 0,
        }
    }

    pub(super) fn under(self, path: Vec<String>) -> Self {
        // A credential that was put here by mistake may have any key.
        let risky = path.first().is_some_and(|key| key == "host")
            || path.get(2).is_some_and(|key| key == "power");
        let source = self.source.filter(|_| !risky);
        Self {
            path,
            source,
            ..self
        }
    }

    /// Puts it at `column` of the line numbered `line`, whose text is `text`.
    pub(super) fn placed(mut self, (line, column): (usize, usize), text: &str) -> Self {
        (self.line, self.column) = (Some(line), Some(column));
        let indent = text.chars().take_while(|c| c.is_whitespace()).count();
        let before = column.saturating_sub(1);
        let skip = before.saturating_sub(EXCERPT_CHARS).max(indent);
        let excerpt: String = text.chars().skip(skip).take(2 * EXCERPT_CHARS).collect();
        let lower = excerpt.to_lowercase();
        let login = lower.starts_with("secret") || (lower.contains("://") && lower.contains('@'));
        if !excerpt.is_empty() && !login && !SENSITIVE.iter().any(|word| lower.contains(word)) {
            self.source = Some(printable(&excerpt, usize::MAX));
            self.caret = before.saturating_sub(skip);
        }
        self
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file, usize::MAX))?;
        if let (Some(line), Some(column)) = (self.line, self.column) {
            write!(f, ":{line}:{column}")?;
        }
        write!(f, ": {}: ", self.severity)?;
        if !self.path.is_empty() {
            write!(f, "{}: ", printable(&self.path.join("."), MESSAGE_CHARS))?;
        }
        writeln!(f, "{}", self.message)?;
        if let Some(source) = &self.source {
            writeln!(f, "  | {source}\n  | {}^", " ".repeat(self.caret))?;
        }
        write!(f, "  fix: {}", self.fix)
    }
}

/// Every mistake found, and any warnings with them. In JSON it is an array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    /// Such as "2 mistakes".
    pub fn summary(&self) -> String {
        let errors = self.0.iter().filter(|one| one.severity == Severity::Error);
        match errors.count() {
            1 => "1 mistake".to_owned(),
            count => format!("{count} mistakes"),
        }
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for diagnostic in &self.0 {
            writeln!(f, "{diagnostic}\n")?;
        }
        f.write_str(&self.summary())
    }
}

impl std::error::Error for Diagnostics {}

/// A file's text, indexed so that an offset finds its line without a scan.
#[derive(Debug)]
pub(super) struct Source {
    name: String,
    text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn new(name: String, text: String) -> Self {
        let breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        Self {
            line_starts: std::iter::once(0).chain(breaks).collect(),
            name,
            text,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The number and the text of the line that holds `offset`.
    pub fn line(&self, offset: usize) -> (usize, &str) {
        let number = self.line_starts.partition_point(|start| *start <= offset);
        let end = self.line_starts.get(number).copied();
        let text = &self.text[self.line_starts[number - 1]..end.unwrap_or(self.text.len())];
        (number, text.trim_end())
    }

    pub fn at(&self, offset: usize, message: impl AsRef<str>, fix: impl AsRef<str>) -> Diagnostic {
        let offset = self.text.floor_char_boundary(offset);
        let (line, text) = self.line(offset);
        let before = &self.text[self.line_starts[line - 1]..offset];
        Diagnostic::new(&self.name, message, fix).placed((line, before.chars().count() + 1), text)
    }
}
