//! The public half of an SSH host key, as a node reported it.

use super::{Problem, serde_as_text};
use std::{fmt, str::FromStr};

/// An RSA key of 16,384 bits, the largest that OpenSSH takes, fits.
const BYTES: usize = 3000;

/// Its type and its base64 text, so it is safe on a line of `known_hosts`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostKey(String);

impl HostKey {
    /// One of each type, with room for types to come.
    pub const PER_NODE: usize = 6;
}

impl FromStr for HostKey {
    type Err = Problem;

    /// The comment is dropped.
    fn from_str(line: &str) -> Result<Self, Problem> {
        let key = line
            .split_whitespace()
            .take(2)
            .collect::<Vec<_>>()
            .join(" ");
        let plain = |c: char| c.is_ascii_alphanumeric() || " -@.+/=".contains(c);
        // The body opens with a 32-bit length, whose zero bytes read as "AAAA".
        let shaped = key.split_once(' ').is_some_and(|(kind, body)| {
            let kinds = ["ssh-", "ecdsa-sha2-", "sk-"];
            kinds.iter().any(|it| kind.starts_with(it)) && body.starts_with("AAAA")
        });
        (key.len() <= BYTES && key.chars().all(plain) && shaped)
            .then_some(Self(key))
            .ok_or_else(|| {
                Problem::invalid(line, "an SSH host key", "give the line of a .pub file")
            })
    }
}

impl fmt::Display for HostKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(HostKey);
