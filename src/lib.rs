//! rackd takes blank machines to a configured operating system.
//!
//! This library is internal to the three binaries and promises no stable
//! interface. `docs/architecture.md` maps its modules and what may import what.

pub mod agent;
pub mod api;
pub mod boot;
pub mod cli;
pub mod client;
pub mod command;
pub mod daemon;
pub mod dhcp;
pub mod disk;
pub mod dns;
pub mod http;
pub mod interfaces;
pub mod lab;
pub mod link;
pub mod metrics;
pub mod model;
pub mod ntp;
pub mod power;
pub mod race;
pub mod rack;
pub mod recipes;
pub mod region;
#[cfg(test)]
mod simulation;
pub mod sitefile;
pub mod storage;
pub mod sync;
pub mod table;
pub mod tftp;

/// For property tests, which try the same cases in every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
