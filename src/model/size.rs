//! Sizes of disks and memory.

use super::{Problem, serde_as_text};
use std::{fmt, str::FromStr};
use unit_prefix::NumberPrefix;

/// A number of bytes, written like `100GiB` or `2TB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

const UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("TB", 1_000_000_000_000),
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1000),
    ("B", 1),
];

impl FromStr for Size {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let parse = || {
            let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
            let (_, unit) = UNITS
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
            let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
            let scaled: u128 = format!("{whole}{fraction}").parse().ok()?;
            let scale = 10_u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
            u64::try_from(scaled.checked_mul(u128::from(*unit))? / scale).ok()
        };
        let fix = "write a number and one of MiB, GiB, TiB, MB, GB and TB, like 100GiB";
        parse()
            .map(Self)
            .ok_or_else(|| Problem::invalid(text, "a size", fix))
    }
}

/// Exact, in the largest unit that allows it.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = |(_, unit): &(&str, u64)| self.0.is_multiple_of(*unit);
        let (name, unit) = UNITS.into_iter().find(exact).unwrap_or(("B", 1));
        write!(f, "{}{name}", self.0 / unit)
    }
}

serde_as_text!(Size);

/// A number of bytes, rounded for people to read.
pub struct BinaryBytes(pub u64);

impl fmt::Display for BinaryBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NumberPrefix::binary(self.0 as f64) {
            NumberPrefix::Standalone(bytes) => write!(f, "{bytes} B"),
            NumberPrefix::Prefixed(prefix, count) => write!(f, "{count:.2} {prefix}B"),
        }
    }
}
