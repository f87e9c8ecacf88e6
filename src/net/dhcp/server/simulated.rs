//! Feeds the server packets that came through no socket.

use super::Server;
use crate::dhcp::{Arrival, CLIENT_PORT, Decision, SERVER_PORT, decide};
use ipnet::Ipv4Net;
use rackd_model::Time;
use std::net::{Ipv4Addr, SocketAddrV4};

impl Server {
    /// For a broadcast on the interface with this address.
    pub fn decide_simulated(&self, address: Ipv4Net, packet: &[u8]) -> Decision {
        let arrival = Arrival {
            addresses: &[address],
            mtu: 1500,
            own: &[],
            source: SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, CLIENT_PORT),
            destination: SocketAddrV4::new(Ipv4Addr::BROADCAST, SERVER_PORT),
            http_port: self.shared.http_port,
        };
        let view = self.shared.view.read();
        decide(&view, &mut self.leases(), &arrival, packet, Time::now())
    }

    /// Its writes are stored by the time that the server is dropped.
    pub fn carry_out_simulated(&self, decision: Decision) {
        self.shared.queue.write(decision.writes);
        (self.shared.on_report)(decision.report);
    }
}
