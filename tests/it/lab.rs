//! `rackctl lab` when things go wrong. `boot` has the run that goes right.

use crate::harness::{Lab, assert_contains, wait_until};
use nix::{
    sys::signal::{SigHandler, Signal, killpg, signal},
    unistd::Pid,
};
use rackd_lab::{Sandbox, output, tool};
use serde_json::Value;
use std::{
    fs,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

/// Starts `lab up` in a process group of its own, as a shell would, and holds it
/// at its first image: the `bash` that would run the recipe only waits.
fn start_and_hold(lab: &Lab, tools: &tempfile::TempDir) -> Child {
    let (bash, held) = (tools.path().join("bash"), tools.path().join("bash.held"));
    fs::remove_file(&held).ok();
    fs::write(&bash, "#!/bin/sh\ntouch \"$0.held\"\nexec sleep 600\n").unwrap();
    output(Command::new("chmod").arg("+x").arg(&bash)).unwrap();
    let path = format!(
        "{}:{}",
        tools.path().display(),
        std::env::var("PATH").unwrap()
    );
    let mut command = lab.command("up");
    command.env("PATH", path).env("TMPDIR", tools.path());
    // A shell ignores SIGINT in a job that it puts in the background, and that is inherited.
    let default = || {
        // SAFETY: no handler is installed, and `signal` may be called between fork and exec.
        let reset = unsafe { signal(Signal::SIGINT, SigHandler::SigDfl) };
        reset.map(drop).map_err(Into::into)
    };
    // SAFETY: as above.
    unsafe { command.pre_exec(default) };
    let mut child = command
        .process_group(0)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("lab up to reach its first image", || {
        assert_eq!(child.try_wait().unwrap(), None);
        held.exists()
    });
    child
}

fn interrupt(mut child: Child, signal: Signal) {
    killpg(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
    assert!(!child.wait().unwrap().success());
}

fn host_network() -> String {
    let ip = |words: &[&str]| output(Command::new(tool("ip").unwrap()).args(words)).unwrap();
    ip(&["-brief", "address"]) + &ip(&["-4", "route"])
}

#[test]
fn down_leaves_nothing_after_ctrl_c() {
    let (lab, tools, before) = (Lab::new(), tempfile::tempdir().unwrap(), host_network());
    let up = start_and_hold(&lab, &tools);
    assert_eq!(lab.processes().len(), 2, "a region and a rack");
    assert_eq!(host_network(), before);
    for line in ["up", "down"] {
        assert_contains(
            &lab.run(line).expect(1).stderr,
            "another command is working",
        );
    }

    interrupt(up, Signal::SIGINT);
    let status: Value = lab.run("status --json").expect(1).json();
    assert_eq!(status["state"], "unfinished");
    assert_eq!(status["running"]["rack"], true);
    lab.down();
    assert_contains(&lab.run("down").expect(0).stdout, "There is no lab");
}

#[test]
fn up_clears_away_a_run_that_crashed() {
    let (lab, tools) = (Lab::new(), tempfile::tempdir().unwrap());
    interrupt(start_and_hold(&lab, &tools), Signal::SIGKILL);
    let first = Sandbox::survey(&lab.dir).unwrap().unwrap().namespaces;

    interrupt(start_and_hold(&lab, &tools), Signal::SIGKILL);
    assert_eq!(lab.processes().len(), 2, "only the new region and rack");
    for name in first {
        assert!(!fs::exists(format!("/run/netns/{name}")).unwrap());
    }
    lab.down();
}

#[test]
fn a_missing_tool_is_named_before_anything_is_made() {
    let lab = Lab::new();
    let outcome = crate::harness::Outcome::of(lab.command("up").env("PATH", "/nowhere"));
    assert_contains(&outcome.expect(1).stderr, " qemu-system-x86");
    assert!(!lab.dir.exists());
}

#[test]
fn without_a_lab_each_command_says_so() {
    let lab = Lab::new();
    let status: Value = lab.run("status --json").expect(1).json();
    assert_eq!(status["state"], "down");
    assert_contains(
        &lab.run("console bios-1").expect(1).stderr,
        "never powered on",
    );
    assert_contains(&lab.run("web").expect(1).stderr, "is not running");
    assert_contains(&lab.run("console other").expect(1).stderr, "bios-1, uefi-1");
}
