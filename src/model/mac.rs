//! Ethernet addresses, in every spelling that people and vendors use.

use super::{Problem, serde_as_text};
use std::{fmt, str::FromStr};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Debug)]
#[debug("{self}")]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// Whether a NIC can have this address: not zero, multicast or broadcast.
    pub fn is_unicast(self) -> bool {
        self.0 != [0; 6] && self.0[0] & 1 == 0
    }

    /// The spelling for paths and for `BOOTIF`.
    pub fn dashed(self) -> String {
        self.to_string().replace(':', "-")
    }
}

impl FromStr for Mac {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let invalid = || {
            let fix = "write six pairs of hex digits, like 52:54:00:12:00:01";
            Problem::invalid(text, "a MAC address", fix)
        };
        let bare = text.trim();
        let groups: Vec<&str> = bare
            .strip_prefix("0x")
            .unwrap_or(bare)
            .split([':', '-', '.', ' '])
            .collect();
        let digits = match groups.len() {
            // BSD and Solaris tools leave out leading zeros.
            6 if groups.iter().all(|group| (1..=2).contains(&group.len())) => {
                groups.iter().map(|group| format!("{group:0>2}")).collect()
            }
            count @ 1..=3 if groups.iter().all(|group| group.len() == 12 / count) => {
                groups.concat()
            }
            _ => return Err(invalid()),
        };
        let mut bytes = [0; 6];
        hex::decode_to_slice::<String>(digits, &mut bytes).map_err(|_| invalid())?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, g] = self.0;
        write!(f, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{g:02x}")
    }
}

serde_as_text!(Mac);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_mean_the_same_address() {
        for text in [
            "3c:ec:ef:00:10:01",
            "3C-EC-EF-00-10-01",
            "3cec.ef00.1001",
            "3cecef-001001",
            " 3CECEF001001 ",
            "0x3cecef001001",
            "3c ec ef 00 10 01",
            "3c:ec:ef:0:10:1",
        ] {
            assert_eq!(
                text.parse(),
                Ok(Mac([0x3c, 0xec, 0xef, 0, 0x10, 1])),
                "{text}"
            );
        }
    }

    #[test]
    fn near_misses_are_refused() {
        for text in [
            "",
            "3c:ec:ef:00:10",
            "3c:ec:ef:00:10:0g",
            "3c:ec:ef::10:01",
            "3cecef00100",
            "é:c:e:0:1:1",
        ] {
            assert!(text.parse::<Mac>().is_err(), "{text}");
        }
    }
}
