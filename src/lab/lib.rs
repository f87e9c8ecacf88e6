//! Whole sites on one machine: network namespaces, daemons and QEMU nodes.
//!
//! `rackctl lab` and the integration tests are both built from these blocks.
//! They are synchronous and need root. Every link and every process lives in a
//! namespace of one [`Sandbox`], so the host's own network is never touched.

pub mod demo;

mod ctl;
mod daemon;
mod estate;
mod file;
mod firmware;
mod host;
mod lacking;
mod layout;
mod port_forward;
mod process;
mod record;
mod sandbox;
mod switch;
mod tools;
mod tpm;
mod vm;
mod wait;
mod wire;

pub use ctl::{Ctl, Programs};
pub use daemon::{Daemon, RackRole, RegionRole, Roles};
pub use estate::{Estate, LaidLink, RackPlace, Wiring};
pub use file::LabFile;
pub use firmware::{Firmware, has_kvm};
pub use host::Host;
pub use lacking::Lacking;
pub use layout::{ADMIN_IP, Layout, RACK, REGION_IP, REGION_PORT};
pub use nix::sys::signal::Signal;
pub use port_forward::forward;
pub use process::{Process, tail};
pub use sandbox::Sandbox;
pub use switch::{Cable, Switch};
pub use tools::{output, tool};
pub use tpm::Tpm;
pub use vm::{Disk, Machine, Nic, Vm};
pub use wait::wait_for;
pub(crate) use wire::Wire;
pub use wire::{Loss, Quality, relay};
