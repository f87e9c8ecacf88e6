//! Columns of text for people. Every cell is made printable here, since many
//! hold what a node said.

use console::{measure_text_width, style};
use itertools::Itertools;
use rackd_model::{Span, Time, printable};
use std::{fmt::Display, time::Duration};

/// Longer than any sentence of rackd's own.
const CELL_CHARS: usize = 2048;
const GAP: usize = 2;

/// Rows under a header. An empty cell shows as a dash, and a column with no heading is left out.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let dashed = |cell: String| if cell.is_empty() { "-".into() } else { cell };
    let rows = rows.into_iter().map(|row| {
        let mut headed = header.iter().map(|heading| !heading.is_empty());
        row.map(|cell| match headed.next() {
            Some(true) => dashed(cell),
            _ => String::new(),
        })
    });
    let text = columns(std::iter::once(header.map(String::from)).chain(rows));
    let (header, rest) = text.split_once('\n').unwrap_or_default();
    format!("{}\n{rest}", style(header).bold())
}

/// Labels beside their values, leaving out those that have none.
pub(crate) fn fields<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    columns(given.map(|(label, value)| [label.to_owned(), value]))
}

pub(crate) fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let cleaned = |row: [String; N]| row.map(|cell| plain(&cell));
    let rows: Vec<_> = rows.into_iter().map(cleaned).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| measure_text_width(&row[column]));
        widths.max().unwrap_or(0)
    });
    let mut text = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths).filter(|(_, width)| *width > 0) {
            line += cell;
            line += &" ".repeat(width + GAP - measure_text_width(cell));
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

pub(crate) fn plain(text: &str) -> String {
    printable(text, CELL_CHARS)
}

/// A value, or an empty cell.
pub(crate) fn cell(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub(crate) fn joined(values: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let texts = values.into_iter().map(|value| value.to_string());
    texts.filter(|text| !text.is_empty()).join(separator)
}

/// "3m 20s ago" or "in 2h 5m".
pub(crate) fn relative(time: Time, now: Time) -> String {
    // Less than a second ahead is two clocks that differ.
    match time.since(now) {
        ahead if ahead.as_secs() > 0 => format!("in {}", coarse(ahead)),
        _ => format!("{} ago", coarse(now.since(time))),
    }
}

/// The two largest units of a length of time.
pub(crate) fn coarse(length: Duration) -> String {
    const DAY: u64 = 86_400;
    match length.as_secs() / DAY {
        0 => joined(Span::rounded(length).to_string().split(' ').take(2), " "),
        days => format!("{days}d {}h", length.as_secs() % DAY / 3600),
    }
}

/// A table with a row for each item. A line pairs a column's heading with its cell.
macro_rules! table_of {
    (for $item:pat in $items:expr; $($heading:expr => $cell:expr,)+) => {{
        let rows = IntoIterator::into_iter($items).map(|$item| [$($cell.to_string()),+]);
        $crate::table::table([$($heading),+], rows)
    }};
}
pub(crate) use table_of;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_carry_no_escapes() {
        let rows = [["日本", "\x1b[2Jx\ny"], ["a", "b"]].map(|row| row.map(String::from));
        assert_eq!(columns(rows), "日本  [2Jx y\na     b\n");
    }

    #[test]
    fn times_are_told_in_two_units() {
        let now = Time(1_000_000_000);
        assert_eq!(relative(Time(now.0 - 3_725_000), now), "1h 2m ago");
        assert_eq!(relative(Time(now.0 + 400), now), "0s ago");
        assert_eq!(relative(Time(now.0 + 90 * 86_400_000), now), "in 90d 0h");
    }
}
