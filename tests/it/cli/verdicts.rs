//! How a daemon's verdicts become words and an exit status. A stand-in gives
//! the answers, so that each can be chosen.

use super::{alone, error, read_until};
use crate::harness::{Rackctl, assert_contains};
use serde_json::{Value, json};
use std::{io::Write, os::unix::net::UnixListener, thread};

/// Answers one request with each value in turn.
fn answer(ctl: &Rackctl, answers: Vec<Value>) {
    let listener = UnixListener::bind(&ctl.ctl.socket).unwrap();
    thread::spawn(move || {
        for body in answers.iter().map(Value::to_string) {
            let (mut stream, _) = listener.accept().unwrap();
            read_until(&stream, "\r\n\r\n");
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}", body.len());
            write!(stream, "{head}\r\n\r\n{body}").unwrap();
        }
    });
}

#[test]
fn doctor_fails_on_an_error_and_not_on_a_warning() {
    let (_folder, ctl) = alone();
    let findings = |severity| json!([{"rack": "dc0", "check": "disk", "severity": severity, "message": "full", "fix": "free some"}]);
    let answers = ["warning", "error"].map(|it| json!({"findings": findings(it)}));
    answer(&ctl, answers.into());
    assert_contains(&ctl.ok("doctor"), "Fix: free some");
    assert_eq!(
        ctl.run("doctor --json").expect(1).json::<Value>(),
        findings("error")
    );
}

#[test]
fn why_marks_an_inference_and_succeeds_for_a_stopped_boot() {
    let (_folder, ctl) = alone();
    let mac = "52:54:00:00:00:01";
    let moment = |time, stage| json!({"time": time, "stage": stage, "mac": mac, "detail": "a\u{1b}[2Jb", "fault": false});
    let why = json!({
        "macs": [mac], "rack": "dc0", "verdict": "stopped", "stage": "loader", "code": "x",
        "cause": "It never ran.", "inferred": true, "advice": "Turn Secure Boot off.",
        "timeline": [moment("2020-01-01T00:00:00Z", "lease"), moment("2020-01-01T00:00:02.500Z", "loader")],
    });
    answer(&ctl, vec![why]);
    let told = ctl.ok(&format!("why {mac}"));
    for part in [
        "+2.5s  loader  a [2Jb",
        "Cause (inferred):  It never ran.",
        "Secure Boot off",
    ] {
        assert_contains(&told, part);
    }
}

#[test]
fn a_wait_fails_on_a_node_that_is_deployed_with_warnings() {
    let (_folder, ctl) = alone();
    let id = "0".repeat(32);
    let node = json!({
        "id": id, "name": "a", "state": "deployed", "macs": [], "fixed_ip": false, "tags": [], "owner": "file", "protected": false,
        "deployment": {"id": id, "profile": "p", "started": "2020-01-01T00:00:00Z", "warnings": ["runcmd failed"]},
    });
    answer(&ctl, vec![node]);
    let error = error(&ctl, "node wait a", 1);
    assert_eq!(error["message"], "deployed with warnings: a");
    assert_eq!(error["problems"][0]["message"], "runcmd failed");
}
