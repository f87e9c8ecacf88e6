//! `rackctl` as operators and their scripts use it.

mod access;
mod images;
mod inventory;
mod manual;
mod moving_in;
mod nodes;
mod old_servers;
mod site;
mod verdicts;

use crate::harness::{Outcome, Rackctl, assert_contains, programs};
use rackd_lab::Ctl;
use rackd_protocol::api::NodeView;
use serde_json::Value;
use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    process::{Child, Command, Stdio},
};
use tempfile::TempDir;

/// `rackctl` in an empty folder, with a socket on which nobody listens.
fn alone() -> (TempDir, Rackctl) {
    let folder = tempfile::tempdir().unwrap();
    let ctl = Ctl {
        program: programs().rackctl,
        socket: folder.path().join("none.sock"),
    };
    let dir = folder.path().to_owned();
    (folder, Rackctl { ctl, dir })
}

/// The error object that a command prints under `--json`.
#[track_caller]
fn error(ctl: &Rackctl, line: &str, code: i32) -> Value {
    let outcome = ctl.run(&format!("{line} --json")).expect(code);
    outcome.json::<Value>()["error"].take()
}

#[track_caller]
fn names(ctl: &Rackctl, line: &str) -> Vec<String> {
    let nodes: Vec<NodeView> = ctl.json(line);
    nodes.iter().map(|node| node.name.to_string()).collect()
}

/// A command that is still running. Its standard output must fit in a pipe.
struct Running(Child);

impl Running {
    /// Returns once it has said `words` on standard error.
    fn until(ctl: &Rackctl, line: &str, words: &str) -> Self {
        let mut command = ctl.command(line);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        read_until(child.stderr.as_mut().unwrap(), words);
        Self(child)
    }

    fn end(self) -> Outcome {
        let output = self.0.wait_with_output().unwrap();
        Outcome {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

/// Reads no further than `words`, and returns all that it read.
fn read_until(from: impl Read, words: &str) -> String {
    let (mut from, mut bytes) = (BufReader::with_capacity(1, from), Vec::new());
    while !bytes.ends_with(words.as_bytes()) {
        let read = from.read_until(*words.as_bytes().last().unwrap(), &mut bytes);
        let so_far = String::from_utf8_lossy(&bytes);
        assert_ne!(read.unwrap(), 0, "{words:?} never came:\n{so_far}");
    }
    String::from_utf8(bytes).unwrap()
}

/// Runs a command on a terminal. Once it asks, `answer` gets all that it has
/// shown. The outcome's `stdout` is the rest of the screen.
fn on_terminal(ctl: &Rackctl, line: &str, answer: impl FnOnce(&str) -> &'static str) -> Outcome {
    answering(ctl.command(line), "[y/N]", answer)
}

fn answering(inner: Command, question: &str, answer: impl FnOnce(&str) -> &'static str) -> Outcome {
    let words = std::iter::once(inner.get_program()).chain(inner.get_args());
    let line: Vec<_> = words
        .map(|word| rackd_lab::demo::quoted(word.as_ref()))
        .collect();
    let mut script = Command::new("script");
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => script.env(name, value),
            None => script.env_remove(name),
        };
    }
    let mut child = script
        .args(["-qec", &line.join(" "), "/dev/null"])
        .env("SHELL", "/bin/sh")
        .current_dir(inner.get_current_dir().unwrap())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("script is missing: install the package bsdutils");
    let shown = read_until(child.stdout.as_mut().unwrap(), question);
    let mut keyboard = child.stdin.take().unwrap();
    writeln!(keyboard, "{}", answer(&shown)).unwrap();
    Running(child).end()
}

#[test]
fn wrong_usage_exits_2_and_is_json_when_asked() {
    let (_folder, ctl) = alone();
    for (line, words) in [
        ("node frobnicate", "frobnicate"),
        ("node show no/such", "not a node's name or MAC"),
        ("node deploy", "--all"),
        ("node deploy a --role b", "not both"),
        ("node deploy a --timeout 1m", "--wait"),
        ("node wait a --state gone", "deployed"),
        ("node set a", "nothing to change"),
        ("node set --role a", "--where"),
        ("node set a --role b --set-role c", "multiple times"),
        ("image add a --initrd b", "--kernel"),
        ("image add a --kernel ftp://localhost/k", "https://"),
        ("image add a --kernel k --file r=1 --file r=2", "twice"),
        ("image add loaders --file typo.efi=x", "snponly.efi"),
        ("image build loaders --arch arm64", "--arch"),
        ("status --socket s --url https://localhost", "keep one"),
        ("status --url https://localhost", "RACKCTL_TOKEN"),
        ("status --url https://localhost --token t", "RACKCTL_CA"),
        ("status --token t", "--url"),
    ] {
        let plain = ctl.run(line).expect(2);
        assert_eq!(plain.stdout, "", "{line}");
        assert_contains(&plain.stderr, words);
        let error = error(&ctl, line, 2);
        assert_eq!(error["code"], "invalid", "{line}");
        assert_contains(error["message"].as_str().unwrap(), words);
    }
}

#[test]
fn without_a_daemon_a_command_names_the_socket_at_once() {
    let (_folder, ctl) = alone();
    for line in [
        "status",
        "node wait a",
        "events --follow",
        "image build enlist",
    ] {
        let error: Value = ctl.run(&format!("--json {line}")).expect(1).json();
        assert_eq!(error["error"]["code"], "unavailable", "{line}");
        assert_contains(&error.to_string(), "none.sock: start rackd");
    }
}

#[test]
fn a_closed_pipe_is_no_failure_and_a_full_disk_is_one() {
    let (folder, ctl) = alone();
    std::fs::write(folder.path().join("site.toml"), crate::harness::SUBNET).unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = Outcome::of(ctl.command("check site.toml").stdout(writer));
    assert_eq!(closed.expect(0).stderr, "");

    let full = File::options().write(true).open("/dev/full").unwrap();
    let full = Outcome::of(ctl.command("check site.toml").stdout(full));
    assert_contains(&full.expect(1).stderr, "cannot write the output");
}
