//! Runs one step's program in the tools for steps. `run-step` there takes away what it may
//! not have.

use super::super::chroot::Chroot;
use crate::backlog;
use anyhow::Result;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use rackd_disk::Meter;
use rackd_model::{Inventory, Label, Name, StepOutcome, When};
use rackd_protocol::link::steps::StepJob;
use std::{
    fs,
    io::{self, BufRead, BufReader, Read},
    process::Stdio,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// A process that waits for a dead disk cannot be killed, and must not hold up the result.
const LAST_WORDS: Duration = Duration::from_secs(5);
/// A longer line is taken as several. The rack cuts lines, once it has masked their secrets.
const LINE_BYTES: u64 = 64 << 10;
const PROGRAM: &str = "/run/step";
const INVENTORY: &str = "/run/inventory.json";

pub(super) struct Program {
    pub step: StepJob,
    pub node: Label,
    pub tools: Arc<Vec<u8>>,
    /// The operator's, unless the tools have it.
    pub own: Option<Arc<Vec<u8>>>,
    /// The paths of the disks that the job may write.
    pub granted: Vec<String>,
    pub machine: Inventory,
}

impl Program {
    /// Call it on a thread of its own. A stopped `meter` kills it.
    pub(super) fn run(&self, meter: &Meter) -> Result<(StepOutcome, String)> {
        let tools = Chroot::of_tools(&self.tools, meter)?;
        fs::write(tools.inside(INVENTORY), serde_json::to_vec(&self.machine)?)?;
        if let Some(own) = &self.own {
            fs::write(tools.inside(PROGRAM), &own[..])?;
        }
        // Root could open them, so the kernel is told to refuse writes. This outlives no step.
        let others = self.machine.disks.iter().map(|it| &*it.path);
        let others =
            others.filter(|it| self.step.writes_disks && !self.granted.iter().any(|own| own == it));
        let others = Vec::from_iter(others);
        let set = |flag| {
            others.iter().try_for_each(|disk| {
                let unstoppable = Meter::default();
                let command = tools.command(&["busybox", "blockdev", flag, disk])?;
                super::super::chroot::finish(command, "", &unstoppable).map(drop)
            })
        };
        let ended = set("--setro").and_then(|()| self.wait_for(&tools));
        set("--setrw").and(ended)
    }

    fn wait_for(&self, tools: &Chroot<'_>) -> Result<(StepOutcome, String)> {
        let StepJob { name, timeout, .. } = &self.step;
        let around_install = !matches!(self.step.when, When::Enlist | When::Inspect);
        let fixed = self
            .machine
            .disks
            .iter()
            .filter(|it| !it.removable)
            .map(|it| &*it.path);
        let disks = match self.step.writes_disks || around_install {
            true => self.granted.join(" "),
            false => Vec::from_iter(fixed).join(" "),
        };
        let access = if self.step.writes_disks {
            "write"
        } else {
            "read"
        };
        let program = self.own.as_ref().map_or(name.as_str(), |_| PROGRAM);
        let (reader, writer) = io::pipe()?;
        // Whatever it leaves running dies with its namespace.
        let unshare = ["unshare", "--pid", "--kill-child", "--mount-proc"];
        let mut command =
            tools.command(&[&unshare[..], &["run-step", access, program]].concat())?;
        command
            .args(&self.step.args)
            .env("RACKD_NODE", self.node.as_str())
            .env("RACKD_STEP", name.as_str())
            .env("RACKD_WHEN", self.step.when.as_str())
            .env("RACKD_DISKS", disks)
            .env("RACKD_INVENTORY", INVENTORY)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer);
        let mut child = command.spawn()?;
        drop(command);
        let (step, (sender, last)) = (name.clone(), mpsc::channel());
        std::thread::Builder::new().spawn(move || sender.send(keep_lines(&step, reader)))?;

        let deadline = Instant::now() + timeout.0;
        let status = loop {
            match child.try_wait()? {
                None if Instant::now() < deadline && tools.meter.check().is_ok() => {
                    std::thread::sleep(LOOK_EVERY)
                }
                ended => break ended,
            }
        };
        if status.is_none() {
            killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL)?;
            child.wait()?;
        }
        let last = last.recv_timeout(LAST_WORDS).unwrap_or_default();
        let end = match status.map(|it| it.code()) {
            Some(Some(0)) => return Ok((StepOutcome::Passed, last)),
            Some(Some(code)) => format!("exit status {code}"),
            Some(None) => "killed".to_owned(),
            None => format!("killed after its timeout of {timeout}"),
        };
        let detail = if last.is_empty() {
            end
        } else {
            format!("{last}\n({end})")
        };
        Ok((StepOutcome::Failed, detail))
    }
}

/// Returns the last that is not empty.
fn keep_lines(step: &Name, output: impl Read) -> String {
    let (mut output, mut last) = (BufReader::new(output), String::new());
    loop {
        let mut line = Vec::new();
        if !matches!(
            output
                .by_ref()
                .take(LINE_BYTES)
                .read_until(b'\n', &mut line),
            Ok(1..)
        ) {
            // What a carriage return has written over is gone from a screen too.
            return last.rsplit('\r').next().unwrap_or_default().to_owned();
        }
        let line = String::from_utf8_lossy(&line);
        if !line.trim().is_empty() {
            last = line.trim_end().to_owned();
            backlog::keep(Some(step), &last);
        }
    }
}
