//! A folder, and the namespaces and processes that belong to it.

use super::{
    Host, Switch, output,
    process::{EXIT_LIMIT, Identity},
    record::{self, Entry, Record},
    tool, wait_for,
};
use anyhow::{Context, Result, ensure};
use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

/// A socket's path holds 107 bytes, and the longest adds about 35 to the folder.
const FOLDER_BYTES: usize = 70;
/// Where `ip` keeps named namespaces.
pub(super) const NAMESPACES: &str = "/run/netns";

/// Dropping it removes nothing, so a lab can outlive the command that built it.
#[derive(Clone, Debug)]
pub struct Sandbox {
    dir: PathBuf,
    prefix: String,
    pub(super) record: Arc<Record>,
}

/// What a sandbox holds, as another program sees it.
#[derive(Debug, Default)]
pub struct Survey {
    pub namespaces: Vec<String>,
    /// Whether the latest process of each name is running.
    pub running: BTreeMap<String, bool>,
    pub complete: bool,
}

impl Sandbox {
    /// Starts an empty sandbox in a folder that is empty or absent.
    pub fn create(dir: &Path) -> Result<Self> {
        Self::need_root()?;
        let dir = std::path::absolute(dir)?;
        let shown = dir.display();
        ensure!(
            dir.to_str().is_some_and(|text| text.len() <= FOLDER_BYTES),
            "{shown} cannot hold sockets: choose a path of at most {FOLDER_BYTES} bytes of UTF-8"
        );
        let made = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(&dir);
        made.with_context(|| format!("cannot make {shown}"))?;
        ensure!(
            fs::read_dir(&dir)?.next().is_none(),
            "{shown} holds other files: choose an empty folder, since it is removed with the lab"
        );
        let record = Arc::new(Record::create(&dir)?);
        fs::create_dir(dir.join("logs"))?;
        Ok(Self {
            prefix: format!("rackd-{:08x}", rand::random::<u32>()),
            dir,
            record,
        })
    }

    pub fn need_root() -> Result<()> {
        ensure!(
            nix::unistd::geteuid().is_root(),
            "only root can work with network namespaces: run this with sudo"
        );
        Ok(())
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The file for the output of the process or console called `name`.
    pub(crate) fn log_path(dir: &Path, name: &str) -> PathBuf {
        dir.join("logs").join(format!("{name}.log"))
    }

    /// A new namespace with nothing but its loopback.
    pub fn host(&self, name: &str) -> Result<Host> {
        let namespace = format!("{}-{name}", self.prefix);
        self.record.add(&Entry::Namespace(namespace.clone()))?;
        output(Command::new(tool("ip")?).args(["netns", "add", &namespace]))?;
        Host::prepare(self.clone(), namespace)
    }

    /// A new network. All switches share one namespace, where the VMs run too.
    pub fn switch(&self, name: &str) -> Result<Switch> {
        let namespace = format!("{}-wires", self.prefix);
        let wires = if Path::new(NAMESPACES).join(&namespace).exists() {
            Host::existing(self.clone(), namespace)
        } else {
            self.host("wires")?
        };
        Switch::create(wires, name)
    }

    /// Notes that nothing is left to build.
    pub fn complete(&self) -> Result<()> {
        self.record.add(&Entry::Complete)
    }

    /// `None` where `dir` holds no sandbox.
    pub fn survey(dir: &Path) -> Result<Option<Survey>> {
        Ok(record::read(dir)?.map(|entries| {
            let mut survey = Survey::default();
            for entry in entries {
                match entry {
                    Entry::Version(_) => {}
                    Entry::Namespace(name) => survey.namespaces.push(name),
                    Entry::Process { name, identity } => {
                        survey.running.insert(name, identity.is_running());
                    }
                    Entry::Complete => survey.complete = true,
                }
            }
            survey
        }))
    }

    /// Ends its processes, and removes its namespaces and its folder.
    pub fn remove(&self) -> Result<()> {
        dismantle(&self.dir)
    }

    /// The same for a sandbox whose maker has ended. False if there is none.
    pub fn remove_at(dir: &Path) -> Result<bool> {
        if record::read(dir)?.is_none() {
            return Ok(false);
        }
        Self::need_root()?;
        // The record says which processes to end, so another user's must not count.
        ensure!(
            fs::symlink_metadata(dir.join(record::FILE))?.uid() == 0,
            "{} was not made by root, so it is no lab: nothing was removed",
            dir.display()
        );
        let _lock = Record::open(dir)?;
        dismantle(&fs::canonicalize(dir)?)?;
        Ok(true)
    }
}

fn dismantle(dir: &Path) -> Result<()> {
    let (mut namespaces, mut started) = (Vec::new(), Vec::new());
    for entry in record::read(dir)?.unwrap_or_default() {
        match entry {
            Entry::Namespace(name) => namespaces.push(name),
            Entry::Process { identity, .. } => started.push(identity),
            Entry::Version(_) | Entry::Complete => {}
        }
    }
    namespaces.retain(|name| Path::new(NAMESPACES).join(name).exists());
    wait_for("the lab's processes to end", EXIT_LIMIT, || {
        started.extend(residents(&namespaces)?);
        started.retain(Identity::is_running);
        started.iter().for_each(Identity::kill);
        Ok(started.is_empty().then_some(()))
    })?;
    for name in &namespaces {
        // A name may be listed twice, if making it again was refused.
        if Path::new(NAMESPACES).join(name).exists() {
            output(Command::new(tool("ip")?).args(["netns", "delete", name]))?;
        }
    }
    remove_folder(dir).with_context(|| format!("cannot remove {}", dir.display()))
}

/// The record goes last, so that a removal that was cut short can be repeated.
fn remove_folder(dir: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?;
        } else if entry.file_name() != record::FILE {
            fs::remove_file(entry.path())?;
        }
    }
    fs::remove_file(dir.join(record::FILE))?;
    fs::remove_dir(dir)
}

/// Every other process inside these namespaces, such as our programs' children.
fn residents(namespaces: &[String]) -> Result<Vec<Identity>> {
    let inode = |path: PathBuf| fs::metadata(path).ok().map(|at| (at.dev(), at.ino()));
    let ours: Vec<_> = namespaces
        .iter()
        .filter_map(|name| inode(Path::new(NAMESPACES).join(name)))
        .collect();
    let resident = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        let inside = ours.contains(&inode(entry.path().join("ns/net"))?);
        (inside && pid != std::process::id()).then(|| Identity::of(pid.cast_signed()))?
    };
    let processes = fs::read_dir("/proc")?.flatten();
    Ok(processes.filter_map(resident).collect())
}
