//! The daemon.

use clap::{Parser, Subcommand};
use rackd::daemon::{self, Config};
use std::{path::PathBuf, process::ExitCode};

/// Boots and enlists the machines on a rack's admin network, holds a region's
/// site, or both. It runs in the foreground; drive it with rackctl.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  rackd --config /etc/rackd/rackd.toml\n  rackd check --config rackd.toml\n\nRACKD_LOG=debug logs every packet."
)]
struct Arguments {
    /// This host's file, which says which roles it has
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        default_value = "/etc/rackd/rackd.toml"
    )]
    config: PathBuf,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Validate the file, and start nothing
    Check,
    /// Make this host's region from a backup, in an empty state_dir or database
    Restore {
        /// From `rackctl backup`
        file: PathBuf,
    },
    /// Move the stopped region from SQLite to the empty database that the file names
    MoveToPostgres,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = Config::load(&arguments.config).and_then(|config| match arguments.command {
        Some(Command::Check) => {
            println!("{} is valid", arguments.config.display());
            Ok(())
        }
        Some(Command::Restore { file }) => report(daemon::restore(&config, &file)),
        Some(Command::MoveToPostgres) => report(daemon::move_to_postgres(&config)),
        None => daemon::run(config).map_err(|error| format!("rackd: {error:#}")),
    });
    outcome.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn report(outcome: anyhow::Result<String>) -> Result<(), String> {
    let done = outcome.map_err(|error| format!("rackd: {error:#}"))?;
    println!("{done}");
    Ok(())
}
