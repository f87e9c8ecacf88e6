//! Which machine has which name. A name comes from an operator or from a MAC,
//! never from what a DHCP client calls itself.

use super::lookups::Lookups;
use crate::ledger::Ledger;
use parking_lot::RwLock;
use rackd_model::{DhcpMode, Directory, Label, Listing, Mac, Node, State, Time, View};
use rackd_net::{
    dhcp,
    dns::{self, Decision, Machines, Zones},
    interfaces::Transport,
};
use rackd_protocol::link::services::NameQuery;
use std::{cell::RefCell, net::Ipv4Addr, sync::Arc};

pub(crate) struct Resolver {
    ledger: Arc<Ledger>,
    dhcp: Arc<dhcp::Server>,
    pub zones: RwLock<Zones>,
    pub directory: RwLock<Directory>,
    pub lookups: Lookups,
}

impl Resolver {
    pub(super) fn new(ledger: Arc<Ledger>, dhcp: Arc<dhcp::Server>) -> Self {
        Self {
            ledger,
            dhcp,
            zones: RwLock::default(),
            directory: RwLock::default(),
            lookups: Lookups::new(),
        }
    }

    pub(super) fn decide(
        self: &Arc<Self>,
        packet: &[u8],
        client: Ipv4Addr,
        transport: Transport,
    ) -> Decision {
        let (decision, stale) = self.as_known(packet, client, transport);
        if stale.is_empty() {
            return decision;
        }
        let (this, packet) = (self.clone(), packet.to_vec());
        Decision::Later(Box::pin(async move {
            this.lookups.refresh(stale).await;
            this.as_known(&packet, client, transport).0
        }))
    }

    /// With what the region should be asked first.
    fn as_known(
        &self,
        packet: &[u8],
        client: Ipv4Addr,
        transport: Transport,
    ) -> (Decision, Vec<NameQuery>) {
        let view = self.ledger.view();
        let (zones, directory) = (self.zones.read(), self.directory.read());
        let machines = Live {
            view: &view,
            directory: &directory,
            lookups: &self.lookups,
            stale: RefCell::default(),
            dhcp: &self.dhcp,
            now: Time::now(),
        };
        let decision = dns::decide(&zones, &machines, packet, client, transport);
        (decision, machines.stale.into_inner())
    }
}

struct Live<'a> {
    view: &'a View,
    directory: &'a Directory,
    lookups: &'a Lookups,
    /// What it has been asked, and has no fresh word on.
    stale: RefCell<Vec<NameQuery>>,
    dhcp: &'a dhcp::Server,
    now: Time,
}

impl Live<'_> {
    /// For a node of another rack.
    fn listed(&self, query: NameQuery) -> Option<Listing> {
        let said = self.lookups.is_on().then(|| self.lookups.said(&query));
        let mut stale = self.stale.borrow_mut();
        if said
            .as_ref()
            .is_some_and(|it| it.as_ref().is_none_or(|it| !it.is_fresh))
            && !stale.contains(&query)
        {
            stale.push(query.clone());
        }
        let held = match query {
            NameQuery::Name(name) => self.directory.by_name(name.as_str()),
            NameQuery::Address(ip) => self.directory.by_ip(ip),
        };
        match said.flatten() {
            Some(said) if said.is_fresh || held.is_none() => said.listing,
            _ => held.cloned(),
        }
    }

    /// The site does not say at which rack a cluster's member is.
    fn is_elsewhere(&self, listing: &Listing) -> bool {
        match &listing.rack {
            Some(rack) => *rack != self.view.rack,
            None => listing.reserved && self.lookups.is_on(),
        }
    }

    fn listed_as(&self, name: &str) -> Option<Listing> {
        self.listed(NameQuery::Name(name.parse().ok()?))
    }

    fn of_node(&self, node: &Node) -> Option<Ipv4Addr> {
        let leased = || {
            node.macs()
                .find_map(|mac| self.dhcp.leases().address_of(mac, self.now))
        };
        let seen = || node.seen_ip.filter(|ip| self.may_still_have(*ip));
        node.reserved_ip().or_else(leased).or_else(seen)
    }

    /// Whether a node with no lease here may still be where it was last seen.
    fn may_still_have(&self, ip: Ipv4Addr) -> bool {
        let leased = self.dhcp.leases().lease(ip, self.now).is_some();
        let kept = self.view.owner_of(ip).is_some();
        let only_here = |(_, subnet): (_, &rackd_model::Subnet)| {
            subnet.dhcp == DhcpMode::Serve && subnet.racks.len() == 1
        };
        !leased && !kept && !self.view.subnet_of(ip).is_some_and(only_here)
    }

    /// `node-MAC`, or `ip-A-B-C-D` for a lease that has no such name.
    fn of_lease(&self, name: &str) -> Option<Ipv4Addr> {
        if let Some(digits) = name.strip_prefix("node-") {
            let mac = Mac(hex::decode(digits).ok()?.try_into().ok()?);
            let ip = self.dhcp.leases().address_of(mac, self.now)?;
            let node = self.view.nodes.by_mac(mac);
            return node
                .is_none_or(|node| self.of_node(node) != Some(ip))
                .then_some(ip);
        }
        let ip = name.strip_prefix("ip-")?.replace('-', ".").parse().ok()?;
        self.dhcp.leases().lease(ip, self.now).map(|_| ip)
    }
}

impl Machines for Live<'_> {
    fn address(&self, name: &str) -> Option<Ipv4Addr> {
        if let Some(node) = self.view.nodes.by_name(name) {
            return self.of_node(node).filter(|_| node.state != State::Rejected);
        }
        // The replica is ahead of the directory for the nodes that it holds.
        let listed = self.listed_as(name);
        match listed.filter(|it| self.is_elsewhere(it)) {
            Some(it) => it.ip.filter(|ip| it.reserved || self.may_still_have(*ip)),
            None => self.of_lease(name),
        }
    }

    fn planes(&self, name: &str) -> Vec<Ipv4Addr> {
        match self.view.nodes.by_name(name) {
            Some(node) => node.plane_ips().map(|(_, ip)| ip).collect(),
            None => self.listed_as(name).map_or_else(Vec::new, |it| it.planes),
        }
    }

    fn may_exist(&self, label: &str) -> bool {
        self.stale.borrow().iter().any(|query| {
            let is_unknown = match query {
                NameQuery::Name(name) => {
                    name.as_str() == label
                        && self.directory.by_name(label).is_none()
                        && !self.view.endpoints.contains_key(label)
                }
                NameQuery::Address(ip) => self.directory.by_ip(*ip).is_none(),
            };
            is_unknown && self.lookups.said(query).is_none()
        })
    }

    fn name(&self, ip: Ipv4Addr) -> Option<Label> {
        if let Some(node) = self.view.nodes.by_ip(ip) {
            return Some(node.name.clone());
        }
        let leads_back = |name: &Label| self.address(name.as_str()) == Some(ip);
        let lease = (self.dhcp.leases().lease(ip, self.now)).map(|it| it.client.mac());
        let Some(mac) = lease else {
            let seen = self.view.nodes.seen_at(ip).map(|node| node.name.clone());
            if let Some(name) = seen.filter(leads_back) {
                return Some(name);
            }
            let listed = self.listed(NameQuery::Address(ip))?;
            let plane = self.is_elsewhere(&listed) && listed.planes.contains(&ip);
            return Some(listed.name.clone()).filter(|name| plane || leads_back(name));
        };
        let node = mac.and_then(|mac| Some(self.view.nodes.by_mac(mac)?.name.clone()));
        let numbered = format!("ip-{ip}").replace('.', "-").parse().ok();
        itertools::chain!(node, mac.map(Label::for_mac), numbered).find(leads_back)
    }
}
