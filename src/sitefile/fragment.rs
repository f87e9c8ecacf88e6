//! Reads a part of a site that comes as values, and not as a file: an OpenTofu resource.

use super::{configs, notes::Notes, rules, source::Source, trial_clusters};
use rackd_model::{Blob, Declaration, Problem, Site, check, plan};
use std::{collections::BTreeMap, path::Path};
use toml::de::DeTable;

/// The parts that it names may not exist yet, so its problems are sorted by what they rest on.
pub struct Fragment {
    /// With stand-ins for what could not be read.
    pub declaration: Declaration,
    pub files: BTreeMap<Blob, Vec<u8>>,
    /// Values that cannot be read.
    pub mistakes: Vec<Problem>,
    /// What is wrong with it as a whole site of its own.
    pub alone: Vec<Problem>,
    /// What is wrong with the files that it names, and with its templates in `live`.
    pub in_files: Vec<Problem>,
}

impl Fragment {
    /// `keys` are as in a site file. Paths count from the working folder.
    pub fn read(keys: &toml::Table, live: &Site) -> Result<Self, Problem> {
        let source = Source::new(String::new(), keys.to_string());
        let root = DeTable::parse(source.text())
            .map_err(|error| Problem::new(&[], error.message(), "nest its values less deeply"))?;
        let mut notes = Notes::new(&source);
        let mut declaration = rules::declaration(root.get_ref(), Some(live), &mut notes)?;
        let assigned = trial_clusters::assigned(&Declaration {
            site: plan::laid_over(live, &declaration.site),
            nodes: declaration.nodes.clone(),
        });
        let configs = configs::read(Path::new(""), &mut declaration, &assigned);
        let mut alone = check::declaration(&declaration);
        alone.retain(|problem| !notes.explains(problem, &declaration));
        Ok(Self {
            declaration,
            files: configs.files,
            mistakes: notes.problems,
            alone,
            in_files: [configs.problems, configs.in_files].concat(),
        })
    }
}
