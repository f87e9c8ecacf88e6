//! The site file: reads it and the files that it names, reporting every mistake
//! at once with its line, and writes a declaration back as TOML.

mod bulk;
mod cloud_config;
mod clusters;
mod configs;
mod diagnostic;
mod export;
mod ignition;
mod keys;
mod locator;
mod planes;
mod power;
mod reader;
mod rehearsal;
mod schema;
mod services;
#[cfg(test)]
mod tests;
mod user_data;
mod webhooks;

pub use diagnostic::{Diagnostic, Diagnostics, Severity};
pub use export::export;
pub use locator::Locator;
pub use schema::schema;

use diagnostic::Source;
use rackd_model::{Blob, Declaration, check, limits};
use rackd_storage::read_bytes;
use reader::Notes;
use std::{collections::BTreeMap, io, path::Path};
use toml::de::DeTable;

#[derive(Debug)]
pub struct Loaded {
    pub declaration: Declaration,
    /// The content of each file that a profile names, to upload before applying.
    pub files: BTreeMap<Blob, Vec<u8>>,
    pub warnings: Vec<Diagnostic>,
    /// Finds the lines for the problems that the region reports.
    pub locator: Locator,
}

/// Reads and checks a site file, with no need for a region.
pub fn load(path: &Path) -> Result<Loaded, Diagnostics> {
    let source = open(path).map_err(|diagnostic| Diagnostics(vec![*diagnostic]))?;
    let (root, errors) = DeTable::parse_recoverable(source.text());
    let mut notes = Notes::new(&source);
    if !notes.syntax(&errors) {
        return Err(Diagnostics(notes.diagnostics));
    }
    let mut declaration = keys::declaration(root.get_ref(), &mut notes);
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut configs = configs::read(folder, &mut declaration);
    let mut problems = webhooks::read_files(folder, &mut declaration.site);
    problems.extend(check::declaration(&declaration));
    problems.append(&mut configs.problems);
    problems.retain(|problem| !notes.explains(problem, &declaration));

    for diagnostic in locator::locate(&source, root.get_ref(), &problems) {
        notes.add(diagnostic);
    }
    let mut all = notes.diagnostics;
    all.append(&mut configs.diagnostics);
    if all.is_empty() && declaration == Declaration::default() {
        let message = "the file declares nothing, so --prune would remove the whole site";
        let mut empty = Diagnostic::new(source.name(), message, "start with a [subnet.NAME]");
        empty.severity = Severity::Warning;
        all.push(empty);
    }
    // The site file's own mistakes come first.
    all.sort_by_key(|each| (each.file != source.name(), each.file.clone(), each.line));
    all.dedup();
    if all.iter().any(|each| each.severity == Severity::Error) {
        return Err(Diagnostics(all));
    }
    drop(root);
    Ok(Loaded {
        declaration,
        files: configs.files,
        warnings: all,
        locator: Locator::new(source),
    })
}

fn open(path: &Path) -> Result<Source, Box<Diagnostic>> {
    let name = path.display().to_string();
    let bytes = read_bytes(path, limits::SITE_BYTES).map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::FileTooLarge => "bring nodes in with `rackctl enlist import` instead",
            _ => "give the path of a site file that you can read, like site.toml",
        };
        Diagnostic::new(&name, format!("cannot read the site file: {error}"), fix)
    })?;
    // Windows PowerShell writes UTF-16 when output is redirected to a file.
    let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
    let source = Source::new(name, text.into_owned());
    if damaged {
        let offset = source.text().find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        let (message, fix) = ("this is not UTF-8 text", "save the file as UTF-8");
        return Err(source.at(offset, message, fix).into());
    }
    bulk::check(&source)?;
    Ok(source)
}

/// A mistake in a profile's configuration file, before it has the file's name.
#[derive(Debug)]
struct Fault {
    severity: Severity,
    /// The line and the column, from 1.
    place: Option<(usize, usize)>,
    message: String,
    fix: String,
}

impl Fault {
    fn new(place: (usize, usize), message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            place: Some(place),
            message: message.into(),
            fix: fix.into(),
        }
    }

    fn warning(self) -> Self {
        Self {
            severity: Severity::Warning,
            ..self
        }
    }
}
