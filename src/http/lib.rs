//! The HTTP plumbing that every listener shares.

mod answered;
mod body;
mod connection_limit;
mod content;
mod direct;
mod extract;
mod race;
mod serve;
mod strict;

pub mod openapi;

pub use answered::Answered;
pub use connection_limit::{ConnectionLimit, Permit};
pub use content::{Content, Sent, Source, respond};
pub use direct::{Direct, Outlet};
pub use extract::{
    Input, Listing, Nothing, Optional, Params, Segment, read_body, with_error_shape,
};
pub use openapi::Download;
pub use race::first_success;
pub use serve::{accept, serve_api};
