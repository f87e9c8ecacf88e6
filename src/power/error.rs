//! Why a job failed, in words that hold no credential.

use rackd_model::printable;
use rackd_protocol::api::PowerFault;
use std::{fmt::Display, time::Duration};

/// Of a device's own words: a sentence or two.
const QUOTE_CHARS: usize = 400;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: PowerFault,
    pub message: String,
    /// Whether trying again may help. A refused password is never tried
    /// again, since BMCs lock the account.
    pub(super) transient: bool,
    /// The trouble is known to pass within a minute or so. It holds the least
    /// pause that the device asked for.
    pub(super) busy: Option<Duration>,
    /// The login was taken, and only this one change is denied to it.
    pub(super) logged_in: bool,
}

impl Error {
    pub(super) fn new(code: PowerFault, message: impl Display) -> Self {
        Self {
            code,
            message: message.to_string(),
            transient: code == PowerFault::Unreachable,
            busy: None,
            logged_in: false,
        }
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(PowerFault::Refused, message)
    }

    pub fn unconfigured(message: impl Display) -> Self {
        Self::new(PowerFault::Unconfigured, message)
    }

    pub(super) fn unreachable(what: impl Display, cause: impl Display) -> Self {
        let message = format!(
            "{what} is unreachable: {cause}; check the address, and the rack's route to it"
        );
        Self::new(PowerFault::Unreachable, message)
    }

    /// Says first what had been done by then.
    pub(super) fn after(self, done: impl Display) -> Self {
        let message = format!("{done}: {}", self.message);
        Self { message, ..self }
    }

    pub(super) fn transient(self, transient: bool) -> Self {
        Self { transient, ..self }
    }

    pub(super) fn busy(self, pause: Duration) -> Self {
        let busy = Some(pause);
        Self { busy, ..self }.transient(true)
    }

    /// The device is well and said no, so it may take the same in other words.
    pub(super) fn is_refusal(&self) -> bool {
        self.code == PowerFault::Refused && self.busy.is_none()
    }
}

/// A device's words, without the secrets that it may have repeated.
pub(crate) fn quote<'a>(text: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let secrets = secrets.into_iter().filter(|secret| !secret.is_empty());
    let text = secrets.fold(text.to_owned(), |text, it| text.replace(it, "(secret)"));
    let words: Vec<_> = text.split_whitespace().take(QUOTE_CHARS).collect();
    printable(&words.join(" "), QUOTE_CHARS)
}
