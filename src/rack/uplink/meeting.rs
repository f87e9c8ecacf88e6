//! Has the region introduce a rack to those that share its subnets.

use super::{Rack, connection::Connection};
use anyhow::Result;
use rackd_model::Split;
use rackd_protocol::link::peer::{MEET, PeerInfo};
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// While a peer does not answer, since it may have moved or been rebuilt.
const SOON: Duration = Duration::from_secs(1);
/// Otherwise, which is how long a removed rack is still believed.
const SELDOM: Duration = Duration::from_secs(60);

impl Rack {
    pub(super) async fn keep_meeting(&self, region: &Connection) -> Result<()> {
        let mut progress = self.ledger.progress();
        let mut last: Option<((PeerInfo, Vec<Split>), Instant)> = None;
        loop {
            let have = progress.borrow_and_update().poll.have;
            let peers = self.peer_names();
            let splits: Vec<_> = {
                let view = self.ledger.view();
                view.subnets().filter_map(|(_, it)| it.split()).collect()
            };
            // `keep_peers` reports a disk that fails, which is no reason to drop the link.
            if !peers.is_empty()
                && let Ok(card) = self.card().await
            {
                let heard = peers.iter().all(|peer| self.peers.is_heard(peer));
                let (said, pause) = ((card, splits), if heard { SELDOM } else { SOON });
                if last
                    .as_ref()
                    .is_none_or(|(before, at)| *before != said || at.elapsed() >= pause)
                {
                    let introduction = region.call(MEET, &said.0).await?;
                    let stored = self.introduced(introduction).await;
                    last = stored.ok().map(|()| (said, Instant::now()));
                }
            }
            drop(timeout(SOON, progress.wait_for(|now| now.poll.have != have)).await);
        }
    }
}
