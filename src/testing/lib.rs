//! What the tests of several crates share.

pub mod postgres;

use proptest::test_runner::{Config, RngSeed};

/// For property tests, which try the same cases in every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
