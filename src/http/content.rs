//! Answers GET and HEAD with a file or a text: always with a length, never
//! chunked, and by range when asked.

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::Response,
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use std::{fs::File, io, ops::Range, os::unix::fs::FileExt, sync::Arc};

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
}

/// How a response's body ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent {
    /// Where in the content it got to.
    pub reached: u64,
    /// Where it should have ended.
    pub end: u64,
    pub size: u64,
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File { size, .. } => *size,
        }
    }

    fn pieces(self, range: Range<u64>) -> impl Stream<Item = io::Result<Bytes>> {
        let content = Arc::new(self);
        let starts = range.clone().step_by(PIECE as usize);
        stream::iter(starts)
            .then(move |start| content.clone().piece(start..range.end.min(start + PIECE)))
    }

    async fn piece(self: Arc<Self>, range: Range<u64>) -> io::Result<Bytes> {
        if let Self::Bytes(bytes) = &*self {
            return Ok(bytes.slice(range.start as usize..range.end as usize));
        }
        let read = move || {
            let mut piece = vec![0; (range.end - range.start) as usize];
            if let Self::File { file, .. } = &*self {
                file.read_exact_at(&mut piece, range.start)?;
            }
            Ok(piece.into())
        };
        tokio::task::spawn_blocking(read).await?
    }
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
    content: Content,
    content_type: &'static str,
    done: impl FnOnce(Sent) + Send + 'static,
) -> Response {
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
