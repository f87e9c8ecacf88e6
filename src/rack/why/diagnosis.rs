//! What a judge finds, and how long each kind of silence may last.

use crate::timeline::Entry;
use rackd_model::Time;
use rackd_protocol::api::{Cause, Stage, Verdict};
use std::time::Duration;

/// Firmware collects offers for up to 8 s, and TFTP gives up after 6 s.
pub(crate) const PACKET_TIMEOUT: Duration = Duration::from_secs(15);
/// A loader brings the link up again, and spanning tree may block it for 30 s.
/// iPXE may also pause for 16 s after its lease.
pub(crate) const LOADER_TIMEOUT: Duration = Duration::from_secs(45);
/// A large initrd by TFTP, or a kernel that probes a big server's hardware.
pub(crate) const KERNEL_TIMEOUT: Duration = Duration::from_secs(3 * 60);
/// A server's self-test, or user-data that installs packages.
pub(crate) const SLOW_TIMEOUT: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outlook {
    Healthy,
    /// The next step is not late before this time.
    Due(Time),
    Stopped,
}

/// One of several causes that look alike on the wire.
#[derive(Clone, Debug)]
pub(crate) struct Suspect {
    /// Promised to scripts, like a diagnosis's.
    pub code: &'static str,
    /// It follows "the likely cause is".
    pub what: String,
    pub check: String,
    pub fix: String,
}

impl Suspect {
    pub(super) fn new(code: &'static str, what: &str, check: &str, fix: &str) -> Self {
        let [what, check, fix] = [what, check, fix].map(str::to_owned);
        Self {
            code,
            what,
            check,
            fix,
        }
    }
}

impl From<Suspect> for Cause {
    fn from(it: Suspect) -> Self {
        Self {
            code: it.code.to_owned(),
            cause: sentence(&capital(&it.what)),
            check: it.check,
            fix: it.fix,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Diagnosis {
    pub stage: Stage,
    /// Promised to scripts, and listed in `docs/reference/diagnoses.md`.
    pub code: &'static str,
    pub cause: String,
    pub advice: String,
    /// Where several fit, the likeliest first.
    pub suspects: Vec<Suspect>,
    pub inferred: bool,
    pub outlook: Outlook,
    /// The entry that shows the fault, or after which nothing came.
    pub evidence: Option<Entry>,
    /// The lines of its serial console that bear on it.
    pub console: Vec<String>,
}

impl Diagnosis {
    /// A fault that the rack saw for itself.
    pub(crate) fn seen(stage: Stage, code: &'static str, cause: impl AsRef<str>) -> Self {
        Self {
            stage,
            code,
            cause: sentence(cause.as_ref()),
            advice: String::new(),
            suspects: Vec::new(),
            inferred: false,
            outlook: Outlook::Stopped,
            evidence: None,
            console: Vec::new(),
        }
    }

    /// The likeliest reason for what the rack saw, or did not see.
    pub(crate) fn inferred(stage: Stage, code: &'static str, cause: impl AsRef<str>) -> Self {
        Self {
            inferred: true,
            ..Self::seen(stage, code, cause)
        }
    }

    /// `state` ends the sentence that calls it healthy.
    pub(crate) fn healthy(stage: Stage, state: &str) -> Self {
        Self {
            outlook: Outlook::Healthy,
            ..Self::seen(stage, "healthy", format!("The boot is healthy: {state}"))
        }
        .advise("There is nothing to do.")
    }

    pub(crate) fn advise(self, advice: impl Into<String>) -> Self {
        let advice = advice.into();
        Self { advice, ..self }
    }

    /// Adds causes that fit. One that the timeline rules out is `None`.
    pub(super) fn among(mut self, suspects: impl IntoIterator<Item = Option<Suspect>>) -> Self {
        self.suspects.extend(suspects.into_iter().flatten());
        self
    }

    /// Names the likeliest suspects in the cause, and advises on the first.
    pub(super) fn concluded(self) -> Self {
        let (clause, fix) = match &self.suspects[..] {
            [] => return self,
            [only] => (only.what.clone(), only.fix.clone()),
            [first, second, ..] => (
                format!("{}, or else {}", first.what, second.what),
                first.fix.clone(),
            ),
        };
        self.and(&format!("the likely cause is {clause}"))
            .advise(fix)
    }

    /// Whether it rests only on something that did not come.
    pub(super) fn is_silence(&self) -> bool {
        self.inferred && matches!(self.outlook, Outlook::Due(_))
    }

    pub(crate) fn at(self, entry: &Entry) -> Self {
        let evidence = Some(entry.clone());
        Self { evidence, ..self }
    }

    /// Nothing has followed `entry`, which is no fault until `timeout` has passed.
    pub(crate) fn after(self, entry: &Entry, timeout: Duration) -> Self {
        self.at(entry).due(entry.first + timeout)
    }

    pub(crate) fn due(self, time: Time) -> Self {
        let outlook = Outlook::Due(time);
        Self { outlook, ..self }
    }

    /// Adds a clause to the cause.
    pub(crate) fn and(self, clause: &str) -> Self {
        let cause = sentence(&format!("{}; {clause}", self.cause.trim_end_matches('.')));
        Self { cause, ..self }
    }

    pub(crate) fn verdict(&self, now: Time) -> Verdict {
        match self.outlook {
            Outlook::Healthy => Verdict::Healthy,
            Outlook::Due(time) if now < time => Verdict::Booting,
            Outlook::Due(_) | Outlook::Stopped => Verdict::Stopped,
        }
    }
}

pub(super) fn capital(text: &str) -> String {
    let mut letters = text.chars();
    let first = letters.next().map(|first| first.to_ascii_uppercase());
    first.into_iter().chain(letters).collect()
}

/// With exactly one full stop at its end.
pub(crate) fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end_matches('.'))
}
