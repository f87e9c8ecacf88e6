//! What can go wrong in the store.

use rackd_model::{Digest, Label, Name, limits};
use rackd_protocol::api::BadLimit;
use std::fmt::Display;

/// Causes are kept as text, since one failure to connect answers many callers.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the disk that holds the region's state_dir is full, and nothing was changed; free some space there"
    )]
    DiskFull,
    #[error("the disk of {database} is full; free some space there; {outcome}")]
    ServerDiskFull { database: String, outcome: Outcome },
    #[error(
        "cannot connect to {database} ({cause}), and nothing was changed; \
         check the server, and database in rackd.toml"
    )]
    Unreachable { database: String, cause: String },
    #[error("the connection to {database} broke ({cause}); {outcome}")]
    ConnectionLost {
        database: String,
        cause: String,
        outcome: Outcome,
    },
    /// The database was away at the start, and has not passed the checks since.
    #[error("{0}")]
    NotOpen(String),
    #[error(
        "the region's database has format {format}, and this rackd knows up to {known}, \
         so nothing was changed; run the newer rackd that wrote it"
    )]
    TooNew { format: usize, known: usize },
    #[error("{0} cannot hold all text; create it with ENCODING 'UTF8'")]
    NotUnicode(String),

    #[error("the region's database is damaged ({0}), and nothing was changed; restore a backup")]
    Damaged(String),
    #[error("the region's database holds a damaged record, where {0} should be")]
    WrongColumn(&'static str),
    #[error("the region's database has been emptied")]
    Emptied,
    #[error("{database} failed, and nothing was changed: {cause}")]
    Statement { database: String, cause: String },
    #[error("{0}")]
    Internal(String),

    #[error("the region's database lacks part of the file {0}; add its image again")]
    ChunkMissing(Digest),
    #[error("the region's database has lost part of the upload; send it again")]
    UploadIncomplete,
    #[error(
        "the region's file {0} is missing or damaged; add the image or apply the site file that it came from again"
    )]
    FileDamaged(Digest),

    #[error(
        "the region would hold more than the limit of {} nodes; nothing was changed",
        limits::REGION_NODES
    )]
    RegionFull,
    #[error("rack {} would hold more than the limit of {} nodes; nothing was changed", .0, limits::RACK_NODES)]
    RackFull(String),

    #[error("the change gave way to a more urgent one")]
    Yielded,
    #[error(
        "{0} was aborted or protected after this command was given, so nothing was changed; look again"
    )]
    Overtaken(Label),
    #[error("no node has the name or MAC {0}; see `rackctl node list`")]
    NoSuchNode(String),
    #[error("the token changes only nodes with the tag {1}, and {0} lacks it")]
    LacksTag(Label, String),
    #[error("no event has the kind {kind}; did you mean {meant}?")]
    NoSuchEventKind { kind: Name, meant: String },
    #[error("no entry has the kind {kind}; did you mean {meant}?")]
    NoSuchAuditKind { kind: String, meant: String },
    #[error("the cursor is not {0}'s id")]
    BadCursor(&'static str),
    #[error(transparent)]
    BadLimit(#[from] BadLimit),
    #[error("a filter is empty; leave it out")]
    EmptyFilter,
}

/// What became of a transaction that the server did not confirm.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Outcome {
    #[error("nothing was changed")]
    RolledBack,
    #[error("`rackctl events` shows whether anything was changed")]
    Unknown,
}

impl Error {
    pub fn internal(cause: impl Display) -> Self {
        Self::Internal(format!("{cause:#}"))
    }
}
