//! Downloads from the rack. One that breaks goes on from where it was, for as
//! long as the job stands.

use anyhow::{Context, Result, bail, ensure};
use rackd_disk::Meter;
use rackd_model::{Blob, printable};
use reqwest::{
    StatusCode,
    blocking::{ClientBuilder, Response},
    header::RANGE,
};
use std::{
    io::{self, Read, Seek, SeekFrom},
    time::Duration,
};

/// A connection that is silent for this long is given up for a new one.
const SILENCE: Duration = Duration::from_secs(30);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// A refusal is one sentence.
const REASON_CHARS: usize = 300;

/// A file that takes ranges.
pub struct Download<'a> {
    url: &'a str,
    meter: &'a Meter,
    position: u64,
    size_bytes: u64,
    piecemeal: bool,
    body: Option<Response>,
}

impl<'a> Download<'a> {
    pub fn new(url: &'a str, size_bytes: u64, meter: &'a Meter) -> Self {
        Self {
            url,
            meter,
            position: 0,
            size_bytes,
            piecemeal: false,
            body: None,
        }
    }

    /// Asks only for the bytes of each read, for a reader that seeks before each.
    pub fn piecemeal(mut self) -> Self {
        self.piecemeal = true;
        self
    }

    fn next(&mut self, buffer: &mut [u8]) -> Result<usize> {
        while self.position < self.size_bytes && !buffer.is_empty() {
            let mut body = match self.body.take() {
                Some(body) => body,
                None => {
                    let length = self.piecemeal.then_some(buffer.len() as u64);
                    get(self.url, self.position, length, self.meter)?
                }
            };
            if let Ok(length @ 1..) = body.read(buffer) {
                self.position += length as u64;
                self.body = Some(body);
                return Ok(length);
            }
            std::thread::sleep(RETRY_EVERY);
        }
        Ok(0)
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.next(buffer).map_err(io::Error::other)
    }
}

impl Seek for Download<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(position) = to else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        (self.position, self.body) = (position, None);
        Ok(position)
    }
}

/// A file that is small enough to start again.
pub(super) fn whole(url: &str, what: &str, limit: u64, meter: &Meter) -> Result<Vec<u8>> {
    loop {
        let body = get(url, 0, None, meter).with_context(|| format!("cannot fetch {what}"))?;
        let mut bytes = Vec::new();
        if body.take(limit + 1).read_to_end(&mut bytes).is_ok() {
            ensure!(bytes.len() as u64 <= limit, "{what} is over {limit} bytes");
            return Ok(bytes);
        }
        std::thread::sleep(RETRY_EVERY);
    }
}

/// The same for one whose digest is known.
pub(super) fn checked(url: &str, what: &str, blob: Blob, meter: &Meter) -> Result<Vec<u8>> {
    let bytes = whole(url, what, blob.size, meter)?;
    ensure!(Blob::of(&bytes) == blob, "the SHA-256 of {what} is wrong");
    Ok(bytes)
}

/// The body from `offset` on. Errors leave out the URL, which is a secret.
fn get(url: &str, offset: u64, length: Option<u64>, meter: &Meter) -> Result<Response> {
    // A blocking client's timeout is for the answer's head, and then for each read.
    let (client, url) = crate::identity::client_for(url);
    let (client, url) = (ClientBuilder::from(client).timeout(SILENCE).build()?, &url);
    let last = length.map_or(String::new(), |it| (offset + it - 1).to_string());
    loop {
        meter.check()?;
        let (request, expected) = match (offset, length) {
            (0, None) => (client.get(url), StatusCode::OK),
            _ => (
                client
                    .get(url)
                    .header(RANGE, format!("bytes={offset}-{last}")),
                StatusCode::PARTIAL_CONTENT,
            ),
        };
        if let Ok(response) = request.send() {
            let status = response.status();
            if status == expected {
                return Ok(response);
            }
            if !status.is_server_error() {
                let reason = io::read_to_string(response.take(REASON_CHARS as u64));
                let reason = printable(reason.unwrap_or_default().trim(), REASON_CHARS);
                bail!("the rack answers {status}: {reason}");
            }
        }
        std::thread::sleep(RETRY_EVERY);
    }
}
