//! `rackctl lab up`. It runs the commands that an operator would, and shows each.

use super::status::{Phase, Report, lab_command};
use crate::{
    cli::{
        output::{Context, note},
        watch::Wait,
    },
    client::Client,
    lab::{Layout, Programs, RACK, Sandbox, Vm, demo, demo::NODES, tail},
    model::{Span, State},
    recipes::Recipe,
};
use anyhow::{Result, bail, ensure};
use console::style;
use std::{io, path::Path, process::Stdio};

/// For one boot. It takes a minute or two without KVM, and several on a busy host.
const BOOT_LIMIT: Span = Span::seconds(15 * 60);
/// Of each console, after a failure.
const CONSOLE_LINES: usize = 15;

pub fn run(context: &Context, dir: &Path) -> Result<()> {
    let found = Report::of(dir)?;
    let lab = lab_command(dir);
    if found.state == Phase::Up {
        note("The lab was up already, and nothing was changed.");
        return context.show(&found, Report::describe);
    }
    if found.state == Phase::Broken && found.running.values().any(|running| *running) {
        let ended = found.ended();
        bail!("part of the lab has ended ({ended}): remove it with `{lab} down`, and start again");
    }
    let programs = Programs::beside_this_one()?;
    demo::check_tools()?;
    if Sandbox::remove_at(dir)? {
        note("Removed what an earlier lab left behind.");
    }
    let sandbox = Sandbox::create(dir)?;
    if let Err(error) = build(&sandbox, &programs) {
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
    rackctl(&layout, "status")?;

    heading("Adding boot images; the first build takes some minutes");
    for recipe in [
        Recipe::Loaders,
        Recipe::Enlist,
        Recipe::DebianLive,
        Recipe::DebianIgnition,
    ] {
        rackctl(&layout, &format!("image build {recipe}"))?;
    }

    heading("Describing the site");
    rackctl(&layout, "apply site.toml --yes")?;
    layout.rack.wait_until_serving()?;

    heading("Powering on two blank machines, one BIOS and one UEFI");
    let vms = NODES.iter().map(|node| node.machine(&layout).start());
    let vms = vms.collect::<Result<Vec<Vm>>>()?;
    watch(&layout, &vms, State::New)?;
    rackctl(&layout, "enlist list")?;

    heading("Accepting and deploying them");
    for node in &NODES {
        let (mac, name, ip, profile) = (node.mac, node.name, node.ip, node.profile);
        let accept = format!("enlist accept {mac} --name {name} --ip {ip}");
        rackctl(&layout, &accept)?;
        let deploy = format!("node deploy {name} --profile {profile} --yes");
        rackctl(&layout, &deploy)?;
    }
    watch(&layout, &vms, State::Deployed)
}

/// Shows each node's stage until all are in `state`, and else why they are not.
fn watch(layout: &Layout, vms: &[Vm], state: State) -> Result<()> {
    let nodes = NODES.iter().map(|node| node.mac.to_string().parse());
    let wait = Wait {
        nodes: nodes.collect::<Result<_, _>>()?,
        state,
        timeout: BOOT_LIMIT,
        deploying: state == State::Deployed,
    };
    let outcome = wait.run(&Client::socket(&layout.region.ctl.socket), &mut || {
        layout.region.check()?;
        layout.rack.check()?;
        vms.iter().try_for_each(Vm::check)
    });
    if outcome.is_err() {
        for node in &NODES {
            // A daemon that has ended cannot say; the outcome tells of that.
            rackctl(layout, &format!("why {}", node.mac)).ok();
            let log = Vm::console_log(layout.sandbox.dir(), node.name);
            heading(&format!("The console of {} ends", node.name));
            note(tail(&log, CONSOLE_LINES));
        }
    }
    outcome.map(drop)
}

fn heading(text: &str) {
    note(format_args!("\n{}", style(text).for_stderr().bold()));
}

/// Runs a command in the site's folder. All that it prints counts as progress.
fn rackctl(layout: &Layout, line: &str) -> Result<()> {
    note(style(format!("$ rackctl {line}")).for_stderr().cyan());
    let words: Vec<&str> = line.split(' ').collect();
    let mut command = layout.region.ctl.command(&words);
    command.current_dir(layout.sandbox.dir().join(demo::SITE_FOLDER));
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status()?;
    ensure!(status.success(), "`rackctl {line}` failed");
    Ok(())
}
