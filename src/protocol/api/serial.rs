//! A node's serial console: a session is opened, and then exchanges keys for output.

use super::Error;
use rackd_model::{Id, Label, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::time::Duration;

word_enum!(
    /// How a session at a serial console stands.
    ConsoleState, "a console's state" {
    Connecting = "connecting",
    Connected = "connected",
    /// The VM is off, or the connection broke. The rack keeps trying.
    Waiting = "waiting",
    Ended = "ended",
});

/// How to open a serial console.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OpenConsole {
    /// Ends any session that the BMC or the hypervisor has with another program.
    pub force: bool,
}

impl OpenConsole {
    /// What an event says, after the node's name.
    pub fn deed(&self) -> &'static str {
        match self.force {
            true => "had its serial console opened, by force",
            false => "had its serial console opened",
        }
    }
}

/// A session at a serial console.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ConsoleSession {
    /// Only its opener can use it. It ends after a minute without an exchange.
    pub session: Id,
    pub node: Label,
    /// Names the node in exchanges, even after it is renamed.
    pub node_id: Id,
}

/// What a session types, and what it wants to read.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsoleExchange {
    pub session: Id,
    /// What to type. Enter is `\r`.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub input: String,
    /// Makes it safe to send `input` again: it is typed only if this is higher than before.
    #[serde(default)]
    pub sequence: Option<u64>,
    /// Asks for output: 0 at first, and then the last answer's `next`. The answer is held
    /// for up to 10 s while there is nothing new.
    #[serde(default)]
    pub after: Option<u64>,
    /// Gives the output as `screen`, and not as `text`.
    #[serde(default)]
    pub screen: bool,
    /// Ends the session.
    #[serde(default)]
    pub close: bool,
}

impl ConsoleExchange {
    /// A tenth of a second at 115,200 baud.
    pub const INPUT_CHARS: usize = 1024;
    /// Well within the time that a region waits for a rack's answer.
    pub const HOLD: Duration = Duration::from_secs(10);
    /// A session outlasts an outage of the link that is shorter than this.
    pub const IDLE: Duration = Duration::from_secs(60);

    /// One that types and reads nothing.
    pub fn new(session: Id) -> Self {
        Self {
            session,
            input: String::new(),
            sequence: None,
            after: None,
            screen: false,
            close: false,
        }
    }

    pub fn check(&self) -> Result<(), Error> {
        match self.input.chars().count() <= Self::INPUT_CHARS {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "input is over the limit of {} characters; send it in parts",
                Self::INPUT_CHARS
            ))),
        }
    }
}

/// What came of an exchange.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ConsoleOutput {
    pub state: ConsoleState,
    /// Why it is waiting, or has ended.
    pub message: String,
    /// Whether `input` was passed on. It is not unless the state is `connected`, nor while
    /// much earlier input waits.
    pub typed: bool,
    /// What the node printed, with only those escape sequences that draw the screen.
    pub text: String,
    /// Some output is missing before `text`, since it was not asked for in time.
    pub skipped: bool,
    /// Null unless it was asked for, and may have changed.
    pub screen: Option<ConsoleScreen>,
    /// The `after` of the next exchange.
    pub next: u64,
    /// Who else is at this console.
    pub others: Vec<String>,
    /// Whether the output is going into the node's log, as it does during a deployment.
    pub recorded: bool,
}

impl ConsoleOutput {
    pub fn ended(message: impl Into<String>) -> Self {
        Self {
            state: ConsoleState::Ended,
            message: message.into(),
            typed: false,
            text: String::new(),
            skipped: false,
            screen: None,
            next: 0,
            others: Vec::new(),
            recorded: false,
        }
    }
}

/// What a terminal of 80 columns and 25 rows shows.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ConsoleScreen {
    /// The last 100 rows that have scrolled off its top.
    pub earlier: Vec<String>,
    pub rows: Vec<Vec<StyledText>>,
    /// The arrow keys are to send `ESC O A` and so on, in place of `ESC [ A`.
    pub application_cursor: bool,
}

/// A part of a row that has one style.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StyledText {
    pub text: String,
    /// As 0xRRGGBB.
    pub foreground: u32,
    pub background: u32,
    pub bold: bool,
    pub underline: bool,
    /// The cursor is here.
    pub cursor: bool,
}
