//! The HTTP plumbing that every listener shares.

mod answered;
mod client;
mod content;
mod direct;
mod extract;
mod gate;
mod race;
mod serve;
mod strict;
mod turns;

pub mod openapi;

pub use answered::Answered;
pub use client::{web_client, web_client_trusting};
pub use content::{Content, Sent, respond};
pub use direct::{Direct, Outlet};
pub use extract::{
    Input, Listing, Nothing, Optional, Params, Segment, read_body, with_error_shape,
};
pub use gate::{Gate, Pass};
pub use openapi::Download;
pub use race::first_success;
pub use serve::{accept, serve_api};
pub use turns::Turns;
