//! Tables whose columns are set apart by spaces. An empty cell leaves no mark
//! in them, so a short row is read only if it lines up with the header.

use super::{
    cell, heading,
    split::{COLUMNS, Record, TOO_WIDE},
};

/// Where editors and terminals put tab stops.
const TAB_WIDTH: usize = 8;

/// Some words of a line, and the screen column at which they start.
#[derive(Clone)]
struct Piece {
    start: usize,
    /// More than one space, or a tab, comes before it.
    apart: bool,
    text: String,
}

pub(super) fn records(text: &str) -> impl Iterator<Item = Record> {
    let mut header: Option<Vec<usize>> = None;
    let records = text.lines().zip(1..).map(move |(text, line)| {
        let mut record = Record {
            line,
            ..Record::default()
        };
        let words = words(text);
        if words.len() > COLUMNS {
            record.damage = Some(TOO_WIDE);
            return record;
        }
        let has_mac = words.iter().any(|word| cell::is_mac(&word.text));
        let named = if has_mac {
            Vec::new()
        } else {
            headings(&words)
        };
        let pieces = if heading::count(&texts(&named)) > 1 {
            header = Some(named.iter().map(|piece| piece.start).collect());
            texts(&named)
        } else if let Some(starts) = &header {
            cells(&words, starts).unwrap_or_else(|| {
                record.damage = Some((
                    "its values do not line up with the header",
                    "align them, write - in each empty cell, or separate cells with commas",
                ));
                vec![cell::tidy(text)]
            })
        } else if has_mac {
            texts(&words)
        } else {
            texts(&join(&words, |_, word| !word.apart))
        };
        if words.iter().any(|word| cell::tidy(&word.text) != word.text) {
            record.unwrapped.extend(0..pieces.len());
        }
        record.cells = pieces;
        record
    });
    records.filter(|record| {
        let bare = Record {
            damage: record.damage.filter(|damage| *damage == TOO_WIDE),
            ..record.clone()
        };
        !bare.is_blank()
    })
}

fn words(line: &str) -> Vec<Piece> {
    let mut words: Vec<Piece> = Vec::new();
    let (mut column, mut gap) = (0, 2);
    for c in line.chars() {
        match (c, words.last_mut()) {
            (' ', _) => gap += 1,
            ('\t', _) => (column, gap) = (column | (TAB_WIDTH - 1), gap + 2),
            (_, Some(word)) if gap == 0 => word.text.push(c),
            _ => {
                words.push(Piece {
                    start: column,
                    apart: gap > 1,
                    text: c.to_string(),
                });
                gap = 0;
            }
        }
        column += 1;
        if words.len() > COLUMNS {
            break;
        }
    }
    words
}

/// Adds each word to the piece before it wherever `joins` says so.
fn join(words: &[Piece], joins: impl Fn(&Piece, &Piece) -> bool) -> Vec<Piece> {
    let mut pieces: Vec<Piece> = Vec::new();
    for (index, word) in words.iter().enumerate() {
        match pieces.last_mut() {
            Some(last) if joins(&words[index - 1], word) => last.text.extend([" ", &word.text]),
            _ => pieces.push(word.clone()),
        }
    }
    pieces
}

fn texts(pieces: &[Piece]) -> Vec<String> {
    pieces.iter().map(|piece| cell::tidy(&piece.text)).collect()
}

/// Cuts a header at wide gaps, and at single spaces between whole headings.
fn headings(words: &[Piece]) -> Vec<Piece> {
    let words = match words {
        [mark, rest @ ..] if mark.text == "#" && rest.first().is_some_and(|next| !next.apart) => {
            rest
        }
        all => all,
    };
    let groups: Vec<_> = words.chunk_by(|_, word| !word.apart).collect();
    let cut = |group: &&[Piece]| {
        let narrow = join(group, |last, word| {
            heading::continues(&last.text, &word.text)
        });
        let wide = join(group, |_, _| true);
        let whole = heading::count(&texts(&wide)) == 0;
        if groups.len() == 1 || (whole && heading::count(&texts(&narrow)) == narrow.len()) {
            narrow
        } else {
            wide
        }
    };
    groups.iter().flat_map(cut).collect()
}

/// One cell for each of the header's columns, which begin at `starts`.
fn cells(words: &[Piece], starts: &[usize]) -> Option<Vec<String>> {
    let wide = join(words, |_, word| !word.apart);
    if wide.len() == starts.len() {
        return Some(texts(&wide));
    }
    let by_place = || {
        let mut cells = vec![String::new(); starts.len()];
        let begins = |word: &Piece| starts.binary_search(&word.start);
        for piece in join(words, |_, word| !word.apart && begins(word).is_err()) {
            let column = begins(&piece).ok()?;
            let end = piece.start + piece.text.chars().count();
            starts
                .get(column + 1)
                .is_none_or(|next| end < *next)
                .then_some(())?;
            cells[column] = cell::tidy(&piece.text);
        }
        Some(cells)
    };
    by_place().or_else(|| (words.len() == starts.len()).then(|| texts(words)))
}
