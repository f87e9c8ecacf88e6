//! JSON whose parts know their lines, with the comments that Kea allows.

use super::{Place, quoted_length};
use rackd_model::Problem;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

pub(super) type Raw<'a> = &'a RawValue;
pub(super) type Object<'a> = BTreeMap<String, Raw<'a>>;

pub(super) struct Json<'a> {
    file: u32,
    text: &'a str,
    line_ends: Vec<usize>,
}

impl<'a> Json<'a> {
    pub(super) fn new(file: u32, text: &'a str) -> Self {
        Self {
            file,
            text,
            line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
        }
    }

    pub(super) fn root(&self) -> Result<Raw<'a>, Problem> {
        serde_json::from_str(self.text).map_err(|error| {
            let place = Place {
                file: self.file,
                line: error.line(),
            };
            let line = self.text.lines().nth(error.line().saturating_sub(1));
            let fix = match line.is_some_and(|line| line.contains("<?include")) {
                true => "other files are not followed; import what Kea's config-get prints",
                false => "correct it, or export the file again",
            };
            place.error(format!("this is not JSON: {error}"), fix)
        })
    }

    pub(super) fn place(&self, part: Raw<'a>) -> Place {
        let offset = part.get().as_ptr().addr() - self.text.as_ptr().addr();
        Place {
            file: self.file,
            line: 1 + self.line_ends.partition_point(|end| *end < offset),
        }
    }

    /// A part that must be `what`. The message quotes no value, which could be a password.
    pub(super) fn read<T: Deserialize<'a>>(&self, part: Raw<'a>, what: &str) -> Result<T, Problem> {
        serde_json::from_str(part.get()).map_err(|error| {
            let mut place = self.place(part);
            place.line += error.line().saturating_sub(1);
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

/// The text with blanks for its comments and trailing commas, if it starts like JSON.
pub(super) fn without_comments(text: &str) -> Option<String> {
    let mut plain = String::new();
    let (mut rest, mut comma) = (text, None);
    let (mut started, mut first) = (false, true);
    while let Some(c) = rest.chars().next() {
        let comment = match c {
            '#' | '/' if c == '#' || rest.starts_with("//") => rest.find('\n').or(Some(rest.len())),
            '/' if rest.starts_with("/*") => Some(rest.find("*/").map_or(rest.len(), |at| at + 2)),
            _ => None,
        };
        let length = comment.unwrap_or_else(|| match c {
            '"' => quoted_length(rest).unwrap_or(rest.len()),
            _ => c.len_utf8(),
        });
        let (token, after) = rest.split_at(length);
        rest = after;
        if comment.is_some() || c.is_whitespace() {
            plain.extend(token.chars().map(|c| if c == '\n' { c } else { ' ' }));
            continue;
        }
        // A table may start with a title in brackets.
        match (first, started) {
            (true, _) if "[{".contains(c) => first = false,
            (false, false) if "\"{}]".contains(c) => started = true,
            (_, false) => return None,
            _ => {}
        }
        if let Some(at) = comma.take().filter(|_| "}]".contains(c)) {
            plain.replace_range(at..=at, " ");
        }
        if c == ',' {
            comma = Some(plain.len());
        }
        plain += token;
    }
    started.then_some(plain)
}
