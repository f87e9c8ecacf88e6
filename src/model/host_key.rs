//! The public half of an SSH host key, as a node reported it.

use super::{Invalid, check, serde_as_text};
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
    type Err = Invalid;

    /// The comment is dropped.
    fn from_str(line: &str) -> Result<Self, Invalid> {
        let key = line
            .split_whitespace()
            .take(2)
            .collect::<Vec<_>>()
            .join(" ");
        let plain = |c: char| c.is_ascii_alphanumeric() || " -@.+/=".contains(c);
        (key.len() <= BYTES && key.chars().all(plain) && check::is_public_key(&key))
            .then_some(Self(key))
            .ok_or_else(|| Invalid::new(line, "an SSH host key", "give the line of a .pub file"))
    }
}

impl fmt::Display for HostKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(HostKey);
