//! JSON whose parts know their lines, with the comments and includes that Kea allows.

use super::{
    Files, Place,
    collector::{Collector, quote},
    files::NOT_FOUND,
    quoted_length,
};
use rackd_model::Problem;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

const INCLUDE: &str = "<?include";

pub(super) type Raw<'a> = &'a RawValue;
pub(super) type Object<'a> = BTreeMap<String, Raw<'a>>;

/// A file and those that it includes, with blanks for comments and trailing commas.
#[derive(Default)]
pub(super) struct Joined {
    text: String,
    /// Where each stretch of `text` starts, and where it came from.
    origins: Vec<(usize, Place)>,
    /// The last token's offset, if it is a comma.
    comma: Option<usize>,
}

pub(super) struct Json<'a> {
    text: &'a str,
    origins: &'a [(usize, Place)],
    line_ends: Vec<usize>,
}

impl Joined {
    /// Nothing, after a mistake.
    pub(super) fn read(file: u32, files: &mut Files, out: &mut Collector) -> Option<Self> {
        let mut joined = Self::default();
        joined.append(file, 0, files, out).map(|()| joined)
    }

    fn append(
        &mut self,
        file: u32,
        depth: usize,
        files: &mut Files,
        out: &mut Collector,
    ) -> Option<()> {
        let mut place = Place { file, line: 1 };
        self.origins.push((self.text.len(), place));
        for (token, is_blank) in tokens(&files.text(file)) {
            let here = place;
            place.line += token.matches('\n').count();
            if is_blank {
                self.text
                    .extend(token.chars().map(|c| if c == '\n' { c } else { ' ' }));
            } else if let Some(rest) = token.strip_prefix(INCLUDE) {
                let wanted = rest.trim_end_matches("?>").trim().trim_matches('"');
                let path = files.find(file, wanted);
                let errors = out.errors.len();
                let Some(inner) = path.and_then(|it| files.open((here, depth), &it, out)) else {
                    if errors == out.errors.len() {
                        out.mistake(here, format!("cannot read {}", quote(wanted)), NOT_FOUND);
                    }
                    return None;
                };
                self.append(inner, depth + 1, files, out)?;
                self.origins.push((self.text.len(), place));
            } else {
                if let Some(at) = self.comma.take().filter(|_| matches!(token, "}" | "]")) {
                    self.text.replace_range(at..=at, " ");
                }
                self.comma = (token == ",").then_some(self.text.len());
                self.text += token;
            }
        }
        Some(())
    }

    pub(super) fn json(&self) -> Json<'_> {
        Json {
            text: &self.text,
            origins: &self.origins,
            line_ends: self.text.match_indices('\n').map(|(at, _)| at).collect(),
        }
    }
}

impl<'a> Json<'a> {
    pub(super) fn root(&self) -> Result<Raw<'a>, Problem> {
        serde_json::from_str(self.text).map_err(|error| {
            let text = error.to_string();
            let reason = text.split(" at line").next().unwrap_or_default();
            let fix = "correct it, or export the file again";
            (self.place_of(0, &error)).error(format!("this is not JSON: {reason}"), fix)
        })
    }

    pub(super) fn place(&self, part: Raw<'a>) -> Place {
        self.place_at(self.offset(part))
    }

    fn offset(&self, part: Raw<'a>) -> usize {
        part.get().as_ptr().addr() - self.text.as_ptr().addr()
    }

    /// How many lines end before `offset`.
    fn lines_before(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|end| *end < offset)
    }

    fn place_at(&self, offset: usize) -> Place {
        let stretch = self.origins.partition_point(|(start, _)| *start <= offset);
        let (start, mut place) = self.origins[stretch - 1];
        place.line += self.lines_before(offset) - self.lines_before(start);
        place
    }

    /// Of an error in the text that begins at `start`.
    fn place_of(&self, start: usize, error: &serde_json::Error) -> Place {
        let above = (error.line().checked_sub(2)).map(|more| self.lines_before(start) + more);
        let line = above
            .and_then(|at| self.line_ends.get(at))
            .map_or(start, |end| end + 1);
        self.place_at(line + error.column().saturating_sub(1))
    }

    /// A part that must be `what`. The message quotes no value, which could be a password.
    pub(super) fn read<T: Deserialize<'a>>(&self, part: Raw<'a>, what: &str) -> Result<T, Problem> {
        serde_json::from_str(part.get()).map_err(|error| {
            let place = self.place_of(self.offset(part), &error);
            let text = error.to_string();
            let missing = text
                .starts_with("missing field")
                .then(|| text.split(" at line").next());
            let reason = missing.flatten().unwrap_or("a value has the wrong type");
            place.error(
                format!("this is not {what}: {reason}"),
                "give the export whole, as it was made",
            )
        })
    }
}

pub(super) fn object(part: Raw<'_>) -> Option<Object<'_>> {
    serde_json::from_str(part.get()).ok()
}

pub(super) fn list(part: Raw<'_>) -> Option<Vec<Raw<'_>>> {
    serde_json::from_str(part.get()).ok()
}

/// A table may start with a title in brackets, so the second token counts too.
pub(super) fn starts_as_json(text: &str) -> bool {
    let mut tokens = tokens(text).filter_map(|(token, is_blank)| (!is_blank).then_some(token));
    match (tokens.next(), tokens.next()) {
        (Some("[" | "{"), Some(second)) => {
            second.starts_with(['"', '{', '}', ']']) || second.starts_with(INCLUDE)
        }
        (first, _) => first.is_some_and(|it| it.starts_with(INCLUDE)),
    }
}

/// Strings, comments, includes and single characters, and whether each says nothing.
fn tokens(mut rest: &str) -> impl Iterator<Item = (&str, bool)> {
    std::iter::from_fn(move || {
        let c = rest.chars().next()?;
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let (length, is_blank) = match c {
            '#' | '/' if c == '#' || rest.starts_with("//") => (through("\n"), true),
            '/' if rest.starts_with("/*") => (through("*/"), true),
            '<' if rest.starts_with(INCLUDE) => (through("?>"), false),
            '"' => (quoted_length(rest).unwrap_or(rest.len()), false),
            _ => (c.len_utf8(), c.is_whitespace()),
        };
        let (token, after) = rest.split_at(length);
        rest = after;
        Some((token, is_blank))
    })
}
