//! One connection of a client: who it is, the tunnel that it asks for, and what is inside that.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use data_encoding::BASE64;
use hyper::body::Incoming;
use hyper::header::{HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio_rustls::TlsAcceptor;
use tollbook_listener::Share;
use tollbook_schemas::{HostPattern, Verdict, normalize_host};

use crate::authority::Authority;
use crate::forward::{Answer, Observed, Upload, forward, own_reply};
use crate::opening::{Opening, read_opening};
use crate::origin::{MAX_BUFFER_BYTES, MAX_HEADERS, MAX_HTTP2_HEAD_BYTES, Origin};
use crate::record::{Client, Recorder, Run};
use crate::relay::{Payload, relay};
use crate::route::{Link, Routes, Target, Transport};
use crate::{CERTIFICATE_REFUSED, Stream, TUNNELLED, locked};

/// How long a connection may go without a request's head.
const IDLE_TIME: Duration = Duration::from_mins(2);
const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
const MAX_STREAMS: u32 = 100;

/// Finds the run that a proxy user and its password stand for.
pub(crate) type Authenticate = Box<dyn Fn(&str, &str) -> Option<Arc<Run>> + Send + Sync>;

/// What all connections share.
pub(crate) struct Proxy {
    pub authority: Authority,
    pub routes: Arc<Routes>,
    pub tunnelled: Vec<HostPattern>,
    pub authenticate: Authenticate,
    pub recorder: Arc<Recorder>,
}

/// A client that has not yet said who it is.
pub(crate) struct Connection {
    pub proxy: Arc<Proxy>,
    pub address: SocketAddr,
    pub share: Share,
}

/// What follows a CONNECT.
struct Tunnel {
    proxy: Arc<Proxy>,
    client: Client,
    target: Target,
}

type SharedOrigin = Arc<Origin<Observed<Upload>>>;

impl Connection {
    pub(crate) fn serve(self, stream: Stream) {
        tokio::spawn(async move {
            let latest_origin = Mutex::new(None);
            let service = service_fn(|request| self.answer(request, &latest_origin));
            let serving = http1_server().serve_connection(TokioIo::new(stream), service).with_upgrades();
            drop(self.share.unless_evicted(serving).await);
        });
    }

    async fn answer(&self, mut request: Request<Incoming>, latest_origin: &Mutex<Option<SharedOrigin>>) -> Answer {
        let Some(run) = self.authenticated_run(&request) else {
            let text = "this proxy serves only the run that has its password";
            let mut reply = own_reply(StatusCode::PROXY_AUTHENTICATION_REQUIRED, text);
            reply.headers_mut().insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"tollbook\""));
            return Ok(reply);
        };
        self.share.set_established(true);
        let Some(target) = target_of(&request) else {
            return Ok(own_reply(
                StatusCode::BAD_REQUEST,
                "a proxy needs a whole http or https URL, or CONNECT HOST:PORT",
            ));
        };
        let recorder = self.proxy.recorder.clone();
        let client = Client { recorder, run, address: self.address, share: self.share.clone() };
        if request.method() == Method::CONNECT {
            let (tunnel, share) = (Tunnel { proxy: self.proxy.clone(), client, target }, self.share.clone());
            let serving = async move {
                if let Ok(stream) = hyper::upgrade::on(request).await {
                    tunnel.serve(Box::new(TokioIo::new(stream))).await;
                }
            };
            tokio::spawn(async move { drop(share.unless_evicted(serving).await) });
            return Ok(Response::new(own_reply(StatusCode::OK, "").into_body()));
        }
        request.headers_mut().remove(PROXY_AUTHORIZATION);
        let origin = {
            let mut latest = locked(latest_origin);
            latest.take_if(|origin| origin.target != target);
            latest.get_or_insert_with(|| Origin::new(target, self.proxy.routes.clone()).into()).clone()
        };
        forward(&client, &origin, request).await
    }

    fn authenticated_run(&self, request: &Request<Incoming>) -> Option<Arc<Run>> {
        let (scheme, encoded) = request.headers().get(PROXY_AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let pair = String::from_utf8(BASE64.decode(encoded.trim().as_bytes()).ok()?).ok()?;
        let (user, password) = pair.rsplit_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        (self.proxy.authenticate)(user, password)
    }
}

impl Tunnel {
    async fn serve(mut self, stream: Stream) {
        let host = normalize_host(&self.target.host);
        if self.proxy.tunnelled.iter().any(|pattern| pattern.matches(&host)) {
            return self.pass_on(stream, None, Payload::Encrypted, "as configured").await;
        }
        let (mut opening, mut stream) = read_opening(stream, &self.proxy.routes, &self.target).await;
        if let Opening::Tls(name) = opening {
            let name = name.unwrap_or_else(|| self.target.host.clone());
            self.target.transport = Transport::Tls(name.clone());
            let secured = match self.accept_tls(&name, stream).await {
                Ok(secured) => secured,
                Err(detail) => return self.record_unused(detail).await,
            };
            if secured.get_ref().1.alpn_protocol() == Some(b"h2") {
                return self.serve_http(Box::new(secured), true).await;
            }
            (opening, stream) = read_opening(Box::new(secured), &self.proxy.routes, &self.target).await;
        } else if matches!(opening, Opening::Http) {
            self.target = self.target.with(Transport::Plain);
        }
        match opening {
            Opening::Http => self.serve_http(stream, false).await,
            Opening::Other(link) => self.pass_on(stream, link, Payload::Unknown, "it is not HTTP").await,
            Opening::Tls(_) => self.pass_on(stream, None, Payload::Encrypted, "it is TLS inside TLS").await,
            Opening::Closed => self.record_unused(NO_REQUEST.into()).await,
        }
    }

    /// The error is the event's `detail`.
    async fn accept_tls(&self, name: &str, stream: Stream) -> Result<tokio_rustls::server::TlsStream<Stream>, String> {
        let config =
            self.proxy.authority.server_for(name).map_err(|cause| format!("no certificate for it: {cause}"))?;
        match tokio::time::timeout(HANDSHAKE_TIME, TlsAcceptor::from(config).accept(stream)).await {
            Ok(accepted) => accepted.map_err(|cause| format!("{CERTIFICATE_REFUSED}: {cause}")),
            Err(_) => Err("the client did not finish the TLS handshake".into()),
        }
    }

    async fn serve_http(self, stream: Stream, is_http2: bool) {
        let origin = Origin::new(self.target.clone(), self.proxy.routes.clone());
        let (origin, client): (SharedOrigin, _) = (origin.into(), self.client.clone());
        let was_used = Arc::new(std::sync::Once::new());
        let used = was_used.clone();
        let service = service_fn(move |request| {
            used.call_once(|| ());
            let (client, origin) = (client.clone(), origin.clone());
            async move { forward(&client, &origin, request).await }
        });
        let served = if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.auto_date_header(false).max_concurrent_streams(MAX_STREAMS);
            builder.max_header_list_size(MAX_HTTP2_HEAD_BYTES).max_send_buf_size(MAX_BUFFER_BYTES);
            builder.serve_connection(TokioIo::new(stream), service).await
        } else {
            http1_server().serve_connection(TokioIo::new(stream), service).with_upgrades().await
        };
        match served {
            Err(cause) if cause.is_parse() => self.record_unused(format!("an unreadable request: {cause}")).await,
            _ if !was_used.is_completed() => self.record_unused(NO_REQUEST.into()).await,
            _ => {}
        }
    }

    async fn pass_on(self, stream: Stream, link: Option<Link>, payload: Payload, why: &str) {
        let Some(recording) = self.client.record_tunnel(&self.target, format!("{TUNNELLED}: {why}")).await else {
            return;
        };
        let link = match link {
            Some(link) => Ok(link),
            None => self.proxy.routes.connect(&self.target, false).await,
        };
        match link {
            Ok(link) => {
                recording.reached(&link.hop);
                drop(link.share.unless_evicted(relay(stream, link.stream, payload, &recording)).await);
            }
            Err(cause) => recording.unreached(&cause),
        }
    }

    /// Records a tunnel of which nothing was passed on.
    async fn record_unused(&self, detail: String) {
        if let Some(recording) = self.client.record_tunnel(&self.target, detail).await {
            recording.update(|event| event.verdict = Some(Verdict::Error));
        }
    }
}

/// Some clients check a pinned certificate only after the handshake, and others connect ahead of need.
const NO_REQUEST: &str = "client closed the connection before any request";

fn http1_server() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME);
    builder.preserve_header_case(true).auto_date_header(false).max_buf_size(MAX_BUFFER_BYTES).max_headers(MAX_HEADERS);
    builder
}

fn target_of(request: &Request<Incoming>) -> Option<Target> {
    let (host, port) = (request.uri().host().filter(|host| !host.is_empty())?, request.uri().port_u16());
    match request.uri().scheme_str() {
        _ if request.method() == Method::CONNECT => Some(Target::new(host, port?, Transport::Opaque)),
        Some("http") => Some(Target::new(host, port.unwrap_or(80), Transport::Proxied)),
        Some("https") => {
            let target = Target::new(host, port.unwrap_or(443), Transport::Opaque);
            Some(target.with(Transport::Tls(target.host.clone())))
        }
        _ => None,
    }
}
