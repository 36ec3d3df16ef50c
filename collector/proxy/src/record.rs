//! Turning exchanges into events, on a thread of their own, so that neither scanning nor storing delays a reply.
//!
//! An exchange is emitted when it ends. One that stays open is emitted early, and what it carries after that becomes
//! `connection` events, so a recorder that is killed loses little of a stream or a WebSocket.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use hyper::header::{CONTENT_ENCODING, HOST, HeaderMap, USER_AGENT};
use hyper::http::uri::Authority;
use hyper::{Request, Response};
use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tollbook_formats::identify_sender;
use tollbook_formats::value_origins::Words;
use tollbook_listener::Share;
use tollbook_schemas::{Event, Flag, Kind, Layer, Verdict, normalize_host};
use tollbook_secrets::Scanner;

use crate::locked;
use crate::route::{Hop, Target, Transport, Unreached};
use crate::scan::{ReplyValues, RequestScan, Resources, SharedOrigins};

/// Exchanges that are open or not yet emitted. As many more may wait for their turn.
const MAX_EXCHANGES: usize = 1024;
const MAX_EXCHANGES_OF_RUN: usize = 512;
/// An exchange that is open this long is emitted, and after that each new secret is within this time.
const FIRST_EVENT_AFTER: Duration = Duration::from_secs(10);
/// How often the bytes of an open exchange are emitted, if there were any.
const LATER_EVENTS_EVERY: Duration = Duration::from_mins(1);
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// The spaces, version and line ends of a head, as HTTP/1.1 writes it.
const HEAD_FRAMING_BYTES: usize = 14;

pub(crate) type Emit = Box<dyn FnMut(Event<'static>) + Send>;
/// The scanner changes when a secret is registered.
pub(crate) type CurrentScanner = Arc<dyn Fn() -> Arc<Scanner> + Send + Sync>;

/// What the connections of one run share.
pub(crate) struct Run {
    user: Option<String>,
    /// The proxy's password is in the run's environment, which agents print. It is no leak.
    password_fingerprint: String,
    origins: Option<SharedOrigins>,
    exchanges: Arc<Semaphore>,
    waiting: Semaphore,
}

/// An authenticated connection.
#[derive(Clone)]
pub(crate) struct Client {
    pub recorder: Arc<Recorder>,
    pub run: Arc<Run>,
    pub address: SocketAddr,
    pub share: Share,
}

pub(crate) struct Recorder {
    scanner: CurrentScanner,
    resources: Resources,
    exchanges: Arc<Semaphore>,
    open: Mutex<HashMap<u64, Arc<Exchange>>>,
    next_id: AtomicU64,
    messages: Sender<Message>,
}

/// A handle on an exchange, which ends when the last handle is dropped.
#[derive(Clone)]
pub(crate) struct Recording(Arc<Handle>);

struct Handle {
    id: u64,
    exchange: Arc<Exchange>,
    recorder: Arc<Recorder>,
}

enum Message {
    Ended(u64),
    Stop,
}

/// A request and its reply, or a tunnel.
struct Exchange {
    run: Arc<Run>,
    next: Mutex<NextEvent>,
    scan: Mutex<RequestScan>,
    sent: AtomicU64,
    received: AtomicU64,
    _permits: [OwnedSemaphorePermit; 2],
}

struct NextEvent {
    event: Event<'static>,
    since: Instant,
    /// The request's headers, until they have been scanned.
    header_lines: String,
}

impl Run {
    pub(crate) fn new(user: Option<String>, password_fingerprint: String, tracks_values: bool) -> Self {
        let (exchanges, waiting) = (Semaphore::new(MAX_EXCHANGES_OF_RUN).into(), Semaphore::new(MAX_EXCHANGES));
        Self { user, password_fingerprint, origins: tracks_values.then(SharedOrigins::default), exchanges, waiting }
    }
}

impl Client {
    /// `None` if too many exchanges are open and waiting. The request must then not be sent.
    pub(crate) async fn record_request<B>(&self, target: &Target, request: &Request<B>) -> Option<Recording> {
        let (uri, headers) = (request.uri(), request.headers());
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut event = self.event(target, request.method().as_str());
        event.protocol = Some(target.scheme().into());
        event.userinfo = uri.authority().and_then(|it| Some(it.as_str().rsplit_once('@')?.0.to_owned().into()));
        let (path, query) = (uri.path(), uri.query().unwrap_or_default());
        (event.path, event.query) = (Some(path.to_owned().into()), Some(query.to_owned().into()));
        event.user_agent = headers.get(USER_AGENT).map(|agent| text(agent.as_bytes()).into());
        let host_headers = headers.get_all(HOST).iter().map(|host| text(host.as_bytes()));
        let without_port = |host: String| host.parse().map_or(host.clone(), |it: Authority| it.host().to_owned());
        let is_fronted =
            note_fronting(&mut event, target, host_headers.map(without_port).chain(uri.host().map(Into::into)));

        let lines = header_lines(headers);
        if let Some(origins) = &self.run.origins {
            let mut origins = locked(origins);
            event.from_reply = Some(origins.request(path, query).into());
            Words::of(&lines, |word| origins.note_sent(word));
        }
        let target_bytes = uri.path_and_query().map_or(0, |it| it.as_str().len());
        let head_bytes = request.method().as_str().len() + target_bytes + lines.len() + HEAD_FRAMING_BYTES;
        let recording = self.open(event, lines, is_fronted).await?;
        recording.count_sent(head_bytes);
        if let Some(encoding) = headers.get(CONTENT_ENCODING) {
            recording.scan().expect_encoding(&text(encoding.as_bytes()));
        }
        Some(recording)
    }

    /// For a tunnel whose requests are not read.
    pub(crate) async fn record_tunnel(&self, target: &Target, detail: String) -> Option<Recording> {
        let mut event = self.event(target, "CONNECT");
        let is_fronted = note_fronting(&mut event, target, std::iter::empty());
        event.detail = Some(detail.into());
        self.open(event, String::new(), is_fronted).await
    }

    fn event(&self, target: &Target, method: &str) -> Event<'static> {
        let mut event = Event::new(Timestamp::now(), Kind::Http, Some(Layer::Proxy));
        event.proxy_user = self.run.user.clone().map(Into::into);
        event.src_ip = Some(self.address.ip().to_canonical().to_string().into());
        event.src_port = Some(self.address.port());
        (event.host, event.dst_port) = (Some(target.host.clone().into()), Some(target.port));
        event.method = Some(method.to_owned().into());
        event
    }

    async fn open(&self, event: Event<'static>, header_lines: String, is_fronted: bool) -> Option<Recording> {
        let Self { recorder, run, .. } = self;
        let permits = {
            let _waiting = run.waiting.try_acquire().ok()?;
            [run.exchanges.clone().acquire_owned().await.ok()?, recorder.exchanges.clone().acquire_owned().await.ok()?]
        };
        // A credential is expected at its issuer, but not behind another name.
        let destination = event.host.as_deref().filter(|_| !is_fronted).map(|host| normalize_host(host).into_owned());
        let scan = RequestScan::new((recorder.scanner)(), destination, run.origins.clone(), recorder.resources.clone());
        let exchange = Arc::new(Exchange {
            run: run.clone(),
            next: NextEvent { event, since: Instant::now(), header_lines }.into(),
            scan: scan.into(),
            sent: 0.into(),
            received: 0.into(),
            _permits: permits,
        });
        let id = recorder.next_id.fetch_add(1, Ordering::Relaxed);
        locked(&recorder.open).insert(id, exchange.clone());
        Some(Recording(Arc::new(Handle { id, exchange, recorder: recorder.clone() })))
    }
}

impl Recording {
    pub(crate) fn update(&self, change: impl FnOnce(&mut Event<'static>)) {
        change(&mut locked(&self.0.exchange.next).event);
    }

    /// Adds to the event's `detail`.
    pub(crate) fn note(&self, text: String) {
        self.update(|event| {
            let earlier = event.detail.take().map(|earlier| format!("; {earlier}")).unwrap_or_default();
            event.detail = Some((text + &earlier).into());
        });
    }

    pub(crate) fn reached(&self, hop: &Hop) {
        // When another proxy takes the whole URL, its refusal cannot be told from the server's.
        if let Hop::Target(address) = hop {
            self.update(|event| {
                event.verdict = Some(Verdict::Allowed);
                event.dst_ip = address.map(|address| address.to_canonical().to_string().into());
            });
        }
    }

    pub(crate) fn unreached(&self, cause: &Unreached) {
        let verdict = if matches!(cause, Unreached::Denied(_)) { Verdict::Denied } else { Verdict::Error };
        self.update(|event| event.verdict = Some(verdict));
        self.note(cause.to_string());
    }

    pub(crate) fn replied<B>(&self, response: &Response<B>) {
        let (status, lines) = (response.status(), header_lines(response.headers()));
        self.update(|event| event.status = Some(status.as_u16()));
        let status_bytes = status.as_str().len() + status.canonical_reason().map_or(0, str::len);
        self.count_received(status_bytes + lines.len() + HEAD_FRAMING_BYTES);
        if let Some(origins) = &self.0.exchange.run.origins {
            let mut origins = locked(origins);
            Words::of(&lines, |word| origins.note_received(word));
        }
    }

    pub(crate) fn reply_values(&self, encoding: &str) -> Option<ReplyValues> {
        ReplyValues::new(self.0.exchange.run.origins.clone()?, encoding, &self.0.recorder.resources)
    }

    pub(crate) fn count_sent(&self, bytes: usize) {
        self.0.exchange.sent.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub(crate) fn count_received(&self, bytes: usize) {
        self.0.exchange.received.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub(crate) fn scan(&self) -> MutexGuard<'_, RequestScan> {
        locked(&self.0.exchange.scan)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        locked(&self.exchange.next).event.end_time = Some(Timestamp::now());
        drop(self.recorder.messages.send(Message::Ended(self.id)));
    }
}

impl Recorder {
    pub(crate) fn start(scanner: CurrentScanner, emit: Emit) -> std::io::Result<(Arc<Self>, JoinHandle<()>)> {
        let (messages, inbox) = std::sync::mpsc::channel();
        let exchanges = Semaphore::new(MAX_EXCHANGES).into();
        let recorder = Arc::new(Self {
            scanner,
            resources: Resources::default(),
            exchanges,
            open: Mutex::default(),
            next_id: 0.into(),
            messages,
        });
        let own = recorder.clone();
        let thread = std::thread::Builder::new().name("proxy-recorder".into()).spawn(move || own.run(&inbox, emit))?;
        Ok((recorder, thread))
    }

    pub(crate) fn wait_until_idle(&self, limit: Duration) {
        let started = Instant::now();
        while !locked(&self.open).is_empty() && started.elapsed() < limit {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Makes the thread emit all that is open, and end.
    pub(crate) fn stop(&self) {
        drop(self.messages.send(Message::Stop));
    }

    fn run(&self, inbox: &Receiver<Message>, mut emit: Emit) {
        let mut swept = Instant::now();
        loop {
            let message = inbox.recv_timeout(SWEEP_EVERY);
            if let Ok(Message::Ended(id)) = message {
                let ended = locked(&self.open).remove(&id);
                ended.and_then(|exchange| exchange.take_event(true)).map(&mut emit);
            }
            let is_stopping = matches!(message, Ok(Message::Stop));
            if is_stopping || swept.elapsed() >= SWEEP_EVERY {
                let open: Vec<_> = locked(&self.open).values().cloned().collect();
                open.iter().filter_map(|exchange| exchange.take_event(is_stopping)).for_each(&mut emit);
                swept = Instant::now();
            }
            if is_stopping {
                return;
            }
        }
    }
}

impl Exchange {
    /// What has happened since the last event, if it is time for another.
    fn take_event(&self, is_last: bool) -> Option<Event<'static>> {
        let age = locked(&self.next).since.elapsed();
        if !is_last && age < FIRST_EVENT_AFTER {
            return None;
        }
        let lines = std::mem::take(&mut locked(&self.next).header_lines);
        let mut scan = locked(&self.scan);
        scan.headers(&lines);
        let (mut secrets, is_truncated) = scan.take_secrets();
        secrets.retain(|secret| secret.fingerprint != self.run.password_fingerprint);

        let mut next = locked(&self.next);
        let has_bytes = self.sent.load(Ordering::Relaxed) + self.received.load(Ordering::Relaxed) > 0;
        let has_news = has_bytes || next.event.detail.as_deref() != Some(CONTINUED);
        let is_due = next.event.kind == Kind::Http || (has_news && (is_last || age >= LATER_EVENTS_EVERY));
        if !is_due && secrets.is_empty() {
            return None;
        }
        identify_sender(scan.scanner(), &mut next.event, lines.lines().filter_map(|line| line.split_once(": ")));
        let continued = continuation(&next.event);
        let mut event = std::mem::replace(&mut next.event, continued);
        next.since = Instant::now();
        event.end_time = Some(event.end_time.unwrap_or(next.event.time).max(event.time));
        event.bytes_out = self.sent.swap(0, Ordering::Relaxed).try_into().ok();
        event.bytes_in = self.received.swap(0, Ordering::Relaxed).try_into().ok();
        event.secrets = secrets;
        if is_truncated {
            event.flag(Flag::Truncated);
        }
        Some(event)
    }
}

/// The `detail` of an event that continues an exchange.
const CONTINUED: &str = "continued";

/// It has no query, whose values and secrets would count twice.
fn continuation(earlier: &Event<'static>) -> Event<'static> {
    let mut event = earlier.clone();
    (event.time, event.end_time, event.kind) = (Timestamp::now(), None, Kind::Connection);
    (event.userinfo, event.query, event.from_reply) = (None, None, None);
    event.detail = Some(CONTINUED.into());
    event
}

/// Notes the names that a client gives a server besides the host that it connects to. Returns whether there are any.
fn note_fronting(event: &mut Event, target: &Target, mut hosts: impl Iterator<Item = String>) -> bool {
    let is_other = |name: &String| normalize_host(name) != normalize_host(&target.host);
    let server_name = if let Transport::Tls(name) = &target.transport { Some(name.clone()) } else { None };
    let others = [("server_name", server_name.filter(is_other)), ("host_header", hosts.find(is_other))];
    let others: serde_json::Map<_, _> =
        others.into_iter().filter_map(|(key, name)| Some((key.to_owned(), name?.into()))).collect();
    if others.is_empty() {
        return false;
    }
    event.extra = Some(serde_json::Value::Object(others).to_string().into());
    event.detail = Some("fronted: it names another host than it connects to".into());
    true
}

/// Headers as HTTP/1.1 writes them.
pub(crate) fn header_lines(headers: &HeaderMap) -> String {
    let mut lines = String::new();
    for (name, value) in headers {
        lines.extend([name.as_str(), ": ", &String::from_utf8_lossy(value.as_bytes()), "\r\n"]);
    }
    lines
}
