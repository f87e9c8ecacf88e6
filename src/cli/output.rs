//! What every command shares: the global flags, and the ways to speak and ask.

use super::{connect::Daemon, failure::Usage};
use anyhow::{Context as _, Result, bail, ensure};
use console::style;
use itertools::Itertools;
use rackd_client::Client;
use rackd_protocol::api::Changed;
use serde::Serialize;
use std::{
    fmt::Display,
    io::{self, ErrorKind, IsTerminal, Write},
};

/// Names in one sentence; more would hide the sentence.
const NAMES_SHOWN: usize = 10;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Context {
    /// Print only JSON on standard output, errors too
    #[arg(long, global = true)]
    pub json: bool,
    /// Go ahead without asking
    #[arg(long, short, global = true)]
    pub yes: bool,
    #[command(flatten)]
    pub daemon: Daemon,
}

impl Context {
    pub fn client(&self) -> Result<Client> {
        self.daemon.client()
    }

    /// Prints the command's result: `value` under `--json`, else `text`.
    pub fn show<T: Serialize + ?Sized>(
        &self,
        value: &T,
        text: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        let mut text = match self.json {
            true => serde_json::to_string_pretty(value)?,
            false => text(value),
        };
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        print(&text).map(drop)
    }

    /// Returns only if the operator agrees to `action`, such as "delete web-1".
    pub fn confirm(&self, action: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !can_ask() {
            bail!(Usage::new(format!(
                "there is no terminal to ask on: add --yes to {action}"
            )));
        }
        write!(io::stderr(), "Go ahead and {action}? [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let agreed = matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes");
        ensure!(agreed, "not confirmed; nothing was changed");
        Ok(())
    }
}

pub(crate) fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Writes to standard output, and says whether anyone still reads it. A reader
/// that left is no failure, and must not cut a change short.
pub(crate) fn print(text: &str) -> Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write the output"),
    }
}

/// A line on standard error.
pub(crate) fn note(text: impl Display) {
    io::stderr().write_all(format!("{text}\n").as_bytes()).ok();
}

pub(crate) fn warn(text: impl Display) {
    let label = style("warning:").for_stderr().yellow().bold();
    note(format_args!("{label} {text}"));
}

/// The result of a change, after naming the racks that do not serve it yet.
pub(crate) fn settled<T>(changed: Changed<T>) -> T {
    for rack in &changed.racks_away {
        warn(match changed.racks_full.contains(rack) {
            true => {
                format!("rack {rack} cannot write to its disk, and gets this change once it can")
            }
            false => format!("rack {rack} is away, and gets this change when it connects"),
        });
    }
    changed.result
}

/// "1 node", "2 nodes".
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "a, b, c", or the first few "and 90 more".
pub(crate) fn some_of(names: impl IntoIterator<Item = impl Display>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(NAMES_SHOWN).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
