//! Telling from a connection's first bytes what protocol it speaks.

use std::io::Cursor;
use std::time::Duration;

use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::Stream;
use crate::origin::MAX_BUFFER_BYTES;
use crate::route::{Link, Routes, Target};

/// The names of HTTP in TLS's protocol negotiation, the preferred one first.
pub(crate) const HTTP_PROTOCOLS: [&[u8]; 3] = [b"h2", b"http/1.1", b"http/1.0"];
const TLS_HANDSHAKE: u8 = 22;
/// A client that is silent for this long may be waiting for the server to speak first, as in SMTP.
const SILENCE: Duration = Duration::from_secs(1);
/// How long a client has for the rest of its opening, once it has begun.
const OPENING_TIME: Duration = Duration::from_secs(10);

pub(crate) enum Opening {
    /// TLS that may carry HTTP, with the name that the client asked for.
    Tls(Option<String>),
    Http,
    /// Anything else, with the link to the server if that spoke first.
    Other(Option<Link>),
    Closed,
}

/// Reads the start of `stream`, and returns a stream that gives those bytes again.
pub(crate) async fn read_opening(mut stream: Stream, routes: &Routes, target: &Target) -> (Opening, Stream) {
    let mut start = Vec::with_capacity(4096);
    let first_read = tokio::select! {
        read = stream.read_buf(&mut start) => read,
        Some(link) = server_that_speaks_first(routes, target) => return (Opening::Other(Some(link)), stream),
    };
    if !matches!(first_read, Ok(1..)) {
        return (Opening::Closed, stream);
    }
    let opening = tokio::time::timeout(OPENING_TIME, recognise(&mut stream, &mut start)).await;
    let (reader, writer) = tokio::io::split(stream);
    let stream = Box::new(tokio::io::join(Cursor::new(start).chain(reader), writer));
    (opening.ok().flatten().unwrap_or(Opening::Other(None)), stream)
}

async fn server_that_speaks_first(routes: &Routes, target: &Target) -> Option<Link> {
    tokio::time::sleep(SILENCE).await;
    let link = routes.connect(target, false).await.ok()?;
    let mut stream = BufReader::new(link.stream);
    let has_spoken = !stream.fill_buf().await.ok()?.is_empty();
    has_spoken.then(|| Link { stream: Box::new(stream), ..link })
}

/// `None` unless it is HTTP/1, or TLS that may carry HTTP.
async fn recognise(stream: &mut Stream, start: &mut Vec<u8>) -> Option<Opening> {
    let (mut hello, mut seen) = (Acceptor::default(), 0);
    loop {
        let mut new = &start[seen..];
        if start[0] == TLS_HANDSHAKE {
            while !new.is_empty() {
                hello.read_tls(&mut new).ok().filter(|read| *read > 0)?;
                if let Some(accepted) = hello.accept().ok()? {
                    let hello = accepted.client_hello();
                    let offers_http = hello.alpn().is_none_or(|mut names| names.any(|it| HTTP_PROTOCOLS.contains(&it)));
                    return offers_http.then(|| Opening::Tls(hello.server_name().map(str::to_owned)));
                }
            }
        } else if let Some(end) = new.iter().position(u8::is_ascii_control) {
            let line = &start[..seen + end];
            return (line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0")).then_some(Opening::Http);
        }
        seen = start.len();
        stream.read_buf(start).await.ok().filter(|read| *read > 0 && seen < MAX_BUFFER_BYTES)?;
    }
}
