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
