//! Lends connections, and takes one back for a more urgent change.
//!
//! Whoever wants it rolls the borrower's transaction back, between two of its statements.
//! So it does not matter how long the borrower goes on computing before it notices.

use super::{Access, Connect, Connection, Error, Row, Value, Visit};
use crate::store::PATIENCE;
use parking_lot::{Condvar, Mutex, MutexGuard, ReentrantMutex};
use serde::{Deserialize, Serialize};
use std::{
    cell::RefCell,
    sync::{Arc, OnceLock},
    time::Instant,
};

/// A change goes before those of a lower rank, even one that has begun.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rank {
    #[default]
    Ordinary,
    /// It aborts or protects so many nodes that it takes a while itself.
    StopsMany,
    StopsFew,
}

const RANKS: usize = Rank::StopsFew as usize + 1;

pub(super) struct Pool {
    state: Mutex<State>,
    returned: [Condvar; RANKS],
}

struct State {
    /// One for each connection that is not lent; `None` is yet to be opened.
    slots: Vec<Option<Pooled>>,
    waiting: [usize; RANKS],
    /// Only the writers' pool has one, and that has a single connection.
    yielding: Option<Arc<Loan>>,
    /// Since when each turn has gone past somebody of a lower rank.
    passing: Option<Instant>,
    /// That has lasted too long, so the next turn is the lowest rank's.
    starved: bool,
}

impl State {
    /// The rank whose turn is next.
    fn next(&self) -> Option<usize> {
        let mut ranks = (0..RANKS).filter(|rank| self.waiting[*rank] > 0);
        if self.starved {
            ranks.next()
        } else {
            ranks.next_back()
        }
    }
}

struct Pooled {
    connection: Box<dyn Connection>,
    fresh: bool,
}

/// One use of a connection. By default it is never taken back.
#[derive(Default)]
pub(crate) struct Loan {
    rank: Rank,
    yields: bool,
    /// Whichever comes first rules out the other.
    fate: OnceLock<Fate>,
    /// Locked for each statement. A scan's visitor may run further ones.
    held: ReentrantMutex<RefCell<Option<Held>>>,
}

#[derive(PartialEq)]
enum Fate {
    Commit,
    Yield,
}

struct Held {
    pooled: Option<Pooled>,
    open: bool,
}

impl Loan {
    pub(crate) fn new(rank: Rank, yields: bool) -> Arc<Self> {
        Arc::new(Self {
            rank,
            yields,
            ..Self::default()
        })
    }

    /// If so, nothing of its transaction was committed, or ever will be.
    pub(crate) fn has_yielded(&self) -> bool {
        self.fate.get() == Some(&Fate::Yield)
    }
}

impl Pool {
    pub(super) fn new(size: usize) -> Self {
        Self {
            state: Mutex::new(State {
                slots: (0..size).map(|_| None).collect(),
                waiting: [0; RANKS],
                yielding: None,
                passing: None,
                starved: false,
            }),
            returned: Default::default(),
        }
    }

    pub(super) fn begin(
        &self,
        connect: &Connect,
        access: Access,
        loan: Arc<Loan>,
    ) -> Result<Transaction<'_>, Error> {
        let transaction = Transaction {
            pool: self,
            loan: loan.clone(),
        };
        let guard = loan.held.lock();
        let mut held = guard.borrow_mut();
        let Held { pooled, open } = held.insert(Held {
            pooled: self.lend(&loan),
            open: false,
        });
        // A connection that has lain idle may be from before a restart.
        pooled.take_if(|idle| idle.connection.begin(access).is_err());
        if pooled.is_none() {
            let connection = connect(access)?;
            connection.begin(access)?;
            *pooled = Some(Pooled {
                connection,
                fresh: true,
            });
        }
        *open = true;
        Ok(transaction)
    }

    fn lend(&self, loan: &Arc<Loan>) -> Option<Pooled> {
        let (mut state, rank) = (self.state.lock(), loan.rank as usize);
        state.waiting[rank] += 1;
        MutexGuard::unlocked(&mut state, || self.make_way(loan.rank));
        self.returned[rank].wait_while(&mut state, |it| {
            it.slots.is_empty() || it.next() != Some(rank)
        });
        state.waiting[rank] -= 1;
        let passes = state.waiting[..rank].iter().any(|count| *count > 0);
        state.passing = passes.then(|| state.passing.unwrap_or_else(Instant::now));
        state.yielding = loan.yields.then(|| loan.clone());
        state.slots.pop().flatten()
    }

    /// Takes the connection from a change of a lower rank, once its statement has ended.
    pub(super) fn make_way(&self, rank: Rank) {
        let lower = self.state.lock().yielding.take_if(|it| it.rank < rank);
        if let Some(loan) = lower.filter(|it| it.fate.set(Fate::Yield).is_ok()) {
            self.take_back(&loan);
        }
    }

    fn take_back(&self, loan: &Loan) {
        let Some(Held { pooled, open }) = loan.held.lock().take() else {
            return;
        };
        let slot = pooled.filter(|it| !open || it.connection.rollback().is_ok());
        let mut state = self.state.lock();
        state.slots.push(slot);
        state.yielding = None;
        state.starved = state.passing.is_some_and(|it| it.elapsed() > PATIENCE);
        if let Some(next) = state.next() {
            self.returned[next].notify_one();
        }
    }
}

/// An open transaction, which is rolled back unless it is committed. Its methods are
/// those of a [`Connection`].
pub(crate) struct Transaction<'a> {
    pool: &'a Pool,
    loan: Arc<Loan>,
}

impl Transaction<'_> {
    fn with<T>(&self, step: impl FnOnce(&Pooled) -> Result<T, Error>) -> Result<T, Error> {
        let guard = self.loan.held.lock();
        let held = guard.borrow();
        match held.as_ref().and_then(|it| it.pooled.as_ref()) {
            Some(pooled) if !self.loan.has_yielded() => step(pooled),
            _ => Err(Error::Yielded),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.with(|_| Ok(()))
    }

    /// Whether nothing has been committed on this connection yet.
    pub(crate) fn is_first(&self) -> bool {
        self.with(|it| Ok(it.fresh)).unwrap_or(false)
    }

    pub(crate) fn run(&self, sql: &str, params: Vec<Value>) -> Result<(), Error> {
        self.with(|it| it.connection.run(sql, params))
    }

    pub(crate) fn rows(&self, sql: &str, params: Vec<Value>) -> Result<Vec<Row>, Error> {
        self.with(|it| it.connection.rows(sql, params))
    }

    pub(crate) fn scan(
        &self,
        sql: &str,
        params: Vec<Value>,
        visit: Visit<'_>,
    ) -> Result<(), Error> {
        let visit = &mut |row: Row| match self.loan.has_yielded() {
            true => Err(Error::Yielded),
            false => visit(row),
        };
        self.with(|it| it.connection.scan(sql, params, visit))
    }

    pub(crate) fn format(&self) -> Result<usize, Error> {
        self.with(|it| it.connection.format())
    }

    pub(crate) fn migrate(&self, script: &str, format: usize) -> Result<(), Error> {
        self.with(|it| it.connection.migrate(script, format))
    }

    pub(crate) fn commit(self) -> Result<(), Error> {
        self.loan.fate.get_or_init(|| Fate::Commit);
        self.with(|it| it.connection.commit())?;
        if let Some(Held { pooled, open }) = &mut *self.loan.held.lock().borrow_mut() {
            *open = false;
            pooled.iter_mut().for_each(|it| it.fresh = false);
        }
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.pool.take_back(&self.loan);
    }
}
