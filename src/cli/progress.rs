//! Progress on standard error: redrawn on a terminal, plain lines elsewhere.

use super::{
    output::note,
    table::{coarse, columns},
};
use console::{Term, truncate_str};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use std::{
    collections::HashMap,
    io::{self, Read},
    time::{Duration, Instant},
};

/// Often enough to show life in a log, seldom enough not to fill it.
const LOG_EVERY: Duration = Duration::from_secs(5);
const REDRAW_EVERY: Duration = Duration::from_millis(250);

/// One thing under way.
pub(crate) struct Row {
    pub name: String,
    /// A log gets a new line only when this changes.
    pub step: String,
    pub detail: String,
}

/// Several things under way. It leaves the terminal when dropped.
pub(crate) struct Board {
    bar: ProgressBar,
    logged: HashMap<String, String>,
}

impl Board {
    pub(crate) fn new(title: &str) -> Self {
        let bar = bar("{spinner} {prefix} ({elapsed})\n{msg}", title);
        if bar.is_hidden() {
            note(title);
        }
        Self {
            bar,
            logged: HashMap::new(),
        }
    }

    /// For one step that is seldom long, and not worth a line in a log.
    pub(crate) fn quiet(title: &str) -> Self {
        Self {
            bar: bar("{spinner} {prefix} ({elapsed})", title),
            logged: HashMap::new(),
        }
    }

    pub(crate) fn show(&mut self, rows: Vec<Row>) {
        if self.bar.is_hidden() {
            for Row { name, step, detail } in rows {
                if self.logged.insert(name.clone(), step.clone()).as_ref() != Some(&step) {
                    let at = format!("[{}]", coarse(self.bar.elapsed()));
                    note(columns([[at, name, step, detail]]).trim_end());
                }
            }
            return;
        }
        // What scrolls off or wraps around cannot be redrawn.
        let (height, width) = Term::stderr().size();
        let (room, width) = (usize::from(height).saturating_sub(3), usize::from(width));
        let hidden = rows.len().saturating_sub(room);
        let shown = rows.into_iter().take(room);
        let text = columns(shown.map(|row| [row.name, row.step, row.detail]));
        let cut = |line| format!("  {}", truncate_str(line, width.saturating_sub(3), "…"));
        let mut lines: Vec<_> = text.lines().map(cut).collect();
        if hidden > 0 {
            lines.push(format!("  and {hidden} more"));
        }
        self.bar.set_message(lines.join("\n"));
    }
}

/// A reader that shows how much has passed through it.
pub(crate) struct Metered<R> {
    source: R,
    bar: ProgressBar,
    logged: Instant,
}

impl<R> Metered<R> {
    pub(crate) fn new(source: R, label: &str, size: Option<u64>) -> Self {
        let template = match size {
            Some(_) => "{prefix} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}",
            None => "{prefix} {spinner} {bytes}, {bytes_per_sec}",
        };
        let bar = bar(template, label);
        size.inspect(|size| bar.set_length(*size));
        Self {
            source,
            bar,
            logged: Instant::now(),
        }
    }
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.bar.inc(length as u64);
        if self.bar.is_hidden() && self.logged.elapsed() >= LOG_EVERY {
            self.logged = Instant::now();
            let size = self.bar.length().map(HumanBytes);
            let total = size.map(|size| format!(" of {size}"));
            let (label, done) = (self.bar.prefix(), HumanBytes(self.bar.position()));
            note(format_args!("{label}: {done}{}", total.unwrap_or_default()));
        }
        Ok(length)
    }
}

fn bar(template: &'static str, prefix: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is written above");
    let bar = ProgressBar::no_length()
        .with_style(style)
        .with_prefix(prefix.to_owned())
        .with_finish(indicatif::ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(REDRAW_EVERY);
    }
    bar
}
