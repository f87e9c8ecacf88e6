//! What a request came to, as far as its status tells.

use axum::http::StatusCode;
use rackd_metrics::labelled;

pub struct Answered(u16);

impl From<StatusCode> for Answered {
    fn from(status: StatusCode) -> Self {
        Self(status.as_u16())
    }
}

labelled!(Answered {
    Self(..400) => "ok",
    Self(401) => "unauthorized",
    Self(403) => "forbidden",
    Self(404) => "not_found",
    Self(409) => "conflict",
    Self(400..500) => "invalid",
    Self(503) => "unavailable",
    Self(500..) => "internal",
});
