//! `rackctl completions` and `rackctl man-pages`, both made from the command lines' own definitions.

mod pages;

use super::{Cli, output::Context, output::count};
use anyhow::{Context as _, Result};
use clap::{Arg, CommandFactory, ValueEnum, builder::PossibleValuesParser};
use rackd_daemon as daemon;
use rackd_model::{Arch, DhcpMode, Erase, State};
use rackd_protocol::api::TokenRole;
use rackd_recipes::Recipe;
use serde_json::json;
use std::{any::TypeId, fs, path::PathBuf};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print the script with which a shell completes commands and flags
    #[command(after_help = "Examples:
  source <(rackctl completions bash)
  rackctl completions fish > ~/.config/fish/completions/rackctl.fish")]
    Completions {
        /// The shell that will read it
        shell: Shell,
        /// The program to complete
        #[arg(default_value = "rackctl")]
        program: Program,
    },
    /// Write the man pages of rackd, rackctl and their files
    #[command(after_help = "Example:\n  sudo rackctl man-pages /usr/local/share/man")]
    ManPages {
        /// Where to put man1, man5 and man8
        folder: PathBuf,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Shell {
    Bash,
    Zsh,
    Fish,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Program {
    Rackctl,
    Rackd,
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Completions { shell, program } => {
                let script = completions(shell, program)?;
                context.show(&json!({ "script": script }), |_| script.clone())
            }
            Self::ManPages { folder } => {
                let mut files = Vec::new();
                for page in pages::all()? {
                    let section = folder.join(format!("man{}", page.section));
                    let path = section.join(format!("{}.{}", page.name, page.section));
                    fs::create_dir_all(section)
                        .and_then(|()| fs::write(&path, page.roff))
                        .with_context(|| format!("cannot write {}", path.display()))?;
                    files.push(path);
                }
                context.show(&json!({ "files": files }), |_| {
                    let pages = count(files.len(), "page");
                    format!("Wrote {pages} under {}.", folder.display())
                })
            }
        }
    }
}

impl Program {
    fn command(self) -> clap::Command {
        match self {
            Self::Rackctl => Cli::command(),
            Self::Rackd => daemon::Arguments::command(),
        }
        // It would repeat the whole tree of commands.
        .disable_help_subcommand(true)
    }
}

fn completions(shell: Shell, program: Program) -> Result<String> {
    let shell = match shell {
        Shell::Bash => clap_complete::Shell::Bash,
        Shell::Zsh => clap_complete::Shell::Zsh,
        Shell::Fish => clap_complete::Shell::Fish,
    };
    let mut command = with_words(without_hidden(program.command()));
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    Ok(String::from_utf8(script)?)
}

/// The scripts would offer a hidden command, and clap can only add commands, so
/// its parent is made anew.
fn without_hidden(command: clap::Command) -> clap::Command {
    if !command.get_subcommands().any(clap::Command::is_hide_set) {
        return command.mut_subcommands(without_hidden);
    }
    let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    // clap keeps only names that live for ever, and this runs once.
    let name: &'static str = command.get_name().to_owned().leak();
    clap::Command::new(name)
        .about(command.get_about().cloned().unwrap_or_default())
        .args(command.get_arguments())
        .subcommands(shown.cloned().map(without_hidden))
}

/// Tells clap the words of the types that parse themselves.
fn with_words(command: clap::Command) -> clap::Command {
    macro_rules! offer {
        ($arg:ident: $($type:ty),+) => {$(
            if $arg.get_value_parser().type_id() == TypeId::of::<$type>() {
                let words = <$type>::ALL.iter().map(|word| word.as_str());
                return $arg.value_parser(PossibleValuesParser::new(words));
            }
        )+};
    }
    let offer = |arg: Arg| {
        offer!(arg: Arch, DhcpMode, Erase, Recipe, State, TokenRole);
        arg
    };
    command.mut_args(offer).mut_subcommands(with_words)
}
