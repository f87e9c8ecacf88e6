//! Finds nodes by words in their records. The database reads every record for that, which
//! is still many times quicker than decoding them.

use super::{Error, Tx, engine::Value};
use itertools::Itertools;
use rackd_model::Node;
use std::{collections::BTreeSet, fmt::Display};

/// Searching for more takes about as long as decoding every node.
pub(crate) const MOST_WORDS: usize = 16;

/// A name or an address, as a record has it.
pub(crate) fn whole_word(text: impl Display) -> String {
    format!("\"{text}\"")
}

impl Tx<'_> {
    /// All that have any of the words, and perhaps some more.
    pub(crate) fn nodes_mentioning(&self, words: &BTreeSet<String>) -> Result<Vec<Node>, Error> {
        match words.len() {
            0 => return Ok(Vec::new()),
            1..=MOST_WORDS => {}
            _ => return self.bodies("SELECT body FROM nodes", []),
        }
        let tests = (1..=words.len()).map(|place| format!("body LIKE ${place}"));
        let sql = format!("SELECT body FROM nodes WHERE {}", { tests }.join(" OR "));
        let patterns = words.iter().map(|word| Value::from(format!("%{word}%")));
        self.bodies(&sql, Vec::from_iter(patterns))
    }

    /// Those that keep none.
    pub(crate) fn nodes_without_address(&self) -> Result<Vec<Node>, Error> {
        self.bodies("SELECT body FROM nodes WHERE ip IS NULL", [])
    }
}
