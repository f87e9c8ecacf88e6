//! Whose time a rack gives out, and how wrong it may be.

use std::time::{Duration, Instant, SystemTime};

/// Clients add their own doubt, and refuse a server past 1.5 s or 3 s in all.
const TRUSTED_ERROR: Duration = Duration::from_millis(1200);
/// What NTP assumes that a free clock drifts (RFC 5905, section 7.2).
const DRIFT: f64 = 15e-6;
/// The link carries milliseconds.
const RESOLUTION: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A time daemon on the host keeps the kernel's clock.
    Kernel,
    Region,
    /// Nothing vouches for it. Nodes still agree with each other.
    Local,
}

impl Source {
    /// The stratum and the reference id. The kernel does not know its daemon's
    /// stratum, so that one is lower in rank than most.
    pub fn credentials(self) -> (u8, &'static [u8; 4]) {
        match self {
            Self::Kernel => (5, b"KERN"),
            Self::Region => (10, b"REGN"),
            Self::Local => (12, b"LOCL"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub now: SystemTime,
    /// When the source was last heard.
    pub set: SystemTime,
    pub source: Source,
    /// How far it may be from the source.
    pub error: Duration,
}

/// The kernel's bound on its clock's error, if a daemon keeps it in step.
pub fn kernel_error() -> Option<Duration> {
    // SAFETY: `timex` is plain numbers, and with `modes` at zero the call only fills it in.
    let (state, clock) = unsafe {
        let mut clock: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&raw mut clock), clock)
    };
    let kept = (0..libc::TIME_ERROR).contains(&state) && clock.status & libc::STA_UNSYNC == 0;
    kept.then_some(Duration::from_micros(clock.maxerror.try_into().ok()?))
}

/// The region's time, carried forward on a clock that nobody can set.
#[derive(Clone, Copy, Default)]
pub struct RegionClock(Option<(Instant, SystemTime, Duration)>);

impl RegionClock {
    /// The region said `theirs` in an exchange that has just ended. A slow
    /// exchange replaces a better one only if it shows that one to be wrong.
    pub fn heard(&mut self, theirs: SystemTime, round_trip: Duration, at: Instant) {
        let (now, error) = (theirs + round_trip / 2, round_trip / 2 + RESOLUTION);
        let better_known = self.carried(at).is_some_and(|known| {
            let apart = now
                .duration_since(known.now)
                .unwrap_or_else(|it| it.duration());
            known.error < error && apart <= known.error + error
        });
        if !better_known {
            self.0 = Some((at, now, error));
        }
    }

    fn carried(&self, at: Instant) -> Option<Reading> {
        let (then, set, error) = self.0?;
        let age = at.saturating_duration_since(then);
        let error = error + age.mul_f64(DRIFT);
        Some(Reading {
            now: set + age,
            set,
            source: Source::Region,
            error,
        })
    }

    /// The best time there is. When the region has been away too long to vouch
    /// for, its time runs on as a local one, so that nodes see no jump.
    pub fn read(&self, kernel: Option<Duration>, own: SystemTime, at: Instant) -> Reading {
        let plain = |now, source, error| Reading {
            now,
            set: now,
            source,
            error,
        };
        match (kernel, self.carried(at)) {
            (Some(error), _) if error <= TRUSTED_ERROR => plain(own, Source::Kernel, error),
            (_, Some(region)) if region.error <= TRUSTED_ERROR => region,
            (None, Some(region)) => plain(region.now, Source::Local, Duration::ZERO),
            _ => plain(own, Source::Local, Duration::ZERO),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_source_is_used_and_named() {
        let (start, own) = (Instant::now(), SystemTime::now());
        let (ms, day) = (Duration::from_millis, Duration::from_secs(86_400));
        let told = |reading: Reading| (reading.source, reading.now);
        let mut clock = RegionClock::default();
        assert_eq!(told(clock.read(None, own, start)), (Source::Local, own));
        clock.heard(own + day, ms(0), start);
        assert_eq!(
            told(clock.read(None, own, start)),
            (Source::Region, own + day)
        );
        assert_eq!(
            told(clock.read(Some(ms(5)), own, start)),
            (Source::Kernel, own)
        );
        assert_eq!(
            clock.read(Some(ms(9000)), own, start).source,
            Source::Region
        );

        // A slow exchange changes nothing, unless the region's clock was set.
        clock.heard(own + day, ms(400), start);
        assert_eq!(clock.read(None, own, start).now, own + day);
        clock.heard(own - day, ms(400), start);
        assert_eq!(clock.read(None, own, start).error, ms(201));
        let later = clock.read(None, own + day * 2, start + day * 2);
        assert_eq!(told(later), (Source::Local, own + day + ms(200)));
    }
}
