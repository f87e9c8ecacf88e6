//! The operator's command line.

fn main() -> std::process::ExitCode {
    rackd::cli::main()
}
