//! How the region writes. Any change may be rolled back for an abort or a protection and
//! run again, so its work must be a closure that can be cloned, and safe to repeat.

use super::{
    Brings, Region,
    relay::Note,
    store::{Effects, PATIENCE, Rank, Tx},
};
use rackd_protocol::api::{Changed, Error};
use std::{pin::pin, sync::Arc, time::Duration};
use tokio::time::timeout;

/// How often an urgent change asks the other processes for its turn.
const REMINDER: Duration = Duration::from_millis(50);
/// Each change that waits for its turn holds a thread, and an abort must find one free.
pub(super) const WRITERS: usize = 64;
/// Stopping this many nodes holds up the next abort only for a moment.
const FEW: usize = 100;

impl Rank {
    /// Of a command that aborts or protects so many nodes.
    pub(crate) fn stopping(nodes: usize) -> Self {
        match nodes <= FEW {
            true => Self::StopsFew,
            false => Self::StopsMany,
        }
    }
}

impl Region {
    /// Commits, and wakes whom it concerns, even if the caller has gone by then.
    pub(super) async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        actor: String,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T, Error> + Clone + Send + 'static,
    ) -> Result<(T, Effects), Error> {
        self.write_as(actor, Rank::Ordinary, work).await
    }

    async fn write_as<T: Send + 'static>(
        self: &Arc<Self>,
        actor: String,
        rank: Rank,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T, Error> + Clone + Send + 'static,
    ) -> Result<(T, Effects), Error> {
        let place = match rank {
            Rank::Ordinary => self.writers.clone().acquire_owned().await.ok(),
            _ => None,
        };
        let commit = move |region: &Self| {
            let _place = place;
            let transact = || region.store.transact_as(&actor, (rank, PATIENCE), work);
            let (result, effects) = region.writes.time(transact)?;
            region.spread(&effects);
            Ok((result, effects))
        };
        let mut written = pin!(self.with_region(commit));
        if rank == Rank::Ordinary || !self.store.is_shared() {
            return written.await;
        }
        loop {
            match timeout(REMINDER, &mut written).await {
                Ok(outcome) => return outcome,
                Err(_) => self.presence.tell(Note::MakeWay(rank)),
            }
        }
    }

    /// An operator's change, which returns once the racks are serving it.
    pub(super) async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        actor: String,
        brings: Brings,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T, Error> + Clone + Send + 'static,
    ) -> Result<Changed<T>, Error> {
        self.change_as(actor, (Rank::Ordinary, brings), work).await
    }

    pub(super) async fn change_as<T: Send + 'static>(
        self: &Arc<Self>,
        actor: String,
        (rank, brings): (Rank, Brings),
        work: impl FnOnce(&mut Tx<'_>) -> Result<T, Error> + Clone + Send + 'static,
    ) -> Result<Changed<T>, Error> {
        let look = |tx: &Tx<'_>| Ok((tx.stops(), crate::pairs::site(tx)?));
        let (stops, paired) = self.read(look).await?;
        let away = self.away_in(paired.as_ref());
        let work = move |tx: &mut Tx<'_>| {
            tx.away = away;
            if rank == Rank::Ordinary {
                tx.heed_stops_after(stops)?;
            }
            work(tx)
        };
        let (result, effects) = self.write_as(actor, rank, work).await?;
        let settled = self.presence.settle(&effects, brings == Brings::Files);
        let (racks_away, racks_full) = settled.await;
        Ok(Changed {
            result,
            racks_away,
            racks_full,
        })
    }
}

#[cfg(test)]
mod tests;
