//! Picks the one process that sends webhooks, of those that share a database.

use super::{Error, Store, engine::postgres::Session};

/// The lock ends with its connection. The number is "hook" in ASCII.
const TAKE: &str = "SELECT 1 WHERE pg_try_advisory_lock(1752133483, hashtext(current_schema()))";
/// A process that is frozen still answers TCP's probes. PostgreSQL before 14
/// lacks the setting.
const END_IF_IDLE: &str =
    "SELECT set_config(name, '30s', false) FROM pg_settings WHERE name = 'idle_session_timeout'";

/// Dropping it gives the lead up.
#[derive(Default)]
pub(crate) struct Lead {
    session: Option<Session>,
    pub held: bool,
}

impl Store {
    /// Takes the lead if it is free, or makes sure of it. Call it every few
    /// seconds. It blocks.
    pub(crate) fn seek_lead(&self, mut lead: Lead) -> Result<Lead, Error> {
        let Some(database) = &self.database else {
            lead.held = true;
            return Ok(lead);
        };
        let session = match lead.session {
            Some(session) => session,
            None => {
                let session = Session::open(database, None)?;
                session.script(END_IF_IDLE)?;
                session
            }
        };
        Ok(Lead {
            held: session.finds(if lead.held { "SELECT 1" } else { TAKE })?,
            session: Some(session),
        })
    }
}
