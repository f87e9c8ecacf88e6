//! `rackctl secret`. A value comes only from standard input, so that it shows
//! in no process list and no shell history.

use super::{
    output::{Context, settled},
    table::{relative, table},
};
use anyhow::{Context as _, Result, ensure};
use console::Term;
use rackd_model::{Name, Secret, Time, limits::SECRET_BYTES};
use std::io::{self, IsTerminal, Read};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Store a secret from standard input; one trailing newline is dropped
    #[command(after_help = "Examples:
  rackctl secret set pull-secret < pull.json
  rackctl secret set bmc      # asks, without echo")]
    Set {
        /// What templates call it
        name: Name,
    },
    /// List the secrets' names; a value is never shown
    #[command(after_help = "Example:\n  rackctl secret list")]
    List,
    /// Remove a secret
    #[command(after_help = "Example:\n  rackctl secret remove bmc")]
    Remove {
        /// From `rackctl secret list`
        name: Name,
    },
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        match self {
            Self::Set { name } => {
                let value = if io::stdin().is_terminal() {
                    ask(&name)?
                } else {
                    read(io::stdin())?
                };
                ensure!(
                    !value.is_empty(),
                    "the value is empty: give it on standard input"
                );
                let stored = settled(client.set_secret(&name, Secret::new(value), None)?);
                context.show(&stored, |_| format!("Stored secret {name}."))
            }
            Self::List => context.show(&client.secrets()?, |secrets| {
                let now = Time::now();
                let rows = secrets
                    .iter()
                    .map(|it| [it.name.to_string(), relative(it.updated, now)]);
                table(["NAME", "UPDATED"], rows)
            }),
            Self::Remove { name } => {
                let gone = settled(client.remove_secret(&name)?);
                context.show(&gone, |_| format!("Removed secret {name}."))
            }
        }
    }
}

fn ask(name: &Name) -> Result<String> {
    let terminal = Term::stderr();
    ensure!(
        terminal.is_term(),
        "there is no terminal to ask on: pipe the value in"
    );
    terminal.write_str(&format!("Value of {name} (one line, not shown): "))?;
    Ok(terminal.read_secure_line()?)
}

fn read(input: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    // Room for a byte-order mark, a line ending, and one byte to show that there is more.
    let mut input = input.take(SECRET_BYTES as u64 + 6);
    input
        .read_to_end(&mut bytes)
        .context("cannot read standard input")?;
    let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
    let value = (text.strip_suffix("\r\n").or(text.strip_suffix('\n'))).unwrap_or(&text);
    ensure!(
        !damaged,
        "the value is not UTF-8 text: encode it first, with base64 for example"
    );
    ensure!(
        value.len() <= SECRET_BYTES && input.limit() > 0,
        "a secret holds at most {} MiB",
        SECRET_BYTES >> 20
    );
    Ok(value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_ending_is_dropped_and_no_more() {
        for (input, value) in [("a", "a"), ("a\n", "a"), ("a\r\n", "a"), (" a\n\n", " a\n")] {
            assert_eq!(read(input.as_bytes()).unwrap(), value);
        }
    }

    #[test]
    fn a_byte_order_mark_is_no_part_of_the_value() {
        for input in [&b"\xef\xbb\xbfpw\r\n"[..], b"\xff\xfep\0w\0\r\0\n\0"] {
            assert_eq!(read(input).unwrap(), "pw");
        }
    }

    #[test]
    fn a_value_past_the_limit_is_refused_and_not_cut() {
        let full = "x".repeat(SECRET_BYTES);
        assert_eq!(read(format!("{full}\r\n").as_bytes()).unwrap(), full);
        assert!(read(format!("{full}\r\nx").as_bytes()).is_err());
        assert!(read(io::repeat(b'x')).is_err());
    }
}
