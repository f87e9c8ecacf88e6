//! What a node has printed.

use rackd_model::{Name, Time, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

word_enum!(
    /// What printed a line.
    LogSource, "a source of logs" {
    Agent = "agent",
    Step = "step",
    CloudInit = "cloud-init" | "cloud_init",
    Ignition = "ignition",
    /// The serial console, as recorded during a deployment.
    Console = "console",
});

/// One line that a node printed. It has no control character and no secret that rackd gave it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    /// It grows from line to line. Give it as `cursor` to get the later ones.
    pub id: u64,
    /// When the rack received it.
    pub at: Time,
    pub source: LogSource,
    /// Which step printed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Name>,
    pub text: String,
}

/// Which lines are wanted.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogFilter {
    /// Only those of this source.
    pub source: Option<LogSource>,
    /// Only those of this step.
    pub step: Option<Name>,
}

impl LogFilter {
    pub fn admits(&self, line: &LogLine) -> bool {
        super::meets(&self.source, Some(&line.source))
            && super::meets(&self.step, line.step.as_ref())
    }
}
