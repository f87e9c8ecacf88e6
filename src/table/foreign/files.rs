//! The files of one import: those that were named, and those that they include.
//!
//! Files are often copied off their server, so an include is also looked for among
//! the named files and beside the file that has it.

use super::{
    Place,
    collector::{Collector, quote},
};
use crate::text;
use rackd_model::limits;
use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Component, Path, PathBuf},
    rc::Rc,
};

/// Kea's own limit. It also ends a file that includes itself.
const DEPTH: usize = 10;
/// A `dhcp-hostsdir` may have a file for each machine.
const INCLUDES: usize = limits::REGION_NODES;

/// Debian's dnsmasq skips files with these endings.
const LEFTOVERS: [&str; 4] = ["~", ".dpkg-old", ".dpkg-new", ".dpkg-dist"];

pub(crate) struct Files<'a> {
    /// Empty if the texts did not come from a disk. Then no include is found.
    pub paths: &'a mut Vec<PathBuf>,
    texts: Vec<Rc<str>>,
    /// The first so many were named on the command line.
    named: usize,
    by_real_path: HashMap<PathBuf, u32>,
    pub pass: Pass,
}

/// What one reading of the files has followed.
#[derive(Default)]
pub(crate) struct Pass {
    pub included: BTreeSet<u32>,
    count: usize,
    bytes: usize,
    stopped: bool,
}

impl<'a> Files<'a> {
    pub(crate) fn new(paths: &'a mut Vec<PathBuf>, texts: Vec<Rc<str>>) -> Self {
        let real = |(path, file): (&PathBuf, u32)| Some((path.canonicalize().ok()?, file));
        Self {
            by_real_path: paths.iter().zip(0..).filter_map(real).collect(),
            named: texts.len(),
            pass: Pass::default(),
            paths,
            texts,
        }
    }

    pub(super) fn named(&self) -> std::ops::Range<u32> {
        0..self.named as u32
    }

    /// The named files that are not to be read: those named again, and, with their
    /// paths, what dpkg or an editor left behind, which a `*` picks up.
    pub(super) fn surplus(&self) -> impl Iterator<Item = (u32, Option<&Path>)> {
        let several = self
            .paths
            .iter()
            .take(self.named)
            .filter(|_| self.named > 1);
        several.zip(0..).filter_map(|(path, file)| {
            let name = path.to_string_lossy();
            let again = self.by_real_path.get(&path.canonicalize().ok()?) != Some(&file);
            let left_over = LEFTOVERS.iter().any(|suffix| name.ends_with(suffix));
            (again || left_over).then_some((file, left_over.then_some(path.as_path())))
        })
    }

    pub(crate) fn text(&self, file: u32) -> Rc<str> {
        self.texts[file as usize].clone()
    }

    /// Where the file or folder that `from` calls `wanted` is on this machine.
    pub(super) fn find(&self, from: u32, wanted: &str) -> Option<PathBuf> {
        self.paths.get(from as usize)?;
        let as_written = || Some(PathBuf::from(wanted)).filter(|it| it.exists());
        self.find_own(from, wanted).or_else(as_written)
    }

    /// The same, but never this machine's own file for a copy from another.
    pub(super) fn find_own(&self, from: u32, wanted: &str) -> Option<PathBuf> {
        let wanted = Path::new(wanted);
        let from = std::path::absolute(self.paths.get(from as usize)?).ok()?;
        let same_top = from.components().nth(1) == wanted.components().nth(1);
        if (from.starts_with("/etc") || same_top) && wanted.is_absolute() && wanted.exists() {
            return Some(wanted.to_owned());
        }
        let parts = wanted.components();
        let parts: Vec<_> = parts.filter(|it| *it != Component::RootDir).collect();
        let named = &self.paths[..self.named];
        let mut found: Vec<_> = (named.iter().flat_map(|it| it.ancestors().take(2)))
            .filter(|it| it.file_name() == wanted.file_name())
            .map(Path::to_owned)
            .collect();
        // A whole tree may have been copied. Further up, a file's name alone is too little.
        let folders = from.ancestors().skip(1).filter(|it| it.parent().is_some());
        for (height, folder) in folders.enumerate() {
            let shortest = if height > 0 && parts.len() > 1 { 2 } else { 1 };
            let tails = (0..(parts.len() + 1).saturating_sub(shortest)).map(|at| &parts[at..]);
            found.extend(tails.map(|tail| folder.join(PathBuf::from_iter(tail))));
        }
        let itself = from.canonicalize().ok();
        found.retain(|it| it.canonicalize().is_ok_and(|real| Some(real) != itself));
        let unlikeness = |path: &PathBuf| {
            let pairs = path.components().rev().zip(parts.iter().rev());
            parts.len() - pairs.take_while(|(a, b)| a == *b).count()
        };
        found.into_iter().min_by_key(unlikeness)
    }

    /// The file that a statement at `place` includes. One that is missing is listed.
    pub(super) fn include(
        &mut self,
        (place, depth): (Place, usize),
        wanted: &str,
        collector: &mut Collector,
    ) -> Option<u32> {
        let Some(path) = self.find(place.file, wanted) else {
            collector.skip(place, wanted, NOT_FOUND);
            return None;
        };
        self.open((place, depth), &path, collector)
    }

    /// The files in a folder that dnsmasq would read, by name, or else the file itself.
    pub(super) fn listing(path: &Path) -> Vec<PathBuf> {
        let Ok(entries) = fs::read_dir(path) else {
            return vec![path.to_owned()];
        };
        let is_backup = |name: &str| {
            name.starts_with('.')
                || name.ends_with('~')
                || (name.starts_with('#') && name.ends_with('#'))
        };
        let entries = entries.flatten().take(INCLUDES + 1);
        let wanted = entries.filter(|it| !is_backup(&it.file_name().to_string_lossy()));
        let mut all: Vec<_> = wanted
            .map(|it| it.path())
            .filter(|it| it.is_file())
            .collect();
        all.sort();
        all
    }

    pub(super) fn open(
        &mut self,
        (place, depth): (Place, usize),
        path: &Path,
        collector: &mut Collector,
    ) -> Option<u32> {
        if self.pass.stopped {
            return None;
        }
        let file = match self.load(path) {
            Ok(file) => file,
            Err(error) => {
                let why = format!("it cannot be read: {error}");
                collector.skip(place, &path.to_string_lossy(), &why);
                return None;
            }
        };
        self.pass.count += 1;
        self.pass.bytes += self.texts[file as usize].len();
        let limit = if depth >= DEPTH {
            format!("{DEPTH} includes within each other")
        } else if self.pass.count > INCLUDES {
            format!("{INCLUDES} included files")
        } else if self.pass.bytes > limits::SITE_BYTES {
            format!("{} MiB of included files", limits::SITE_BYTES >> 20)
        } else {
            self.pass.included.insert(file);
            return Some(file);
        };
        self.pass.stopped = true;
        let message = format!(
            "{} is past the limit of {limit}",
            quote(&path.to_string_lossy())
        );
        let fix = "see that no file includes itself, or import the files in parts";
        collector.mistake(place, message, fix);
        None
    }

    fn load(&mut self, path: &Path) -> std::io::Result<u32> {
        let real = path.canonicalize()?;
        if let Some(file) = self.by_real_path.get(&real) {
            return Ok(*file);
        }
        // A pipe or a device may never end.
        if !real.is_file() {
            return Err(std::io::Error::other("it is not a regular file"));
        }
        let bytes = rackd_storage::read_bytes(&real, limits::SITE_BYTES)?;
        let text = text::decode(&bytes).map_err(|it| std::io::Error::other(it.message))?;
        let file = self.texts.len() as u32;
        self.texts.push(text.into());
        self.paths.push(path.to_owned());
        self.by_real_path.insert(real, file);
        Ok(file)
    }
}

pub(super) const NOT_FOUND: &str = "it is not here; put it beside this file, or name it too";
