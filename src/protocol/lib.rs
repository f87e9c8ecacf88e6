//! What the roles say to each other, to operators and to machines' clocks.

pub mod api;
pub mod link;
pub mod ntp;
