//! Moments and lengths of time, as values that decisions are given.

use super::{Problem, serde_as_text};
use derive_more::Display;
use std::{
    fmt,
    ops::{Add, Sub},
    str::FromStr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

/// Milliseconds since 1970, written as RFC 3339 in UTC. An earlier moment is taken as zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

/// The end of the year 9999, after which RFC 3339 has no spelling.
const LAST: u64 = 253_402_300_799_999;

impl Time {
    /// For the shells around decisions; a decision takes the time as an argument.
    pub fn now() -> Self {
        #[cfg(feature = "simulation")]
        if let Some(now) = crate::simulation::now() {
            return now;
        }
        SystemTime::now().into()
    }

    /// Zero if `earlier` is later, as after a clock was set back.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        let millis = u64::try_from(later.as_millis()).unwrap_or(LAST);
        Self(self.0.saturating_add(millis).min(LAST))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, earlier: Duration) -> Self {
        let millis = u64::try_from(earlier.as_millis()).unwrap_or(LAST);
        Self(self.0.saturating_sub(millis))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(self.0.min(LAST)))
            .fmt(f)
    }
}

impl FromStr for Time {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        // The parser would take any character between the date and the time.
        let read = OffsetDateTime::parse(text, &Rfc3339).ok();
        read.filter(|_| text.contains(['T', 't']))
            .map(|time| SystemTime::from(time).into())
            .ok_or_else(|| Problem::invalid(text, "a time", "write it like 2030-01-31T12:00:00Z"))
    }
}

serde_as_text!(Time);

/// A length of time, written like `90s`, `10m` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{}", humantime::format_duration(*_0))]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    /// To the whole second, for people to read.
    pub fn rounded(length: Duration) -> Self {
        Self::seconds(length.as_secs())
    }
}

impl FromStr for Span {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        // A hundred years: longer ones would overflow the clocks they are added to.
        const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);
        let fix = "write a number and a unit, like 90s, 10m, 1h or 7d, up to 100 years";
        humantime::parse_duration(text)
            .ok()
            .filter(|length| *length <= LONGEST)
            .map(Self)
            .ok_or_else(|| Problem::invalid(text, "a length of time", fix))
    }
}

serde_as_text!(Span);
