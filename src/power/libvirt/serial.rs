//! A VM's serial port, through `virsh console`.

use super::Libvirt;
use crate::{
    driver::Driver,
    error::quote,
    serial::{
        Opened, SerialError, SerialFault,
        program::{self, Habits},
    },
};
use rackd_protocol::api::Power;
use std::time::Duration;

const HABITS: Habits = Habits {
    greeting: "Escape character is",
    // It greets first, and asks for the port after that.
    doubt: Duration::from_secs(1),
    // It must have one, and has no way to send it.
    escape: Some('\x1d'),
};

impl Libvirt<'_> {
    pub(crate) async fn console(&self, force: bool) -> Opened {
        if self.state().await? == Power::Off {
            return Err(SerialError::off());
        }
        let mut command = self.command();
        command.args(["console", "--safe", "--domain", &self.domain()]);
        command.args(force.then_some("--force"));
        let uri = self.uri.to_string();
        program::open(command, HABITS, move |said: &str| explain(&uri, said)).await
    }
}

fn explain(uri: &str, said: &str) -> SerialError {
    let has = |signs: &[&str]| signs.iter().any(|sign| said.contains(sign));
    if has(&["Active console session exists"]) {
        SerialError::busy(uri)
    } else if has(&["is not running"]) {
        SerialError::off()
    } else if has(&["cannot find character device", "is not using a PTY"]) {
        let message = "its VM has no serial port that libvirt can open; give it one of type pty";
        SerialError::new(SerialFault::Lasting, message)
    } else {
        let message = match quote(&said.replace("error: ", ""), []) {
            said if said.is_empty() => format!("{uri} has closed the console"),
            said => format!("virsh has no console at {uri}: {said}"),
        };
        SerialError::new(SerialFault::Passing, message)
    }
}
