//! Naming the boot file while another server leases the addresses.

use super::{
    BootFile, Leases, Outcome, PROXY_PORT,
    decide::{Exchange, named_address},
    wire::{MessageType, code},
};
use rackd_model::DhcpMode;
use std::net::Ipv4Addr;

impl Exchange<'_> {
    pub(super) fn proxy(&self, leases: &mut Leases) -> Outcome {
        let at_proxy_port = self.arrival.destination.port() == PROXY_PORT;
        let source = at_proxy_port.then_some(*self.arrival.source.ip());
        let named = named_address(self.request).or(source);
        let named = named.filter(|ip| self.subnet.cidr.contains(ip));
        if let (DhcpMode::Proxy, Some(ip)) = (self.subnet.dhcp, named) {
            self.observe(leases, ip);
        }
        if let Some(refusal) = self.refusal() {
            return refusal;
        }
        if let Some(ip) = self.misplaced() {
            return Outcome::WrongSubnet { ip };
        }
        let names_us =
            self.request.option(code::SERVER_ID).is_some() && self.other_server().is_none();
        let with_file = |outcome: &dyn Fn(BootFile) -> Outcome| match self.boot_file() {
            BootFile::NotAsked => Outcome::ProxyIgnored,
            BootFile::Unavailable(why) => Outcome::ProxyNoBoot(why),
            boot => outcome(boot),
        };
        match (self.request.kind, named) {
            (MessageType::Discover, _) => self
                .left_to_peer()
                .unwrap_or_else(|| with_file(&|boot| Outcome::ProxyOffered { boot })),
            (MessageType::Request | MessageType::Inform, ip) if at_proxy_port || names_us => {
                with_file(&|boot| Outcome::ProxyAcked { ip, boot })
            }
            (MessageType::Request, Some(ip)) => {
                let server = self.other_server();
                Outcome::ProxyObserved { ip, server }
            }
            (MessageType::Decline, Some(ip)) if !at_proxy_port => Outcome::Declined { ip },
            _ => Outcome::ProxyIgnored,
        }
    }

    fn observe(&self, leases: &mut Leases, ip: Ipv4Addr) {
        let observed = &mut leases.observed;
        match (self.request.kind, self.client.mac()) {
            (MessageType::Request, Some(mac)) if self.refusal().is_none() => {
                observed.claim(ip, mac, self.is_unknown());
            }
            // The address has moved on, and must not pass for its last holder.
            (MessageType::Request, _) => observed.forget(ip),
            (MessageType::Release | MessageType::Decline, mac) if observed.holder(ip) == mac => {
                observed.forget(ip);
            }
            _ => {}
        }
    }
}
