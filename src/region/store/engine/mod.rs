//! SQLite and PostgreSQL behind one face. Writers take turns, across processes
//! too; a reader sees one moment, and waits for no writer.

mod address;
pub(super) mod postgres;
pub(crate) mod sqlite;
mod value;
mod verifier;

pub use address::Database;
pub(super) use value::{Params, Row, Value};

use super::Error;
use parking_lot::{Condvar, Mutex};
use std::ops::Deref;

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

pub(super) type Visit<'a> = &'a mut dyn FnMut(Row) -> Result<bool, Error>;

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

struct Pool {
    /// One for each connection that is not lent; `None` is yet to be opened.
    slots: Mutex<Vec<Option<Pooled>>>,
    returned: Condvar,
}

struct Pooled {
    connection: Box<dyn Connection>,
    fresh: bool,
}

/// An open transaction, which is rolled back unless it is committed.
pub(super) struct Transaction<'a> {
    pool: &'a Pool,
    pooled: Option<Pooled>,
    open: bool,
}

impl Pool {
    fn new(size: usize) -> Self {
        Self {
            slots: Mutex::new((0..size).map(|_| None).collect()),
            returned: Condvar::new(),
        }
    }

    fn lend(&self) -> Transaction<'_> {
        let mut slots = self.slots.lock();
        self.returned
            .wait_while(&mut slots, |slots| slots.is_empty());
        Transaction {
            pool: self,
            pooled: slots.pop().flatten(),
            open: false,
        }
    }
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
        let mut transaction = match access {
            Access::Write => self.writer.lend(),
            Access::Read | Access::Aside => self.readers.lend(),
        };
        // A connection that has lain idle may be from before a restart.
        transaction
            .pooled
            .take_if(|idle| idle.connection.begin(access).is_err());
        if transaction.pooled.is_none() {
            let connection = (self.connect)(access)?;
            connection.begin(access)?;
            transaction.pooled = Some(Pooled {
                connection,
                fresh: true,
            });
        }
        transaction.open = true;
        Ok(transaction)
    }
}

impl Transaction<'_> {
    /// Whether nothing has been committed on this connection yet.
    pub(crate) fn is_first(&self) -> bool {
        self.pooled.as_ref().is_some_and(|pooled| pooled.fresh)
    }

    pub(super) fn commit(mut self) -> Result<(), Error> {
        Connection::commit(&*self)?;
        self.open = false;
        self.pooled.iter_mut().for_each(|it| it.fresh = false);
        Ok(())
    }
}

impl Deref for Transaction<'_> {
    type Target = dyn Connection;

    fn deref(&self) -> &Self::Target {
        let pooled = self.pooled.as_ref();
        &*pooled.expect("`begin` has connected").connection
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let sound = |pooled: &Pooled| !self.open || pooled.connection.rollback().is_ok();
        let slot = self.pooled.take().filter(sound);
        self.pool.slots.lock().push(slot);
        self.pool.returned.notify_one();
    }
}
