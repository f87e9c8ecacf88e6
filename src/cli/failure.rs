//! How a command that failed tells of it, and its exit status.

use super::output::{note, print};
use console::style;
use rackd_model::{Problems, printable};
use rackd_protocol::api;
use serde::Serialize;
use serde_json::json;
use std::{fmt::Write, process::ExitCode};

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
/// Of one problem, which can quote what a node sent.
const PROBLEM_CHARS: usize = 2048;

/// The command line is wrong in a way that its parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(String);

impl Usage {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(crate) fn of(problem: rackd_model::Problem) -> Self {
        Self(problem.to_string())
    }
}

/// The command has printed its result, and that result is a failure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Printed(pub String);

/// The refusal of a file with these mistakes, each with its place there.
pub(crate) fn refusal(found: Problems, outcome: &str) -> api::Error {
    let error = api::Error::invalid(format!("{}; {outcome}", found.summary()));
    api::Error {
        problems: found.0,
        ..error
    }
}

pub(crate) fn report(error: &anyhow::Error, json: bool) -> ExitCode {
    let known = error.downcast_ref::<api::Error>().cloned();
    let mut shaped = api::Error {
        message: format!("{error:#}"),
        ..known.unwrap_or_else(|| api::Error::invalid(""))
    };
    let value = json!(shaped);
    let placed = (shaped.problems).extract_if(.., |one| !one.place().file.is_empty());
    let listing: String = placed.map(|one| format!("{one}\n")).collect();
    if !listing.is_empty() {
        note(listing);
    }
    let label = style("error:").for_stderr().red().bold();
    note(format_args!("{label} {}", in_words(&shaped)));
    if json && !error.is::<Printed>() {
        print_json(&value);
    }
    ExitCode::from(if error.is::<Usage>() {
        WRONG_USAGE
    } else {
        FAILED
    })
}

/// For a command line that did not parse, or that asked for help.
pub(crate) fn report_usage(error: &clap::Error) -> ExitCode {
    error.print().ok();
    if !error.use_stderr() {
        return ExitCode::SUCCESS;
    }
    let mut flags = std::env::args_os().skip(1).take_while(|arg| arg != "--");
    if flags.any(|flag| flag == "--json") {
        let text = error.to_string();
        let message = text.strip_prefix("error: ").unwrap_or(&text);
        print_json(&api::Error::invalid(message.trim()));
    }
    ExitCode::from(WRONG_USAGE)
}

fn in_words(error: &api::Error) -> String {
    let mut text = error.message.clone();
    for problem in &error.problems {
        let line = printable(&problem.to_string(), PROBLEM_CHARS);
        // The message of a lone problem is that problem.
        if !error.message.contains(&line) {
            write!(text, "\n  {line}").ok();
        }
    }
    text
}

fn print_json(error: &impl Serialize) {
    print(&format!("{}\n", json!({ "error": error }))).ok();
}
