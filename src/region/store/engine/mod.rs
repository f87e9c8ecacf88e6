//! SQLite and PostgreSQL behind one face. Writers take turns, across processes
//! too; a reader sees one moment, and waits for no writer.

mod address;
mod pool;
pub(super) mod postgres;
pub(crate) mod sqlite;
mod value;
mod verifier;

pub use address::Database;
pub(crate) use pool::Rank;
pub(super) use pool::{Loan, Transaction};
pub(super) use value::{Params, Row, Value};

use super::Error;
use pool::Pool;
use std::sync::Arc;

/// With the writer, the listener and the lead for webhooks, a process has
/// eleven connections at most.
const READERS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
    /// Writes to PostgreSQL's `shared_` tables, without waiting for a turn.
    Aside,
}

pub(crate) type Visit<'a> = &'a mut dyn FnMut(Row) -> Result<bool, Error>;

pub(super) trait Connection: Send {
    fn begin(&self, access: Access) -> Result<(), Error>;
    fn commit(&self) -> Result<(), Error>;
    fn rollback(&self) -> Result<(), Error>;
    /// It may be put off until the next read or the commit, and fail there.
    fn run(&self, sql: &str, params: Vec<Value>) -> Result<(), Error>;
    fn rows(&self, sql: &str, params: Vec<Value>) -> Result<Vec<Row>, Error>;
    /// Reads little further than `visit` wants, and holds few rows at a time.
    fn scan(&self, sql: &str, params: Vec<Value>, visit: Visit<'_>) -> Result<(), Error>;
    /// How many migrations the database has had.
    fn format(&self) -> Result<usize, Error>;
    /// Runs the migration that leads to `format`.
    fn migrate(&self, script: &str, format: usize) -> Result<(), Error>;
}

type Connect = Box<dyn Fn(Access) -> Result<Box<dyn Connection>, Error> + Send + Sync>;

pub(super) struct Engine {
    connect: Connect,
    writer: Pool,
    readers: Pool,
}

impl Engine {
    fn new(connect: Connect) -> Self {
        Self {
            connect,
            writer: Pool::new(1),
            readers: Pool::new(READERS),
        }
    }

    pub(super) fn begin(&self, access: Access) -> Result<Transaction<'_>, Error> {
        self.begin_on(access, Arc::default())
    }

    pub(super) fn begin_on(
        &self,
        access: Access,
        loan: Arc<Loan>,
    ) -> Result<Transaction<'_>, Error> {
        let pool = match access {
            Access::Write => &self.writer,
            Access::Read | Access::Aside => &self.readers,
        };
        pool.begin(&self.connect, access, loan)
    }

    pub(super) fn make_way(&self, rank: Rank) {
        self.writer.make_way(rank);
    }
}
