//! Serial consoles, through a real `ipmitool` and the emulator `ipmi_sim`. The test is the
//! machine at the far end of the BMC's serial port.

mod hypervisors;
mod long;
mod recording;
mod sessions;

use crate::{
    harness::{Outcome, Rackctl, SUBNET, Site, TIMEOUT, bmc::PASSWORD, mac, wait_for, wait_until},
    power::ipmi_simulator_with,
};
use std::{
    fs::{self, File},
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

/// `web-1`, which is `mac(1)`, with its BMC on the rack's loopback. Keys that follow are the node's.
pub fn site_file() -> String {
    format!(
        "{SUBNET}[profile.p]\nimage = 'live'\nboot = 'always'\ncloud_init = 'user-data'\n\
         [node.web-1]\nmac = '{}'\nip = '198.19.0.11'\nprofile = 'p'\n\
         power = {{ driver = 'ipmi', address = '127.0.0.1', user = 'admin', \
         password = {{ secret = 'bmc' }} }}\n",
        mac(1)
    )
}

/// The machine's end of the serial port. The BMC may connect to it anew for each session.
pub struct Port {
    wire: Arc<Mutex<Option<TcpStream>>>,
    typed: Arc<Mutex<Vec<u8>>>,
}

impl Port {
    /// Starts the BMC, and applies [`site_file`] to a site that is ready.
    pub fn behind_bmc(site: &Site) -> Self {
        let listener = site.rack.host.enter(|| TcpListener::bind("127.0.0.1:7001"));
        let listener = listener.unwrap().unwrap();
        let port = Self {
            wire: Arc::default(),
            typed: Arc::default(),
        };
        let (wire, typed) = (port.wire.clone(), port.typed.clone());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                *wire.lock().unwrap() = stream.try_clone().ok();
                let mut buffer = [0; 4096];
                while let Ok(length @ 1..) = stream.read(&mut buffer) {
                    typed.lock().unwrap().extend(&buffer[..length]);
                }
            }
        });
        start_bmc(site, 7001);
        site.apply(&site_file());
        port
    }

    pub fn print(&self, text: &str) {
        let mut wire = wait_for("the BMC to be wired", || {
            self.wire.lock().unwrap().as_ref()?.try_clone().ok()
        });
        wire.write_all(text.as_bytes()).unwrap();
    }

    /// Waits for exactly this to have been typed since the last call.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        wait_until(text, || self.typed.lock().unwrap().len() >= text.len());
        let typed = std::mem::take(&mut *self.typed.lock().unwrap());
        assert_eq!(String::from_utf8_lossy(&typed), text);
    }
}

/// Its serial port is this TCP port on the rack's loopback.
fn start_bmc(site: &Site, port: u16) {
    let wiring = format!("sol \"tcp:127.0.0.1:{port}\" 115200\n");
    ipmi_simulator_with(site, &site.rack.host, &wiring);
    site.ctl().with_input("secret set bmc", PASSWORD).expect(0);
    site.write("user-data", "#cloud-config\n{}\n");
}

/// A program whose input is a pipe, and whose output and errors go to one file.
struct Attached {
    child: Child,
    shown: PathBuf,
}

impl Attached {
    fn start(site: &Site, name: &str, command: &mut Command) -> Self {
        let shown = site.scratch.dir().join(format!("{name}.shown"));
        let file = File::create(&shown).unwrap();
        command.stdin(Stdio::piped());
        command.stdout(file.try_clone().unwrap()).stderr(file);
        let child = command.spawn().unwrap();
        Self { child, shown }
    }

    /// `rackctl node console`, once it has connected.
    #[track_caller]
    fn console(site: &Site, ctl: &Rackctl, name: &str, words: &str) -> Self {
        let line = format!("node console --idle 1s {words}");
        let attached = Self::start(site, name, &mut ctl.command(&line));
        attached.see("[connected");
        attached
    }

    /// Somebody's own `ipmitool`, which has the BMC's session when this returns.
    fn ipmitool(site: &Site, name: &str, port: &Port) -> Self {
        let attached = Self::start(site, name, ipmitool(site).arg("activate"));
        // On a pipe it says nothing until the machine does.
        wait_until("ipmitool to connect", || {
            port.print(".");
            attached.shown().contains("operational")
        });
        attached
    }

    fn shown(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.shown).unwrap()).into_owned()
    }

    #[track_caller]
    fn see(&self, text: &str) {
        let seen = rackd_lab::wait_for(text, TIMEOUT, || {
            Ok(self.shown().contains(text).then_some(()))
        });
        assert!(seen.is_ok(), "{text:?} is not in {:?}", self.shown());
    }

    fn press(&mut self, keys: &str) {
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(keys.as_bytes()).unwrap();
    }

    /// Ends its input, and returns all that it showed.
    #[track_caller]
    fn finish(mut self, code: i32) -> String {
        drop(self.child.stdin.take());
        self.ends(code)
    }

    #[track_caller]
    fn ends(mut self, code: i32) -> String {
        let status = wait_for("it to end", || self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(code), "{}", self.shown());
        self.shown()
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn ipmitool(site: &Site) -> Command {
    let mut command = site.rack.host.command("ipmitool").unwrap();
    command.args("-I lanplus -C 3 -H 127.0.0.1 -U admin -E sol".split(' '));
    command.env("IPMI_PASSWORD", PASSWORD);
    command
}

/// Whether the BMC would give a session to anybody.
fn is_free(site: &Site) -> bool {
    Outcome::of(ipmitool(site).arg("activate")).code == 0
}

/// The rack's files of a node's log, as they are.
fn recorded(site: &Site, node: &str) -> String {
    (site.ctl_of(&site.rack)).ok(&format!("node logs {node} --source console"))
}

#[track_caller]
pub fn wait_until_recorded(site: &Site, node: &str, text: &str) {
    let seen = rackd_lab::wait_for(text, TIMEOUT, || {
        Ok(recorded(site, node).contains(text).then_some(()))
    });
    assert!(seen.is_ok(), "{text:?} is not in {}", recorded(site, node));
}
