//! Messages on a connection.
//!
//! pgwire writes them. They are read here, since pgwire's reader accepts a gibibyte from anyone and panics on a short message.

use std::time::Duration;

use bytes::BytesMut;
use pgwire::messages::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tollbook_listener::{Evicted, Share};

use crate::failure::{Failure, OVER_LIMIT, PROTOCOL_VIOLATION, Result};

pub(crate) const MAX_MESSAGE_BYTES: usize = 256 << 10;
const HEAD_BYTES: usize = 5;
const FLUSH_BYTES: usize = 64 << 10;
/// Closing with unread bytes resets the connection, and the client would never see why it was refused.
const LINGERING_TIME: Duration = Duration::from_secs(1);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

pub(crate) struct Wire {
    pub stream: Box<dyn Stream>,
    /// A session's slot, which it can lose while a message is half sent or an answer lies unread.
    pub share: Option<Share>,
    /// How long the other end may be silent, or leave an answer unread.
    idle_limit: Duration,
    input: BytesMut,
    output: BytesMut,
}

/// What is still to be read of a message, or of a value in binary.
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl Wire {
    pub(crate) fn new(stream: impl Stream + 'static, idle_limit: Duration) -> Self {
        Self { stream: Box::new(stream), share: None, idle_limit, input: BytesMut::new(), output: BytesMut::new() }
    }

    /// Reads a startup message, which has no tag. Nothing past it is read, so plain text cannot be injected ahead of TLS.
    pub(crate) async fn receive_untagged(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut body = vec![0; body_length(self.stream.read_u32().await?, limit)?];
        self.stream.read_exact(&mut body).await?;
        Ok(body)
    }

    /// A message's tag and body.
    pub(crate) async fn receive(&mut self, limit: usize) -> Result<(u8, BytesMut)> {
        let (idle_limit, share) = (self.idle_limit, self.share.clone());
        let whole = async {
            // Between messages a session may idle, as connection pools do.
            self.fill(1).await?;
            let rest = async {
                self.fill(HEAD_BYTES).await?;
                let length = body_length(u32::from_be_bytes(Fields(&self.input[1..]).array()?), limit)?;
                self.fill(HEAD_BYTES + length).await?;
                Ok((self.input.split_to(HEAD_BYTES)[0], self.input.split_to(length)))
            };
            wait_for_client(share.as_ref(), rest).await?
        };
        timeout(idle_limit, whole).await.map_err(|_| Failure::fatal("57P05", "the connection was idle for too long"))?
    }

    /// Ends when the client has gone. What it sends meanwhile is kept.
    pub(crate) async fn gone(&mut self) -> Failure {
        match self.fill(MAX_MESSAGE_BYTES).await {
            Ok(()) => std::future::pending().await,
            Err(failure) => failure,
        }
    }

    async fn fill(&mut self, bytes: usize) -> Result<()> {
        while self.input.len() < bytes {
            self.input.reserve(4096);
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(Failure::fatal("08006", "the client closed the connection"));
            }
        }
        Ok(())
    }

    pub(crate) fn put(&mut self, message: impl Message) -> Result<()> {
        message.encode(&mut self.output).map_err(|cause| Failure::fatal(OVER_LIMIT, cause.to_string()))
    }

    pub(crate) async fn flush_if_full(&mut self) -> Result<()> {
        if self.output.len() < FLUSH_BYTES { Ok(()) } else { self.flush().await }
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        let written = async {
            self.stream.write_all_buf(&mut self.output).await?;
            self.stream.flush().await
        };
        let written = wait_for_client(self.share.as_ref(), timeout(self.idle_limit, written)).await?;
        Ok(written.map_err(std::io::Error::from)??)
    }

    /// Sends the failure, if the client is still listening, and closes.
    pub(crate) async fn close(mut self, failure: &Failure) {
        self.share = None;
        let parting = async {
            self.put(failure.response())?;
            self.flush().await?;
            self.stream.shutdown().await?;
            Ok::<_, Failure>(tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await?)
        };
        drop(timeout(LINGERING_TIME, parting).await);
    }
}

async fn wait_for_client<T>(share: Option<&Share>, event: impl Future<Output = T>) -> Result<T> {
    let Some(share) = share else { return Ok(event.await) };
    share.clear_lag();
    let gave_way = |Evicted| Failure::fatal("53300", "too many connections, and this one had stalled");
    share.wait_for_peer(event).await.map_err(gave_way)
}

fn body_length(stated: u32, limit: usize) -> Result<usize> {
    let length = (stated as usize).checked_sub(4).ok_or_else(malformed)?;
    if length > limit {
        return Err(Failure::fatal(OVER_LIMIT, format!("a message of {length} bytes is over the limit of {limit}")));
    }
    Ok(length)
}

fn malformed() -> Failure {
    Failure::new(PROTOCOL_VIOLATION, "a message does not follow PostgreSQL's protocol")
}

impl<'a> Fields<'a> {
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*head)
    }

    pub(crate) fn i16(&mut self) -> Result<i16> {
        self.array().map(i16::from_be_bytes)
    }

    pub(crate) fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub(crate) fn i64(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// Reads text up to the next NUL.
    pub(crate) fn text(&mut self) -> Result<&'a str> {
        let end = memchr::memchr(0, self.0).ok_or_else(malformed)?;
        let text = &self.0[..end];
        self.0 = &self.0[end + 1..];
        utf8(text)
    }

    /// Reads a length and then a value. A length of -1 means NULL.
    pub(crate) fn value(&mut self) -> Result<Option<&'a [u8]>> {
        let Ok(length) = usize::try_from(self.i32()?) else { return Ok(None) };
        self.0.split_off(..length).map(Some).ok_or_else(malformed)
    }

    /// Reads a count and then that many items.
    pub(crate) fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..u16::from_be_bytes(self.array()?)).map(|_| item(self)).collect()
    }
}

pub(crate) fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| Failure::new("22021", "the text is not UTF-8"))
}
