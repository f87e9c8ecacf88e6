//! How a lab is doing, and how to use it.

use super::{
    DEFAULT_DIR,
    estate::{self, LinkReport},
};
use crate::{
    describe,
    failure::Printed,
    output::{Context, some_of, warn},
};
use anyhow::{Result, ensure};
use rackd_client::Client;
use rackd_lab::{
    Daemon, RackPlace, Sandbox, Wiring,
    demo::{self, quoted},
};
use rackd_protocol::api::{NodeFilter, NodeView};
use serde::Serialize;
use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    Up,
    /// `lab up` is still at work, or was cut short.
    Unfinished,
    /// It was up, and some of its processes have ended.
    Broken,
    Down,
}

#[derive(Serialize)]
pub(super) struct Report {
    pub state: Phase,
    dir: PathBuf,
    /// The region's.
    socket: PathBuf,
    /// A lab from a file has none: its site file says who may log in.
    ssh: Option<PathBuf>,
    /// The site file that was applied.
    pub site: PathBuf,
    namespaces: Vec<String>,
    /// Whether each daemon and VM is running.
    pub running: BTreeMap<String, bool>,
    nodes: Vec<NodeView>,
    /// Both are empty unless the lab is from a file.
    racks: Vec<RackPlace>,
    links: Vec<LinkReport>,
}

pub(super) fn run(context: &Context, dir: &Path) -> Result<()> {
    let report = Report::of(dir)?;
    context.show(&report, Report::describe)?;
    let failure = Printed("the lab is not up".to_owned());
    ensure!(report.state == Phase::Up, failure);
    Ok(())
}

impl Report {
    pub(super) fn of(dir: &Path) -> Result<Self> {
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
        let wiring = Wiring::read(dir)?;
        let own_site = dir.join(demo::SITE_FOLDER).join("site.toml");
        let links = wiring.iter().flat_map(|wiring| &wiring.links);
        Ok(Self {
            state,
            dir: dir.to_owned(),
            socket,
            ssh: wiring.is_none().then(|| demo::ssh_path(dir)),
            site: wiring.as_ref().map_or(own_site, |it| it.site.clone()),
            links: links.map(LinkReport::of).collect(),
            racks: wiring.map(|wiring| wiring.racks).unwrap_or_default(),
            namespaces: survey.namespaces,
            running: survey.running,
            nodes,
        })
    }

    /// The names of the processes that have ended.
    pub(super) fn ended(&self) -> String {
        let ended = self.running.iter().filter(|(_, running)| !**running);
        some_of(ended.map(|(name, _)| name))
    }

    pub(super) fn describe(&self) -> String {
        let (dir, lab) = (self.dir.display(), lab_command(&self.dir));
        let heading = match self.state {
            Phase::Down => return format!("There is no lab in {dir}. Start one: {lab} up"),
            Phase::Up => "The lab is up.".to_owned(),
            Phase::Unfinished => "`lab up` is still at work, or was cut short.".to_owned(),
            Phase::Broken => format!("Not running: {}. See {dir}/logs.", self.ended()),
        };
        let ctl = |socket: &Path| format!("sudo {} --socket {}", this_program(), quoted(socket));
        let (nodes, site) = (describe::nodes(&self.nodes), quoted(&self.site));
        let Some(ssh) = &self.ssh else {
            let status = |rack: &RackPlace| format!("  {} status\n", ctl(&rack.socket));
            return format!(
                include_str!("estate.txt"),
                heading = heading,
                nodes = nodes.trim_end(),
                links = estate::describe(&self.links).trim_end(),
                ctl = ctl(&self.socket),
                site = site,
                racks = self.racks.iter().map(status).collect::<String>(),
                lab = lab,
            );
        };
        format!(
            include_str!("status.txt"),
            heading = heading,
            nodes = nodes.trim_end(),
            ctl = ctl(&self.socket),
            site = site,
            ssh = quoted(ssh),
            lab = lab,
        )
    }
}

/// The start of a `rackctl lab` command that works from any folder.
pub(crate) fn lab_command(dir: &Path) -> String {
    let mut command = format!("sudo {} lab", this_program());
    if dir != Path::new(DEFAULT_DIR) {
        command += &format!(" --dir {}", quoted(dir));
    }
    command
}

fn this_program() -> String {
    env::current_exe().map_or("rackctl".to_owned(), |path| quoted(&path))
}
