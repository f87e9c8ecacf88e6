//! How a lab is doing, and how to use it.

use super::DEFAULT_DIR;
use crate::{
    api::{NodeFilter, NodeView},
    cli::{
        describe,
        failure::Printed,
        output::{Context, some_of, warn},
    },
    client::Client,
    lab::{Daemon, Sandbox, demo, demo::quoted},
};
use anyhow::{Result, ensure};
use serde::Serialize;
use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Up,
    /// `lab up` is still at work, or was cut short.
    Unfinished,
    /// It was up, and some of its processes have ended.
    Broken,
    Down,
}

#[derive(Serialize)]
pub struct Report {
    pub state: Phase,
    dir: PathBuf,
    /// The region's.
    socket: PathBuf,
    ssh: PathBuf,
    namespaces: Vec<String>,
    /// Whether each daemon and VM is running.
    pub running: BTreeMap<String, bool>,
    nodes: Vec<NodeView>,
}

pub fn run(context: &Context, dir: &Path) -> Result<()> {
    let report = Report::of(dir)?;
    context.show(&report, Report::describe)?;
    let failure = Printed("the lab is not up".to_owned());
    ensure!(report.state == Phase::Up, failure);
    Ok(())
}

impl Report {
    pub fn of(dir: &Path) -> Result<Self> {
        let survey = Sandbox::survey(dir)?;
        let state = match &survey {
            None => Phase::Down,
            Some(survey) if !survey.complete => Phase::Unfinished,
            Some(survey) if survey.running.values().all(|running| *running) => Phase::Up,
            Some(_) => Phase::Broken,
        };
        let survey = survey.unwrap_or_default();
        let socket = Daemon::socket_path(dir, "region");
        let mut nodes = Vec::new();
        if survey.running.get("region") == Some(&true) {
            match Client::socket(&socket).nodes(&NodeFilter::default()) {
                Ok(listed) => nodes = listed,
                Err(error) => warn(format_args!("cannot list the nodes: {error}")),
            }
        }
        Ok(Self {
            state,
            dir: dir.to_owned(),
            socket,
            ssh: demo::ssh_path(dir),
            namespaces: survey.namespaces,
            running: survey.running,
            nodes,
        })
    }

    /// The names of the processes that have ended.
    pub fn ended(&self) -> String {
        let ended = self.running.iter().filter(|(_, running)| !**running);
        some_of(ended.map(|(name, _)| name))
    }

    pub fn describe(&self) -> String {
        let (dir, lab) = (self.dir.display(), lab_command(&self.dir));
        let heading = match self.state {
            Phase::Down => return format!("There is no lab in {dir}. Start one: {lab} up"),
            Phase::Up => "The lab is up.".to_owned(),
            Phase::Unfinished => "`lab up` is still at work, or was cut short.".to_owned(),
            Phase::Broken => format!("Not running: {}. See {dir}/logs.", self.ended()),
        };
        let site = self.dir.join(demo::SITE_FOLDER).join("site.toml");
        format!(
            include_str!("status.txt"),
            heading = heading,
            nodes = describe::nodes(&self.nodes).trim_end(),
            ctl = format_args!("sudo {} --socket {}", this_program(), quoted(&self.socket)),
            site = quoted(&site),
            ssh = quoted(&self.ssh),
            lab = lab,
        )
    }
}

/// The start of a `rackctl lab` command that works from any folder.
pub fn lab_command(dir: &Path) -> String {
    let mut command = format!("sudo {} lab", this_program());
    if dir != Path::new(DEFAULT_DIR) {
        command += &format!(" --dir {}", quoted(dir));
    }
    command
}

fn this_program() -> String {
    env::current_exe().map_or("rackctl".to_owned(), |path| quoted(&path))
}
