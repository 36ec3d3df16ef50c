//! Serving HTTP on a port: TLS, and limits on connections.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use hyper::Request;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::{MeteredStream, Pool, Share, back_off_after};

const MAX_HEAD_BYTES: usize = 64 << 10;
/// For each connection of HTTP/2: its requests at one time, and the bytes of their bodies that may wait unread.
const MAX_STREAMS: u32 = 16;
const WINDOW_BYTES: u32 = 256 << 10;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// After this a connection is asked to close, and after `CLOSING_TIME` it is cut, or a peer that never reads would stay.
const CONNECTION_TIME: Duration = Duration::from_hours(1);
const CLOSING_TIME: Duration = Duration::from_mins(3);
/// How long to drain input before closing. Unread bytes would reset the connection before the peer saw the response.
const LINGERING_TIME: Duration = Duration::from_secs(1);
/// When no peer can be evicted, this many more connections get a 503. Any more are just closed.
const MAX_REJECTING: usize = 64;
const SERVICE_UNAVAILABLE: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

/// A server's connection limit, its idle timeout, and the signal to stop it.
#[derive(Clone)]
pub struct ConnectionLimits {
    pub max_connections: usize,
    pub idle: Duration,
    pub stopping: watch::Sender<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    Http1,
    Http2,
}

/// Counts a request among its connection's unanswered ones, until it is dropped.
struct InFlight {
    unanswered: watch::Sender<usize>,
    share: Share,
}

/// A request's body. Time that the handler spends waiting for it counts as the peer's lag.
struct RequestBody {
    body: Incoming,
    share: Share,
}

impl ConnectionLimits {
    async fn stopped(&self) {
        drop(self.stopping.subscribe().wait_for(|stopping| *stopping).await);
    }
}

/// Serves until it is told to stop and every request is answered. A request whose sender has gone is dropped.
pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router, limits: ConnectionLimits) {
    accept(Version::Http1, listener, tls, router, limits).await;
}

/// As [`serve`], for clients that speak only HTTP/2, as gRPC's do.
pub async fn serve_http2(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router, limits: ConnectionLimits) {
    let tls = tls.map(|tls| {
        let mut config = rustls::ServerConfig::clone(tls.config());
        config.alpn_protocols = vec![b"h2".to_vec()];
        Arc::new(config).into()
    });
    accept(Version::Http2, listener, tls, router, limits).await;
}

async fn accept(
    version: Version,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    limits: ConnectionLimits,
) {
    let (mut served, mut rejecting) = (JoinSet::new(), JoinSet::new());
    let pool = Pool::new(limits.max_connections);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = limits.stopped() => break,
        };
        while served.try_join_next().or_else(|| rejecting.try_join_next()).is_some() {}
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(cause) => {
                back_off_after(&cause).await;
                continue;
            }
        };
        let _best_effort = stream.set_nodelay(true);
        let (tls, limits) = (tls.clone(), limits.clone());
        match pool.admit().await {
            Some(share) => {
                let connection = accept_tls(
                    MeteredStream::new(stream, &share),
                    tls,
                    Some((version, router.clone(), share.clone())),
                    limits,
                );
                served.spawn(async move { share.unless_evicted(connection).await.unwrap_or(()) });
            }
            None if version == Version::Http1 && rejecting.len() < MAX_REJECTING => {
                drop(rejecting.spawn(accept_tls(stream, tls, None, limits)))
            }
            None => {}
        }
    }
    drop(listener);
    while served.join_next().await.is_some() {}
}

async fn accept_tls(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    tls: Option<TlsAcceptor>,
    admitted: Option<(Version, Router, Share)>,
    limits: ConnectionLimits,
) {
    match tls {
        None => serve_connection(stream, admitted, limits).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIME.min(limits.idle), tls.accept(stream)).await {
                serve_connection(stream, admitted, limits).await;
            }
        }
    }
}

/// Serves one connection's requests. A connection that was not admitted only gets a 503.
async fn serve_connection(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    admitted: Option<(Version, Router, Share)>,
    limits: ConnectionLimits,
) {
    let rejection = if admitted.is_some() { &[] } else { SERVICE_UNAVAILABLE };
    match admitted {
        Some((Version::Http1, router, share)) => speak_http1(&mut stream, router, share, &limits).await,
        Some((Version::Http2, router, share)) => speak_http2(&mut stream, router, share, &limits).await,
        None => {}
    }
    let linger = async {
        stream.write_all(rejection).await?;
        drop(stream.shutdown().await);
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    drop(tokio::time::timeout(LINGERING_TIME, linger).await);
}

async fn speak_http1(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    share: Share,
    limits: &ConnectionLimits,
) {
    let unanswered = watch::Sender::new(0);
    let service = service_fn(move |request| handle(router.clone(), InFlight::new(&unanswered, &share), request));
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(limits.idle).max_buf_size(MAX_HEAD_BYTES);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => {}
        _ = tokio::time::timeout(CONNECTION_TIME, limits.stopped()) => {
            connection.as_mut().graceful_shutdown();
            drop(tokio::time::timeout(CLOSING_TIME, connection).await);
        }
    }
}

async fn speak_http2(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    share: Share,
    limits: &ConnectionLimits,
) {
    let unanswered = watch::Sender::new(0);
    let service = service_fn(|request| handle(router.clone(), InFlight::new(&unanswered, &share), request));
    let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    builder.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEAD_BYTES as u32);
    builder.initial_connection_window_size(WINDOW_BYTES).initial_stream_window_size(WINDOW_BYTES);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = tokio::time::timeout(CONNECTION_TIME, limits.stopped()) => {}
        () = idle_for(limits.idle, unanswered.subscribe()) => {}
    }
    connection.as_mut().graceful_shutdown();
    // The shutdown waits for the peer's answer to a ping, which an idle peer may never give.
    tokio::select! {
        _ = tokio::time::timeout(CLOSING_TIME, connection) => {}
        () = idle_for(LINGERING_TIME, unanswered.subscribe()) => {}
    }
}

/// Returns once there has been no request for `time`.
async fn idle_for(time: Duration, mut unanswered: watch::Receiver<usize>) {
    while unanswered.wait_for(|count| *count == 0).await.is_ok()
        && tokio::time::timeout(time, unanswered.changed()).await.is_ok()
    {}
}

impl InFlight {
    fn new(unanswered: &watch::Sender<usize>, share: &Share) -> Self {
        unanswered.send_modify(|count| *count += 1);
        share.stop_waiting();
        share.cap_lag();
        share.set_established(true);
        Self { unanswered: unanswered.clone(), share: share.clone() }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.unanswered.send_modify(|count| {
            *count -= 1;
            if *count == 0 {
                self.share.set_established(false);
                self.share.start_waiting();
            }
        });
    }
}

/// Between a request's head and its response the server is working, except while it waits for the body.
async fn handle(
    router: Router,
    in_flight: InFlight,
    request: Request<Incoming>,
) -> Result<axum::response::Response, std::convert::Infallible> {
    let request = request.map(|body| RequestBody { body, share: in_flight.share.clone() });
    TowerToHyperService::new(router).call(request).await
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        if polled.is_pending() {
            self.share.start_waiting()
        } else {
            self.share.stop_waiting()
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
