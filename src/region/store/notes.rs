//! Messages between the processes that share a database. They go as
//! notifications, so one that is sent with a change arrives only if that commits.

use super::{
    Effects, Error, Store, Tx, decode, encode,
    engine::{
        Access, Params, Transaction,
        postgres::{END_FROZEN, Session},
    },
};
use rackd_model::Id;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::mpsc;

/// A notification holds under 8000 bytes.
const INLINE_BYTES: usize = 7900;
/// Unread messages, past which a listener starts again.
const UNREAD: usize = 16_384;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message<T> {
    Committed(Effects),
    Told(T),
}

pub(crate) struct Listener {
    _session: Session,
    /// Each is for [`Store::message`]. It ends with the connection.
    pub payloads: mpsc::Receiver<String>,
}

impl Store {
    fn send<T: Serialize>(&self, sql: &Transaction<'_>, message: Message<T>) -> Result<(), Error> {
        let mut payload = encode(&(self.process, message))?;
        if payload.len() > INLINE_BYTES {
            let id = Id::random().to_string();
            let insert = "INSERT INTO shared_notes (id, body) VALUES ($1, $2)";
            sql.run(insert, (&id, payload).values())?;
            payload = id;
        }
        let notify = "SELECT pg_notify('rackd_' || md5(current_schema()), $1)";
        sql.run(notify, [payload].values())
    }

    /// Tells every process, this one too. It blocks.
    pub(crate) fn tell<T: Serialize>(&self, notes: Vec<T>) -> Result<(), Error> {
        let sql = self.begin(Access::Aside)?;
        for note in notes {
            self.send(&sql, Message::Told(note))?;
        }
        sql.commit()
    }

    /// Takes the writers' turn and the lead from a process that has frozen. It blocks.
    pub(crate) fn end_frozen(&self) -> Result<(), Error> {
        let sql = self.engine.begin(Access::Aside)?;
        if !sql.rows(END_FROZEN, Vec::new())?.is_empty() {
            tracing::warn!("another of the region's processes has frozen; its change was undone");
        }
        sql.commit()
    }

    /// It blocks.
    pub(crate) fn listen(&self) -> Result<Listener, Error> {
        let database = self.database.as_ref();
        let database = database.ok_or_else(|| Error::internal("the database is not shared"))?;
        let (heard, payloads) = mpsc::channel(UNREAD);
        let session = Session::open(database, Some(heard))?;
        session.script("DO $$ BEGIN EXECUTE 'LISTEN rackd_' || md5(current_schema()); END $$")?;
        Ok(Listener {
            _session: session,
            payloads,
        })
    }

    /// Who sent it, and what; `None` if this version does not know it. It may block.
    pub(crate) fn message<T: DeserializeOwned>(
        &self,
        mut payload: String,
    ) -> Result<Option<(Id, Message<T>)>, Error> {
        if !payload.starts_with('[') {
            let sql = self.engine.begin(Access::Read)?;
            let select = "SELECT body FROM shared_notes WHERE id = $1";
            match sql.rows(select, [payload].values())?.pop() {
                Some(mut row) => payload = row.text()?,
                None => return Ok(None),
            }
        }
        Ok(decode(&payload).ok())
    }
}

impl Tx<'_> {
    pub(super) fn announce(&self, effects: &Effects) -> Result<(), Error> {
        if !self.store.shared || (effects.racks.is_empty() && !effects.events) {
            return Ok(());
        }
        let message = Message::<()>::Committed(effects.clone());
        self.store.send(&self.sql, message)
    }
}
