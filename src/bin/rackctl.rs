//! The operator's command line.

fn main() -> std::process::ExitCode {
    rackd_cli::main()
}
