//! The connections to one target that serve one connection of a client. They are never shared, and end with it.

use std::sync::Arc;

use anyhow::Context;
use hyper::body::{Body, Incoming};
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::header::{COOKIE, HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::Mutex;

use crate::route::{Hop, Link, Routes, Target, Unreached};

/// The most that HTTP/1 buffers in each direction, and so the largest head.
pub(crate) const MAX_BUFFER_BYTES: usize = 128 << 10;
pub(crate) const MAX_HEADERS: usize = 256;
pub(crate) const MAX_HTTP2_HEAD_BYTES: u32 = 64 << 10;
/// How much a server may send over HTTP/2 ahead of a slow client. The connection's window is twice this.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
const MAX_IDLE_CONNECTIONS: usize = 8;

pub(crate) struct Origin<B> {
    pub target: Target,
    routes: Arc<Routes>,
    senders: Mutex<Senders<B>>,
}

struct Senders<B> {
    http1: Vec<(http1::SendRequest<B>, Hop)>,
    http2: Option<(http2::SendRequest<B>, Hop)>,
}

/// A connection that is ready for a request.
pub(crate) struct Sender<B> {
    protocol: Protocol<B>,
    pub hop: Hop,
    pub is_reused: bool,
}

enum Protocol<B> {
    Http1(http1::SendRequest<B>),
    Http2(http2::SendRequest<B>),
}

impl<B: Body<Data = bytes::Bytes, Error = hyper::Error> + Send + Unpin + 'static> Origin<B> {
    pub(crate) fn new(target: Target, routes: Arc<Routes>) -> Self {
        Self { target, routes, senders: Senders { http1: Vec::new(), http2: None }.into() }
    }

    /// A connection for a request of this version. Only HTTP/2 is sent as HTTP/2, and only if the server has it.
    pub(crate) async fn sender(&self, version: Version) -> Result<Sender<B>, Unreached> {
        let mut senders = self.senders.lock().await;
        if let Some((sender, hop)) =
            senders.http2.clone().filter(|(sender, _)| version == Version::HTTP_2 && !sender.is_closed())
        {
            return Ok(Sender { protocol: Protocol::Http2(sender), hop, is_reused: true });
        }
        let mut idle = 0;
        senders.http1.retain(|(sender, _)| {
            idle += usize::from(sender.is_ready());
            !sender.is_closed() && (idle <= MAX_IDLE_CONNECTIONS || !sender.is_ready())
        });
        if let Some(at) = senders.http1.iter().position(|(sender, _)| sender.is_ready()) {
            let (sender, hop) = senders.http1.swap_remove(at);
            return Ok(Sender { protocol: Protocol::Http1(sender), hop, is_reused: true });
        }
        // Until the server is known to lack HTTP/2, other requests wait, since they may share this connection.
        let mut senders = Some(senders).filter(|senders| senders.http1.is_empty());
        let offers_http2 = version == Version::HTTP_2 && senders.is_some();
        let Link { stream, hop, is_http2, share } = self.routes.connect(&self.target, offers_http2).await?;
        let stream = TokioIo::new(stream);
        let protocol = if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(2 * STREAM_WINDOW_BYTES);
            builder.max_header_list_size(MAX_HTTP2_HEAD_BYTES).max_send_buf_size(MAX_BUFFER_BYTES);
            let (sender, connection) = builder.handshake(stream).await.context("HTTP/2 with the server failed")?;
            tokio::spawn(async move { drop(share.unless_evicted(connection).await) });
            senders.iter_mut().for_each(|senders| senders.http2 = Some((sender.clone(), hop.clone())));
            Protocol::Http2(sender)
        } else {
            let mut builder = http1::Builder::new();
            builder.preserve_header_case(true).max_buf_size(MAX_BUFFER_BYTES).max_headers(MAX_HEADERS);
            let (sender, connection) = builder.handshake(stream).await.context("HTTP with the server failed")?;
            tokio::spawn(async move { drop(share.unless_evicted(connection.with_upgrades()).await) });
            Protocol::Http1(sender)
        };
        Ok(Sender { protocol, hop, is_reused: false })
    }

    pub(crate) async fn send(
        &self,
        sender: Sender<B>,
        mut request: Request<B>,
    ) -> Result<Response<Incoming>, TrySendError<Request<B>>> {
        let mut http1 = match sender.protocol {
            Protocol::Http2(mut http2) => return http2.try_send_request(request).await,
            Protocol::Http1(http1) => http1,
        };
        self.write_as_http1(&mut request, &sender.hop);
        let response = http1.try_send_request(request);
        // It is ready again once the reply has been read.
        self.senders.lock().await.http1.push((http1, sender.hop));
        response.await
    }

    fn write_as_http1(&self, request: &mut Request<B>, hop: &Hop) {
        let authority = request.uri().authority().and_then(|authority| authority.as_str().rsplit('@').next());
        if let Some(host) = authority.and_then(|authority| HeaderValue::from_str(authority).ok()) {
            request.headers_mut().entry(HOST).or_insert(host);
        }
        if request.version() == Version::HTTP_2 {
            *request.version_mut() = Version::HTTP_11;
            let cookies: Vec<&[u8]> = request.headers().get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
            if let (2.., Ok(joined)) = (cookies.len(), HeaderValue::from_bytes(&cookies.join(&b"; "[..]))) {
                request.headers_mut().insert(COOKIE, joined);
            }
        }
        if let Hop::Proxy(credentials) = hop {
            request.headers_mut().extend(credentials.clone().map(|credentials| (PROXY_AUTHORIZATION, credentials)));
        } else if let Some(path) = request.uri().path_and_query().filter(|_| request.uri().scheme().is_some()) {
            *request.uri_mut() = path.to_string().parse().unwrap_or_default();
        }
    }
}
