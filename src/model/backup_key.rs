//! A public key that backups are encrypted to, with age.

#![expect(
    deprecated,
    reason = "they are not post-quantum, but are the keys that people have"
)]

use super::{Problem, check};
use itertools::Itertools;
use std::str::FromStr;

#[derive(Clone)]
pub enum BackupKey {
    Age(age::x25519::Recipient),
    PostQuantum(Box<age::pq::Recipient>),
    Ssh(Box<age::ssh::Recipient>),
}

impl BackupKey {
    pub fn recipient(&self) -> &dyn age::Recipient {
        match self {
            Self::Age(key) => key,
            Self::PostQuantum(key) => &**key,
            Self::Ssh(key) => &**key,
        }
    }
}

impl FromStr for BackupKey {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let key = text.split_whitespace().take(2).join(" ");
        let ssh = || key.parse().ok().filter(|_| check::is_public_key(&key));
        let found = (key.parse().ok().map(Self::Age))
            .or_else(|| key.parse().ok().map(Box::new).map(Self::PostQuantum))
            .or_else(|| ssh().map(Box::new).map(Self::Ssh));
        let is_one = text.len() <= check::SSH_KEY_BYTES && !text.trim().contains('\n');
        // It is not quoted, since it may be a private key.
        found.filter(|_| is_one).ok_or_else(|| Problem::new(
&[],
"a backup cannot be encrypted to this key",
"give one age public key (age1…), or the text of an Ed25519 or RSA .pub file, not its path",
))
    }
}
