//! A whole rack for the simulation, with none of its services running. A request
//! that records a fact waits until the simulation flushes the ledger.

use super::Visitor;
use crate::{Rack, Settings, commands::Desk};
use anyhow::Context;
use rackd_model::{Blob, Dialect, Id, Mac, Name, Node, Platform, Time};
use rackd_net::dhcp::Decision;
use rackd_protocol::{
    api::{Accept, Deploy, Error, Selection},
    link::{
        agent::{Attempt, Claim, Enlistment, Finish, Job, Orders, Progress},
        peer::{PeerInfo, Peering},
        rack::{Facts, Poll, Position, Resync, Update},
    },
};
use rackd_storage::{Blobs, private_folder};
use std::{net::Ipv4Addr, path::Path, sync::Arc};

#[derive(Debug)]
pub enum AtRack {
    Accept(Accept),
    Deploy(Deploy),
    Abort(Selection),
}

/// Dropping the last clone is a crash.
#[derive(Clone)]
pub struct SimulatedRack(Arc<Rack>);

type Answer<T> = Result<T, String>;

fn text(error: impl ToString) -> String {
    error.to_string()
}

impl SimulatedRack {
    /// It has fetched `file` already.
    pub async fn open(folder: &Path, name: &Name, file: &[u8]) -> Self {
        private_folder(folder).unwrap();
        Blobs::open(folder.join("blobs"))
            .unwrap()
            .put(file)
            .unwrap();
        let settings = Settings {
            name: name.clone(),
            admin: Vec::new(),
            http_port: 80,
            files: None,
            regions: Vec::new(),
            join_token_file: None,
            image_rate: None,
        };
        let rack = Rack::open(settings, folder, None).await.unwrap();
        assert!(rack.cache.is_sound(Blob::of(file)));
        rack.cache.review(&rack.ledger.view());
        rack.trust_grants();
        Self(rack)
    }

    /// The rack's own clock runs on real time, so it is set as a heartbeat would.
    pub fn tick(&self) {
        self.0.ledger.clock.set(Time::now());
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        let mut nodes: Vec<_> = self.0.ledger.view().nodes.iter().cloned().collect();
        nodes.sort_by_key(|node| node.id);
        nodes
    }

    pub fn finds_every_node(&self) -> bool {
        let nodes = &self.0.ledger.view().nodes;
        nodes.iter().all(|node| {
            nodes.by_name(node.name.as_str()) == Some(node)
                && node.macs().all(|mac| nodes.by_mac(mac) == Some(node))
                && node.addresses().all(|ip| nodes.by_ip(ip) == Some(node))
        })
    }

    pub fn grant_of(&self, mac: Mac) -> Option<Id> {
        Some(self.0.ledger.view().nodes.by_mac(mac)?.grant.as_ref()?.id)
    }

    pub fn backlog(&self) -> u64 {
        self.0.ledger.backlog()
    }

    pub async fn flush(&self) {
        assert!(self.0.ledger.flush().await);
    }

    pub fn poll(&self) -> Poll {
        self.0.ledger.progress().borrow().poll
    }

    pub async fn batch(&self, after: u64) -> Facts {
        self.0.ledger.batch(after).await.unwrap()
    }

    pub async fn apply(&self, update: Update) {
        let rack = self.0.clone();
        let inputs = move |view: &_, _: &_| drop(rack.cache.review(view));
        self.0.ledger.apply(update, |_| true, inputs).await.unwrap();
        // As `keep_peers` does, this brings the leases in line with the site.
        self.0.card().await.unwrap();
    }

    pub async fn resyncs(&self, have: Position, whole: &Update) -> Vec<Resync> {
        self.0.resyncs(have, whole).await.unwrap().collect()
    }

    /// As if a scan of each pool that it has no record of had these answers.
    pub fn take_over(&self, answers: &[(Ipv4Addr, Mac)]) {
        let open = self.0.ledger.view().handovers.clone();
        for handover in open {
            let found = answers.iter().filter(|(ip, _)| handover.pool.contains(*ip));
            self.0
                .take_over(&handover, &found.copied().collect::<Vec<_>>());
        }
    }

    pub async fn meet(&self, region: impl FnOnce(PeerInfo) -> Peering) {
        if !self.0.peer_names().is_empty() {
            let introduction = region(self.0.card().await.unwrap());
            self.0.introduced(introduction).await.unwrap();
        }
    }

    /// Asks the peer for its leases, and tells whether it answered.
    pub async fn copy(&self, name: &Name, peer: Option<&Self>) -> bool {
        let Some(known) = self.0.peers.get(name) else {
            return false;
        };
        let send = |ask| async move { peer.context("it is away")?.0.tell_peer(ask).await };
        let heard = self.0.copy_from(name, &known.card, send).await;
        self.0.note_exchange(name, None, heard)
    }

    /// The future ends when the operator would be told that it is done.
    pub fn command(&self, command: &AtRack) -> Result<impl Future<Output = ()> + use<>, Error> {
        let desk = Desk {
            rack: &self.0,
            user: "simulation",
        };
        let (_, receipt) = match command {
            AtRack::Accept(request) => desk.accept(request),
            AtRack::Deploy(request) => desk.deploy(request),
            AtRack::Abort(request) => desk.abort(request),
        }?;
        Ok(async { receipt.durable().await.unwrap() })
    }

    pub fn decide_dhcp(&self, own: Ipv4Addr, packet: &[u8]) -> Decision {
        let address = ipnet::Ipv4Net::new(own, 24).unwrap();
        self.0.dhcp.decide_simulated(address, packet)
    }

    pub fn carry_out_dhcp(&self, decision: Decision) {
        self.0.dhcp.carry_out_simulated(decision);
    }

    fn visitor(&self, ip: Ipv4Addr) -> Visitor {
        self.0.visitor("simulated", Ipv4Addr::LOCALHOST, ip)
    }

    pub async fn script(&self, ip: Ipv4Addr, mac: Mac) -> Answer<String> {
        let asking = super::script::Asking {
            mac,
            platform: Platform::UefiAmd64,
            dialect: Dialect::Ipxe,
            size_only: false,
        };
        let (script, receipt) = self.0.script(&self.visitor(ip), asking).map_err(text)?;
        receipt.durable().await.map(|()| script).map_err(text)
    }

    pub async fn fetch(&self, ip: Ipv4Addr, path: &str) -> Answer<()> {
        let found = self.0.find_file(&self.visitor(ip), path, None, false);
        match found.map_err(text)?.receipt {
            Some(receipt) => receipt.durable().await.map_err(text),
            None => Ok(()),
        }
    }

    pub async fn enlist(&self, ip: Ipv4Addr, enlistment: Enlistment) -> Answer<Orders> {
        self.0
            .enlist(&self.visitor(ip), enlistment)
            .await
            .map_err(text)
    }

    pub async fn claim(&self, ip: Ipv4Addr, claim: Claim) -> Answer<Job> {
        self.0.claim(&self.visitor(ip), claim).await.map_err(text)
    }

    pub fn lets_go_on(&self, ip: Ipv4Addr, attempt: Attempt) -> bool {
        let progress = Progress {
            attempt,
            doing: String::new(),
            done_bytes: 0,
            total_bytes: 0,
        };
        self.0.progress(&self.visitor(ip), &progress).is_ok()
    }

    pub async fn finish(&self, ip: Ipv4Addr, finish: Finish) -> Answer<Orders> {
        self.0.finish(&self.visitor(ip), finish).await.map_err(text)
    }
}
