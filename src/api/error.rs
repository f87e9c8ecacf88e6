//! The one error shape: `{"error": {"code", "message", "problems"}}`.

use crate::model::{Problem, word_enum};
use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};

word_enum!(Code, "an error code" {
    Invalid = "invalid",
    Unauthorized = "unauthorized",
    Forbidden = "forbidden",
    NotFound = "not_found",
    MethodNotAllowed = "method_not_allowed",
    Conflict = "conflict",
    TooLarge = "too_large",
    Unavailable = "unavailable",
    Internal = "internal",
});

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// Every mistake in a declaration, where that is what was wrong.
    #[serde(default)]
    pub problems: Vec<Problem>,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    error: Error,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            problems: Vec::new(),
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::Invalid, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(Code::NotFound, message)
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(Code::Conflict, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, message)
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(Code::Internal, format!("{cause:#}"))
    }

    /// Reads the body of an answer that was not a success.
    pub fn from_body(status: StatusCode, body: &[u8]) -> Self {
        serde_json::from_slice::<Envelope>(body).map_or_else(
            |_| {
                Self::internal(format!(
                    "the server answered {status}, and not as rackd does"
                ))
            },
            |envelope| envelope.error,
        )
    }

    fn status(&self) -> StatusCode {
        match self.code {
            Code::Invalid => StatusCode::BAD_REQUEST,
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Code::Conflict => StatusCode::CONFLICT,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl From<Vec<Problem>> for Error {
    fn from(problems: Vec<Problem>) -> Self {
        let message = match problems.as_slice() {
            [only] => format!("{only}; nothing was changed"),
            all => format!("{} mistakes; nothing was changed", all.len()),
        };
        Self {
            problems,
            ..Self::invalid(message)
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        if self.code == Code::Internal {
            tracing::error!("a request failed: {}", self.message);
        }
        (self.status(), Json(Envelope { error: self })).into_response()
    }
}
