//! Moments and lengths of time, as values that decisions are given.

use super::{Invalid, serde_as_text};
use std::{
    fmt,
    ops::{Add, Sub},
    str::FromStr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

/// Milliseconds since 1970, written as RFC 3339 in UTC.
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
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        humantime::parse_rfc3339(text)
            .ok()
            .map(Self::from)
            .or_else(|| any_rfc3339(text))
            .ok_or_else(|| Invalid::new(text, "a time", "write it like 2030-01-31T12:00:00Z"))
    }
}

/// The spellings that `humantime` refuses: offsets, lower case, and years before
/// 1970, which are taken as its start.
fn any_rfc3339(text: &str) -> Option<Time> {
    // The calendar repeats after 400 years of 146,097 days.
    const MILLIS_IN_2000_YEARS: i64 = 5 * 146_097 * 86_400_000;
    let number = |digits: &str| {
        let plain = digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse::<i64>().ok().filter(|_| plain)
    };
    let text = text.to_ascii_uppercase();
    let (local, minutes_ahead) = match text.strip_suffix('Z') {
        Some(local) => (local, 0),
        None => {
            let (local, offset) = text.split_at_checked(text.len().checked_sub(6)?)?;
            let (hours, minutes) = (number(offset.get(1..3)?)?, number(offset.get(4..)?)?);
            let sign = match offset.as_bytes() {
                _ if hours > 23 || minutes > 59 => return None,
                [b'+', _, _, b':', _, _] => 1,
                [b'-', _, _, b':', _, _] => -1,
                _ => return None,
            };
            (local, sign * (hours * 60 + minutes))
        }
    };
    let (year, rest) = local.split_at_checked(4)?;
    let (year, early) = match number(year)? {
        year @ ..1970 => (year + 2000, MILLIS_IN_2000_YEARS),
        year => (year, 0),
    };
    let read = Time::from(humantime::parse_rfc3339(&format!("{year}{rest}Z")).ok()?);
    let millis = read.0.cast_signed() - early - minutes_ahead * 60_000;
    Some(Time(millis.max(0).cast_unsigned().min(LAST)))
}

serde_as_text!(Time);

/// A length of time, written like `90s`, `10m` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // A hundred years: longer ones would overflow the clocks they are added to.
        const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);
        let fix = "write a number and a unit, like 90s, 10m, 1h or 7d, up to 100 years";
        humantime::parse_duration(text)
            .ok()
            .filter(|length| *length <= LONGEST)
            .map(Self)
            .ok_or_else(|| Invalid::new(text, "a length of time", fix))
    }
}

serde_as_text!(Span);
