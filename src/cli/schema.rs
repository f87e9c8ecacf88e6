//! `rackctl schema`.

use super::output::print;
use anyhow::Result;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl schema site > site.schema.json
  rackctl schema api > openapi.json")]
pub(crate) struct Args {
    /// What to describe
    of: Subject,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Subject {
    /// site.toml, as a JSON Schema
    Site,
    /// rackd.toml, as a JSON Schema
    Host,
    /// The API, as an OpenAPI document
    Api,
    /// The API with the console's internal routes, for `scripts/test`
    #[value(hide = true)]
    Console,
}

impl Subject {
    pub(crate) fn text(self) -> String {
        let schema = match self {
            Self::Site => rackd_sitefile::schema(),
            Self::Host => rackd_daemon::Config::schema(),
            Self::Api => rackd_region::openapi(),
            Self::Console => rackd_region::console_openapi(),
        };
        format!("{schema:#}\n")
    }
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        print(&self.of.text()).map(drop)
    }
}
