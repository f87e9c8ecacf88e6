//! `rackctl check`, `plan`, `apply` and `export`: the site file's commands.

use super::{
    failure::{Printed, refusal},
    output::{Context, count, note, print, settled},
    progress::Board,
};
use anyhow::{Result, ensure};
use console::Style;
use rackd_client::Client;
use rackd_model::{Site, plan::Plan};
use rackd_protocol::api::{Apply, Error};
use rackd_sitefile as sitefile;
use rackd_sitefile::Loaded;
use serde_json::json;
use std::path::{Path, PathBuf};

const UNCHANGED: &str = "nothing was changed";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Validate a site file and the files that it names, without a daemon
    #[command(after_help = "Example:\n  rackctl check site.toml")]
    Check {
        /// The site file
        file: PathBuf,
    },
    /// Show what applying a site file would change
    #[command(after_help = "Examples:
  rackctl plan site.toml --prune
  rackctl plan site.toml --check")]
    Plan {
        #[command(flatten)]
        wanted: Wanted,
        /// Exit 1 if there is anything to change
        #[arg(long)]
        check: bool,
    },
    /// Make the site match a file, all or nothing; it deploys and erases nothing
    #[command(after_help = "Examples:
  rackctl apply site.toml
  rackctl apply site.toml --yes --if-revision 41")]
    Apply {
        #[command(flatten)]
        wanted: Wanted,
        /// Apply only if the site is still at the revision that a plan showed
        #[arg(long, value_name = "N")]
        if_revision: Option<u64>,
    },
    /// Print the live site as a site file
    #[command(after_help = "Examples:
  rackctl export > site.toml
  rackctl export --zones zones --nameserver ns1.example.com")]
    Export {
        /// Write the site's DNS zones into this folder instead, for your own server
        #[arg(long, value_name = "FOLDER", requires = "nameserver")]
        zones: Option<PathBuf>,
        /// The name of the server that will have the zones
        #[arg(long, value_name = "NAME", requires = "zones")]
        nameserver: Option<String>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Wanted {
    /// The site file
    file: PathBuf,
    /// Also remove what a file once declared and this one does not
    #[arg(long)]
    prune: bool,
    /// Make the file the owner of what it lists and the API or OpenTofu owns
    #[arg(long)]
    take_over: bool,
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Check { file } => check(context, &file),
            Self::Plan { wanted, check } => {
                let (_, _, plan) = wanted.plan(&context.client()?)?;
                context.show(&plan, |plan| coloured(plan, Style::new()))?;
                let differs = Printed(format!("the site differs from {}", wanted.file.display()));
                ensure!(!check || plan.changes.is_empty(), differs);
                Ok(())
            }
            Self::Apply {
                wanted,
                if_revision,
            } => apply(context, &wanted, if_revision),
            Self::Export {
                zones: Some(folder),
                nameserver: Some(name),
            } => super::zones::export(context, &folder, &name),
            Self::Export { .. } => context.show(&context.client()?.site()?, |live| {
                sitefile::export(&live.declaration)
            }),
        }
    }
}

impl Wanted {
    fn plan(&self, client: &Client) -> Result<(Loaded, Apply, Plan)> {
        // If the region is away, the file's mistakes come first, and then planning says so.
        let live = client.site().ok().map(|live| {
            let (all, mut staying) = (live.declaration.site, Site::default());
            (live.api_parts.iter()).for_each(|part| part.copy(&all, &mut staying));
            if self.prune { staying } else { all }
        });
        let mut loaded = load(&self.file, live.as_ref())?;
        let request = Apply {
            declaration: std::mem::take(&mut loaded.declaration),
            prune: self.prune,
            take_over: self.take_over,
            if_revision: None,
        };
        let _busy = Board::quiet("Planning");
        let plan = client
            .plan(&request)
            .map_err(|error| located(&loaded, error))?;
        Ok((loaded, request, plan))
    }
}

fn check(context: &Context, file: &Path) -> Result<()> {
    let loaded = load(file, None)?;
    let declaration = &loaded.declaration;
    context.show(&json!({ "warnings": loaded.warnings }), |_| {
        format!(
            "{} is valid: {}, {}, {} and {}.",
            file.display(),
            count(declaration.site.subnets.len(), "subnet"),
            count(declaration.site.profiles.len(), "profile"),
            count(declaration.site.roles.len(), "role"),
            count(declaration.nodes.len(), "node"),
        )
    })
}

fn apply(context: &Context, wanted: &Wanted, if_revision: Option<u64>) -> Result<()> {
    let client = &context.client()?;
    let (loaded, mut request, plan) = wanted.plan(client)?;
    ensure!(
        if_revision.is_none_or(|reviewed| reviewed == plan.revision),
        Error::conflict(format!(
            "the site is at revision {}, not the one given: review a new plan; nothing was changed",
            plan.revision
        ))
    );
    request.if_revision = if_revision;
    let asks = !context.yes && !plan.changes.is_empty();
    if asks {
        match context.json {
            true => note(coloured(&plan, Style::new().for_stderr()).trim_end()),
            false => print(&coloured(&plan, Style::new())).map(drop)?,
        }
        context.confirm("apply this plan")?;
    }
    if !context.yes {
        request.if_revision = Some(plan.revision);
    }
    let busy = Board::quiet("Applying");
    for (blob, content) in &loaded.files {
        client.upload(&mut content.as_slice(), Some(blob.size))?;
    }
    let changed = client
        .apply(&request)
        .map_err(|error| located(&loaded, error))?;
    drop(busy);
    let mut fields = changed.result.changes.iter().flat_map(|it| &it.fields);
    let protects = fields.any(|it| it.key == "protected" && it.after.as_deref() == Some("true"));
    let applied = match protects {
        true => super::life::acknowledged(changed, "protection")?,
        false => settled(changed),
    };
    context.show(&applied, |applied| {
        let unseen = (!asks).then(|| coloured(applied, Style::new()));
        let done = (!applied.changes.is_empty()).then_some("Applied.");
        unseen.unwrap_or_default() + done.unwrap_or_default()
    })
}

fn load(file: &Path, live: Option<&Site>) -> Result<Loaded> {
    let loaded = sitefile::load_over(file, live).map_err(|found| refusal(found, UNCHANGED))?;
    for warning in &loaded.warnings {
        note(format_args!("{warning}\n"));
    }
    Ok(loaded)
}

/// Gives the region's problems their lines in the file.
fn located(loaded: &Loaded, error: Error) -> anyhow::Error {
    match error.problems.as_slice() {
        [] => error.into(),
        problems => refusal(loaded.locator.locate(problems), UNCHANGED).into(),
    }
}

pub(crate) fn coloured(plan: &Plan, plain: Style) -> String {
    let line = |line: &str| {
        let style = match line.chars().next() {
            Some('+') => plain.clone().green(),
            Some('-') => plain.clone().red(),
            Some('~') => plain.clone().yellow(),
            _ => plain.clone(),
        };
        format!("{}\n", style.apply_to(line.replace(char::is_control, " ")))
    };
    plan.to_string().lines().map(line).collect()
}
