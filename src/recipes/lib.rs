//! Builds boot images from Debian's packages.
//!
//! The recipes are the shell scripts in `images/`, which travel inside the
//! binaries. This module checks what a recipe is given, runs it, and reads
//! what it made. The scripts keep the cache, so a repeated build is immediate.

pub mod elf;
mod sources;

use anyhow::{Context, Result, bail, ensure};
use rackd_model::{Arch, Image, Name, word_enum};
use std::{
    collections::BTreeMap,
    env,
    io::{BufRead, BufReader, Read, Seek},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

word_enum!(Recipe, "a recipe" {
    Loaders = "loaders",
    Enlist = "enlist",
    DebianLive = "debian-live",
    DebianIgnition = "debian-ignition",
});

#[derive(Clone, Debug)]
pub struct Options {
    pub arch: Arch,
    /// The agent for `enlist`; by default `rack-agent` beside this program.
    pub agent: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            arch: Arch::Amd64,
            agent: None,
        }
    }
}

/// A finished image. Its files lie in the cache: read them, never change them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Built {
    /// The name under which rackd looks for it.
    pub name: Name,
    pub arch: Option<Arch>,
    pub kernel: Option<PathBuf>,
    /// In the order in which the kernel must get them.
    pub initrds: Vec<PathBuf>,
    pub files: BTreeMap<Name, PathBuf>,
}

/// Builds an image, or finds it in the cache. `progress` hears of each slow step.
pub fn build(recipe: Recipe, options: &Options, progress: &mut dyn FnMut(&str)) -> Result<Built> {
    let arch = options.arch;
    ensure!(
        recipe == Recipe::Enlist || options.agent.is_none(),
        "{recipe} holds no agent: leave out --agent"
    );
    let mut built = Built {
        name: Name::fixed(recipe.as_str()),
        arch: Some(arch),
        kernel: None,
        initrds: Vec::new(),
        files: BTreeMap::new(),
    };
    let scripts = tempfile::tempdir().context("cannot make a folder for the recipes")?;
    let mut command = Command::new("bash");
    command
        .arg(scripts.path().join(format!("{recipe}.sh")))
        .env("RACKD_CACHE", cache_folder()?);
    match recipe {
        // One image holds the loaders of every architecture.
        Recipe::Loaders => built.arch = None,
        Recipe::Enlist => {
            let agent = agent_path(options)?;
            let linking = elf::check_agent(&agent, arch)?;
            command.arg(arch.as_str()).arg(agent).arg(linking.as_str());
            built.name = Name::fixed(Image::enlist_name(arch));
        }
        Recipe::DebianLive | Recipe::DebianIgnition => ensure!(
            arch == Arch::Amd64,
            "{recipe} is built only for amd64: add an {arch} system with `rackctl image add`"
        ),
    }
    sources::unpack(scripts.path()).context("cannot unpack the recipes")?;
    run(command, &mut built, progress).with_context(|| format!("cannot build {recipe}"))?;
    Ok(built)
}

/// Runs a recipe, and fills in `built` from what it prints.
fn run(mut command: Command, built: &mut Built, progress: &mut dyn FnMut(&str)) -> Result<()> {
    let mut errors = tempfile::tempfile()?;
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(errors.try_clone()?)
        .spawn()
        .context("cannot run bash: install the package bash")?;
    let output = BufReader::new(child.stdout.take().context("the recipe has no output")?);
    let read = output
        .lines()
        .try_for_each(|line| built.note(&line?, progress));
    let status = child.wait()?;
    read?;
    if !status.success() {
        let mut text = Vec::new();
        errors.rewind()?;
        errors.read_to_end(&mut text)?;
        match String::from_utf8_lossy(&text).trim() {
            "" => bail!("the recipe ended with {status}"),
            text => bail!("{text}"),
        }
    }
    Ok(())
}

impl Built {
    /// Takes in one line of a recipe's output.
    fn note(&mut self, line: &str, progress: &mut dyn FnMut(&str)) -> Result<()> {
        let existing = |path: &str| {
            ensure!(
                Path::new(path).is_file(),
                "{path} is missing: remove its folder from the cache, and build again"
            );
            Ok(PathBuf::from(path))
        };
        match line.split_once(' ') {
            Some(("say", text)) => progress(text),
            Some(("kernel", path)) => self.kernel = Some(existing(path)?),
            Some(("initrd", path)) => self.initrds.push(existing(path)?),
            Some(("file", rest)) if let Some((name, path)) = rest.split_once(' ') => {
                self.files.insert(name.parse()?, existing(path)?);
            }
            _ => bail!("the recipe printed {line:?}, which means nothing"),
        }
        Ok(())
    }
}

fn cache_folder() -> Result<PathBuf> {
    // The XDG specification says to pass over a relative path.
    let absolute = |name| Some(PathBuf::from(env::var_os(name)?)).filter(|p| p.is_absolute());
    let base = absolute("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let base = base.context("there is no folder for the cache: set XDG_CACHE_HOME")?;
    Ok(base.join("rackd"))
}

fn agent_path(options: &Options) -> Result<PathBuf> {
    if let Some(path) = &options.agent {
        return Ok(std::path::absolute(path)?);
    }
    let program = env::current_exe().context("cannot tell where this program lies")?;
    Ok(program.with_file_name("rack-agent"))
}
