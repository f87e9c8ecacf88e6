//! cloud-init's three files for a rack controller.

use super::{interfaces::Interfaces, package::Placed};
use anyhow::{Context, Result, ensure};
use minijinja::{Environment, value::Serde};
use rackd_model::Id;
use rackd_protocol::api::{Error, JoinToken};
use rackd_rack::RegionUrl;
use serde::Serialize;
use serde_json::json;
use std::{fs, io::Write, path::Path};
use tempfile::NamedTempFile;

/// As NoCloud calls them.
const FILES: [&str; 3] = ["user-data", "network-config", "meta-data"];

pub(super) struct Recipe<'a> {
    pub join: &'a JoinToken,
    pub interfaces: &'a Interfaces,
    pub regions: &'a [RegionUrl],
    pub ssh_keys: &'a [String],
    /// The region's CA, as PEM.
    pub authority: &'a str,
    pub package: &'a Placed,
}

#[derive(Serialize)]
pub(super) struct Seed {
    user_data: String,
    network_config: String,
    meta_data: String,
}

impl Seed {
    pub(super) fn of(recipe: &Recipe<'_>) -> Result<Self> {
        let (rack, Interfaces { transit, admin }) = (&recipe.join.rack, recipe.interfaces);
        let mut values = json!({
            "rack": rack,
            "hostname": rack.as_str().replace(['.', '_'], "-"),
            // A new id makes cloud-init run again on a disk that had another seed.
            "instance": format!("rackd-{}", Id::random()),
            "token": recipe.join.token,
            "authority": recipe.authority,
            "regions": recipe.regions,
            "ssh_keys": recipe.ssh_keys,
            "transit": transit,
            "admin": admin,
            "script": include_str!("rackd-join"),
            "arguments": recipe.package.arguments(recipe.regions),
        });
        let mut templates = Environment::new();
        templates.add_filter("yaml", |text: String| quoted(&text));
        templates.add_filter("toml", |text: String| toml::Value::String(text).to_string());
        templates.add_filter("block", |text: String| block(&text));
        let render = |template, values: &serde_json::Value| {
            anyhow::Ok(templates.render_str(template, Serde(values))? + "\n")
        };
        values["host_file"] = render(include_str!("rackd.toml.j2"), &values)?.into();
        Ok(Self {
            user_data: render(include_str!("user-data.j2"), &values)?,
            network_config: render(include_str!("network-config.j2"), &values)?,
            meta_data: render(include_str!("meta-data.j2"), &values)?,
        })
    }

    /// The user-data and the network config, as two YAML documents.
    pub(super) fn stream(&self) -> String {
        format!("{}---\n{}", self.user_data, self.network_config)
    }

    /// Writes files that only their owner can read, and says so.
    pub(super) fn write(&self, folder: &Path) -> Result<String> {
        let texts = [&self.user_data, &self.network_config, &self.meta_data];
        let mut said = String::new();
        for (path, text) in FILES.map(|name| folder.join(name)).iter().zip(texts) {
            let write = || {
                let mut file = NamedTempFile::new_in(folder)?;
                file.write_all(text.as_bytes())?;
                anyhow::Ok(file.persist_noclobber(path)?)
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
            said += &format!("Wrote {}\n", path.display());
        }
        Ok(said)
    }
}

/// Makes the folder, and sees that the files can be written there.
pub(super) fn prepare(folder: &Path) -> Result<()> {
    for path in FILES.map(|name| folder.join(name)) {
        ensure!(
            path.symlink_metadata().is_err(),
            Error::conflict(format!(
                "{} is there already: remove it, or give --seed another folder",
                path.display()
            ))
        );
    }
    fs::create_dir_all(folder)
        .and_then(|()| NamedTempFile::new_in(folder).map(drop))
        .with_context(|| format!("cannot write in {}", folder.display()))
}

/// Any text as one YAML string. JSON's quoting would not do: it leaves in
/// characters that YAML forbids, or takes for the end of a line.
fn quoted(text: &str) -> String {
    let each = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    });
    format!("\"{}\"", String::from_iter(each))
}

/// The `content` of an entry in `write_files`: line by line where that is safe.
fn block(text: &str) -> String {
    let plain = text.chars().all(|c| matches!(c, ' '..='~' | '\n'));
    if !(plain && text.starts_with(|c: char| c.is_ascii_graphic())) {
        return quoted(text);
    }
    let lines = text.lines().map(|line| match line {
        "" => "\n".to_owned(),
        _ => format!("\n      {line}"),
    });
    format!("|{}", String::from_iter(lines))
}
