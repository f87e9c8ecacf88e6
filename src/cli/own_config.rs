//! The flags that give a deployment its own user-data and variables.

use super::output::warn;
use anyhow::{Context as _, Result, anyhow};
use rackd_model::{ConfigKind, Secret, Var, limits};
use rackd_protocol::api::Deploy;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(crate) struct OwnConfigArgs {
    /// Cloud-init or Ignition in place of the profile's file, served as it is
    #[arg(long, value_name = "FILE")]
    user_data: Option<PathBuf>,
    /// A value for the profile's templates, as node.vars.NAME, for this deployment alone
    #[arg(long, value_name = "NAME=VALUE", value_parser = super::node_set::var)]
    var: Vec<(String, Var)>,
}

impl OwnConfigArgs {
    /// A request that has these two, and nothing else.
    pub(crate) fn read(&self) -> Result<Deploy> {
        Ok(Deploy {
            user_data: self.user_data.as_deref().map(read).transpose()?,
            vars: self.var.iter().cloned().collect(),
            ..Deploy::default()
        })
    }
}

/// Mistakes are left to the daemon, which knows the format that each profile takes.
fn read(path: &Path) -> Result<Secret> {
    let name = path.display();
    let bytes = rackd_storage::read_bytes(path, limits::USER_DATA_BYTES)
        .with_context(|| format!("cannot read the user-data {name}"))?;
    let text = String::from_utf8(bytes)
        .map_err(|_| anyhow!("{name} is not UTF-8 text; if it is compressed, unpack it"))?;
    if path.extension().is_some_and(|it| it == "j2") {
        warn(format_args!(
            "{name} is served as it is; only a profile's file is a template"
        ));
    }
    for found in rackd_sitefile::check_config(ConfigKind::guess(&text), text.as_bytes(), true) {
        if found.place().warning {
            let line = found.place().line.unwrap_or(1);
            warn(format_args!(
                "{name}:{line}: {}; {}",
                found.message, found.fix
            ));
        }
    }
    Ok(Secret::new(text))
}
