//! The parts of `rackctl lab` that concern a lab from a file, and its links.

use super::{
    status::lab_command,
    up::{Operator, heading},
};
use crate::{
    output::{Context, some_of},
    table::{cell, table_of},
};
use anyhow::{Context as _, Result};
use rackd_lab::{
    Daemon, Estate, LabFile, Lacking, LaidLink, Programs, Quality, Sandbox, Vm, Wiring,
};
use rackd_model::{Name, State};
use rackd_recipes::Recipe;
use serde::Serialize;
use std::path::Path;

#[derive(Serialize)]
pub(crate) struct LinkReport {
    pub name: Name,
    between: [Name; 2],
    #[serde(flatten)]
    quality: Quality,
    /// `up` or `cut`.
    state: &'static str,
}

impl LinkReport {
    pub(super) fn of(link: &LaidLink) -> Self {
        Self {
            name: link.name.clone(),
            between: link.between.clone(),
            quality: link.quality,
            state: if link.wire.is_whole() { "up" } else { "cut" },
        }
    }
}

pub(super) fn describe(links: &[LinkReport]) -> String {
    table_of! { for link in links;
        "LINK" => link.name,
        "STATE" => link.state,
        "BETWEEN" => format!("{}, {}", link.between[0], link.between[1]),
        "DELAY" => link.quality.delay,
        "LOSS" => link.quality.loss,
        "RATE" => cell(link.quality.rate),
    }
}

/// Cuts or mends links: all that are named, or none if a name is wrong.
pub(super) fn set(context: &Context, dir: &Path, names: &[Name], whole: bool) -> Result<()> {
    let wiring = Wiring::read(dir)?.with_context(|| {
        let lab = lab_command(dir);
        format!("only a lab from a file has links: start one with `{lab} up FILE`")
    })?;
    let find = |name: &Name| {
        let found = wiring.links.iter().find(|link| link.name == *name);
        found.with_context(|| {
            let known = some_of(wiring.links.iter().map(|link| &link.name));
            format!("the lab has no link called {name}: use one of {known}")
        })
    };
    for link in names.iter().map(find).collect::<Result<Vec<_>>>()? {
        match whole {
            true => link.wire.mend()?,
            false => link.wire.cut()?,
        }
    }
    let links: Vec<_> = wiring.links.iter().map(LinkReport::of).collect();
    context.show(&links[..], describe)
}

/// Fails, naming the package, if something that comes late in a run is missing.
pub(crate) fn check_tools(file: &LabFile) -> Result<()> {
    Lacking::programs(&["ip", "tc"])
        .machines(file.machines.iter().map(|machine| machine.firmware))
        .check()
}

pub(super) fn build(sandbox: &Sandbox, programs: &Programs, file: &LabFile) -> Result<()> {
    heading("Laying the links, starting the region, and joining the racks to it");
    let estate = Estate::build(sandbox, programs, file)?;
    estate.start()?;
    let operator = Operator {
        lab: sandbox.dir(),
        folder: file.site_path.parent().unwrap_or(Path::new("/")).to_owned(),
        region: &estate.region,
        racks: estate.racks.values().collect(),
    };
    operator.rackctl("status")?;

    if !file.machines.is_empty() {
        heading("Adding boot images; the first build takes some minutes");
        let profiles = file.declaration.site.profiles.values();
        let named: Vec<_> = profiles.flat_map(|it| it.image.named()).collect();
        for recipe in Recipe::ALL {
            if [Recipe::Loaders, Recipe::Enlist].contains(recipe)
                || named.iter().any(|(_, it)| it.as_str() == recipe.as_str())
            {
                operator.rackctl(&format!("image build {recipe}"))?;
            }
        }
    }

    heading("Describing the site");
    operator.run(&["apply", &file.site_path.to_string_lossy(), "--yes"])?;
    (estate.racks.values()).try_for_each(Daemon::wait_until_serving)?;

    if file.machines.is_empty() {
        return Ok(());
    }
    heading("Powering on the machines");
    let vms = file.machines.iter().map(|it| estate.machine(it).start());
    operator.watch(&vms.collect::<Result<Vec<Vm>>>()?, State::Ready)
}
