//! Writes the site folder: whole and valid, or not at all.

use crate::schema::Subject;
use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use rackd_daemon::Config;
use rackd_model::{DhcpMode, Name, Pool};
use rackd_net::interfaces::Selector;
use rackd_protocol::api::Error;
use rackd_sitefile as sitefile;
use serde::Serialize;
use std::{
    fs::{self, File},
    io::Write,
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

const FILES: [(&str, &str); 3] = [
    ("site.toml", include_str!("site.toml.j2")),
    (
        "user-data.yaml",
        include_str!("../../../config/user-data.yaml"),
    ),
    ("rackd.toml", include_str!("rackd.toml.j2")),
];

/// The first line of each TOML file leads editors to one of these.
const SCHEMAS: [(&str, Subject); 2] = [
    ("site.schema.json", Subject::Site),
    ("rackd.schema.json", Subject::Host),
];

#[derive(Serialize)]
pub(crate) struct Choices {
    pub rack: Name,
    pub interface: Selector,
    pub cidr: Ipv4Net,
    pub dhcp: DhcpMode,
    pub pool: Option<Pool>,
    pub gateway: Option<Ipv4Addr>,
    pub domain: Option<String>,
    pub ssh_keys: Vec<String>,
    pub backup_keys: Vec<String>,
}

pub(crate) fn check_free(folder: &Path) -> Result<()> {
    for path in FILES.map(|(name, _)| folder.join(name)) {
        ensure!(
            path.symlink_metadata().is_err(),
            Error::conflict(format!(
                "{} is there already, and init never overwrites: name another folder",
                path.display()
            ))
        );
    }
    Ok(())
}

pub(super) fn write(folder: &Path, choices: &Choices) -> Result<Vec<PathBuf>> {
    let mut templates = minijinja::Environment::new();
    templates.add_filter("toml", |text: String| toml::Value::String(text).to_string());
    let trial = tempfile::tempdir()?;
    let mut texts = Vec::new();
    for (name, template) in FILES {
        let text = templates.render_str(template, minijinja::value::Serde(choices))? + "\n";
        fs::write(trial.path().join(name), &text)?;
        texts.push((folder.join(name), text));
    }
    if let Err(found) = sitefile::load(&trial.path().join("site.toml")) {
        let each = found.0.iter().map(|it| {
            let key = it.path.last().map_or("", String::as_str);
            format!("\n  {key}: {}; {}", it.message, it.fix)
        });
        anyhow::bail!(
            "these choices make no site, so nothing was written:{}",
            each.collect::<String>()
        );
    }
    Config::load(&trial.path().join("rackd.toml"))?;
    for (name, subject) in SCHEMAS {
        let path = folder.join(name);
        if path.symlink_metadata().is_err() {
            texts.push((path, subject.text()));
        }
    }

    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let mut made = Vec::new();
    for (path, text) in texts {
        let written = File::create_new(&path).and_then(|mut file| {
            made.push(path.clone());
            file.write_all(text.as_bytes())
        });
        if let Err(error) = written {
            made.iter().for_each(|path| drop(fs::remove_file(path)));
            return Err(error).with_context(|| format!("cannot write {}", path.display()));
        }
    }
    Ok(made)
}
