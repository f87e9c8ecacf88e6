//! `rackctl lab console`: a node's serial port, on the terminal.

use super::status::lab_command;
use crate::output::{Context, note, print, some_of};
use anyhow::{Context as _, Result, ensure};
use rackd_lab::{Vm, Wiring, demo::NODES, tail, tool};
use rackd_model::Label;
use serde_json::json;
use std::{
    io::{self, IsTerminal, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    path::Path,
    process::{Command, Stdio},
    thread,
};

/// Ctrl-], as in telnet.
const DETACH: u8 = 0x1d;
/// About a screenful of what came before.
const EARLIER_LINES: usize = 40;

pub(super) fn run(context: &Context, dir: &Path, node: &Label) -> Result<()> {
    let names: Vec<String> = match Wiring::read(dir)? {
        Some(wiring) => wiring.machines.iter().map(Label::to_string).collect(),
        None => NODES.iter().map(|node| node.name.to_owned()).collect(),
    };
    ensure!(!names.is_empty(), "the lab's file has no [machine.NAME]");
    ensure!(
        names.contains(&node.to_string()),
        "the lab has no machine called {node}: use one of {}",
        some_of(names)
    );
    let log = Vm::console_log(dir, node.as_str());
    let lab = lab_command(dir);
    ensure!(log.exists(), "{node} was never powered on: run `{lab} up`");
    if context.json || !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        let text = tail(&log, usize::MAX);
        return context.show(&json!({ "node": node, "text": text }), |_| text.clone());
    }
    print(&format!("{}\n", tail(&log, EARLIER_LINES)))?;
    let port = UnixStream::connect(Vm::console_socket(dir, node.as_str()))
        .with_context(|| format!("{node} is not running: see `{lab} status`"))?;
    let settings = stty(&["-g"])?;
    stty(&["raw", "-echo"])?;
    note(format_args!("Attached to {node}. Ctrl-] detaches.\r"));
    let relayed = relay(port);
    stty(&[settings.trim()])?;
    note("");
    relayed.context("lost the console")
}

/// Until the operator detaches or the machine ends.
fn relay(mut port: UnixStream) -> io::Result<()> {
    let mut keys = port.try_clone()?;
    thread::spawn(move || {
        let typed = io::stdin().lock().bytes().map_while(Result::ok);
        let sent = typed
            .take_while(|key| *key != DETACH)
            .try_for_each(|key| keys.write_all(&[key]));
        keys.shutdown(Shutdown::Both).and(sent)
    });
    let (mut screen, mut buffer) = (io::stdout(), [0; 4096]);
    loop {
        match port.read(&mut buffer)? {
            0 => return Ok(()),
            length => screen.write_all(&buffer[..length])?,
        }
        screen.flush()?;
    }
}

fn stty(arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(tool("stty")?);
    let done = command.args(arguments).stdin(Stdio::inherit()).output()?;
    ensure!(done.status.success(), "cannot set up the terminal");
    Ok(String::from_utf8(done.stdout)?)
}
