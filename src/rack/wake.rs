//! Starts a machine from the network when a deployment, an erase, an inspection
//! or a rescue begins, if it has a power driver and its waiting agent cannot do the job.

use crate::{
    activity::Activity,
    cache::Cache,
    ledger::Ledger,
    peer::{Peers, Writer},
    power::PowerControl,
};
use rackd_model::{Deployment, FactKind, Id, Node, Site, Starter};
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::task::JoinSet;

const INTERVAL: Duration = Duration::from_millis(500);

/// How the cause of a failure to switch a machine on begins.
pub(crate) const NOT_POWERED: &str = "It could not be powered on";

/// How long an agent that waits at the peer is given to come over.
const MOVING: Duration = Duration::from_secs(5);

/// Any other job needs a network boot, which the agent's own restart cannot
/// promise: the disk may come first in the machine's boot order.
fn is_for_agent(site: &Site, node: &Node) -> bool {
    let by_kexec = |it: &Deployment| !it.on_disk && site.starter(node, it) == Starter::Agent;
    node.grant.as_ref().is_some_and(|grant| grant.needs_agent())
        || node.deployment.as_deref().is_some_and(by_kexec)
        || node.due_steps(site).is_some()
}

pub(crate) struct Waker {
    pub ledger: Arc<Ledger>,
    pub cache: Arc<Cache>,
    pub activity: Arc<Activity>,
    pub peers: Arc<Peers>,
    pub power: Arc<PowerControl>,
}

impl Waker {
    pub(super) async fn run(self: Arc<Self>) {
        let mut waking = JoinSet::new();
        let mut seen: HashMap<Id, Instant> = HashMap::new();
        loop {
            tokio::time::sleep(INTERVAL).await;
            while waking.try_join_next().is_some() {}
            let due: Vec<(Id, Arc<Node>)> = {
                let view = self.ledger.view();
                let is_own = |node: &&Arc<Node>| node.rack.as_ref() == Some(&view.rack);
                let own = view.nodes.busy().filter(is_own);
                let before = std::mem::take(&mut seen);
                let ripe = |(wake, node): &(Id, Arc<Node>)| {
                    if view.site.peer_of(node).is_none() || !is_for_agent(&view.site, node) {
                        return self.peers.writer(&view, node) == Writer::Here;
                    }
                    let since = before.get(wake).copied().unwrap_or_else(Instant::now);
                    seen.insert(*wake, since);
                    since.elapsed() >= MOVING && self.peers.writer(&view, node) == Writer::Here
                };
                own.filter_map(|node| Some((node.wake?, node.clone())))
                    .filter(ripe)
                    .collect()
            };
            for (wake, node) in due {
                // There is no use in starting a machine before its image is here.
                let needed = node.deployment.iter().flat_map(|it| it.blobs());
                if self.cache.lacking(needed).is_some() {
                    continue;
                }
                // The request stays open, in case the agent turns out to be gone.
                let for_agent = {
                    let site = &self.ledger.view().site;
                    is_for_agent(site, &node) || site.wants_bmc_user(&node)
                };
                // The peer, or an earlier process, may be the one that has heard of a step.
                let is_there = self.activity.is_in_agent(node.id) || node.steps.running.is_some();
                if for_agent && is_there {
                    continue;
                }
                // Noted first, so that a restart of the rack never cuts the power twice.
                let Ok(receipt) = self.ledger.happened(node.id, FactKind::Woken { wake }) else {
                    continue;
                };
                let this = self.clone();
                waking.spawn(async move {
                    if receipt.durable().await.is_ok() {
                        this.wake(&node).await;
                    }
                });
            }
        }
    }

    async fn wake(&self, node: &Node) {
        let Err(error) = self.power.network_boot(node).await else {
            return;
        };
        let cause = format!("{NOT_POWERED}: {}", error.message);
        tracing::warn!("{}: {cause}", node.name);
        if let Some(job) = node.job() {
            self.ledger.note(node.id, FactKind::Failed { job, cause });
        }
    }
}
