//! The list of what a sandbox holds, one JSON object to a line. A namespace is
//! listed before it is made, so the list is whole whenever its writer dies.

use super::process::Identity;
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use std::{
    fs::{self, File, TryLockError},
    io::{ErrorKind, Write},
    path::Path,
};

/// Its presence is what marks a folder as ours to remove.
pub(crate) const FILE: &str = "rackd-lab.record";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    Version(u32),
    Namespace(String),
    Process {
        name: String,
        identity: Identity,
    },
    /// Whoever built the sandbox finished the job.
    Complete,
}

/// An open record. It is locked, so only one program changes a sandbox at a time.
#[derive(Debug)]
pub(crate) struct Record(File);

impl Record {
    pub(crate) fn create(dir: &Path) -> Result<Self> {
        let record = Self::locked(File::options().create_new(true), dir)?;
        record.add(&Entry::Version(VERSION))?;
        Ok(record)
    }

    pub(crate) fn open(dir: &Path) -> Result<Self> {
        Self::locked(&mut File::options(), dir)
    }

    fn locked(options: &mut fs::OpenOptions, dir: &Path) -> Result<Self> {
        let path = dir.join(FILE);
        let file = options.append(true).open(&path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => bail!(
                "another command is working on the lab in {}: wait for it, or stop it",
                dir.display()
            ),
            Err(TryLockError::Error(error)) => Err(error).context("cannot lock the lab"),
        }
    }

    pub(crate) fn add(&self, entry: &Entry) -> Result<()> {
        let line = serde_json::to_string(entry)? + "\n";
        (&self.0)
            .write_all(line.as_bytes())
            .context("cannot add to the lab's record")
    }
}

/// `None` where `dir` holds no sandbox.
pub(crate) fn read(dir: &Path) -> Result<Option<Vec<Entry>>> {
    let path = dir.join(FILE);
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let mut entries = Vec::new();
    // A line that a full disk cut short names something that was never made.
    let whole = text.split_inclusive('\n').filter(|l| l.ends_with('\n'));
    for (index, line) in whole.enumerate() {
        match serde_json::from_str(line) {
            Ok(Entry::Version(other)) if other != VERSION => bail!(
                "{} has version {other}: use the rackctl that made this lab",
                path.display()
            ),
            Ok(entry) => entries.push(entry),
            Err(error) => bail!("{}:{} is damaged: {error}", path.display(), index + 1),
        }
    }
    Ok(Some(entries))
}
