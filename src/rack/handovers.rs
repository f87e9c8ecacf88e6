//! Finds out who is using a pool whose leases the rack has no record of.

use crate::{Settings, ledger::Ledger};
use anyhow::Result;
use rackd_model::{Handover, Mac, Pool, Time};
use rackd_net::{
    dhcp,
    interfaces::{self, select},
};
use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::task::spawn_blocking;

const RECORD: &str = "lost leases";
const INTERVAL: Duration = Duration::from_secs(1);
/// A scan of this many addresses takes about a minute. A larger pool waits.
const SCANNED: u64 = 1 << 16;
/// After a pause, relayed clients wait this long for the region's word.
const AFTER_PAUSE: Duration = Duration::from_secs(5);
/// A switch port that has just come up may pass nothing for 50 s, by spanning tree.
const PORT_BLOCKED: Duration = Duration::from_secs(60);

/// Call it before the lease file is opened, and so made anew if it was not `kept`.
pub(super) async fn resume(ledger: &Arc<Ledger>, kept: bool) -> Result<()> {
    let lost = own(ledger, Duration::MAX);
    if !kept && !lost.is_empty() {
        tracing::warn!("leases.db is missing or empty; the rack rebuilds it from what is in use");
        ledger.seal(RECORD, lost).await?;
    }
    let lost: Vec<Handover> = ledger.sealed(RECORD).await?.unwrap_or_default();
    let now = ledger.clock.now();
    let view = ledger.shared_view();
    let handovers = &mut view.write().handovers;
    handovers.extend(lost);
    handovers.retain(|it| now < it.until);
    Ok(())
}

/// A state folder that was put back from a copy looks like any long pause.
pub(super) fn after_pause(ledger: &Ledger) {
    let mut all = own(ledger, Duration::MAX);
    all.retain(|it| it.pool.size() <= SCANNED);
    // However late its link comes up.
    all.iter_mut().for_each(|it| it.link_only = true);
    all.extend(own(ledger, AFTER_PAUSE));
    ledger.shared_view().write().handovers.extend(all);
}

fn own(ledger: &Ledger, at_most: Duration) -> Vec<Handover> {
    let view = ledger.view();
    Handover::of_rack(&view.site, &view.rack, ledger.clock.now(), at_most)
}

pub(crate) struct Handovers {
    pub settings: Arc<Settings>,
    pub ledger: Arc<Ledger>,
    pub dhcp: Arc<dhcp::Server>,
}

impl Handovers {
    pub(super) async fn run(self: Arc<Self>) {
        let mut silent = HashMap::new();
        loop {
            let have = self.ledger.position();
            let (open, mut scanned) = (self.ledger.view().handovers.clone(), HashSet::new());
            for handover in open {
                if scanned.contains(&handover.pool) {
                    self.take_over(&handover, &[]);
                    continue;
                }
                match self.scan(handover.pool).await {
                    Ok(Some(found)) => {
                        scanned.insert(handover.pool);
                        self.take_over(&handover, &found);
                        if found.is_empty() {
                            silent.insert(handover, Instant::now());
                        }
                    }
                    _ if handover.until <= self.ledger.clock.now() => {
                        self.take_over(&handover, &[])
                    }
                    Ok(None) => {}
                    Err(error) => tracing::debug!("cannot scan {}: {error:#}", handover.pool),
                }
            }
            self.scan_again(&mut silent).await;
            self.ledger.next_update(have, INTERVAL).await;
        }
    }

    /// Scans the pools in which nobody answered, while a blocked port could be why.
    async fn scan_again(&self, silent: &mut HashMap<Handover, Instant>) {
        silent.retain(|_, since| since.elapsed() < PORT_BLOCKED);
        for handover in Vec::from_iter(silent.keys().cloned()) {
            let found = self.scan(handover.pool).await.ok().flatten();
            if let Some(found) = found.filter(|it| !it.is_empty()) {
                self.take_over(&handover, &found);
                silent.remove(&handover);
            }
        }
    }

    pub(super) fn take_over(&self, handover: &Handover, found: &[(Ipv4Addr, Mac)]) {
        (self.dhcp).change_leases(|view, leases| leases.take_over(view, found, Time::now()));
        let view = self.ledger.shared_view();
        view.write().handovers.retain(|it| it != handover);
    }

    /// `None` unless all that the rack leases of `range` is on its own links.
    async fn scan(&self, range: Pool) -> Result<Option<Vec<(Ipv4Addr, Mac)>>> {
        let pools: Vec<_> = (self.ledger.view().subnets())
            .filter_map(|(_, subnet)| Some((subnet.cidr, subnet.pool?.within(range)?)))
            .collect();
        if pools.is_empty() {
            return Ok(None);
        }
        let (all, mut found) = (interfaces::list().await?, Vec::new());
        let admin = select(&self.settings.admin, &all);
        for (cidr, pool) in pools {
            let place = admin.iter().filter(|link| link.up).find_map(|link| {
                let own = link
                    .addresses
                    .iter()
                    .find(|net| cidr.contains(&net.addr()))?;
                Some((link.index, (own.addr(), link.mac?)))
            });
            let Some((index, own)) = place.filter(|_| pool.size() <= SCANNED) else {
                return Ok(None);
            };
            let users = spawn_blocking(move || dhcp::scan(index, own, pool)).await??;
            if !users.is_empty() {
                tracing::info!("{} addresses of {pool} are in use", users.len());
            }
            found.extend(users);
        }
        Ok(Some(found))
    }
}
