//! The daemon.

use clap::Parser;
use rackd_daemon as daemon;
use rackd_daemon::{Arguments, Command, Config};
use rackd_model::Problems;
use std::process::ExitCode;

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => return ExitCode::SUCCESS,
        // Editors look for `file:line` at the start of a line.
        Err(error) if error.is::<Problems>() => eprintln!("{error}"),
        Err(error) => eprintln!("rackd: {error:#}"),
    }
    ExitCode::FAILURE
}

fn run(arguments: Arguments) -> anyhow::Result<()> {
    let config = Config::load(&arguments.config)?;
    let done = match arguments.command {
        Some(Command::Check) => {
            if let Some(files) = config.region.and_then(|it| it.certificate) {
                files.read()?;
            }
            format!("{} is valid", arguments.config.display())
        }
        Some(Command::Restore { file, identity }) => {
            daemon::restore(&config, &file, identity.as_deref())?
        }
        Some(Command::MoveToPostgres) => daemon::move_to_postgres(&config)?,
        None => return daemon::run(config),
    };
    println!("{done}");
    Ok(())
}
