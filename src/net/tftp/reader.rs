//! One transfer, as async-tftp sees it: something to read blocks from.
//!
//! The crate reads the first block before it sends anything, and each further
//! one as the window opens. It drops the reader when the transfer is over.

use super::{
    Body, Ending, Opened, Ready, Transfer,
    handler::Listener,
    limits::Permit,
    server::{RESENDS, TIMEOUT},
};
use async_io::Timer;
use futures_lite::{AsyncRead, FutureExt};
use rackd_model::Time;
use std::{
    io,
    net::SocketAddrV4,
    os::unix::fs::FileExt,
    pin::Pin,
    sync::{Arc, atomic::Ordering},
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

/// Firmware gives up on a request well before this.
const READY_WITHIN: Duration = Duration::from_secs(20);
/// About eleven blocks for each system call, and 32 MiB with every transfer open.
const READ_AHEAD: u64 = 16 << 10;

pub(super) struct Reader {
    listener: Arc<Listener>,
    client: SocketAddrV4,
    body: Body,
    ready: Option<Ready>,
    done: Option<Box<dyn FnOnce(Transfer) + Send>>,
    started: Time,
    position: u64,
    /// Bytes of a file that are read and not yet sent, from `ahead_start` on.
    ahead: Vec<u8>,
    ahead_start: usize,
    block_size: Option<u16>,
    last_read: Instant,
    at_end: bool,
    failure: Option<String>,
    _permit: Permit,
}

impl Reader {
    pub(super) fn new(
        listener: Arc<Listener>,
        client: SocketAddrV4,
        opened: Opened,
        permit: Permit,
    ) -> Self {
        let too_late = async {
            Timer::after(READY_WITHIN).await;
            false
        };
        listener.tap.begin(client);
        Self {
            listener,
            client,
            body: opened.body,
            ready: opened.ready.map(|ready| ready.or(too_late).boxed()),
            done: Some(opened.done),
            started: Time::now(),
            position: 0,
            ahead: Vec::new(),
            ahead_start: 0,
            block_size: None,
            last_read: Instant::now(),
            at_end: false,
            failure: None,
            _permit: permit,
        }
    }

    /// Fills `block`, unless the body ends first.
    fn fill(&mut self, block: &mut [u8]) -> io::Result<usize> {
        let block_size = *self.block_size.get_or_insert(block.len() as u16);
        let left = self.body.length() - self.position;
        let count = left.min(block.len() as u64) as usize;
        let source = match &self.body {
            Body::Bytes(bytes) => &bytes[self.position as usize..],
            Body::File { file, .. } => {
                if self.ahead.len() - self.ahead_start < count {
                    self.ahead.resize(left.min(READ_AHEAD) as usize, 0);
                    self.ahead_start = 0;
                    // A file that shrank must fail, not look whole.
                    file.read_exact_at(&mut self.ahead, self.position)?;
                }
                self.ahead_start += count;
                &self.ahead[self.ahead_start - count..]
            }
        };
        block[..count].copy_from_slice(&source[..count]);
        self.position += count as u64;
        self.last_read = Instant::now();
        if count < block.len() && !self.at_end {
            self.at_end = true;
            // Block numbers start at 1, and wrap to 0.
            let last = (self.position / u64::from(block_size) + 1) as u16;
            self.listener.tap.expect_last(self.client, last)?;
        }
        Ok(count)
    }

    fn ending(&mut self) -> Ending {
        let (progress, overrun) = self.listener.tap.end(self.client);
        let ending = progress.ending(self.last_read);
        // If the last ACK may have been missed, ending before the resends ran
        // out shows that it came.
        let missed = overrun.is_some_and(|when| when >= self.last_read);
        let in_time = self.last_read.elapsed() < TIMEOUT * (RESENDS + 1);
        if let Some(why) = self.failure.take() {
            Ending::Failed(why)
        } else if ending != Ending::Complete && self.listener.stopping.load(Ordering::Acquire) {
            Ending::Failed("the rack stopped serving on that address".into())
        } else if self.block_size.is_none() {
            Ending::Failed("no socket could be opened for it".into())
        } else if self.at_end && missed && in_time && !progress.dismissed {
            Ending::Complete
        } else {
            ending
        }
    }
}

impl AsyncRead for Reader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        block: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if let Some(ready) = &mut self.ready {
            let is_ready = ready!(ready.poll(context));
            self.ready = None;
            if !is_ready {
                self.failure = Some("the rack could not release the file".into());
                return Poll::Ready(Err(io::ErrorKind::PermissionDenied.into()));
            }
        }
        if self.position == block.len() as u64 && self.listener.tap.is_dismissed(self.client) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        let result = self.fill(block);
        if let Err(error) = &result {
            self.failure = Some(format!("the file could not be read: {error}"));
        }
        Poll::Ready(result)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let ending = self.ending();
        let transfer = Transfer {
            started: self.started,
            length: self.body.length(),
            // A probe's first block is read, and never sent.
            sent: match ending {
                Ending::SizeProbe => 0,
                _ => self.position,
            },
            block_size: self.block_size,
            ending,
        };
        if let Some(done) = self.done.take() {
            done(transfer);
        }
    }
}
