//! Counts and lengths of time, kept in atomics.

use std::{
    marker::PhantomData,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

/// In seconds: from a flush to a fast disk, to one that clients give up on.
const BOUNDS: [f64; 11] = [
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.1,
    0.25,
    1.0,
    5.0,
    f64::INFINITY,
];

/// An outcome with one of a fixed list of words, so no outsider can add a label.
pub trait Labelled {
    const LABELS: &'static [&'static str];

    /// The place of its word in [`Self::LABELS`].
    fn index(&self) -> usize;
}

/// Implements [`Labelled`] from the arms of a `match`, each with a word of its own.
#[macro_export]
macro_rules! labelled {
    ($type:ty { $($pattern:pat => $word:literal,)+ }) => {
        impl $crate::Labelled for $type {
            const LABELS: &'static [&'static str] = &[$($word),+];

            fn index(&self) -> usize {
                match self {
                    $($pattern => const { $crate::position(Self::LABELS, $word) },)+
                }
            }
        }
    };
}

/// For `labelled!`, which runs it in the compiler.
pub const fn position(words: &[&str], word: &str) -> usize {
    let mut index = 0;
    while !words[index]
        .as_bytes()
        .eq_ignore_ascii_case(word.as_bytes())
    {
        index += 1;
    }
    index
}

/// How often each outcome has come about.
pub struct CounterVec<K>(Box<[AtomicU64]>, PhantomData<fn(&K)>);

impl<K: Labelled> Default for CounterVec<K> {
    fn default() -> Self {
        let counts = K::LABELS.iter().map(|_| AtomicU64::new(0));
        Self(counts.collect(), PhantomData)
    }
}

impl<K: Labelled> CounterVec<K> {
    pub fn count(&self, outcome: &K) {
        self.0[outcome.index()].fetch_add(1, Relaxed);
    }

    /// With those that are 0, since Prometheus sees no rise in a series that is new.
    pub fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let counts = self.0.iter().map(|count| count.load(Relaxed));
        K::LABELS.iter().copied().zip(counts)
    }
}

/// A histogram. That of prometheus-client takes a lock.
#[derive(Default)]
pub struct Timings {
    buckets: [AtomicU64; BOUNDS.len()],
    micros: AtomicU64,
}

impl Timings {
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        let taken = started.elapsed();
        let bucket = BOUNDS.partition_point(|bound| *bound < taken.as_secs_f64());
        self.buckets[bucket].fetch_add(1, Relaxed);
        self.micros.fetch_add(taken.as_micros() as u64, Relaxed);
        result
    }

    /// The seconds in all, and each bucket's bound with its own count.
    pub(super) fn read(&self) -> (f64, Vec<(f64, u64)>) {
        let counts = self.buckets.iter().map(|count| count.load(Relaxed));
        let seconds = self.micros.load(Relaxed) as f64 / 1e6;
        (seconds, BOUNDS.into_iter().zip(counts).collect())
    }
}
