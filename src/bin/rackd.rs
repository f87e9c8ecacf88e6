//! The daemon.

use clap::Parser;
use rackd_daemon as daemon;
use rackd_daemon::{Arguments, Command, Config};
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let config = Config::load(&arguments.config).map_err(|found| found.to_string());
    let outcome = config.and_then(|config| match arguments.command {
        Some(Command::Check) => {
            let region = config.region.as_ref();
            if let Some(files) = region.and_then(|it| it.certificate.as_ref()) {
                files.read().map_err(|error| format!("rackd: {error:#}"))?;
            }
            println!("{} is valid", arguments.config.display());
            Ok(())
        }
        Some(Command::Restore { file, identity }) => {
            report(daemon::restore(&config, &file, identity.as_deref()))
        }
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
