//! What a node boots next, and the text that makes it do so. No I/O.
//!
//! The files read like a boot: `next` decides, `script` tells the loader,
//! `cmdline` tells the kernel, and `cloud_init` or `ignition` tells the OS.

pub mod cloud_init;
pub mod cmdline;
pub mod host_keys;
pub mod ignition;
pub mod medium;
pub mod network;
pub mod next;
pub mod os_log;
pub mod script;
pub mod template;

mod services;
mod session;

pub use session::{Part, Session};

#[cfg(test)]
mod tests;
