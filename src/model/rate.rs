//! Speeds of links.

use super::{Problem, serde_as_text};
use std::{fmt, str::FromStr};

/// Bits a second, written like `20Mbit/s`. Bytes are not taken, since `Mb` and
/// `MB` are too easily mixed up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(u64);

const UNITS: [(&str, u64); 3] = [("Gbit", 1_000_000_000), ("Mbit", 1_000_000), ("kbit", 1000)];
/// Below this, a ping and its answer no longer cross a busy link in time.
const LEAST: u64 = 64_000;
const MOST: u64 = 1_000_000_000_000;

impl Rate {
    pub fn bits(self) -> u64 {
        self.0
    }

    pub fn bytes(self) -> u64 {
        self.0 / 8
    }
}

impl FromStr for Rate {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let parse = || {
            let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
            let unit = unit.trim().strip_suffix("/s").unwrap_or(unit.trim());
            let known = |(name, _): &&(&str, u64)| name.eq_ignore_ascii_case(unit);
            let scale = UNITS.iter().find(known)?.1 as f64;
            let bits = (number.trim().parse::<f64>().ok()? * scale / 1000.0).round() * 1000.0;
            Some(bits as u64).filter(|bits| (LEAST..=MOST).contains(bits))
        };
        let fix = "write a number and kbit/s, Mbit/s or Gbit/s, from 64kbit/s to 1000Gbit/s";
        parse()
            .map(Self)
            .ok_or_else(|| Problem::invalid(text, "a rate", fix))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = |(_, unit): &&(&str, u64)| self.0.is_multiple_of(*unit);
        let (name, unit) = UNITS.iter().find(exact).unwrap_or(&UNITS[2]);
        write!(f, "{}{name}/s", self.0 / unit)
    }
}

serde_as_text!(Rate);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bits_are_taken() {
        for (text, shown) in [("20Mbit/s", "20Mbit/s"), ("1.5 mbit", "1500kbit/s")] {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), shown);
        }
        for wrong in ["20", "20MB/s", "20Mb/s", "0Mbit/s", "-1Gbit", "1,5Mbit", ""] {
            assert!(wrong.parse::<Rate>().is_err(), "{wrong}");
        }
    }
}
