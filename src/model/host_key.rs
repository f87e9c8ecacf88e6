//! The public half of an SSH host key, as a node reported it.

use super::{Problem, serde_as_text};
use derive_more::Display;
use itertools::Itertools;
use std::str::FromStr;

/// An RSA key of 16,384 bits, the largest that OpenSSH takes, fits.
const BYTES: usize = 3000;

/// Its type and its base64 text, so it is safe on a line of `known_hosts`.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub struct HostKey(String);

impl HostKey {
    /// One of each type, with room for types to come.
    pub const PER_NODE: usize = 6;
}

impl FromStr for HostKey {
    type Err = Problem;

    /// The comment is dropped.
    fn from_str(line: &str) -> Result<Self, Problem> {
        let key = line.split_whitespace().take(2).join(" ");

        // The body opens with a 32-bit length, whose zero bytes read as "AAAA".
        let shaped = key.split_once(' ').is_some_and(|(kind, body)| {
            let kinds = ["ssh-", "ecdsa-sha2-", "sk-"];
            kinds.iter().any(|it| kind.starts_with(it)) && body.starts_with("AAAA")
        });
        if key.len() <= BYTES && crate::is_made_of(&key, " -@.+/=") && shaped {
            return Ok(Self(key));
        }
        let fix = "give the line of a .pub file";
        Err(Problem::invalid(line, "an SSH host key", fix))
    }
}

serde_as_text!(HostKey);
