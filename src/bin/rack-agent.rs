//! The program that runs on a node, inside the enlist image.

use clap::Parser;
use std::process::ExitCode;

/// Reports a machine's hardware to its rack, then waits for orders.
///
/// It runs only in the image that `rackctl image build enlist` makes, and takes
/// its settings from the kernel's command line. It writes to a disk only under a
/// grant from its rack.
#[derive(Parser)]
#[command(name = "rack-agent", version)]
struct Arguments {}

fn main() -> ExitCode {
    Arguments::parse();
    let Err(error) = rackd_agent::run();
    eprintln!("rack-agent: {error:#}");
    ExitCode::FAILURE
}
