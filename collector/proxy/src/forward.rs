//! Passing one request to its server and the reply back, frame by frame, while both are observed.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::{
    CONNECTION, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING, UPGRADE,
};
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tollbook_formats::value_origins::is_source_of_values;

use crate::TUNNELLED;
use crate::origin::Origin;
use crate::record::{Client, Recording, header_lines};
use crate::relay::{Payload, relay};
use crate::route::Unreached;
use crate::scan::ReplyValues;

/// How long the body of a request that cannot be sent is still read, so that the attempt is scanned.
const DRAINING_TIME: Duration = Duration::from_secs(5);
/// Scanning more than this would hold up the thread's other connections.
const INLINE_SCAN_BYTES: usize = 8 << 10;

/// An error closes the client's connection.
pub(crate) type Answer = anyhow::Result<Response<Either<Observed<Download>, Full<Bytes>>>>;

/// A body that shows each frame to an observer, and then passes it on.
pub(crate) struct Observed<O> {
    body: Incoming,
    observer: O,
}

pub(crate) trait Observer: Unpin {
    fn data(&mut self, bytes: &[u8]);
    fn end(&mut self, trailers: Option<&HeaderMap>);
    fn fail(&mut self, cause: &hyper::Error);
}

pub(crate) struct Upload(Recording);

pub(crate) struct Download {
    recording: Recording,
    values: Option<ReplyValues>,
}

pub(crate) async fn forward(
    client: &Client,
    origin: &Origin<Observed<Upload>>,
    mut request: Request<Incoming>,
) -> Answer {
    let Some(recording) = client.record_request(&origin.target, &request).await else {
        return Ok(own_reply(StatusCode::SERVICE_UNAVAILABLE, "too many requests are open"));
    };
    // After an upgrade to h2c, later requests could not be read. A server is free to ignore it, and so is the proxy.
    let upgrade = request.headers().get(UPGRADE).filter(|protocol| *protocol != "h2c").cloned();
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let client_side = (upgrade.is_some() || method == Method::CONNECT).then(|| hyper::upgrade::on(&mut request));
    remove_connection_headers(request.headers_mut(), upgrade.is_some());
    let request = request.map(|body| Observed { body, observer: Upload(recording.clone()) });

    let mut response = match send(origin, request, &recording).await {
        Ok(response) => response,
        Err(failure) => return failure,
    };
    recording.replied(&response);

    let is_switched = response.status() == StatusCode::SWITCHING_PROTOCOLS
        || (method == Method::CONNECT && response.status().is_success());
    if let Some(client_side) = client_side.filter(|_| is_switched) {
        let is_websocket = upgrade.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let payload = if is_websocket { Payload::WebSocket } else { Payload::Unknown };
        recording.note(if is_websocket { "websocket".into() } else { format!("{TUNNELLED}: it changed protocol") });
        let (server_side, recording, share) =
            (hyper::upgrade::on(&mut response), recording.clone(), client.share.clone());
        let relaying = async move {
            if let Ok((client, server)) = tokio::try_join!(client_side, server_side) {
                relay(Box::new(TokioIo::new(client)), Box::new(TokioIo::new(server)), payload, &recording).await;
            }
        };
        tokio::spawn(async move { drop(share.unless_evicted(relaying).await) });
    }
    let headers = response.headers_mut();
    remove_connection_headers(headers, is_switched);
    headers.remove(TRANSFER_ENCODING);
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_source = is_source_of_values(method.as_str(), uri.path(), text(CONTENT_TYPE));
    let values = is_source.then(|| recording.reply_values(text(CONTENT_ENCODING))).flatten();
    Ok(response.map(|body| Either::Left(Observed { body, observer: Download { recording, values } })))
}

/// The error is what the client gets in place of a reply.
async fn send(
    origin: &Origin<Observed<Upload>>,
    mut request: Request<Observed<Upload>>,
    recording: &Recording,
) -> Result<Response<Incoming>, Answer> {
    let is_http1 = request.version() < Version::HTTP_2;
    loop {
        let sender = match origin.sender(request.version()).await {
            Ok(sender) => sender,
            Err(cause) => {
                recording.unreached(&cause);
                let mut body = request.into_body();
                let draining = async { while let Some(Ok(_)) = body.frame().await {} };
                drop(tokio::time::timeout(DRAINING_TIME, draining).await);
                let status = match cause {
                    Unreached::Denied(_) => StatusCode::FORBIDDEN,
                    Unreached::Tls(_) => StatusCode::BAD_GATEWAY,
                    // A client that waits for a server to start would take any reply for that server's.
                    Unreached::Failed(cause) => return Err(Err(cause)),
                };
                return Err(Ok(own_reply(status, &format!("cannot reach {}: {cause}", origin.target.host))));
            }
        };
        recording.reached(&sender.hop);
        let is_reused = sender.is_reused;
        let mut failure = match origin.send(sender, request).await {
            Ok(response) => return Ok(response),
            Err(failure) => failure,
        };
        // The server may have closed an idle connection. What was not sent yet is sent on another. Otherwise an HTTP/1
        // client's connection is closed in the same way, and the client decides whether to retry.
        if let Some(unsent) = failure.take_message().filter(|_| is_reused) {
            request = unsent;
            continue;
        }
        let cause = failure.into_error();
        let detail = format!("no reply: {}", describe(&cause));
        recording.note(detail.clone());
        return Err(if is_reused && is_http1 {
            Err(cause.into())
        } else {
            Ok(own_reply(StatusCode::BAD_GATEWAY, &detail))
        });
    }
}

/// A reply that the proxy makes itself.
pub(crate) fn own_reply<B>(status: StatusCode, text: &str) -> Response<Either<B, Full<Bytes>>> {
    let body = if text.is_empty() { String::new() } else { format!("tollbook: {text}\n") };
    let mut reply = Response::new(Either::Right(body.into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    reply
}

/// Removes the headers that concern one connection only, and keeps the order of the rest.
fn remove_connection_headers(headers: &mut HeaderMap, is_upgrade: bool) {
    let is_removed = |name: &HeaderName| {
        matches!(name.as_str(), "proxy-connection" | "keep-alive" | "http2-settings")
            || (!is_upgrade && [CONNECTION, UPGRADE].contains(name))
    };
    if headers.keys().any(is_removed) {
        let kept = headers.iter().filter(|(name, _)| !is_removed(name));
        *headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
}

fn describe(error: &hyper::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

impl<O: Observer> Body for Observed<O> {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body, observer } = &mut *self;
        let polled = ready!(Pin::new(&mut *body).poll_frame(context));
        match &polled {
            Some(Ok(frame)) => {
                frame.data_ref().inspect(|bytes| observer.data(bytes));
                // A body of known length is not polled again after its last byte.
                if frame.is_trailers() || body.is_end_stream() {
                    observer.end(frame.trailers_ref());
                }
            }
            Some(Err(cause)) => observer.fail(cause),
            None => observer.end(None),
        }
        Poll::Ready(polled)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Observer for Upload {
    fn data(&mut self, bytes: &[u8]) {
        self.0.count_sent(bytes.len());
        let scan = || self.0.scan().body(bytes);
        if bytes.len() > INLINE_SCAN_BYTES { tokio::task::block_in_place(scan) } else { scan() }
    }

    fn end(&mut self, trailers: Option<&HeaderMap>) {
        self.0.scan().end_body();
        if let Some(lines) = trailers.map(header_lines) {
            self.0.count_sent(lines.len());
            self.0.scan().headers(&lines);
        }
    }

    fn fail(&mut self, cause: &hyper::Error) {
        self.0.note(format!("the request broke off: {}", describe(cause)));
    }
}

impl Observer for Download {
    fn data(&mut self, bytes: &[u8]) {
        self.recording.count_received(bytes.len());
        self.values.take_if(|values| !values.feed(bytes));
    }

    fn end(&mut self, _: Option<&HeaderMap>) {
        self.values.take().into_iter().for_each(ReplyValues::finish);
    }

    fn fail(&mut self, cause: &hyper::Error) {
        self.recording.note(format!("the reply broke off: {}", describe(cause)));
    }
}
