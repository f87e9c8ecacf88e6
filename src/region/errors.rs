//! The code that the API gives to each of the region's own errors.

use super::{authority, store};
use rackd_protocol::api::{Code, Error};

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        use store::Error::*;
        let code = match error {
            DiskFull
            | ServerDiskFull { .. }
            | Unreachable { .. }
            | ConnectionLost { .. }
            | NotOpen(_)
            | TooNew { .. }
            | Yielded
            | UploadIncomplete => Code::Unavailable,
            Damaged(_)
            | WrongColumn(_)
            | Emptied
            | Statement { .. }
            | Internal(_)
            | ChunkMissing(_) => Code::Internal,
            LacksTag(..) => Code::Forbidden,
            FileDamaged(_) | Overtaken(_) => Code::Conflict,
            RegionFull | RackFull(_) => Code::TooLarge,
            NoSuchNode(_) | NoSuchEventKind { .. } | NoSuchAuditKind { .. } => Code::NotFound,
            NotUnicode(_) | BadCursor(_) | BadLimit(_) | EmptyFilter => Code::Invalid,
        };
        Self::new(code, error)
    }
}

impl From<authority::Error> for Error {
    fn from(error: authority::Error) -> Self {
        match error {
            authority::Error::Store(error) => error.into(),
            authority::Error::BadRequest(_) => Self::invalid(error),
            _ => Self::internal(error),
        }
    }
}
