//! An abort or a protection waits for no other change: that one is rolled back, and
//! starts again after it.
//!
//! It may then be a command that was given before the abort, and that the abort was meant
//! to stop. So it fails if it would change a node that a later abort or protection named.

use super::{
    Effects, Error, Rank, Store, Tx,
    engine::{Loan, Params},
    integer,
};
use rackd_model::{Id, Node, Time};
use std::time::{Duration, Instant};

/// A change that has given way for so long keeps its turn, or a stream of aborts would
/// starve it. That leaves it half of a client's timeout.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

impl Store {
    /// Like [`Self::transact`], but it goes before changes of a lower rank, and runs a
    /// copy of `work` again whenever it has given way to a higher one.
    pub(crate) fn transact_as<T, E: From<Error>>(
        &self,
        actor: &str,
        (rank, patience): (Rank, Duration),
        work: impl FnOnce(&mut Tx<'_>) -> Result<T, E> + Clone,
    ) -> Result<(T, Effects), E> {
        let mut since: Option<Instant> = None;
        loop {
            let loan = Loan::new(rank, since.is_none_or(|it| it.elapsed() < patience));
            match self.transact_on(loan.clone(), actor, Time::now(), work.clone()) {
                Err(_) if loan.has_yielded() => since = since.or_else(|| Some(Instant::now())),
                outcome => return outcome,
            }
            tracing::debug!("a change gave way to an abort or a protection, and starts again");
        }
    }

    /// For a change that waits in another process. It blocks.
    pub(crate) fn make_way(&self, rank: Rank) {
        self.engine.make_way(rank);
    }
}

impl Tx<'_> {
    /// Fails once it has been rolled back, as its next statement would. It saves a long loop its work.
    pub(crate) fn check_turn(&self) -> Result<(), Error> {
        self.sql.check()
    }

    /// How many aborts and protections there have been.
    pub(crate) fn stops(&self) -> u64 {
        self.counters.stops
    }

    /// Call it for an abort or a protection, even one that changes nothing.
    pub(crate) fn note_stop(&mut self, nodes: impl IntoIterator<Item = Id>) -> Result<(), Error> {
        self.counters.stops += 1;
        let sql = "INSERT INTO stops VALUES ($1, $2) ON CONFLICT (node) DO UPDATE SET number = $2";
        let row = |id: Id| (id.to_string(), integer(self.counters.stops)).values();
        // It is no change of the operator's, so the audit log is not told.
        (nodes.into_iter()).try_for_each(|id| self.sql.run(sql, row(id)))
    }

    /// For a command that arrived when there had been so many [`Self::stops`].
    pub(crate) fn heed_stops_after(&mut self, seen: u64) -> Result<(), Error> {
        if seen < self.counters.stops {
            let sql = "SELECT '\"' || node || '\"' FROM stops WHERE number > $1";
            self.stopped = self
                .bodies::<Id>(sql, [integer(seen)])?
                .into_iter()
                .collect();
        }
        Ok(())
    }

    pub(crate) fn check_unstopped(&self, node: &Node) -> Result<(), Error> {
        match self.stopped.contains(&node.id) {
            true => Err(Error::Overtaken(node.name.clone())),
            false => Ok(()),
        }
    }
}
