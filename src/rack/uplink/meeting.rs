//! Has the region introduce a rack to those that share its subnets.

use super::{Replicator, Transport};
use anyhow::Result;
use rackd_model::Split;
use rackd_protocol::link::peer::{MEET, PeerInfo};
use std::time::Duration;
use tokio::time::Instant;

/// While a peer does not answer, since it may have moved or been rebuilt.
const SOON: Duration = Duration::from_secs(1);
/// Otherwise, which is how long a removed rack is still believed.
const SELDOM: Duration = Duration::from_secs(60);

impl Replicator {
    pub(super) async fn keep_meeting(&self, region: &impl Transport) -> Result<()> {
        let mut last: Option<((PeerInfo, Vec<Split>), Instant)> = None;
        loop {
            let have = self.ledger.position();
            let splits: Vec<_> = {
                let view = self.ledger.view();
                view.subnets().filter_map(|(_, it)| it.split()).collect()
            };
            // `Peers::run` reports a disk that fails, which is no reason to drop the link.
            if !self.peers.names().is_empty()
                && let Ok(card) = self.peers.card().await
            {
                let said = (card, splits);
                let pause = if self.peers.is_alone() { SOON } else { SELDOM };
                let stale = |(before, at): &(_, Instant)| *before != said || at.elapsed() >= pause;
                if last.as_ref().is_none_or(stale) {
                    let stored = self.meet(region, &said.0).await?;
                    last = stored.then(|| (said, Instant::now()));
                }
            }
            self.ledger.next_update(have, SOON).await;
        }
    }

    /// Tells whether the region's answer could be stored.
    pub(crate) async fn meet(&self, region: &impl Transport, own: &PeerInfo) -> Result<bool> {
        let introduction = region.call(MEET, own).await?;
        Ok(self.peers.introduced(introduction).await.is_ok())
    }
}
