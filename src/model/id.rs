//! Random identifiers, content digests and secrets.

use super::{Problem, serde_as_text};
use derive_more::{Debug, Display};
use serde::{Deserialize, Serialize};
use std::str::FromStr;

macro_rules! hex_type {
    ($(#[$meta:meta])* $type:ident, $len:literal, $what:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, Display)]
        #[display("{}", hex::encode(_0))]
        #[debug("{}", hex::encode(_0))]
        pub struct $type(pub [u8; $len]);

        impl FromStr for $type {
            type Err = Problem;
            fn from_str(text: &str) -> Result<Self, Problem> {
                let mut bytes = [0; $len];
                hex::decode_to_slice(text, &mut bytes).map_err(|_| {
                    Problem::invalid(text, $what, format!("write {} hex digits", $len * 2))
                })?;
                Ok(Self(bytes))
            }
        }
        serde_as_text!($type);
    };
}

hex_type!(
    /// 128 random bits: any rack can mint one alone, and nobody can guess one.
    Id, 16, "an id"
);
hex_type!(
    /// A SHA-256 sum.
    Digest, 32, "a SHA-256 digest"
);

impl Id {
    pub fn random() -> Self {
        #[cfg(feature = "simulation")]
        if let Some(id) = crate::simulation::id() {
            return id;
        }
        Self(rand::random())
    }
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        ring::digest::digest(&ring::digest::SHA256, bytes).into()
    }
}

impl From<ring::digest::Digest> for Digest {
    fn from(sum: ring::digest::Digest) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(sum.as_ref());
        Self(bytes)
    }
}

/// Text that never appears in a log: it has no `Display`, and `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, Debug)]
#[serde(transparent)]
#[debug("(secret)")]
pub struct Secret(String);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    /// Versions, disk serial numbers and webhook ids are cut this way.
    #[test]
    fn a_precision_shortens_the_digits() {
        assert_eq!(format!("{:.4}", super::Id([0xab; 16])), "abab");
    }
}
