//! Fails deployments that stall, with the cause that `why` gives.

use super::Rack;
use crate::model::{Happening, Id, Mac, Node, Span, State};
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

const INTERVAL: Duration = Duration::from_secs(1);

impl Rack {
    /// Time counts from when this process first saw the deployment, on a clock
    /// that cannot be set, so neither a region's wrong clock nor a rack that
    /// was down fails one. It starts again while the deployment's files arrive.
    pub(super) async fn keep_deadlines(self: Arc<Self>) {
        let mut clocks: HashMap<Id, Instant> = HashMap::new();
        loop {
            tokio::time::sleep(INTERVAL).await;
            let deploying: Vec<Arc<Node>> = self
                .ledger
                .view()
                .nodes
                .iter()
                .filter(|node| node.state == State::Deploying)
                .cloned()
                .collect();
            let (missing, before) = (self.cache.missing(), std::mem::take(&mut clocks));
            for node in &deploying {
                let Some(deployment) = &node.deployment else {
                    continue;
                };
                let its_own = missing
                    .iter()
                    .filter(|(blob, _)| deployment.blobs().any(|needed| needed == *blob));
                let progressed = its_own.filter_map(|(_, arrival)| arrival.progressed);
                let started = progressed.fold(
                    before
                        .get(&deployment.id)
                        .copied()
                        .unwrap_or_else(Instant::now),
                    Instant::max,
                );
                clocks.insert(deployment.id, started);
                if started.elapsed() >= deployment.profile.timeout.0 {
                    self.give_up(node, deployment.id, deployment.profile.timeout);
                }
            }
        }
    }

    fn give_up(&self, node: &Node, deployment: Id, timeout: Span) {
        let found = self.post_mortem(&node.macs().collect::<Vec<Mac>>());
        let cause = format!(
            "Not deployed within {timeout}, at stage {}: {}",
            found.stage, found.cause
        );
        self.timelines.keep_failure(node.spec.mac, found);
        tracing::warn!("{} failed: {cause}", node.name);
        self.ledger
            .note(node.id, Happening::Failed { deployment, cause });
    }
}
