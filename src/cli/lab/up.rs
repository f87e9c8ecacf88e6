//! `rackctl lab up`. It runs the commands that an operator would, and shows each.

use super::{
    estate,
    status::{Phase, Report, lab_command},
};
use crate::{
    output::{Context, note},
    watch::Wait,
};
use anyhow::{Result, bail, ensure};
use console::style;
use rackd_client::Client;
use rackd_lab::{
    Daemon, LabFile, Layout, Programs, RACK, Sandbox, Vm,
    demo::{self, NODES},
    tail,
};
use rackd_model::{Span, State};
use rackd_recipes::Recipe;
use std::{
    io,
    path::{Path, PathBuf},
    process::Stdio,
};

/// For one boot. It takes a minute or two without KVM, and several on a busy host.
const BOOT_LIMIT: Span = Span::seconds(15 * 60);
/// Of each console, after a failure.
const CONSOLE_LINES: usize = 15;

pub(super) fn run(context: &Context, dir: &Path, file: Option<&LabFile>) -> Result<()> {
    let found = Report::of(dir)?;
    let lab = lab_command(dir);
    if found.state == Phase::Up {
        ensure!(
            file.is_none_or(|file| file.site_path == found.site),
            "another lab is up in this folder: remove it with `{lab} down`, or choose another --dir"
        );
        note("The lab was up already, and nothing was changed.");
        return context.show(&found, Report::describe);
    }
    if found.state == Phase::Broken && found.running.values().any(|running| *running) {
        let ended = found.ended();
        bail!("part of the lab has ended ({ended}): remove it with `{lab} down`, and start again");
    }
    let programs = Programs::beside_this_one()?;
    file.map_or_else(demo::check_tools, estate::check_tools)?;
    if Sandbox::remove_at(dir)? {
        note("Removed what an earlier lab left behind.");
    }
    let sandbox = Sandbox::create(dir)?;
    let built = match file {
        Some(file) => estate::build(&sandbox, &programs, file),
        None => build(&sandbox, &programs),
    };
    if let Err(error) = built {
        note(format_args!(
            "\nThe lab is left as it is, with its logs in {}/logs. To remove it: {lab} down",
            dir.display()
        ));
        return Err(error);
    }
    sandbox.complete()?;
    note("");
    context.show(&Report::of(dir)?, Report::describe)
}

fn build(sandbox: &Sandbox, programs: &Programs) -> Result<()> {
    heading(&format!(
        "Starting a region, and joining rack {RACK} to it over a transit link"
    ));
    let layout = Layout::split(sandbox, programs)?;
    demo::write_files(&layout)?;
    layout.start()?;
    let operator = Operator {
        lab: sandbox.dir(),
        folder: sandbox.dir().join(demo::SITE_FOLDER),
        region: &layout.region,
        racks: vec![&layout.rack],
    };
    operator.rackctl("status")?;

    heading("Adding boot images; the first build takes some minutes");
    for recipe in [
        Recipe::Loaders,
        Recipe::Enlist,
        Recipe::DebianLive,
        Recipe::DebianIgnition,
    ] {
        operator.rackctl(&format!("image build {recipe}"))?;
    }

    heading("Describing the site");
    operator.rackctl("apply site.toml --yes")?;
    layout.rack.wait_until_serving()?;

    heading("Powering on two blank machines, one BIOS and one UEFI");
    let vms = NODES.iter().map(|node| node.machine(&layout).start());
    let vms = vms.collect::<Result<Vec<Vm>>>()?;
    operator.watch(&vms, State::New)?;
    operator.rackctl("enlist list")?;

    heading("Accepting and deploying them");
    for node in &NODES {
        let (mac, name, ip, profile) = (node.mac, node.name, node.ip, node.profile);
        let accept = format!("enlist accept {mac} --name {name} --ip {ip}");
        operator.rackctl(&accept)?;
        let deploy = format!("node deploy {name} --profile {profile} --yes");
        operator.rackctl(&deploy)?;
    }
    operator.watch(&vms, State::Deployed)
}

pub(super) fn heading(text: &str) {
    note(format_args!("\n{}", style(text).for_stderr().bold()));
}

/// Runs commands at a lab's region.
pub(crate) struct Operator<'a> {
    pub lab: &'a Path,
    /// That of the site file.
    pub folder: PathBuf,
    pub region: &'a Daemon,
    pub racks: Vec<&'a Daemon>,
}

impl Operator<'_> {
    /// Shows each node's stage until all are in `state`, and else why they are not.
    pub(super) fn watch(&self, vms: &[Vm], state: State) -> Result<()> {
        let mac = |vm: &Vm| vm.machine.nics[vm.machine.boot_nic].mac;
        let nodes = vms.iter().map(|vm| mac(vm).to_string().parse());
        let wait = Wait {
            nodes: nodes.collect::<Result<_, _>>()?,
            state,
            timeout: BOOT_LIMIT,
            jobs: None,
        };
        let outcome = wait.run(&Client::socket(&self.region.ctl.socket), &mut || {
            self.region.check()?;
            self.racks.iter().try_for_each(|rack| rack.check())?;
            vms.iter().try_for_each(Vm::check)
        });
        if outcome.is_err() {
            for vm in vms {
                // A daemon that has ended cannot say; the outcome tells of that.
                self.rackctl(&format!("why {}", mac(vm))).ok();
                let name = &vm.machine.name;
                heading(&format!("The console of {name} ends"));
                note(tail(&Vm::console_log(self.lab, name), CONSOLE_LINES));
            }
        }
        outcome.map(drop)
    }

    pub(super) fn rackctl(&self, line: &str) -> Result<()> {
        self.run(&Vec::from_iter(line.split(' ')))
    }

    /// All that the command prints counts as progress.
    pub(super) fn run(&self, words: &[&str]) -> Result<()> {
        let line = words.join(" ");
        note(style(format!("$ rackctl {line}")).for_stderr().cyan());
        let mut command = self.region.ctl.command(words);
        command.current_dir(&self.folder);
        let status = command.stdin(Stdio::null()).stdout(io::stderr()).status()?;
        ensure!(status.success(), "`rackctl {line}` failed");
        Ok(())
    }
}
