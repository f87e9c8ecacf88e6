//! The one error shape: `{"error": {"code", "message", "problems"}}`.

use axum::{
    Json,
    http::{StatusCode, header::WWW_AUTHENTICATE},
    response::{IntoResponse, Response},
};
use rackd_model::{Problem, word_enum};
use schemars::JsonSchema;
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

/// Why a request was refused, or failed.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    /// For people. Its wording may change.
    pub message: String,
    /// Every mistake in a declaration, where that is what was wrong.
    #[serde(default)]
    pub problems: Vec<Problem>,
}

/// The body of every answer that is not a success.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Failure")]
pub struct Envelope {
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
}

impl Code {
    pub fn status(self) -> StatusCode {
        match self {
            Self::Invalid => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::Conflict => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl From<Error> for Envelope {
    fn from(error: Error) -> Self {
        Self { error }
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
        let challenge = (self.code == Code::Unauthorized).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.code.status(), challenge, Json(Envelope::from(self))).into_response()
    }
}
