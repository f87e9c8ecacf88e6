//! `rackctl doctor`: checks a rack before anyone powers a machine on.
//!
//! This file gathers the facts, the slow ones side by side. The checks are
//! functions of those facts, and each says either what is wrong or that all is well.

mod bmcs;
mod firewall;
mod hardware;
mod identity;
mod link;
mod neighbours;
mod network;
mod pairs;
mod quick;
mod resources;
mod services;
mod steps;

pub(crate) use firewall::{Firewall, Port, Tested};
pub(crate) use network::route_source;

use crate::{
    Settings, cache::Cache, ledger::Ledger, network::Network, peer::Peers, services::Services,
    uplink::Uplink,
};
use futures_util::future::join_all;
use rackd_model::{Name, Time};
use rackd_net::{
    dhcp,
    interfaces::{self, Interface, Transport, port_holder, select},
    tftp,
};
use rackd_protocol::api::{Finding, Severity};
use std::{sync::Arc, time::Duration};
use tokio::task::{block_in_place, spawn_blocking};

/// dnsmasq pings an address for 3 s before it offers it.
const LISTEN: Duration = Duration::from_secs(4);

/// The findings of one check.
struct Check {
    name: &'static str,
    found: Vec<(Severity, String, Option<String>)>,
}

impl Check {
    fn new(name: &'static str) -> Self {
        let found = Vec::new();
        Self { name, found }
    }

    fn add(&mut self, severity: Severity, message: impl Into<String>, fix: impl Into<String>) {
        self.found
            .push((severity, message.into(), Some(fix.into())));
    }

    fn error(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Severity::Error, message, fix);
    }

    fn warn(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Severity::Warning, message, fix);
    }

    fn ok(&mut self, message: impl Into<String>) {
        self.found.push((Severity::Ok, message.into(), None));
    }

    /// Says `message` if nothing else was found.
    fn or_ok(mut self, message: impl Into<String>) -> Self {
        if self.found.is_empty() {
            self.ok(message);
        }
        self
    }

    fn findings(self, rack: &Name) -> impl Iterator<Item = Finding> {
        let finding = move |(severity, message, fix)| Finding {
            rack: rack.clone(),
            check: self.name.to_owned(),
            severity,
            message,
            fix,
        };
        self.found.into_iter().map(finding)
    }
}

pub(crate) struct Doctor {
    pub settings: Arc<Settings>,
    pub ledger: Arc<Ledger>,
    pub cache: Arc<Cache>,
    pub dhcp: Arc<dhcp::Server>,
    pub network: Arc<Network>,
    pub uplink: Arc<Uplink>,
    pub peers: Arc<Peers>,
    pub services: Arc<Services>,
    pub firewall: Arc<Firewall>,
    pub power: Arc<crate::power::PowerControl>,
    pub tried: bmcs::Tried,
}

impl Doctor {
    pub(super) async fn examine(&self) -> Vec<Finding> {
        let listed = interfaces::list().await;
        let all = listed.as_deref().unwrap_or_default();
        let admin = select(&self.settings.admin, all);
        let live = admin.iter().filter(|it| it.up && it.mac.is_some());
        let probes = join_all(live.map(|interface| self.probe(interface)));
        let http_port = self.settings.http_port;
        let holders = spawn_blocking(move || port_holders(http_port));
        let (probes, mtu_probes, holders, bmcs) =
            tokio::join!(probes, self.uplink.probe_paths(), holders, self.try_bmcs());

        let checks = block_in_place(|| {
            let (status, link) = (self.network.status(), self.uplink.state());
            let firewall = self.firewall.check();
            let view = self.ledger.view();
            // This looks at the disk, and so finds files that were removed by hand.
            self.cache.review(&view);
            let missing = self.cache.missing();
            let own = all.iter().flat_map(|it| &it.addresses);
            let own: Vec<_> = own.map(|net| net.addr()).collect();
            let pools = resources::pool_uses(&view, &self.dhcp, &own, Time::now());
            let mut interfaces = network::interfaces(&self.settings.admin, all, &admin, &view);
            if let Err(error) = &listed {
                interfaces = Check::new("interfaces");
                interfaces.error(
                    format!("the interfaces cannot be listed: {error}"),
                    "let rackd open netlink sockets",
                );
            }
            [
                interfaces,
                network::subnets(all, &admin, &view, network::route_source),
                neighbours::ports(&status, &holders.unwrap_or_default()),
                firewall,
                neighbours::servers(&probes, &view),
                pairs::pairs(&view, &self.peers, &self.dhcp, Time::now()),
                identity::check(&view),
                steps::check(&view),
                resources::loaders(&view),
                resources::images(&view, &missing),
                resources::pools(&pools),
                resources::disk(self.cache.blobs.free_bytes(), &missing),
                link::clock(&link),
                link::link(&link, self.ledger.backlog()),
                link::path_mtu(&link, &mtu_probes),
            ]
        });
        let site = self.ledger.view().site.clone();
        let services = block_in_place(|| services::check(&self.services, &site));
        let hardware = block_in_place(|| hardware::checks(&self.ledger));
        let findings = |check: Check| check.findings(&self.settings.name);
        checks
            .into_iter()
            .chain(hardware)
            .chain(services)
            .chain([bmcs])
            .flat_map(findings)
            .collect()
    }

    async fn probe(&self, interface: &Interface) -> neighbours::Probe {
        let (asked, rack) = (interface.clone(), self.settings.name.clone());
        let answers = spawn_blocking(move || dhcp::probe(&asked, &rack, LISTEN)).await;
        let mut answers = answers.unwrap_or_else(|error| Err(error.into()));
        let (peers, leases) = (self.peers.names(), self.dhcp.leases());
        if let Ok(servers) = &mut answers {
            servers.retain(|it| !peers.iter().any(|peer| leases.is_at(peer, it.server)));
        }
        neighbours::Probe {
            interface: interface.clone(),
            answers,
        }
    }
}

fn port_holders(http_port: u16) -> Vec<neighbours::Holder> {
    let ports = [
        ("DHCP", Transport::Udp, dhcp::SERVER_PORT),
        ("TFTP", Transport::Udp, tftp::PORT),
        ("proxy DHCP", Transport::Udp, dhcp::PROXY_PORT),
        ("HTTP", Transport::Tcp, http_port),
    ];
    let holder = |(service, transport, port)| {
        Some(neighbours::Holder {
            service,
            port,
            program: port_holder(transport, port)?,
        })
    };
    ports.into_iter().filter_map(holder).collect()
}
