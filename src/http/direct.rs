//! Sends files with `sendfile`, under a server that knows only bodies of bytes.
//!
//! `benches/run http` needs it. Writing from a mapping, all that hyper can do, took
//! three times nginx's processor time for each byte. With this the two are level.
//!
//! For each piece of a file, the body gives hyper as many bytes of a stand-in,
//! and queues the piece in the connection's [`Outlet`]. hyper passes those bytes
//! on unread. [`Direct`] knows them by their address, and sends the piece instead.

use bytes::Bytes;
use parking_lot::Mutex;
use socket2::SockRef;
use std::{
    cell::Cell,
    collections::VecDeque,
    fs::File,
    io::{self, IoSlice},
    num::NonZeroUsize,
    ops::Range,
    os::unix::fs::FileExt,
    pin::Pin,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, ready},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};

/// Enough that the cost of a call is lost beside that of its bytes.
pub(super) const MAX_PIECE: u64 = 2 << 20;
/// What is read at a time from a file system that cannot `sendfile`.
const COPY_BYTES: usize = 64 << 10;

/// Its pages are never touched, so they take no memory.
static STAND_IN: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; MAX_PIECE as usize]);

/// By all connections, heads included.
static BYTES_SENT: AtomicU64 = AtomicU64::new(0);

/// The pieces that one connection has yet to send, in order.
#[derive(Clone, Default)]
pub struct Outlet(Arc<Mutex<VecDeque<Piece>>>);

struct Piece {
    file: Arc<File>,
    range: Range<u64>,
    ends_body: bool,
}

/// A connection whose server must not copy what it writes: set `writev(true)`.
pub struct Direct {
    stream: TcpStream,
    outlet: Outlet,
    /// Set within a body, so that no piece ends in a short segment.
    corked: bool,
    /// Bytes of files sent since other tasks last had a turn.
    turn: u64,
}

impl Outlet {
    /// Queues a piece, and returns the bytes that stand for it.
    pub(super) fn queue(&self, file: Arc<File>, range: Range<u64>, ends_body: bool) -> Bytes {
        let length = (range.end - range.start) as usize;
        self.0.lock().push_back(Piece {
            file,
            range,
            ends_body,
        });
        Bytes::from_static(&STAND_IN[..length])
    }
}

fn stands_in(bytes: &[u8]) -> bool {
    STAND_IN.as_ptr_range().contains(&bytes.as_ptr())
}

/// Offers the processor to other threads after each [`MAX_PIECE`] that this one
/// sends. A lease's flush passes through several, the kernel's among them, and
/// each could otherwise wait for a tick of the scheduler.
fn give_way(sent: usize) {
    thread_local!(static SENT: Cell<u64> = const { Cell::new(0) });
    SENT.set(SENT.get() + sent as u64);
    if SENT.get() >= MAX_PIECE {
        SENT.set(0);
        std::thread::yield_now();
    }
}

impl Piece {
    fn send(&self, stream: &TcpStream) -> io::Result<usize> {
        let (socket, start) = (SockRef::from(stream), self.range.start);
        let length = (self.range.end - start) as usize;
        let offset = start.try_into().map_err(io::Error::other)?;
        match socket.sendfile(&*self.file, offset, NonZeroUsize::new(length)) {
            Ok(0) => Err(io::Error::other("the file shrank while it was sent")),
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                let mut copy = vec![0; length.min(COPY_BYTES)];
                self.file.read_exact_at(&mut copy, start)?;
                socket.send(&copy)
            }
            result => result,
        }
    }
}

impl Direct {
    pub fn new(stream: TcpStream, outlet: Outlet) -> Self {
        Self {
            stream,
            outlet,
            corked: false,
            turn: 0,
        }
    }

    pub fn into_stream(self) -> TcpStream {
        self.stream
    }

    fn cork(&mut self, corked: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.corked, corked) == corked {
            return Ok(());
        }
        SockRef::from(&self.stream).set_tcp_cork(corked)
    }

    pub fn bytes_sent() -> u64 {
        BYTES_SENT.load(Ordering::Relaxed)
    }

    /// Sends as much of the first piece as the socket takes.
    fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        // A client that keeps up would otherwise keep the thread for its whole file.
        if self.turn >= MAX_PIECE {
            self.turn = 0;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut pieces = self.outlet.0.lock();
        let piece = pieces.front_mut().ok_or(io::ErrorKind::InvalidInput)?;
        let stream = &self.stream;
        let sent = loop {
            ready!(stream.poll_write_ready(context))?;
            match stream.try_io(Interest::WRITABLE, || piece.send(stream)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => break result?,
            }
        };
        piece.range.start += sent as u64;
        let done = pieces.pop_front_if(|piece| piece.range.is_empty());
        drop(pieces);
        // The socket took only a part, so it is full, and the turn is over too.
        self.turn += if done.is_some() {
            sent as u64
        } else {
            MAX_PIECE
        };
        if done.is_some_and(|piece| piece.ends_body) {
            self.cork(false)?;
        }
        give_way(sent);
        Poll::Ready(Ok(sent))
    }
}

impl AsyncWrite for Direct {
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let count = |sent: usize| {
            BYTES_SENT.fetch_add(sent as u64, Ordering::Relaxed);
            sent
        };
        let Some(first) = slices.iter().position(|slice| stands_in(slice)) else {
            let sent = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
            return sent.map_ok(count);
        };
        self.cork(true)?;
        let sent = match &slices[..first] {
            before if before.iter().all(|slice| slice.is_empty()) => self.poll_piece(context),
            before => Pin::new(&mut self.stream).poll_write_vectored(context, before),
        };
        sent.map_ok(count)
    }

    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // A server writes so only after copying, which would send the stand-in itself.
        if !stands_in(bytes) && !self.outlet.0.lock().is_empty() {
            return Poll::Ready(Err(io::Error::other("a file's stand-in was copied")));
        }
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl AsyncRead for Direct {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Content, Sent, respond};
    use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
    use hyper_util::rt::TokioIo;
    use rand::{Rng, SeedableRng, rngs::StdRng};
    use std::io::Write;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    /// The bodies that come back for `requests`, all sent at once, and what the
    /// server says that it sent. The file is said to have `size` bytes.
    async fn exchange(content: &[u8], size: usize, requests: &[&str]) -> (Vec<u8>, Vec<Sent>) {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(content).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap());
        let mut client = client.await.unwrap();
        let (outlet, told) = (Outlet::default(), Arc::new(Mutex::new(Vec::new())));
        let stream = Direct::new(listener.accept().await.unwrap().0, outlet.clone());
        let theirs = told.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let (file, size, told) = (file.try_clone().unwrap(), size as u64, theirs.clone());
            let content = Content::File { file, size }.through(&outlet);
            let done = move |sent| told.lock().push(sent);
            std::future::ready(io::Result::Ok(respond(
                request.headers(),
                content,
                "text/plain",
                done,
            )))
        });
        let mut server = http1::Builder::new();
        server.writev(true).half_close(true).max_buf_size(64 << 10);
        let server = tokio::spawn(server.serve_connection(TokioIo::new(stream), service));

        let requests: String = requests.iter().flat_map(|it| [*it, "\r\n\r\n"]).collect();
        client.write_all(requests.as_bytes()).await.unwrap();
        client.shutdown().await.unwrap();
        let mut answers = Vec::new();
        client.read_to_end(&mut answers).await.unwrap();
        assert_eq!(server.await.unwrap().is_ok(), size == content.len());
        // Heads are ASCII, and no byte of the content is.
        answers.retain(|byte| !byte.is_ascii());
        (answers, told.lock().clone())
    }

    fn noise(length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        StdRng::seed_from_u64(9110).fill_bytes(&mut bytes);
        bytes.iter().map(|byte| byte | 0x80).collect()
    }

    #[tokio::test]
    async fn pipelined_answers_each_carry_their_own_bytes() {
        let content = noise((6 << 20) + 7);
        let requests = [
            "GET / HTTP/1.1\r\nRange: bytes=5-9",
            "HEAD / HTTP/1.1",
            "GET / HTTP/1.1",
            "GET / HTTP/1.1\r\nRange: bytes=99999999-",
            "GET / HTTP/1.1\r\nRange: bytes=-300000",
        ];
        let (bodies, told) = exchange(&content, content.len(), &requests).await;
        let tail = &content[content.len() - 300_000..];
        assert!(bodies == [&content[5..10], &content, tail].concat());
        let size = content.len() as u64;
        let reached: Vec<u64> = told.iter().map(|sent| sent.reached).collect();
        assert_eq!(reached, [10, 0, size, 0, size]);
    }

    #[tokio::test]
    async fn a_file_that_shrank_breaks_the_connection() {
        let content = noise(300_000);
        let (bodies, told) = exchange(&content, 4 << 20, &["GET / HTTP/1.1"]).await;
        assert!(bodies == content);
        assert!(told[0].reached < told[0].end);
    }
}
