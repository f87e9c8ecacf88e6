//! The DHCP server alone, on real sockets and a real file.

use crate::{
    harness::{Client, Scratch, TIMEOUT, assert_contains, dhcp, mac, wait_for, wait_until},
    interfaces::interface,
};
use parking_lot::RwLock;
use rackd_lab::{Host, Process, Switch};
use rackd_model::{DhcpMode, Name, Subnet, Time, View};
use rackd_net::dhcp::{Outcome, Report, Server, probe};
use std::{
    net::Ipv4Addr,
    sync::{Arc, mpsc},
    time::Duration,
};

struct Rig {
    rack: Host,
    switch: Switch,
    scratch: Scratch,
}

impl Rig {
    fn new() -> Self {
        let scratch = Scratch::new();
        let (switch, rack) = (
            scratch.switch("net").unwrap(),
            scratch.host("rack").unwrap(),
        );
        switch
            .plug(&rack, "admin", None, Some("198.18.0.1/24"))
            .unwrap();
        Self {
            rack,
            switch,
            scratch,
        }
    }

    /// A server with one pool, which serves no interface yet.
    fn start(&self, on_report: impl Fn(Report) + Send + Sync + 'static) -> Server {
        let mut view = View::new(Name::fixed("dc0"));
        let cidr = "198.18.0.0/24".parse().unwrap();
        let mut subnet = Subnet::new(vec![view.rack.clone()], cidr, DhcpMode::Serve);
        subnet.pool = "198.18.0.100-198.18.0.199".parse().ok();
        view.site.subnets.insert(Name::fixed("admin"), subnet);
        let (path, view) = (
            self.scratch.dir().join("leases.db"),
            Arc::new(RwLock::new(view)),
        );
        Server::start(&path, view, 80, on_report).unwrap()
    }

    fn bind(&self, server: &Server) -> Vec<String> {
        let admin = [interface(&self.rack, "admin")];
        let errors = self.rack.enter(|| server.set_interfaces(&admin)).unwrap();
        errors.iter().map(ToString::to_string).collect()
    }

    fn serve(&self) -> (Server, mpsc::Receiver<Report>) {
        let (sender, reports) = mpsc::channel();
        let server = self.start(move |report| drop(sender.send(report)));
        wait_until("port 67", || self.bind(&server).is_empty());
        (server, reports)
    }

    fn client(&self, number: u16) -> Client {
        Client::new(&self.scratch, &self.switch, mac(number))
    }

    fn dnsmasq(&self, host: &Host) -> Process {
        let mut command = host.command("dnsmasq").unwrap();
        command.args([
            "--no-daemon",
            "--conf-file=/dev/null",
            "--port=0",
            "--no-ping",
        ]);
        command.args(["--leasefile-ro", "--dhcp-range=198.18.0.50,198.18.0.50"]);
        let dnsmasq = host.spawn("dnsmasq", &mut command).unwrap();
        wait_until("dnsmasq to start", || dnsmasq.log().contains("IP range"));
        dnsmasq
    }
}

#[test]
fn a_lease_outlives_the_server() {
    let rig = Rig::new();
    let (first, second) = (rig.client(1), rig.client(2));
    let (server, _reports) = rig.serve();
    let address = first.lease().yiaddr;
    drop(server);
    let (server, _reports) = rig.serve();
    assert_eq!(server.leases().holder(address, Time::now()), Some(mac(1)));
    assert_ne!(second.lease().yiaddr, address);
}

#[test]
fn no_ack_leaves_while_the_lease_cannot_be_stored() {
    let rig = Rig::new();
    let (client, (server, reports)) = (rig.client(1), rig.serve());
    let file = rusqlite::Connection::open(rig.scratch.dir().join("leases.db")).unwrap();
    let refuse =
        "CREATE TRIGGER broken BEFORE INSERT ON lease BEGIN SELECT RAISE(FAIL, 'no room'); END";
    file.execute_batch(refuse).unwrap();
    let discover = client.discover();
    let (request, port) = (
        discover.accepting(&client.ask(&discover)),
        client.dhcp_port(),
    );
    port.broadcast(&request.encode());
    let error = wait_for("the failure", || {
        match reports.recv_timeout(TIMEOUT).unwrap().outcome {
            Outcome::NotStored { error, .. } => Some(error),
            _ => None,
        }
    });
    assert_contains(&error, "no room");
    let replies = port.received(request.xid);
    assert!(replies.iter().all(|it| it.kind() != dhcp::ACK));

    file.execute_batch("DROP TRIGGER broken").unwrap();
    client.lease();
    assert_eq!(server.fault(), None);
}

#[test]
fn replies_reach_a_client_without_arp_and_have_finished_checksums() {
    let rig = Rig::new();
    let (client, (_server, _reports)) = (rig.client(1), rig.serve());
    let mut command = client.host.command("tcpdump").unwrap();
    command.args([
        "-lenvv",
        "--immediate-mode",
        "-i",
        "eth0",
        "udp src port 67",
    ]);
    let tcpdump = client.host.spawn("tcpdump", &mut command).unwrap();
    wait_until("tcpdump", || tcpdump.log().contains("listening on"));
    let mut discover = client.discover();
    discover.broadcast = false;
    client.ask(&discover);
    let direct = "198.18.0.1.67 > 198.18.0.100.68: [udp sum ok]";
    wait_until("the offer", || tcpdump.log().contains(direct));
    assert_contains(&tcpdump.log(), &format!("> {}, ethertype IPv4", mac(1)));

    client.set_address("198.18.0.7/24");
    let mut inform = dhcp::Message::new(dhcp::INFORM, mac(1));
    inform.ciaddr = Ipv4Addr::new(198, 18, 0, 7);
    client.ask(&inform);
    wait_until("the routed reply", || {
        tcpdump.log().contains("> 198.18.0.7.68: [udp sum ok]")
    });
}

#[test]
fn a_port_that_is_taken_names_its_holder_and_can_be_tried_again() {
    let rig = Rig::new();
    let (dnsmasq, server) = (rig.dnsmasq(&rig.rack), rig.start(drop));
    let expected = format!("admin: dnsmasq (pid {}) holds UDP port 67", dnsmasq.pid());
    assert_contains(&rig.bind(&server)[0], &expected);
    dnsmasq.end(rackd_lab::Signal::SIGTERM).unwrap();
    assert_eq!(rig.bind(&server), [""; 0]);
    rig.client(1).lease();
}

#[test]
fn only_the_admin_interface_is_heard() {
    let rig = Rig::new();
    let transit = rig.scratch.switch("transit").unwrap();
    transit
        .plug(&rig.rack, "transit", None, Some("198.19.0.1/24"))
        .unwrap();
    let (_server, reports) = rig.serve();
    let outsider = Client::new(&rig.scratch, &transit, mac(2));
    let discover = outsider.discover();
    let port = outsider.send(&discover);
    rig.client(1).lease();
    assert_eq!(port.received(discover.xid), []);
    assert_eq!(reports.recv_timeout(TIMEOUT).unwrap().mac(), Some(mac(1)));
}

#[test]
fn a_probe_finds_other_servers_and_not_its_own() {
    let rig = Rig::new();
    let (other, (_server, reports)) = (rig.client(1), rig.serve());
    other.set_address("198.18.0.2/24");
    let (_dnsmasq, admin) = (rig.dnsmasq(&other.host), interface(&rig.rack, "admin"));
    let look = || probe(&admin, &Name::fixed("dc0"), Duration::from_millis(300)).unwrap();
    let found = wait_for("an offer", || {
        rig.rack.enter(look).ok().filter(|it| !it.is_empty())
    });
    let found: Vec<_> = found.iter().map(|it| (it.server, it.offered)).collect();
    assert_eq!(
        found,
        [([198, 18, 0, 2].into(), Some([198, 18, 0, 50].into()))]
    );
    assert!(reports.try_iter().all(|it| it.outcome == Outcome::OwnProbe));
}

#[test]
fn a_thread_that_dies_is_told() {
    let rig = Rig::new();
    let server = rig.start(|_| panic!("as the test wants"));
    assert_eq!((rig.bind(&server), server.fault()), (vec![], None));
    rig.client(1)
        .send(&dhcp::Message::new(dhcp::DISCOVER, mac(1)));
    assert_eq!(
        wait_for("the fault", || server.fault()),
        "the dhcp thread has died"
    );
}
