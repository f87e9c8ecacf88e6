//! Mistakes in what a user wrote, each with its fix.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// A piece of text that is not the value it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}: {fix}")]
pub struct Invalid {
    pub message: String,
    pub fix: String,
}

impl Invalid {
    /// `what` carries its article: "a MAC address".
    pub fn new(text: &str, what: &str, fix: impl Into<String>) -> Self {
        let shown: String = text.chars().take(80).collect();
        Self {
            message: format!("{shown:?} is not {what}"),
            fix: fix.into(),
        }
    }
}

/// A mistake in a declaration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// The keys of the site file that lead to it, such as `node`, `web-1`, `ip`.
    pub path: Vec<String>,
    pub message: String,
    /// What to do about it.
    pub fix: String,
}

impl Problem {
    pub fn new(path: &[&str], message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            path: path.iter().map(|key| (*key).to_owned()).collect(),
            message: message.into(),
            fix: fix.into(),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path.join("."))?;
        }
        write!(f, "{}; {}", self.message, self.fix)
    }
}
