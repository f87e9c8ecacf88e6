//! A running site. It derefs to `Layout`: `site.rack.kill()`, `site.uplink.cut()`.

use super::{Client, Rackctl, Scratch, TIMEOUT, VM_TIMEOUT, http, images, programs};
use rackd_lab::{Daemon, Firmware, Layout, Machine, Process, Switch, Vm};
use rackd_model::{Mac, State};
use rackd_protocol::api::{Lease, NodeView, Why};
use std::{fmt::Display, ops::Deref, os::unix::net::UnixStream, time::Duration};

/// The admin network's table. Keys that follow it in a site file are its own.
pub const SUBNET: &str = r#"
[subnet.admin]
rack = "dc0"
cidr = "198.19.0.0/24"
pool = "198.19.0.100-198.19.0.199"
dhcp = "serve"
"#;

/// The same network where another server leases the addresses.
pub const PROXY_SUBNET: &str = r#"
[subnet.admin]
rack = "dc0"
cidr = "198.19.0.0/24"
dhcp = "proxy"
"#;

pub struct Site {
    layout: Layout,
    pub scratch: Scratch,
}

impl Site {
    /// A region and a rack that has joined it, with nothing applied.
    pub fn split() -> Self {
        Self::split_stopped().started()
    }

    /// One daemon with both roles, with nothing applied.
    pub fn single() -> Self {
        Self::single_stopped().started()
    }

    /// For a test that changes the network or `rackd.toml` first.
    pub fn split_stopped() -> Self {
        let scratch = Scratch::new();
        let layout = Layout::split(&scratch, &programs()).unwrap();
        Self { layout, scratch }
    }

    pub fn single_stopped() -> Self {
        let scratch = Scratch::new();
        let layout = Layout::single(&scratch, &programs()).unwrap();
        Self { layout, scratch }
    }

    pub fn started(self) -> Self {
        self.layout.start().unwrap();
        self
    }

    /// With fake images (`loaders`, `enlist` and `live`) and [`SUBNET`].
    pub fn ready(self) -> Self {
        images::add_fakes(&self);
        self.apply(SUBNET);
        self
    }

    /// Applies a whole site file, and waits until the rack serves it.
    #[track_caller]
    pub fn apply(&self, site_file: &str) {
        self.write("site.toml", site_file);
        self.ctl().ok("apply site.toml --yes");
        self.rack.wait_until_serving().unwrap();
    }

    /// Writes a file beside the site file, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        self.scratch.write(name, content)
    }

    /// Runs `rackd` with a daemon's file, for a minute at most.
    pub fn rackd(&self, daemon: &Daemon, words: &str) -> super::Outcome {
        let mut command = daemon.host.command("timeout").unwrap();
        command.arg("60").arg(&self.programs.rackd);
        command
            .current_dir(self.scratch.dir())
            .args(words.split_whitespace());
        super::Outcome::of(command.arg("--config").arg(daemon.config_path()))
    }

    /// Replaces the region with a backup, and starts it.
    pub fn restore(&self, backup: &str) {
        self.region.kill().unwrap();
        std::fs::remove_dir_all(self.region.state_dir()).unwrap();
        self.rackd(&self.region, &format!("restore {backup}"))
            .expect(0);
        self.region.start().unwrap();
    }

    /// `rackctl` on the region's socket.
    pub fn ctl(&self) -> Rackctl {
        self.ctl_of(&self.region)
    }

    pub fn ctl_of(&self, daemon: &Daemon) -> Rackctl {
        Rackctl {
            ctl: daemon.ctl.clone(),
            dir: self.scratch.dir().to_owned(),
        }
    }

    /// One request on the region's socket.
    pub fn api(&self, method: &str, path: &str, body: &[u8]) -> http::Response {
        let stream = UnixStream::connect(&self.region.ctl.socket).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let headers = [("Host", "localhost"), ("Content-Type", "application/json")];
        http::exchange(stream, method, path, &headers, body)
    }

    #[track_caller]
    pub fn node(&self, node: impl Display) -> NodeView {
        self.ctl().json(&format!("node show {node}"))
    }

    /// It need not be a node yet. A node that turns `failed` ends the wait.
    #[track_caller]
    pub fn wait_for_state(&self, node: impl Display, state: State) -> NodeView {
        self.wait_for_state_within(TIMEOUT, node, state)
    }

    /// The same, with time for a VM to boot.
    #[track_caller]
    pub fn wait_for_boot(&self, node: impl Display, state: State) -> NodeView {
        self.wait_for_state_within(VM_TIMEOUT, node, state)
    }

    #[track_caller]
    fn wait_for_state_within(&self, limit: Duration, node: impl Display, state: State) -> NodeView {
        let found = rackd_lab::wait_for(&format!("{node} to be {state}"), limit, || {
            self.rack.check()?;
            let answer = self.api("GET", &format!("/v1/nodes/{node}"), b"");
            let view = (answer.status == 200).then(|| answer.json::<NodeView>());
            Ok(view.filter(|view| [state, State::Failed].contains(&view.state)))
        });
        match found {
            Ok(view) if view.state == state => view,
            other => {
                let why = self.ctl().run(&format!("why {node}"));
                panic!("{other:#?}\n{}{}", why.stdout, why.stderr)
            }
        }
    }

    /// Whatever the verdict, and so whatever the exit status.
    #[track_caller]
    pub fn why(&self, node: impl Display) -> Why {
        self.ctl().run(&format!("why {node} --json")).json()
    }

    /// Replaces the firewall of the rack's host. `rules` are separated by `;`.
    pub fn firewall(&self, hook: &str, rules: &str) {
        let chain = format!("chain c {{ type filter hook {hook} priority 0; {rules}; }};");
        let ruleset = format!("flush ruleset; table inet t {{ {chain} }}");
        self.rack.host.run("nft", &[&ruleset]).unwrap();
    }

    pub fn leases(&self) -> Vec<Lease> {
        self.ctl_of(&self.rack).json("lease list")
    }

    /// A machine on the admin network, with no address yet.
    pub fn client(&self, mac: Mac) -> Client {
        Client::new(&self.scratch, &self.admin, mac)
    }

    /// A blank machine on the admin network, to change and give to [`Self::start_vm`].
    pub fn machine(&self, firmware: Firmware, mac: Mac) -> Machine {
        let name = format!("vm-{}", hex::encode(&mac.0[3..]));
        Machine::new(&name, firmware, &self.admin, mac)
    }

    pub fn start_vm(&self, machine: Machine) -> Vm {
        self.scratch.start_vm(machine)
    }

    /// Adds 198.19.1.0/24 behind a router (198.19.0.2 and 198.19.1.1) that runs ISC's relay.
    pub fn routed_network(&self) -> Switch {
        self.routed_network_to("198.19.0.1")
    }

    /// The same, with the relay forwarding to each of these addresses.
    pub fn routed_network_to(&self, racks: &str) -> Switch {
        let switch = self.scratch.switch("far").unwrap();
        let router = self.scratch.host("router").unwrap();
        let (up, down) = (Some("198.19.0.2/24"), Some("198.19.1.1/24"));
        self.admin.plug(&router, "up", None, up).unwrap();
        switch.plug(&router, "down", None, down).unwrap();
        router.forward().unwrap();
        let route = "route add 198.19.1.0/24 via 198.19.0.2";
        self.rack.host.ip(route).unwrap();
        let mut command = router.command("dhcrelay").unwrap();
        command.args("-4 -d --no-pid -a -iu up -id down".split(' '));
        command.args(racks.split(' '));
        let relay = router.spawn("dhcrelay", &mut command).unwrap();
        super::wait_until("the relay to listen", || {
            relay.check().unwrap();
            relay.log().contains("Socket/fallback")
        });
        switch
    }

    /// Starts a dnsmasq at 198.19.0.3 that leases 198.19.0.200 and up.
    pub fn other_dhcp_server(&self, arguments: &[&str]) -> Process {
        let host = self.scratch.host("dnsmasq").unwrap();
        let address = Some("198.19.0.3/24");
        self.admin.plug(&host, "eth0", None, address).unwrap();
        let mut command = host.command("dnsmasq").unwrap();
        command.args(["--no-daemon", "--conf-file=/dev/null", "--port=0"]);
        command.args(["--leasefile-ro", "--no-ping", "--dhcp-option=3"]);
        command.arg("--dhcp-range=198.19.0.200,198.19.0.250");
        let server = host.spawn("dnsmasq", command.args(arguments)).unwrap();
        super::wait_until("dnsmasq to listen", || {
            server.check().unwrap();
            server.log().contains("IP range")
        });
        server
    }

    /// Joins one more rack. Its transit address ends in `number + 2`, and it is
    /// 198.19.`number`.1/24 on the admin network of its own that is returned.
    pub fn add_rack(&self, name: &str, number: u8) -> (Daemon, Switch) {
        let admin = self.scratch.switch(name).unwrap();
        let host = self.scratch.host(name).unwrap();
        for (switch, interface, address) in [
            (
                &self.transit,
                "transit",
                format!("198.18.0.{}/24", number + 2),
            ),
            (&admin, "admin", format!("198.19.{number}.1/24")),
        ] {
            switch.plug(&host, interface, None, Some(&address)).unwrap();
        }
        let roles = Layout::remote_rack(&self.scratch, name);
        let rack = Daemon::new(name, &host, &self.programs, &roles).unwrap();
        self.invite(name).unwrap();
        rack.start().unwrap();
        rack.wait_until_linked().unwrap();
        (rack, admin)
    }
}

impl Deref for Site {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

impl Drop for Site {
    /// A daemon that died or panicked fails the test, whatever else it showed.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            for daemon in [&self.region, &self.rack] {
                daemon.check().unwrap();
                assert!(!daemon.log().contains("panicked at"), "a daemon panicked");
            }
        }
    }
}
