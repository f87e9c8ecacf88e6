//! The text of the site file, and the lines and columns of its offsets.

use rackd_model::Problem;

/// A file's text, indexed so that an offset finds its line without a scan.
#[derive(Debug)]
pub(super) struct Source {
    name: String,
    text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub(crate) fn new(name: String, text: String) -> Self {
        let breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        Self {
            line_starts: std::iter::once(0).chain(breaks).collect(),
            name,
            text,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// The number and the text of the line that holds `offset`.
    pub(crate) fn line(&self, offset: usize) -> (usize, &str) {
        let number = self.line_starts.partition_point(|start| *start <= offset);
        let end = self.line_starts.get(number).copied();
        let text = &self.text[self.line_starts[number - 1]..end.unwrap_or(self.text.len())];
        (number, text.trim_end())
    }

    pub(crate) fn at(&self, offset: usize, problem: Problem) -> Problem {
        let offset = self.text.floor_char_boundary(offset);
        let (line, text) = self.line(offset);
        let before = &self.text[self.line_starts[line - 1]..offset];
        let column = before.chars().count() + 1;
        problem.in_file(&self.name).at((line, column)).quoting(text)
    }
}
