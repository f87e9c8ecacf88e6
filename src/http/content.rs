//! Answers GET and HEAD with a file or a text: always with a length, never
//! chunked, and by range when asked.

use super::direct::{MAX_PIECE, Outlet};
use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::Response,
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use std::{fs::File, io, iter, ops::Range, os::unix::fs::FileExt, sync::Arc};

/// Small enough that the count of bytes handed over follows the transfer, and
/// that a file read in pieces costs each client little memory.
const PIECE: u64 = 256 << 10;

pub enum Content {
    Bytes(Bytes),
    /// A file that may change under us, so it is read instead of mapped.
    File {
        file: File,
        size: u64,
    },
    /// A file that never changes, with its mapping.
    Mapped {
        bytes: Bytes,
        file: Arc<File>,
    },
}

/// Content, and the way by which it leaves.
pub struct Source(Way);

enum Way {
    Memory(Bytes),
    Joined(Vec<Bytes>),
    Read {
        file: Arc<File>,
        size: u64,
    },
    Direct {
        file: Arc<File>,
        size: u64,
        outlet: Outlet,
        /// While it lives, other transfers share the descriptor.
        _mapping: Option<Bytes>,
    },
}

/// How a response's body ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Sent {
    /// Where in the content it got to.
    pub reached: u64,
    /// Where it should have ended.
    pub end: u64,
    pub size: u64,
}

impl Content {
    /// Lets the kernel send a file on the connection that `outlet` belongs to.
    pub fn through(self, outlet: &Outlet) -> Source {
        let (file, size, _mapping) = match self {
            Self::Bytes(_) => return self.into(),
            Self::File { file, size } => (Arc::new(file), size, None),
            Self::Mapped { bytes, file } => (file, bytes.len() as u64, Some(bytes)),
        };
        Source(Way::Direct {
            file,
            size,
            outlet: outlet.clone(),
            _mapping,
        })
    }
}

impl Source {
    /// These parts, one after the other.
    pub fn joined(parts: Vec<Bytes>) -> Self {
        Self(Way::Joined(parts))
    }
}

impl From<Content> for Source {
    fn from(content: Content) -> Self {
        Self(match content {
            Content::Bytes(bytes) | Content::Mapped { bytes, .. } => Way::Memory(bytes),
            Content::File { file, size } => Way::Read {
                file: Arc::new(file),
                size,
            },
        })
    }
}

impl Way {
    fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Joined(parts) => parts.iter().map(|part| part.len() as u64).sum(),
            Self::Read { size, .. } | Self::Direct { size, .. } => *size,
        }
    }

    fn pieces(self, range: Range<u64>) -> impl Stream<Item = io::Result<Bytes>> {
        let longest = match self {
            Self::Direct { .. } => MAX_PIECE,
            _ => PIECE,
        };
        let (way, end) = (Arc::new(self), range.end);
        stream::iter(split(range, longest)).then(move |piece| way.clone().piece(piece, end))
    }

    async fn piece(self: Arc<Self>, range: Range<u64>, end: u64) -> io::Result<Bytes> {
        match &*self {
            Self::Memory(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Self::Joined(parts) => {
                let (mut piece, mut start) = (Vec::new(), 0);
                for part in parts {
                    let within = |at: u64| (at as usize).saturating_sub(start).min(part.len());
                    piece.extend_from_slice(&part[within(range.start)..within(range.end)]);
                    start += part.len();
                }
                Ok(piece.into())
            }
            Self::Direct { file, outlet, .. } => {
                let ends_body = range.end == end;
                Ok(outlet.queue(file.clone(), range, ends_body))
            }
            Self::Read { file, .. } => {
                let file = file.clone();
                let read = move || {
                    let mut piece = vec![0; (range.end - range.start) as usize];
                    file.read_exact_at(&mut piece, range.start)?;
                    Ok(piece.into())
                };
                tokio::task::spawn_blocking(read).await?
            }
        }
    }
}

/// Pieces are long only far from both ends, where it matters little just how
/// far a broken transfer got.
fn split(range: Range<u64>, longest: u64) -> impl Iterator<Item = Range<u64>> {
    let mut start = range.start;
    iter::from_fn(move || {
        let nearer_end = u64::min(start - range.start, range.end - start);
        let length = (nearer_end / 2 / PIECE * PIECE).clamp(PIECE, longest);
        let piece = start..range.end.min(start + length);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// Calls its function when the body is dropped, however that came about.
struct Watch<F: FnOnce(Sent)>(Sent, Option<F>);

impl<F: FnOnce(Sent)> Drop for Watch<F> {
    fn drop(&mut self) {
        if let Some(done) = self.1.take() {
            done(self.0);
        }
    }
}

/// For HEAD the server drops the body unread, and `done` hears of no progress.
pub fn respond(
    request: &HeaderMap,
    content: impl Into<Source>,
    content_type: &'static str,
    done: impl FnOnce(Sent) + Send + 'static,
) -> Response {
    let Source(content) = content.into();
    let size = content.size();
    // We give out no validators, so no If-Range can match.
    let asked = request
        .get(header::RANGE)
        .filter(|_| !request.contains_key(header::IF_RANGE));
    let (status, range, described) = match asked.and_then(|value| range(value.to_str().ok()?, size))
    {
        None => (StatusCode::OK, 0..size, None),
        Some(range) if range.is_empty() => (
            StatusCode::RANGE_NOT_SATISFIABLE,
            0..0,
            Some(format!("bytes */{size}")),
        ),
        Some(range) => {
            let described = format!("bytes {}-{}/{size}", range.start, range.end - 1);
            (StatusCode::PARTIAL_CONTENT, range, Some(described))
        }
    };
    let length = range.end - range.start;
    let mut watch = Watch(
        Sent {
            reached: range.start,
            end: range.end,
            size,
        },
        Some(done),
    );
    let pieces = content.pieces(range).inspect(move |piece| {
        let watch = &mut watch;
        watch.0.reached += piece.as_ref().map_or(0, |piece| piece.len() as u64);
    });
    let mut response = Response::new(Body::from_stream(pieces));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_LENGTH, length.into());
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    if let Some(value) = described.and_then(|text| text.parse().ok()) {
        headers.insert(header::CONTENT_RANGE, value);
    }
    response
}

/// An empty range lies past the end. `None` means "send it all", which RFC 9110
/// allows for a header that is malformed or lists several ranges.
fn range(header: &str, size: u64) -> Option<Range<u64>> {
    let number = |text: &str| {
        let digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        digits.then(|| text.parse().unwrap_or(u64::MAX))
    };
    match header.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", count) => Some(size.saturating_sub(number(count)?)..size),
        (first, "") => Some(number(first)?..size),
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then(|| first..size.min(last.saturating_add(1)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::range;

    #[test]
    fn ranges_follow_rfc_9110() {
        assert_eq!(range("bytes=2-4", 10), Some(2..5));
        assert_eq!(range("bytes=2-", 10), Some(2..10));
        assert_eq!(range("bytes=-3", 10), Some(7..10));
        assert_eq!(range("bytes=-30", 10), Some(0..10));
        assert_eq!(range("bytes=5-99999999999999999999999", 10), Some(5..10));
        for past_the_end in ["bytes=10-", "bytes=12-20", "bytes=-0"] {
            assert!(
                range(past_the_end, 10).unwrap().is_empty(),
                "{past_the_end}"
            );
        }
        for ignored in [
            "bytes=4-2",
            "bytes=0-1,3-4",
            "lines=1-2",
            "bytes=-",
            "bytes=+1-2",
        ] {
            assert_eq!(range(ignored, 10), None, "{ignored}");
        }
    }
}
