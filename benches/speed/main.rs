//! Measures rackd beside its peers, and prints a Markdown table. `benches/run`
//! starts it, and `docs/design/performance.md` gives each row's method.
//!
//! To add a row, write a function in `rows/` that adds [`table::Line`]s to the
//! table, and list it in [`rows::ALL`].

// Nothing outside can import from a benchmark.
#![expect(unreachable_pub)]

// The tests' own build finds what nobody uses.
#[expect(dead_code, unused_imports)]
#[path = "../../tests/it/harness/mod.rs"]
mod harness;

mod cores;
mod load;
mod peers;
mod rig;
mod rows;
mod table;

use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::process::ExitCode;
use table::Table;

/// Measures rackd beside its peers. It exits with 1 if a target is missed.
#[derive(Parser)]
#[command(name = "benches/run")]
struct Arguments {
    /// The rows to measure; all of them if none is named
    #[arg(value_name = "ROW", value_parser = rows::ALL.iter().map(|row| row.0).collect::<Vec<_>>())]
    rows: Vec<String>,
    /// How often each server takes its turn
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Divide the sites of the rows `sweep` and `racks` by this, for a quick look
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=50))]
    shrink: u32,
    /// Name the rows, and measure nothing
    #[arg(long)]
    list: bool,
    /// `cargo bench` passes it, and `cargo test --all-targets` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();

    if arguments.list || !arguments.bench {
        rows::ALL.iter().for_each(|(name, _)| println!("{name}"));
        return ExitCode::SUCCESS;
    }
    // Each simulated machine has a socket.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let mut table = Table::new(arguments.rounds.into(), arguments.shrink);
    for (name, measure) in rows::ALL {
        if arguments.rows.is_empty() || arguments.rows.iter().any(|row| row == name) {
            eprintln!("==> {name}");
            cores::on(cores::Core::Load, || measure(&mut table));
        }
    }
    print!("{table}");
    ExitCode::from(u8::from(!table.all_met()))
}
