//! `rackctl`: its commands, and how each ends. `docs/reference/commands.md` is made from them.
//!
//! Results go to standard output through [`Context`], and everything else
//! (progress, questions, notes, errors) to standard error.

mod allocate;
mod audit;
mod backup;
mod checksum;
mod cluster;
pub mod connect;
mod describe;
mod diagnose;
mod enlist;
mod events;
mod failure;
mod hardware;
pub mod image;
mod import;
mod init;
mod inspect;
mod inventory;
pub mod invite;
mod kernel;
mod lab;
pub mod life;
mod logs;
mod manual;
mod netbox;
mod node;
mod node_set;
mod output;
mod own_config;
pub mod power;
mod progress;
mod rack;
mod redeploy;
mod schema;
mod secret;
mod select;
mod serial;
mod site;
mod source;
mod status;
mod table;
mod token;
pub mod upload;
pub mod watch;
mod zones;

use clap::{Parser, Subcommand};
use output::Context;
use std::process::ExitCode;

/// Take blank machines to a configured OS
#[derive(Parser)]
#[command(
    name = "rackctl",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  rackctl apply site.toml
  rackctl enlist accept --all --role worker
  rackctl node deploy --role worker --wait
  rackctl why web-1

Exit status: 0 done, 1 failed, 2 wrong usage."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

#[derive(Subcommand)]
enum Command {
    /// Show the daemon's roles, racks, link and backlog
    #[command(after_help = "Example:\n  until rackctl status; do sleep 1; done")]
    Status,
    /// Write a first site folder, from a few questions or from flags
    Init(init::Args),
    #[command(flatten)]
    Site(site::Command),
    /// Print the schema of a file or of the API, with no daemon
    Schema(schema::Args),
    /// Let racks join, and accept, reject or declare machines
    #[command(subcommand, after_help = "Example:\n  rackctl enlist accept --all")]
    Enlist(enlist::Command),
    /// Look at nodes, change them, deploy and release them
    #[command(
        subcommand,
        after_help = "Example:\n  rackctl node deploy web-1 --wait"
    )]
    Node(node::Command),
    /// Bring whole clusters up and down
    #[command(subcommand, after_help = "Example:\n  rackctl cluster up k8s")]
    Cluster(cluster::Command),
    /// Take nodes and addresses from NetBox, and write back to it
    #[command(subcommand, after_help = "Example:\n  rackctl netbox sync --dry-run")]
    Netbox(netbox::Command),
    /// Tell how a machine's boot went, and why it stopped
    Why(diagnose::WhyArgs),
    /// Check the racks before anyone powers on; exit 1 on any error
    Doctor(diagnose::DoctorArgs),
    /// Show what happened, and who did it
    Events(events::Args),
    /// Show each change that a person made; unlike events, these are kept for ever
    Audit(audit::Args),
    /// Print the nodes for Ansible or SSH
    Inventory(inventory::Args),
    /// Look at DHCP leases
    #[command(subcommand, after_help = "Example:\n  rackctl lease list")]
    Lease(rack::LeaseCommand),
    /// List and remove the racks that have joined
    #[command(subcommand, after_help = "Example:\n  rackctl rack list")]
    Rack(rack::Command),
    /// Build, add and remove boot images
    #[command(subcommand, after_help = "Example:\n  rackctl image build enlist")]
    Image(image::Command),
    /// Keep the secrets that templates name
    #[command(
        subcommand,
        after_help = "Example:\n  rackctl secret set pull-secret < pull.json"
    )]
    Secret(secret::Command),
    /// Create and revoke tokens for access over HTTPS
    #[command(
        subcommand,
        after_help = "Example:\n  rackctl token create --role viewer"
    )]
    Token(token::Command),
    /// Write the whole region to a file, while it runs
    Backup(backup::Args),
    /// Run a whole site, with real VMs, on this machine
    Lab(lab::Args),
    #[command(flatten)]
    Manual(manual::Command),
}

impl Command {
    fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Status => status::run(context),
            Self::Init(args) => args.run(context),
            Self::Inventory(args) => args.run(context),
            Self::Site(command) => command.run(context),
            Self::Schema(args) => args.run(),
            Self::Enlist(command) => command.run(context),
            Self::Node(command) => command.run(context),
            Self::Cluster(command) => command.run(context),
            Self::Netbox(command) => command.run(context),
            Self::Why(args) => args.run(context),
            Self::Doctor(args) => args.run(context),
            Self::Events(args) => args.run(context),
            Self::Audit(args) => args.run(context),
            Self::Lease(command) => command.run(context),
            Self::Rack(command) => command.run(context),
            Self::Image(command) => command.run(context),
            Self::Secret(command) => command.run(context),
            Self::Token(command) => command.run(context),
            Self::Backup(args) => args.run(context),
            Self::Lab(args) => args.run(context),
            Self::Manual(command) => command.run(context),
        }
    }
}

pub fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(Cli { command, context }) => match command.run(&context) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => failure::report(&error, context.json),
        },
        Err(error) => failure::report_usage(&error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::CommandFactory;
    #[test]
    fn every_command_has_an_example() {
        Cli::command().debug_assert();
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string);
            let shown = help.is_some_and(|help| help.contains("rackctl "));
            assert!(shown, "{} has no example", command.get_name());
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
