//! A running chrony, with the files that a node gets. `-x` leaves the machine's clock alone.

use super::{
    site_file, site_with,
    time::{chrony_sources, time_file},
    vendor_data,
};
use crate::harness::{Site, clock::Clock, mac, wait_for, wait_until};
use nix::sys::signal::Signal;
use rackd_lab::{Daemon, Host, Layout, Process, output, tool};
use rackd_protocol::ntp;
use serde_json::Value;
use std::{fs, path::PathBuf, process::Command};

const RACKS: [&str; 2] = ["198.19.0.1", "198.19.0.4"];
const OUTSIDE: &str = "198.19.0.250";

/// A machine with a `/run` of its own, where chronyc finds its chronyd.
struct Chrony {
    host: Host,
    root: PathBuf,
}

impl Chrony {
    fn on(site: &Site, host: &Host, name: &str) -> Self {
        let (host, root) = (host.clone(), site.scratch.dir().join(name));
        fs::create_dir_all(root.join("run")).unwrap();
        Self { host, root }
    }

    fn command(&self, program: &str) -> Command {
        let inside = r#"mount --bind "$0/run" /run && PATH=${1%/*}:$PATH && shift && exec "$@""#;
        let mut command = self.host.command("sh").unwrap();
        command.args(["-c", inside]).arg(&self.root);
        command.args(["chronyc", program].map(|it| tool(it).unwrap()));
        command
    }

    fn start(&self, config: &str) -> Process {
        let path = self.root.join("chrony.conf");
        fs::write(&path, format!("cmdport 0\n{config}\n")).unwrap();
        let mut command = self.command("chronyd");
        command.args(["-x", "-d", "-u", "root", "-f"]).arg(path);
        let name = format!("chronyd-{}", self.root.file_name().unwrap().display());
        let daemon = self.host.spawn(&name, &mut command).unwrap();
        wait_until("chronyd to answer", || self.ask("tracking").is_some());
        daemon
    }

    fn ask(&self, words: &str) -> Option<String> {
        output(
            self.command("chronyc")
                .args(["-c", "-n"])
                .args(words.split(' ')),
        )
        .ok()
    }

    /// Its state in `selectdata`, and the options that it was given.
    fn source(&self, address: &str) -> (String, String) {
        let all = self.ask("selectdata").unwrap();
        let mut rows = all.lines().map(|line| Vec::from_iter(line.split(',')));
        let row = rows.find(|row| row[1] == address);
        row.map(|row| (row[0].to_owned(), row[3..8].concat().replace('-', "")))
            .unwrap_or_default()
    }

    fn wait_for_state(&self, address: &str, states: &str) {
        wait_until(&format!("{address} to be one of {states}"), || {
            let state = self.source(address).0;
            !state.is_empty() && states.contains(&state)
        });
    }

    /// Runs what the unit does, with its paths under the root and shorter rounds.
    fn start_unit(&self, vendor: &Value) -> Process {
        let unit = time_file(vendor, "/etc/systemd/system/rackd-chrony.service");
        let line = unit.lines().find_map(|it| it.strip_prefix("ExecStart="));
        let words = Vec::from_iter(line.unwrap().split(' '));
        let script = self.root.join("script");
        fs::write(&script, time_file(vendor, words[1])).unwrap();
        let mut command = self.command("sh");
        command.arg(script).arg(self.root.join("mark"));
        command.arg("3").args(&words[4..]);
        self.host.spawn("rackd-chrony", &mut command).unwrap()
    }
}

#[test]
fn a_node_with_no_way_out_follows_the_better_of_two_racks_that_disagree() {
    let site = site_with("", "");
    let host = site.scratch.host("dc1").unwrap();
    site.transit
        .plug(&host, "transit", None, Some("198.18.0.3/24"))
        .unwrap();
    site.admin
        .plug(&host, "admin", None, Some("198.19.0.4/24"))
        .unwrap();
    let roles = Layout::remote_rack(&site.scratch, "dc1");
    let second = Daemon::new("dc1", &host, &site.programs, &roles).unwrap();
    site.invite("dc1").unwrap();
    second.start().unwrap();
    second.wait_until_linked().unwrap();
    site.apply(&site_file("", "").replace("\"dc0\"", "[\"dc0\", \"dc1\"]"));
    wait_until("the racks to meet", || {
        [&site.rack, &second]
            .iter()
            .all(|it| it.log().contains("in touch with rack"))
    });
    let client = site.client(mac(1));
    let vendor = vendor_data(&site, &client);

    // The first rack restarts with a wrong clock, and no region to correct it.
    site.region.stop().unwrap();
    let clock = Clock::of(&site, &site.rack);
    clock.set(10);
    clock.restart();
    let node = Chrony::on(&site, &client.host, "node");
    chrony_sources(&site, &vendor, &node.root);
    let _daemon = node.start("sourcedir /run/chrony-dhcp");
    for rack in RACKS {
        node.wait_for_state(rack, "x");
    }

    // If a daemon keeps this machine's clock, both racks claim the same stratum.
    let kept = ntp::kernel_error().is_some_and(|error| error.as_millis() <= 1200);
    let _unit = node.start_unit(&vendor);
    node.wait_for_state(RACKS[usize::from(!kept)], "*");
}

#[test]
fn a_rack_stands_in_for_nts_only_until_that_has_answered_once() {
    let site = site_with("", "");
    let client = site.client(mac(1));
    let vendor = vendor_data(&site, &client);
    let made = rcgen::generate_simple_self_signed([OUTSIDE.to_owned()]).unwrap();
    let certificate = site.write("nts.pem", made.cert.pem());
    let key = site.write("nts.key", made.signing_key.serialize_pem());
    let node = Chrony::on(&site, &client.host, "node");
    chrony_sources(&site, &vendor, &node.root);
    let source = format!("server {OUTSIDE} iburst nts prefer");
    let config = format!("{source}\nntstrustedcerts {certificate}\nsourcedir /run/chrony-dhcp");
    let daemon = node.start(&config);
    // It waits for the source that it requires.
    node.wait_for_state(RACKS[0], "W");
    let unit = node.start_unit(&vendor);
    node.wait_for_state(RACKS[0], "*");

    let host = site.scratch.host("outside").unwrap();
    site.admin
        .plug(&host, "eth0", None, Some(&format!("{OUTSIDE}/24")))
        .unwrap();
    let serving =
        format!("allow\nlocal stratum 2\nntsservercert {certificate}\nntsserverkey {key}");
    let server = Chrony::on(&site, &host, "outside").start(&serving);
    // Left alone, chrony tries again only after minutes.
    node.ask(&format!("delete {OUTSIDE}")).unwrap();
    node.ask(&format!("add {source}")).unwrap();
    wait_for("the unit to end", || unit.status().unwrap());
    node.wait_for_state(OUTSIDE, "*");
    assert_eq!(node.source(RACKS[0]).1, "");

    // After a restart with NTS blocked, the rack is no longer enough.
    server.end(Signal::SIGTERM).unwrap();
    daemon.end(Signal::SIGTERM).unwrap();
    let _daemon = node.start(&config);
    let unit = node.start_unit(&vendor);
    wait_for("the unit to end", || unit.status().unwrap());
    node.wait_for_state(RACKS[0], "W");
}
