//! `rackctl lab`: a whole site on one machine. `docs/how-to/lab.md` describes it.

mod console;
mod estate;
mod status;
mod up;
mod web;

use super::output::Context;
use anyhow::{Context as _, Result};
use rackd_lab::{LabFile, Loss, REGION_PORT, Sandbox, relay};
use rackd_model::{Label, Name, Span};
use serde_json::json;
use std::path::PathBuf;

const DEFAULT_DIR: &str = "/var/lib/rackd-lab";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo rackctl lab up")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    /// The lab's folder, which `down` removes; each folder is a lab of its own
    #[arg(long, global = true, value_name = "FOLDER", default_value = DEFAULT_DIR)]
    dir: PathBuf,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Build a site in network namespaces, and take two blank VMs to a configured OS
    #[command(
        after_help = "Examples:\n  sudo rackctl lab up\n  sudo rackctl lab up config/triangle.toml"
    )]
    Up {
        /// A lab file, to build its racks, links and machines instead
        file: Option<PathBuf>,
    },
    /// Drop all that crosses a link, and tell neither end
    #[command(after_help = "Example:\n  sudo rackctl lab cut office-dc0 dc0-dc1")]
    Cut {
        /// From `rackctl lab status`
        #[arg(required = true)]
        link: Vec<Name>,
    },
    /// Undo `cut`
    #[command(after_help = "Example:\n  sudo rackctl lab mend office-dc0")]
    Mend {
        /// From `rackctl lab status`
        #[arg(required = true)]
        link: Vec<Name>,
    },
    /// Carry one link's frames; `up` starts it
    #[command(
        hide = true,
        after_help = "Example:\n  rackctl lab relay port0 port1 10ms 1%"
    )]
    Relay {
        /// A tap
        one: String,
        /// Another tap
        other: String,
        /// Each way
        delay: Span,
        /// Each way
        loss: Loss,
    },
    /// Show the lab's nodes and links, and how to reach them; exit 1 unless it is up
    #[command(after_help = "Example:\n  sudo rackctl lab status --json")]
    Status,
    /// Attach to a node's serial console, or without a terminal print what it has shown
    #[command(after_help = "Example:\n  sudo rackctl lab console uefi-1")]
    Console {
        /// bios-1 or uefi-1, or a machine of the lab file
        node: Label,
    },
    /// Serve the lab's web console on this host's loopback until Ctrl-C, and print a token
    #[command(after_help = "Example:\n  sudo rackctl lab web")]
    Web {
        /// 0 takes any that is free
        #[arg(long, default_value_t = REGION_PORT)]
        port: u16,
    },
    /// End and remove all that the lab made, except the cache of images
    #[command(after_help = "Example:\n  sudo rackctl lab down")]
    Down,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        if context.daemon.is_named() {
            anyhow::bail!(super::failure::Usage::new(
                "a lab has daemons of its own: choose it with --dir, not --socket or --url"
            ));
        }
        Sandbox::need_root()?;
        let dir = std::path::absolute(&self.dir).context("--dir must name a folder")?;
        match self.command {
            Command::Up { file } => {
                let file = file.as_deref().map(LabFile::load).transpose()?;
                up::run(context, &dir, file.as_ref())
            }
            Command::Cut { link } => estate::set(context, &dir, &link, false),
            Command::Mend { link } => estate::set(context, &dir, &link, true),
            Command::Relay {
                one,
                other,
                delay,
                loss,
            } => relay([&one, &other], delay.0, loss),
            Command::Status => status::run(context, &dir),
            Command::Console { node } => console::run(context, &dir, &node),
            Command::Web { port } => web::run(context, &dir, port),
            Command::Down => {
                let removed = Sandbox::remove_at(&dir)?;
                context.show(&json!({ "removed": removed }), |_| match removed {
                    true => "The lab is gone.".to_owned(),
                    false => format!("There is no lab in {}.", dir.display()),
                })
            }
        }
    }
}
