//! The daemon's command line, from which its man page and completions are made too.

use clap::{Parser, Subcommand};
use std::path::PathBuf;

/// Boots and enlists the machines on a rack's admin network, holds a region's
/// site, or both. It runs in the foreground; drive it with rackctl.
#[derive(Parser)]
#[command(
    name = "rackd",
    version,
    after_help = "Examples:\n  rackd --config /etc/rackd/rackd.toml\n  rackd check --config rackd.toml\n\nRACKD_LOG=debug logs every packet."
)]
pub struct Arguments {
    /// This host's file, which says which roles it has
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        default_value = "/etc/rackd/rackd.toml"
    )]
    pub config: PathBuf,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Validate the file, and start nothing
    Check,
    /// Make this host's region from a backup, in an empty state_dir or database
    Restore {
        /// From `rackctl backup`
        file: PathBuf,
        /// A private key that it was encrypted to: age's, or one for SSH
        #[arg(long, value_name = "FILE")]
        identity: Option<PathBuf>,
    },
    /// Move the stopped region from SQLite to the empty database that the file names
    MoveToPostgres,
}
