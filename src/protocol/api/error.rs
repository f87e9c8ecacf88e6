//! The one error shape: `{"error": {"code", "message", "problems"}}`.

use rackd_model::{Problem, Refusal, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt::Display;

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
    /// Every mistake in a declaration, or the field of the body that could not be read.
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
    pub fn new(code: Code, message: impl Display) -> Self {
        Self {
            code,
            message: message.to_string(),
            problems: Vec::new(),
        }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(Code::Invalid, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(Code::NotFound, message)
    }

    pub fn conflict(message: impl Display) -> Self {
        Self::new(Code::Conflict, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(Code::Unavailable, message)
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(Code::Internal, format!("{cause:#}"))
    }

    /// Reads the body of an answer that was not a success.
    pub fn from_body(status: impl Display, body: &[u8]) -> Self {
        serde_json::from_slice::<Envelope>(body).map_or_else(
            |_| {
                Self::internal(format!(
                    "the server answered {status}, and the body is not rackd's"
                ))
            },
            |envelope| envelope.error,
        )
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

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::conflict(refusal)
    }
}
