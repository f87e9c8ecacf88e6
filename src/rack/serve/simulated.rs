//! A whole rack for the simulation, with none of its services running. A request
//! that records a fact waits until the simulation flushes the ledger.

use super::{BootService, Denial, Visitor, keys::Agent};
use crate::{
    Settings,
    commands::Commands,
    handovers::Handovers,
    parts::Parts,
    uplink::{Replicator, Transport},
};
use anyhow::Context;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use rackd_model::{Blob, Dialect, Digest, Id, Mac, Name, Node, Platform, Time};
use rackd_net::dhcp::Decision;
use rackd_protocol::{
    api::{Accept, Deploy, Error, Selection},
    link::{
        agent::{Attempt, Claim, Enlistment, Finish, Job, Orders, Progress},
        rack::Poll,
    },
};
use rackd_storage::{Blobs, private_folder};
use serde::{Serialize, de::DeserializeOwned};
use std::{net::Ipv4Addr, path::Path, sync::Arc, time::Duration};

/// Takes a call's path and body to the region, and brings back the answer.
#[derive(Clone)]
pub struct Wire(pub Arc<Call>);

type Call = dyn Fn(&'static str, Vec<u8>) -> BoxFuture<'static, Result<Bytes, Error>> + Send + Sync;

impl Transport for Wire {
    async fn call<T: DeserializeOwned>(
        &self,
        path: &'static str,
        body: &(impl Serialize + Sync),
    ) -> anyhow::Result<T> {
        let answer = self.0(path, serde_json::to_vec(body).unwrap()).await?;
        Ok(serde_json::from_slice(&answer).unwrap())
    }
}

#[derive(Debug)]
pub enum AtRack {
    Accept(Accept),
    Deploy(Deploy),
    Abort(Selection),
}

/// Dropping the last clone is a crash.
#[derive(Clone)]
pub struct SimulatedRack {
    boot: Arc<BootService>,
    replicator: Arc<Replicator>,
    commands: Arc<Commands>,
    handovers: Arc<Handovers>,
}

type Answer<T> = Result<T, Denial>;

impl SimulatedRack {
    /// It has fetched `file` already.
    pub async fn open(folder: &Path, name: &Name, file: &[u8]) -> Self {
        private_folder(folder).unwrap();
        let blobs = Blobs::open(folder.join("blobs")).unwrap();
        blobs.put(file).unwrap();
        let settings = Settings {
            name: name.clone(),
            admin: Vec::new(),
            http_port: 80,
            files: None,
            regions: Vec::new(),
            join_token_file: None,
            image_rate: None,
        };
        let parts = Parts::open(settings, folder, None).await.unwrap();
        let boot = parts.listeners.web.boot.clone();
        assert!(boot.cache.is_sound(Blob::of(file)));
        boot.cache.review(&boot.ledger.view());
        boot.peers.trust_grants();
        Self {
            boot,
            replicator: parts.replicator,
            commands: parts.commands,
            handovers: parts.handovers,
        }
    }

    /// The rack's own clock runs on real time, so it is set as a heartbeat would.
    pub fn tick(&self) {
        self.boot.ledger.clock.set(Time::now());
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        let mut nodes: Vec<_> = self.boot.ledger.view().nodes.iter().cloned().collect();
        nodes.sort_by_key(|node| node.id);
        nodes
    }

    pub fn finds_every_node(&self) -> bool {
        let nodes = &self.boot.ledger.view().nodes;
        nodes.iter().all(|node| {
            nodes.by_name(node.name.as_str()) == Some(node)
                && node.macs().all(|mac| nodes.by_mac(mac) == Some(node))
                && node.addresses().all(|ip| nodes.by_ip(ip) == Some(node))
        })
    }

    pub fn grant_of(&self, mac: Mac) -> Option<Id> {
        let view = self.boot.ledger.view();
        Some(view.nodes.by_mac(mac)?.grant.as_ref()?.id)
    }

    pub fn backlog(&self) -> u64 {
        self.boot.ledger.backlog()
    }

    pub async fn flush(&self) {
        assert!(self.boot.ledger.flush().await);
    }

    pub fn poll(&self) -> Poll {
        self.boot.ledger.progress().borrow().poll
    }

    /// The loops that take updates and send facts. They end when a call fails.
    pub fn replicate(&self, wire: Wire) -> BoxFuture<'static, ()> {
        let replicator = self.replicator.clone();
        Box::pin(async move { drop(replicator.replicate(&wire).await) })
    }

    pub async fn beat(&self, wire: Wire) {
        let now = self.boot.ledger.progress().borrow().clone();
        self.replicator.beat(&wire, &now).await.unwrap();
    }

    pub async fn meet(&self, wire: Wire) {
        let own = self.boot.peers.card().await.unwrap();
        assert!(self.replicator.meet(&wire, &own).await.unwrap());
    }

    /// What an update wakes in a running rack: its leases are brought in line with the
    /// site, and a scan of each pool that it has no record of gets these answers.
    pub async fn follow_update(&self, answers: &[(Ipv4Addr, Mac)]) {
        self.boot.peers.card().await.unwrap();
        let doubted = self.boot.ledger.view().doubted.keys().copied().collect();
        (self.handovers).end_doubts(&doubted, &answers.iter().map(|it| it.0).collect());
        let open = self.boot.ledger.view().handovers.clone();
        for handover in open {
            let parts = self.handovers.parts(handover.pool).into_iter();
            let asked = parts.flat_map(|(cidr, pool)| self.handovers.addresses(cidr, pool));
            let asked = Vec::from_iter(asked);
            let found = answers.iter().filter(|(ip, _)| asked.contains(ip));
            self.handovers
                .take_over(&handover, &Vec::from_iter(found.copied()));
        }
        for asked in self.handovers.newly_fixed().into_values() {
            let found = answers.iter().filter(|(ip, _)| asked.contains(ip));
            (self.handovers).note_asked(&asked, &Vec::from_iter(found.copied()));
        }
    }

    /// Asks the peer for its leases, and tells whether it answered.
    pub async fn copy(&self, name: &Name, peer: Option<&Self>) -> bool {
        let Some(known) = self.boot.peers.get(name) else {
            return false;
        };
        let send = |ask| async move {
            let theirs = &peer.context("it is away")?.boot.peers;
            theirs.answer(ask, Duration::ZERO).await
        };
        let heard = self.boot.peers.copy_from(name, &known.card, send).await;
        self.boot.peers.note_exchange(name, None, heard)
    }

    /// The future ends when the operator would be told that it is done.
    pub fn command(&self, command: &AtRack) -> Result<impl Future<Output = ()> + use<>, Error> {
        let user = "simulation";
        let (_, receipt) = match command {
            AtRack::Accept(request) => self.commands.accept(user, request),
            AtRack::Deploy(request) => self.commands.deploy(user, request),
            AtRack::Abort(request) => self.commands.abort(user, request),
        }?;
        Ok(async { receipt.durable().await.unwrap() })
    }

    pub fn decide_dhcp(&self, own: Ipv4Addr, packet: &[u8]) -> Decision {
        let address = ipnet::Ipv4Net::new(own, 24).unwrap();
        self.boot.dhcp.decide_simulated(address, packet)
    }

    pub fn carry_out_dhcp(&self, decision: Decision) {
        self.boot.dhcp.carry_out_simulated(decision);
    }

    fn visitor(&self, ip: Ipv4Addr) -> Visitor {
        // No two machines share a MAC here, so one key does for all.
        let agent = Agent {
            key: Digest([0; 32]),
            tpm: None,
            uptime: Duration::ZERO,
        };
        Visitor {
            agent: Some(agent),
            ..self.boot.visitor("simulated", Ipv4Addr::LOCALHOST, ip)
        }
    }

    pub async fn script(&self, ip: Ipv4Addr, mac: Mac) -> Answer<String> {
        let asking = super::script::Asking {
            mac,
            platform: Platform::UefiAmd64,
            dialect: Dialect::Ipxe,
            size_only: false,
        };
        let (script, receipt) = self.boot.script(&self.visitor(ip), asking)?;
        Ok(receipt.durable().await.map(|()| script)?)
    }

    pub async fn fetch(&self, ip: Ipv4Addr, path: &str) -> Answer<()> {
        let found = self.boot.find_file(&self.visitor(ip), path, None, false);
        match found?.receipt {
            Some(receipt) => Ok(receipt.durable().await?),
            None => Ok(()),
        }
    }

    pub async fn enlist(&self, ip: Ipv4Addr, enlistment: Enlistment) -> Answer<Orders> {
        self.boot.enlist(&self.visitor(ip), enlistment).await
    }

    pub async fn claim(&self, ip: Ipv4Addr, claim: Claim) -> Answer<Job> {
        self.boot.claim(&self.visitor(ip), claim).await
    }

    pub fn lets_go_on(&self, ip: Ipv4Addr, attempt: Attempt) -> bool {
        let progress = Progress {
            attempt,
            doing: String::new(),
            done_bytes: 0,
            total_bytes: 0,
        };
        self.boot.progress(&self.visitor(ip), &progress).is_ok()
    }

    pub async fn finish(&self, ip: Ipv4Addr, finish: Finish) -> Answer<Orders> {
        self.boot.finish(&self.visitor(ip), finish).await
    }
}
