//! How the agent runs steps, and hands over what it and they have printed.
//!
//! Steps come with a job to install, or for an `Order::Steps`. Either way, the agent
//! reports on each by itself.

use super::{agent::Attempt, kexec::File};
use rackd_model::{Disk, Inventory, Label, Mac, Name, Span, StepOutcome, When};
use serde::{Deserialize, Serialize};

/// POST a `Claim`, whose `grant` is the order's job; the answer is a [`Round`].
pub const ROUND_PATH: &str = "/rackd/agent/v2/steps";
/// POST a [`StepReport`] before a step starts, every few seconds, and once it has ended.
/// A 4xx means: stop it, and start no other.
pub const STEP_PATH: &str = "/rackd/agent/v2/step";
/// POST a [`RoundEnd`] until it is answered; the answer is `Orders`.
pub const ROUND_END_PATH: &str = "/rackd/agent/v2/steps-done";
/// POST a [`Printed`].
pub const LOG_PATH: &str = "/rackd/agent/v2/log";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Round {
    /// An inspection may have none.
    pub steps: Option<StepJobs>,
    /// Those that a step may write to, as the claim described them.
    pub granted: Vec<Disk>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepJobs {
    pub node: Label,
    /// A squashfs that is their root.
    pub tools: File,
    pub steps: Vec<StepJob>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepJob {
    pub name: Name,
    pub when: When,
    /// Without one, the tools have a program of its name.
    pub program: Option<File>,
    pub args: Vec<String>,
    pub timeout: Span,
    pub writes_disks: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepReport {
    pub attempt: Attempt,
    pub name: Name,
    /// Once it has ended, with its last line. That of a failure is followed by one that says how.
    pub ending: Option<(StepOutcome, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoundEnd {
    pub attempt: Attempt,
    /// Why the steps could not be run.
    pub failure: Option<String>,
    /// Taken afterwards.
    pub inventory: Inventory,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Printed {
    pub mac: Mac,
    /// Whole lines, each with its step unless it is the agent's own.
    pub lines: Vec<(Option<Name>, String)>,
}
