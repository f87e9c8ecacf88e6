//! PostgreSQL, which several processes share.
//!
//! Writes are put off and sent in bursts, so a thousand rows cost one round
//! trip. The sockets have a thread of their own, so any thread may wait here.

use super::{Access, Connection, Database, Engine, Error, Row, Value, Visit, address::Server};
use crate::store::error::Outcome;
use bytes::BytesMut;
use futures_lite::future::{block_on, poll_once};
use itertools::Itertools;
use parking_lot::Mutex;
use rackd_http::first_success;
use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    error::Error as _,
    net::SocketAddr,
    sync::{LazyLock, atomic::Ordering},
    time::{Duration, Instant},
};
use tokio::{net::lookup_host, runtime::Runtime, sync::mpsc, task::AbortHandle, time::timeout};
use tokio_postgres::{
    AsyncMessage, Client, Socket, Statement,
    config::Host,
    error::SqlState,
    tls::MakeTlsConnect,
    types::{IsNull, ToSql, Type, to_sql_checked},
};
use tokio_postgres_rustls::MakeRustlsConnect;

/// For one step, which may be the wait for another process's largest change.
/// It is shorter than a client's timeout.
const STEP: Duration = Duration::from_secs(100);
/// For a step that costs the server nothing.
const QUICK: Duration = Duration::from_secs(5);
/// Before the URL's next host is tried too.
const HEAD_START: Duration = Duration::from_secs(1);
/// A failure to connect also answers those who were queued behind it.
const HOLD_OFF: Duration = Duration::from_millis(250);
/// Statements in a burst, and rows in a fetch.
const BATCH: usize = 1000;

/// The server must notice a process whose host has died, or that process would
/// hold the writers' turn for hours. A commit is not answered before it is on disk.
/// A plan that was made while a table was small is kept, so it must use the index.
const SESSION: &str = "
    SET tcp_keepalives_idle = 2; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 4;
    SET tcp_user_timeout = 10000; SET idle_in_transaction_session_timeout = 60000;
    SET enable_seqscan = off; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
pub(crate) const TABLES: &str = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema()";
/// The number is "rack" in ASCII.
const TAKE_TURN: &str = "SELECT pg_advisory_xact_lock(1918985067, hashtext(current_schema()))";

/// A frozen process keeps its locks, since its kernel still answers. One that works
/// uses some connection every two seconds, and marks them all with a shared lock on
/// its own number under "proc". This ends the lock holders of any that has gone quiet.
pub(crate) const END_FROZEN: &str = "
    WITH locks AS (
        SELECT * FROM pg_locks WHERE locktype = 'advisory' AND granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())),
    marked AS (
        SELECT pid, objid, state_change > clock_timestamp() - interval '8 s'
            OR state = 'active' AND wait_event_type IS DISTINCT FROM 'Client' AS lively
        FROM locks JOIN pg_stat_activity USING (pid)
        WHERE classid = 1886547811 AND usename = current_user)
    SELECT pg_terminate_backend(pid)::text FROM marked
    WHERE pid IN (SELECT pid FROM locks WHERE classid IN (1918985067, 1752133483))
    AND objid NOT IN (SELECT objid FROM marked WHERE lively)";

static MARK: LazyLock<String> = LazyLock::new(|| {
    let process = rand::random_range(0..i32::MAX);
    format!("SELECT pg_advisory_lock_shared(1886547811, {process})")
});

static SOCKETS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("postgres")
        .enable_all()
        .build()
});

fn sockets() -> Result<&'static Runtime, Error> {
    SOCKETS.as_ref().map_err(Error::internal)
}

pub(crate) fn open(database: &Database) -> Engine {
    let (database, failed) = (database.clone(), Mutex::new(None::<(Instant, Error)>));
    Engine::new(Box::new(move |_| {
        if let Some((at, error)) = &*failed.lock()
            && at.elapsed() < HOLD_OFF
        {
            return Err(error.clone());
        }
        let opened = Session::open(&database, None);
        if let Err(error) = &opened {
            *failed.lock() = Some((Instant::now(), error.clone()));
        }
        Ok(Box::new(Postgres {
            session: opened?,
            statements: RefCell::default(),
            put_off: RefCell::default(),
            cursors: Cell::new(0),
            has_format: Cell::new(false),
        }))
    }))
}

type Connected = (Client, tokio_postgres::Connection<Socket, Tls>);
type Tls = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

#[derive(Debug, thiserror::Error)]
enum ConnectError {
    #[error(transparent)]
    Lookup(#[from] std::io::Error),
    /// One for each of the host's addresses.
    #[error("{}", causes(.0))]
    Refused(Vec<tokio_postgres::Error>),
    #[error("it does not answer")]
    Silent,
}

/// A name may have several addresses, and the first may be silent.
async fn connect_to(server: &Server) -> Result<Connected, ConnectError> {
    let mut configs = vec![server.config.clone()];
    if let [Host::Tcp(name)] = server.config.get_hosts() {
        let addresses = lookup_host((name.as_str(), 0)).await;
        let at = |address: SocketAddr| server.config.clone().hostaddr(address.ip()).clone();
        configs = addresses?.map(at).collect();
    }
    let attempts: Vec<_> = (configs.iter())
        .map(|it| it.connect(server.tls.clone()))
        .collect();
    first_success(attempts, HEAD_START)
        .await
        .map_err(ConnectError::Refused)
}

fn causes(errors: &[tokio_postgres::Error]) -> String {
    let causes = errors.iter().map(|it| advised(cause(it)));
    causes.dedup().join("; ")
}

/// One connection, which closes when this is dropped.
pub(crate) struct Session {
    client: Client,
    name: String,
    socket: AbortHandle,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

impl Session {
    /// The payloads of notifications go to `heard`. It blocks.
    pub(crate) fn open(
        database: &Database,
        heard: Option<mpsc::Sender<String>>,
    ) -> Result<Self, Error> {
        let (runtime, target) = (sockets()?, database.clone());
        let connect = async move {
            let mut order: Vec<_> = (0..target.servers.len()).collect();
            order.rotate_left(target.current.load(Ordering::Relaxed));
            let connect = async |index: usize| {
                let server = &target.servers[index];
                let connecting = connect_to(server);
                let failure = match timeout(server.timeout, connecting).await {
                    Ok(Ok(connected)) => {
                        target.current.store(index, Ordering::Relaxed);
                        return Ok(connected);
                    }
                    Ok(Err(failure)) => failure,
                    Err(_) => ConnectError::Silent,
                };
                Err(match target.servers.len() {
                    1 => failure.to_string(),
                    _ => format!("{}: {failure}", server.place),
                })
            };
            let attempts: Vec<_> = order.into_iter().map(connect).collect();
            (first_success(attempts, HEAD_START).await).map_err(|failures| failures.join("; "))
        };
        let (client, mut connection) = block_on(tokio::task::unconstrained(runtime.spawn(connect)))
            .map_err(Error::internal)?
            .map_err(|cause| Error::Unreachable {
                database: database.to_string(),
                cause,
            })?;
        let socket = runtime.spawn(async move {
            while let Some(Ok(message)) =
                std::future::poll_fn(|task| connection.poll_message(task)).await
            {
                // A listener that falls behind starts again, rather than miss something.
                if let (AsyncMessage::Notification(note), Some(heard)) = (message, &heard)
                    && heard.try_send(note.payload().to_owned()).is_err()
                {
                    break;
                }
            }
        });
        let session = Self {
            client,
            name: database.to_string(),
            socket: socket.abort_handle(),
        };
        session.script(&format!("{SESSION}; {}", *MARK))?;
        Ok(session)
    }

    pub(crate) fn script(&self, sql: &str) -> Result<(), Error> {
        self.wait(QUICK, self.client.batch_execute(sql))
    }

    /// Whether a query gives any row.
    pub(crate) fn finds(&self, sql: &str) -> Result<bool, Error> {
        let rows = self.wait(QUICK, self.client.query_typed(sql, &[]))?;
        Ok(!rows.is_empty())
    }

    fn wait<T>(
        &self,
        limit: Duration,
        step: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Error> {
        self.outcome(limit, step, Outcome::RolledBack)
    }

    /// `outcome` is what a broken connection means for the caller's change.
    fn outcome<T>(
        &self,
        limit: Duration,
        step: impl Future<Output = Result<T, tokio_postgres::Error>>,
        outcome: Outcome,
    ) -> Result<T, Error> {
        let (_timers, name) = (sockets()?.enter(), &self.name);
        let lost = |cause: String| {
            self.socket.abort();
            Error::ConnectionLost {
                database: name.clone(),
                cause,
                outcome,
            }
        };
        let error = match block_on(tokio::task::unconstrained(timeout(limit, step))) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error,
            Err(_) => return Err(lost(format!("no answer in {} s", limit.as_secs()))),
        };
        let (database, cause) = (name.clone(), cause(&error));
        Err(match error.code() {
            Some(&SqlState::DISK_FULL) => Error::ServerDiskFull { database, outcome },
            Some(&SqlState::DATA_CORRUPTED | &SqlState::INDEX_CORRUPTED) => Error::Damaged(cause),
            // These classes are a broken connection, and a server that is going down.
            Some(state) if !["08", "57"].contains(&&state.code()[..2]) => {
                Error::Statement { database, cause }
            }
            _ => lost(cause),
        })
    }
}

fn advised(cause: String) -> String {
    match cause.ends_with("server does not support TLS") {
        true => cause + "; turn ssl on there, or trust the network with ?sslmode=disable",
        false => cause.replace("unexpected error: ", ""),
    }
}

/// Leaves out the server's details, which can quote a row.
fn cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

struct Postgres {
    session: Session,
    statements: RefCell<HashMap<String, Statement>>,
    put_off: RefCell<Vec<(Statement, Vec<Value>)>>,
    cursors: Cell<usize>,
    has_format: Cell<bool>,
}

impl Postgres {
    fn prepare(&self, sql: &str) -> Result<Statement, Error> {
        if let Some(statement) = self.statements.borrow().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.session.wait(STEP, self.session.client.prepare(sql))?;
        let mut statements = self.statements.borrow_mut();
        statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Sends what was put off, in order, before waiting for any of it.
    fn flush(&self) -> Result<(), Error> {
        let put_off = self.put_off.take();
        if put_off.is_empty() {
            return Ok(());
        }
        self.session.wait(STEP, async {
            let mut sent = Vec::new();
            for (statement, params) in &put_off {
                let mut step = Box::pin(self.session.client.execute_raw(statement, params));
                match poll_once(&mut step).await {
                    Some(done) => drop(done?),
                    None => sent.push(step),
                }
            }
            for step in sent {
                step.await?;
            }
            Ok(())
        })
    }

    fn script(&self, limit: Duration, sql: &str) -> Result<(), Error> {
        self.flush()?;
        let step = self.session.client.batch_execute(sql);
        self.session.wait(limit, step)
    }
}

impl Connection for Postgres {
    fn begin(&self, access: Access) -> Result<(), Error> {
        match access {
            Access::Read => self.script(QUICK, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"),
            Access::Aside => self.script(QUICK, "BEGIN ISOLATION LEVEL READ COMMITTED"),
            Access::Write => {
                self.script(QUICK, "BEGIN ISOLATION LEVEL READ COMMITTED")?;
                self.run(TAKE_TURN, Vec::new())
            }
        }
    }

    fn commit(&self) -> Result<(), Error> {
        // After a failure that was overlooked, COMMIT would quietly roll back.
        self.run("SELECT 1", Vec::new())?;
        self.flush()?;
        let step = self.session.client.batch_execute("COMMIT");
        self.session.outcome(STEP, step, Outcome::Unknown)
    }

    fn rollback(&self) -> Result<(), Error> {
        self.put_off.take();
        self.script(QUICK, "ROLLBACK")
    }

    fn run(&self, sql: &str, params: Vec<Value>) -> Result<(), Error> {
        let large = params.iter().any(|it| matches!(it, Value::Bytes(_)));
        let statement = self.prepare(sql)?;
        self.put_off.borrow_mut().push((statement, params));
        match large || self.put_off.borrow().len() >= BATCH {
            true => self.flush(),
            false => Ok(()),
        }
    }

    fn rows(&self, sql: &str, params: Vec<Value>) -> Result<Vec<Row>, Error> {
        self.flush()?;
        let statement = self.prepare(sql)?;
        let params: Vec<&(dyn ToSql + Sync)> = params.iter().map(|it| it as _).collect();
        let step = self.session.client.query(&statement, &params);
        self.session.wait(STEP, step)?.iter().map(row).collect()
    }

    fn scan(&self, sql: &str, params: Vec<Value>, visit: Visit<'_>) -> Result<(), Error> {
        // `visit` may scan too, so a cursor is named for its depth.
        let depth = self.cursors.get();
        self.run(&format!("DECLARE c{depth} CURSOR FOR {sql}"), params)?;
        self.flush()?;
        self.cursors.set(depth + 1);
        let mut fetch_all = || {
            let fetch = format!("FETCH {BATCH} FROM c{depth}");
            loop {
                let step = self.session.client.query_typed(&fetch, &[]);
                let rows = self.session.wait(STEP, step)?;
                for found in &rows {
                    if !visit(row(found)?)? {
                        return Ok(());
                    }
                }
                if rows.len() < BATCH {
                    return Ok(());
                }
            }
        };
        let fetched: Result<(), Error> = fetch_all();
        self.cursors.set(depth);
        fetched.and_then(|()| self.run(&format!("CLOSE c{depth}"), Vec::new()))
    }

    fn format(&self) -> Result<usize, Error> {
        let exists = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'shared_format'";
        if !self.has_format.get() && self.rows(exists, Vec::new())?.is_empty() {
            return Ok(0);
        }
        self.has_format.set(true);
        let format = self
            .rows("SELECT format FROM shared_format", Vec::new())?
            .pop();
        Ok(format.map_or(Ok(0), |mut row| row.number())? as usize)
    }

    fn migrate(&self, script: &str, format: usize) -> Result<(), Error> {
        if format == 1 {
            let other = "SELECT 1 WHERE getdatabaseencoding() NOT IN ('UTF8', 'SQL_ASCII')";
            if !self.rows(other, Vec::new())?.is_empty() {
                return Err(Error::NotUnicode(self.session.name.clone()));
            }
            self.script(STEP, include_str!("shared.sql"))?;
        }
        // Text sorts by its bytes, as in SQLite, whatever the server's locale.
        self.script(STEP, &script.replace(" TEXT", " TEXT COLLATE \"C\""))?;
        self.script(STEP, &format!("UPDATE shared_format SET format = {format}"))
    }
}

fn row(row: &tokio_postgres::Row) -> Result<Row, Error> {
    let value = |(index, column): (usize, &tokio_postgres::Column)| {
        Ok(match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<i64>>(index)?.into(),
            Type::INT4 => row.try_get::<_, Option<i32>>(index)?.map(i64::from).into(),
            Type::BYTEA => row.try_get::<_, Option<_>>(index)?.map(Value::Bytes).into(),
            _ => row.try_get::<_, Option<_>>(index)?.map(Value::Text).into(),
        })
    };
    let values: Result<Vec<Value>, tokio_postgres::Error> =
        row.columns().iter().enumerate().map(value).collect();
    Ok(Row(values.map_err(Error::internal)?.into_iter()))
}

impl ToSql for Value {
    fn to_sql(
        &self,
        wanted: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) if *wanted == Type::INT4 => {
                i32::try_from(*number)?.to_sql(wanted, out)
            }
            Self::Integer(number) => number.to_sql_checked(wanted, out),
            Self::Text(text) => text.to_sql_checked(wanted, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(wanted, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
