//! The program that runs on a node, inside the enlist image.

use clap::Parser;
use std::{path::PathBuf, process::ExitCode};

/// Reports a machine's hardware to its rack, then waits for orders.
///
/// It runs only in the image that `rackctl image build enlist` makes, and takes
/// its settings from the kernel's command line. It writes to a disk only under a
/// grant from its rack.
#[derive(Parser)]
#[command(name = "rack-agent", version)]
struct Arguments {
    /// For the image's `modprobe`: the files of modules that a first stage lacks
    #[arg(long, hide = true, num_args = 1..)]
    fetch: Vec<PathBuf>,
}

fn main() -> ExitCode {
    let ended = match &Arguments::parse().fetch[..] {
        [] => rackd_agent::run().map(drop),
        modules => rackd_agent::fetch_drivers(modules),
    };
    let Err(error) = ended else {
        return ExitCode::SUCCESS;
    };
    eprintln!("rack-agent: {error:#}");
    ExitCode::FAILURE
}
