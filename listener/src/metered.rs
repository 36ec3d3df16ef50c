//! A TCP stream that reduces its peer's lag for every byte that passes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::Share;

/// A stream that credits its traffic to a [`Share`].
pub struct MeteredStream {
    stream: TcpStream,
    share: Share,
}

impl MeteredStream {
    pub fn new(stream: TcpStream, share: &Share) -> Self {
        Self { stream, share: share.clone() }
    }
}

impl AsyncRead for MeteredStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        Pin::new(&mut self.stream)
            .poll_read(context, buffer)
            .map_ok(|()| self.share.credit(buffer.filled().len() - before))
    }
}

impl AsyncWrite for MeteredStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream)
            .poll_write(context, bytes)
            .map(|written| written.inspect(|count| self.share.credit(*count)))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
