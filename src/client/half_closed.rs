//! A stream that goes on reading after its peer has stopped listening.
//!
//! A daemon that refuses an upload answers and closes while the file is still
//! being sent. hyper would report the failed write and drop that answer.

use std::{
    io::{self, ErrorKind},
    pin::Pin,
    task::{Context, Poll},
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub struct HalfClosed<S>(pub S);

/// The peer has closed, so the read side ends soon, and wakes the task.
fn held<T>(written: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
    let closed = [ErrorKind::BrokenPipe, ErrorKind::ConnectionReset];
    match written {
        Poll::Ready(Err(error)) if closed.contains(&error.kind()) => Poll::Pending,
        other => other,
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for HalfClosed<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(task, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for HalfClosed<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        held(Pin::new(&mut self.0).poll_write(task, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        held(Pin::new(&mut self.0).poll_flush(task))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(task)
    }
}
