//! The site file: reads it and the files that it names, reporting every mistake
//! at once with its line, and writes a declaration back as TOML. Its keys are the
//! fields of the model's types: see [`rackd_model::keys`].

mod bulk;
mod cloud_config;
mod configs;
mod export;
mod fragment;
mod ignition;
#[cfg(test)]
mod include_tests;
mod includes;
#[cfg(test)]
mod key_tests;
mod locator;
mod nearest;
mod network_config;
mod notes;
mod reader;
mod rules;
mod schema;
mod source;
mod steps;
#[cfg(test)]
mod tests;
mod trial_clusters;
mod trial_cmdline;
mod user_data;

pub use configs::check_config;
pub use export::{export, keys_of};
pub use fragment::Fragment;
pub(crate) use locator::Locator;
pub use schema::schema;

use notes::Notes;
use rackd_model::{Blob, Declaration, Problem, Problems, Site, check, limits, plan};
use rackd_storage::read_bytes;
use source::Source;
use std::{
    collections::{BTreeMap, HashSet},
    io,
    path::Path,
};
use toml::de::DeTable;

#[derive(Debug)]
pub struct Loaded {
    pub declaration: Declaration,
    /// The content of each file that a profile names, to upload before applying.
    pub files: BTreeMap<Blob, Vec<u8>>,
    pub warnings: Vec<Problem>,
    /// Finds the lines for the problems that the region reports.
    pub locator: Locator,
}

/// Reads and checks a site file, with no need for a region.
pub fn load(path: &Path) -> Result<Loaded, Problems> {
    load_over(path, None)
}

/// The same, for a file that may rely on the tables of `live` that it leaves out.
pub fn load_over(path: &Path, live: Option<&Site>) -> Result<Loaded, Problems> {
    let source = open(path).map_err(|problem| Problems(vec![problem]))?;
    let (root, errors) = DeTable::parse_recoverable(source.text());
    let mut notes = Notes::new(&source);
    if !notes.syntax(&errors) {
        return Err(Problems(notes.problems));
    }
    let mut declaration = rules::declaration(root.get_ref(), live, &mut notes)
        .map_err(|problem| Problems(vec![problem.in_file(source.name())]))?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let whole = |file: &Declaration| {
        live.map(|live| Declaration {
            site: plan::laid_over(live, &file.site),
            nodes: file.nodes.clone(),
        })
    };
    let assigned = trial_clusters::assigned(whole(&declaration).as_ref().unwrap_or(&declaration));
    let mut configs = configs::read(folder, &mut declaration, &assigned);
    let mut problems = check::declaration(&declaration);
    if !problems.is_empty()
        && let Some(whole) = whole(&declaration)
    {
        // What only the live site makes wrong is left to the plan, which knows the cure.
        let alone: HashSet<_> = problems.into_iter().map(|it| it.path).collect();
        problems = check::declaration(&whole);
        problems.retain(|it| alone.contains(&it.path));
    } else if live.is_none() && declaration.site == Site::default() {
        problems.iter_mut().for_each(left_to_the_plan);
    }
    problems.append(&mut configs.problems);
    problems.retain(|problem| !notes.explains(problem, &declaration));

    for problem in locator::locate(&source, root.get_ref(), &problems) {
        notes.add(problem);
    }
    let mut all = notes.problems;
    all.append(&mut configs.in_files);
    if all.is_empty() && declaration == Declaration::default() {
        let message = "the file declares nothing, so --prune would remove the whole site";
        let empty = Problem::new(&[], message, "start with a [subnet.NAME]");
        all.push(empty.in_file(source.name()).warning());
    }
    // The site file's own mistakes come first.
    all.sort_by_key(|each| {
        let place = each.place();
        (place.file != source.name(), place.file.clone(), place.line)
    });
    all.dedup();
    if all.iter().any(|each| !each.place().warning) {
        return Err(Problems(all));
    }
    drop(root);
    Ok(Loaded {
        declaration,
        files: configs.files,
        warnings: all,
        locator: Locator::new(source),
    })
}

/// A file of nodes alone relies on a live site, which cannot be seen from here.
fn left_to_the_plan(problem: &mut Problem) {
    let kind = match Vec::from_iter(problem.path.iter().map(String::as_str))[..] {
        ["node", _, "ip"] if !problem.message.starts_with("duplicate") => "subnet",
        ["node", _, "nic", _] if !problem.message.starts_with("duplicate") => "subnet",
        ["node", _, "profile"] => "profile",
        ["node", _, "layout"] if problem.message.starts_with("there is no") => "layout",
        _ => return,
    };
    problem.message = format!("this is not checked, since the file has no {kind}");
    problem.fix = "run `rackctl plan`, which checks it against the live site".to_owned();
    problem.place_mut().warning = true;
}

fn open(path: &Path) -> Result<Source, Problem> {
    let name = path.display().to_string();
    let bytes = read_bytes(path, limits::SITE_BYTES).map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::FileTooLarge => "bring nodes in with `rackctl enlist import` instead",
            _ => "give the path of a site file that you can read, like site.toml",
        };
        Problem::new(&[], format!("cannot read the site file: {error}"), fix).in_file(&name)
    })?;
    // Windows PowerShell writes UTF-16 when output is redirected to a file.
    let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
    let source = Source::new(name, text.into_owned());
    if damaged {
        let offset = source.text().find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        let problem = Problem::new(&[], "this is not UTF-8 text", "save the file as UTF-8");
        return Err(source.at(offset, problem));
    }
    bulk::check(&source)?;
    Ok(source)
}

/// A mistake at a line and a column of a profile's file, before it has the file's name.
fn fault_at(place: (usize, usize), message: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem::new(&[], message, fix).at(place)
}
